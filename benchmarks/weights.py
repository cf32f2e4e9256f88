"""The cost of missing elements, and the gain from a sigma array, at quick effort.

`python -m benchmarks.weights` prints the table of docs/theory/weights.md.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import sunlayer as sl
from benchmarks.markdown import format_table
from benchmarks.robustness.page import UNTUNED_VARIANT
from benchmarks.robustness.signals import SIGNALS, make_signal


def measure_signal(name: str) -> list[str]:
    """Return the MSE with 10% missing over that with none, and the blind MSEs over the informed."""
    clean, rng = make_signal(name, UNTUNED_VARIANT), np.random.default_rng(0)
    noise = 0.5 * clean.std() * rng.normal(size=clean.shape)

    def compute_mse(scale, where=True, **options):
        denoised = sl.denoise(clean + scale * noise, effort="quick", **options).data
        return np.mean(np.square(denoised - clean), where=where)

    valid = rng.random(clean.shape) > 0.1
    ratios = [compute_mse(1, valid, mask=valid) / compute_mse(1, valid)]
    for scale in (
        np.exp(rng.uniform(-1, 1, (len(clean), *[1] * (clean.ndim - 1)))),
        np.linspace(0.2, 2.4, clean.shape[-1]),
        np.exp(rng.normal(0, 0.7, clean.shape)),
    ):
        ratios.append(compute_mse(scale) / compute_mse(scale, sigma=0.5 * clean.std() * scale))
    return [name, *(f"{ratio:.2f}" for ratio in ratios)]


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        header = ["signal", "10% missing", "blind, by row", "blind, ramp", "blind, by element"]
        print(format_table([header, *pool.map(measure_signal, SIGNALS)]))
