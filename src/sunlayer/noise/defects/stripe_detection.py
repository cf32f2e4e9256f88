"""Tests that tell stripes from signal that is constant along the same lines.

Stripes are independent offsets, so their profile is white: it is spread evenly over every basis.
Edges and peaks are sparse in position, gratings in frequency, and chirps in blocks.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb, exp, log, sqrt
from statistics import median

import torch
from scipy.fft import dct
from scipy.special import fdtri
from torch import Tensor

from sunlayer.noise.defects.profiles import (
    compute_activity,
    compute_differences,
    estimate_profile,
    integrate_differences,
    transform_blocks,
)
from sunlayer.noise.robust.windows import average_valid_windows, compute_quantile

SEGMENT_COUNT = 4  # Tuned: more are shorter, so texture correlates them
_P_VALUE = 1e-5  # Tuned: of the F test; a job makes at most six
# Tuned: weaker stripes do not matter. The variance of the profile over that of its noise, and the
# variance of the stripes over that of an element's noise.
_MIN_F_RATIO, _MIN_RELATIVE_VARIANCE = 2.0, 0.01
# Tuned: tolerances that trade missed stripes for removed signal. Each is widened by
# a few standard errors.
_MAX_BASIS_RATIO = 2.0  # the highest variance in any basis, over the lowest
_MAX_LOG_SLOPE = 0.4  # log ratio of the variances in the top two quarters of the spectrum
_MAX_SKEWNESS = 0.3  # of the profile's second differences
_MAX_AMPLITUDE_VARIANCE = 0.02  # of the pattern along the lines, relative to its square
_MIN_SIGNAL_CORRELATION = 0.02  # between adjacent lines, without their means
_MIN_QUARTILE_RATIO = 0.9  # the lower quartile of the steps between lines, over a normal one's
_Z_SCORE = 3.0
# Tuned: the variance in first differences over that in fourth ones, among the lines that have at
# most this multiple of the median activity.
_MAX_ORDER_RATIO, _MAX_ACTIVITY_RATIO = 1.4, 1.2
_WINSOR_SQUARE = 25.0  # Tuned: five standard deviations, which a stripe does not reach
_MIN_VARIANCE = 1e-14  # Limit: in standard units; keeps ratios finite for noiseless data
_QUARTILE = 0.3186  # Derived: the lower quartile of |z|, for normal z
_MEDIAN_SQUARE = 0.4549  # Derived: the median of z^2, for normal z
_TRIM_SQUARE, _TRIMMED_MEAN_SQUARE = 9.0, 0.9733  # Derived: the mean of z^2, given z^2 < 9


@dataclass(frozen=True)
class LineStatistics:
    """Samples of shape (n, channels, *spatial), as lines that lie side by side along `axis`.

    A line extends along `line_axes`. With axis 0 among them, it is shared by all samples.
    """

    samples: Tensor
    valid: Tensor
    axis: int
    line_axes: tuple[int, ...]

    @cached_property
    def stripe_variance(self) -> float:
        """The variance of the profile's white component, which includes the noise of a mean."""
        variances = self._basis_variances  # their minimum resists signal, but is biased low
        return min(median(variances), _MAX_BASIS_RATIO * min(variances))

    @cached_property
    def element_variance(self) -> float:
        """The noise variance of an element."""
        deviations, valid = self._deviations
        return _compute_trimmed_variance(deviations[valid]) / comb(4, 2)

    @cached_property
    def activity_floor(self) -> float:
        """The median activity of the differences without their profile."""
        return max(_MIN_VARIANCE, compute_quantile(self._activity[self._differences[1]], 0.5))

    def is_significant(self, variance: float | None = None) -> bool:
        """Whether the segments of a line share more than chance explains, by an F test.

        `variance` is that of the profile, by default in the upper half of its spectrum.
        """
        band = _compute_upper_band(self._profile)
        variance = float(band.square().mean()) if variance is None else variance
        critical = fdtri(band.numel(), (SEGMENT_COUNT - 1) * band.numel(), 1 - _P_VALUE)
        return (
            variance > max(_MIN_F_RATIO, critical) * self._noise_variance
            and variance - self._noise_variance > _MIN_RELATIVE_VARIANCE * self.element_variance
        )

    def has_stripes(self) -> bool:
        """Whether the profile has a significant component that signal is unlikely to explain."""
        return (
            self.is_significant()
            and self.is_significant(min(self._basis_variances))
            and self._is_white()
            and self._is_symmetric()
            and self._has_constant_amplitude()
            and self._has_other_signal()
            and self._has_no_plateaus()
            and self._has_independent_offsets()
        )

    @cached_property
    def _differences(self) -> tuple[Tensor, Tensor]:
        return compute_differences(self.samples, self.valid, self.axis)

    @cached_property
    def _mean_differences(self) -> Tensor:
        return self._average_lines(*self._differences)

    @cached_property
    def _activity(self) -> Tensor:
        differences, valid = self._differences
        return compute_activity((differences - self._mean_differences) * valid)

    @cached_property
    def _deviations(self) -> tuple[Tensor, Tensor]:
        """The second differences of the samples without their profile, and where they are valid."""
        differences, valid = self._differences
        return compute_differences(differences - self._mean_differences, valid, self.axis)

    @cached_property
    def _profile(self) -> Tensor:
        """The profiles, of shape (count, lines)."""
        return self._integrate(self._mean_differences)

    @cached_property
    def _noise_variance(self) -> float:
        """The variance of the profile that the segments of a line do not share."""
        variances = []
        for axis in self.line_axes:
            segments = zip(
                *(each.tensor_split(SEGMENT_COUNT, axis) for each in self._differences), strict=True
            )
            profiles = torch.stack([self._integrate(self._average_lines(*x)) for x in segments])
            variances.append(float(_compute_upper_band(profiles).var(0).mean()) / SEGMENT_COUNT)
        return max(variances)

    @cached_property
    def _basis_variances(self) -> list[float]:
        """The trimmed variance in first and fourth differences, in the DCT, and in its blocks."""
        profile, blocks = self._profile, transform_blocks(self._profile)
        bases = [
            *(_normalize_differences(profile, order) for order in (1, 4)),
            _compute_upper_band(profile),
            blocks[..., blocks.shape[-1] // 2 :],
        ]
        return [_compute_trimmed_variance(each) for each in bases]

    def _average_lines(self, differences: Tensor, valid: Tensor) -> Tensor:
        window = self.line_axes, 0
        return average_valid_windows(differences, valid, window, exclude_center=False, default=0)

    def _integrate(self, differences: Tensor) -> Tensor:
        return integrate_differences(differences, self.axis).movedim(self.axis, -1).flatten(0, -2)

    def _is_white(self) -> bool:
        band = _compute_upper_band(self._profile)
        low, high = (_compute_trimmed_variance(each) for each in band.tensor_split(2, -1))
        is_flat = abs(log(low / high)) < _MAX_LOG_SLOPE + _Z_SCORE * sqrt(8 / band.numel())
        # First differences also contain smooth signal, so they give only an upper bound.
        ratio = max(self._basis_variances[1:]) / min(self._basis_variances)
        return is_flat and ratio < _MAX_BASIS_RATIO * exp(sqrt(8 / band.numel()))

    def _has_no_plateaus(self) -> bool:
        """Whether adjacent lines are equal no more often than by chance. In bars, many are."""
        steps = self._mean_differences[self._differences[1].any(self.line_axes, True)].abs()
        ratio = compute_quantile(steps, 0.25) / _QUARTILE / sqrt(_compute_trimmed_variance(steps))
        return ratio > _MIN_QUARTILE_RATIO - _Z_SCORE / sqrt(len(steps))

    def _has_independent_offsets(self) -> bool:
        """Whether first and fourth differences imply one variance, where the signal is smooth.

        Their ratio is 1 for independent offsets, and 1.75 for a random walk, as across layers.
        """
        window = self.line_axes, 0
        profile = estimate_profile(self.samples, self.valid, self.axis, window, self.activity_floor)
        profile, activity = (
            each.movedim(self.axis, -1).flatten(0, -2)
            for each in (profile, self._average_lines(self._activity, self._differences[1]))
        )
        is_smooth = activity <= _MAX_ACTIVITY_RATIO * activity.median()
        limit = _WINSOR_SQUARE * self.stripe_variance  # a few edges must not decide the test
        first, fourth = (
            _normalize_differences(profile, order)[mask].square().clamp(max=limit).mean()
            for order, mask in ((1, is_smooth), (4, is_smooth[:, 1:-2]))
        )
        return bool(first < _MAX_ORDER_RATIO * fourth)

    def _is_symmetric(self) -> bool:
        """Whether the profile has no skewness, which dense emission or absorption lines have."""
        curvature = self._profile.diff(n=2).double()
        skewness = curvature.pow(3).mean() / curvature.square().mean() ** 1.5
        return abs(float(skewness)) < _MAX_SKEWNESS + _Z_SCORE * sqrt(3 / curvature.numel())

    def _has_constant_amplitude(self) -> bool:
        """Whether the pattern is as strong everywhere. Real detail scales with the signal."""
        pattern = self._mean_differences.diff(dim=self.axis)
        deviations = self._deviations[0]
        # Signal and noise project equally on the pattern and on a shifted copy of it.
        actual, shifted = (
            float((deviations * each).sum(self.axis).square().mean())
            for each in (pattern, pattern.roll(pattern.shape[self.axis] // 2, self.axis))
        )
        limit = _MAX_AMPLITUDE_VARIANCE * float(pattern.square().sum(self.axis).square().mean())
        count = deviations.numel() / deviations.shape[self.axis]
        return actual < limit + shifted * (1 + _Z_SCORE * sqrt(4 / count))

    def _has_other_signal(self) -> bool:
        """Whether any signal varies along the lines. Otherwise the profile may be the signal."""
        means = self._average_lines(self.samples, self.valid)
        values = ((self.samples - means) * self.valid).movedim(self.axis, 0)
        correlation = float((values[1:] * values[:-1]).mean() / values.square().mean())
        return correlation > _MIN_SIGNAL_CORRELATION + _Z_SCORE / sqrt(values.numel())


def _normalize_differences(profiles: Tensor, order: int) -> Tensor:
    """Return differences along the last axis, scaled to keep the variance of white noise."""
    return profiles.diff(n=order) / sqrt(comb(2 * order, order))


def _compute_upper_band(profiles: Tensor) -> Tensor:
    """Return the upper half of the orthonormal DCT along the last axis."""
    return torch.from_numpy(dct(profiles.numpy(), norm="ortho")[..., profiles.shape[-1] // 2 :])


def _compute_trimmed_variance(values: Tensor) -> float:
    """Return the variance of zero-mean normal `values` among outliers, by sigma clipping."""
    squares = values.square().flatten()
    if not len(squares):
        return _MIN_VARIANCE
    variance = compute_quantile(squares, 0.5) / _MEDIAN_SQUARE
    for _ in range(2):
        variance = float(squares[squares <= _TRIM_SQUARE * variance].mean()) / _TRIMMED_MEAN_SQUARE
    return max(variance, _MIN_VARIANCE)
