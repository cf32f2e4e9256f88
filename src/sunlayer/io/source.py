"""The result types of readers: arrays with their metadata, stacked if their shapes match."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np

from sunlayer.arrays.boxes import compute_slab_shape, iterate_boxes
from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.appearance import Appearance
from sunlayer.io.chunked.lazy import LazyArray, StackedArray
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.geometry import Geometry

StrPath = str | PathLike[str]


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading. None means inference from the file's content."""

    dataset: str | None = None  # the array, series or sheet in a file that has several
    header_rows: int | None = None  # the number of leading rows of a table that are labels
    id_columns: int | None = None  # the number of leading columns that are labels


DEFAULT_READ_OPTIONS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Source:
    """The contents of one file or directory."""

    data: Array | LazyArray  # may be a read-only memory map; lazy only from `open_input`
    axes: str | None  # the file's own labels, in the letters S, T, Z, Y, X and C
    path: Path
    format: str  # a short name, such as "ImageJ TIFF"
    geometry: Geometry = field(default_factory=Geometry)
    header: object = None  # the metadata that only a writer of the same format uses
    notes: tuple[str, ...] = ()  # for the user, on how the file was read
    header_contents: tuple[str, ...] = ()  # names of what is lost if `header` is not written
    packing: Packing | None = None  # how the stored values were converted to `data`
    appearance: Appearance = field(default_factory=Appearance)
    fixed_mask: Array | None = None  # non-measurement elements, which are written unchanged
    requires_integers: bool = False  # whether `header` is valid only for the stored integer type
    members: tuple["Source", ...] = ()  # the files or series that the first axis stacks
    name: str = ""  # of a series or a stage position
    column_names: tuple[str, ...] = ()  # of a table's data columns
    uncertainty: Array | None = None  # the positive, finite standard deviation of each element

    @cached_property
    def has_missing(self) -> bool:
        """Whether `data` has a NaN. A lazy array is read for this, in blocks."""
        boxes = iterate_boxes(self.data.shape, compute_slab_shape(self.data.shape))
        return self.data.dtype.kind in "fc" and any(np.isnan(self.data[box]).any() for box in boxes)

    def load(self) -> Self:
        """Return a copy with `data` in memory."""
        return replace(self, data=np.asarray(self.data))

    def strip_header(self) -> object:
        """Return the part of `header` that holds geometry and labels, for other values than `data`.

        A header class that has such a part defines `strip_values`. Otherwise the result is None.
        """
        return getattr(self.header, "strip_values", lambda: None)()

    def fill_fixed_elements(self) -> Array | LazyArray:
        """Return `data` with the fixed elements set to one constant, which a denoiser ignores."""
        if self.fixed_mask is None or isinstance(self.data, LazyArray) or self.fixed_mask.all():
            return self.data
        mask = np.broadcast_to(self.fixed_mask, self.data.shape)
        return np.where(mask, np.nanmedian(self.data[~mask]).astype(self.data.dtype), self.data)


@dataclass(frozen=True, eq=False)
class Album:
    """A ragged collection: the files of a directory, or series of a file, of unequal shape or type.

    Each of `sources` has its own data and axes. The other attributes are those of `Source`.
    """

    sources: tuple[Source, ...]
    path: Path
    format: str
    notes: tuple[str, ...] = ()

    def load(self) -> Self:
        """Return a copy with every member in memory."""
        return replace(self, sources=tuple(source.load() for source in self.sources))

    def build_shape_error(self) -> InputError:
        """Return the error for a caller that needs one array."""
        kinds = {f"{s.data.dtype} with shape {s.data.shape}": None for s in self.sources}
        paths = {f"{s.data.dtype} with shape {s.data.shape}": s.path for s in self.sources[::-1]}
        first, other, *_ = kinds
        if paths[first] == self.path:
            return InputError(
                f"{self.path} holds pages of unequal size or type: {first}, and {other}. "
                "Save each kind in a file of its own."
            )
        return InputError(
            f"The files in {self.path} differ: {paths[first].name} is {first}, but "
            f"{paths[other].name} is {other}. Keep one size and type in each directory."
        )


def stack_sources(members: Sequence[Source], path: Path, format_name: str) -> Source | Album:
    """Stack `members` along a new first axis, or return an `Album` if their shapes differ.

    The stack's geometry has the entries on which all members agree.
    """
    first, notes = members[0], tuple(dict.fromkeys(n for m in members for n in m.notes))
    if len({(member.data.shape, member.data.dtype.name) for member in members}) > 1:
        return Album(tuple(members), path, format_name, notes)
    shape, dtype = (len(members), *first.data.shape), first.data.dtype.newbyteorder("=")
    data: Array | LazyArray = StackedArray(path, shape, dtype, tuple(m.data for m in members))
    if not any(isinstance(member.data, LazyArray) for member in members):
        data = np.asarray(data)
        members = [replace(m, data=part) for m, part in zip(members, data, strict=True)]
    masks = [
        np.broadcast_to(False if m.fixed_mask is None else m.fixed_mask, shape[1:]) for m in members
    ]
    has_masks = isinstance(data, np.ndarray) and any(m.fixed_mask is not None for m in members)
    uncertainties = [m.uncertainty for m in members if m.uncertainty is not None]
    geometry = Geometry.intersect([member.geometry for member in members])
    contents = [name for m in members for name in (*m.header_contents, *m.appearance.list_names())]
    if any(m.geometry.steps != geometry.steps for m in members):
        contents.append("the pixel sizes, which differ between the images")
    if any(m.geometry.coordinates.keys() != geometry.coordinates.keys() for m in members):
        contents.append("the coordinates, which differ between the files")
    return Source(
        data=data,
        axes=first.axes and "S" + first.axes,
        path=path,
        format=format_name,
        geometry=geometry,
        notes=notes,
        header_contents=tuple(dict.fromkeys(contents)),
        fixed_mask=np.stack(masks) if has_masks else None,
        members=tuple(members),
        uncertainty=np.stack(uncertainties) if len(uncertainties) == len(members) else None,
    )
