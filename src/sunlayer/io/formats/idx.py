"""IDX, the format of MNIST: two zero bytes, a type code, the rank, then big-endian data."""

import struct
from pathlib import Path

import numpy as np

from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.chunked.streams import open_stream, read_block, read_bytes, write_block
from sunlayer.io.format import BlockWriter, Format
from sunlayer.io.limits import build_corruption_error
from sunlayer.io.output import Output
from sunlayer.io.source import Source

# Cited: the type codes of the IDX format.
_TYPES = {0x08: "|u1", 0x09: "|i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CODES = {dtype: code for code, dtype in _TYPES.items()}


def _decode(path: Path, lazy: bool) -> Source:
    with open_stream(path) as stream:
        zero, code, rank = struct.unpack(">HBB", read_bytes(path, stream, 4))
        if zero or code not in _TYPES:
            raise build_corruption_error(path, "it does not start with an IDX header")
        shape = struct.unpack(f">{rank}I", read_bytes(path, stream, 4 * rank))
        data = read_block(path, stream, shape, np.dtype(_TYPES[code]), lazy)
    return Source(data, None, path, "IDX")


def _plan(output: Output) -> BlockWriter:
    output.check_real()
    output.check_dtype(_CODES)
    if max(output.layout.shape) >= 2**32:
        raise output.build_shape_error("IDX holds no axis of 2**32 values or more")
    output.report_omitted_labels()
    # Most readers of these files skip the header and infer the type from the file name.
    is_ubyte = output.path.name.lower().removesuffix(".gz").endswith("ubyte")
    if is_ubyte:
        output.check_unsigned_range([np.uint8])

    def write(path: Path, blocks: Blocks) -> None:
        if is_ubyte:
            packing = Packing(np.dtype(np.uint8))
            blocks = blocks.map(lambda block: output.round_values(block, packing), packing.dtype)
        blocks = blocks.astype(blocks.dtype.newbyteorder(">"))
        shape = blocks.shape
        header = struct.pack(f">HBB{len(shape)}I", 0, _CODES[blocks.dtype.str], len(shape), *shape)
        write_block(path, lambda: header, blocks)

    return write


FORMAT = Format(
    ".idx", r"(\.idx\d*|[.-]idx\d*-[a-z]+|[.-]ubyte)(\.gz)?", _decode, _plan, large=True
)
