"""Lower resolutions of an image, computed block by block."""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np

from sunlayer.arrays.boxes import Box, iterate_boxes
from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.blocks import Blocks

# Tuned: exceeds the rounding error of index * factor, so that integer edges are not rounded down.
_EDGE_EPSILON = 1e-6


def downsample(finer: Any, shape: tuple[int, ...]) -> Blocks:
    """Return the local means of a Zarr array on a grid of that shape."""
    factors = [
        _compute_factor(fine, coarse) for fine, coarse in zip(finer.shape, shape, strict=True)
    ]
    chunks = tuple(
        min(ceil(c / f), n) for c, f, n in zip(finer.chunks, factors, shape, strict=True)
    )

    def iterate_items() -> Iterator[tuple[Box, Array]]:
        for box in iterate_boxes(shape, chunks):
            starts, region = [], []
            for axis_slice, factor, length in zip(box, factors, finer.shape, strict=True):
                edges = (
                    np.arange(axis_slice.start, axis_slice.stop + 1) * factor + _EDGE_EPSILON
                ).astype(int)
                starts.append(edges[:-1] - edges[0])
                region.append(slice(edges[0], min(max(edges[-1], edges[-2] + 1), length)))
            block = finer[tuple(region)].astype(np.result_type(finer.dtype, np.float32))
            for axis, first in enumerate(starts):
                counts = np.diff(first, append=block.shape[axis]).clip(1).astype(np.float32)
                block = np.add.reduceat(block, first, axis)
                block /= counts.reshape(-1, *[1] * (block.ndim - axis - 1))
            yield box, block if finer.dtype.kind in "fc" else np.rint(block).astype(finer.dtype)

    return Blocks(shape, finer.dtype, chunks, iterate_items())


def _compute_factor(fine: int, coarse: int) -> float:
    """Return the ratio of two lengths: an integer if `coarse` is the rounded quotient."""
    integer_factor = max(1, round(fine / coarse))
    return (
        integer_factor
        if coarse in (fine // integer_factor, ceil(fine / integer_factor))
        else fine / coarse
    )
