"""Write Zarr stores: a copy of the input with one array replaced, or a new store."""

import re
from pathlib import Path
from typing import Any
from xml.dom import minidom

import numpy as np

from sunlayer.arrays.boxes import iterate_boxes
from sunlayer.io import dimensions
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.packing import MISSING_KEYS, update_attributes
from sunlayer.io.format import BlockWriter
from sunlayer.io.formats.tiff.ome import set_pixel_type
from sunlayer.io.formats.zarr import ome
from sunlayer.io.formats.zarr.nodes import DIMENSIONS, Node
from sunlayer.io.formats.zarr.pyramid import downsample
from sunlayer.io.formats.zarr.reading import Header
from sunlayer.io.formats.zarr.staged import stage_store
from sunlayer.io.limits import translate_read_errors
from sunlayer.io.output import Output


def plan(output: Output) -> BlockWriter:
    """Return the writer of a store: a copy of the input's, OME-Zarr, or one array."""
    source, axes, geometry = output.source, output.axes, output.source.geometry
    is_named_ome = output.path.name.lower().endswith(".ome.zarr")
    if isinstance(source.header, Header):
        is_in_place = output.path.resolve() == source.header.store.resolve()
        if is_in_place or not is_named_ome or source.format == "OME-Zarr":
            return _plan_copy(output, source.header)
    output.check_unpacked()
    if is_named_ome or ((geometry.steps or geometry.channels) and re.fullmatch("T?C?Z?YX", axes)):
        return _plan_image(output)

    def write(path: Path, blocks: Blocks) -> None:
        with stage_store(path) as store:
            names = dimensions.build_dimension_names(axes)
            store.add_array("", blocks, dimension_names=names, attributes=geometry.to_json())

    return write


def _plan_copy(output: Output, header: Header) -> BlockWriter:
    if len(header.levels) > 1:
        output.notes.add("The lower resolutions were recomputed, as local means of the result.")

    def write(path: Path, blocks: Blocks) -> None:
        with stage_store(path) as store:
            array = None
            for name, node in header.levels.items():
                level = blocks if array is None else downsample(array, node.shape or ())
                options = _get_array_options(node, output)
                if len(header.levels) == 1:  # local means must not include the fill value
                    level = _restore_fill_value(level, node, output, options)
                array = store.add_array(name, level, **options)
            store.copy_other_nodes(header.store, list(header.levels))
            _update_ome_xml(path, header, blocks.dtype)

    return write


def _get_array_options(node: Node, output: Output) -> dict[str, Any]:
    """Return the options of `zarr.create_array` that keep a node's version and description."""
    attributes = update_attributes(node.attributes, output.packing)
    attributes = {k: v.item() if isinstance(v, np.generic) else v for k, v in attributes.items()}
    if output.source.axes and output.axes != output.source.axes:
        attributes[dimensions.AXES_ATTRIBUTE] = output.axes
    options = {"zarr_format": node.metadata["zarr_format"], "attributes": attributes}
    if options["zarr_format"] == 3:
        return options | {"dimension_names": node.metadata.get("dimension_names")}
    if output.packing and DIMENSIONS in attributes:  # xarray reads the fill value as missing
        options["fill_value"] = attributes.pop("_FillValue", None)
    separator = node.metadata.get("dimension_separator") or "."
    return options | {"chunk_key_encoding": {"name": "v2", "separator": separator}}


def _restore_fill_value(
    blocks: Blocks, node: Node, output: Output, options: dict[str, Any]
) -> Blocks:
    """Encode NaN as the input's floats did, and declare the fill value in `options`."""
    is_xarray_v2 = options["zarr_format"] == 2 and DIMENSIONS in node.attributes
    declared = {key: node.attributes[key] for key in MISSING_KEYS if key in node.attributes}
    fill_value = output.get_float_fill_value({"_FillValue": None} if is_xarray_v2 else declared)
    if fill_value is None:
        return blocks
    options.update(fill_value=fill_value, attributes=options["attributes"] | declared)
    return blocks.replace_nan(fill_value)


def _update_ome_xml(path: Path, header: Header, dtype: np.dtype[Any]) -> None:
    """Set the pixel type of the replaced image in a store of bioformats2raw's layout."""
    if (file := path / "OME/METADATA.ome.xml").is_file():
        with translate_read_errors(header.store):
            document = minidom.parseString(file.read_bytes())
            index = header.series.index(next(iter(header.levels)).rpartition("/")[0])
            set_pixel_type(document.getElementsByTagNameNS("*", "Pixels")[index], dtype)
        file.write_bytes(document.toxml("UTF-8"))


def _plan_image(output: Output) -> BlockWriter:
    axes, geometry = output.axes, output.source.geometry
    letter = "S" if "T" in axes else "T" if "Z" in axes else "Z"  # OME has no sample axis
    order, axes, shape = output.sort_axes(ome.ORDER.replace(letter, "S"))
    if not re.fullmatch("T?C?Z?YX", axes := axes.replace("S", letter)):
        raise output.build_shape_error("OME-Zarr holds YX images along T, C and Z")
    output.report_shape_change(shape)
    channel_count = shape[axes.index("C")] if "C" in axes else 1
    has_names = len(geometry.channels) == channel_count and output.dtype.kind != "c"
    output.report_omitted_coordinates("".join(geometry.steps) + ("C" if has_names else ""))

    def write(path: Path, blocks: Blocks) -> None:
        with stage_store(path) as store:
            array = store.add_array(
                "0", blocks.transpose(order), dimension_names=list(axes.lower())
            )
            chunks = (array[box] for box in iterate_boxes(array.shape, array.chunks) if has_names)
            parts = (chunk[~np.isnan(chunk)] for chunk in chunks)
            extrema = [value for part in parts if part.size for value in (part.min(), part.max())]
            window = (float(min(extrema)), float(max(extrema))) if extrema else None
            store.add_root(ome.build_attributes(axes, geometry, window))

    return write
