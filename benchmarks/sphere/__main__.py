"""Time the certificates, and `invert` against baseline solvers. Writes docs/results-sphere.md."""

import os
import platform
from pathlib import Path

import numpy as np
import pymanopt
import torch

from benchmarks.sphere.certificates import benchmark_certificates
from benchmarks.sphere.inversion import METHOD, benchmark_inversion
from benchmarks.sphere.problems import CASES

HEADER = """# Results on the sphere

`python -m benchmarks.sphere` writes this page. Measured on {cores} cores ({machine}), with NumPy
{numpy}, torch {torch} and pymanopt {pymanopt}.

## Certificates

One call of `sl.certify` at each of 16 values of n from 1 to 1e6, ten of them random, with gain 1,
sqrt(n + 1) and a random one below that. A width is that of `minimum`, over kappa'(1).
"""


def main() -> None:
    versions = {module.__name__: module.__version__ for module in (np, torch, pymanopt)}
    lines = [HEADER.format(cores=os.cpu_count(), machine=platform.machine(), **versions)]
    for part in (benchmark_certificates(), [METHOD], *map(benchmark_inversion, CASES)):
        for line in part:
            print(line, flush=True)
            lines.append(line)
    (Path(__file__).parents[2] / "docs/results-sphere.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
