"""Baselines: wavelet shrinkage and total variation, tuned against clean images."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from skimage.restoration import cycle_spin, denoise_tv_chambolle, denoise_wavelet

Images = NDArray[np.floating[Any]]
Filter = Callable[[Images, float], Images]
"""Denoises one image, with a strength in the units of its values."""

# Tuned: the bounds and the tolerance of the search for a strength, in units of sigma; the risk of
# missing the optimum against time.
_MIN_STRENGTH, _MAX_STRENGTH, _STRENGTH_TOLERANCE = 0.3, 3, 0.01
_TV_TOLERANCE = 2e-5  # Tuned: a tenth of scikit-image's default; convergence against time.


def denoise_by_wavelets(image: Images, strength: float, **options: Any) -> Images:
    """Threshold wavelet coefficients, cycle-spun over 16 shifts (Coifman and Donoho, 1995)."""
    # scikit-image's default depth leaves most strong noise in the approximation band.
    depth = max(3, len(image).bit_length() - 4)
    options = {"sigma": strength, "wavelet": "sym4", "wavelet_levels": depth, **options}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Level value of .* is too high")
        return cycle_spin(image, denoise_wavelet, max_shifts=3, func_kw=options, workers=1)


def denoise_by_total_variation(image: Images, strength: float) -> Images:
    """Minimize |u - image|^2 / 2 + strength * TV(u), by the algorithm of Chambolle (2004)."""
    return denoise_tv_chambolle(image, strength, eps=_TV_TOLERANCE)


WAVELET_FILTERS: list[Filter] = [
    partial(denoise_by_wavelets, wavelet=wavelet, method=method, mode=mode)
    for wavelet, (method, mode) in product(
        ("haar", "sym4"), (("BayesShrink", "soft"), ("VisuShrink", "hard"))
    )
]
"""The wavelet variants that `tune_filter` searches."""


def tune_filter(
    filters: Iterable[Filter], noisy: Images, clean: Images, sigma: float
) -> Callable[[Images], Images]:
    """Return a batch denoiser with the filter and strength of lowest MSE on `noisy`."""

    def apply_filter(function: Filter, strength: float, images: Images) -> Images:
        return np.stack([function(image, strength) for image in images])

    def optimize_strength(function: Filter) -> tuple[float, Filter, float]:
        best = minimize_scalar(
            lambda strength: compute_mse(apply_filter(function, strength, noisy), clean),
            bounds=(_MIN_STRENGTH * sigma, _MAX_STRENGTH * sigma),
            options={"xatol": _STRENGTH_TOLERANCE * sigma},
        )
        return best.fun, function, best.x

    return partial(apply_filter, *min(map(optimize_strength, filters), key=itemgetter(0))[1:])


def compute_mse(images: Images, clean: Images) -> float:
    """Return the mean squared error per element, against the first ``len(images)`` of `clean`."""
    return float(np.square(images - clean[: len(images)]).mean(dtype=float))
