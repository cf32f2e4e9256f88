"""MATLAB files: versions 4 to 7 through SciPy, and 7.3 as HDF5. Axes are in MATLAB's order."""

from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io import limits
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import LazyArray, TransposedArray
from sunlayer.io.format import BlockWriter, Format
from sunlayer.io.formats import hdf5
from sunlayer.io.output import Output
from sunlayer.io.selection import select_array
from sunlayer.io.source import ReadOptions, Source

# Cited: the MAT-file format; its header size, and the variable size limit before version 7.3.
_FILE_HEADER_BYTES = 128
_MAX_VARIABLE_BYTES = 2**31


@dataclass(frozen=True)
class _Header:
    path: Path
    name: str = ""
    hdf5_source: Source | None = None  # in version 7.3, whose axes are stored reversed


def _decode(path: Path, dataset: str | None, lazy: bool) -> Source:
    from scipy.io import loadmat, matlab, whosmat

    data: Array | LazyArray
    if matlab.matfile_version(path)[0] == 2:
        inner = hdf5.FORMAT.read(path, ReadOptions(dataset), lazy=True)
        assert isinstance(inner, Source)
        assert isinstance(inner.data, LazyArray)
        data = TransposedArray(path, inner.data.shape[::-1], inner.data.dtype, inner.data)
        header = _Header(path.absolute(), hdf5_source=inner)
        return Source(data, None, path, "MATLAB 7.3", header=header, notes=inner.notes)
    variables = whosmat(path)
    shapes = {
        n: shape
        for n, shape, matlab_class in variables
        if matlab_class in ("double", "single") or "int" in matlab_class
    }
    name, notes = select_array(path, shapes, dataset)
    limits.check_shape(path, shapes[name])
    limits.check_declared_size(path, prod(shapes[name]), path.stat().st_size * limits.DEFLATE_RATIO)
    stored = loadmat(path, variable_names=[name])[name]
    matlab_class = next(matlab_class for variable, _, matlab_class in variables if variable == name)
    data = (
        stored if np.iscomplexobj(stored) else stored.astype(matlab_class, copy=False)
    )  # often narrowed
    contents = ("the other variables of the MATLAB file",) if len(variables) > 1 else ()
    header = _Header(path.absolute(), name)
    return Source(data, None, path, "MATLAB", header=header, notes=notes, header_contents=contents)


def _plan(output: Output) -> BlockWriter:
    header = output.source.header if isinstance(output.source.header, _Header) else None
    output.report_omitted_labels()
    if header and header.hdf5_source:
        write_hdf5 = hdf5.writing.plan(replace(output, source=header.hdf5_source))
        order = range(len(output.axes))[::-1]
        return lambda path, blocks: write_hdf5(path, blocks.transpose(order))
    if prod(output.layout.shape) * output.dtype.itemsize >= _MAX_VARIABLE_BYTES:
        raise output.build_format_error("a variable of version 7 holds under 2 GiB", ".h5")
    output.report_shape_change((*output.layout.shape, 1)[: max(2, len(output.axes))])

    def write(path: Path, blocks: Blocks) -> None:
        from scipy.io import loadmat, matlab, savemat

        with path.open("wb") as file:
            savemat(file, {header.name if header else "data": blocks.assemble()}, oned_as="column")
            if header is None:
                return
            with header.path.open("rb") as source_file:
                # The other variables are copied as bytes if possible, since SciPy cannot write all.
                if source_file.read(_FILE_HEADER_BYTES).endswith(b"\1IM"):
                    for name, part in matlab.varmats_from_mat(source_file):
                        if name != header.name:
                            file.write(part.getvalue()[_FILE_HEADER_BYTES:])
                else:
                    others = loadmat(source_file)
                    savemat(
                        file, {k: v for k, v in others.items() if k != header.name and k[0] != "_"}
                    )

    return write


FORMAT = Format(".mat", r"\.mat", _decode, _plan, ("dataset",), large=True, header_type=_Header)
