"""Evidence that noise is correlated between neighbors, from the variogram.

Correlated noise is not identifiable from stationary signal, and removing signal is the worse error.
So a correlation counts as noise only if its range is a few elements, and signal remains beyond it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.noise import NoiseLevel, NoiseModel
from sunlayer.noise.blocks import Floats, subtract_sample_mean
from sunlayer.noise.correlated import Correlated
from sunlayer.noise.robust.predictor import MIN_ALIGNED_SAMPLES
from sunlayer.noise.robust.standardization import ChannelScaling, take_excerpt
from sunlayer.noise.robust.windows import (
    average_windows,
    compute_quantile,
    list_spatial_axes,
    square_second_differences,
)

# Tuned: the constants of the variogram trade its variance for its bias from signal.
_LAG_COUNT, _MIN_ELEMENT_COUNT = 6, 2000
_ACTIVITY_RADII, _LOW_ACTIVITY_FRACTION = {1: 48, 2: 6, 3: 3}, 0.4
_MAX_SELECTION_BIAS = 1.25

# Tuned: the detection thresholds trade missed correlation for false detections on texture.
_STRONG_CONTRAST, WEAK_CONTRAST = 3.0, 2.3  # the second suffices only with other evidence
_MIN_RISE = 0.2  # of the variogram from lag 1 to its sill, relative to the sill
_SILL_TOLERANCE = 0.1  # relative to the rise
_MIN_SHORT_RANGE_RATIO = 0.2  # of lag 1 to lag 3; a lower one implies a range beyond lag 2
_MAX_SPARSITY = 2.2  # mean square over squared mean absolute value: 1.57 for a normal variable
_MIN_SIGNAL_FRACTION = 0.04  # of the variance
_MIN_COMMON_RATIO = 3.0  # power of the samples' mean, over its expectation without common signal
_MAX_SILL_EXCESS = 1.25  # of an estimated variance, over the variogram at the longest lag
_MAX_LATE_RISE = 1.35  # from lag 3 to the longest
_MIN_FIRST_LAG = 0.4  # relative to lag 3; resampling leaves less


@dataclass(frozen=True)
class Variogram:
    """Mean squared second differences at lags 1 to 6, where the signal is weakest.

    For noise alone they equal its variance at every lag beyond the range of its correlation.
    """

    curves: dict[int, list[float]]  # by axis of the samples
    is_dense: bool  # whether the differences are spread over the elements, as those of noise are
    has_signal: bool  # whether the data varies more than the longest lag explains

    @classmethod
    def from_samples(cls, samples: Tensor, valid: Tensor, *, aligned: bool) -> Self:
        """Measure standardized samples of shape (n, channels, *spatial)."""
        if int(valid.sum()) < _MIN_ELEMENT_COUNT:
            return cls({}, is_dense=False, has_signal=False)
        variance, axes = float(samples[valid].var()), list_spatial_axes(samples)
        if aligned and len(samples) >= MIN_ALIGNED_SAMPLES:
            samples = subtract_sample_mean(samples)
        is_dense = True
        curves, sills, radius = {}, [variance], _ACTIVITY_RADII.get(len(axes), 2)
        for axis in list_spatial_axes(samples, 3 * _LAG_COUNT):
            lags = range(1, _LAG_COUNT + 1)
            squares = torch.stack([square_second_differences(samples, [axis], h) for h in lags])
            included = average_windows((~valid).float(), [axis], _LAG_COUNT) == 0
            if int(included.sum()) >= _MIN_ELEMENT_COUNT:
                activity = average_windows(squares[1:].sum(0), axes, radius)
                threshold = compute_quantile(activity[included], _LOW_ACTIVITY_FRACTION)
                selected = included & (activity <= threshold)
                weights = (selected / selected.sum()).flatten()
                # Mean absolute values are more robust to edges. The least sparse lag scales them.
                curve = (squares.sqrt().flatten(1) @ weights).square()
                factors = squares.flatten(1) @ weights / curve.clamp(min=1e-20)
                curve *= factors.min()
                # Selecting low activity biases the curve downward, so correct it by the mean.
                overall = squares.flatten(1) @ (included / included.sum()).flatten()
                bias = (overall / curve.clamp(min=1e-20)).min().clamp(1, _MAX_SELECTION_BIAS)
                curves[axis] = (bias * curve).tolist()
                is_dense &= bool(factors[2] < _MAX_SPARSITY)
                sills.append(float(overall[-1]))
        return cls(curves, is_dense, min(sills) < (1 - _MIN_SIGNAL_FRACTION) * variance)

    def find_strides(
        self, min_contrast: float = _STRONG_CONTRAST, *, require_signal: bool = True
    ) -> dict[int, int]:
        """Return, for each axis with correlated noise, the distance at which it is independent.

        The variogram must rise `min_contrast` times as much from lag 1 to 3 as from lag 3 to 5.
        """
        strides: dict[int, int] = {}
        if not self.is_dense or (require_signal and not self.has_signal):
            return strides
        for axis, curve in self.curves.items():
            rise = curve[2] - curve[0]
            if rise > max(_MIN_RISE * curve[2], min_contrast * (curve[4] - curve[2])):
                lags = (h for h in (2, 3) if curve[h - 1] > curve[h] - _SILL_TOLERANCE * rise)
                min_stride = 3 if curve[0] < _MIN_SHORT_RANGE_RATIO * curve[2] else 2
                strides[axis] = max(next(lags, 4), min_stride)
        return strides

    def confirms_spectrum(self, variance: float, strides: dict[int, int]) -> bool:
        """Whether every axis levels off near `variance`, and none has a deep stop band."""
        return all(
            axis in strides
            and variance < _MAX_SILL_EXCESS * curve[-1]
            and curve[-1] < _MAX_LATE_RISE * curve[2]
            and (strides[axis] > 3 or curve[0] > _MIN_FIRST_LAG * curve[2])
            for axis, curve in self.curves.items()
        )

    def estimate_autocovariance(
        self, axes: Collection[int]
    ) -> tuple[float, dict[int, list[float]]]:
        """Return the variance of short-range noise and, by axis, its correlation at lags 1 and 2.

        At lag h the variogram of noise with autocovariance c is c(0) - (4 c(h) - c(2h)) / 3.
        """
        sills, correlations = [], {}
        for axis, curve in self.curves.items():
            if axis not in axes:
                sills.append(curve[0])
                continue
            # The signal's part is taken to grow with the square of the lag.
            slope = max(0.0, curve[4] - curve[2]) / (5**2 - 3**2)
            first, second, third, fourth = (curve[h] - slope * (h + 1) ** 2 for h in range(4))
            sills.append(sill := max((third + fourth) / 2, curve[0], 1e-12))
            at_two = 0.75 * (1 - second / sill)
            correlations[axis] = [0.75 * (1 - first / sill) + at_two / 4, at_two]
        return min(sills), correlations


def has_common_signal(samples: NDArray[Any]) -> bool:
    """Whether the smoothed mean of many samples varies more than their noise explains."""
    excerpt = take_excerpt(samples, aligned=True)
    if len(excerpt) < MIN_ALIGNED_SAMPLES:
        return False
    standard = ChannelScaling.from_samples(excerpt).standardize(excerpt)
    axes = list_spatial_axes(standard)
    radius = max(_LAG_COUNT, max(standard.shape[2:]) // 16)
    smoothed = average_windows(standard - standard.mean(axes, True), axes, radius)
    expected = smoothed.var(0).mean() / len(smoothed)
    return bool(smoothed.mean(0).square().mean() > _MIN_COMMON_RATIO * expected)


def constrain_correlated_noise(
    model: NoiseModel,
    level: NoiseLevel,
    samples: Floats,
    valid: Tensor,
    strides: dict[int, int],
    *,
    aligned: bool,
) -> tuple[NoiseModel, NoiseLevel]:
    """Return correlated noise that agrees with the variogram of `samples`, and its level.

    The spectrum in `model`, if it has one, is that of low-activity windows. It resolves a long
    range, but it can contain signal, and it has no floor in a stop band. Unless the variogram
    confirms it, it only refines a separable model of the axes in `strides`.
    """
    pointwise = NoiseModel(tuple(x for x in model.transforms if not x.is_correlated))
    values = pointwise.whiten(samples)
    scale = float(values.std())
    standard = torch.from_numpy((values - values.mean()) / scale).float()
    variogram = Variogram.from_samples(standard, valid, aligned=aligned)
    variance, correlations = variogram.estimate_autocovariance(strides)
    transform = Correlated.from_correlations(values, correlations)
    if model.is_correlated:
        if variogram.confirms_spectrum(measured := (level.sigma / scale) ** 2, strides):
            return model, level
        spectrum = measured / variance * model.transforms[-1].compute_power_spectrum()
        transform, factor = transform.refine_spectrum(spectrum)
        variance *= factor
    sigma = scale * variance**0.5
    level = NoiseLevel(sigma, sigma * transform.relative_sigma_error)
    return pointwise.append_transform(transform), level


def build_decimation(strides: dict[int, int], axis_count: int) -> tuple[slice, ...]:
    """Return the index of a subgrid on which the noise is independent."""
    return tuple(slice(None, None, strides.get(axis, 1)) for axis in range(axis_count))
