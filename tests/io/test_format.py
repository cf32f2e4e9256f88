"""Format registration, lookup and optional dependencies."""

import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sunlayer import extras, io
from sunlayer.errors import InputError
from sunlayer.io import formats
from sunlayer.io.format import Format

OPTIONAL = [("a.nii.gz", "nifti"), ("a.h5", "hdf5"), ("a.zarr", "zarr"), ("a.xlsx", "excel")]
OPTIONAL += [("a.fits", "fits")]
LIBRARIES = {"dask", "distributed", "torch", "pandas", "tifffile", "imagecodecs", "imageio"}
LIBRARIES |= {"mrcfile", "nibabel", "h5py", "zarr", "openpyxl", "astropy", "xarray"}
IMPORTS = """
import os, sys
from pathlib import Path
import numpy as np
from sunlayer import io

data = np.arange(240, dtype="u1").reshape(12, 20)[::-1] * np.uint8(37)
source, layout = io.Source(data, None, Path("in"), "array"), io.resolve_layout(data.shape, "YX")
for name in sys.argv[1:]:
    if not os.fork():
        io.write(name, data, source, layout)
        np.asarray(io.open_input(name, io.ReadOptions(header_rows=0, id_columns=0)).data)
        print(name, *sys.modules, flush=True)
        os._exit(0)
    os.wait()
"""


def test_custom_format_can_be_registered(convert, save_npy, make_values, monkeypatch):
    def decode(path):
        return io.Source(np.fromfile(path, "f4").reshape(-1, 7), "SX", path, "toy")

    def plan(output):
        if output.layout.shape[1:] != (7,):
            raise output.build_shape_error("a toy holds signals of length 7")
        return lambda path, data: data.tofile(path)

    monkeypatch.setattr(
        formats, "FORMATS", (*formats.FORMATS, Format(".toy", r"\.toy", decode, plan))
    )
    reloaded, _ = convert(save_npy(make_values((6, 7))), "a.TOY")
    assert_array_equal(convert(reloaded.path, "b.tif")[0].data, make_values((6, 7)))
    with pytest.raises(InputError, match="already exists"):
        convert(reloaded.path.with_name("b.tif"), "a.TOY")
    with pytest.raises(InputError, match="a toy holds"):
        convert(save_npy(make_values((6, 8))), "b.toy")
    with pytest.raises(InputError, match=r"unknown extension.*\.toy"):
        convert(reloaded.path, "b.xyz")
    reloaded.path.write_bytes(bytes(12))
    with pytest.raises(InputError, match=r"a\.TOY is truncated or damaged"):
        io.read(reloaded.path)


@pytest.mark.parametrize(("name", "extra"), OPTIONAL)
def test_missing_extra_is_reported(convert, save_npy, make_values, monkeypatch, name, extra):
    source = io.read(save_npy(make_values((6, 7))))
    path, package = convert(source.path, name)[0].path, extras.EXTRAS[extra]
    monkeypatch.setitem(sys.modules, package, None)
    command = rf"{name} needs {package}.*pip install {package}.*pip install '\.\[{extra}\]'"
    with pytest.raises(InputError, match=f"Reading .*{command}"):
        io.open_input(path)
    with pytest.raises(InputError, match=f"Writing .*{command}"):
        io.check_output(path, source, io.resolve_layout((6, 7)), overwrite=True)
    if path.is_dir():
        with pytest.raises(InputError, match="store needs zarr"):
            io.open_input(path.rename(path.with_name("store")))
    assert_array_equal(convert(source.path, "b.csv")[0].data.astype("f4"), source.data)


def test_each_extra_installs_its_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for extra, package in extras.EXTRAS.items():
        assert any(line.startswith(package) for line in project["optional-dependencies"][extra])


def test_format_imports_only_its_own_libraries(tmp_path):
    expected = {name: set() for name in ("a.npy", "a.npz", "a.idx", "a.mat")}
    expected |= {name: {extras.EXTRAS[extra]} for name, extra in OPTIONAL}
    expected |= {"a.csv": {"pandas"}, "a.xlsx": {"openpyxl", "pandas"}}
    expected |= {"a.tif": {"tifffile", "imagecodecs"}, "a": {"tifffile", "imagecodecs"}}
    expected |= {"a.png": {"imagecodecs"}, "a.bmp": {"imagecodecs"}, "a.mrc": {"mrcfile"}}
    command = [sys.executable, "-c", IMPORTS, *expected]
    lines = map(str.split, subprocess.check_output(command, text=True, cwd=tmp_path).splitlines())
    assert {name: LIBRARIES & set(loaded) for name, *loaded in lines} == expected
