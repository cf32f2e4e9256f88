"""Weighted means of samples of shape (n, channels, *spatial), along axes or in windows."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.noise.robust.windows import list_spatial_axes, sum_windows

# Tuned: by the number of spatial axes, the radii within which a noise level, and a signal's mean,
# count as constant. Twice these lie within the margins of a tile.
LEVEL_RADII, CENTER_RADII = {1: 32, 2: 6, 3: 3}, {1: 64, 2: 4, 3: 2}


def average_locally(
    values: NDArray[Any], is_observed: NDArray[np.bool_], *, aligned: bool
) -> NDArray[Any]:
    """Return the mean of the observed values in each whole sample, or else in a window."""
    if aligned:
        return average_along_axes(values, is_observed, tuple(range(1, values.ndim)))
    return average_in_windows(values, is_observed, LEVEL_RADII, 1.0)


def average_along_axes(
    values: NDArray[Any], weights: NDArray[Any], axes: tuple[int, ...]
) -> NDArray[Any]:
    """Return the weighted mean along `axes`, or that of all elements where it has no weight."""
    total = (weights * np.where(weights > 0, values, 0)).sum(axes, keepdims=True)
    count = weights.sum(axes, keepdims=True)
    default = np.full(total.shape, total.sum() / count.sum() if count.any() else 1.0)
    return np.divide(total, count, out=default, where=count > 0)


def average_in_windows(
    values: NDArray[Any], weights: NDArray[Any], radii: dict[int, int], default: float
) -> NDArray[Any]:
    """Return the weighted mean in a triangular window, or `default` if it has no weight."""
    axes = [axis + 1 for axis in list_spatial_axes(values)]
    terms = torch.from_numpy(np.stack([weights * values, weights]))
    for _ in range(2):
        terms = sum_windows(terms, axes, radii[max(1, len(axes))])
    total, count = terms.numpy()
    return np.divide(total, count, out=np.full(total.shape, default), where=count > 0)
