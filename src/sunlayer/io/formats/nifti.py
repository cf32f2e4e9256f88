"""Single-file NIfTI-1 and NIfTI-2, plain or gzipped, in nibabel's order of axes.

nibabel interprets the header. The data goes through `streams`, which validates the
declared size before it allocates.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Self

import numpy as np

from sunlayer.errors import InputError
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.chunked.streams import open_stream, read_block, read_bytes, write_block
from sunlayer.io.dimensions import AXES_PREFIX, parse_axes_line
from sunlayer.io.format import BlockWriter, Format
from sunlayer.io.geometry import AxisSpacing, Geometry
from sunlayer.io.limits import build_corruption_error
from sunlayer.io.output import Output
from sunlayer.io.source import Source

_AXES = "XYZTCCC"
# Cited: the codes and bit masks of `xyzt_units` in nifti1.h.
_UNITS = {1: "m", 2: "mm", 3: "µm", 8: "s", 16: "ms", 24: "µs"}
_SPACE_BITS, _TIME_BITS = 0x07, 0x38
# Limit: the size of the header extensions, which are held in memory.
_MAX_EXTENSION_BYTES = 2**28


# Tuned: spacings under this many millimetres are written in micrometres, for readability.
_MIN_MILLIMETER_SPACING = 0.01


@dataclass(frozen=True)
class _Header:
    fields: Any  # nibabel's header
    extensions: bytes = bytes(4)  # everything between the header and the data

    def strip_values(self) -> Self:
        """Return the header for a map: no display range, statistical intent or extensions."""
        fields = self.fields.copy()
        fields["cal_min"] = fields["cal_max"] = 0
        fields.set_intent("none")
        return type(self)(fields)


def _decode(path: Path, lazy: bool) -> Source:
    with open_stream(path) as stream:
        header = _read_header(path, stream)
        fields, dtype = header.fields, header.fields.get_data_dtype()
        if dtype.kind not in "iufc":
            raise InputError(
                f"{path} holds {fields.get_value_label('datatype')} values. "
                "Convert it to a type with one number per voxel."
            )
        data = read_block(path, stream, tuple(map(int, fields.get_data_shape())), dtype, lazy, "F")
    slope, intercept = fields.get_slope_inter()
    packing, steps = Packing(dtype, slope or 1, intercept or 0), {}
    axes = parse_axes_line(fields["descrip"].item())
    axes = axes if len(axes) == data.ndim else _AXES[: data.ndim]
    for axis, zoom in zip(axes, map(abs, map(float, fields["pixdim"][1:])), strict=False):
        code = int(fields["xyzt_units"]) & (_TIME_BITS if axis == "T" else _SPACE_BITS)
        if code in _UNITS or (zoom != 1 and axis != "T"):
            steps[axis] = AxisSpacing(zoom, _UNITS.get(code, ""))
    name = f"NIfTI-{fields.single_magic.decode()[-1]}"
    return Source(
        data=packing.unpack(data),
        axes=axes,
        path=path,
        format=name,
        geometry=Geometry(steps),
        header=header,
        header_contents=("the NIfTI header, with the orientation and origin",),
        packing=packing,
    )


def _read_header(path: Path, stream: BufferedIOBase) -> _Header:
    from nibabel import Nifti1Header, Nifti2Header

    start = bytes(read_bytes(path, stream, 4))  # the header's size, in the file's byte order
    for header_class in (Nifti1Header, Nifti2Header):
        for order in "<>":
            if start == np.array(header_class.sizeof_hdr, order + "i4").tobytes():
                block = start + read_bytes(path, stream, header_class.sizeof_hdr - 4)
                fields: Any = header_class(block, order, check=False)
                size = (
                    max(fields.get_data_offset(), fields.single_vox_offset)
                    - header_class.sizeof_hdr
                )
                is_valid = fields["magic"] == fields.single_magic and 0 < fields["dim"][0] <= 7
                if is_valid and size <= _MAX_EXTENSION_BYTES:
                    return _Header(fields, bytes(read_bytes(path, stream, size)))
    raise build_corruption_error(
        path, "it does not start with the header of a single-file NIfTI image"
    )


def _plan(output: Output) -> BlockWriter:
    header, axes, shape = output.source.header, output.axes, output.layout.shape
    order = list(range(len(axes)))
    # The first three axes are reserved for space, and the fourth for time.
    needs_reordering = "T" in axes or (output.source.axes and ("C" in axes or len(axes) > 3))
    if not isinstance(header, _Header) and needs_reordering and {"X", "Y"} <= set(axes):
        order, axes, shape = output.sort_axes("XYZTSC")
        for index, letter, accepted in ((2, "Z", "Z"), (3, "T", "TS")):
            if len(axes) > index and axes[index] not in accepted:
                axes, shape = (
                    axes[:index] + letter + axes[index:],
                    (*shape[:index], 1, *shape[index:]),
                )
    if len(shape) > len(_AXES):
        raise output.build_shape_error(f"NIfTI holds at most {len(_AXES)} axes")
    output.report_shape_change(shape)
    if not isinstance(header, _Header):
        header = _Header(_build_fields(shape, axes, output.source.geometry.steps))
    fields, packing = header.fields.copy(), output.packing or Packing(output.dtype)
    if fields.get_data_shape() != shape:  # the result lacks an axis of the input
        fields.set_data_shape(shape)
        fields["descrip"] = b"" if _AXES.startswith(axes) else AXES_PREFIX + axes.encode()
    extensions = header.extensions + bytes(-(fields.sizeof_hdr + len(header.extensions)) % 16)
    fields.set_data_dtype(output.dtype)
    fields.set_slope_inter(packing.slope, packing.intercept)
    fields.set_data_offset(fields.sizeof_hdr + len(extensions))

    def write(path: Path, blocks: Blocks) -> None:
        blocks = blocks.astype(fields.get_data_dtype()).transpose(order[::-1])
        write_block(path, lambda: fields.binaryblock + extensions, blocks)

    return write


def _build_fields(shape: tuple[int, ...], axes: str, steps: Mapping[str, AxisSpacing]) -> Any:
    from nibabel import Nifti1Header, Nifti2Header

    fields = Nifti1Header() if max(shape) < 2**15 else Nifti2Header()
    fields.set_data_shape(shape)
    if not _AXES.startswith(axes):
        fields["descrip"] = AXES_PREFIX + axes.encode()
    lengths = [steps[axis].convert_to("mm") for axis in "XYZ" if axis in axes and axis in steps]
    known = [length for length in lengths if length]
    units = dict.fromkeys(
        "XYZ", ("µm" if min(known) < _MIN_MILLIMETER_SPACING else "mm") if known else ""
    )
    units["T"] = "s" if "T" in axes and "T" in steps and steps["T"].symbol else ""
    fields["xyzt_units"] = sum(code for code, unit in _UNITS.items() if unit in units.values())
    zooms = [1.0] * max(3, len(axes))
    for index, axis in enumerate(axes):
        if step := steps.get(axis):
            zooms[index] = (units[axis] and step.convert_to(units[axis])) or step.value
    # Each of the first three axes points along the direction that it is named after, if any.
    unused = (direction for direction in "XYZ" if direction not in axes[:3])
    affine = np.diag([0.0, 0, 0, 1])
    for index, axis in enumerate(axes[:3].ljust(3)):
        affine["XYZ".index(axis if axis in "XYZ" else next(unused)), index] = zooms[index]
    fields.set_qform(affine, "aligned")
    fields.set_sform(affine, "aligned")
    fields.set_zooms(zooms[: len(axes)])
    return fields


FORMAT = Format(
    extensions=".nii",
    pattern=r"\.nii(\.gz)?",
    decode=_decode,
    plan=_plan,
    large=True,
    extra="nifti",
    header_type=_Header,
    stores=("steps", "interval"),
)
