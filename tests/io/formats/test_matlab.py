"""MATLAB files, checked by SciPy and h5py, also on files that MATLAB wrote for SciPy's tests."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from sunlayer import io

SAMPLES = Path(scipy.io.matlab.__file__).parent / "tests/data"


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("test3dmatrix_7.4_GLNX86", "test3dmatrix"),
        ("test3dmatrix_6.1_SOL2", "test3dmatrix"),
        ("testmulti_4.2c_SOL2", "a"),
        ("testmulti_7.4_GLNX86", "a"),
    ],
)
def test_files_written_by_matlab(tmp_path, name, variable):
    expected = scipy.io.loadmat(SAMPLES / f"{name}.mat", mat_dtype=True)
    source = io.read(SAMPLES / f"{name}.mat", io.ReadOptions(variable))
    assert_array_equal(source.data, expected[variable].astype(float), strict=True)
    io.write(tmp_path / "o.mat", source.data + 0.5, source, io.resolve_layout(source.data.shape))
    written = scipy.io.loadmat(tmp_path / "o.mat")
    for key in (key for key in expected if not key.startswith("_")):
        assert_array_equal(written[key], expected[key] + 0.5 * (key == variable))


def test_structures_and_text_are_preserved(convert, make_values, tmp_path):
    variables = {
        "settings": {"gain": 2, "name": "é"},
        "cube": make_values((5, 6, 7), "u2"),
        "note": "hi",
    }
    scipy.io.savemat(tmp_path / "in.mat", variables, do_compression=True)
    reloaded, _ = convert(tmp_path / "in.mat", "out.mat", result=make_values((5, 6, 7)))
    written = scipy.io.loadmat(reloaded.path, simplify_cells=True)
    assert (written["settings"], written["note"]) == (variables["settings"], "hi")
    assert_array_equal(written["cube"], make_values((5, 6, 7)), strict=True)


def test_version_7_3_uses_matlab_axis_order(convert, check_lazy, make_values, tmp_path):
    path, data = tmp_path / "in.mat", make_values((5, 6, 7), "u2")
    path.write_bytes((SAMPLES / "testhdf5_7.4_GLNX86.mat").read_bytes())
    assert io.read(path).data.shape == (1, 9)  # as in its version 5 equivalent
    with h5py.File(path, "r+") as file:
        file.create_dataset("cube", data=data.T).attrs["MATLAB_class"] = np.bytes_("uint16")
    check_lazy(path, data)
    reloaded, _ = convert(path, "out.mat", result=data + np.float32(0.5))
    assert scipy.io.matlab.matfile_version(reloaded.path) == (2, 0)
    with h5py.File(reloaded.path) as file:
        assert_array_equal(file["cube"], data.T + 0.5)
        assert (file["cube"].attrs["MATLAB_class"], "testdouble" in file) == (b"single", True)
