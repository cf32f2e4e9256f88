"""Read all pages of a TIFF file, or raise `InputError`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.appearance import build_annotation_mask, expand_palette
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.raw import RawFileArray
from sunlayer.io.formats.tiff import metadata, ome
from sunlayer.io.formats.tiff.pages import (
    check_pages,
    iterate_directories,
    iterate_pages,
    open_pages,
)
from sunlayer.io.formats.tiff.scanimage import describe_scanimage
from sunlayer.io.geometry import AxisSpacing
from sunlayer.io.source import Album, Source, stack_sources

# Files of these kinds declare how pages form arrays. Others are read page by page, because
# tifffile would infer their sizes from a few pages, and regroup them by compression.
_STRUCTURED_KINDS = ("shaped", "imagej", "ome", "lsm", "stk", "fluoview", "mmstack")
_LETTERS = {"S": "C", "E": "C"} | {letter: letter for letter in "TZYXC"}
# Cited: values of TIFF's PhotometricInterpretation tag.
_PALETTE, _CIELAB = 3, 8


def decode(path: Path, lazy: bool) -> Source | Album:
    """Read a TIFF file. Pages or series of equal size are stacked along a new first axis."""
    import tifffile

    with tifffile.TiffFile(path, is_scanimage=False) as tif:
        if not tif.pages:
            raise limits.build_corruption_error(path, "it has no pages")
        check_pages(path, [tif.pages.first], lazy)
        if tif.is_ome:
            # Micro-Manager's OME-XML describes each stage position as a series.
            tif.is_mmstack = False
        is_structured = any(getattr(tif, f"is_{kind}") for kind in _STRUCTURED_KINDS)
        sources, has_previews = (_read_series if is_structured else _read_pages)(path, tif, lazy)
    first = sources[0]
    limits.check_shape(path, [sum(source.data.size for source in sources)], lazy)
    contents = stack_sources(sources, path, first.format) if len(sources) > 1 else first
    if isinstance(contents, Source) and first.format != metadata.OME:
        contents = replace(
            first, data=contents.data, axes=contents.axes, fixed_mask=contents.fixed_mask
        )
    if not has_previews:
        return contents
    return replace(contents, notes=(f"Pages that {path} marks as reduced previews were skipped.",))


def _read_pages(path: Path, tif: Any, lazy: bool) -> tuple[list[Source], bool]:
    """Return one source if the pages are uniform, else one each, and whether any is a preview."""
    all_pages = list(iterate_pages(path, tif))
    check_pages(path, all_pages, lazy)
    pages = [page for page in all_pages if not page.keyframe.is_reduced] or all_pages
    keyframes = {id(page.keyframe): page.keyframe for page in pages}.values()
    is_uniform = len({(keyframe.shape, keyframe.dtype) for keyframe in keyframes}) == 1
    is_uniform &= len(keyframes) == 1 or all(
        keyframe.photometric != _PALETTE for keyframe in keyframes
    )
    sources = []
    for group in [pages] if is_uniform else [[page] for page in pages]:
        keyframe, steps = group[0].keyframe, dict[str, AxisSpacing]()
        sizes = {"I": len(group)} if len(group) > 1 else {}
        if keyframe.is_scanimage and is_uniform:
            sizes, steps = describe_scanimage(tif, len(group))
        data = open_pages(path, group, (*sizes.values(), *keyframe.shape))
        if data is None:
            raise limits.build_corruption_error(path, "its last frame lacks some channels")
        source = _build_source(
            path, tif, keyframe, group[-1], data, "".join(sizes) + keyframe.axes, lazy
        )
        geometry = replace(source.geometry, steps={**source.geometry.steps, **steps})
        sources.append(replace(source, geometry=geometry))
    return sources, len(pages) < len(all_pages)


def _read_series(path: Path, tif: Any, lazy: bool) -> tuple[list[Source], bool]:
    """Return a source for each series, and whether any series or level is a preview."""
    page_count = sum(1 for _ in iterate_directories(path, tif, tif.pages.first.offset))
    levels = [level for series in tif.series for level in series.levels]
    described_count = sum(level.size // level.keyframe.size for level in levels)
    kind, imagej = tif.series[0].kind, tif.imagej_metadata or {}
    # tifffile falls back to another kind of series where the metadata contradicts the pages.
    is_ome_ignored = tif.is_ome and kind != "ome" and "TiffData" in tif.ome_metadata
    declared_count = max(imagej.get("images", 1), imagej.get("frames", 1) * imagej.get("slices", 1))
    if is_ome_ignored or (kind == "generic" and declared_count > described_count):
        raise limits.build_corruption_error(path, "its metadata describes pages that are missing")
    if page_count > described_count:
        raise InputError(
            f"{path} has {page_count} pages, but its metadata describes only {described_count}. "
            "Save it again as one stack of pages of equal size."
        )
    selected = [series for series in tif.series if not series.keyframe.is_reduced] or tif.series
    sources = list(_open_series(path, tif, selected, lazy))
    if kind == "ome":
        for index, (image, geometry) in enumerate(ome.match_images(tif.ome_metadata, selected)):
            header, series = sources[index].header, selected[index]
            assert isinstance(header, metadata.Header)
            is_multifile = series.is_multifile or series.keyframe.parent is not tif
            header = replace(header, ome=(tif.ome_metadata, image), is_multifile=is_multifile)
            source = replace(sources[index], format=metadata.OME, geometry=geometry, header=header)
            sources[index] = replace(
                source, name=series.name, header_contents=header.list_contents()
            )
    return sources, len(selected) < len(levels)


def _open_series(path: Path, tif: Any, all_series: Sequence[Any], lazy: bool) -> Iterator[Source]:
    for series in all_series:
        keyframe = series.keyframe
        data: LazyArray | None = None
        is_local = not series.is_multifile and keyframe.parent is tif
        is_contiguous = is_local and series.dataoffset is not None and keyframe.is_final
        pages = [keyframe, series[-1]] if is_contiguous else list(series)
        check_pages(path, pages, lazy)
        limits.check_shape(path, series.shape, lazy and is_local)
        if is_contiguous:
            limits.check_declared_size(path, series.dataoffset + series.nbytes, tif.filehandle.size)
            dtype = series.dtype.newbyteorder(tif.byteorder)
            data = RawFileArray.from_order(path, series.shape, dtype, series.dataoffset)
        elif is_local and lazy:
            data = open_pages(path, pages, series.shape)
        last = pages[-1] if is_local and not pages[-1].is_virtual else keyframe
        values = series.asarray() if data is None else data
        yield _build_source(path, tif, keyframe, last, values, series.axes, lazy)


def _build_source(
    path: Path,
    tif: Any,
    keyframe: Any,
    last_page: Any,
    data: Array | LazyArray,
    axes: str,
    lazy: bool,
) -> Source:
    """Interpret the stored `data` of the pages from the keyframe `keyframe` to `last_page`."""
    keyframe.parent.filehandle.open()  # tifffile closes the other files of a series
    header = metadata.read_header(tif, keyframe, last_page.aspage())
    appearance, packing = (
        metadata.read_appearance(keyframe, header),
        metadata.read_packing(keyframe, header),
    )
    limits.check_shape(path, data.shape, lazy)
    is_rgb_image = axes == "YXS" and data.dtype == np.uint8 and data.size <= limits.IN_MEMORY
    if not lazy or is_rgb_image:  # it may be grey with an annotation
        data = np.asarray(data, data.dtype.newbyteorder("="))
    mask = None
    # In microscopy dialects a palette only tints the display, and the indices are the data.
    if keyframe.photometric == _PALETTE and not (tif.is_imagej or tif.is_ome or tif.is_lsm):
        colors = (keyframe.colormap.T >> (8 if keyframe.colormap.max() > 255 else 0)).astype(
            np.uint8
        )
        data, palette = expand_palette(np.asarray(data, np.uint16), colors)
        axes, appearance = (axes + "S")[: data.ndim], replace(appearance, palette=palette)
        packing = replace(packing, dtype=data.dtype, missing=())
    elif keyframe.photometric == _CIELAB:
        data = np.asarray(data) ^ metadata.get_chroma_sign_bits(data.shape, axes, data.dtype)
    if isinstance(data, np.ndarray) and keyframe.photometric in (2, _PALETTE):
        mask = build_annotation_mask(data, appearance.palette)
    if height := (tif.fei_metadata or {}).get("Image", {}).get("ResolutionY"):
        mask = np.arange(keyframe.imagelength)[:, None] >= height if axes.endswith("YX") else mask
    is_nonlinear = header.imagej.get("cf", 0) != 0  # ImageJ applies a calibration to integers only
    return Source(
        packing.unpack(data),
        _translate_axes(axes),
        path,
        metadata.IMAGEJ if tif.is_imagej else "LSM" if tif.is_lsm else metadata.PLAIN,
        metadata.read_geometry(tif, keyframe, header),
        header,
        header_contents=header.list_contents(),
        packing=packing,
        appearance=appearance,
        fixed_mask=mask,
        requires_integers=is_nonlinear or header.color.get("photometric", 0) > 2,
    )


def _translate_axes(axes: str) -> str | None:
    """Translate tifffile's letters, in which S is colour and Q is an axis of unknown meaning."""
    labels = "".join(_LETTERS.get(letter, "S") for letter in axes)
    if not set(labels) & set("TZYX") or (axes.count("Q") > 1 and "C" not in labels):
        return None
    return labels
