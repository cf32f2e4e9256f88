"""Complete weighted samples to samples with uniform noise, which any method can be fitted to.

An element of weight w has noise variance sigma^2 / w, and a missing one has weight 0.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.noise.robust.predictor import MIN_ALIGNED_SAMPLES, LeaveOneOutPredictor
from sunlayer.noise.robust.standardization import ChannelScaling, find_quantum, take_excerpt
from sunlayer.noise.robust.windows import list_spatial_axes, sum_windows
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.weighting.averages import (
    CENTER_RADII,
    DENSITY_RADII,
    average_along_axes,
    average_in_windows,
    average_locally,
)

# Tuned: refits of the predictor, which stop once two gain less than this fraction of the loss.
_MIN_SWEEPS, _MAX_SWEEPS, _MIN_IMPROVEMENT = 4, 40, 0.02
# Tuned: a donor lies within this distance, so that it has about the same noise level. A wider range
# spreads the correlation between donor and recipient over more lags.
_DONOR_RADIUS, _DONOR_ATTEMPTS = 12, 6
_MIN_OBSERVED_FRACTION = 0.1  # Tuned: of the samples, to learn a feature's covariance from.
_PRIOR_WEIGHT = 1e-3  # Tuned: of an interpolated element, so that means exist in large gaps.
_CHANCE_MARGIN = 2  # Tuned: the error of the prediction also spreads the levels of the samples.
_MIN_PREDICTOR_MSE = 0.02  # Tuned: over sigma^2; bounds the gain of an element of huge weight.
_BLOCK_ELEMENTS, _CACHED_ELEMENTS = 2**20, 2**16  # Tuned: for the working memory and the CPU cache.


def interpolate_missing(
    values: NDArray[Any], weights: NDArray[Any], default: float
) -> NDArray[Any]:
    """Replace the fraction 1 - w of each element by a normalized convolution of its sample.

    The window grows until it holds an observed element. A channel that has none gets `default`.
    """
    result, axes = values.astype(float), [axis + 1 for axis in list_spatial_axes(values)]
    count = max(1, _CACHED_ELEMENTS // values[0].size)
    for start in range(0, len(values), count):
        block, w = result[start : start + count], np.minimum(weights[start : start + count], 1)
        np.copyto(block, 0, where=w == 0)
        block *= w
        terms, radius = torch.from_numpy(np.stack([block, w])), 1
        remainder = 1.0 - w  # the weight that each element still lacks
        while radius < 2 * max(values.shape[2:]) and remainder.any():
            rows = np.flatnonzero(remainder.reshape(len(block), -1).any(1))
            total, weight = sum_windows(terms[:, rows], axes, radius).numpy()
            block[rows] += remainder[rows] * total / np.maximum(weight, 1e-300)
            remainder[rows] *= weight == 0
            radius *= 3
        block += default * remainder.astype(float)
    return result


class Completion(NamedTuple):
    """Samples with uncorrelated noise of a uniform mean variance, and what they were made from."""

    samples: NDArray[Any]
    prediction: NDArray[Any]  # of each element, from the other elements of its sample
    variance_ratio: float  # of their noise, to that of weight 1


def compute_working_response(
    values: NDArray[Any], weights: NDArray[Any], sigma: float = 1.0, *, aligned: bool
) -> Completion:
    """Return z = f + k (y - f), by alternating it with a leave-one-out prediction f from z.

    As in expectation propagation (Minka, 2001), k is proportional to 1 / (sigma^2 / w + tau), where
    tau is the MSE of f. Its local mean over the observed elements is 1, so z is unbiased whatever f
    is. A missing element gets f. `sigma` matters only if there are weights besides 0 and 1.
    """
    is_observed, is_binary = weights > 0, bool(np.all((weights == 0) | (weights == 1)))
    count = max(1, _BLOCK_ELEMENTS // values[0].size)
    blocks = [slice(start, start + count) for start in range(0, len(values), count)]
    default = float(np.mean(values, where=is_observed, dtype=float))
    density = average_in_windows(is_observed, np.ones(values.shape), DENSITY_RADII, 1.0)
    smooth = np.concatenate([interpolate_missing(values[x], weights[x], default) for x in blocks])
    # Interpolating a feature that is hardly ever observed would copy the noise of its neighbors
    # into it, which a prior of whole samples would take for signal.
    is_rare = is_observed.mean(0) < _MIN_OBSERVED_FRACTION
    is_pinned = is_rare & ~is_observed & (aligned and len(values) >= MIN_ALIGNED_SAMPLES)
    mean = average_along_axes(smooth, is_observed + _PRIOR_WEIGHT, (0,))
    center = mean if aligned and len(values) >= MIN_ALIGNED_SAMPLES else 0.0
    prediction = center + average_in_windows(
        smooth - center, weights + _PRIOR_WEIGHT, CENTER_RADII, 0.0
    )
    valid = torch.ones((), dtype=torch.bool)
    scaling = ChannelScaling.from_samples(smooth)
    damping = float(np.mean(density, where=is_observed))
    gains, ratio = np.minimum(weights, 1), 1.0
    losses: list[float] = []
    while not _has_converged(losses):
        # Dividing by the density of observed elements makes this unbiased. Otherwise the regression
        # would recover each element from the missing neighbors that were predicted from it.
        inputs = (
            np.where(is_observed, values - prediction, 0)
            * gains
            / np.maximum(density, _PRIOR_WEIGHT)
        )
        inputs += prediction
        excerpt = scaling.standardize(take_excerpt(inputs, aligned=aligned))
        predictor = LeaveOneOutPredictor.from_samples(excerpt, valid, aligned=aligned)
        for x in blocks:
            update = scaling.restore(predictor.predict(scaling.standardize(inputs[x])))
            prediction[x] += damping * (update - prediction[x])
        np.copyto(prediction, mean, where=is_pinned)
        residuals = np.where(is_observed, values - prediction, 0)
        losses.append(float(np.mean(gains * residuals**2)))
        if not is_binary:
            gains, ratio = _compute_gains(residuals / sigma, weights, aligned)
    return Completion(prediction + gains * residuals, prediction, ratio)


def complete_samples(
    values: NDArray[Any], weights: NDArray[Any], sigma: float = 1.0, *, aligned: bool
) -> Completion:
    """Return the working response, with the residual of a similar donor added to missing elements.

    This is stochastic regression imputation. The noise keeps its distribution and its local level,
    so its model can be estimated from the result.
    """
    completion = compute_working_response(values, weights, sigma, aligned=aligned)
    samples, prediction, is_observed = completion.samples, completion.prediction, weights > 0
    indices = np.flatnonzero(~is_observed)
    # Donors from the same small sample would give it a level of its own, by chance.
    is_pooled = aligned and len(values) >= MIN_ALIGNED_SAMPLES
    donors, residuals = _draw_donors(is_observed, indices, is_pooled), samples - prediction
    noise, observed = residuals.flat[donors], samples[is_observed]
    if is_pooled:
        levels = _estimate_sample_levels(residuals, is_observed)
        noise *= levels[indices // values[0].size] / levels[donors // values[0].size]
    drawn = prediction.flat[indices] + noise
    low, high = observed.min(), observed.max()
    if quantum := find_quantum(values[is_observed]):  # counts stay counts
        drawn = low + quantum * np.round((drawn - low) / quantum)
    samples.flat[indices] = drawn.clip(low, high)
    if is_pooled:  # padding must stay exactly constant, to be recognized
        masked = np.ma.array(values, mask=~is_observed)
        is_constant = (masked.count(0) >= MIN_ALIGNED_SAMPLES) & (masked.ptp(0).filled(1) == 0)
        np.copyto(samples, masked.max(0).filled(0), where=is_constant)
    np.copyto(samples, values, where=(weights == 1) & (completion.variance_ratio == 1))  # unrounded
    return completion._replace(samples=samples.astype(np.result_type(values.dtype, np.float32)))


def _has_converged(losses: list[float]) -> bool:
    if len(losses) < _MIN_SWEEPS:
        return False
    return len(losses) == _MAX_SWEEPS or losses[-1] >= (1 - _MIN_IMPROVEMENT) * losses[-3]


def _compute_gains(
    residuals: NDArray[Any], weights: NDArray[Any], aligned: bool
) -> tuple[NDArray[Any], float]:
    """Return k, and the noise variance of the working response, for `residuals` in sigmas."""
    is_observed = weights > 0
    w = weights[is_observed]
    excess = np.square(residuals[is_observed]) - 1 / w
    tau = max(_MIN_PREDICTOR_MSE, float(np.average(excess, weights=np.minimum(w, 1) ** 2)))
    precisions = weights / (1 + tau * weights)
    variance = 1 / float(precisions[is_observed].mean()) - tau
    return precisions / average_locally(precisions, is_observed, aligned=aligned), variance


def _estimate_sample_levels(
    residuals: NDArray[Any], is_observed: NDArray[np.bool_]
) -> NDArray[Any]:
    """Return each sample's relative RMS residual, shrunk as far as chance explains its spread."""
    axes = tuple(range(1, residuals.ndim))
    powers = average_along_axes(residuals**2, is_observed, axes).ravel()
    logs = np.log(np.maximum(powers, _PRIOR_WEIGHT * powers.mean()) + np.finfo(float).tiny)
    chance = 2 / np.maximum(is_observed.sum(axes), 1)  # the variance of a log chi-square
    excess = max(0.0, float(logs.var() - _CHANCE_MARGIN * chance.mean()))
    return np.exp((logs - logs.mean()) * excess / (excess + chance) / 2)


def _draw_donors(
    is_observed: NDArray[np.bool_], indices: NDArray[np.intp], is_pooled: bool
) -> NDArray[np.intp]:
    """Return the flat index of an observed element for each of `indices`, nearby if possible.

    If `is_pooled`, the donor is in any sample, and at the same feature if that is often observed.
    """
    rng, shape = np.random.default_rng(PROBE_SEED), is_observed.shape
    donors = rng.choice(np.flatnonzero(is_observed), len(indices))
    pending = np.arange(len(indices))
    for attempt in range(_DONOR_ATTEMPTS):
        position = list(np.unravel_index(indices[pending], shape))
        if is_pooled:
            position[0] = rng.integers(shape[0], size=len(pending))
        is_shifted = not is_pooled or attempt >= _DONOR_ATTEMPTS // 2
        for axis in list_spatial_axes(is_observed) if is_shifted else []:
            offsets = rng.integers(-_DONOR_RADIUS, _DONOR_RADIUS + 1, len(pending))
            position[axis] = position[axis] + offsets
        candidates = np.ravel_multi_index(position, shape, mode="wrap")
        is_donor = is_observed.flat[candidates] & (candidates != indices[pending])
        donors[pending[is_donor]], pending = candidates[is_donor], pending[~is_donor]
    return donors
