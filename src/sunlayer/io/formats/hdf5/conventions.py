"""NeXus, netCDF and HyperSpy conventions for a dataset's signal role and axes."""

import posixpath
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.io import dimensions, limits
from sunlayer.io.geometry import LINEAR_AXIS_RTOL, AxisSpacing, Geometry
from sunlayer.io.output import Output

# Cited: NC_FILL_DOUBLE in netcdf.h.
_NETCDF_FLOAT_FILL = 9.969209968386869e36
# Limit: NeXus nests entries, subentries and NXdata; the bound also ends a cycle of links.
_MAX_NEXUS_DEPTH = 8
_HSPY_GROUP = "Experiments/__unnamed__"


def get_strings(item: Any, key: str) -> list[str]:
    """Return the strings of an attribute, which may be absent, one string or an array of them."""
    values = np.ravel(item.attrs.get(key, []))
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]


def is_scale(dataset: Any) -> bool:
    """Replace `Dataset.is_scale`, which aborts on another CLASS attribute of the same length."""
    return get_strings(dataset, "CLASS") == ["DIMENSION_SCALE"]


def list_signals(file: Any, items: dict[str, Any]) -> list[str]:
    """Return the names of the datasets, among `items`, that the file declares to be its signals."""
    if get_strings(file, "file_format") == ["HyperSpy"]:
        return [name for name in items if Path(name).match("Experiments/*/data")]
    group = file
    for _ in range(_MAX_NEXUS_DEPTH):
        if names := get_strings(group, "signal"):
            name = posixpath.join(group.name, names[0])
            if group.get(names[0], getlink=True) is not None:
                return [name]
        if (child := group.get("".join(get_strings(group, "default")) or "\n")) is None:
            break
        group = child
    signals = [name for name, item in items.items() if get_strings(item, "signal") == ["1"]]
    for name, item in items.items():
        if get_strings(item, "NX_class") == ["NXdata"]:
            signals += [f"{name}/{signal}" for signal in get_strings(item, "signal")]
    return signals


def get_cf_attributes(dataset: Any) -> dict[str, Any]:
    """Return a dataset's attributes, with netCDF's default fill value where that applies."""
    attributes, dtype = dict(dataset.attrs), dataset.dtype
    is_netcdf = "_NCProperties" in dataset.file.attrs or "_Netcdf4Coordinates" in attributes
    if is_netcdf and dtype.itemsize > 1 and dtype.kind in "iuf":
        fill: float = _NETCDF_FLOAT_FILL
        if dtype.kind in "iu":  # next to the lowest signed value, or the highest unsigned one
            info, shift = np.iinfo(dtype), dtype.itemsize // 8
            fill = info.min + 1 + shift if dtype.kind == "i" else info.max - shift
        attributes.setdefault("_FillValue", np.array(fill, dtype))
    return attributes


def describe_axes(path: Path, dataset: Any, group: Any) -> tuple[str | None, Geometry]:
    """Return the labels and the geometry of a dataset that was reached through `group`."""
    if "axis-0" in group:
        axes = [group[f"axis-{index}"] for index in range(dataset.ndim)]
        entries = [{**each.attrs, **{k: each[k][()] for k in each if k == "axis"}} for each in axes]
        return dimensions.describe_signal_axes(
            entries, dataset.attrs.get(dimensions.AXES_ATTRIBUTE)
        )
    attached = [[axis[index] for index in range(len(axis))] for axis in dataset.dims]
    if not all(is_scale(scale) for scales in attached for scale in scales):
        raise limits.build_corruption_error(path, f"{dataset.name} has an invalid dimension scale")
    scales = [each[0] if each else None for each in attached]
    names: list[Any] = [
        dimension.label or (scale and posixpath.basename(scale.name or ""))
        for dimension, scale in zip(dataset.dims, scales, strict=True)
    ]
    if len(declared := get_strings(group, "axes")) == dataset.ndim:  # NeXus
        names, scales = declared, [group.get(name) if name != "." else None for name in declared]
    coordinates = [
        dimensions.read_coordinate(name, scale, scale.attrs)
        if scale is not None
        and getattr(scale, "shape", None) == (length,)
        and not "".join(get_strings(scale, "NAME")).startswith("This is a netCDF dimension")
        else None
        for name, scale, length in zip(names, scales, dataset.shape, strict=True)
    ]
    geometry = dimensions.build_geometry(list(map(dimensions.get_axis_letter, names)), coordinates)
    sizes = np.ravel(dataset.attrs.get("element_size_um", []))  # from Fiji and ilastik
    steps = {axis: AxisSpacing(float(n), "µm") for axis, n in zip("XYZ", sizes[::-1], strict=False)}
    geometry = Geometry({**steps, **geometry.steps}, geometry.channels, geometry.coordinates)
    return dimensions.infer_axes(names, dataset.attrs), geometry


def write_hspy_metadata(file: Any, output: Output) -> str:
    """Create the groups of a HyperSpy signal, and return the name that its dataset must have."""
    file.attrs.update(file_format="HyperSpy", file_format_version="3.3")
    group, axes = file.create_group(_HSPY_GROUP), output.axes
    group.create_group("original_metadata")
    group.create_group("metadata/General").attrs["title"] = output.source.path.stem
    group.create_group("metadata/Signal").attrs["signal_type"] = ""
    coordinates = output.list_coordinates()
    is_spectral = "C" in axes and coordinates[axes.index("C")] is not None
    names = dimensions.build_dimension_names(axes)
    for index, (letter, coordinate) in enumerate(zip(axes, coordinates, strict=True)):
        axis = group.create_group(f"axis-{index}")
        is_signal = letter == "C" if is_spectral else letter in "YX"
        axis.attrs.update(
            name=names[index], navigate=not is_signal, size=output.layout.shape[index]
        )
        if coordinate is None:
            continue
        axis.attrs.update(name=coordinate.name, units=coordinate.unit)
        if increment := coordinate.compute_increment(rtol=LINEAR_AXIS_RTOL):
            axis.attrs.update(scale=increment, offset=coordinate.values[0])
        else:
            axis["axis"] = coordinate.values
            del axis.attrs["size"]
    return f"{_HSPY_GROUP}/data"
