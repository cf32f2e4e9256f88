"""Fit each `Family`, and test it against alternative noise models by held-out likelihood."""

from dataclasses import replace
from functools import partial
from math import sqrt

import numpy as np
from scipy.special import xlogy
from torch import Tensor

from sunlayer.errors import InputError
from sunlayer.noise.blocks import Floats
from sunlayer.noise.likelihoods.families import CensoredNormal, NoncentralChi, Speckle
from sunlayer.noise.likelihoods.predictions import HeldOutValues, PredictedExcerpt, compute_z_score
from sunlayer.noise.likelihoods.tabulated import TabulatedTransform

# Tuned: Vuong's statistic against every alternative. A false detection would bias the result.
_MIN_Z_SCORE = 4.0
_COIL_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # Tuned: closer values are hard to tell apart
_MAX_DETECTED_COIL_COUNT = 8  # Tuned: beyond it, the distribution is too near to a normal one
_SIGMA_RANGE = (0.3, 2.5)  # Derived: sigma over the residual's standard deviation, with a margin
_LOOKS_RANGE = (0.5, 1000.0)  # Tuned: beyond the upper end, speckle is Gaussian
_MIN_SIGMA_STEPS = 2.0  # Tuned: sigma in quanta, below which a density does not describe the data
_FLOOR_STEPS = 0.25  # Derived: the mean value, in quanta, of magnitudes that round to zero
# Tuned: of the values in the darkest bin, the mean over the standard deviation. It is 1.9 for the
# magnitude of noise from one coil, and 5.6 from eight.
_MAX_DARK_SNR, _DARK_FRACTION = 7.0, 0.05
# Tuned: the ratio of the median to the lowest deviance, over bins of intensity and the brightest
# fraction. It is under 1.3 on simulated speckle, and 1.6 or more on fluorescence images.
_MAX_DEVIANCE_RATIO, _DEVIANCE_BIN_COUNT, _BRIGHT_FRACTION = 1.4, 8, 0.025
_MIN_CENSORED_FRACTION, _MIN_CENSORED_COUNT = 0.005, 20  # Tuned: fewer cause little bias
_MAX_CENSORED_RATIO = 1.35  # Tuned: of the observed to the predicted number at the bounds
# Tuned: the log-likelihood per element by which a free variance function may beat a family's.
MAX_VARIANCE_LOSS = 0.012


def fit_magnitudes(excerpt: PredictedExcerpt, *, skip_detection: bool) -> TabulatedTransform | None:
    """Fit Rician or non-central chi noise, on elements without edges or texture."""
    if not _is_non_negative(excerpt, NoncentralChi.name, is_required=skip_detection):
        return None
    mask = excerpt.mark_low_activity()
    values = excerpt.hold_out(mask).clip_below(_FLOOR_STEPS * excerpt.quantum)
    dark = slice(int(_DARK_FRACTION * len(values.means)) + 1)
    has_floor = values.means[dark].mean() < _MAX_DARK_SNR * sqrt(values.powers[dark].mean())
    if not values.residual_std:
        return None
    if not skip_detection and (not has_floor or _is_discrete(values, excerpt)):
        return None
    max_count = _COIL_COUNTS[-1] if skip_detection else _MAX_DETECTED_COIL_COUNT
    family = _fit_coils(values, max_count if has_floor else 1)
    if not skip_detection:
        speckle = values.compute_log_density(_fit_looks(values))
        alternatives = values.free_normal_log_density, values.compute_photon_log_density(), speckle
        if not _is_likelier_than_all(values.compute_log_density(family), *alternatives):
            return None
    return _tabulate_with_corrected_sigma(family, excerpt, mask)


def fit_speckle(excerpt: PredictedExcerpt, *, skip_detection: bool) -> TabulatedTransform | None:
    """Fit multiplicative gamma noise."""
    if not _is_non_negative(excerpt, Speckle.name, is_required=skip_detection):
        return None
    values = excerpt.hold_out().clip_below(_FLOOR_STEPS * excerpt.quantum)
    family = _fit_looks(values)
    if not skip_detection and (_is_discrete(values, excerpt) or not _is_speckle(family, values)):
        return None
    ratio = measure_sigma_ratio(TabulatedTransform.from_family(family, values.means), excerpt)
    family = replace(family, looks=family.looks / min(max(ratio, _SIGMA_RANGE[0]), 1.0) ** 2)
    return TabulatedTransform.from_family(family, values.means)


def fit_censoring(excerpt: PredictedExcerpt, *, skip_detection: bool) -> TabulatedTransform | None:
    """Fit Gaussian noise that was clipped at the lowest value, the highest, or both."""
    low, high = float(excerpt.values.min()), float(excerpt.values.max())
    min_count = max(_MIN_CENSORED_COUNT, _MIN_CENSORED_FRACTION * len(excerpt.values))
    below, above = (bool(np.sum(excerpt.values == x) >= min_count) for x in (low, high))
    if low == high or not (below or above or skip_detection):
        return None
    is_censored = (below, above) if below or above else (True, True)
    values = excerpt.hold_out(mask := excerpt.mark_low_activity())
    if not values.residual_std or (not skip_detection and _is_discrete(values, excerpt)):
        return None
    family = values.fit_family(
        lambda sigma: CensoredNormal(sigma, low, high, is_censored),
        *(values.residual_std * x for x in _SIGMA_RANGE),
    )
    if not (skip_detection or _explains_bounds(family, values)):
        return None
    return _tabulate_with_corrected_sigma(family, excerpt, mask)


def measure_sigma_ratio(transform: TabulatedTransform, excerpt: PredictedExcerpt) -> float:
    """Return the noise level of the whitened `excerpt`, over that which `transform` predicts."""
    whitened = replace(excerpt, samples=transform.whiten(excerpt.samples.astype(float)))
    return whitened.scale * sqrt(whitened.residuals.estimate_variance()) / transform.white_sigma


def _is_non_negative(excerpt: PredictedExcerpt, name: str, *, is_required: bool) -> bool:
    """Whether the values are non-negative and not all equal. Raise if a required sign is wrong."""
    if (minimum := excerpt.values.min()) < 0 and is_required:
        raise InputError(
            f"noise={name!r} requires non-negative values; got a minimum of {minimum:.4g}. Pass "
            "the data before any offset is subtracted, or omit noise."
        )
    return bool(minimum >= 0 and excerpt.quantum)


def _fit_coils(values: HeldOutValues, max_count: int) -> NoncentralChi:
    """Return the Rician fit, unless more coils are significantly more likely."""
    fits: list[tuple[NoncentralChi, Floats]] = []
    low, high = (values.residual_std * x for x in _SIGMA_RANGE)
    for count in (x for x in _COIL_COUNTS if x <= max_count):
        family = values.fit_family(partial(NoncentralChi, coil_count=count), low, high)
        density = values.compute_log_density(family)
        if fits and density.mean() < fits[-1][1].mean():
            break
        fits.append((family, density))
    # More coils imply more bias, and they also imitate a variance that grows with texture.
    is_significant = _is_likelier_than_all(fits[-1][1], fits[0][1], values.free_normal_log_density)
    return fits[-1 if is_significant else 0][0]


def _is_speckle(family: Speckle, values: HeldOutValues) -> bool:
    """Whether `family` is the most likely, and the relative variance holds at every intensity.

    Photon noise above a camera's offset passes the first test, but is relatively weak where bright.
    """
    ratios = values.noisy / values.means
    deviances = ratios - 1 - np.log(ratios)
    brightest = deviances[-int(_BRIGHT_FRACTION * len(ratios)) - 1 :]
    bins = [each.mean() for each in (*np.array_split(deviances, _DEVIANCE_BIN_COUNT), brightest)]
    alternatives = values.free_normal_log_density, values.compute_photon_log_density()
    is_uniform = bool(np.median(bins) < _MAX_DEVIANCE_RATIO * min(bins))
    return is_uniform and _is_likelier_than_all(values.compute_log_density(family), *alternatives)


def _fit_looks(values: HeldOutValues) -> Speckle:
    return values.fit_family(lambda x: Speckle(x, float(values.means.mean())), *_LOOKS_RANGE)


def _is_discrete(values: HeldOutValues, excerpt: PredictedExcerpt) -> bool:
    return values.residual_std < _MIN_SIGMA_STEPS * excerpt.quantum


def _is_likelier_than_all(log_density: Floats, *alternatives: Floats) -> bool:
    return all(
        compute_z_score(log_density, alternative) > _MIN_Z_SCORE for alternative in alternatives
    )


def _explains_bounds(family: CensoredNormal, values: HeldOutValues) -> bool:
    """Whether `family` predicts the variance, and how many and which values are at the bounds.

    Impulses fail the last two tests, and clipped photon noise fails the first.
    """
    is_censored = np.isin(values.noisy, family.limits)
    predicted = family.compute_censoring_probability(values.means).clip(1e-6, 1 - 1e-6)
    if not 1 / _MAX_CENSORED_RATIO < is_censored.mean() / predicted.mean() < _MAX_CENSORED_RATIO:
        return False
    model, uniform = (
        xlogy(is_censored, rate) + xlogy(~is_censored, 1 - rate)
        for rate in (predicted, is_censored.mean())
    )
    variances = np.interp(values.means, *family.quadrature.compute_moments())
    loss = np.mean(values.free_normal_log_density - values.compute_normal_log_density(variances))
    return _is_likelier_than_all(model, uniform) and bool(loss < MAX_VARIANCE_LOSS)


def _tabulate_with_corrected_sigma(
    family: NoncentralChi | CensoredNormal, excerpt: PredictedExcerpt, mask: Tensor
) -> TabulatedTransform:
    """Remove the predictor's own error from the fitted sigma, as measured within `mask`."""
    means = excerpt.hold_out().means
    transform = TabulatedTransform.from_family(family, means)
    ratio = measure_sigma_ratio(transform, replace(excerpt, valid=mask))
    sigma = family.sigma * min(max(ratio, _SIGMA_RANGE[0]), 1.0)
    return TabulatedTransform.from_family(replace(family, sigma=sigma), means)
