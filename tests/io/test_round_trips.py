"""Properties that apply to every format."""

import gzip
import struct
import tracemalloc
from io import BytesIO

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

LAYOUTS = [
    ((6, 7), "SX"),
    ((6, 7), "YX"),
    ((7, 6), "XS"),
    ((3, 6, 7), "SYX"),
    ((1, 6, 7), "SYX"),
    ((5, 6, 3), "SYX"),
    ((5, 6, 1), "SYX"),
    ((5, 1, 7), "SYX"),
    ((3, 6, 7), "CYX"),
    ((6, 7, 3), "YXC"),
    ((5, 7, 3), "SXC"),
    ((5, 6, 7), "SSX"),
    ((5, 6, 7, 1), "SYXC"),
    ((5, 6, 7, 2), "SYXC"),
    ((5, 6, 7, 4), "SYXC"),
    ((5, 1, 6, 7), "SCYX"),
    ((2, 3, 6, 7), "SZYX"),
    ((2, 3, 6, 7), "TZYX"),
    ((2, 5, 6, 7), "CSYX"),
]


@pytest.mark.parametrize(
    "name",
    ["out.tif", "out.mrc", "out.mrcs.gz", "out.nii", "out.h5", "out.zarr", "out.fits", "out.hspy"],
)
@pytest.mark.parametrize(("shape", "axes"), LAYOUTS)
def test_labelled_formats_preserve_shape_and_layout(
    convert, save_npy, make_values, name, shape, axes
):
    reloaded, notes = convert(save_npy(make_values(shape)), name, axes=axes)
    if name == "out.nii" and "T" in axes:  # NIfTI reserves its fourth axis for time
        assert_array_equal(reloaded.data, make_values(shape).T, strict=True)
        assert (reloaded.axes, notes) == (
            "XYZT",
            [f"The format stores the shape {shape} as {shape[::-1]}."],
        )
        return
    assert_array_equal(reloaded.data, make_values(shape), strict=True)
    assert (
        io.resolve_layout(shape, labels=reloaded.axes).roles == io.resolve_layout(shape, axes).roles
    )
    assert notes == []


@pytest.mark.parametrize(
    "name", ["o.npy", "O.NPY", "o.tiff", "o.ome.tif", "o.idx", "o.idx.gz", "o", "o.npz", "o.nii.gz"]
)
@pytest.mark.parametrize(
    ("stored", "written"), [("u1", "f4"), (">i2", "f4"), ("i8", "f4"), ("f2", "f4"), (">f8", "f8")]
)
def test_output_is_float(convert, save_npy, make_values, name, stored, written):
    result = make_values((3, 6, 7), written) - 1000.25
    reloaded, notes = convert(
        save_npy(np.asfortranarray(make_values((3, 6, 7), stored))), name, result=result
    )
    assert reloaded.data.dtype.name == np.dtype(written).name
    assert_array_equal(reloaded.data, result)
    assert notes == []


@pytest.mark.parametrize(
    "name", ["o.npy", "o.tif", "o.ome.tif", "o.mrc", "o", "o.nii", "o.h5", "o.zarr", "o.npz"]
)
def test_complex_values_are_preserved(convert, save_npy, make_values, name):
    data = make_values((3, 6, 7)) * np.complex64(1 + 2j)
    assert_array_equal(convert(save_npy(data), name)[0].data, data, strict=True)


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "message"),
    [
        ("o.idx", (3, 6, 7), "c8", "complex"),
        ("o.png", (6, 7), "c8", "complex"),
        ("o.png", (3, 6, 7), "u1", "one two-dimensional image, and this is 3 samples"),
        ("o.jpg", (1, 6, 7, 4), "u1", "1 or 3 channels"),
        ("o.mrc", (9,), "f4", "two to four axes"),
        ("o.mrc", (2, 2, 5, 6, 7), "f4", "two to four axes"),
        ("o.ome.tif", (6, 7), "f4", "YX images"),
        ("o.ome.zarr", (6, 7), "f4", "YX images"),
        ("o.xyz", (6, 7), "f4", "unknown extension"),
    ],
)
def test_unsupported_shape_or_dtype_is_rejected(
    save_npy, make_values, tmp_path, name, shape, dtype, message
):
    source = io.read(save_npy(make_values(shape, dtype)))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        io.check_output(tmp_path / name, source, io.resolve_layout(shape), overwrite=False)


@pytest.mark.parametrize(
    "name",
    [
        "a.npy",
        "a.idx",
        "a.idx.gz",
        "a.mrc",
        "a.map.gz",
        "a.tif",
        "a.png",
        "a.jpg",
        "a.bmp",
        "a.nii",
        "a.nii.gz",
        "a.npz",
        "a.h5",
        "a.mat",
        "a.hspy",
    ],
)
def test_truncated_and_empty_files_are_rejected(convert, save_npy, make_values, name):
    path = convert(save_npy(make_values((40, 40), "u1")), name, axes="YX")[0].path
    content = path.read_bytes()
    truncated_path = path.with_name("cut-" + name)
    for size in [0, 1, 3, 9, 30, *range(100, len(content) - 20, len(content) // 7)]:
        truncated_path.write_bytes(content[:size])
        with pytest.raises(InputError, match=f"{name} is {'truncated' if size else 'empty'}"):
            io.read(truncated_path)


def build_oversized_file(name, length):
    """Return a tiny file whose header declares `length` x `length` bytes."""
    file = BytesIO()
    if name == "a.npy":
        header = {"descr": "|u1", "fortran_order": False, "shape": (length, length)}
        np.lib.format.write_array_header_1_0(file, header)
    elif name.startswith("a.idx"):
        file.write(struct.pack(">HBBII", 0, 8, 2, length, length))
    elif name.startswith("a.mrc"):
        file.write(struct.pack("<4i", length, length, 1, 0).ljust(1024, b"\0"))
    elif name == "a.png":
        file.write(imagecodecs.png_encode(np.zeros((4, 4), "u1")))
        file.seek(16)
        file.write(struct.pack(">II", length, length))
    else:
        compression = "zlib" if "zlib" in name else None
        tifffile.imwrite(file, np.zeros((4, 4), "u1"), metadata=None, compression=compression)
        file.seek(0)
        with tifffile.TiffFile(file) as tif:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tif.pages[0].tags[tag].overwrite(length)
    return gzip.compress(file.getvalue()) if name.endswith(".gz") else file.getvalue()


@pytest.mark.parametrize(("length", "message"), [(40_000, "truncated"), (50_000, "2,147,483,648")])
@pytest.mark.parametrize(
    "name", ["a.npy", "a.idx", "a.idx.gz", "a.mrc", "a.mrc.gz", "a.png", "a.tif", "zlib.tif"]
)
def test_oversized_header_is_rejected_before_allocation(tmp_path, name, length, message):
    (tmp_path / name).write_bytes(build_oversized_file(name, length))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            io.read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_missing_and_unknown_inputs(tmp_path):
    with pytest.raises(InputError, match=r"a\.xyz: it does not exist"):
        io.read(tmp_path / "a.xyz")
    (tmp_path / "a.xyz").write_text("1")
    with pytest.raises(InputError, match=r"unknown extension.*\.tif"):
        io.read(tmp_path / "a.xyz")


@pytest.mark.parametrize("name", ["out.tif", "out"])
@pytest.mark.parametrize("shape", [(1, 9), (3, 4), (9, 1)])
def test_signals_round_trip_through_tiff(convert, save_npy, make_values, name, shape):
    reloaded, _ = convert(save_npy(make_values(shape)), name)
    assert_array_equal(reloaded.data, make_values(shape), strict=True)
    assert reloaded.axes == "SX"
