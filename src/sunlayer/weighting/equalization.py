"""Factor a standard deviation for each element into a noise model, a scale and weights.

    sigma[sample, element] = reference[element] * scale[sample, element] / sqrt(weight)

`reference` is the same for every sample, so a noise model can whiten it. `scale` is constant in a
whole sample and smooth in a large one, so dividing by it distorts the signal little. The weights
hold the rest, which is rough.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sunlayer.errors import InputError
from sunlayer.noise import WHITE, NoiseModel
from sunlayer.noise.heteroscedastic import HeteroscedasticNoise
from sunlayer.noise.robust.standardization import take_excerpt
from sunlayer.samples.domains import Domain
from sunlayer.weighting.averages import (
    CENTER_RADII,
    LEVEL_RADII,
    average_along_axes,
    average_in_windows,
    average_locally,
)
from sunlayer.weighting.completion import compute_working_response

# Tuned: fewer samples are denoised by their smoothness, which a rough reference would destroy.
_MIN_ROUGH_SAMPLES = 10
_MIN_VARIANCE_RATIO = 3  # Tuned: of a pattern in sigma to its sampling variance, to be whitened.
# Tuned: the correlation is near 1 for a sigma from counts, and otherwise within chance of 0.
_MAX_CORRELATION, _MIN_TESTED_ELEMENTS = 0.5, 32
_UNIFORM_RTOL = 1e-3  # Derived: far above float32 rounding, and without effect on the MSE.


@dataclass(frozen=True)
class Measurements:
    """Samples as the user gave them. All arrays have shape (n, channels, *spatial)."""

    values: NDArray[Any]
    is_observed: NDArray[np.bool_]
    sigma: NDArray[Any] | None = None  # positive and finite where observed

    @classmethod
    def from_arrays(cls, values: NDArray[Any], mask: Any = None, sigma: Any = None) -> Self | None:
        """Combine the ways to mark an element as missing. None if all have the same weight."""
        if mask is None and sigma is None and not np.isnan(values.min()):
            return None
        is_observed = ~np.isnan(values) if mask is None else mask & ~np.isnan(values)
        if sigma is not None:
            is_observed &= (sigma > 0) & (sigma < np.inf)
        return None if sigma is None and is_observed.all() else cls(values, is_observed, sigma)


class WeightedSamples(NamedTuple):
    """Samples whose noise variance is that of the noise model, divided by `weights`."""

    values: NDArray[Any]  # center + (measurement - center) / scale; arbitrary at weight 0
    weights: NDArray[Any]
    center: NDArray[Any] | float = 0.0
    scale: NDArray[Any] | float = 1.0

    def restore(self, estimate: NDArray[Any]) -> NDArray[Any]:
        """Return an estimate of `values` in the units of the measurements."""
        return self.center + self.scale * (estimate - self.center)


@dataclass(frozen=True)
class Equalizer:
    """Converts the measurements of one job, or any block of them, to `WeightedSamples`."""

    domain: Domain
    noise: NoiseModel
    sigma: float  # of the whitened noise
    variances: NDArray[Any]  # the square of the reference; broadcasts to the samples
    mean: NDArray[Any]  # by feature for whole samples, and else by channel
    follows_noise: bool  # whether sigma was computed from the noisy values, as from counts
    mean_weight: float = 1.0  # the variance of `sigma`, over the local harmonic mean

    @classmethod
    def from_measurements(
        cls, data: Measurements, domain: Domain, noise: NoiseModel | None
    ) -> Self:
        """Fit the reference to `data.sigma`, unless a `noise` model is given for it."""
        follows_noise = _is_sigma_derived_from_values(data, domain)
        precisions = _compute_precisions(data, domain, follows_noise)
        spatial_axes = tuple(range(2, data.values.ndim))
        axes = (0,) if domain.is_aligned else (0, *spatial_axes)
        mean = average_along_axes(data.values, precisions, axes)
        if noise is None:
            relative = _fit_reference(precisions, data.is_observed, axes)
            center = average_along_axes(data.values, data.is_observed, (0, *spatial_axes))[0]
            is_uniform = np.ptp(relative) < _UNIFORM_RTOL
            noise = WHITE if is_uniform else NoiseModel((HeteroscedasticNoise(relative, center),))
        elif noise.has_photons:
            raise InputError(
                f"sigma cannot be an array for a model of {noise.name} noise, whose variance "
                "follows from the signal. Omit sigma, or fit a new model."
            )
        variances = noise.compute_variances(mean)
        # The geometric mean of the local levels keeps the scale close to 1.
        local = average_locally(precisions * variances, data.is_observed, aligned=domain.is_aligned)
        log_local = np.broadcast_to(np.log(local), precisions.shape)
        sigma = float(np.exp(-np.mean(log_local, where=data.is_observed) / 2))
        return cls(domain, noise, sigma, sigma**2 * variances, mean, follows_noise)

    def with_variance_ratio(self, ratio: float) -> Self:
        """Return the equalizer for a model whose noise variance is `ratio` times as large."""
        return replace(self, sigma=self.sigma * ratio**0.5, mean_weight=self.mean_weight * ratio)

    def equalize(self, data: Measurements) -> WeightedSamples:
        """Divide the deviation from a smooth center by the local harmonic mean of the noise."""
        precisions = _compute_precisions(data, self.domain, self.follows_noise) * self.variances
        values, center = np.where(data.is_observed, data.values, self.mean), self.mean
        if not self.domain.is_aligned:
            center = center + average_in_windows(values - center, precisions, CENTER_RADII, 0.0)
        local = average_locally(precisions, data.is_observed, aligned=self.domain.is_aligned)
        weights, scale = precisions / local, local**-0.5
        weights[np.abs(weights - 1) < _UNIFORM_RTOL] = 1
        return WeightedSamples(
            center + (values - center) / scale, self.mean_weight * weights, center, scale
        )


def weigh_samples(data: Measurements, equalizer: Equalizer | None) -> WeightedSamples:
    """Return `data` equalized or, if it has no sigma, with the weights 0 and 1."""
    if equalizer is None:
        return WeightedSamples(data.values, data.is_observed.astype(np.float32))
    return equalizer.equalize(data)


def _is_sigma_derived_from_values(data: Measurements, domain: Domain) -> bool:
    """Whether the leave-one-out residuals of the values and of their variances are correlated."""
    assert data.sigma is not None
    values, sigma, is_observed = (
        take_excerpt(x, aligned=domain.is_aligned)
        for x in (data.values, data.sigma, data.is_observed)
    )
    if is_observed.sum() < _MIN_TESTED_ELEMENTS or not np.ptp(sigma[is_observed]):
        return False
    first, second = (
        (x - compute_working_response(x, is_observed, aligned=domain.is_aligned).prediction)[
            is_observed
        ]
        for x in (values, np.square(sigma, dtype=float))
    )
    return bool(first @ second > _MAX_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second))


def _compute_precisions(data: Measurements, domain: Domain, follows_noise: bool) -> NDArray[Any]:
    """Return the inverse variances, and 0 where the data is missing."""
    assert data.sigma is not None
    variances = np.square(data.sigma, dtype=float)
    if follows_noise and data.is_observed.any():
        # Weights that depend on an element's own noise would bias the estimate (Neyman's bias).
        prediction = compute_working_response(
            variances, data.is_observed, aligned=domain.is_aligned
        ).prediction
        variances = np.maximum(prediction, variances[data.is_observed].min())
    return np.divide(1, variances, out=np.zeros(variances.shape), where=data.is_observed)


def _fit_reference(
    precisions: NDArray[Any], is_observed: NDArray[np.bool_], axes: tuple[int, ...]
) -> NDArray[Any]:
    """Return the geometric mean of sigma along `axes`, relative to each sample's level.

    Roughness is left to the weights, unless many samples share it.
    """
    logs = np.log(precisions, out=np.zeros(precisions.shape), where=is_observed)
    logs -= average_along_axes(logs, is_observed, tuple(range(1, logs.ndim)))
    means, counts = (
        average_along_axes(logs, is_observed, axes),
        is_observed.sum(axes, keepdims=True),
    )
    chance = np.mean(np.square(logs - means), where=is_observed) * np.mean(1 / counts[counts > 0])
    smoothed = average_in_windows(means, counts.astype(float), LEVEL_RADII, 0.0)
    if np.var(means) <= _MIN_VARIANCE_RATIO * chance:
        means = np.zeros_like(means)
    elif len(logs) < _MIN_ROUGH_SAMPLES or np.var(means - smoothed) < _MIN_VARIANCE_RATIO * chance:
        means = smoothed
    variances = np.exp(-means[0])
    return np.sqrt(variances / variances.mean())
