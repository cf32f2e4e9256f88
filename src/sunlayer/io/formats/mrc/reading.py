"""Read MRC files."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.errors import InputError
from sunlayer.io import dimensions
from sunlayer.io.chunked.streams import open_stream, read_block, read_bytes
from sunlayer.io.formats.mrc.header import (
    IMOD_STAMP,
    MODES,
    VOLUME_STACKS,
    Header,
    get_axis_order,
    infer_axes,
)
from sunlayer.io.geometry import AxisSpacing, Geometry
from sunlayer.io.limits import build_corruption_error
from sunlayer.io.source import Source

# Cited: the MRC modes of complex integers, RGB bytes and packed 4-bit values.
_UNSUPPORTED_MODES = (3, 16, 101)


def decode(path: Path, lazy: bool) -> Source:
    """Read an MRC file, with or without a map tag and a machine stamp."""
    from mrcfile.utils import data_shape_from_header

    with open_stream(path) as stream:
        fields = _parse_header(path, bytes(read_bytes(path, stream, 1024)))
        header = Header(fields, bytes(read_bytes(path, stream, int(fields.nsymbt))))
        axes, shape = _infer_labels(path, fields, data_shape_from_header(fields))
        data = read_block(path, stream, shape, _get_dtype(fields), lazy)
    contents: tuple[str, ...] = ("the MRC extended header",) if header.extended else ()
    if any(fields.origin.tolist()) or fields.nxstart or fields.nystart or fields.nzstart:
        contents += ("the MRC origin",)
    return Source(data, axes, path, "MRC", _read_geometry(fields), header, header_contents=contents)


def _infer_labels(path: Path, fields: Any, shape: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
    axes = infer_axes(path, fields)
    for recorded in map(dimensions.parse_axes_line, fields.label):
        if (len(recorded), len(shape)) == (3, 2):  # a stack of one image
            shape = (1, *shape)
        if len(recorded) == len(shape):
            axes = recorded
    return axes, shape


def _parse_header(path: Path, raw: bytes) -> Any:
    """Parse the header in the byte order that gives the smaller shape; stamps are unreliable."""
    from mrcfile.dtypes import HEADER_DTYPE

    candidates = [np.rec.array(raw, HEADER_DTYPE.newbyteorder(order))[0] for order in "<>"]
    fields = min(candidates, key=lambda f: prod(abs(int(n)) for n in (f.nx, f.ny, f.nz)))
    if fields.mode in _UNSUPPORTED_MODES:
        raise InputError(f"{path} uses MRC mode {fields.mode}. Convert it to mode 2 (float32).")
    if fields.mode not in MODES or fields.nsymbt < 0:
        raise build_corruption_error(path, "it does not start with an MRC header")
    if fields.ispg in VOLUME_STACKS and (fields.mz < 1 or fields.nz % fields.mz):
        raise build_corruption_error(
            path, f"its {fields.nz} sections are not a multiple of mz={fields.mz}"
        )
    return fields


def _get_dtype(fields: Any) -> np.dtype[Any]:
    stamp, flags = np.frombuffer(fields.extra2, fields.dtype["mode"], count=2, offset=40)
    if fields.mode == 0 and stamp == IMOD_STAMP and not flags & 1:
        return np.dtype(np.uint8)  # IMOD's bytes are unsigned unless bit 0 of its flags is set
    return np.dtype(MODES[fields.mode]).newbyteorder(fields.dtype["mode"].byteorder)


def _read_geometry(fields: Any) -> Geometry:
    steps = {}
    for letter, axis in zip("XYZ", get_axis_order(fields), strict=True):
        name = "xyz"[axis - 1]
        length, intervals = float(fields.cella[name]), int(fields["m" + name])
        if length > 0 and intervals > 0:
            steps[letter] = AxisSpacing(length / intervals, "Å")
    return Geometry(steps)
