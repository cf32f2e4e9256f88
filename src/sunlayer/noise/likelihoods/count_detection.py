"""Recognize pure counts by their lattice of values and by their index of dispersion."""

from math import sqrt

import numpy as np

from sunlayer.noise.blocks import Floats
from sunlayer.noise.likelihoods.counts import LowCounts, PoissonCounts
from sunlayer.noise.likelihoods.predictions import PredictedExcerpt
from sunlayer.noise.photon import fit_poisson_gaussian
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT

# Tuned: with fewer zeros, the lowest value may not be zero counts.
_MIN_ZERO_FRACTION = 0.03
_LATTICE_TOLERANCE = 0.02  # Tuned: in counts; allows for the rounding of gain * k + offset
# Tuned: the range of the noise variance over the mean, which widens by this many standard errors.
# Signal that the predictor misses raises the ratio.
_MIN_DISPERSION, _MAX_DISPERSION, _Z_SCORE = 0.92, 1.15, 2.0
_MIN_TOTAL_COUNT = 30  # Tuned: fewer counts cannot be told from isolated features
# Tuned: the count-weighted mean rate above which Anscombe's transform gives the lower error.
_MAX_LOW_RATE = 3.0


def detect_counts(excerpt: PredictedExcerpt, offset: float | None = None) -> PoissonCounts | None:
    """Return the model of the valid elements if they are independent Poisson counts.

    Without an `offset`, the minimum must be frequent enough to stand for zero counts.
    """
    values = excerpt.values
    if len(values) < MIN_ELEMENT_COUNT:
        return None
    if offset is None and np.mean(values == values.min()) < _MIN_ZERO_FRACTION:
        return None
    gain, offset = excerpt.quantum, float(values.min()) if offset is None else offset
    if not (gain and is_on_lattice(values, gain, offset)):
        return None
    counts = (values - offset) / gain
    if (mean := float(counts.mean())) * len(counts) < _MIN_TOTAL_COUNT:
        return None
    rates = (excerpt.prediction[excerpt.valid.numpy()] - offset) / gain
    square_mean = max(float(np.mean(counts * rates)), mean**2)
    margin = _Z_SCORE * sqrt(2 * square_mean / len(counts)) / mean  # var((k - r)^2 - k) = 2 r^2
    residuals, unit = excerpt.residuals, (excerpt.scale / gain) ** 2 / mean
    is_overdispersed = unit * residuals.estimate_variance() > _MAX_DISPERSION + margin
    if is_overdispersed or unit * residuals.bound < _MIN_DISPERSION - margin:
        return None
    shape = (excerpt.samples.shape[1], *[1] * (excerpt.samples.ndim - 2))
    gains, offsets, means = (np.full(shape, x) for x in (gain, offset, mean))
    model_type = LowCounts if square_mean / mean < _MAX_LOW_RATE else PoissonCounts
    return model_type(gains, offsets, means, gain * sqrt(mean), 1.0)


def fit_counts(excerpt: PredictedExcerpt, *, skip_detection: bool) -> PoissonCounts | None:
    """Fit the gain and the offset, from the lattice of values or else from the variance."""
    if (counts := detect_counts(excerpt)) or not skip_detection:
        return counts
    if counts := detect_counts(excerpt, offset=0.0):
        return counts
    photons = fit_poisson_gaussian(excerpt.samples.astype(float), skip_detection=True)
    return None if photons is None else PoissonCounts(**vars(photons), total_scale=1.0)


def is_on_lattice(values: Floats, gain: Floats | float, offset: Floats | float) -> bool:
    """Whether all `values` are offset + gain * k, for integers k >= 0."""
    counts = (values - offset) / gain
    return bool(np.abs(counts - counts.round().clip(min=0)).max() < _LATTICE_TOLERANCE)
