"""Linear packing, stored = (value - intercept) / slope, with sentinels for missing values."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Self

import numpy as np

from sunlayer.arrays.boxes import Box, compute_slab_shape, iterate_boxes
from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.lazy import LazyArray

# Derived: float32 has a 24-bit significand, so at this intercept / slope it rounds by slope / 16.
_MAX_FLOAT32_STEPS = 2**20
# Tuned: bounds the float64 temporaries of decoding to 8 MiB each.
_DECODE_BLOCK_ELEMENTS = 2**20
MISSING_KEYS = ("_FillValue", "missing_value")
_RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
_STORAGE_KEYS = (
    *MISSING_KEYS,
    *_RANGE_KEYS,
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "actual_range",
)


@dataclass(frozen=True)
class Packing:
    """The conversion between values and their stored form, of type `dtype`."""

    dtype: np.dtype[Any]
    slope: float = 1
    intercept: float = 0
    missing: tuple[float, ...] = ()  # stored values that are read as NaN
    bounds: tuple[float, float] = (-inf, inf)  # of valid stored values

    @property
    def is_scaled(self) -> bool:
        """Whether stored values are in other units than the data."""
        return (self.slope, self.intercept) != (1, 0)

    def unpack(self, data: Array | LazyArray) -> Array | LazyArray:
        """Return the decoded values, as float32 only if that resolves the stored values."""
        if not (self.is_scaled or self.missing or self._needs_decoding(data.dtype)):
            return data
        dtype = np.result_type(data.dtype, np.float32)  # float64 for 32- and 64-bit integers
        if data.dtype.kind in "iu" and abs(self.intercept) > _MAX_FLOAT32_STEPS * abs(self.slope):
            dtype = np.dtype(np.float64)
        if isinstance(data, LazyArray):
            return _UnpackedArray(data.path, data.shape, dtype, data, self)
        values = np.empty(data.shape, dtype, "F" if np.isfortran(data) else "C")
        target, stored = (values.T, data.T) if np.isfortran(data) else (values, data)
        for box in iterate_boxes(
            stored.shape, compute_slab_shape(stored.shape, _DECODE_BLOCK_ELEMENTS)
        ):
            target[box] = self._decode(stored[box])
        return values

    def encode(self, values: Array, stored: Array) -> int:
        """Fill `stored` with the nearest valid integers, and return how many were clipped."""
        info = np.iinfo(self.dtype)
        low = max(info.min + (info.min in self.missing), self.bounds[0])
        high = min(info.max - (info.max in self.missing), self.bounds[1])
        if self.is_scaled or self.dtype.itemsize > 2 or values.dtype != np.float32:
            values = (values.astype(float) - self.intercept) / self.slope
        rounded = np.rint(values)
        clipped_count = np.count_nonzero((rounded < low) | (rounded > high))
        rounded.clip(low, high if float(high) <= high else np.nextafter(high, 0), out=rounded)
        for sentinel in self.missing:  # a valid value must not be read back as missing
            is_sentinel = rounded == sentinel
            rounded[is_sentinel] += np.where(values[is_sentinel] < sentinel, -1, 1)
        with np.errstate(invalid="ignore"):
            stored[...] = rounded
        stored[np.isnan(values)] = (*self.missing, 0)[0]
        return int(clipped_count)

    def _needs_decoding(self, dtype: np.dtype[Any]) -> bool:
        return False

    def _decode(self, stored: Array) -> Array:
        values = np.multiply(stored, self.slope, dtype=np.result_type(stored, float))
        values += self.intercept
        for sentinel in self.missing:
            values[stored == sentinel] = np.nan
        return values


@dataclass(frozen=True)
class CfPacking(Packing):
    """Packing by the CF conventions. xarray decodes it, except for the valid range."""

    attributes: Mapping[str, Any] = field(default_factory=dict)  # as the file has them

    @classmethod
    def from_attributes(cls, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Self:
        """Interpret the attributes of a netCDF, HDF5 or Zarr array of type `dtype`."""
        present = {key: np.ravel(attributes[key]) for key in _STORAGE_KEYS if key in attributes}
        unsigned_flag = "".join(present.pop("_Unsigned", np.array([])).astype(str)).lower()
        kind = (
            {"true": "u", "false": "i"}.get(unsigned_flag, dtype.kind)
            if dtype.kind in "iu"
            else None
        )
        logical_dtype = np.dtype(f"{kind}{dtype.itemsize}") if kind else dtype
        present = {key: values for key, values in present.items() if values.dtype.kind in "iuf"}

        def get_values(key: str, *default: float) -> list[float]:
            values = present.get(key, np.array(default))
            is_reinterpreted = key in present and kind != dtype.kind and dtype.kind in "iu"
            return (values.astype(logical_dtype) if is_reinterpreted else values).tolist()

        scaling: dict[str, Any] = {
            key: present[key][0] for key in ("scale_factor", "add_offset") if key in present
        }
        slope, intercept = scaling.get("scale_factor", 1), scaling.get("add_offset", 0)
        missing = {
            value: None for key in MISSING_KEYS for value in get_values(key) if value == value
        }
        limits = *get_values("valid_min", -inf), *get_values("valid_max", inf)
        low, high = get_values("valid_range", *limits)
        if kind and not missing:  # an invalid integer can stand for NaN in the output
            info = np.iinfo(logical_dtype)
            missing = dict.fromkeys([v for v in (info.min, info.max) if not low <= v <= high][:1])
        return cls(
            logical_dtype, float(slope), float(intercept), tuple(missing), (low, high), scaling
        )

    def _needs_decoding(self, dtype: np.dtype[Any]) -> bool:
        return dtype.kind != self.dtype.kind or self.bounds != (-inf, inf)

    def _decode(self, stored: Array) -> Array:
        import xarray

        stored = stored.astype(self.dtype, copy=False)  # applies _Unsigned
        attributes: dict[str, Any] = {"scale_factor": self.slope, "add_offset": self.intercept}
        if self.missing:
            is_float = self.dtype.kind == "f"  # the sentinel is rounded as the stored values were
            attributes["missing_value"] = np.array(self.missing, self.dtype if is_float else None)
        with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
            dataset = xarray.decode_cf(xarray.Dataset({"v": ("i", stored.ravel(), attributes)}))
        values = dataset["v"].to_numpy().reshape(stored.shape)
        if self.bounds == (-inf, inf):
            return values
        return np.where((stored < self.bounds[0]) | (stored > self.bounds[1]), np.nan, values)


def update_attributes(attributes: Mapping[str, Any], packing: Packing | None) -> dict[str, Any]:
    """Return `attributes` with the CF packing attributes replaced by those of `packing`."""
    updated = {key: value for key, value in attributes.items() if key not in _STORAGE_KEYS}
    if isinstance(packing, CfPacking):
        updated |= packing.attributes
        if packing.missing:
            updated["_FillValue"] = np.array(packing.missing[0]).astype(packing.dtype)[()]
    return updated


@dataclass(frozen=True)
class _UnpackedArray(LazyArray):
    base: LazyArray
    packing: Packing

    def read(self, box: Box) -> Array:
        return np.asarray(self.packing.unpack(self.base.read(box)))
