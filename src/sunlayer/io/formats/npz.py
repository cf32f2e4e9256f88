"""NumPy's .npz files: zip archives of .npy files."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.raw import RawFileArray
from sunlayer.io.chunked.streams import read_block, write_values
from sunlayer.io.format import BlockWriter, Format
from sunlayer.io.formats import npy
from sunlayer.io.output import Output
from sunlayer.io.selection import select_array
from sunlayer.io.source import Source

# Limit: only nearly constant data has a higher deflate ratio.
_MAX_COMPRESSION_RATIO = 500


# Cited: a ZIP local file header has 30 bytes; its two length fields start at byte 26.
_LOCAL_HEADER_BYTES, _LENGTH_FIELDS_OFFSET = 30, 26
# Tuned: trades the number of read calls against memory.
_COPY_BUFFER_BYTES = 2**22


@dataclass(frozen=True)
class _Header:
    path: Path
    members: list[ZipInfo]
    selected: str


def _decode(path: Path, dataset: str | None, lazy: bool) -> Source:
    with ZipFile(path) as archive:
        shapes = {}
        for info in archive.infolist():
            _check_member(path, info)
            if info.filename.endswith(".npy"):
                with cast(BufferedIOBase, archive.open(info)) as member:
                    shape, dtype, _ = npy.read_header(member)
                if dtype.kind in "biufc":
                    shapes[info.filename.removesuffix(".npy")] = shape
        name, notes = select_array(path, shapes, dataset)
        data = _read_member(path, archive, archive.getinfo(name + ".npy"), lazy)
        header = _Header(path.absolute(), archive.infolist(), name + ".npy")
    return Source(data, None, path, "NumPy archive", header=header, notes=notes)


def _check_member(path: Path, info: ZipInfo) -> None:
    if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise InputError(
            f"{path} has the unsupported ZIP compression method {info.compress_type}. Save it "
            "again with NumPy."
        )
    ratio = 1 if info.compress_type == ZIP_STORED else limits.DEFLATE_RATIO
    limits.check_declared_size(path, info.header_offset + info.compress_size, path.stat().st_size)
    limits.check_declared_size(path, info.file_size, info.compress_size * ratio)


def _read_member(path: Path, archive: ZipFile, info: ZipInfo, lazy: bool) -> Array | LazyArray:
    with cast(BufferedIOBase, archive.open(info)) as member:
        shape, dtype, order = npy.read_header(member)
        # The checksum is verified only when a member is read in full.
        lazy = lazy and info.compress_type == ZIP_STORED and prod(shape) > limits.IN_MEMORY
        limits.check_shape(path, shape, lazy)
        size = prod(shape) * dtype.itemsize
        limits.check_declared_size(path, member.tell() + size, info.file_size)
        limits.check_expansion(path, size, info.compress_size, _MAX_COMPRESSION_RATIO)
        if not lazy:
            return read_block(path, member, shape, dtype, lazy, order)
        # The values follow the member's local header, name, extra field and .npy header.
        lengths = np.fromfile(path, "<u2", 2, offset=info.header_offset + _LENGTH_FIELDS_OFFSET)
        offset = info.header_offset + _LOCAL_HEADER_BYTES + int(lengths.sum()) + member.tell()
        return RawFileArray.from_order(path, shape, dtype, offset, order)


def _plan(output: Output) -> BlockWriter:
    output.report_omitted_labels()
    header = output.source.header

    def write(path: Path, blocks: Blocks) -> None:
        members = header.members if isinstance(header, _Header) else [ZipInfo("data.npy")]
        with blocks.materialize(path.parent) as data, ZipFile(path, "w") as archive:
            for old in members:
                new = ZipInfo(old.filename, old.date_time)
                new.compress_type, new.comment = old.compress_type, old.comment
                with archive.open(new, "w", force_zip64=True) as member:
                    if isinstance(header, _Header) and old.filename != header.selected:
                        member.writelines(_iterate_bytes(header.path, old))  # nothing is unpickled
                    else:
                        member.write(npy.build_header(blocks))
                        write_values(member, data)

    return write


def _iterate_bytes(path: Path, info: ZipInfo) -> Iterator[bytes]:
    with limits.translate_read_errors(path), ZipFile(path) as archive, archive.open(info) as member:
        while content := member.read(_COPY_BUFFER_BYTES):
            yield content


FORMAT = Format(".npz", r"\.npz", _decode, _plan, ("dataset",), large=True)
