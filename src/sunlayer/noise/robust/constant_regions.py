"""Regions of exactly equal values: masks, padding, saturation and dead pixels."""

from dataclasses import dataclass
from math import ceil, log
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.noise.blocks import Mask
from sunlayer.noise.robust.windows import list_spatial_axes, sum_windows
from sunlayer.stored import stored

# Tuned: the probability that noise fills a window with ties. It is low because the tie rate varies.
_FALSE_ALARM_RATE = 1e-12
_MIN_WINDOW_SIZE, _MIN_TIE_RATE = 6, 1e-3  # Tuned: floors for continuous data, which has no ties
_ITERATION_COUNT = 4  # Limit: of the estimate of the tie rate
_BORDER_WIDTH = 2  # Tuned: the elements beside a region whose prediction it biases most


@stored("constant_regions")
@dataclass(frozen=True)
class ConstantRegions:
    """Finds windows of equal values that are too large for chance.

    Counts and other discrete data have many ties, so their windows are larger.
    """

    window_size: int  # elements in a window, which is a line along one axis or a cube
    feature_values: NDArray[np.float64] | None  # of features that never vary; NaN elsewhere

    @classmethod
    def from_samples(cls, samples: NDArray[Any], *, aligned: bool) -> Self | None:
        """Fit samples of shape (n, channels, *spatial). None if they have no such region."""
        regions, mask = cls(samples.size, None), np.zeros(samples.shape, bool)
        # Ties inside the regions inflate the tie rate, so each iteration lowers the estimate.
        for _ in range(_ITERATION_COUNT):
            tie_rate = _compute_tie_rate(samples, mask)
            size = max(_MIN_WINDOW_SIZE, ceil(log(_FALSE_ALARM_RATE) / log(tie_rate)))
            if size >= regions.window_size:
                break
            values = None
            if aligned and len(samples) >= size:
                values = np.where((samples == samples[0]).all(0), samples[0], np.nan).astype(float)
            regions = cls(size, values)
            mask = regions.compute_mask(samples)
        return regions if mask.any() else None

    def compute_mask(self, samples: NDArray[Any]) -> Mask:
        """Mark the elements of constant regions. Each sample is treated independently."""
        axes, mask = list_spatial_axes(samples), np.zeros(samples.shape, bool)
        for window_axes in [[axis] for axis in axes] + ([axes] if len(axes) > 1 else []):
            length = ceil(self.window_size ** (1 / len(window_axes)))
            if all(samples.shape[axis] >= length for axis in window_axes):
                mask |= _mark_constant_windows(samples, window_axes, length)
        if self.feature_values is not None:
            mask |= samples == self.feature_values
        return mask


def mark_valid_elements(samples: NDArray[Any], constants: ConstantRegions | None) -> Tensor:
    """Mark the elements whose residual shows noise: not in or beside a constant region."""
    if constants is None:
        return torch.ones(samples.shape, dtype=torch.bool)
    mask = torch.from_numpy(constants.compute_mask(samples)).float()
    return sum_windows(mask, list_spatial_axes(mask), _BORDER_WIDTH) == 0


def _slice_axis(array: NDArray[Any], axis: int, start: int, stop: int | None) -> NDArray[Any]:
    return array[(slice(None),) * axis + (slice(start, stop),)]


def _compute_tie_rate(samples: NDArray[Any], excluded: Mask) -> float:
    """Return the fraction of adjacent elements that are equal, along the axis with the most."""
    rates = [_MIN_TIE_RATE]
    for axis in list_spatial_axes(samples):
        ties = _slice_axis(samples, axis, 1, None) == _slice_axis(samples, axis, 0, -1)
        included = ~_slice_axis(excluded, axis, 1, None)
        rates.append(np.count_nonzero(ties & included) / (np.count_nonzero(included) + 1))
    return float(max(rates))


def _mark_constant_windows(samples: NDArray[Any], axes: list[int], length: int) -> Mask:
    """Return the union of the constant windows with `length` elements along each of `axes`.

    This is a morphological opening, with O(log `length`) shifts along each axis.
    """
    steps = [min(2**power, length - 2**power) for power in range((length - 1).bit_length())]
    corners, is_constant = samples, np.ones(samples.shape, bool)
    for axis in axes:
        for step in steps:
            shifted, corners = (_slice_axis(corners, axis, *s) for s in ((step, None), (0, -step)))
            is_constant = (
                _slice_axis(is_constant, axis, step, None)
                & _slice_axis(is_constant, axis, 0, -step)
                & (shifted == corners)
            )
    mask = np.pad(is_constant, [(0, length - 1 if i in axes else 0) for i in range(samples.ndim)])
    for axis in axes if is_constant.any() else []:
        for step in steps:
            target = _slice_axis(mask, axis, step, None)
            target |= _slice_axis(mask, axis, 0, -step)
    return mask
