"""Read one dataset of an HDF5 file. Data behind an external link is never read."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sunlayer.arrays.boxes import Box, compute_slab_shape, get_full_box
from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.chunked.packing import CfPacking
from sunlayer.io.formats.hdf5 import conventions
from sunlayer.io.formats.vendor import rosetta
from sunlayer.io.selection import is_encoded_text, select_array
from sunlayer.io.source import Album, ReadOptions, Source

# Cited: the signatures of classic netCDF and HDF4, which have the same extensions.
_LEGACY_SIGNATURES = (b"CDF", b"\x0e\x03\x13\x01")


# Limit: the elements that are tested for encoded text, and the size of a dataset that is tested.
_TEXT_SAMPLE_ELEMENTS, _MAX_TEXT_ELEMENTS = 2**12, 2**28


@dataclass(frozen=True)
class Header:
    """The file, and every hard link to the dataset that was read."""

    path: Path
    names: tuple[str, ...]


@dataclass(frozen=True)
class _DatasetArray(LazyArray):
    name: str

    def read(self, box: Box) -> Array:
        with _open_file(self.path) as file:
            return file[self.name][box]


def decode(path: Path, dataset: str | None, lazy: bool) -> Source | Album:
    """Read the named dataset, or the declared signal, or the one that `select_array` gives."""
    import h5py

    with path.open("rb") as start:
        if start.read(4).startswith(_LEGACY_SIGNATURES):
            raise InputError(f"{path} is classic netCDF or HDF4. Convert it to netCDF-4 or HDF5.")
    with _open_file(path) as file:
        if "Version" in file and "Data" in file and path.suffix.lower() == ".emd":  # Velox
            return rosetta.FORMAT.read(path, ReadOptions(dataset), lazy)
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        items = {name: file[name] for name in links if isinstance(links[name], h5py.HardLink)}
        signals = [dataset] if dataset else conventions.list_signals(file, items)
        names = {item: name for name, item in reversed(items.items())}  # the first of its links
        declared = {}
        for signal in (name.strip("/") for name in signals):
            item = None if isinstance(links.get(signal), h5py.ExternalLink) else file.get(signal)
            if item in names:
                declared[names[item]] = signal
            elif signal in links or item is not None:
                items = {}
        candidates = {name: items[name] for name in declared or names.values() if name in items}
        shapes = {n: item.shape for n, item in candidates.items() if _is_data(item, n in declared)}
        external = [link.filename for link in links.values() if isinstance(link, h5py.ExternalLink)]
        if external and not shapes:
            raise InputError(
                f"{path} only links to other files, such as {external[0]}. Name that file."
            )
        name, notes = select_array(path, shapes, dataset and next(iter(declared), dataset))
        item, group = file[name], file[posixpath.dirname(declared.get(name, name)) or "/"]
        limits.check_shape(path, item.shape, lazy)
        notes += _check_storage(path, item)
        packing = CfPacking.from_attributes(item.dtype, conventions.get_cf_attributes(item))
        data = packing.unpack(_DatasetArray(path, item.shape, item.dtype, name))
        axes, geometry = conventions.describe_axes(path, item, group)
        header = Header(path.absolute(), tuple(n for n, other in items.items() if other == item))
        contents = (
            ("the other contents of the HDF5 file",)
            if len(items) > 1 + len(geometry.coordinates)
            else ()
        )
    return Source(
        data=data,
        axes=axes,
        path=path,
        format="HDF5",
        geometry=geometry,
        header=header,
        notes=notes,
        header_contents=contents,
        packing=packing,
    )


def _open_file(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking="best-effort")


def _is_data(item: Any, is_declared: bool) -> bool:
    """Return whether a group or dataset is an array of numbers, and not a scale or encoded text."""
    if not getattr(item, "shape", None) or item.dtype.kind not in "biufc":
        return False
    if is_declared:
        return True
    if conventions.is_scale(item) or conventions.get_strings(item, "MATLAB_class") == ["char"]:
        return False
    box = get_full_box(compute_slab_shape(item.shape, _TEXT_SAMPLE_ELEMENTS))
    return (
        item.dtype.itemsize > 1
        or item.size > _MAX_TEXT_ELEMENTS
        or not is_encoded_text(item[box].tobytes())
    )


def _check_storage(path: Path, dataset: Any) -> tuple[str, ...]:
    import h5py

    if dataset.external:
        raise InputError(
            f"{path} keeps {dataset.name} in other files. Consolidate it with h5repack."
        )
    if dataset.is_virtual:
        _check_virtual_sources(path, dataset)
        return ()
    properties = dataset.id.get_create_plist()
    for code, *_, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{path} needs the HDF5 filter {code} {name.decode(errors='replace')}. "
                "Install it and set HDF5_PLUGIN_PATH, or save the file with gzip."
            )
    stored_bytes = min(dataset.id.get_storage_size(), path.stat().st_size)
    if not dataset.chunks:
        limits.check_declared_size(path, dataset.nbytes, stored_bytes)
        return ()
    limits.check_shape(path, dataset.chunks)
    stored, itemsize = dataset.id.get_num_chunks(), dataset.dtype.itemsize
    return limits.check_chunks(path, dataset.shape, itemsize, dataset.chunks, stored, stored_bytes)


def _check_virtual_sources(path: Path, dataset: Any) -> None:
    """Raise `InputError` if a source file or dataset is missing; HDF5 would read it as zeros."""
    names: dict[Path, set[str]] = {path: set()}
    for source in dataset.virtual_sources():
        file = path if source.file_name == "." else path.parent / source.file_name
        names.setdefault(file, set()).add(source.dset_name)
    limits.check_expansion(path, dataset.nbytes, sum(file.stat().st_size for file in names))
    for file, required in names.items():
        with limits.translate_read_errors(file), _open_file(file) as handle:
            if missing := [name for name in sorted(required) if name not in handle]:
                raise limits.build_corruption_error(
                    path, f"it needs the dataset {missing[0]} of {file}"
                )
