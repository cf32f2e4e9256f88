"""Read one array of a Zarr store."""

import os
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from sunlayer.arrays.boxes import Box
from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import dimensions, limits
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.packing import CfPacking
from sunlayer.io.formats.zarr import ome
from sunlayer.io.formats.zarr.nodes import (
    DIMENSIONS,
    METADATA,
    Node,
    is_store,
    iterate_nodes,
    join_names,
)
from sunlayer.io.geometry import Geometry
from sunlayer.io.selection import select_array
from sunlayer.io.source import Source

# Cited: Zarr's sharding codec stores two uint64 values per chunk in each shard's index.
_SHARD_INDEX_ENTRY_BYTES = 16


@dataclass(frozen=True)
class Header:
    """The store, and by name the array that was read and then its lower resolutions."""

    store: Path
    levels: dict[str, Node]
    series: list[str]  # the image groups, in the order of bioformats2raw's OME-XML


@dataclass(frozen=True)
class _ZarrArray(LazyArray):
    def read(self, box: Box) -> Array:
        return _open_array(self.path)[box]


def decode(path: Path, dataset: str | None, lazy: bool) -> Source:
    """Read the named array, or the one that `select_array` gives, at its finest level."""
    if not is_store(path):
        raise InputError(
            f"{path} is not a Zarr store, or an incomplete one: it has no zarr.json, .zarray or "
            ".zgroup. Pass the directory that contains one."
        )
    nodes = dict(iterate_nodes(path))
    images = list(ome.iterate_images(nodes))
    if missing := {level for image in images for level in image.levels} - nodes.keys():
        raise limits.build_corruption_error(
            path, f"the level {min(missing)} of its image is missing"
        )
    groups = natsorted(image.group for image in images if "labels" not in image.group.split("/"))
    series = nodes["OME"].attributes.get("series", groups) if "OME" in nodes else groups
    name, notes = _select_node(path, nodes, images, dataset)
    node, images = nodes[name], [image for image in images if image.levels[0] == name]
    if node.is_pickled:
        raise InputError(f"{path} holds pickles, which can run code. Save it with another codec.")
    limits.check_shape(path, node.metadata["shape"], lazy)
    array = _open_array(path / name)
    notes += _check_storage(path, path / name, array)
    packing = CfPacking.from_attributes(
        array.dtype, {} if images else _get_cf_attributes(node, array)
    )
    data = packing.unpack(_ZarrArray(path / name, array.shape, array.dtype))
    names = images[0].names if images else node.dimensions
    axes = dimensions.infer_axes(names, node.attributes) if len(names) == data.ndim else None
    geometry = images[0].geometry if images else _read_geometry(path, nodes, name)
    levels = [name, *(level for image in images for level in image.levels)]
    header = Header(path.absolute(), {level: nodes[level] for level in levels}, series)
    kind = "OME-Zarr" if images else "Zarr"
    has_other_arrays = len(nodes) > 1 + len(levels) + data.ndim
    contents = ("the other arrays of the Zarr store",) if has_other_arrays else ()
    return Source(
        data=data,
        axes=axes,
        path=path,
        format=kind,
        geometry=geometry,
        header=header,
        notes=notes,
        header_contents=contents,
        packing=packing,
    )


def _get_cf_attributes(node: Node, array: Any) -> dict[str, Any]:
    """Return an array's attributes, with ``_FillValue`` from where xarray stores it."""
    attributes = dict(node.attributes)
    if DIMENSIONS in attributes and array.fill_value is not None:  # Zarr 2
        attributes.setdefault("_FillValue", array.fill_value)
    elif isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
        attributes["_FillValue"] = np.frombuffer(b64decode(fill), "<f8")
    return attributes


def _open_array(directory: Path) -> Any:
    import zarr

    return zarr.open_array(zarr.storage.LocalStore(directory, read_only=True), mode="r")


def _select_node(
    path: Path, nodes: Mapping[str, Node], images: list[ome.Image], dataset: str | None
) -> tuple[str, tuple[str, ...]]:
    excluded = {level for image in images for level in image.levels[1:]}
    if dataset is None:  # segmentations are as large as their image
        excluded |= {name for name in nodes if images and "labels" in name.split("/")[:-1]}
    else:
        dataset = next((i.levels[0] for i in images if i.group == dataset.strip("/")), dataset)
    shapes = {
        name: node.shape
        for name, node in nodes.items()
        if node.shape and node.is_numeric and name not in excluded
    }
    return select_array(path, shapes, dataset)


def _check_storage(path: Path, directory: Path, array: Any) -> tuple[str, ...]:
    sizes = [
        Path(parent, name).stat().st_size
        for parent, _, names in os.walk(directory)
        for name in names
        if name not in METADATA
    ]
    limits.check_shape(path, array.chunks)
    chunks = array.shards or array.chunks
    index_bytes = _SHARD_INDEX_ENTRY_BYTES * prod(chunks) // prod(array.chunks)
    limits.check_expansion(path, index_bytes, max(sizes, default=0), 1)
    return limits.check_chunks(
        path, array.shape, array.dtype.itemsize, chunks, len(sizes), sum(sizes)
    )


def _read_geometry(path: Path, nodes: Mapping[str, Node], name: str) -> Geometry:
    """Return the steps that were recorded, or that arrays named after the dimensions give."""
    coordinates, node = [], nodes[name]
    for dimension, length in zip(node.dimensions, node.shape or (), strict=False):
        sibling, coordinate = join_names(name.rpartition("/")[0], dimension or "."), None
        if (
            (other := nodes.get(sibling))
            and other.shape == (length,)
            and other.is_numeric
            and not other.is_pickled
        ):
            array = _open_array(path / sibling)
            limits.check_shape(path, array.chunks)
            coordinate = dimensions.read_coordinate(str(dimension), array, other.attributes)
        coordinates.append(coordinate)
    letters = [dimensions.get_axis_letter(each) for each in node.dimensions[: len(coordinates)]]
    recorded = Geometry.from_json(node.attributes)
    return recorded if recorded != Geometry() else dimensions.build_geometry(letters, coordinates)
