"""Reduce samples to an element budget: to fewer whole samples, or to crops."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.arrays.boxes import Box, count_spatial_axes

# Tuned: by the number of spatial axes. A crop holds many patches, and a large input many crops.
_CROP_LENGTHS = {1: 4096, 2: 128, 3: 32}


def subsample_evenly(samples: NDArray[Any], max_elements: int) -> NDArray[Any]:
    """Return a view of evenly spaced samples that hold at most about `max_elements` elements."""
    return samples[:: -(-len(samples) // max(1, max_elements // samples[0].size))]


def choose_crop_shape(spatial_shape: Sequence[int], scale: int = 1) -> tuple[int, ...]:
    """Return the shape of crops that divide a sample with a small remainder."""
    limit = scale * _CROP_LENGTHS[count_spatial_axes(spatial_shape)]
    return tuple(length // -(-length // limit) for length in spatial_shape)


def sample_boxes(shape: Sequence[int], box_shape: Sequence[int], max_elements: int) -> list[Box]:
    """Return a fixed random choice of disjoint boxes with at most about `max_elements` elements."""
    grid = np.floor_divide(shape, box_shape).tolist()
    count = min(prod(grid), max(1, max_elements // prod(box_shape)))
    indices = np.sort(np.random.default_rng(0).choice(prod(grid), count, replace=False))
    starts = np.transpose(np.unravel_index(indices, grid)) * box_shape
    return [tuple(map(slice, start.tolist(), (start + box_shape).tolist())) for start in starts]


def sample_crops(samples: NDArray[Any], max_elements: int, scale: int = 1) -> NDArray[Any]:
    """Return disjoint crops as samples. `scale` multiplies their length along each axis."""
    shape = (1, samples.shape[1], *choose_crop_shape(samples.shape[2:], scale))
    return np.concatenate([samples[x] for x in sample_boxes(samples.shape, shape, max_elements)])


def read_central_block(array: Any, max_elements: int = 2**19) -> NDArray[Any]:
    """Read the real part of the center of an array, which may be lazy, cutting its longest axes."""
    lengths = np.array(array.shape)
    while prod(lengths.tolist()) > max_elements:
        lengths[lengths.argmax()] *= 0.9
    starts = (array.shape - lengths) // 2
    return np.asarray(array[tuple(map(slice, starts.tolist(), (starts + lengths).tolist()))]).real
