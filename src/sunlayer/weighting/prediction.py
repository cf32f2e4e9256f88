"""Apply a model for uniform noise to weighted samples, by a fixed-point iteration.

The estimate solves x = D(x + w (y - x)) for the model D. If D is the posterior mean of a Gaussian
prior, x is the exact posterior mean under the weights w. For weights of 0 and 1 this is the EM
algorithm for missing data (Dempster, Laird and Rubin, 1977).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.model.model import Model, Prediction
from sunlayer.samples.domains import Domain
from sunlayer.weighting.completion import compute_working_response, interpolate_missing
from sunlayer.weighting.equalization import Equalizer, Measurements, WeightedSamples, weigh_samples

_MAX_WEIGHT = 2.0  # Derived: the iteration is a contraction for |1 - w| <= 1.
# Tuned: a sample has converged once a step, in sigmas and over its elements of low weight, is below
# the first value at the first pass, where it mostly removes noise, or below the second afterwards.
_FIRST_TOLERANCE, _TOLERANCE = 0.7, 0.15
_MAX_PASSES = {True: 20, False: 4}  # Tuned: by alignment; patch stages are slow, and gain less.
_MAX_STEP = 10.0  # Tuned: bounds the extrapolation, since the model is not linear.


def compute_initial_input(model: Model, samples: WeightedSamples) -> NDArray[Any]:
    """Return the first input of the iteration, by which a model also identifies a sample."""
    default = model.schema.signal_statistics.center
    return interpolate_missing(samples.values, samples.weights, default)


def predict_weighted(
    model: Model, data: Measurements, equalizer: Equalizer | None, *, fill_missing: bool
) -> Prediction:
    """Denoise `data`. Missing elements get their estimate if `fill_missing`, or stay as given."""
    samples = weigh_samples(data, equalizer)
    initial = compute_initial_input(model, samples)
    inputs = _solve_for_input(model, samples, initial)
    if detector := model.outlier_detector:  # the noise of an input grows with its weight
        gain = float(np.clip(samples.weights.max(), 1, _MAX_WEIGHT)) ** 0.5
        detector = replace(detector, residual_std=gain * detector.residual_std)
    prediction = (
        replace(model, outlier_detector=detector).with_folds_of(inputs, initial).apply(inputs)
    )
    estimate = prediction.samples
    if equalizer is not None:
        is_kept = (
            prediction.outlier_mask
            & (samples.weights > 0)
            & np.isclose(estimate, inputs, 0, model.sigma)
        )
        estimate = samples.restore(np.where(is_kept, samples.values, estimate))
    if not fill_missing:
        estimate = np.where(data.is_observed, estimate, data.values)
    return prediction._replace(
        samples=estimate.astype(model.get_result_dtype(data.values.dtype)),
        outlier_mask=prediction.outlier_mask & data.is_observed,
    )


def compute_error_factors(
    data: Measurements, equalizer: Equalizer | None, domain: Domain
) -> tuple[float, float, float]:
    """Return a low, a central and a high value for the MSE on `data` over that on its completion.

    The completion seems to hold information that the data lacks. For a prior of fixed rank, the MSE
    is inversely proportional to the observed fraction, and proportional to the square of the
    scale. For one that adapts its resolution to the noise, that exponent falls toward 1.
    """
    samples = weigh_samples(data, equalizer)
    scale = np.broadcast_to(samples.scale, data.values.shape)[data.is_observed]
    low, central, high = (
        float(np.mean(scale**exponent) / np.mean(scale ** (exponent - 2)))
        for exponent in (1, 1.75 if domain.is_aligned else 1.4, 2)
    )
    loss = 1 / float(data.is_observed.mean())
    return low / loss, central * loss, high * loss**1.5


def _solve_for_input(model: Model, samples: WeightedSamples, initial: NDArray[Any]) -> NDArray[Any]:
    """Return v = x + w (y - x) at the fixed point, with Barzilai-Borwein steps for each sample."""
    if not model.removes_noise:
        return np.where(samples.weights > 0, samples.values, initial)
    # The detector would restore a poor initial value as an outlier.
    model, axes = replace(model, outlier_detector=None), tuple(range(1, initial.ndim))
    weights = np.minimum(samples.weights, _MAX_WEIGHT)
    sizes = np.square(1 - weights).sum(axes) * model.sigma**2
    inputs, active = initial.copy(), np.flatnonzero(sizes)
    previous_direction = previous_step = None
    for index in range(_MAX_PASSES[model.domain.is_aligned]):
        if not len(active):
            break
        current, w = inputs[active], weights[active]
        estimate = model.with_folds_of(current, initial[active]).apply(current).samples
        residual = np.where(w > 0, samples.values[active] - estimate, 0)
        direction = estimate + w * residual - current
        if model.noise.is_correlated:  # the neighbors' noise predicts the missing noise
            direction += (w == 0) * compute_working_response(
                residual, w > 0, aligned=False
            ).prediction
        step = direction
        if previous_step is not None:
            curvature = (previous_step * (previous_direction - direction)).sum(axes, keepdims=True)
            energy = np.square(previous_step).sum(axes, keepdims=True)
            step = direction * (energy / np.maximum(curvature, energy / _MAX_STEP)).clip(min=0.5)
        inputs[active] += step
        tolerance = _TOLERANCE if index else _FIRST_TOLERANCE
        is_active = np.square(step).sum(axes) > tolerance**2 * sizes[active]
        active, previous_direction, previous_step = (
            x[is_active] for x in (active, direction, step)
        )
    return inputs
