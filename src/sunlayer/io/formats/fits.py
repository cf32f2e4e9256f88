"""FITS images and cubes, through astropy. An output copies the input and replaces one HDU."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from sunlayer.arrays.boxes import Box
from sunlayer.arrays.layout import Array
from sunlayer.io import limits
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.chunked.streams import open_stream, read_bytes, write_block
from sunlayer.io.dimensions import describe_signal_axes
from sunlayer.io.format import CALIBRATION, BlockWriter, Format
from sunlayer.io.geometry import LINEAR_AXIS_RTOL
from sunlayer.io.output import Output
from sunlayer.io.selection import select_array
from sunlayer.io.source import Source

# Cited: the block size of the FITS standard.
_RECORD_BYTES = 2880
# Tuned: trades the number of read calls against memory.
_COPY_BUFFER_BYTES = 2**22
_AXES_KEYWORD = "SUNAXES"
_STALE_KEYWORDS = ("BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX")


@dataclass(frozen=True)
class _Header:
    path: Path
    cards: Any  # astropy's header
    span: tuple[int, int] | None  # the byte range of the HDU, if the other HDUs are copied

    def strip_values(self) -> Self:
        """Return the header for a map: the cards without the unit, and no other HDUs."""
        cards = self.cards.copy(strip=True)
        cards.remove("BUNIT", ignore_missing=True)
        return replace(self, cards=cards, span=None)


@contextmanager
def _open_file(path: Path, is_raw: bool = True) -> Iterator[Any]:
    from astropy.io import fits

    with (
        warnings.catch_warnings(action="ignore"),  # about cards that do not follow the standard
        path.open("rb") as file,
        fits.open(file, memmap=False, do_not_scale_image_data=is_raw) as hdus,
    ):
        yield hdus


@dataclass(frozen=True)
class _SectionArray(LazyArray):
    index: int
    is_raw: bool

    def read(self, box: Box) -> Array:
        with _open_file(self.path, self.is_raw) as hdus:
            values = np.require(hdus[self.index].section[box], requirements="W")
        if not values.dtype.isnative:
            values = values.byteswap(inplace=True).view(values.dtype.newbyteorder())
        return values.astype(self.dtype, copy=False)


def _decode(path: Path, dataset: str | None, lazy: bool) -> Source:
    with _open_file(path) as hdus:
        all_names = [hdu.name for hdu in hdus]
        indices = {
            f"{hdu.name}{index}"
            if all_names.count(hdu.name) > 1 or not hdu.name
            else hdu.name: index
            for index, hdu in enumerate(hdus)
            if hdu.is_image and hdu.shape
        }
        science_names = [
            name for name in indices if name.startswith(("SCI", "FLUX", "DATA", "PRIMARY"))
        ]
        shapes = {
            n: hdus[indices[n]].shape for n in (indices if dataset else science_names or indices)
        }
        name, notes = select_array(path, shapes, dataset and dataset.upper())
        hdu, info = hdus[indices[name]], hdus.fileinfo(indices[name])
        cards, end = hdu.header.copy(), info["datLoc"] + info["datSpan"]
        limits.check_shape(path, hdu.shape, lazy)
        with open_stream(path) as stream:  # the padding of the last record is often missing
            limits.check_declared_size(path, end - _RECORD_BYTES + 1, stream.seek(0, 2))
    bits = cards["BITPIX"]
    dtype = np.dtype(f"float{-bits}" if bits < 0 else "uint8" if bits == 8 else f"int{bits}")
    blank = (cards["BLANK"],) if "BLANK" in cards and bits > 0 else ()
    packing = Packing(dtype, cards.get("BSCALE", 1), cards.get("BZERO", 0), blank)
    # astropy converts the shifted integers that stand for unsigned values, or for signed bytes.
    is_raw = bits < 0 or packing != Packing(dtype, 1, -128 if bits == 8 else 2 ** (bits - 1))
    packing = packing if is_raw else Packing(np.dtype("int8" if bits == 8 else f"uint{bits}"))
    data = packing.unpack(_SectionArray(path, hdu.shape, packing.dtype, indices[name], is_raw))
    axes, geometry = describe_signal_axes(
        [_describe_axis(cards, axis_number) for axis_number in range(data.ndim, 0, -1)],
        cards.get(_AXES_KEYWORD),
    )
    header = _Header(path.absolute(), cards, (info["hdrLoc"], end))
    contents = ("the FITS header, with its world coordinates",)
    notes = notes if len(indices) > 1 else ()
    return Source(
        data=data,
        axes=axes,
        path=path,
        format="FITS",
        geometry=geometry,
        header=header,
        notes=notes,
        header_contents=contents,
        packing=packing,
    )


def _describe_axis(cards: Any, axis_number: int) -> dict[str, Any]:
    """Return an axis in HyperSpy's form. It is calibrated only if its coordinate is linear."""
    name, unit = (
        str(cards.get(f"CTYPE{axis_number}", "")),
        str(cards.get(f"CUNIT{axis_number}", "")),
    )
    axis = {"name": name, "size": cards[f"NAXIS{axis_number}"]}
    scale = cards.get(f"CD{axis_number}_{axis_number}", cards.get(f"CDELT{axis_number}"))
    if not isinstance(scale, int | float) or name[4:5] == "-":  # such as RA---TAN and WAVE-LOG
        return axis
    scale *= (
        1
        if f"CD{axis_number}_{axis_number}" in cards
        else cards.get(f"PC{axis_number}_{axis_number}", 1)
    )
    offset = cards.get(f"CRVAL{axis_number}", 0) + (1 - cards.get(f"CRPIX{axis_number}", 0)) * scale
    return axis | {"units": unit, "scale": scale, "offset": offset}


def _plan(output: Output) -> BlockWriter:
    from astropy.io import fits

    output.check_real()
    source, shape, packing = output.source, output.layout.shape, output.packing
    header = source.header if isinstance(source.header, _Header) else None
    cards = header.cards.copy() if header else _build_cards(output)
    start, end = (header and header.span) or (0, 0)
    for keyword in _STALE_KEYWORDS:
        cards.remove(keyword, ignore_missing=True, remove_all=True)
    with warnings.catch_warnings(action="ignore"):
        hdu_class = fits.ImageHDU if start else fits.PrimaryHDU
        cards = hdu_class(np.zeros((1,) * len(shape), output.dtype), cards).header
        cards.update(
            {f"NAXIS{axis_number}": length for axis_number, length in enumerate(shape[::-1], 1)}
        )
        if header and "EXTEND" in header.cards:
            cards.set("EXTEND", header.cards["EXTEND"], after=f"NAXIS{len(shape)}")
        zero_offset = cards.get(
            "BZERO", 0
        )  # FITS stores unsigned integers, and signed bytes, shifted
        if packing and packing.is_scaled:
            cards.update(BSCALE=packing.slope, BZERO=packing.intercept)
        if packing and packing.missing:
            cards["BLANK"] = int(packing.missing[0]) - zero_offset
        if not header or output.axes != source.axes:
            cards[_AXES_KEYWORD] = output.axes
        cards.add_history("Denoised by sunlayer")
        text = cards.tostring().encode("ascii", "replace")

    def write(path: Path, blocks: Blocks) -> None:
        if zero_offset:
            sign_bit = np.array(zero_offset, blocks.dtype)
            blocks = blocks.map(lambda block: block ^ sign_bit, blocks.dtype)

        def iterate_trailer() -> Iterator[bytes]:
            yield bytes(-prod(shape) * blocks.dtype.itemsize % _RECORD_BYTES)
            if header and header.span:
                with open_stream(header.path) as stream:
                    stream.seek(end)
                    yield from iter(lambda: stream.read(_COPY_BUFFER_BYTES), b"")

        leading = b""
        if header and start:
            with open_stream(header.path) as stream:
                leading = bytes(read_bytes(header.path, stream, start))
        blocks = blocks.astype(blocks.dtype.newbyteorder(">"))
        write_block(path, lambda: leading + text, blocks, iterate_trailer())

    return write


def _build_cards(output: Output) -> Any:
    from astropy.io import fits

    cards = fits.Header()
    for axis_number, coordinate in enumerate(output.list_coordinates()[::-1], 1):
        if coordinate and (increment := coordinate.compute_increment(rtol=LINEAR_AXIS_RTOL)):
            unit = {"µm": "um", "µs": "us", "Å": "Angstrom"}.get(coordinate.unit, coordinate.unit)
            name, unit = (
                text.encode("ascii", "replace").decode() for text in (coordinate.name, unit)
            )
            values = name, unit, 1, coordinate.values[0], increment
            keywords = ("CTYPE", "CUNIT", "CRPIX", "CRVAL", "CDELT")
            cards.update(
                {f"{key}{axis_number}": v for key, v in zip(keywords, values, strict=True)}
            )
        elif coordinate:
            output.notes.omitted.append(f"the unevenly spaced coordinate {coordinate.name!r}")
    return cards


FORMAT = Format(
    extensions=".fits",
    pattern=r"\.(fits?|fts)(\.gz|\.fz)?",
    decode=_decode,
    plan=_plan,
    options=("dataset",),
    large=True,
    extra="fits",
    header_type=_Header,
    stores=(*CALIBRATION, "fill value"),
)
