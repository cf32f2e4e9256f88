"""The description of an output that writers receive: its path, axes, dtype and notes."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from sunlayer.arrays.boxes import compute_slab_shape, iterate_boxes
from sunlayer.arrays.layout import Array, Layout, resolve_layout
from sunlayer.errors import InputError
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import sample_values
from sunlayer.io.chunked.packing import MISSING_KEYS, Packing
from sunlayer.io.dimensions import build_dimension_names
from sunlayer.io.geometry import Coordinate
from sunlayer.io.source import Source

# Derived: rounding to integers adds an RMS error of 12**-0.5, under 4% of this standard deviation.
_MIN_STD = 8.0
# Tuned: the factor by which noise or ringing may exceed the maximum of an integer type.
MAX_OVERSHOOT = 1.5


# Tuned: data with negative values counts as zero-centred if its std exceeds this times its mean.
_MAX_STD_TO_MEAN = 10
# Tuned: keeps the temporaries of rounding small enough for the CPU cache.
_ROUNDING_BLOCK_ELEMENTS = 2**16


@dataclass
class Notes:
    """User-facing messages on what writing changed, accumulated over all files of an output."""

    unique_messages: dict[str, None] = field(default_factory=dict)  # an ordered set
    omitted: list[str] = field(default_factory=list)  # metadata that was not written
    rounded_count: int = 0
    clipped_count: int = 0

    def add(self, text: str) -> None:
        """Record a note. Repetitions are reported once."""
        self.unique_messages[text] = None

    def list_messages(self) -> list[str]:
        """Return the notes for the user."""
        messages = list(self.unique_messages)
        if self.omitted:
            messages.append(f"The output lacks {'; '.join(dict.fromkeys(self.omitted))}.")
        if self.rounded_count:
            messages.append(
                f"The output holds integers: values were rounded, and {self.clipped_count:,} of "
                f"{self.rounded_count:,} were clipped."
            )
        return messages


@dataclass(frozen=True)
class Output:
    """The result for `source`, divided by `layout`, that is to be written to `path`."""

    path: Path
    source: Source
    layout: Layout
    keeps_dtype: bool = False  # whether integer input gives output of its stored type
    result_dtype: DTypeLike = np.float32  # of the computed result; `dtype` is the one to store
    fills_missing: bool = False  # whether the result has numbers where the source has NaN
    notes: Notes = field(default_factory=Notes)
    run_id: str = field(default_factory=secrets.token_hex)  # shared by the files of one output

    def derive_member_output(self, path: Path, member: Source, result_dtype: DTypeLike) -> Self:
        """Return the output for one file or series of many, divided by its own labels."""
        layout = resolve_layout(member.data.shape, labels=member.axes)
        return replace(self, path=path, source=member, layout=layout, result_dtype=result_dtype)

    @property
    def axes(self) -> str:
        """The labels to write: the input's own, unless the user's contradict them."""
        labels = self.source.axes
        if labels and resolve_layout(self.layout.shape, labels=labels).roles == self.layout.roles:
            return labels
        return self.layout.axes

    @property
    def packing(self) -> Packing | None:
        """How values map to the input's stored integers, if the output is to have those."""
        packing = self.source.packing or Packing(self.source.data.dtype)
        return packing if self.keeps_dtype and packing.dtype.kind in "iu" else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype to store. Wide integers give float64 if `result_dtype` is float64."""
        if self.packing:
            return self.packing.dtype.newbyteorder("=")
        dtype = self.source.data.dtype
        if dtype.kind in "iub":
            is_double = dtype.itemsize >= 4 and np.dtype(self.result_dtype).itemsize >= 8
            return np.dtype(np.float64 if is_double else np.float32)
        return np.result_type(dtype.char.replace("g", "d").replace("G", "D"), np.float32)

    def encode_blocks(self, blocks: Blocks) -> Blocks:
        """Restore the source's fixed elements, and convert a result to `dtype`."""
        source, packing = self.source, self.packing
        if source.fixed_mask is not None:
            mask = np.broadcast_to(source.fixed_mask, blocks.shape)
            items = ((box, np.where(mask[box], source.data[box], v)) for box, v in blocks.items)
            blocks = replace(blocks, items=items)
        if packing is None:
            return blocks.astype(self.dtype)
        return blocks.map(lambda block: self.round_values(block, packing), self.dtype)

    def get_float_fill_value(self, attributes: Mapping[str, Any]) -> float | None:
        """Return the value that stands for NaN in unscaled floats with these CF `attributes`."""
        packing = self.source.packing
        if packing and packing.dtype.kind == "f" and packing.missing and not packing.is_scaled:
            return packing.missing[0] if attributes.keys() & MISSING_KEYS else None
        return None

    def round_values(self, values: Array, packing: Packing) -> Array:
        """Round and clip `values` to the integers of `packing`, and count the clipped ones."""
        if values.dtype.kind in "iu" and values.dtype.name == packing.dtype.name:
            return values.astype(values.dtype.name, copy=False)
        if not packing.missing and np.isnan(values).any():
            raise self.build_format_error("the result has NaN, and the output holds only integers")
        stored = np.empty(values.shape, packing.dtype.newbyteorder("="))
        for box in iterate_boxes(
            values.shape, compute_slab_shape(values.shape, _ROUNDING_BLOCK_ELEMENTS)
        ):
            self.notes.clipped_count += packing.encode(values[box], stored[box])
        self.notes.rounded_count += values.size
        return stored

    def list_coordinates(self) -> list[Coordinate | None]:
        """Return the coordinate of each axis: the input's own, or else multiples of its step."""
        geometry, axes = self.source.geometry, self.axes
        coordinates = []
        for index, name in enumerate(build_dimension_names(axes)):
            coordinate = geometry.coordinates.get(index - len(axes))
            if coordinate is None and (step := geometry.steps.get(axes[index])):
                values = np.arange(self.layout.shape[index]) * step.value
                coordinate = Coordinate(name, step.symbol or step.unit, values)
            coordinates.append(coordinate)
        return coordinates

    def sort_axes(self, order: str) -> tuple[list[int], str, tuple[int, ...]]:
        """Return the permutation that sorts the labels as in `order`, with its labels and shape."""
        axes = self.axes
        indices = sorted(range(len(axes)), key=lambda index: order.find(axes[index]))
        shape = tuple(self.layout.shape[index] for index in indices)
        return indices, "".join(axes[index] for index in indices), shape

    def build_format_error(self, cause: str, alternative: str = ".tif or .npy") -> InputError:
        """Return the error for a format that cannot hold this result."""
        return InputError(
            f"{self.path} cannot hold the result for {self.source.path}: {cause}. "
            f"Write a {alternative} file instead."
        )

    def build_shape_error(self, capability: str) -> InputError:
        """Return the error for a format that holds only other shapes."""
        return self.build_format_error(f"{capability}, and this is {self.layout.describe()}")

    def check_real(self) -> None:
        """Raise `InputError` if the output is complex."""
        if self.dtype.kind == "c":
            raise self.build_format_error("the values are complex, and the format's are real")

    def check_complete(self) -> None:
        """Raise `InputError` if the result will have missing values."""
        if not self.fills_missing and self.source.has_missing:
            raise self.build_format_error(
                "it has missing values, which the format's integers cannot represent unless "
                "--fill-missing replaces them",
                "floating-point .tif or .npy",
            )

    def check_unpacked(self, stores_fill_value: bool = False) -> None:
        """Raise `InputError` if integers would be stored without their scaling or fill value."""
        if self.packing and self.packing.is_scaled:
            cause = "--dtype same requires the input's scaling, which only its own format stores"
            raise self.build_format_error(cause, self.source.format)
        if self.packing and not stores_fill_value:
            self.check_complete()

    def check_dtype(self, supported: Iterable[DTypeLike]) -> None:
        """Raise `InputError` if `dtype` is not in `supported`."""
        if self.dtype not in [np.dtype(dtype).newbyteorder("=") for dtype in supported]:
            raise self.build_format_error(f"the format has no type {self.dtype.name}")

    def check_unsigned_range(self, types: Sequence[type[np.unsignedinteger[Any]]]) -> None:
        """Raise `InputError` if the widest of `types` cannot represent the source's range."""
        self.check_real()
        if self.packing:
            self.check_dtype(types)
        if (dtype := self.source.data.dtype).type in types:
            return
        self.check_complete()
        values = sample_values(self.source.data).astype(float)
        if not (values := values[np.isfinite(values)]).size:
            return
        mean, std, maximum = values.mean(), values.std(), np.iinfo(types[-1]).max
        is_below_resolution = dtype.kind not in "iu" and std < _MIN_STD
        is_zero_centred = values.min() < 0 and mean < std / _MAX_STD_TO_MEAN
        if is_below_resolution or is_zero_centred or mean + std > MAX_OVERSHOOT * maximum:
            raise self.build_format_error(
                f"the format holds only integers from 0 to {maximum}, which cannot represent "
                f"{dtype.name} values from about {values.min():.3g} to {values.max():.3g}"
            )

    def report_shape_change(self, stored_shape: tuple[int, ...]) -> None:
        """Add a note if the format permutes or drops axes, which gives `stored_shape`."""
        if stored_shape != self.layout.shape:
            self.notes.add(f"The format stores the shape {self.layout.shape} as {stored_shape}.")

    def report_omitted_coordinates(self, stored_axes: str = "") -> None:
        """Add a note on coordinates, except those of axes whose step or channels are stored."""
        for index, coordinate in self.source.geometry.coordinates.items():
            if self.axes[index] not in stored_axes:
                first, last = coordinate.values[[0, -1]]
                span = f"{first:.6g} to {last:.6g} {coordinate.unit}".strip()
                self.notes.omitted.append(f"the coordinate {coordinate.name!r} ({span})")

    def report_omitted_labels(self) -> None:
        """Add a note if the input's labels are needed to read an unlabelled output."""
        try:
            default_roles = resolve_layout(self.layout.shape).roles
        except InputError:
            default_roles = None
        if self.source.axes and default_roles != self.layout.roles:
            self.notes.add(
                f"The format has no axis labels: read the output with --axes {self.layout.roles}."
            )
