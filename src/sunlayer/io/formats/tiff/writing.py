"""Write TIFF files in the input's dialect, or the nearest one that holds the result."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import split_axis
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.format import BlockWriter
from sunlayer.io.formats.tiff import metadata, ome
from sunlayer.io.formats.tiff.metadata import IMAGEJ, OME, PLAIN, Header
from sunlayer.io.output import Output

# Derived: classic TIFF has 32-bit offsets; 32 MiB is reserved for metadata.
_CLASSIC_LIMIT_BYTES = 2**32 - 2**25
# Tuned: an upper estimate of the size of one page's tags.
_PAGE_OVERHEAD_BYTES = 512
_OME_TYPES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "c8", "c16")


def has_separate_series(output: Output) -> bool:
    """Return whether the first axis stacks the series of one file, which the output keeps apart."""
    source = output.source
    is_one_file = bool(source.members) and source.members[0].path == source.path
    return is_one_file and output.axes == source.axes


def plan(output: Output) -> BlockWriter:
    """Return the writer of a TIFF file."""
    if output.path.suffix.lower() == ".lsm":
        raise output.build_format_error(".lsm files can be read but not written", ".tif")
    if not has_separate_series(output):
        write_one = plan_series([output])
        return lambda path, blocks: write_one(path, [blocks])
    members = [
        output.derive_member_output(output.path, m, output.result_dtype)
        for m in output.source.members
    ]
    for member in members:
        if not isinstance(member.source.header, Header):
            output.notes.omitted += member.source.header_contents
    write_all = plan_series(members)

    def write(path: Path, blocks: Blocks) -> None:
        with blocks.materialize(path.parent) as data:
            write_all(path, map(Blocks.from_array, split_axis(data, 0)))

    return write


def plan_series(outputs: Sequence[Output]) -> Callable[[Path, Iterable[Blocks]], None]:
    """Return the writer of a TIFF file with one series for each of `outputs`."""
    headers = [_get_header(output) for output in outputs]
    # A result's dtype is unknown until it is computed, so the size is bounded for the widest.
    size = sum(_estimate_size(replace(output, result_dtype=np.float64)) for output in outputs)
    # tifffile locates the pages of a classic ScanImage file by extrapolation.
    is_bigtiff = size >= _CLASSIC_LIMIT_BYTES or any(
        text[3].startswith((b"SI.", b"state.")) for text in headers[0].tags.values() if text[1] == 2
    )
    dialect = _select_dialect(outputs, is_bigtiff)
    xml = headers[0].ome[0] if headers[0].ome and dialect == OME else None
    for output, header in zip(outputs, headers, strict=True):
        if not header.ome or header.ome[0] != xml or output.axes != output.source.axes:
            xml = None
    options = [_build_options(output, dialect, xml is not None) for output in outputs]
    byteorder: Any = next((header.byteorder for header in headers if header.tags), "<")

    def write(path: Path, results: Iterable[Blocks]) -> None:
        import tifffile

        images, is_ome = dict[int, Any](), dialect == OME and xml is None
        with tifffile.TiffWriter(
            path, bigtiff=is_bigtiff, byteorder=byteorder, imagej=dialect == IMAGEJ, ome=is_ome
        ) as tif:
            for output, header, keywords, blocks in zip(
                outputs, headers, options, results, strict=True
            ):
                blocks = _encode_samples(replace(output, result_dtype=blocks.dtype), blocks)
                if header.byteorder != byteorder and keywords.pop("extratags", None):
                    output.notes.omitted += header.list_contents()
                if xml is not None and header.ome:
                    keywords |= {"description": None if images else "OME"}
                    images[header.ome[1]] = blocks.dtype, _count_pages(output)
                blocks = blocks.astype(blocks.dtype.newbyteorder(byteorder))
                offset: Any = tif.write(
                    shape=blocks.shape, dtype=blocks.dtype, returnoffset=True, **keywords
                )
                tif.filehandle.flush()  # `store` writes through another file descriptor
                blocks.store(path, offset[0])
        if xml is not None:
            tifffile.tiffcomment(path, ome.rewrite_xml(xml, images, byteorder))

    return write


def _get_header(output: Output) -> Header:
    return output.source.header if isinstance(output.source.header, Header) else Header()


def _encode_samples(output: Output, blocks: Blocks) -> Blocks:
    """Convert a result to the stored samples: palette indices, signed chroma or no-data values."""
    source, header = output.source, _get_header(output)
    if palette := source.appearance.palette:
        grey = output.round_values(blocks.assemble(), Packing(np.dtype(np.uint8)))
        return Blocks.from_array(palette.quantize(grey))
    blocks = output.encode_blocks(blocks)
    if header.color.get("photometric") == 8:
        bits = metadata.get_chroma_sign_bits(blocks.shape, _get_tiff_axes(output), blocks.dtype)
        return replace(blocks, items=((box, block ^ bits[box]) for box, block in blocks.items))
    if "GDAL_NODATA" in header.tags and source.packing and source.packing.missing:
        return blocks.replace_nan(source.packing.missing[0])
    return blocks


def _get_tiff_axes(output: Output) -> str:
    """Return tifffile's letters: I for samples, and S for channels that are stored within pages."""
    axes, shape = output.axes.replace("S", "I"), output.layout.shape
    if axes.endswith("YXC") and shape[-1] > 1:
        return axes[:-1] + "S"
    return axes[:-3] + "SYX" if axes.endswith("CYX") and _get_header(output).is_planar else axes


def _get_named_axes(output: Output) -> str:
    """Return the letters with the sample axis as Z or T, for the dialects that have no other."""
    axes = _get_tiff_axes(output)
    return axes if "T" in axes else axes.replace("I", "T" if "Z" in axes else "Z", 1)


def _count_pages(output: Output) -> int:
    return prod(output.layout.shape[: -3 if "S" in _get_tiff_axes(output) else -2])


def _estimate_size(output: Output) -> int:
    data_bytes = prod(output.layout.shape) * output.dtype.itemsize
    return data_bytes + _count_pages(output) * _PAGE_OVERHEAD_BYTES


def _is_ome_compatible(output: Output) -> bool:
    axes = _get_named_axes(output)
    is_image = len(set(axes)) == len(axes) and re.fullmatch("[TZC]*(YXS?|SYX)", axes) is not None
    return is_image and output.dtype.str[1:] in _OME_TYPES


def _select_dialect(outputs: Sequence[Output], is_bigtiff: bool) -> str:
    output = outputs[0]
    source, axes, steps = output.source, _get_named_axes(output), output.source.geometry.steps
    incompatible = [each for each in outputs if not _is_ome_compatible(each)]
    if re.search(r"\.ome\.(tiff?|btf)$", output.path.name, re.IGNORECASE):
        if incompatible:
            raise incompatible[0].build_shape_error("OME-TIFF holds YX images along T, Z and C")
        return OME
    if len(outputs) > 1:
        return OME if not incompatible and (source.name or source.format == OME) else PLAIN
    has_metadata = source.format in (IMAGEJ, OME) or steps or source.geometry.channels
    # Only the plain dialect keeps axes of length 1.
    is_squeezed = any(
        n == 1 and a not in "YX" for n, a in zip(output.layout.shape, axes, strict=True)
    )
    if source.format == PLAIN or not has_metadata or incompatible or is_squeezed:
        return PLAIN
    is_imagej_compatible = (
        re.fullmatch("T?Z?C?YX", axes)
        and output.dtype.char in "BHhf"
        and not is_bigtiff
        and all(metadata.is_rational(1 / steps[axis].value) for axis in "XY" if axis in steps)
    )
    return (
        IMAGEJ
        if is_imagej_compatible and source.format != OME and not source.geometry.channels
        else OME
    )


def _build_options(output: Output, dialect: str, copies_xml: bool) -> dict[str, Any]:
    """Return the keywords of `tifffile.TiffWriter.write`, and note what the dialect omits."""
    header, steps = _get_header(output), output.source.geometry.steps
    options, tags = header.options | _build_color_options(output), dict(header.tags)
    output.notes.omitted += header.omitted
    if description := tags.pop("ImageDescription", None):
        if dialect == PLAIN:
            options["description"] = description[3].rstrip(b"\0")
        else:
            output.notes.omitted.append("the TIFF tag ImageDescription")
    if "Software" in tags:
        options["software"] = False
    if {"X", "Y"} <= steps.keys() and not header.options and dialect != OME:
        sizes = [steps[a].value if dialect == IMAGEJ else steps[a].convert_to("cm") for a in "XY"]
        if all(size and metadata.is_rational(1 / size) for size in sizes):
            options["resolution"] = [1 / size for size in sizes if size]
            options["resolutionunit"] = "none" if dialect == IMAGEJ else "centimeter"
    if not copies_xml:
        omitted_keys = [key for key in header.imagej if key != "mode" and dialect != IMAGEJ]
        output.notes.omitted += [f"ImageJ's {key}" for key in omitted_keys]
        output.notes.omitted += ["the OME-XML, except for sizes and names"] if header.ome else []
    entries = _build_description(output, dialect)
    return options | {"metadata": None if copies_xml else entries, "extratags": list(tags.values())}


def _build_color_options(output: Output) -> dict[str, Any]:
    source, shape, axes = output.source, output.layout.shape, _get_tiff_axes(output)
    if palette := source.appearance.palette:
        colors = np.pad(palette.colors, ((0, 256), (0, 0)))[:256].T.astype(np.uint16) * 257
        return {"photometric": "palette", "colormap": colors}
    if len(shape) == 1:
        return {}
    options = {"photometric": "minisblack"}  # tifffile would take an axis of 3 or 4 for colour
    if "S" in axes:
        options["photometric"] = "rgb" if shape[axes.index("S")] in (3, 4) else "minisblack"
        options["planarconfig"] = "contig" if axes.endswith("S") else "separate"
    has_same_channels = output.axes == source.axes or "C" not in (source.axes or "") + output.axes
    return options | _get_header(output).color if has_same_channels else options


def _build_description(output: Output, dialect: str) -> dict[str, Any] | None:
    """Return the metadata from which tifffile generates the dialect's description, if any."""
    source, shape, header = output.source, output.layout.shape, _get_header(output)
    geometry, axes = source.geometry, _get_named_axes(output)
    if dialect == OME:
        entries = ome.build_ome_metadata(geometry, shape[axes.index("C")] if "C" in axes else 1)
        stored = "".join(axis for axis, step in geometry.steps.items() if step.symbol)
        output.report_omitted_coordinates(stored + ("C" if "Channel" in entries else ""))
        output.report_shape_change(
            tuple(n for n, a in zip(shape, axes, strict=True) if n > 1 or a in "YX")
        )
        return {"axes": axes, **entries} | ({"Name": source.name} if source.name else {})
    if dialect == IMAGEJ:
        stale = () if output.packing else metadata.IMAGEJ_CALIBRATION
        entries = {key: value for key, value in header.imagej.items() if key not in stale}
        output.report_omitted_coordinates("".join(geometry.steps))
        return {"axes": axes} | metadata.build_imagej_metadata(geometry) | entries
    if header.shaped is None and output.axes == source.axes and source.format == PLAIN:
        return None  # the pages and tags alone give the axes and steps
    axes = _get_tiff_axes(output)
    axes = axes.replace("I", "Q") if axes.count("I") == 1 else axes  # Q is tifffile's plain stack
    return {"axes": axes} | (header.shaped or {}) | geometry.to_json()
