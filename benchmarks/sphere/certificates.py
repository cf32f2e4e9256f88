"""The time and the width of certificates."""

import math
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import sunlayer as sl
from benchmarks.sphere.timing import measure_median_time

ACTIVATIONS = "id softplus tanh sigmoid swish gelu mish erf relu leaky_relu elu selu softsign"


def benchmark_certificates() -> Iterator[str]:
    rng = np.random.default_rng(0)
    dimensions = [1, 2, 10, 100, 10**4, 10**6, *map(int, 10 ** rng.uniform(0, 6, 10))]
    settings = [
        (n, g) for n in dimensions for g in (1, rng.uniform(0, (n + 1) ** 0.5), (n + 1) ** 0.5)
    ]
    yield "| activation | median seconds | slowest | widest | seconds at n = 10, gain 100 | width |"
    yield "|---|--:|--:|--:|--:|--:|"
    for name in ACTIVATIONS.split():
        times, widths = [], []
        for n, gain in [*settings, (10, 100)]:
            start = time.perf_counter()
            certificate = sl.certify(name, n, gain)
            times.append(time.perf_counter() - start)
            widths.append((certificate.minimum[1] - certificate.minimum[0]) / certificate.accuracy)
        yield (
            f"| {name} | {np.median(times[:-1]):.3f} | {max(times[:-1]):.3f} | "
            f"{max(widths[:-1]):.0e} | {times[-1]:.3f} | {widths[-1]:.0e} |"
        )
    for names, n in (("elu", 10), (ACTIVATIONS, 10**6)):
        command = [sys.executable, "-m", "sunlayer", "certify", *names.split(), "--n", str(n)]
        command += ["--gain", str(math.sqrt(n + 1))]
        wall = measure_median_time(
            partial(subprocess.run, command, capture_output=True, check=True)
        )
        which = "all of them" if " " in names else names
        yield f"\nThe command takes {wall:.2f} s for {which} at n = {n:,}, start-up included."
