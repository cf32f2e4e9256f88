"""Write valid MRC2014 files."""

import struct
from dataclasses import dataclass
from math import inf, prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.streams import write_block
from sunlayer.io.dimensions import AXES_PREFIX
from sunlayer.io.format import BlockWriter
from sunlayer.io.formats.mrc.header import (
    IMOD_STAMP,
    MODES,
    STACK,
    VOLUME,
    VOLUME_STACKS,
    Header,
    get_axis_order,
    has_stack_name,
    infer_axes,
)
from sunlayer.io.output import Output

_EXTENDED_TYPES = (b"CCP4", b"MRCO", b"SERI", b"AGAR", b"FEI1", b"FEI2", b"HDF5")
# Cited: MRC2014's dmin, dmax and dmean for undetermined statistics, used for complex values.
_UNDETERMINED = (0, -1, -2)


def plan(output: Output) -> BlockWriter:
    """Return the writer of an MRC file that keeps the input's header."""
    order, axes, shape = list(range(len(output.axes))), output.axes, output.layout.shape
    if output.source.axes and {"X", "Y"} <= set(axes):  # columns are X, rows Y and sections Z
        order, axes, shape = output.sort_axes("STCZYX")
    output.report_shape_change(shape)
    if not 2 <= len(shape) <= 4:
        raise output.build_shape_error("MRC holds two to four axes")
    if max(prod(shape[:-2]), *shape) >= 2**31:
        raise output.build_shape_error("MRC holds fewer than 2**31 sections, rows and columns")
    code = {"f8": "f4", "c16": "c8"}.get(output.dtype.str[1:], output.dtype.str[1:])
    if code not in ("u1", *MODES.values()):
        raise output.build_format_error(f"MRC has no type {output.dtype.name}")
    mode, dtype = {name: n for n, name in MODES.items()}.get(code, 0), np.dtype("<" + code)

    def write(path: Path, blocks: Blocks) -> None:
        fields, extended = _copy_header(output)
        _set_shape(fields, output, axes, shape)
        _set_labels(fields, output.path, axes)
        fields.mode, fields.nsymbt, fields.nversion = mode, len(extended), 20141
        fields.map, fields.machst = b"MAP ", (0x44, 0x44, 0, 0)
        if mode == 0:  # IMOD's flag says whether bytes are signed
            extra = bytes(fields.extra2)
            fields.extra2 = extra[:40] + struct.pack("<ii", IMOD_STAMP, code == "i1") + extra[48:]
        stats = _RunningStatistics()

        def build_header() -> bytes:
            fields.rms = sqrt(stats.squared_deviation_sum / max(stats.element_count, 1))
            summary = (stats.minimum, stats.maximum, stats.mean.real)
            fields.dmin, fields.dmax, fields.dmean = _UNDETERMINED if mode == 4 else summary
            return fields.tobytes() + extended

        write_block(path, build_header, blocks.transpose(order).astype(dtype).map(stats.add, dtype))
        if dtype.itemsize < output.dtype.itemsize:
            note = f"MRC has no {output.dtype}, so the values were stored as {dtype.name}"
            if mode == 2:
                max_error = np.spacing(np.float32(max(-stats.minimum, stats.maximum))) / 2
                note += f", with a rounding error of up to {max_error:.3g}"
            output.notes.add(f"{note}. A .tif or .npy file stores them exactly.")

    return write


@dataclass
class _RunningStatistics:
    """The range, mean and summed squared deviation, by Chan et al.'s pairwise update."""

    element_count: int = 0
    minimum: float = inf
    maximum: float = -inf
    mean: complex = 0
    squared_deviation_sum: float = 0

    def add(self, block: Array) -> Array:
        """Accumulate the statistics of a block without its NaN, and return it."""
        for _, part in Blocks.from_array(block).items:  # in parts, to bound the float64 copy
            values = part.astype(np.result_type(part, np.float64))
            if (is_nan := np.isnan(values)).all():
                continue
            values = values[~is_nan] if is_nan.any() else values
            mean_difference, weight = (
                values.mean() - self.mean,
                values.size / (self.element_count + values.size),
            )
            self.squared_deviation_sum += (
                values.size * values.var() + abs(mean_difference) ** 2 * self.element_count * weight
            )
            self.mean += mean_difference * weight
            self.element_count += values.size
            self.minimum = min(self.minimum, values.real.min())
            self.maximum = max(self.maximum, values.real.max())
        return block


def _copy_header(output: Output) -> tuple[Any, bytes]:
    """Return the input's header and extended header where they are valid, or a blank one."""
    from mrcfile.dtypes import HEADER_DTYPE

    fields = np.zeros(1, HEADER_DTYPE.newbyteorder("<")).view(np.recarray)[0]
    fields.cellb = (90, 90, 90)
    header, extended = output.source.header, b""
    if isinstance(header, Header):
        swapped = header.fields.dtype["mode"] != fields.dtype["mode"]
        for name in fields.dtype.names:
            if not (swapped and name.startswith("extra")):
                fields[name] = header.fields[name]
        if fields.exttyp in _EXTENDED_TYPES and (not swapped or fields.exttyp == b"CCP4"):
            extended = header.extended
        elif header.extended:
            output.notes.add("The extended header was omitted: unknown type or byte order.")
    fields.mapc, fields.mapr, fields.maps = get_axis_order(fields)
    return fields, extended


def _set_shape(fields: Any, output: Output, axes: str, shape: tuple[int, ...]) -> None:
    """Set the dimensions, the space group and the cell, keeping the voxel size."""
    was_stack = fields.ispg == STACK
    fields.nx, fields.ny, fields.nz = shape[-1], shape[-2], prod(shape[:-2])
    depth = shape[-3] if len(shape) > 2 else 1
    if len(shape) == 4:
        fields.ispg = fields.ispg if fields.ispg in VOLUME_STACKS else VOLUME_STACKS[0]
    elif len(shape) == 2 or axes[0] != "Z" or has_stack_name(output.path):
        fields.ispg, depth = STACK, 1
    else:
        fields.ispg = max(fields.ispg, VOLUME)
    steps = output.source.geometry.steps
    letters = (axes[-1], axes[-2], axes[-3:-2].replace("S", "Z") or "Z")
    for letter, axis, length in zip(
        letters, get_axis_order(fields), (*shape[:-3:-1], depth), strict=True
    ):
        name = "xyz"[axis - 1]
        unset = fields["m" + name] < 1 or not fields.cella[name] >= 0
        if unset or (letter == "Z" and was_stack and fields.ispg != STACK):
            fields["m" + name] = length
            fields.cella[name] = length * (
                (steps[letter].convert_to("Å") or 0) if letter in steps else 0
            )


def _set_labels(fields: Any, path: Path, axes: str) -> None:
    labels = [text for text in fields.label if text.strip() and not text.startswith(AXES_PREFIX)]
    axes = "SYX" if axes == "ZYX" and has_stack_name(path) else axes
    if axes != infer_axes(path, fields):
        labels = [*labels[:9], AXES_PREFIX + axes.encode()]
    fields.nlabl, fields.label = len(labels), labels + [b""] * (10 - len(labels))
