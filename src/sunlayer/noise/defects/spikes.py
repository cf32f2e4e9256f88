"""Hot pixels and cosmic rays: elements, short tracks, and pixels that are hot in every sample."""

from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar, Self

import torch
from torch import Tensor

from sunlayer.noise.defects.local_statistics import (
    MEDIAN_TO_STD,
    apply_median_filter,
    average_intact_neighbors,
    compute_local_scale,
)
from sunlayer.noise.defects.spike_shape import grow_tracks, mark_sharp_elements
from sunlayer.noise.robust.predictor import MIN_ALIGNED_SAMPLES
from sunlayer.noise.robust.windows import compute_quantile, list_spatial_axes
from sunlayer.stored import stored

# Tuned: in local standard deviations; they trade missed spikes for lost detail. They apply to the
# highest element of a spike, and to the elements adjacent to it.
SPIKE_THRESHOLD, _GROWTH_THRESHOLD = 5.5, 4.0
# Tuned: unless a filter is required, a spike lies this many decades of probability beyond the 99%
# quantile, if the noise has an exponential tail; and one must exceed that threshold by a factor.
_TAIL_DECADES, _MAX_THRESHOLD, _EVIDENCE_FACTOR = 4, 15.0, 1.5
_QUANTILE, _QUANTILE_TO_STD = 0.9, 0.608  # Derived: 1 / that quantile of |z|, for normal z
MIN_SCALE = 1e-3  # Tuned: in standard units; the scale of noiseless data


@stored("spike_filter")
@dataclass(frozen=True)
class SpikeFilter:
    """Replaces spikes by the mean of their intact neighbors, in standardized samples.

    A spike deviates from the local median by `threshold` local standard deviations, has no wings,
    and is not part of a long line.
    """

    is_noise: ClassVar[bool] = False  # spikes may be signal, so by default they are restored

    center: Tensor  # the median of aligned samples without its hot pixels, or else 0
    min_scale: Tensor  # of a deviation; by feature, for aligned samples
    threshold: float
    hot_pixel_mask: Tensor  # broadcasts to a sample

    @classmethod
    def from_samples(
        cls,
        samples: Tensor,
        valid: Tensor,
        quantum: float,
        *,
        aligned: bool,
        despike: bool = False,
        has_spikes: bool = False,
    ) -> Self | None:
        """Fit data whose values differ by at least `quantum`.

        Parameters
        ----------
        despike
            Return a filter even if there are no spikes, and also mark the spikes that all
            1-D samples share, which are otherwise taken for signal.
        has_spikes
            Whether another test has found spikes. If neither is true, the result is None unless
            a spike lies far beyond the tail of the noise.
        """
        axes = list_spatial_axes(samples)
        if not axes:
            return None
        is_collection = aligned and len(samples) >= MIN_ALIGNED_SAMPLES
        center = samples.median(0, keepdim=True).values if is_collection else torch.zeros(())
        centered = samples - center
        deviations = (centered - apply_median_filter(centered, is_wide=True)).abs()
        level, high = (compute_quantile(deviations[valid], x) for x in (_QUANTILE, 0.99))
        # A median equals its own element so often that the median deviation is too low.
        typical = max(quantum, MEDIAN_TO_STD * compute_quantile(deviations[valid], 0.5), MIN_SCALE)
        typical = max(typical, min(_QUANTILE_TO_STD * level, MEDIAN_TO_STD * typical))
        threshold = (high + _TAIL_DECADES * (high - level)) / typical
        threshold = min(max(SPIKE_THRESHOLD, threshold), _MAX_THRESHOLD)
        result = cls(torch.zeros(()), torch.tensor(typical), threshold, torch.tensor(False))
        if is_collection:
            if despike or len(axes) > 1:
                center, mask = result(center, valid.any(0, keepdim=True))
                result = replace(result, hot_pixel_mask=mask[0])
            # Many samples deviate at a narrow peak whose height varies.
            rank = min(ceil(_QUANTILE * len(samples)), len(samples) - 1)
            scales = _QUANTILE_TO_STD * deviations.kthvalue(rank, 0).values
            result = replace(result, center=center[0], min_scale=scales.clamp(min=typical))
        if despike or has_spikes:
            return replace(result, threshold=SPIKE_THRESHOLD)
        strict = replace(result, threshold=_EVIDENCE_FACTOR * threshold)
        is_extreme = valid & (deviations > strict.threshold * strict.min_scale)
        has_spikes = bool(result.hot_pixel_mask.any()) or bool(
            is_extreme.any() and strict.locate_spikes(samples, valid).any()
        )
        return result if has_spikes else None

    def __call__(self, samples: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the samples without their spikes, and the mask of those."""
        mask = self.locate_spikes(samples, valid)
        if not mask.any():
            return samples, mask
        fills = average_intact_neighbors(samples - self.center, valid & ~mask)
        return torch.where(mask, self.center + fills, samples), mask

    def locate_spikes(self, samples: Tensor, valid: Tensor) -> Tensor:
        """Return the mask of the spikes among the `valid` elements."""
        hot_pixels = valid & self.hot_pixel_mask
        centered = (samples - self.center).masked_fill_(hot_pixels, 0)
        medians = apply_median_filter(centered, is_wide=True)
        deviations = (centered - medians).abs() * valid
        if not (deviations > self.threshold * self.min_scale).any():
            return hot_pixels
        typical = apply_median_filter(deviations, is_wide=True)
        scale = compute_local_scale(typical, along_lines=False).maximum(self.min_scale)
        # The elements of a track must not raise each other's scale.
        inliers = torch.where(deviations > self.threshold * scale, typical, deviations)
        is_image = len(list_spatial_axes(samples)) == 2  # in a movie, a hot pixel is a line
        scale = compute_local_scale(inliers, along_lines=is_image).maximum(self.min_scale)
        seeds = mark_sharp_elements(centered, medians, deviations > self.threshold * scale)
        return hot_pixels | grow_tracks(seeds, deviations > _GROWTH_THRESHOLD * scale)
