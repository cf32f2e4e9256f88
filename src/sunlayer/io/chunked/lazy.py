"""File-backed arrays that are read one box at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sunlayer.arrays.boxes import Box, compute_slab_shape, get_box_shape, get_full_box
from sunlayer.arrays.layout import Array
from sunlayer.io.limits import check_shape, translate_read_errors

# Tuned: trades the precision of the sample's statistics against the number of reads.
_SAMPLE_BOX_COUNT, _SAMPLE_BOX_ELEMENTS = 200, 500


@dataclass(frozen=True)
class LazyArray(ABC):
    """A picklable, file-backed array that holds no values and no open file handle.

    Indexing with one slice per axis reads that box into new memory. `numpy.asarray` reads it all.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", self.path.absolute())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    def __getitem__(self, box: Box) -> Array:
        if not (
            isinstance(box, tuple)
            and len(box) == self.ndim
            and all(
                isinstance(axis_slice, slice) and axis_slice.step in (None, 1) for axis_slice in box
            )
        ):
            raise IndexError(f"box must be a tuple of {self.ndim} slices with step 1; got {box!r}.")
        ranges = [
            range(length)[axis_slice] for axis_slice, length in zip(box, self.shape, strict=True)
        ]
        if not all(ranges):
            return np.empty([len(axis_slice) for axis_slice in ranges], self.dtype)
        with translate_read_errors(self.path):
            return self.read(
                tuple(slice(axis_slice.start, axis_slice.stop) for axis_slice in ranges)
            )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        check_shape(self.path, self.shape)
        return np.asarray(self[get_full_box(self.shape)], dtype)

    @abstractmethod
    def read(self, box: Box) -> Array:
        """Read a box that is not empty, and whose slices have a start and a stop in range."""


@dataclass(frozen=True)
class StackedArray(LazyArray):
    """Arrays of one shape along a new first axis."""

    parts: tuple[Array | LazyArray, ...]

    def read(self, box: Box) -> Array:
        values = np.empty(get_box_shape(box), self.dtype)
        for index, part in enumerate(self.parts[box[0]]):
            values[index] = part[box[1:]]
        return values


@dataclass(frozen=True)
class TransposedArray(LazyArray):
    """`base` with its axes reversed."""

    base: LazyArray

    def read(self, box: Box) -> Array:
        return self.base.read(box[::-1]).T


@dataclass(frozen=True)
class _IndexedArray(LazyArray):
    base: LazyArray
    axis: int
    index: int

    def read(self, box: Box) -> Array:
        inner = (*box[: self.axis], slice(self.index, self.index + 1), *box[self.axis :])
        return self.base.read(inner).squeeze(self.axis)


@dataclass(frozen=True)
class _ElementwiseArray(LazyArray):
    function: Callable[..., Array] = field(repr=False)  # its address differs between runs
    operands: tuple[Array | LazyArray, ...]

    def read(self, box: Box) -> Array:
        blocks = [
            x[tuple(span if n > 1 else slice(None) for n, span in zip(x.shape, box, strict=True))]
            for x in self.operands
        ]
        return self.function(*blocks).astype(self.dtype, copy=False)


@dataclass(frozen=True)
class _AveragedArray(LazyArray):
    parts: tuple[Array | LazyArray, ...]

    def read(self, box: Box) -> Array:
        """Read one part at a time, so that memory does not grow with their number."""
        return _average_valid((part[box] for part in self.parts), self.dtype)


def map_elements(function: Callable[..., Any], data: Any, *operands: Any) -> Any:
    """Return ``function(data, *operands)`` as floats, lazily for a `LazyArray` or a Dask array.

    `function` is picklable and elementwise. The operands have the axes of `data`, or length 1.
    """
    dtype = np.result_type(data.dtype, np.float32)
    if isinstance(data, LazyArray):
        return _ElementwiseArray(data.path, data.shape, dtype, function, (data, *operands))
    operands = tuple(np.asarray(x) if isinstance(x, LazyArray) else x for x in operands)
    return function(data, *operands).astype(dtype)


def average_axis(data: Any, axis: int) -> Any:
    """Return the mean of the values that are not NaN, lazily for a `LazyArray` or a Dask array."""
    dtype, shape = (
        np.result_type(data.dtype, np.float32),
        data.shape[:axis] + data.shape[axis + 1 :],
    )
    parts = split_axis(data, axis)
    if isinstance(data, LazyArray):
        return _AveragedArray(data.path, shape, dtype, tuple(parts))
    return _average_valid(parts, dtype)


def _average_valid(parts: Iterable[Any], dtype: np.dtype[Any]) -> Any:
    total: Any = 0
    counts: Any = 0
    for part in parts:
        is_valid = ~np.isnan(part)
        total = total + np.where(is_valid, part, 0).astype(np.result_type(dtype, np.float64))
        counts = counts + is_valid.astype(np.int32)
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan).astype(dtype)


def split_axis(data: Array | LazyArray, axis: int) -> list[Array | LazyArray]:
    """Return the entries along `axis`, without reading or copying them."""
    if not isinstance(data, LazyArray):
        return list(np.moveaxis(data, axis, 0))
    shape, indices = data.shape[:axis] + data.shape[axis + 1 :], range(data.shape[axis])
    return [_IndexedArray(data.path, shape, data.dtype, data, axis, index) for index in indices]


def sample_values(data: Array | LazyArray) -> Array:
    """Return the values in a fixed random selection of small boxes."""
    box_shape = np.array(compute_slab_shape(data.shape, _SAMPLE_BOX_ELEMENTS))
    origins = np.random.default_rng(0).integers(
        data.shape - box_shape + 1, size=(_SAMPLE_BOX_COUNT, data.ndim)
    )
    return np.stack([data[tuple(map(slice, origin, origin + box_shape))] for origin in origins])
