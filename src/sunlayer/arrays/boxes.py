"""Axis-aligned boxes within an array, and regular grids of them."""

from collections.abc import Iterator, Sequence
from itertools import product

Box = tuple[slice, ...]

# Tuned: 8 MiB of float32; trades the overhead of each chunk against peak memory.
_MAX_SLAB_ELEMENTS = 2**21


def get_full_box(shape: Sequence[int]) -> Box:
    """Return the box that covers an array."""
    return tuple(slice(0, length) for length in shape)


def get_box_shape(box: Box) -> tuple[int, ...]:
    """Return the shape of a box."""
    return tuple(axis_slice.stop - axis_slice.start for axis_slice in box)


def count_spatial_axes(shape: Sequence[int]) -> int:
    """Return the number of axes whose length exceeds 1, or 1 if there is none."""
    return max(1, sum(length > 1 for length in shape))


def count_chunks(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    """Return the number of chunks along each axis."""
    return tuple(
        -(-length // chunk_length) for length, chunk_length in zip(shape, chunks, strict=True)
    )


def iterate_boxes(shape: Sequence[int], chunks: Sequence[int]) -> Iterator[Box]:
    """Yield the boxes of a grid in C order. The last along each axis may be smaller."""
    return product(
        *(
            [
                slice(start, min(start + chunk_length, length))
                for start in range(0, length, chunk_length)
            ]
            for length, chunk_length in zip(shape, chunks, strict=True)
        )
    )


def compute_slab_shape(
    shape: Sequence[int], max_elements: int = _MAX_SLAB_ELEMENTS
) -> tuple[int, ...]:
    """Return the shape of C-contiguous chunks of at most `max_elements` elements."""
    chunks = []
    for length in reversed(shape):
        chunks.append(max(1, min(length, max_elements)))
        max_elements //= max(1, length)
    return tuple(reversed(chunks))
