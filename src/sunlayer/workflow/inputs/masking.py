"""Validate a mask and a sigma array, and read them together with the values that they describe."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.arrays.boxes import Box
from sunlayer.errors import InputError
from sunlayer.weighting.completion import complete_samples


@dataclass(frozen=True)
class CompletedView:
    """An array whose slices have their missing elements imputed, to infer its layout from."""

    array: Any
    mask: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, box: Box) -> NDArray[Any]:
        block = np.asarray(self.array[box]).real
        is_observed = ~np.isnan(block)
        if self.mask is not None:
            is_observed &= mark_valid(np.asarray(slice_box(self.mask, box)))
        if is_observed.all() or not is_observed.any():
            return np.where(is_observed, block, 0)
        shape = (-1, 1, *block.shape[-3:]) if block.ndim != 2 else (len(block), 1, -1)
        weights = is_observed.astype(np.float32).reshape(shape)
        return complete_samples(block.reshape(shape), weights, aligned=True).samples.reshape(
            block.shape
        )


def align_axes(array: Any, shape: tuple[int, ...], name: str) -> Any:
    """Return `array` with leading axes of length 1, so that it has as many axes as `shape`."""
    lengths = (1,) * (len(shape) - array.ndim) + tuple(array.shape)
    if len(lengths) != len(shape) or any(
        n not in (1, m) for n, m in zip(lengths, shape, strict=True)
    ):
        raise InputError(
            f"{name} has shape {array.shape}, which does not broadcast to the input's "
            f"shape {shape}."
        )
    return array if array.ndim == len(shape) else array.reshape(lengths)


def slice_box(array: Any, box: Box) -> Any:
    """Return a box of an array that `align_axes` returned. Its axes of length 1 are not sliced."""
    return array[tuple(slice(None) if n == 1 else x for n, x in zip(array.shape, box, strict=True))]


def stack_boxes(array: Any, boxes: Sequence[Box]) -> NDArray[Any]:
    """Read boxes of one shape from an array that `align_axes` returned, along a new first axis."""
    blocks = [slice_box(array, box) for box in boxes]
    if hasattr(array, "dask"):  # together, so that each chunk is computed once
        blocks = list(sys.modules["dask"].compute(*blocks))
    result = np.empty((len(blocks), *blocks[0].shape), array.dtype)
    while blocks:  # so that the boxes are never in memory twice
        result[len(blocks)] = blocks.pop()
    return result


def mark_valid(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask as booleans. An image may mark its valid elements by any nonzero value."""
    if mask.dtype.kind in "fc" and not np.array_equal(mask, np.round(mask)):
        raise InputError(
            "mask must hold booleans or integers, true where the data is valid; got fractions or "
            "NaN. Pass weights as sigma, the standard deviation of each element."
        )
    return mask.astype(bool, copy=False)


def check_sigma_array(sigma: Any) -> Any:
    """Return `sigma` with its zeros, which the root of a count gives, raised to its least value.

    NaN and infinity mark missing elements. A lazy array is validated as it is read.
    """
    if not isinstance(sigma, np.ndarray):
        return sigma
    is_usable = np.isfinite(sigma) & (sigma.real > 0)
    if sigma.dtype.kind not in "iuf" or np.any(sigma < 0) or not is_usable.any():
        raise InputError(
            "sigma, the standard deviation of the noise in the data's units, must hold real "
            "numbers, none negative and some positive and finite; got "
            f"{sigma.dtype} values from {np.min(sigma)} to {np.max(sigma)}."
        )
    return np.where(sigma == 0, sigma[is_usable].min(), sigma) if np.any(sigma == 0) else sigma
