"""NumPy's .npy files."""

import warnings
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib import format as npy

from sunlayer.errors import InputError
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.streams import read_block, write_block
from sunlayer.io.format import BlockWriter, Format
from sunlayer.io.output import Output
from sunlayer.io.source import Source

# Derived: exceeds NumPy's default max_header_size of 10,000.
_MAX_HEADER_BYTES = 2**14


def read_header(stream: BufferedIOBase) -> tuple[tuple[int, ...], np.dtype[Any], Literal["C", "F"]]:
    """Return the shape, the type and the order, and leave the stream at the values."""
    start = BytesIO(stream.read(_MAX_HEADER_BYTES))  # NumPy would allocate the declared header size
    is_version_1 = npy.read_magic(start) == (1, 0)
    with warnings.catch_warnings(action="ignore"):  # about headers from Python 2, or damaged ones
        read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(start)
    stream.seek(start.tell())
    return shape, dtype, "F" if fortran else "C"


def build_header(blocks: Blocks) -> bytes:
    """Return the header for these values in C order."""
    file = BytesIO()
    fields = {"descr": blocks.dtype.str, "fortran_order": False, "shape": blocks.shape}
    npy.write_array_header_1_0(file, fields)
    return file.getvalue()


def _decode(path: Path, lazy: bool) -> Source:
    with path.open("rb") as file:
        shape, dtype, order = read_header(file)
        if dtype.kind not in "biufc":
            description = "Python objects" if dtype.hasobject else f"values of type {dtype}"
            raise InputError(
                f"{path} holds {description}, not numbers. Save one numeric array, with samples of "
                "equal size."
            )
        return Source(read_block(path, file, shape, dtype, lazy, order), None, path, "NumPy array")


def _plan(output: Output) -> BlockWriter:
    output.report_omitted_labels()
    return lambda path, blocks: write_block(path, lambda: build_header(blocks), blocks)


FORMAT = Format(".npy", r"\.npy", _decode, _plan, large=True)
