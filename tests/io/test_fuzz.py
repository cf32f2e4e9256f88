"""Truncated and mutated files are read, or rejected with an `InputError`."""

import random
import struct
import tracemalloc
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
import tifffile

from sunlayer import io
from sunlayer.errors import InputError

DATA = np.random.default_rng(0).uniform(0, 200, (2, 6, 7)).round().astype("f4")
TABLE = "Title\nid,900,902,904,906,908,910,912\n" + "".join(
    f'"s{index}",' + ",".join(map(str, row)) + "\n" for index, row in enumerate(DATA[0] / 8)
)
TEXT_TOKENS = [
    b'"',
    b",",
    b"\n",
    b"\r",
    b";",
    b" ",
    b"#",
    b"-",
    b"1e999",
    b"9" * 11,
    b"null",
    b"[]",
    b"",
]
BINARY_TOKENS = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\0" * 4, b"\0\0\x80\x7f"]
NAMES = ["a.idx", "a.idx.gz", "a.npy", "a.npz", "a.mrc", "a.nii", "a.png", "a.zarr", "a.xlsx"]
NAMES += ["a.csv", "a.dat", "utf16.txt", "imagej.tif", "a.ome.tif", "pages.tif"]
NAMES += ["a.fits"]


def write_sample(path):
    if path.name == "pages.tif":
        tifffile.imwrite(path, DATA, metadata=None, compression="zlib", rowsperstrip=4)
    elif path.suffix in (".csv", ".dat", ".txt"):
        delimiter = {".csv": ",", ".dat": " ", ".txt": "\t"}[path.suffix]
        path.write_text(TABLE.replace(",", delimiter), "utf-16" if delimiter == "\t" else "utf-8")
    else:
        data, axes = (DATA[0], "YX") if path.suffix in (".png", ".xlsx") else (DATA, "ZYX")
        geometry = io.Geometry(dict.fromkeys("YX", io.AxisSpacing(2, "nm")))
        source = io.Source(data, axes, Path("in"), "array", geometry)
        io.write(path, data, source, io.resolve_layout(data.shape, axes))
    return path / "zarr.json" if path.is_dir() else path


def mutate_bytes(content, rng, is_text):
    if rng.random() < 0.15:
        return content[: rng.randrange(len(content))]
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 3])):
        offset = rng.randrange(
            len(content) if is_text else min(len(content), rng.choice([16, 400]))
        )
        new = rng.choice(TEXT_TOKENS if is_text else BINARY_TOKENS)
        content[offset : offset + (rng.randrange(4) if is_text else len(new))] = new
    return bytes(content)


def mutate_archive_member(content, rng, is_text):
    with ZipFile(BytesIO(content)) as old, ZipFile(file := BytesIO(), "w") as new:
        for name in old.namelist():
            is_selected = name.endswith(("sheet1.xml", ".npy"))
            new.writestr(
                name, mutate_bytes(old.read(name), rng, is_text) if is_selected else old.read(name)
            )
    return file.getvalue()


def copy_file(path, output):
    """Read a file and write it again, so that the writer receives its header."""
    source = io.open_input(path)
    if isinstance(source, io.Source) and (np.abs(source.data) < 1e30).all():
        layout = io.resolve_layout(source.data.shape, labels=source.axes)
        io.check_output(output, source, layout, overwrite=True)
        io.write(output, source.data, source, layout)


@pytest.fixture
def memory_limit():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


@pytest.mark.parametrize("name", NAMES)
def test_mutated_files(tmp_path, name, request):
    file, rng, errors = write_sample(tmp_path / name), random.Random(0), []
    content, is_text = file.read_bytes(), file.suffix in (".csv", ".dat", ".json", ".xlsx")
    mutate = mutate_archive_member if file.suffix in (".xlsx", ".npz") else mutate_bytes
    copy_file(tmp_path / name, tmp_path / f"out-{name}")
    if not is_text:
        request.getfixturevalue("memory_limit")
    for _ in range(25 if name in ("a.xlsx", "a.zarr") else 50):
        file.write_bytes(mutate(content, rng, is_text))
        try:
            copy_file(tmp_path / name, tmp_path / f"out-{name}")
        except InputError as error:
            errors.append(str(error))
    assert errors
    assert all(name in message_text for message_text in errors)


def patch_file(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))
    return path


def test_long_npy_header_is_not_allocated(tmp_path, memory_limit):
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\2\0\xff\xff\xff\x7f{}")
    with pytest.raises(InputError, match="truncated"):
        io.read(tmp_path / "a.npy")


def test_tiff_page_cycle_is_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((120, 5, 6), "u1"), metadata=None)
    with tifffile.TiffFile(path, mode="r+") as tif:
        first, end = tif.pages[0].offset, tif.pages.next_page_offset
        tif.filehandle.seek(end)
        tif.filehandle.write(struct.pack("<I", first))
    with pytest.raises(InputError, match="form a loop"):
        io.read(path)


@pytest.mark.parametrize("read", [io.read, io.open_input])
def test_oversized_strip_in_middle_page_is_rejected(tmp_path, read, memory_limit):
    tifffile.imwrite(path := tmp_path / "a.tif", np.ones((5, 6, 7)), compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tif:
        tif.pages[2].tags["StripByteCounts"].overwrite(2**31, dtype="I")
    with pytest.raises(InputError, match="header declares"):
        read(path)


def test_unreadable_sample_format_tag_is_rejected(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DATA[0], metadata=None)
    with pytest.raises(InputError, match="damaged"):
        io.read(patch_file(path, struct.pack("<HH", 339, 3), struct.pack("<HH", 339, 99)))


def test_unwritable_tiff_metadata_is_omitted(convert, tmp_path):
    path = patch_file(write_sample(tmp_path / "imagej.tif"), b"grayscale", b"gr\x80yscale")
    patch_file(path, struct.pack("<HHIH", 296, 3, 1, 1), struct.pack("<HHIH", 296, 3, 1, 99))
    assert convert(path, "out.tif")[0].geometry.steps["X"] == (2, "nm")


@pytest.mark.parametrize(("size", "is_preserved"), [(1e-10, True), (np.inf, False), (1e38, False)])
def test_extreme_steps(tmp_path, size, is_preserved):
    geometry = io.Geometry(dict.fromkeys("YX", io.AxisSpacing(size, "m")))
    source = io.Source(DATA, "ZYX", Path("in"), "array", geometry)
    io.write(tmp_path / "a.tif", DATA, source, io.resolve_layout(DATA.shape, "ZYX"))
    assert io.read(tmp_path / "a.tif").geometry.steps.get("X") == (
        (size, "m") if is_preserved else None
    )


@pytest.mark.parametrize("name", ["a.mrc", "a.nii"])
def test_invalid_axis_labels_are_ignored(convert, save_npy, name):
    path = convert(save_npy(DATA), name, axes="SSX")[0].path
    assert io.read(patch_file(path, b"axes SSX", b"axes S\xffQ")).axes in ("SYX", "XYZ")


def test_corrupt_hdf5_scale_class_is_rejected(tmp_path):
    path = patch_file(write_sample(tmp_path / "a.h5"), b"DIMENSION_SCALE", b"DIMENSION_SCALF")
    with pytest.raises(InputError, match="an invalid dimension scale"):
        io.read(path)


def test_corruption_found_during_copy_is_reported(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = DATA
        file.create_group("other").attrs["zzzz"] = 1
    patch_file(tmp_path / "a.h5", b"zzzz", b"zz\0z")
    content = write_sample(tmp_path / "a.xlsx").read_bytes()
    (tmp_path / "a.xlsx").write_bytes(content.replace(b"docProps/app", b"docProps/APP", 1))
    for name in ("a.h5", "a.xlsx"):
        io.read(tmp_path / name)
        with pytest.raises(InputError, match=f"{name} is truncated or damaged"):
            copy_file(tmp_path / name, tmp_path / f"out-{name}")
