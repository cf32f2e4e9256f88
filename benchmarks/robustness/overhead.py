"""The part of a quick run that the check and the analysis of the residual take."""

import time
from collections import Counter
from contextlib import ExitStack
from statistics import median
from unittest.mock import patch

import numpy as np

import sunlayer as sl
from benchmarks import cases
from sunlayer import io
from sunlayer.model import whole_sample_model
from sunlayer.noise.robust import analysis
from sunlayer.workflow import noise_estimation, pipeline

INPUTS = {
    "500 heartbeats": lambda: (cases.load_heartbeats(), 1.0),
    "1,000 of Fashion-MNIST": lambda: (cases.load_fashion_part("t10k")[:1000], 0.5),
    "60,000 of Fashion-MNIST": lambda: (cases.load_fashion_part("train"), 0.5),
    "one image of 512 x 512": lambda: (io.read(cases.get_data_path("set12/08.png")).data, 25.0),
}
# Each function's module and name, the part that it counts toward, and the sign of its time. Fitting
# a noise model and reading its level would be needed without the analysis too.
_TIMED = [
    (pipeline, "check_model", "check", 1),
    (whole_sample_model, "validate_stage", "check", 1),
    (noise_estimation, "analyze_noise", "analysis", 1),
    (analysis, "find_noise", "analysis", -1),
    (analysis, "measure_noise", "analysis", -1),
]


def time_run(noisy: np.ndarray) -> Counter:
    seconds = Counter()

    def add_timer(function, part, sign):
        def call(*args, **kwargs):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds[part] += sign * (time.perf_counter() - start)
            return result

        return call

    with ExitStack() as stack:
        for module, name, part, sign in _TIMED:
            stack.enter_context(
                patch.object(module, name, add_timer(getattr(module, name), part, sign))
            )
        add_timer(sl.denoise, "total", 1)(noisy, effort="quick")
    return seconds


def measure_overhead(name: str) -> dict:
    """Return the median seconds of five runs in a process that has loaded its libraries."""
    clean, sigma = INPUTS[name]()
    noisy = clean + sigma * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    runs = [time_run(noisy) for _ in range(6)][1:]
    return {part: median(run[part] for run in runs) for part in runs[0]}
