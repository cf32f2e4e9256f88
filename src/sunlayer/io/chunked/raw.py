"""Uncompressed values at known offsets in a file.

Boxes are transferred by read and write calls. A memory map would keep its pages resident, and would
raise SIGBUS on a full disk or a truncated file.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import FileIO
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sunlayer.arrays.boxes import Box, get_box_shape
from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.limits import build_corruption_error

# Tuned: reading through a gap of this size costs about as much as a seek and another read.
_MAX_GAP_BYTES = 2**13
# Limit: the buffer size and the number of byte ranges of one transfer; larger ones are split.
_MAX_BUFFER_BYTES = 2**23
_MAX_RUNS = 2**16


class _Runs(NamedTuple):
    """Byte ranges of a file, one per row of `buffer`. `values` is the box as a view of `buffer`."""

    starts: list[int]
    buffer: Array
    values: Array


@dataclass(frozen=True)
class RawFileArray(LazyArray):
    """An array that starts at `offset`, with `strides` in bytes."""

    offset: int
    strides: tuple[int, ...]

    @classmethod
    def from_order(
        cls, path: Path, shape: Sequence[int], dtype: np.dtype[Any], offset: int, order: str = "C"
    ) -> Self:
        """Return a contiguous array in C or Fortran `order`."""
        shape = tuple(map(int, shape))
        inner = (shape[i + 1 :] if order == "C" else shape[:i] for i in range(len(shape)))
        return cls(path, shape, dtype, offset, tuple(prod(n) * dtype.itemsize for n in inner))

    def read(self, box: Box) -> Array:
        order: Any = "F" if self.strides[0] < self.strides[-1] else "C"
        values = np.empty(get_box_shape(box), self.dtype, order)
        with FileIO(self.path) as file:
            for part, runs in self._plan_runs(box, values):
                self._read_runs(file, runs)
                part[...] = runs.values  # NumPy skips this if both are the same memory
        return values

    def store(self, box: Box, values: Array) -> None:
        """Write a box into a file that already has its full length."""
        with FileIO(self.path, "r+") as file:
            for part, runs in self._plan_runs(box, values):
                if runs.buffer.nbytes > runs.values.nbytes:  # read-modify-write preserves the gaps
                    self._read_runs(file, runs)
                if runs.values is not part:
                    runs.values[...] = part
                for start, row in zip(runs.starts, runs.buffer, strict=True):
                    file.seek(start)
                    while row.size:  # retry after a short write, which surfaces the error
                        row = row[file.write(row.data) :]

    def _read_runs(self, file: FileIO, runs: _Runs) -> None:
        for start, row in zip(runs.starts, runs.buffer, strict=True):
            file.seek(start)
            if file.readinto(row.data) != row.size:
                raise build_corruption_error(self.path, "unexpected end of file")

    def _plan_runs(self, box: Box, values: Array) -> Iterator[tuple[Array, _Runs]]:
        """Yield views that cover `values`, the contents of `box`, each with its runs."""
        shape, strides = values.shape, list(self.strides)
        outer = sorted((i for i in range(self.ndim) if shape[i] > 1), key=lambda i: -strides[i])
        slowest, run_bytes = outer[:1], self.dtype.itemsize
        while outer and strides[outer[-1]] - run_bytes <= _MAX_GAP_BYTES:
            axis = outer.pop()
            run_bytes += (shape[axis] - 1) * strides[axis]
        run_count = prod(shape[axis] for axis in outer)
        if run_count * run_bytes > _MAX_BUFFER_BYTES or run_count > _MAX_RUNS:
            axis = slowest[0]
            axis_slice, half = box[axis], shape[axis] // 2
            halves = (
                slice(axis_slice.start, axis_slice.start + half),
                slice(axis_slice.start + half, axis_slice.stop),
            )
            for axis_slice, part in zip(halves, np.split(values, [half], axis), strict=True):
                yield from self._plan_runs((*box[:axis], axis_slice, *box[axis + 1 :]), part)
            return
        starts = np.array([self.offset + np.dot([axis_slice.start for axis_slice in box], strides)])
        for axis in reversed(outer):
            steps = np.arange(shape[axis]) * strides[axis]
            strides[axis] = starts.size * run_bytes
            starts = np.add.outer(steps, starts).ravel()
        is_aligned = all(
            a == b for a, b, n in zip(strides, values.strides, shape, strict=True) if n > 1
        )
        if is_aligned and run_count * run_bytes == values.nbytes and values.dtype == self.dtype:
            yield (
                values,
                _Runs(
                    starts.tolist(), values.ravel("K").view(np.uint8).reshape(run_count, -1), values
                ),
            )
            return
        buffer = np.empty((run_count, run_bytes), np.uint8)
        yield (
            values,
            _Runs(starts.tolist(), buffer, np.ndarray(shape, self.dtype, buffer, 0, strides)),
        )
