"""Offsets by row or by column: line-scan noise, and the fixed pattern of a detector."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.noise.blocks import MIN_CENTERED_SAMPLES, Floats, Mask
from sunlayer.noise.defects.profiles import (
    BLOCK_LENGTH,
    estimate_profile,
    extract_stripes,
)
from sunlayer.noise.defects.stripe_detection import SEGMENT_COUNT, LineStatistics
from sunlayer.noise.robust.constant_regions import ConstantRegions, mark_valid_elements
from sunlayer.noise.robust.standardization import ChannelScaling, take_excerpt
from sunlayer.noise.robust.windows import Window, get_neighbors, list_spatial_axes
from sunlayer.samples.domains import PATCHES
from sunlayer.stored import stored

_MIN_DETECTED_LINES = 24  # Tuned: the profile of fewer cannot be tested for whiteness
_MIN_LINE_LENGTH = 2 * SEGMENT_COUNT  # Derived: two elements for each segment
_MARGIN_FRACTION = 0.75  # Tuned: of a tile's margin, for a window; its weights need the remainder
_ISOLATED_THRESHOLD = 4.0  # Tuned: in standard deviations of the stripes, for a defective line
_PATTERN_SCALE = 32  # Limit: size of the data from which a shared pattern is estimated, in excerpts
# Tuned: the typical, low and high fraction of the stripes' variance that lies under the signal.
_REMAINING_FRACTIONS = 0.25, 0.07, 0.6
_CLIP_LIMIT = 8.0  # Tuned: in standard units; bounds the effect of a spike on the tests


@stored("line_offsets")
@dataclass(frozen=True)
class LineOffsets:
    """Estimates an offset for each line of a sample, from that sample alone."""

    axis: int  # along which the lines lie side by side
    window: Window  # in which the offset is constant
    variances: Tensor  # (channels, 1, ...): of the offsets; 0 for a channel without stripes
    activity_floor: float
    removes_isolated: bool  # whether a single line far from both neighbors is a stripe too

    @classmethod
    def from_lines(cls, lines: LineStatistics, *, is_specified: bool) -> Self | None:
        """Fit the channels that have stripes. None if there are none."""
        if not lines.is_significant():
            return None
        variances = torch.zeros(lines.samples.shape[1], *[1] * (lines.samples.ndim - 2))
        channels = zip(lines.samples.split(1, 1), lines.valid.split(1, 1), strict=True)
        for index, (samples, valid) in enumerate(channels):
            channel = lines if len(variances) == 1 else replace(lines, samples=samples, valid=valid)
            if channel.is_significant() if is_specified else channel.has_stripes():
                # The offsets of 1-D samples have no shape that would tell them from fine detail.
                is_ambiguous = (
                    lines.line_axes == (0,) and channel.stripe_variance > channel.element_variance
                )
                variances[index] = channel.stripe_variance * (is_specified or not is_ambiguous)
        if not variances.any():
            return None
        return cls(lines.axis, (lines.line_axes, 0), variances, lines.activity_floor, is_specified)

    def __call__(self, samples: Tensor, valid: Tensor) -> Tensor:
        """Return the offsets of standardized samples, in a shape that broadcasts to them."""
        if samples.shape[self.axis] < BLOCK_LENGTH:
            return torch.zeros(())
        profile = estimate_profile(samples, valid, self.axis, self.window, self.activity_floor)
        isolated = torch.zeros_like(profile)
        if self.removes_isolated:
            neighbors = get_neighbors(profile, self.axis, 1)
            isolated = profile - profile.clamp(torch.minimum(*neighbors), torch.maximum(*neighbors))
            isolated *= isolated.square() > _ISOLATED_THRESHOLD**2 * self.variances
        offsets = isolated + extract_stripes(profile - isolated, self.variances, self.axis)
        return offsets * (self.variances > 0)


@stored("stripe_filter")
@dataclass(frozen=True)
class StripeFilter:
    """Estimates stripes as a stored pattern that all samples share, plus offsets of each sample."""

    scaling: ChannelScaling
    pattern: Tensor  # broadcasts to a sample; 0 unless the samples are aligned
    center: Tensor  # the mean of aligned samples without `pattern`, or else 0
    components: tuple[LineOffsets, ...]
    description: str  # the finding as the summary prints it

    @classmethod
    def from_samples(
        cls,
        samples: NDArray[Any],
        constants: ConstantRegions | None = None,
        *,
        aligned: bool,
        is_specified: bool = False,
    ) -> Self | None:
        """Fit samples of shape (n, channels, *spatial). None if they have no stripes.

        If `is_specified`, the user has stated that there are stripes, so any significant offsets
        count, and the tests that tell them from signal are skipped.
        """
        fit = partial(cls._fit, samples, constants, aligned, is_specified)
        result = fit(take_excerpt(samples, aligned=aligned))
        if result is None or not result.pattern.ndim:
            return result
        # A stored pattern passes the noise of its estimate on to every sample.
        return fit(take_excerpt(samples, aligned=aligned, scale=_PATTERN_SCALE)) or result

    @classmethod
    def _fit(
        cls,
        samples: NDArray[Any],
        constants: ConstantRegions | None,
        aligned: bool,
        is_specified: bool,
        excerpt: NDArray[Any],
    ) -> Self | None:
        scaling, valid = (
            ChannelScaling.from_samples(excerpt),
            mark_valid_elements(excerpt, constants),
        )
        standard = scaling.standardize(excerpt).clamp_(-_CLIP_LIMIT, _CLIP_LIMIT)
        is_collection = aligned and len(excerpt) >= MIN_CENTERED_SAMPLES
        pattern = center = torch.zeros(())
        components, names = [], []
        min_lines = BLOCK_LENGTH if is_specified else _MIN_DETECTED_LINES
        for is_shared in (True, False) if is_collection else (False,):
            for axis, line_axes in _generate_orientations(standard, min_lines, is_shared):
                lines = LineStatistics(standard, valid, axis, line_axes)
                if (component := LineOffsets.from_lines(lines, is_specified=is_specified)) is None:
                    continue
                offsets = component(standard, valid)
                standard = standard - offsets
                names.append("column" if axis == list_spatial_axes(standard)[-1] else "row")
                if is_shared:
                    pattern = pattern + offsets[0]
                else:
                    radius = 0 if aligned else _choose_radius(samples.shape, line_axes)
                    components.append(replace(component, window=(line_axes, radius)))
            if is_shared:
                center = (standard * valid).sum(0) / valid.sum(0).clamp(min=1)
                standard = standard - center
        if not names:
            return None
        description = f"{' and '.join(sorted(set(names), reverse=True))} stripes"
        center = center if components else torch.zeros(())
        return cls(scaling, pattern, center, tuple(components), description)

    def estimate_error(self) -> tuple[float, float, float]:
        """Return the MSE that the remaining stripes add, and the two ends of its interval."""
        variances = self.pattern.square() + sum(each.variances for each in self.components)
        variance = float(np.mean(variances.numpy() * self.scaling.scale**2))
        estimate, low, high = (fraction * variance for fraction in _REMAINING_FRACTIONS)
        return estimate, low, high

    def __call__(self, samples: Floats, valid: Mask) -> Floats:
        """Return the stripes of samples in the user's units. They are 0 where `valid` is false."""
        offsets = self.pattern
        if self.components:
            standard = self.scaling.standardize(samples) - self.center
            for component in self.components:
                offsets = offsets + component(standard - offsets, torch.from_numpy(valid))
        return np.where(valid, offsets.numpy() * self.scaling.scale, 0.0)


def _generate_orientations(
    samples: Tensor, min_lines: int, is_shared: bool
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the axis across each family of lines, and the axes along them, the longest first."""
    spatial = list_spatial_axes(samples)
    long_axes = list_spatial_axes(samples, _MIN_LINE_LENGTH)
    # In a movie or a volume, the offsets are shared by its frames, or differ in each.
    for along in [long_axes] if is_shared or len(spatial) < 3 else [long_axes, spatial[-2:]]:
        for axis in spatial[-2:]:
            line_axes = (0,) * is_shared + tuple(x for x in long_axes if x in along and x != axis)
            if line_axes and samples.shape[axis] >= min_lines:
                yield axis, line_axes


def _choose_radius(shape: tuple[int, ...], line_axes: tuple[int, ...]) -> int:
    """Return a radius within the margins of tiles, or 0 for whole lines if no tile cuts them."""
    margins = PATCHES.choose_tiling(shape[2:])[1]
    return int(_MARGIN_FRACTION * max(margins[axis - 2] for axis in line_axes))
