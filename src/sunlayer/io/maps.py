"""Maps: arrays that accompany an input element by element, such as a mask or a noise level."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sunlayer.arrays.layout import Array, Layout
from sunlayer.errors import InputError
from sunlayer.io import files
from sunlayer.io.appearance import Appearance
from sunlayer.io.atomic.protection import check_inputs_preserved
from sunlayer.io.chunked.blocks import DeferredArray
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.formats import find_format, image, table
from sunlayer.io.formats.table.reading import read_map_candidates
from sunlayer.io.source import DEFAULT_READ_OPTIONS, Album, ReadOptions, Source, StrPath

_STACK_AXES = "SZT"  # formats substitute these letters for each other


def check_map_output(
    path: StrPath,
    source: Source,
    layout: Layout,
    dtype: DTypeLike,
    *,
    overwrite: bool,
    inputs: Iterable[StrPath] = (),
) -> None:
    """Raise `InputError` if `write_map` cannot write this `dtype`, or would replace an input."""
    inputs = tuple(inputs)
    check_inputs_preserved([path], [source.path, *inputs])
    template = _build_template(Path(path), source, np.dtype(dtype))
    files.check_output(path, template, layout, overwrite=overwrite, inputs=inputs, keep_dtype=True)


def write_map(
    path: StrPath, values: Array | DeferredArray, source: Source, layout: Layout
) -> list[str]:
    """Write `values` with the geometry and labels of `source`, and return notes for the user.

    An array is broadcast to the source's shape. Booleans are stored as the 8-bit integers 0 and 1.
    """
    template = _build_template(Path(path), source, np.dtype(values.dtype))
    dtype = template.data.dtype
    if isinstance(values, DeferredArray):
        compute = values.compute

        def compute_blocks(completed: Mapping[int, Any]) -> Iterator[tuple[int, Array, Any]]:
            return ((i, block.astype(dtype), record) for i, block, record in compute(completed))

        values = replace(values, compute=compute_blocks, dtype=dtype)
    else:
        values = np.broadcast_to(values.astype(dtype, copy=False), layout.shape)
    return files.write(path, values, template, layout, keep_dtype=True, fill_missing=True)


def read_map(
    path: StrPath,
    source: Source,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    axes: str | None = None,
) -> Array | LazyArray:
    """Read a map with the axes of `source.data`, each of the same length or of length 1.

    Axes are matched by the labels of the file and the user's `axes` or the source's, or else by
    NumPy's broadcasting rule. The result is lazy only if it is large and needs no rearrangement.
    `options` are the input's: its `dataset` is ignored.
    """
    path, shape = Path(path), source.data.shape
    options, file_format = replace(options, dataset=None), find_format(path)
    candidates: list[tuple[Array | LazyArray, str | None]]
    if file_format in (table.TEXT, table.WORKBOOK) and path.is_file():
        candidates = [*read_map_candidates(path, file_format is table.WORKBOOK, source, options)]
    elif isinstance(contents := files.open_input(path, options), Album):
        raise contents.build_shape_error()
    else:
        candidates = [(contents.data, contents.axes)]
    for data, labels in candidates:
        positions = _match_axes(data.shape, labels, shape, axes and axes.upper())
        positions = positions or _match_axes(data.shape, labels, shape, source.axes)
        if positions := positions or _broadcast_axes(data.shape, shape):
            if data.shape == shape and positions == sorted(positions):
                return data
            lengths = [length if axis in positions else 1 for axis, length in enumerate(shape)]
            return np.asarray(data).squeeze().transpose(np.argsort(positions)).reshape(lengths)
        if data.size == 1:
            return np.asarray(data).reshape([1] * len(shape))
    raise InputError(
        f"{path} has shape {candidates[0][0].shape}, which does not broadcast to the shape {shape} "
        f"of {source.path}."
    )


def _match_axes(
    shape: tuple[int, ...], labels: str | None, target: tuple[int, ...], target_labels: str | None
) -> list[int]:
    """Return the axis of `target` for each axis longer than 1, or [] if one has no match."""
    if not labels or not target_labels or len(target_labels) != len(target):
        return []
    entries = [entry for entry in zip(labels, shape, strict=True) if entry[1] > 1]
    unmatched = dict(enumerate(zip(target_labels, target, strict=True)))
    positions: dict[int, int] = {}
    for synonyms in ("", _STACK_AXES):
        for index, (letter, length) in enumerate(entries):
            accepted = [(each, length) for each in (synonyms if letter in synonyms else letter)]
            axis = next((axis for axis, entry in unmatched.items() if entry in accepted), None)
            if axis is not None and index not in positions:
                positions[index] = axis
                del unmatched[axis]
    return [positions[i] for i in range(len(entries))] if len(positions) == len(entries) else []


def _broadcast_axes(shape: tuple[int, ...], target: tuple[int, ...]) -> list[int]:
    """Like `_match_axes`, by position: without the axes of length 1, or aligned at the end."""
    lengths = [length for length in shape if length > 1]
    for positions in (
        [axis for axis, length in enumerate(target) if length > 1],
        [axis for axis, length in enumerate(shape, len(target) - len(shape)) if length > 1],
    ):
        if min(positions, default=0) >= 0 and [target[axis] for axis in positions] == lengths:
            return positions
    return []


def _build_template(path: Path, source: Source, dtype: np.dtype[Any]) -> Source:
    """Return a source with only the geometry and labels of `source`, and the map's stored dtype."""
    is_mask = dtype.kind == "b"
    if not is_mask and image.FORMAT.can_handle(path):
        raise InputError(
            f"{path} cannot hold a map of {dtype.name} values: the format holds only integers. "
            "Write a .tif or .npy file instead."
        )

    def strip_source(original: Source) -> Source:
        header = original.strip_header()
        is_own_file = original.path != source.path
        keeps_name = header is not None or (is_mask and original.format == "PNG")
        return Source(
            data=np.broadcast_to(np.zeros((), np.uint8 if is_mask else dtype), original.data.shape),
            axes=original.axes,
            path=Path(f"{original.path}.tif") if is_own_file and not keeps_name else original.path,
            format=original.format,
            geometry=original.geometry,
            header=header,
            appearance=Appearance(orientation=original.appearance.orientation),
            members=tuple(map(strip_source, original.members)),
            name=original.name,
        )

    return strip_source(source)
