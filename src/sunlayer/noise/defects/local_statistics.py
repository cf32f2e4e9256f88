"""The local median and the local scale, against which an element is tested as an outlier."""

import torch
from torch import Tensor

from sunlayer.noise.robust.windows import (
    average_valid_windows,
    average_windows,
    get_neighbors,
    list_spatial_axes,
)

MEAN_TO_STD, MEDIAN_TO_STD = 1.2533, 1.4826  # Derived: 1 / E|z| and 1 / median |z|, for normal z
# Tuned: the constants of the local scale trade its resolution for its variance.
_SCALE_RADII, _LINE_RADIUS = {1: 8, 2: 2, 3: 1}, 6
_FILL_RADII = (4, 2, 1)  # Tuned: the largest spans a run of impulses at a density of 20%


def apply_median_filter(samples: Tensor, *, is_wide: bool = False) -> Tensor:
    """Return the median of each element and its nearest neighbors along the axes.

    If `is_wide`, it also rejects three adjacent elements of a signal, and a track in an image.
    """
    axes = list_spatial_axes(samples)
    max_lag = min(2 + is_wide, samples.shape[axes[0]] // 2) if len(axes) == 1 else 1
    lags = range(1, max_lag + 1)
    values = [samples, *(x for a in axes for lag in lags for x in get_neighbors(samples, a, lag))]
    if is_wide and len(axes) == 2:
        values += [corner for x in values[1:3] for corner in get_neighbors(x, axes[1], 1)]
    for sorted_count in range(len(values) // 2 + 1):  # bubble sort, as far as the middle
        for i in range(len(values) - 1 - sorted_count):
            values[i : i + 2] = torch.minimum(*values[i : i + 2]), torch.maximum(*values[i : i + 2])
    return values[len(values) // 2]


def average_intact_neighbors(samples: Tensor, is_intact: Tensor) -> Tensor:
    """Return the mean of the intact elements in the smallest box that has any, or else 0."""
    axes, result = tuple(list_spatial_axes(samples)), torch.zeros(())
    for radius in _FILL_RADII:
        means = average_valid_windows(
            samples, is_intact, (axes, radius), exclude_center=False, default=torch.nan
        )
        result = torch.where(means.isnan(), result, means)
    return result


def compute_local_scale(deviations: Tensor, *, along_lines: bool = True) -> Tensor:
    """Return the standard deviation that the absolute residuals around each element imply.

    If `along_lines`, it is at least that along each axis, which exempts lines and noisier rows.
    """
    axes = list_spatial_axes(deviations)
    scale = average_windows(deviations, axes, _SCALE_RADII[max(1, len(axes))], exclude_center=True)
    for axis in axes if along_lines and len(axes) > 1 else []:
        line_scale = average_windows(deviations, [axis], _LINE_RADIUS, exclude_center=True)
        scale = scale.maximum(line_scale)
    return scale * MEAN_TO_STD
