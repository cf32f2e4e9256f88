"""Write HDF5 files: a copy of the input with one dataset replaced, or a new file.

HDF5 only allocates a contiguous dataset, whose values are then written like those of a raw file.
A dataset with an unlimited dimension must be chunked, and is filled through h5py.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.boxes import compute_slab_shape
from sunlayer.io import dimensions
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.packing import MISSING_KEYS, update_attributes
from sunlayer.io.format import BlockWriter
from sunlayer.io.formats.hdf5 import conventions
from sunlayer.io.formats.hdf5.deferred_error_file import DeferredErrorFile
from sunlayer.io.formats.hdf5.reading import Header
from sunlayer.io.limits import translate_read_errors
from sunlayer.io.output import Output

# Tuned: 256 KiB of float32, which fits in HDF5's chunk cache.
_CHUNK_ELEMENTS = 2**16
_GENERIC_SUFFIXES = (".h5", ".hdf5", ".hdf")
_MATLAB_CLASSES = {"float32": "single", "float64": "double"}


def plan(output: Output) -> BlockWriter:
    """Return the writer of an HDF5 file."""
    header, suffix = output.source.header, output.path.suffix.lower()
    if isinstance(header, Header) and suffix == ".hspy" != header.path.suffix.lower():
        header = None
        output.notes.omitted += output.source.header_contents
    if not isinstance(header, Header):
        if suffix not in (*_GENERIC_SUFFIXES, ".hspy"):
            cause = "its conventions can only be copied from an HDF5 input"
            raise output.build_format_error(cause, ".h5, .hspy or .tif")
        output.check_unpacked()

    def write(path: Path, blocks: Blocks) -> None:
        import h5py

        if isinstance(header, Header):
            shutil.copyfile(header.path, path)
        mode = "r+" if isinstance(header, Header) else "w"
        with DeferredErrorFile(path, "r+") as raw, h5py.File(raw, mode) as file:
            if isinstance(header, Header):
                with translate_read_errors(header.path):  # write errors are deferred in `raw`
                    fill_value = output.get_float_fill_value(file[header.names[0]].attrs)
                    dataset = _replace_dataset(file, header, blocks.dtype, output, fill_value)
                blocks = blocks if fill_value is None else blocks.replace_nan(fill_value)
            else:
                dataset = _create_dataset(file, output)
            offset = dataset.id.get_offset()
            for box, block in blocks.items if dataset.chunks else ():
                dataset[box] = block
                if raw.write_error:
                    break
        if offset is not None:
            blocks.store(path, offset)

    return write


def _allocate_dataset(
    file: Any, name: str, shape: Any, dtype: np.dtype[Any], maxshape: Any = None
) -> Any:
    import h5py

    if maxshape not in (None, shape):
        chunks = compute_slab_shape(shape, _CHUNK_ELEMENTS)
        return file.create_dataset(name, shape, dtype, maxshape=maxshape, chunks=chunks)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return file.create_dataset(name, shape, dtype, dcpl=properties, track_order=True)


def _create_dataset(file: Any, output: Output) -> Any:
    is_hspy = output.path.suffix.lower() == ".hspy"
    name = conventions.write_hspy_metadata(file, output) if is_hspy else "data"
    dataset = _allocate_dataset(file, name, output.layout.shape, output.dtype)
    dataset.attrs[dimensions.AXES_ATTRIBUTE] = output.axes
    names = dimensions.build_dimension_names(output.axes)
    for index, coordinate in enumerate(() if is_hspy else output.list_coordinates()):
        dataset.dims[index].label = names[index]
        if coordinate is not None:
            scale = file.create_dataset(names[index], data=coordinate.values)
            scale.attrs.update(units=coordinate.unit, long_name=coordinate.name)
            scale.make_scale(names[index])
            dataset.dims[index].attach_scale(scale)
    return dataset


def _replace_dataset(
    file: Any, header: Header, dtype: np.dtype[Any], output: Output, fill_value: float | None
) -> Any:
    """Replace the dataset by one of type `dtype`, with the same attributes, scales and links."""
    old = file[header.names[0]]
    attributes = update_attributes(old.attrs, output.packing)
    attributes.pop("DIMENSION_LIST", None)  # HDF5 maintains it for the attached scales
    types = {key: old.attrs.get_id(key).dtype for key in update_attributes(old.attrs, None)}
    if fill_value is not None:
        attributes |= dict.fromkeys(old.attrs.keys() & MISSING_KEYS, dtype.type(fill_value))
    elif dtype.kind == "f" and ("_FillValue" in old.attrs or "_NCProperties" in file.attrs):
        attributes["_FillValue"] = dtype.type(np.nan)
    if "MATLAB_class" in attributes:
        attributes["MATLAB_class"] = np.bytes_(_MATLAB_CLASSES.get(dtype.name, dtype.name))
        del types["MATLAB_class"]
    elif output.source.axes and output.axes != output.source.axes:
        attributes[dimensions.AXES_ATTRIBUTE] = output.axes
    scales = [(index, scale) for index, axis in enumerate(old.dims) for scale in axis.values()]
    for index, scale in scales:
        old.dims[index].detach_scale(scale)
    references, shape, maxshape = _find_references(file, old), old.shape, old.maxshape
    old.id.close()  # so that unlinking it frees its space
    for name in header.names:
        del file[name]
    new = _allocate_dataset(file, header.names[0], shape, dtype, maxshape)
    for name in header.names[1:]:
        file[name] = new
    for key, value in attributes.items():
        new.attrs.create(key, value, dtype=types.get(key))
    for index, scale in scales:
        new.dims[index].attach_scale(scale)
    for name, attribute, values, is_stale in references:
        values[is_stale] = new.ref
        if attribute is None:
            file[name][...] = values
        else:
            file[name].attrs.modify(attribute, values)
    return new


def _find_references(file: Any, target: Any) -> list[tuple[str, str | None, Any, Any]]:
    """Return the attributes and datasets that refer to `target`, with values and masks."""
    import h5py

    references = []

    def collect_references(name: str, key: str | None, values: Any) -> None:
        values = np.array(values, h5py.ref_dtype)
        is_stale = [bool(reference) and file[reference] == target for reference in values.flat]
        if any(is_stale):
            references.append((name, key, values, np.reshape(is_stale, values.shape)))

    def visit_item(name: str, item: Any) -> None:
        for key in item.attrs:
            if item.attrs.get_id(key).get_type() == h5py.h5t.STD_REF_OBJ:
                collect_references(name, key, item.attrs[key])
        if isinstance(item, h5py.Dataset) and item.id.get_type() == h5py.h5t.STD_REF_OBJ:
            collect_references(name, None, item[()])

    visit_item("/", file["/"])
    file.visititems(visit_item)
    return references
