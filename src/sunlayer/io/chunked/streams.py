"""Raw arrays in uncompressed or gzipped files."""

import gzip
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import SEEK_END, BufferedIOBase, BufferedReader
from math import prod
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.raw import RawFileArray
from sunlayer.io.limits import build_corruption_error, check_declared_size, check_shape

# Tuned: trades the number of read calls against the allocation that a false header can cause.
_READ_BUFFER_BYTES = 2**24


@contextmanager
def open_stream(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file for reading, and decompress it if it starts with the gzip signature."""
    with path.open("rb") as file:
        if file.peek(3).startswith(b"\x1f\x8b\x08"):
            with gzip.GzipFile(fileobj=file) as stream:
                yield stream
                while stream.read(
                    _READ_BUFFER_BYTES
                ):  # the checksum is verified at the end of the stream
                    pass
        else:
            yield file


def read_bytes(path: Path, stream: BufferedIOBase, size: int) -> bytearray:
    """Read exactly `size` bytes, allocating in proportion to the bytes that the stream has."""
    block = bytearray()
    while len(block) < size:
        chunk = stream.read(min(_READ_BUFFER_BYTES, size - len(block)))
        if not chunk:
            raise build_corruption_error(
                path, f"unexpected end of file, with {size - len(block):,} bytes missing"
            )
        block += chunk
    return block


def read_block(
    path: Path,
    stream: BufferedIOBase,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    lazy: bool,
    order: Literal["C", "F"] = "C",
) -> Array | LazyArray:
    """Return the array at the stream's position; memory-mapped or `lazy` if uncompressed."""
    is_uncompressed = isinstance(stream, BufferedReader)
    check_shape(path, shape, lazy and is_uncompressed)
    size = prod(shape) * dtype.itemsize
    if not is_uncompressed:
        return np.frombuffer(read_bytes(path, stream, size), dtype).reshape(shape, order=order)
    check_declared_size(path, stream.tell() + size, path.stat().st_size)
    if lazy:
        return RawFileArray.from_order(path, shape, dtype, stream.tell(), order)
    return np.asarray(np.memmap(path, dtype, "r", stream.tell(), shape, order))


def write_block(
    path: Path, build_header: Callable[[], bytes], blocks: Blocks, trailer: Iterable[bytes] = ()
) -> None:
    """Write a header, a C-ordered array and a trailer, gzipped if the name ends in .gz.

    The header has a fixed length, and is built again after all blocks are written.
    """
    if path.suffix.lower() != ".gz":
        blocks.store(path, len(build_header()))
        with path.open("r+b") as raw_file:
            raw_file.write(build_header())
            raw_file.seek(0, SEEK_END)
            raw_file.writelines(trailer)
        return
    with (
        blocks.materialize(path.parent) as data,
        path.open("wb") as file,
        # With no name and no time in the gzip header, equal results are equal files.
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream,
    ):
        stream.write(build_header())
        write_values(stream, data)
        stream.writelines(trailer)


def write_values(stream: IO[bytes] | BufferedIOBase, data: Array | LazyArray) -> None:
    """Write the values in C order to a stream that cannot seek."""
    for _, block in Blocks.from_array(data).items:
        stream.write(block.tobytes())
