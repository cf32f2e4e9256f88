"""Axis spacings, coordinates and channel names, in a format-independent representation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from sunlayer.arrays.layout import Array

# Cited: SI prefixes. Lengths are in angstroms and times in seconds, keyed by OME unit symbol.
_TIME_SCALES = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}
_UNIT_SCALES = {"pm": 1e-2, "Å": 1.0, "nm": 1e1, "µm": 1e4, "mm": 1e7, "cm": 1e8, "m": 1e10}
_UNIT_SCALES |= {"in": 2.54e8} | _TIME_SCALES
UNIT_NAMES = {
    "pm": "picometer",
    "Å": "angstrom",
    "nm": "nanometer",
    "µm": "micrometer",
    "in": "inch",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "ns": "nanosecond",
    "s": "second",
    "µs": "microsecond",
    "ms": "millisecond",
    "min": "minute",
    "h": "hour",
}
"""The name of each symbol, as UDUNITS and OME-Zarr spell it."""
_SYMBOLS = {
    **{name + suffix: symbol for symbol, name in UNIT_NAMES.items() for suffix in ("", "s")},
    **{symbol.casefold(): symbol for symbol in _UNIT_SCALES},
    **dict.fromkeys(["um", "micron", "microns", "micrometre"], "µm"),
    **{"a": "Å", "us": "µs", "msec": "ms", "sec": "s"},
}


# Limit: a spacing outside this range, such as 0 or NaN, is a placeholder and is dropped.
_MIN_SPACING, _MAX_SPACING = 1e-18, 1e18
# Tuned: relative tolerances for uniform spacing. The first admits coordinates that were printed
# with few digits. The second applies where an offset and a scale replace the coordinates.
_UNIFORM_RTOL, LINEAR_AXIS_RTOL = 1e-2, 1e-6


class AxisSpacing(NamedTuple):
    """The distance or time between neighbours along an axis, in the file's own unit."""

    value: float
    unit: str

    @property
    def symbol(self) -> str | None:
        """The unit's standard symbol, or None for one such as "pixel" that has no known size."""
        return _SYMBOLS.get(self.unit.casefold())

    def convert_to(self, symbol: str) -> float | None:
        """Return the value in another unit, or None if the two units are not commensurable."""
        if self.symbol is None or (self.symbol in _TIME_SCALES) != (symbol in _TIME_SCALES):
            return None
        return self.value * (_UNIT_SCALES[self.symbol] / _UNIT_SCALES[symbol])


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The position of each index of an axis, such as an energy or a wavenumber."""

    name: str
    unit: str
    values: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Coordinate) and np.array_equal(self.values, other.values)

    def compute_increment(self, rtol: float = _UNIFORM_RTOL) -> float | None:
        """Return the signed difference between neighbours, or None if it is not constant."""
        differences = np.diff(self.values.astype(float))
        is_uniform = (
            differences.size
            and differences[0]
            and np.allclose(differences, differences[0], rtol, 0)
        )
        return float(differences.mean()) if is_uniform else None


@dataclass(frozen=True)
class Geometry:
    """The calibration that is transferred between formats."""

    steps: Mapping[str, AxisSpacing] = field(default_factory=dict)  # by the letter T, Z, Y or X
    channels: tuple[str, ...] = ()
    coordinates: Mapping[int, Coordinate] = field(default_factory=dict)  # by negative axis index

    def __post_init__(self) -> None:
        steps = {
            axis: AxisSpacing(float(value), str(unit))
            for axis, (value, unit) in self.steps.items()
            if axis in tuple("TZYX") and _MIN_SPACING < value < _MAX_SPACING
        }
        object.__setattr__(self, "steps", steps)
        object.__setattr__(self, "channels", tuple(map(str, self.channels)))

    @classmethod
    def from_json(cls, entries: Mapping[str, Any]) -> Self:
        """Return the geometry that `to_json` recorded among `entries`."""
        steps = {
            axis: AxisSpacing(*step) for axis, step in entries.get("sunlayer_steps", {}).items()
        }
        coordinates = {
            int(index): Coordinate(name, unit, np.array(values))
            for index, (name, unit, values) in entries.get("sunlayer_coordinates", {}).items()
        }
        return cls(steps, (), coordinates)

    def to_json(self) -> dict[str, Any]:
        """Return the steps and coordinates, for a format that has no fields for them."""
        coordinates = {i: (c.name, c.unit, c.values.tolist()) for i, c in self.coordinates.items()}
        entries = {"sunlayer_steps": dict(self.steps), "sunlayer_coordinates": coordinates}
        return {key: value for key, value in entries.items() if value}

    @classmethod
    def intersect(cls, geometries: Sequence[Self]) -> Self:
        """Return the entries that all of `geometries` have in common."""
        first, *others = geometries
        steps, coordinates = dict(first.steps), dict(first.coordinates)
        for other in others:
            steps = {k: v for k, v in steps.items() if other.steps.get(k) == v}
            coordinates = {k: v for k, v in coordinates.items() if other.coordinates.get(k) == v}
        has_same_channels = all(other.channels == first.channels for other in others)
        return cls(steps, first.channels if has_same_channels else (), coordinates)
