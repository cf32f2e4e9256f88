"""Time the replica solver and the trainer: ``python -m benchmarks.autoencoder``."""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn.functional import mse_loss

import sunlayer as sl
from benchmarks.markdown import format_table
from sunlayer.datasets import labelled_images
from sunlayer.experiments.autoencoder.mixtures import BINARY, build_anisotropic_mixture
from sunlayer.replica import corrupt

PAGE = Path(__file__).parents[1] / "docs" / "results-autoencoder.md"
SIZE, DELTA, PENALTY = 500, 0.3, 0.1
NOTEBOOK_ADAM_RUNS = 53  # the cost of the authors' notebook, in runs of Adam
Row = tuple[object, ...]


def measure_time(function: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """Return the median seconds of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = perf_counter()
        result = function()
        seconds.append(perf_counter() - start)
    return median(seconds), result


def compute_risk(clean: Any, noisy: Any, skip: Any, weights: torch.Tensor) -> torch.Tensor:
    """Return the paper's risk, from the full n x d output."""
    matrix = weights / SIZE**0.5
    output = skip * noisy + torch.tanh(noisy @ matrix.T) @ matrix
    return (clean - output).square().sum() / 2 + PENALTY * weights.square().sum() / 2


def compute_fused_risk(clean: Any, noisy: Any, skip: Any, weights: torch.Tensor) -> torch.Tensor:
    """Return the same risk in fewer passes over the output."""
    matrix = weights / SIZE**0.5
    output = torch.addmm(skip * noisy, torch.tanh(noisy @ matrix.T), matrix)
    return (mse_loss(output, clean, reduction="sum") + PENALTY * weights.square().sum()) / 2


def train_with_adam(
    loss: Callable[..., torch.Tensor], clean: Any, noisy: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    """Take 2000 full-batch steps, and return the skip and the weights."""
    weights = torch.randn(1, SIZE, generator=torch.Generator().manual_seed(0), requires_grad=True)
    skip = torch.zeros((), requires_grad=True)
    optimiser = torch.optim.Adam([skip, weights], lr=0.05)
    for _ in range(2000):
        optimiser.zero_grad()
        loss(clean, noisy, skip, weights).backward()
        optimiser.step()
    return skip.detach(), weights.detach()


def benchmark_against_adam() -> list[Row]:
    """Time a learning curve and a training run, in runs of Adam."""
    clean = BINARY.at_size(SIZE).sample(SIZE)
    noisy = corrupt(clean, DELTA)
    pair = torch.from_numpy(clean), torch.from_numpy(noisy)
    float32_pair = [tensor.float() for tensor in pair]
    runs = [
        measure_time(partial(train_with_adam, loss, *float32_pair), 3)
        for loss in (compute_risk, compute_fused_risk)
    ]
    adam_seconds, parameters = min(runs, key=lambda run: run[0])
    adam_risk = compute_risk(*pair, *(tensor.double() for tensor in parameters))
    training, fit = measure_time(lambda: sl.train_skip_autoencoder(clean, noisy, PENALTY), 21)
    our_risk = compute_risk(*pair, fit.skip, torch.from_numpy(fit.weights))

    dense, deltas = build_anisotropic_mixture(SIZE, 0), np.linspace(0.02, 0.95, 15) ** 2
    parts = dense.weights, dense.means, dense.covariances
    solving, curve = measure_time(
        lambda: sl.solve_replica(sl.GaussianMixture(*parts), 1, deltas, PENALTY)
    )
    error = np.abs(curve.gain - sl.solve_replica(dense, 1, deltas, tolerance=3e-5).gain).max()

    def format_verdict(ratio: float, peer: str, is_accurate: bool) -> str:
        return f"{ratio:.0f} times {peer}: " + (
            "met" if ratio >= 100 and is_accurate else "**missed**"
        )

    return [
        ("task", "seconds", "result", "goal: 100 times as fast"),
        ("2000 Adam steps", f"{adam_seconds:.3g}", f"risk {adam_risk:.6f}", ""),
        (
            "`train_skip_autoencoder`",
            f"{training:.2g}",
            f"risk {our_risk:.6f}",
            format_verdict(adam_seconds / training, "Adam", bool(our_risk <= adam_risk)),
        ),
        (
            "`solve_replica`, 15 points",
            f"{solving:.2g}",
            f"gains within {error:.1e} of a finer solution",
            format_verdict(
                NOTEBOOK_ADAM_RUNS * adam_seconds / solving, "the notebook", error < 1e-3
            ),
        ),
    ]


def benchmark_scaling() -> list[Row]:
    """Time one point with diagonal covariances, as n and d grow."""
    rows: list[Row] = [("d", "n", "seconds")]
    for size, alpha in ((1000, 1), (1000, 1000), (1000, 10**6), (10**4, 1), (10**5, 1), (10**6, 1)):
        ramp, means = np.linspace(0.02, 0.2, size), BINARY.at_size(size).means
        mixture = sl.GaussianMixture([0.5, 0.5], means, [ramp, ramp[::-1]])
        seconds, _ = measure_time(lambda m=mixture, a=alpha: sl.solve_replica(m, a, DELTA), 3)
        rows.append((f"{size:,}", f"{alpha * size:,}", f"{seconds:.2g}"))
    return rows


def benchmark_widths() -> list[Row]:
    """Time one point on one more cluster than there are units, and train on the same problem."""
    rows: list[Row] = [("width", "solver, s", "its gain", "training once, s", "its gain")]
    for width in (1, 2, 4, 16):
        count = width + 1
        means = np.eye(count, SIZE) * np.linspace(2.5, 1.5, count)[:, None]
        mixture = sl.GaussianMixture(np.full(count, 1 / count), means, np.full(count, 0.05))
        clean = mixture.sample(4 * SIZE)
        pair = clean, corrupt(clean, 0.1)
        solving, point = measure_time(
            lambda m=mixture, p=width: sl.solve_replica(m, 4, 0.1, width=p), 1
        )
        training, fit = measure_time(
            lambda x=pair, p=width: sl.train_skip_autoencoder(*x, width=p), 1
        )
        gain = fit.score(mixture, 0.1).gain
        rows.append(
            (width, f"{solving:.2g}", f"{point.gain:.3f}", f"{training:.2g}", f"{gain:.3f}")
        )
    return rows


def benchmark_methods() -> list[Row]:
    """Denoise Fashion-MNIST with the two autoencoders and the closest baselines."""
    examples, clean = np.split(labelled_images("fashion-mnist")[0][:4000] / 255, 2)
    noisy = clean + 0.5 * np.random.default_rng(0).standard_normal(clean.shape)
    rows: list[Row] = [("method", "MSE with examples", "seconds", "MSE without", "seconds")]
    for method in ("rescale", "pca", "bottleneck", "skip-autoencoder", "linear", "mixture"):
        rows.append((f"`{method}`",))
        for method_examples in (examples, None):
            options = {
                "examples": method_examples,
                "sigma": 0.5,
                "method": method,
                "effort": "quick",
            }
            seconds, result = measure_time(partial(sl.denoise, noisy, **options), 1)
            rows[-1] += f"{np.square(result.data - clean).mean():.4f}", f"{seconds:.1f}"
    return rows


def main() -> None:
    """Measure, and write the page."""
    if platform.libc_ver()[0] == "glibc":
        # By default freed arrays go back to the system, and page faults can triple Adam's time.
        for trim_or_map_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_map_threshold, 2**25)
    page = f"""# Measurements of the skip autoencoder

Measured by `python -m benchmarks.autoencoder` on {os.cpu_count()} {platform.machine()} cores, with
NumPy {np.__version__} and torch {torch.__version__}. Times in the first two tables are medians.

## Against Adam

{format_table(benchmark_against_adam())}

Training is on the binary mixture at n = d = {SIZE}, with one tanh unit, Δ = {DELTA} and
λ = {PENALTY}. Adam runs eagerly in float32 on the full output, at a learning rate of 0.05. It gets
the faster of two ways to write the risk. On glibc the allocator is set to keep freed memory, which
helps Adam most. Both risks are recomputed in float64.

The curve is for two dense {SIZE} x {SIZE} covariances that do not commute, at alpha = 1 with the
joint rule, for √Δ from 0.02 to 0.95. Its time includes checking the covariances. The notebook of
the paper's authors is not run here; it is counted as {NOTEBOOK_ADAM_RUNS} runs of Adam.

## Against n and d

{format_table(benchmark_scaling())}

Each is one point at Δ = {DELTA}, for one unit and two diagonal covariances.

## Against width

{format_table(benchmark_widths())}

Each is one point at alpha = 4, Δ = 0.1 and d = {SIZE}, on one more isotropic cluster than there are
units. The trained gain is that of a single training set, and the solver's is the mean over all.

## As denoising methods

{format_table(benchmark_methods())}

Each denoises 2000 Fashion-MNIST images, scaled to [0, 1], at sigma 0.5 and `quick` effort. It
learns from 2000 other clean images, or from the noisy ones alone.
"""
    PAGE.write_text(page)
    print(page)


if __name__ == "__main__":
    main()
