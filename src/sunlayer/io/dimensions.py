"""Convert named dimensions and their coordinates to axis labels and geometry, and back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sunlayer.io.geometry import AxisSpacing, Coordinate, Geometry

AXES_ATTRIBUTE = "sunlayer_axes"  # the labels, where the names of the dimensions imply others
AXES_PREFIX = b"sunlayer axes "  # the prefix of the equivalent MRC or NIfTI header line

_DIMENSION_NAMES = {
    "S": ("sample", "samples", "s", "n"),
    "T": ("t", "time"),
    "Z": ("z", "depth"),
    "Y": ("y", "row", "rows", "height", "lat", "latitude"),
    "X": ("x", "col", "column", "columns", "width", "lon", "longitude"),
    "C": ("channel", "channels", "c", "ch", "band"),
}
_AXIS_LETTERS = {name: letter for letter, names in _DIMENSION_NAMES.items() for name in names}
_SPECTRAL_PATTERN = re.compile(
    r"energy|wav|raman|freq|^v(rad|opt|elo)|\b(k?ev|1/cm|cm-1|ppm)$", re.I
)


def get_axis_letter(name: str | None) -> str | None:
    """Return the label for a dimension's name, if the name is a known one."""
    return _AXIS_LETTERS.get(re.sub(r"_\d+$", "", (name or "").lower()))


def infer_axes(names: Sequence[str | None], attributes: Mapping[str, Any]) -> str | None:
    """Return the labels of an array, or None if its dimensions' names do not determine them.

    Leading unknown names are sample axes if Y and X follow.

    Examples
    --------
    >>> infer_axes(["particle", "y", "x"], {}), infer_axes(["y", "x", "energy"], {})
    ('SYX', None)
    """
    axes = "".join(get_axis_letter(name) or "?" for name in names)
    if {"X", "Y"} <= set(axes):
        axes = axes.lstrip("?").rjust(len(names), "S")
    recorded = attributes.get(AXES_ATTRIBUTE)
    if isinstance(recorded, str) and len(recorded) == len(names):
        axes = recorded
    return axes if is_valid_axes(axes) else None


def is_valid_axes(axes: str) -> bool:
    """Return whether labels from a file can describe an array."""
    return set(axes) <= set(_DIMENSION_NAMES) and max(map(axes.count, "TZYX")) == 1


def parse_axes_line(text: bytes) -> str:
    """Return the labels in a line that starts with `AXES_PREFIX`, or else an empty string."""
    axes = text.removeprefix(AXES_PREFIX).decode("ascii", "replace").strip()
    return axes if text.startswith(AXES_PREFIX) and is_valid_axes(axes) else ""


def build_dimension_names(axes: str) -> list[str]:
    """Return distinct names for which `infer_axes` gives `axes`."""
    repeats = [axes[:index].count(axis) for index, axis in enumerate(axes)]
    return [
        _DIMENSION_NAMES[a][0] + (f"_{n}" if n else "") for a, n in zip(axes, repeats, strict=True)
    ]


def read_coordinate(name: str, array: Any, attributes: Mapping[str, Any]) -> Coordinate | None:
    """Return the coordinate in an HDF5 or Zarr array, if that is a vector of real numbers."""
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        return None
    defaults = {"long_name": name, "units": "", "scale_factor": 1, "add_offset": 0}
    *texts, slope, intercept = (
        (*np.ravel(attributes.get(k, v)), v)[0] for k, v in defaults.items()
    )
    name, unit = (t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in texts)
    return Coordinate(name, unit, array[:].astype(float) * slope + intercept)


def build_geometry(
    letters: Sequence[str | None], coordinates: Sequence[Coordinate | None]
) -> Geometry:
    """Return the geometry of axes with these labels. Spectral channels are named by position."""
    steps, channels, by_index = {}, [], {}
    for index, (letter, coordinate) in enumerate(zip(letters, coordinates, strict=True)):
        if coordinate is not None:
            by_index[index - len(letters)] = coordinate
            increment = coordinate.compute_increment()
            if letter == "C":
                channels = [f"{value:.7g} {coordinate.unit}".strip() for value in coordinate.values]
            elif letter and increment and coordinate.unit and not _is_spectral(coordinate):
                steps[letter] = AxisSpacing(abs(increment), coordinate.unit)
    return Geometry(steps, tuple(channels), by_index)


def describe_signal_axes(
    axes: Sequence[Mapping[str, Any]], recorded: str | None = None
) -> tuple[str, Geometry]:
    """Return the labels and geometry of axes in HyperSpy's form: name, units, size, scale, offset.

    The spectral axis is C in a spectrum image, and X in one spectrum or a series of them.
    `recorded` are the labels that sunlayer stored in the file.
    """
    coordinates = []
    for axis in axes:
        name, unit = (str(axis.get(key) or "").replace("_None_", "") for key in ("name", "units"))
        linear = axis.get("offset", 0) + axis.get("scale", 1) * np.arange(axis.get("size", 0))
        coordinates.append(Coordinate(name, unit, np.asarray(axis.get("axis", linear), float)))
    signal = [index for index, axis in enumerate(axes) if not axis.get("navigate", True)]
    spectral = [index for index, coordinate in enumerate(coordinates) if _is_spectral(coordinate)][
        :1
    ]
    spectral = spectral or (signal if len(signal) == 1 else [0] if len(axes) == 1 else [])
    others = [index for index in range(len(axes)) if index not in spectral]
    letters = dict.fromkeys(others, "S") | dict.fromkeys(spectral, "C" if len(others) > 1 else "X")
    if len(others) > 1:
        letters |= zip(others[-2:], "YX", strict=True)
    if len(others) == 3:
        step = AxisSpacing(1, coordinates[others[0]].unit)
        letters[others[0]] = "T" if step.convert_to("s") else "Z" if step.symbol else "S"
    labels = "".join(letters[index] for index in range(len(axes)))
    labels = recorded if recorded and len(recorded) == len(axes) else labels
    calibrated = [
        coordinate
        if coordinate.unit or (coordinate.values != np.arange(coordinate.values.size)).any()
        else None
        for coordinate in coordinates
    ]
    return labels, build_geometry(labels, calibrated)


def _is_spectral(coordinate: Coordinate) -> bool:
    return _SPECTRAL_PATTERN.search(f"{coordinate.name} {coordinate.unit}") is not None
