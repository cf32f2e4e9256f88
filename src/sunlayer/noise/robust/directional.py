"""Noise that is correlated mainly along some directions, as line scanning and tomography give.

A second difference across those directions removes smooth signal, and leaves the noise's
autocorrelation along them unchanged. So that can be measured over a longer range, and with less
bias from signal, than a variogram allows.
"""

from dataclasses import dataclass
from math import pi
from typing import Self

import torch
from torch import Tensor

from sunlayer.noise.blocks import Floats, subtract_sample_mean
from sunlayer.noise.correlated import Correlated
from sunlayer.noise.diagonal import DiagonalCorrelation
from sunlayer.noise.model import Transform, compute_channel_means
from sunlayer.noise.robust.predictor import MIN_ALIGNED_SAMPLES
from sunlayer.noise.robust.windows import (
    average_windows,
    compute_quantile,
    get_neighbors,
    list_spatial_axes,
)

Step = tuple[tuple[int, int], ...]
"""A direction, as pairs of an axis and an increment."""

# Tuned: the constants of the estimate trade its variance for its bias from signal.
_LAG_COUNT, _TAIL_LAGS = 6, (7, 8)  # the correlation at the tail lags is attributed to signal
_MIN_AXIS_LENGTH, _MIN_ELEMENT_COUNT = 18, 4000
_ACTIVITY_RADII = {2: 5, 3: 2}
_MAX_ACTIVITY, _ACTIVITY_QUANTILE = 2.0, 0.15  # the first is relative to that quantile
# Tuned: the detection thresholds trade missed correlation for false detections on texture.
_MAX_GROWTH = 0.2  # of the differences' power when their lag doubles; signal at least doubles
_MIN_CORRELATION, _CORRELATION_PER_GROWTH = 0.15, 1.5  # beyond that across, and that of signal
_MAX_TAIL_CORRELATION = 0.3
_MAX_SPARSITY = 1.85  # mean square over squared mean absolute value: 1.57 for a normal variable
_MIN_VARIANCE_RATIO = 1.3  # of the data to the noise, so that signal remains


@dataclass(frozen=True)
class _Differences:
    """Second differences across one axis, and the elements outside edges and constant regions."""

    values: Tensor
    selected: Tensor

    def compute_variance(self, values: Tensor, mask: Tensor) -> float:
        """Return the variance of a normal variable with this mean absolute value."""
        return pi / 2 * float((values.abs() * mask).sum() / mask.sum().clamp(min=1)) ** 2

    def compute_correlation(self, step: Step, lag: int) -> float:
        """Return the autocorrelation, from the variances of a pair's sum and difference."""
        first, second = [slice(None)] * self.values.ndim, [slice(None)] * self.values.ndim
        for axis, increment in step:
            first[axis], second[axis] = (slice(lag, None), slice(-lag))[::increment]
        x, y = self.values[tuple(first)], self.values[tuple(second)]
        mask = self.selected[tuple(first)] & self.selected[tuple(second)]
        total, difference = self.compute_variance(x + y, mask), self.compute_variance(x - y, mask)
        return (total - difference) / (total + difference + 1e-30)


@dataclass(frozen=True)
class DirectionalCorrelation:
    """The variance of the noise, and its autocorrelation at lags 1, 2, ... in each direction."""

    variance: float
    correlations: dict[Step, list[float]]

    @classmethod
    def from_samples(cls, samples: Tensor, valid: Tensor, *, aligned: bool) -> Self | None:
        """Measure standardized samples of shape (n, channels, *spatial). None if not detected."""
        axes = list_spatial_axes(samples, _MIN_AXIS_LENGTH)
        if len(axes) < 2 or int(valid.sum()) < _MIN_ELEMENT_COUNT:
            return None
        max_variance = float(samples[valid].var()) / _MIN_VARIANCE_RATIO
        if aligned and len(samples) >= MIN_ALIGNED_SAMPLES:
            samples = subtract_sample_mean(samples)
        results = (cls._measure_across(samples, valid, axes, axis) for axis in axes)
        best = min(filter(None, results), key=lambda each: each.variance, default=None)
        return best if best and best.variance < max_variance else None

    @property
    def strides(self) -> dict[int, int]:
        """The distance along each axis of a subgrid on which the noise is nearly independent."""
        strides = {}
        for step, values in self.correlations.items():
            lags = (lag for lag, x in enumerate(values, start=1) if abs(x) > _MIN_CORRELATION)
            strides[step[-1][0]] = 1 + max(lags, default=0)
        return strides

    def build_transform(self, samples: Floats) -> Transform:
        """Return the transform that whitens this noise in `samples`."""
        step, correlations = next(iter(self.correlations.items()))
        if len(step) > 1:
            center = compute_channel_means(samples)
            return DiagonalCorrelation(tuple(correlations), step[1][1], center)
        by_axis = {step[0][0]: values for step, values in self.correlations.items()}
        return Correlated.from_correlations(samples, by_axis)

    @classmethod
    def _measure_across(
        cls, samples: Tensor, valid: Tensor, axes: list[int], across: int
    ) -> Self | None:
        """Measure noise that is independent at a distance of 1 or 2 along the axis `across`."""
        by_lag = [
            (torch.add(*get_neighbors(samples, across, lag)) - 2 * samples) / 6**0.5
            for lag in (1, 2, 4)
        ]
        selected = average_windows((~valid).float(), [across], 4) == 0
        for start in (0, samples.shape[across] - 4):
            selected.narrow(across, start, 4).fill_(False)
        if int(selected.sum()) < _MIN_ELEMENT_COUNT // 2:
            return None
        activity = average_windows(
            by_lag[1].square() + by_lag[2].square(), axes, _ACTIVITY_RADII[len(axes)]
        )
        selected &= activity <= _MAX_ACTIVITY * compute_quantile(
            activity[selected], _ACTIVITY_QUANTILE
        )
        powers = [_Differences(x, selected).compute_variance(x, selected) for x in by_lag]
        if not min(powers):
            return None
        index = 0 if powers[1] < (1 + _MAX_GROWTH) * powers[0] else 1
        differences, variance = _Differences(by_lag[index], selected), powers[index]
        growth = abs(powers[index + 1] / variance - 1)
        sparsity = pi / 2 * float(differences.values[selected].square().mean()) / variance
        if growth > _MAX_GROWTH or sparsity > _MAX_SPARSITY:
            return None
        # At lag 1 the power is the variance times 1 - 4/3 of the correlation across.
        across_correlation = 0.75 * (1 - powers[0] / variance)
        threshold = _MIN_CORRELATION + _CORRELATION_PER_GROWTH * growth + across_correlation
        steps: list[Step] = [((axis, 1),) for axis in axes if axis != across]
        if index == 0 and axes[-2:] == [samples.ndim - 2, samples.ndim - 1]:
            steps += [((axes[-2], 1), (axes[-1], increment)) for increment in (1, -1)]
        first_lags = {step: differences.compute_correlation(step, 1) for step in steps}
        # A correlation along an axis has a negative image on the diagonals, so it comes first.
        strongest = max(
            steps, key=lambda step: first_lags[step] if len(step) > 1 else abs(first_lags[step])
        )
        steps = [strongest] if len(strongest) > 1 else [step for step in steps if len(step) == 1]
        correlations, signal_fraction = {}, 1.0
        for step in (step for step in steps if abs(first_lags[step]) > threshold):
            tail = max(0.0, sum(differences.compute_correlation(step, h) for h in _TAIL_LAGS) / 2)
            lags = range(1, _LAG_COUNT + 1)
            values = [
                (differences.compute_correlation(step, h) - tail) / (1 - tail + 1e-9) for h in lags
            ]
            if tail > _MAX_TAIL_CORRELATION or abs(values[0]) < threshold:
                return None
            correlations[step], signal_fraction = values, min(signal_fraction, tail)
        if not correlations:
            return None
        if index:
            correlations[((across, 1),)] = [across_correlation]
        return cls(variance * (1 - signal_fraction), correlations)
