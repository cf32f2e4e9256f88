"""Noise estimation on subsets of samples of any dtype, offset, scale and size."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.noise.blocks import Floats
from sunlayer.noise.detection import estimate_whitened_sigma, fit_noise
from sunlayer.noise.level import NoiseLevel, estimate_noise
from sunlayer.noise.model import WHITE, NoiseModel
from sunlayer.samples.domains import PATCHES
from sunlayer.samples.scaling import Scaling
from sunlayer.samples.subsampling import subsample_evenly

# Limit: elements from which sigma is estimated in float32 and in float64, and a model is fitted.
_MAX_LEVEL_ELEMENTS, _MAX_WHITENED_ELEMENTS, _MAX_MODEL_ELEMENTS = 2**24, 2**23, 2**21
_MIN_WHOLE_SAMPLES = 32  # Tuned: enough for a per-feature model; may exceed the last two limits


def measure_noise(samples: NDArray[Any], model: NoiseModel = WHITE) -> NoiseLevel:
    """Estimate the standard deviation of the noise after whitening by `model`."""
    if not model.is_white:
        subset = _take_clipped_subset(samples, _MAX_WHITENED_ELEMENTS, model.is_position_dependent)
        return estimate_whitened_sigma(model, subset)
    subset = PATCHES.subsample(subsample_evenly(samples, _MAX_LEVEL_ELEMENTS), _MAX_LEVEL_ELEMENTS)
    scaling = Scaling.from_samples(subset)
    level = estimate_noise(scaling.standardize(subset).clamp_(scaling.low, scaling.high).numpy())
    return replace(
        level,
        sigma=level.sigma * scaling.scale,
        standard_error=level.standard_error * scaling.scale,
    )


def find_noise(
    samples: NDArray[Any], kind: str, *, patches: bool, is_correlated: bool | None = None
) -> NoiseModel:
    """Apply `fit_noise` to a subset of `samples`."""
    if kind == "white":
        return WHITE
    subset = take_model_subset(samples, aligned=not patches)
    return fit_noise(subset, kind, aligned=not patches, is_correlated=is_correlated)


def take_model_subset(samples: NDArray[Any], aligned: bool) -> Floats:
    """Return the subset of `samples` to which a noise model is fitted."""
    return _take_clipped_subset(samples, _MAX_MODEL_ELEMENTS, aligned)


def compute_rms_sigma(samples: NDArray[Any], model: NoiseModel, sigma: float) -> float:
    """Convert the `sigma` of the whitened noise to the root-mean-square sigma of `samples`."""
    if not model.has_photons:  # every other transform preserves the mean variance
        return sigma
    subset = _take_clipped_subset(samples, _MAX_WHITENED_ELEMENTS, aligned=False)
    return sigma * sqrt(model.transforms[0].compute_mean_variance(subset))


def compute_noise_correlation(
    samples: NDArray[Any], first: NoiseModel, second: NoiseModel
) -> float:
    """Return the correlation between two models' realizations of the same white noise."""
    if first is second:
        return 1.0
    aligned = first.is_position_dependent or second.is_position_dependent
    subset = _take_clipped_subset(samples, _MAX_MODEL_ELEMENTS // 8, aligned)
    white = np.random.default_rng(0).standard_normal(subset.shape)
    x, y = (
        model.apply_inverse_jacobian(white, model.whiten(subset)).ravel()
        for model in (first, second)
    )
    return float(x @ y / sqrt((x @ x) * (y @ y)))


def _take_clipped_subset(samples: NDArray[Any], max_elements: int, aligned: bool) -> Floats:
    """Return whole samples if `aligned`, and otherwise crops, in float64 with outliers clipped."""
    if aligned:
        min_elements = min(_MIN_WHOLE_SAMPLES * samples[0].size, _MAX_LEVEL_ELEMENTS)
        samples = subsample_evenly(samples, max(max_elements, min_elements))
    else:
        samples = PATCHES.subsample(samples, max_elements)
    scaling = Scaling.from_samples(samples)
    low, high = (scaling.offset + scaling.scale * bound for bound in (scaling.low, scaling.high))
    return np.clip(samples, low, high, dtype=np.float64)
