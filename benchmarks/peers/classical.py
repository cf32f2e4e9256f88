"""BM3D and scikit-image's filters, tuned against the truth on the first few samples."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from skimage import restoration

from .case import Case, Result


@dataclass(frozen=True)
class Filter:
    """A denoiser of one sample, its search space and its compute budget.

    `denoise(sample, strength, **variant)` has its strength, in units of sigma, searched within
    `bounds` in `evaluations` steps for each variant. A sample costs its size plus `overhead`
    elements; the two budgets, in elements, fix how many samples are tuned on and denoised.
    """

    denoise: Callable[..., np.ndarray]
    variants: list[dict]
    bounds: tuple[float, float]
    evaluations: int
    overhead: int
    tuning_budget: int
    applying_budget: int


def build_bm3d_filter(case: Case) -> Filter | None:
    if case.noisy.ndim != 3:
        return None
    import bm3d

    # BM3D's block matching assumes a clean range of 1, and it shrinks the mean of a block too.
    mean, data_range = float(case.truth.mean()), float(np.ptp(case.truth))
    profile = bm3d.BM3DProfile()
    if case.noisy[0].size < 64 * 64:
        profile.num_threads = 1  # Each thread repeats a set-up that outweighs so small an image.

    def denoise(sample, strength):
        return mean + data_range * bm3d.bm3d(
            (sample - mean) / data_range, strength * case.sigma / data_range, profile
        )

    return Filter(denoise, [{}], (0.8, 1.5), 4, 3_000, 12_000, 121_000)


def build_wavelet_filter(case: Case) -> Filter:
    shape = case.noisy.shape[1:]
    levels = max(1, round(math.log2(min(shape))) - 2)
    max_shifts = 15 if len(shape) == 1 else 3  # 16 shifts either way.

    def denoise(sample, strength, **variant):
        options = {"sigma": strength * case.sigma, "wavelet_levels": levels, **variant}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Level value of .* is too high")
            return restoration.cycle_spin(
                sample, restoration.denoise_wavelet, max_shifts, func_kw=options, workers=1
            )

    variants = [
        {"wavelet": wavelet, "method": method, "mode": mode}
        for wavelet in ("haar", "db2", "sym4")
        for method, mode in (("BayesShrink", "soft"), ("VisuShrink", "hard"))
    ]
    return Filter(denoise, variants, (0.5, 1.5), 6, 16_000, 140_000, 5_000_000)


def build_nl_means_filter(case: Case) -> Filter:
    def denoise(sample, strength, **variant):
        # A signal goes in as an image of one row, which scikit-image pads with copies of it.
        return restoration.denoise_nl_means(
            np.atleast_2d(sample), h=strength * case.sigma, sigma=case.sigma, **variant
        ).reshape(sample.shape)

    variants = [
        {"patch_size": size, "patch_distance": distance}
        for size, distance in ((5, 5), (9, 3), (7, 7), (13, 6), (13, 10))
    ]
    return Filter(denoise, variants, (0.1, 2.0), 6, 5_000, 110_000, 2_400_000)


def build_tv_filter(case: Case) -> Filter:
    def denoise(sample, strength):
        # The default tolerance stops far from the minimum at the weights that high noise needs.
        return restoration.denoise_tv_chambolle(
            sample, weight=strength * case.sigma, eps=1e-5, max_num_iter=300
        )

    return Filter(denoise, [{}], (0.3, 6.0), 8, 6_000, 400_000, 4_000_000)


FILTERS = {
    "bm3d": build_bm3d_filter,
    "wavelets": build_wavelet_filter,
    "nl-means": build_nl_means_filter,
    "tv": build_tv_filter,
}


def apply_filter(method: Filter, noisy: np.ndarray, strength: float, variant: dict) -> np.ndarray:
    return np.stack([method.denoise(sample, strength, **variant) for sample in noisy])


def tune_filter(method: Filter, noisy: np.ndarray, truth: np.ndarray) -> tuple[float, dict]:
    """Return the strength and the variant with the least squared error."""

    def compute_mse(log_strength, variant):
        return np.mean((apply_filter(method, noisy, math.exp(log_strength), variant) - truth) ** 2)

    search = partial(
        minimize_scalar,
        compute_mse,
        bounds=np.log(method.bounds),
        options={"maxiter": method.evaluations, "xatol": 0.01},
    )
    candidates = [(search(args=(variant,)), variant) for variant in method.variants]
    best, variant = min(candidates, key=lambda pair: pair[0].fun)
    return math.exp(best.x), variant


def run_filter(name: str, case: Case) -> Result | None:
    method = FILTERS[name](case)
    if method is None:
        return None
    cost = case.noisy[0].size + method.overhead
    tuning_count = max(1, method.tuning_budget // cost)
    sample_count = max(1, method.applying_budget // cost)

    start = time.perf_counter()
    strength, variant = tune_filter(
        method, case.noisy[:tuning_count], case.truth[:tuning_count]
    )  # Also the warm-up.
    tuned = time.perf_counter()
    estimate = apply_filter(method, case.noisy[:sample_count], strength, variant)
    applied = time.perf_counter()

    settings = [f"strength {strength:.2f} sigma", *(f"{k} {v}" for k, v in variant.items())]
    return {
        "estimate": estimate.astype(np.float32),
        "fit_seconds": tuned - start,
        "apply_seconds": applied - tuned,
        "settings": ", ".join(settings),
    }
