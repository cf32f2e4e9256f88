"""Validate the pages of a TIFF file, and read boxes from them through tifffile's decoders."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.boxes import Box, count_chunks, get_box_shape
from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.raw import RawFileArray

# Cited: the codes of the TIFF tags that determine how a page is decoded.
DECODING_TAGS = {*range(254, 260), 262, 266, 277, 278, 284, 292, 293, 317, 320, 322, 323, 338, 339}
DECODING_TAGS |= {347, 512, 513, 514, 530, 32997, 32998}
_ESSENTIAL_TAGS = DECODING_TAGS | {270, 273, 279, 324, 325}  # the description holds the axes
# Limit: the compression ratio by compression tag: none, LZW, deflate (two codes) and PackBits.
_MAX_COMPRESSION_RATIOS = {
    1: 1,
    5: 4096,
    8: limits.DEFLATE_RATIO,
    32946: limits.DEFLATE_RATIO,
    32773: 64,
}


def _read_bytes(path: Path, tif: Any, offset: int, size: int) -> bytes:
    limits.check_declared_size(path, offset + size, tif.filehandle.size)
    tif.filehandle.seek(offset)
    return tif.filehandle.read(size)


def iterate_directories(path: Path, tif: Any, offset: int) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and tag entries of each page. tifffile only logs a chain that is broken."""
    spec, visited = tif.tiff, set()
    while offset:
        if offset in visited:
            raise limits.build_corruption_error(path, "its pages form a loop")
        visited.add(offset)
        (count,) = struct.unpack(spec.tagnoformat, _read_bytes(path, tif, offset, spec.tagnosize))
        size = count * spec.tagsize
        content = _read_bytes(path, tif, offset + spec.tagnosize, size + spec.offsetsize)
        yield offset, content[:size]
        (offset,) = struct.unpack(spec.offsetformat, content[size:])


def iterate_pages(path: Path, tif: Any) -> Iterator[Any]:
    """Yield each page, as a lightweight `TiffFrame` if it is decoded like an earlier one.

    tifffile would compare a frame with its keyframe by width alone.
    """
    import tifffile

    spec, keyframes = tif.tiff, dict[tuple[Any, ...], Any]()
    sizes = {code: struct.calcsize("=" + text) for code, text in tifffile.TIFF.DATA_FORMATS.items()}
    for index, (offset, entries) in enumerate(iterate_directories(path, tif, tif.pages[0].offset)):
        signature = []
        for code, kind, count, value in struct.iter_unpack(spec.tagheaderformat, entries):
            if code in DECODING_TAGS:
                if (size := count * sizes.get(kind, 0)) > len(value):  # `value` is an offset
                    value = _read_bytes(path, tif, struct.unpack(spec.offsetformat, value)[0], size)
                signature.append((code, kind, value))
        if (keyframe := keyframes.get(tuple(signature))) is not None:
            yield tifffile.TiffFrame(tif, index, offset=offset, keyframe=keyframe)
        else:
            tif.filehandle.seek(offset)
            page = tifffile.TiffPage(tif, index) if index else tif.pages.first
            yield keyframes.setdefault(tuple(signature), page)


def check_pages(path: Path, pages: Sequence[Any], lazy: bool) -> None:
    """Raise `InputError` if a page or an essential tag is missing, or a size is impossible."""
    if any(page is None for page in pages):
        raise limits.build_corruption_error(path, "its metadata describes pages that are missing")
    for page in pages:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        limits.check_declared_size(path, end, page.parent.filehandle.size)
    for key in {id(page.keyframe): page.keyframe for page in pages}.values():
        with key.parent.filehandle.lock:
            key.parent.filehandle.open()  # tifffile closes the other files of a series
            _, entries = next(iterate_directories(path, key.parent, key.offset))
        for code, *_ in struct.iter_unpack(key.parent.tiff.tagheaderformat, entries):
            if code in _ESSENTIAL_TAGS and code not in key.tags:
                raise limits.build_corruption_error(path, f"its tag {code} cannot be read")
        if key.dtype is None:
            raise InputError(f"{path} holds values of an unsupported type. Save it as floats.")
        limits.check_shape(path, key.shape, lazy)
        declared_bytes, stored_bytes = (
            prod(key.shaped) * np.min(key.bitspersample).item() // 8,
            sum(key.databytecounts),
        )
        if key.compression in _MAX_COMPRESSION_RATIOS and all(
            key.databytecounts
        ):  # GDAL omits empty tiles
            limits.check_declared_size(
                path, declared_bytes, stored_bytes * _MAX_COMPRESSION_RATIOS[key.compression]
            )
        limits.check_expansion(path, declared_bytes, stored_bytes)
        if not key.is_final:  # a strip or a tile is decoded in full
            limits.check_shape(path, key.chunks)
            limits.check_expansion(path, prod(key.chunks) * key.dtype.itemsize, stored_bytes)
            if len(key.dataoffsets) < prod(key.chunked):
                raise limits.build_corruption_error(path, "some of its strips or tiles are missing")


def open_pages(path: Path, pages: Sequence[Any], shape: tuple[int, ...]) -> LazyArray | None:
    """Return pages of one shape as an array, or None if `shape` does not have them in C order."""
    key = pages[0].keyframe
    rank = next((n for n in range(len(shape) + 1) if prod(shape[:n]) == len(pages)), 0)
    if [n for n in shape[rank:] if n > 1] != [n for n in key.shaped if n > 1]:
        return None
    page_strides = np.diff([page.dataoffsets[0] for page in pages])
    if (
        all(map(_is_raw, pages))
        and (page_strides == page_strides[:1]).all()
        and (page_strides > 0).all()
    ):
        dtype = key.dtype.newbyteorder(key.parent.byteorder)
        inner = RawFileArray.from_order(path, shape[rank:], dtype, pages[0].dataoffsets[0])
        outer = [int(page_strides[0]) * prod(shape[axis + 1 : rank]) for axis in range(rank)]
        return RawFileArray(path, shape, dtype, inner.offset, (*outer, *inner.strides))
    segments = tuple((p.keyframe.offset, p.dataoffsets, p.databytecounts) for p in pages)
    return _PageArray(path, shape, key.dtype, rank, segments)


def _is_raw(page: Any) -> bool:
    """Return whether a page's values are uncompressed and contiguous."""
    key, offsets = page.keyframe, page.dataoffsets
    has_same_span = offsets[-1] - offsets[0] == key.dataoffsets[-1] - key.dataoffsets[0]
    return key.is_final and has_same_span and page.databytecounts == key.databytecounts


@dataclass(frozen=True)
class _PageArray(LazyArray):
    rank: int  # the number of leading axes that index the pages
    # For each page: the offset of its keyframe, and the offsets and sizes of its strips or tiles.
    segments: tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...] = field(repr=False)

    def read(self, box: Box) -> Array:
        import tifffile

        values, rank, keyframes = np.empty(get_box_shape(box), self.dtype), self.rank, {}
        indices = np.arange(len(self.segments)).reshape(self.shape[:rank])[box[:rank]]
        inner_box = [
            axis_slice for axis_slice, n in zip(box[rank:], self.shape[rank:], strict=True) if n > 1
        ]
        with tifffile.TiffFile(self.path, is_scanimage=False) as tif:
            for index, target in zip(
                indices.ravel().tolist(), values.reshape(indices.size, -1), strict=True
            ):
                key_offset, offsets, counts = self.segments[index]
                if key_offset not in keyframes:
                    tif.filehandle.seek(key_offset)
                    key, remaining = tifffile.TiffPage(tif, index), iter(inner_box)
                    inner = tuple(next(remaining) if n > 1 else slice(0, 1) for n in key.shaped)
                    keyframes[key_offset] = key, inner
                key, inner = keyframes[key_offset]
                page = tifffile.TiffFrame(
                    tif, index, keyframe=key, dataoffsets=offsets, databytecounts=counts
                )
                _read_page(self.path, page, inner, target.reshape(get_box_shape(inner)))
        return values


def _read_page(path: Path, page: Any, box: Box, values: Array) -> None:
    """Fill `values` with a box of the five axes of tifffile's `TiffPage.shaped`."""
    key, file = page.keyframe, page.parent.filehandle
    if values.shape == key.shaped:
        values[...] = page.asarray(squeeze=False)
    elif _is_raw(page):
        dtype = key.dtype.newbyteorder(page.parent.byteorder)
        values[...] = RawFileArray.from_order(path, key.shaped, dtype, page.dataoffsets[0]).read(
            box
        )
    else:
        plane = key.tilelength or key.rowsperstrip, key.tilewidth or key.imagewidth
        sizes = (1, key.tiledepth, *plane, key.shaped[-1])
        spans = (range(s.start // n, -(-s.stop // n)) for s, n in zip(box, sizes, strict=True))
        for position in product(*spans):
            index = int(np.ravel_multi_index(position, count_chunks(key.shaped, sizes)))
            file.seek(page.dataoffsets[index])
            content = file.read(page.databytecounts[index]) or None
            segment, corner, _ = key.decode(
                content, index, jpegtables=key.jpegtables, jpegheader=key.jpegheader
            )
            source, target = [], []
            for axis_slice, start, size in zip(box, corner, sizes, strict=True):
                low, high = max(axis_slice.start, start), min(axis_slice.stop, start + size)
                source.append(slice(low - start, high - start))
                target.append(slice(low - axis_slice.start, high - axis_slice.start))
            values[*target] = key.nodata if segment is None else segment[None][*source]
