import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.h5"


@pytest.mark.parametrize("options", [{}, {"libver": "latest", "userblock_size": 512}])
def test_other_file_contents_are_preserved(convert, check_lazy, make_values, path, options):
    stored = make_values((5, 6, 7), ">i2")
    with h5py.File(path, "w", **options) as file:
        data = file.create_dataset("entry/raw", data=stored, chunks=(2, 4, 4), compression="gzip")
        data.attrs.update(scale_factor=0.5, add_offset=10, title="<b>", kv=np.uint8([1, 2]))
        data.attrs["fixed"], data.attrs["nothing"] = np.bytes_("abc"), h5py.Empty("f4")
        file["entry/x"] = np.arange(7) * 0.25
        file["entry/x"].attrs["units"] = "nm"
        file["entry/x"].make_scale()
        data.dims[2].attach_scale(file["entry/x"])
        data.dims[0].label, data.dims[1].label = "time", "y"
        file["same"], file["soft"] = data, h5py.SoftLink("/entry/raw")
        file["far"] = h5py.ExternalLink("elsewhere.h5", "/data")
        file["references"] = np.array([data.ref, file["entry/x"].ref], h5py.ref_dtype)
        file.attrs.update(signal=data.ref, operator="A. N. Other")
    expected = (stored * 0.5 + 10).astype("f4")
    for name in (None, "same", "/soft"):
        check_lazy(path, expected, io.ReadOptions(name))
    reloaded, _ = convert(path, path.name, result=expected + 1, overwrite=True)
    assert (reloaded.axes, reloaded.geometry.steps) == ("TYX", {"X": (0.25, "nm")})
    with h5py.File(path) as file:
        data = file["entry/raw"]
        assert_array_equal(data, expected + 1, strict=True)
        assert {key for key in data.attrs if key.islower()} == {"title", "kv", "fixed", "nothing"}
        assert_array_equal(data.attrs["kv"], np.uint8([1, 2]), strict=True)
        assert file["same"] == file["soft"] == file[file.attrs["signal"]] == data
        assert [file[each] for each in file["references"]] == [data, file["entry/x"]]
        assert (data.dims[0].label, data.dims[2][0]) == ("time", file["entry/x"])
        assert file.get("far", getlink=True).filename == "elsewhere.h5"
        assert file.attrs["operator"] == "A. N. Other"


def test_fill_value_is_read_as_nan(path):
    with h5py.File(path, "w") as file:
        file["a"] = np.int16([[1, -999, 3]])
        file["a"].attrs["_FillValue"] = np.int16([-999])
    assert_array_equal(io.read(path).data, [[1, np.nan, 3]])


def test_geometry_round_trips_with_tiff(convert, make_values, tmp_path):
    metadata = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite(
        tmp_path / "in.tif",
        make_values((5, 6, 7)),
        imagej=True,
        resolution=(4, 2),
        metadata=metadata,
    )
    reloaded, _ = convert(tmp_path / "in.tif", "out.h5")
    with h5py.File(reloaded.path) as file:
        assert [axis.label for axis in file["data"].dims] == ["z", "y", "x"]
        assert_allclose(file["data"].dims[0][0], np.arange(5) * 2.5)
    steps = {"X": (0.25, "µm"), "Y": (0.5, "µm"), "Z": (2.5, "µm")}
    assert convert(reloaded.path, "back.ome.tif")[0].geometry.steps == steps


def test_fiji_element_size_is_read(make_values, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=make_values((5, 6, 7))).attrs["element_size_um"] = [3, 2, 1]
    assert io.read(path).geometry.steps == {"Z": (3, "µm"), "Y": (2, "µm"), "X": (1, "µm")}


def test_axes_option_is_recorded(convert, save_npy, make_values):
    first, _ = convert(save_npy(make_values((5, 6, 7))), "first.h5")
    assert convert(first.path, "second.h5", axes="SSX")[0].axes == "SSX"


def test_external_links_are_not_followed(make_values, path, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["a"] = make_values((5, 6))
    with h5py.File(path, "w") as file:
        file["a"] = h5py.ExternalLink("other.h5", "/a")
    with pytest.raises(InputError, match=r"only links to other files, such as other\.h5"):
        io.read(path, io.ReadOptions("a"))


def test_virtual_dataset_requires_source_files(convert, make_values, path, tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["a"] = make_values((5, 6))
    layout = h5py.VirtualLayout((5, 6), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "a", (5, 6))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("a", layout)
    assert_array_equal(convert(path, "out.h5")[0].data, make_values((5, 6)))
    (tmp_path / "part.h5").unlink()
    with pytest.raises(InputError, match=r"part\.h5: it does not exist"):
        io.read(path)


def test_new_nexus_output_and_classic_netcdf_are_rejected(convert, save_npy, make_values, tmp_path):
    with pytest.raises(InputError, match=r"out\.nxs cannot hold.*HDF5 input"):
        convert(save_npy(make_values((5, 6))), "out.nxs")
    (tmp_path / "in.nc").write_bytes(b"CDF\1" + bytes(28))
    with pytest.raises(InputError, match="classic netCDF"):
        io.read(tmp_path / "in.nc")


def test_virtual_dataset_requires_source_datasets(tmp_path):
    layout = h5py.VirtualLayout((4, 5), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "frames", (4, 5))
    with h5py.File(tmp_path / "in.h5", "w") as file, h5py.File(tmp_path / "part.h5", "w") as part:
        file.create_virtual_dataset("data", layout)
        part["renamed"] = np.ones((4, 5), "f4")
    with pytest.raises(InputError, match=r"needs the dataset frames of .*part\.h5"):
        io.read(tmp_path / "in.h5")
