"""Validation of the noise variance against the leave-one-out residual.

Estimates from low-activity blocks or from MP-PCA assume Gaussian noise. They are too low for heavy
tails and counts, and too high where fine texture fills every region and frequency.
"""

import numpy as np
from scipy.fft import dct

from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.windows import compute_quantile, list_spatial_axes

# Tuned: these constants trade noise that remains for signal that is removed.
_SAMPLING_MARGIN, _Z_SCORE = 1.03, 4  # between two estimates of one variance
_MIN_NUGGET_EXCESS = 1.25  # over the initial estimate, for noise that seems Gaussian
_MIN_NOISE_POWER = 0.7  # fraction of the residual, beside constant regions
_POWER_QUANTILES = (0.03, 0.15)  # of the local mean squared residual
_MAX_OVER_MIN_POWER = 1.8  # Gaussian noise alone gives about 1.5
_MIN_POWER_NOISE_FRACTION = 0.6
_TEXTURE_FACTOR = 3.0  # signal in an estimate, per unit by which `low_power` exceeds it
_MAX_FLOOR = 0.7  # of the spectrum, relative to the estimate, for the floor to replace it
_MIN_NOISE_FRACTION = 0.2  # of an estimate, however textured the data is
_BAND_STARTS, _MIN_SPECTRUM_LENGTH = (0.25, 0.35), 24  # in cycles per element; in elements


def correct_variance(
    initial: float, residuals: Residuals, *, may_be_low: bool, is_discrete: bool
) -> float:
    """Correct the `initial` estimate of the noise variance, in the units of `residuals`.

    `may_be_low` says whether the noise is known not to be Gaussian with one level everywhere.
    """
    estimate, ceiling = residuals.estimate_variance(), residuals.bound / residuals.noise_gain
    variance, is_unaligned = initial, residuals.predictor.subspace is None
    may_be_low, is_flat = may_be_low or is_discrete, residuals.is_flat()
    if (may_be_low or is_unaligned) and is_flat:
        nugget = _SAMPLING_MARGIN * residuals.estimate_nugget()
        if is_discrete:
            variance = max(initial, estimate)
        elif may_be_low or nugget > _MIN_NUGGET_EXCESS * initial:
            variance = max(initial, min(estimate, nugget))
    if not variance and estimate > _MIN_NOISE_POWER * ceiling and residuals.is_dense():
        variance = estimate  # constant blocks caused an initial estimate of 0
    if variance > (_SAMPLING_MARGIN + _Z_SCORE * (2 / int(residuals.valid.sum())) ** 0.5) * ceiling:
        variance = estimate
    return variance if is_flat else _discount_texture(variance, residuals, not may_be_low)


def _discount_texture(variance: float, residuals: Residuals, is_uniform: bool) -> float:
    """Lower a variance that was estimated where no region or no frequency is free of signal.

    The data cannot determine it then, and removing too little is the safer error.
    """
    powers = residuals.local_powers[residuals.valid] / residuals.noise_gain
    min_power, low_power = (compute_quantile(powers, level) for level in _POWER_QUANTILES)
    lowest = variance
    if residuals.predictor.subspace is None:  # even low-power regions exceed the estimate
        lowest -= _TEXTURE_FACTOR * max(0.0, low_power - variance)
    elif is_uniform and variance > _MAX_OVER_MIN_POWER * min_power:
        lowest = _MIN_POWER_NOISE_FRACTION * min_power  # detail fills every principal axis
    # The bound applies to stationary noise.
    if residuals.bound < 2 * low_power * residuals.noise_gain and residuals.valid.all():
        # A negative floor means a spectrum too steep for the fit, which leaks little.
        floor = _estimate_spectral_floor(residuals)
        lowest = min(lowest, floor) if 0 < floor < _MAX_FLOOR * variance else lowest
    return max(_MIN_NOISE_FRACTION * variance, lowest)


def _estimate_spectral_floor(residuals: Residuals) -> float:
    """Return the highest noise variance that leaves a random walk's spectrum above it.

    Each band of high frequencies along each axis is fitted by a constant plus that spectrum.
    """
    floors = []
    for axis in list_spatial_axes(residuals.samples, _MIN_SPECTRUM_LENGTH):
        lines = residuals.samples.movedim(axis, -1).flatten(0, -2).numpy()
        powers = np.square(dct(lines, norm="ortho")).mean(axis=0)
        frequencies = np.arange(len(powers)) / (2 * len(powers))
        for band in (frequencies >= start for start in _BAND_STARTS):
            walk = np.sin(np.pi * frequencies[band]) ** -2
            weights = np.linalg.pinv(np.stack([np.ones_like(walk), walk], axis=1))[0]
            standard_error = powers[band].mean() * np.sqrt(2 * weights @ weights / len(lines))
            floors.append(float(weights @ powers[band] + standard_error))
    return max(floors, default=np.inf)
