"""The mean squared error of a result, with a 90% interval, from the noisy data alone."""

from dataclasses import dataclass
from math import hypot, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, softmax

from sunlayer.denoisers.methods import METHODS
from sunlayer.model.fitted import FittedModel
from sunlayer.model.model import Model, Prediction
from sunlayer.noise import NoiseLevel
from sunlayer.noise.likelihoods.tabulated import measure_bias_removal
from sunlayer.noise.measurement import compute_rms_sigma
from sunlayer.noise.robust.impulses import ImpulseFilter
from sunlayer.noise.robust.standardization import take_excerpt
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.training.risk import Estimate

_CONFIDENCE = 0.9
INTERVAL_Z_SCORE = 1.645  # Derived: standard errors to each side of a normal 90% interval.
_TRANSFER_ERROR = 0.04  # Tuned: the relative error of the validation MSE as that on new data.
_SAMPLE_MSE_STD = 0.5  # Tuned: the standard deviation of one sample's MSE, over the mean.
# Tuned: SURE and the validation MSE are pooled within this many standard errors. Beyond it, a SURE
# of this many times the validation MSE is reported as a distribution shift.
_MAX_POOLED_Z_SCORE, _MIN_SHIFT_RATIO = 2.5, 1.5
# Tuned: the fraction of the propagated noise variance that bounds the MSE; it allows for the error
# of its Monte Carlo estimate.
_FLOOR_FRACTION = 0.5
# Tuned: the estimate and its interval, over the simulated error of impulses, which edges dominate.
_IMPULSE_ERROR_FACTORS = 1.0, 0.5, 2.0
# Tuned: the location and scale of the log of the MSE of `auto` over its posterior variance, on
# simulated noise: for patches, for whole samples under white noise, and under any other.
_PATCH_PRIOR, _WHITE_PRIOR, _OTHER_PRIOR = (-0.1, 0.4), (0.05, 0.2), (0.2, 0.5)
_PRIOR_DEGREES = 4  # Tuned: of freedom; heavy tails let a precise SURE override the prior.
# Tuned: the bias of SURE relative to the MSE, from detail that is taken for noise. The first holds
# for white noise whose sigma has at most the relative standard error given last.
_WHITE_BIAS, _OTHER_BIAS, _MAX_WHITE_SIGMA_ERROR = 0.08, 0.3, 0.03
_LOG_GRID = np.linspace(-3, 3, 1201)  # Limit: of the posterior, beyond the two estimates


@dataclass(frozen=True)
class ErrorEstimate:
    """An MSE per element in the data's units, and whether it is far above the validation MSE."""

    mse: float
    interval: tuple[float, float]
    distribution_shift_detected: bool = False


def get_expected_error(fitted: FittedModel) -> ErrorEstimate | None:
    """Return the error to expect on data like the training data, if it is known."""
    if fitted.training_mse is not None:
        return ErrorEstimate(fitted.training_mse[0], fitted.training_mse[1:])
    if (mse := fitted.model.diagnostics.validation_mse) is None:
        return None
    estimate = Estimate(mse.value, hypot(mse.standard_error, _TRANSFER_ERROR * mse.value))
    return _summarize_truncated_normal(estimate, 0.0, fitted.model.scaling.scale**2)


def estimate_error(
    model: Model,
    samples: NDArray[Any],
    prediction: Prediction,
    noise: NoiseLevel,
    *,
    is_training_data: bool = False,
) -> ErrorEstimate:
    """Estimate the MSE of the `prediction` of `model` for noisy `samples`.

    SURE (Stein, 1981) holds for any data, but at high noise it is a small difference of large
    numbers, and moves by all of any error in the noise variance. The validation MSE on clean
    examples is precise, but holds only for data like them. The two are pooled if they agree.
    """
    if model.removes_noise:
        error = _estimate_stage_error(model, samples, prediction, noise, is_training_data)
    else:
        margin = INTERVAL_Z_SCORE * noise.standard_error
        interval = max(0.0, noise.sigma - margin) ** 2, (noise.sigma + margin) ** 2
        error = ErrorEstimate(noise.sigma**2, interval)
    terms = np.multiply(_simulate_impulse_error(model, samples), _IMPULSE_ERROR_FACTORS)
    if stripes := model.preprocessor.prefilter.stripes:
        terms += stripes.estimate_error()
    mse, low, high = (terms + np.array([error.mse, *error.interval])).tolist()
    return ErrorEstimate(mse, (low, high), error.distribution_shift_detected)


def _estimate_stage_error(
    model: Model,
    samples: NDArray[Any],
    prediction: Prediction,
    noise: NoiseLevel,
    is_training_data: bool,
) -> ErrorEstimate:
    variance, optimism = model.standard_sigma**2, model.diagnostics.optimism
    term, propagated, training_fraction = model.estimate_divergence(
        samples, prediction, is_training_data=is_training_data
    )
    # SURE subtracts the model's noise variance at every element, also where there is no noise.
    # Photon noise vanishes in a dark constant region by itself.
    coverage = noise.coverage * (1 if model.noise.has_photons else prediction.coverage)
    excess = variance * (1 - coverage * compute_rms_sigma(samples, model.noise, 1.0) ** 2)
    sure = prediction.residual_power + term.value + excess + training_fraction * optimism.value
    bias_power, amplification = measure_bias_removal(model.noise, samples, prediction.samples)
    sure -= bias_power / model.scaling.scale**2
    relative_variance_error = 2 * noise.standard_error / noise.sigma
    effective_count = samples.size / _compute_variance_inflation(model)
    standard_error = hypot(
        sqrt(2 * variance * (variance + 2 * max(sure, 0.0)) / effective_count),
        term.standard_error,
        term.value * relative_variance_error,
        training_fraction * optimism.standard_error,
    )
    estimate, is_shifted = Estimate(sure, standard_error), False
    if (validation := model.diagnostics.validation_mse) is not None:
        sampling_error = _SAMPLE_MSE_STD / sqrt(len(samples))
        relative_error = hypot(_TRANSFER_ERROR, sampling_error, relative_variance_error)
        validation_error = hypot(validation.standard_error, relative_error * validation.value)
        difference, joint_error = validation.value - sure, hypot(standard_error, validation_error)
        if abs(difference) < _MAX_POOLED_Z_SCORE * joint_error:
            weight = (standard_error / joint_error) ** 2
            estimate = Estimate(sure + weight * difference, validation_error * sqrt(weight))
        else:
            is_shifted = sure > _MIN_SHIFT_RATIO * validation.value
    # The MSE is at least the propagated noise, whatever the sampling error of SURE.
    floor = _FLOOR_FRACTION * propagated * noise.coverage
    unit = amplification * prediction.noise_weight * model.scaling.scale**2
    posterior_variance = max((term.value + variance) / 2, propagated)
    if model.domain.is_aligned:  # a cross-fitted stage holds the noise of the other samples' mean
        mean_variance = training_fraction * variance / len(samples)
        posterior_variance = max(posterior_variance, mean_variance)
    if validation is None and METHODS[model.method].combines_priors and posterior_variance > 0:
        error = _combine_with_prior(model, noise, estimate, posterior_variance, unit)
    else:
        error = _summarize_truncated_normal(estimate, floor, unit)
    return ErrorEstimate(error.mse, error.interval, is_shifted)


def _simulate_impulse_error(model: Model, samples: NDArray[Any]) -> float:
    """Return the MSE that salt-and-pepper noise adds, by moving its impulses to other indices."""
    prefilter = model.preprocessor.prefilter
    if not isinstance(prefilter.impulses, ImpulseFilter) or prefilter.impulses.limits is None:
        return 0.0
    samples = take_excerpt(samples, aligned=model.domain.is_aligned)
    prefiltered, rng = prefilter.apply(samples), np.random.default_rng(PROBE_SEED)
    impulses, corrupted = samples[prefiltered.impulse_mask], prefiltered.despiked.copy()
    corrupted.flat[rng.choice(corrupted.size, len(impulses), replace=False)] = impulses
    estimates = [
        model.with_folds_of(x, samples).apply(x).samples for x in (corrupted, prefiltered.despiked)
    ]
    return float(np.mean(np.square(np.subtract(*estimates))))


def _combine_with_prior(
    model: Model, noise: NoiseLevel, sure: Estimate, posterior_variance: float, unit: float
) -> ErrorEstimate:
    """Return the posterior median and interval of the MSE given SURE, multiplied by `unit`.

    If f is the posterior mean, its MSE is sigma^2 div f / n, by Tweedie's formula. That
    `posterior_variance` is insensitive to an error in sigma, but holds only roughly for a fitted f,
    so it locates a Student's t prior on the log of the MSE.
    """
    is_white = (
        model.noise.is_white
        and not model.preprocessor.prefilter.changes_noise
        and noise.standard_error <= _MAX_WHITE_SIGMA_ERROR * noise.sigma
    )
    aligned_prior = _WHITE_PRIOR if is_white else _OTHER_PRIOR
    location, scale = aligned_prior if model.domain.is_aligned else _PATCH_PRIOR
    ends = np.log([posterior_variance, max(posterior_variance, sure.value)]).tolist()
    grid = np.exp(_LOG_GRID + np.linspace(ends[0], ends[1], len(_LOG_GRID)))
    z_scores = (np.log(grid / posterior_variance) - location) / scale
    stds = np.hypot(sure.standard_error, (_WHITE_BIAS if is_white else _OTHER_BIAS) * grid)
    logs = -(_PRIOR_DEGREES + 1) / 2 * np.log1p(z_scores**2 / _PRIOR_DEGREES)
    logs -= np.log(stds) + np.square((sure.value - grid) / stds) / 2
    levels = np.array([1 - _CONFIDENCE, 1, 1 + _CONFIDENCE]) / 2
    low, median, high = (unit * np.interp(levels, softmax(logs).cumsum(), grid)).tolist()
    return ErrorEstimate(median, (low, high))


def _compute_variance_inflation(model: Model) -> float:
    """Return the number of elements per degree of freedom of the noise."""
    if model.noise.is_white:
        return 1.0
    probe = np.random.default_rng(0).choice([-1.0, 1.0], (1, *model.schema.shape))
    covariance_probe = model.noise.apply_inverse_jacobian(model.noise.apply_inverse_jacobian(probe))
    return max(1.0, float(np.mean(covariance_probe**2)))


def _summarize_truncated_normal(estimate: Estimate, floor: float, unit: float) -> ErrorEstimate:
    """Return the median and interval of a normal truncated below `floor`, multiplied by `unit`."""
    # An estimate far below the floor has an understated standard error, as with a wrong sigma.
    std = max(estimate.standard_error, (floor - estimate.value) / 2, 1e-12)
    tails = (
        np.array([1 + _CONFIDENCE, 1, 1 - _CONFIDENCE]) / 2 * ndtr((estimate.value - floor) / std)
    )
    low, median, high = ((estimate.value - std * ndtri(tails)) * unit).tolist()
    return ErrorEstimate(median, (low, high))
