"""32- and 64-bit integers whose offset exceeds the precision of float32."""

from dataclasses import replace
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

INTEGERS = 10**9 + np.arange(60).reshape(6, 10)
RESULT = INTEGERS + 0.25
NAMES = ["o.npy", "o.npz", "o.tif", "o.ome.tif", "o.nii", "o.idx", "o.h5", "o.zarr", "o.ome.zarr"]
NAMES += ["o.csv", "o.xlsx", "directory"]
NO_LABELS = io.ReadOptions(header_rows=0, id_columns=0)


def write_result(path, result, source_dtype="i4", **fields):
    source = io.Source(INTEGERS.astype(source_dtype), "YX", Path("in"), "array", **fields)
    return io.write(path, result, source, io.resolve_layout(INTEGERS.shape, "YX"))


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_float64_result_is_stored_exactly(tmp_path, make_deferred, name, is_deferred):
    result = replace(make_deferred(RESULT, (4, 4)), dtype=np.float64) if is_deferred else RESULT
    write_result(tmp_path / name, result)
    expected = RESULT.astype(">f8" if name == "o.idx" else "f8")  # IDX is big-endian
    assert_array_equal(io.read(tmp_path / name, NO_LABELS).data.squeeze(), expected, strict=True)


@pytest.mark.parametrize("name", ["o.tif", "directory"])
def test_calibrated_tiff_stores_float64(tmp_path, name):
    geometry = io.Geometry({"Y": io.AxisSpacing(2, "um"), "X": io.AxisSpacing(2, "um")})
    write_result(tmp_path / name, RESULT, geometry=geometry)
    assert_array_equal(io.read(tmp_path / name).data.squeeze(), RESULT, strict=True)


@pytest.mark.parametrize(
    ("source_dtype", "result_dtype", "expected"),
    [
        ("u4", "f8", "f8"),
        (">i8", ">f8", "f8"),
        ("i8", "f4", "f4"),
        ("i2", "f8", "f4"),
        ("f4", "f8", "f4"),
        ("f8", "f4", "f8"),
    ],
)
def test_output_dtype(tmp_path, source_dtype, result_dtype, expected):
    write_result(tmp_path / "o.npy", RESULT.astype(result_dtype), source_dtype)
    assert np.load(tmp_path / "o.npy").dtype == expected


def test_deferred_dtype_defaults_to_float32(tmp_path, make_deferred):
    write_result(tmp_path / "o.npy", make_deferred(RESULT, (4, 4)))
    assert np.load(tmp_path / "o.npy").dtype == np.float32


@pytest.mark.parametrize("name", ["o.tif", "directory"])
def test_album_dtype_is_selected_per_member(tmp_path, make_deferred, name):
    results = [RESULT, RESULT[:5].astype("f4"), np.stack([RESULT] * 5), RESULT[:3]]
    (tmp_path / "in").mkdir()
    for index, result in enumerate(results):
        tifffile.imwrite(tmp_path / f"in/{index}.tif", result.astype("i4"))
    deferred = replace(make_deferred(results[-1], (2, 4)), dtype=np.float64)
    io.write_album(tmp_path / name, iter([*results[:-1], deferred]), io.open_input(tmp_path / "in"))
    for source, expected in zip(io.open_input(tmp_path / name).sources, results, strict=True):
        assert_array_equal(source.data, expected, strict=True)


def test_mrc_reports_rounding_error(tmp_path):
    notes = write_result(tmp_path / "o.mrc", RESULT)
    assert any("float32, with a rounding error of up to 32." in note for note in notes)
    assert np.abs(io.read(tmp_path / "o.mrc").data - RESULT).max() <= 32


@pytest.mark.parametrize("name", ["o.png", "o-idx2-ubyte"])
def test_narrow_integer_formats_are_rejected(tmp_path, name):
    with pytest.raises(InputError, match="only integers"):
        write_result(tmp_path / name, RESULT)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (INTEGERS.astype("i4"), {"_FillValue": -1}, INTEGERS * 1.0),
        (INTEGERS, {"scale_factor": 0.5}, INTEGERS * 0.5),
        ((INTEGERS - 10**9).astype("i2"), {"add_offset": 10**9}, INTEGERS * 1.0),
    ],
)
def test_unpacking_preserves_precision(tmp_path, check_lazy, stored, attributes, expected):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("data", data=stored).attrs.update(attributes)
    check_lazy(tmp_path / "in.h5", expected)


def test_nifti_scaling_preserves_precision(tmp_path):
    image = nib.Nifti1Image(INTEGERS.astype("i4"), np.eye(4))
    image.header.set_slope_inter(0.5, 3)
    nib.save(image, tmp_path / "in.nii")
    assert_array_equal(io.read(tmp_path / "in.nii").data, INTEGERS * 0.5 + 3, strict=True)


def test_table_reader_preserves_precision(tmp_path):
    np.savetxt(tmp_path / "in.csv", INTEGERS, "%d", ",")
    assert_array_equal(io.read(tmp_path / "in.csv", NO_LABELS).data, INTEGERS)
