"""Results as streams of blocks, each of which is yielded once, in any order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from sunlayer.arrays.boxes import (
    Box,
    compute_slab_shape,
    count_chunks,
    get_box_shape,
    get_full_box,
    iterate_boxes,
)
from sunlayer.arrays.layout import Array
from sunlayer.io import limits
from sunlayer.io.atomic.resuming import Journal
from sunlayer.io.atomic.staging import create_scratch_file
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.raw import RawFileArray


@dataclass(frozen=True)
class DeferredArray:
    """A result that is computed, on a regular grid of blocks, while it is written.

    `compute` is called once, with the record of each block that an interrupted run has written, by
    index. It yields (index, block, record) for all other blocks. A record is a small JSON value.
    """

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    identity: str  # equal for two runs only if they compute the same values
    compute: Callable[[Mapping[int, Any]], Iterator[tuple[int, Array, Any]]]
    dtype: DTypeLike = np.float32

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return prod(count_chunks(self.shape, self.chunks))

    def get_box(self, index: int) -> Box:
        """Return the box of a block. The blocks are indexed in C order."""
        position = map(int, np.unravel_index(index, count_chunks(self.shape, self.chunks)))
        return tuple(
            slice(start * step, min((start + 1) * step, length))
            for start, step, length in zip(position, self.chunks, self.shape, strict=True)
        )


@dataclass(frozen=True)
class Blocks:
    """A single-pass block stream. `items` yields (box, values) on the grid `chunks`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    items: Iterator[tuple[Box, Array]]

    @classmethod
    def from_array(cls, data: Array | LazyArray) -> Self:
        """Return an array's blocks, in the order in which a C-ordered file stores them."""
        chunks = compute_slab_shape(data.shape)
        items = ((box, data[box]) for box in iterate_boxes(data.shape, chunks))
        return cls(data.shape, data.dtype, chunks, items)

    @classmethod
    def from_result(cls, result: Array | DeferredArray, journal: Journal | None = None) -> Self:
        """Return the blocks that are not in `journal`, and record each after it is consumed."""
        if not isinstance(result, DeferredArray):
            items = iter([(get_full_box(result.shape), result)])  # a writer splits it in its order
            return cls(result.shape, result.dtype, result.shape, items)

        def iterate_items() -> Iterator[tuple[Box, Array]]:
            completed = dict(journal.completed) if journal else {}
            missing = set(range(result.block_count)) - set(completed)
            for index, block, record in result.compute(completed):
                box = result.get_box(index)
                if index not in missing or block.shape != get_box_shape(box):
                    raise ValueError(
                        f"Block {index} with shape {block.shape} is a duplicate or has the wrong "
                        "shape."
                    )
                missing.remove(index)
                yield box, block
                if journal:
                    journal.add(index, record)
            if missing:
                raise ValueError(f"Block {min(missing)} of the result was never computed.")

        chunks = tuple(int(min(pair)) for pair in zip(result.chunks, result.shape, strict=True))
        return cls(tuple(map(int, result.shape)), np.dtype(result.dtype), chunks, iterate_items())

    def map(self, function: Callable[[Array], Array], dtype: np.dtype[Any]) -> Self:
        """Lazily apply `function`, whose results have type `dtype`, to each block."""
        return replace(self, dtype=dtype, items=((box, function(v)) for box, v in self.items))

    def astype(self, dtype: np.dtype[Any]) -> Self:
        """Lazily cast each block to `dtype`."""
        return self.map(lambda block: block.astype(dtype, casting="same_kind", copy=False), dtype)

    def replace_nan(self, fill_value: float) -> Self:
        """Lazily replace NaN by `fill_value`."""
        fill = self.dtype.type(fill_value)
        return self.map(lambda block: np.where(np.isnan(block), fill, block), self.dtype)

    def transpose(self, order: Sequence[int]) -> Self:
        """Lazily permute the axes by `order`."""

        def permute(entries: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(entries[axis] for axis in order)

        items = ((permute(box), block.transpose(order)) for box, block in self.items)
        return replace(self, shape=permute(self.shape), chunks=permute(self.chunks), items=items)

    def assemble(self) -> Array:
        """Concatenate the blocks into an in-memory array."""
        if self.chunks == self.shape:
            ((_, data),) = self.items
            return data
        data = np.empty(self.shape, self.dtype)
        for box, block in self.items:
            data[box] = block
        return data

    def store(self, path: Path, offset: int) -> RawFileArray:
        """Write the values in C order at byte `offset`, and extend the file if necessary."""
        raw = RawFileArray.from_order(path, self.shape, self.dtype, offset)
        with path.open("ab") as file:
            file.truncate(max(path.stat().st_size, offset + raw.size * self.dtype.itemsize))
        for box, block in self.items:
            raw.store(box, block)
        return raw

    @contextmanager
    def materialize(self, directory: Path) -> Iterator[Array | LazyArray]:
        """Yield a random-access array. A large one is backed by a scratch file in `directory`."""
        if prod(self.shape) <= limits.IN_MEMORY:
            yield self.assemble()
        else:
            with create_scratch_file(directory) as file:
                yield self.store(file, 0)
