"""CF, netCDF and NeXus conventions, checked by netCDF4, xarray and h5py."""

import json
import warnings
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

with warnings.catch_warnings(action="ignore"):  # its wheel was built against an older NumPy
    import netCDF4

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
SHAPE = (6, 8, 9)


def write_netcdf(path, dtype, stored, time_length=6, fill_value=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in (("time", time_length), ("y", 8), ("x", 9)):
            file.createDimension(name, length)
        variable = file.createVariable("v", dtype, ("time", "y", "x"), fill_value=fill_value)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[: len(stored)] = stored
    return path


def read_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return file["v"][:].astype(float).filled(np.nan)


@pytest.mark.parametrize(
    ("dtype", "row_count", "attributes"),
    [
        ("i2", 6, {"_Unsigned": "true", "scale_factor": np.float32(0.01)}),
        ("i1", 6, {"_Unsigned": "true", "fill_value": -2}),
        ("i2", 6, {"_Unsigned": "true", "valid_range": np.int16([5, -50])}),
        ("i2", 6, {"valid_range": np.int16([0, 50]), "add_offset": 7.0}),
        ("f4", 6, {"valid_min": np.float32(-20)}),
        ("f4", 6, {"missing_value": np.float32([3, 4]), "fill_value": 5}),
        *((dtype, 4, {}) for dtype in ("f4", "f8", "i2", "u2", "i4", "u8")),
    ],
)
def test_decoded_values_match_netcdf4(convert, check_lazy, tmp_path, dtype, row_count, attributes):
    stored = (np.arange(432) % 200 - (0 if dtype[0] == "u" else 100)).astype(dtype).reshape(SHAPE)
    path = write_netcdf(tmp_path / "in.nc", dtype, stored[:row_count], **attributes)
    expected, data = read_netcdf(path), io.read(path).data
    assert np.isnan(expected).any() or expected.max() > 327.68
    assert_allclose(data, expected, rtol=1e-6)
    check_lazy(path, data)
    assert_allclose(read_netcdf(convert(path, "out.nc")[0].path), expected, rtol=1e-6)
    same = convert(path, "same.nc", keep_dtype=True)[0].path
    assert_allclose(read_netcdf(same), expected, rtol=1e-6)


def test_unlimited_dimension_can_be_extended(convert, make_values, tmp_path):
    path = write_netcdf(tmp_path / "in.nc", "i2", make_values(SHAPE, "i2"), time_length=None)
    reloaded, _ = convert(path, "out.nc", result=make_values(SHAPE))
    with netCDF4.Dataset(reloaded.path, "a") as file:
        file["v"][6] = 1
    assert_array_equal(read_netcdf(reloaded.path), np.r_[make_values(SHAPE), np.ones((1, 8, 9))])


@pytest.mark.parametrize("keep_dtype", [False, True])
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "f4", "_FillValue": -9999.0},
        {"dtype": "i2", "_FillValue": -32768, "scale_factor": 0.01, "add_offset": 280.0},
    ],
)
def test_zarr_fill_values_match_xarray(
    convert, make_values, tmp_path, version, encoding, keep_dtype
):
    values = np.where(make_values(SHAPE) < 20, np.nan, make_values(SHAPE) + 200)
    dataset = xr.Dataset({"sst": (("time", "y", "x"), values)})
    dataset.to_zarr(
        path := tmp_path / "in.zarr", zarr_format=version, encoding={"sst": {**encoding}}
    )
    expected = xr.load_dataset(path).sst
    assert_allclose(io.read(path).data, expected, rtol=1e-6)
    written = xr.load_dataset(convert(path, "out.zarr", keep_dtype=keep_dtype)[0].path).sst
    assert_allclose(written, expected, rtol=1e-6)
    assert written.encoding["dtype"] == (encoding["dtype"] if keep_dtype else "f4")


@pytest.mark.parametrize("index", [0, 1])
def test_bioformats2raw_pixel_type(make_values, tmp_path, index):
    root = zarr.create_group(path := tmp_path / "in.ome.zarr", zarr_format=2)
    root.create_group("OME").attrs["series"] = ["0", "1"]
    data = make_values((1, 1, 4, 6, 7), "u2", maximum=9)
    for name in "01":  # zero is the fill value, and a valid count
        image = root.create_group(name, attributes={"multiscales": [{"datasets": [{"path": "0"}]}]})
        image.create_array("0", data=data, attributes={"_ARRAY_DIMENSIONS": list("tczyx")})
    (path / "OME/METADATA.ome.xml").write_text(
        "<OME>" + '<Image><Pixels Type="uint16"/></Image>' * 2 + "</OME>"
    )
    source = io.read(path, io.ReadOptions(str(index)))
    assert_array_equal(source.data, data, strict=True)
    io.write(tmp_path / "out.ome.zarr", data, source, io.resolve_layout(data.shape, labels="TCZYX"))
    xml = ElementTree.parse(tmp_path / "out.ome.zarr/OME/METADATA.ome.xml")
    assert [each.get("Type") for each in xml.iter("Pixels")] == np.roll(
        ["float", "uint16"], index
    ).tolist()


@pytest.mark.parametrize("style", ["default", "one NXdata", "signal=1"])
def test_nexus_signal_is_selected(convert, make_values, tmp_path, style):
    with h5py.File(path := tmp_path / "scan.nxs", "w") as file:
        file["entry/instrument/flat"], file["entry/instrument/counts"] = (
            make_values((99, 99)),
            make_values(SHAPE),
        )
        group = file.create_group("entry/data")
        group["counts"], group["x"] = h5py.SoftLink("/entry/instrument/counts"), np.arange(9.0) / 2
        group["x"].attrs["units"] = "mm"
        file["entry/alias"] = h5py.SoftLink("/entry/data")
        if style == "signal=1":
            group["counts"].attrs["signal"] = 1
        else:
            group.attrs.update(NX_class="NXdata", signal="counts", axes=["time", "y", "x"])
        if style == "default":
            file.attrs["default"], file["entry"].attrs["default"] = "entry", "data"
            file.create_group("other").attrs.update(NX_class="NXdata", signal="a")
            file["other/a"] = make_values(SHAPE)
    reloaded, _ = convert(path, "out.nxs", result=make_values(SHAPE) + 1)
    with h5py.File(reloaded.path) as file:
        assert_array_equal(file["entry/data/counts"], make_values(SHAPE) + 1)
    if style != "signal=1":
        assert (reloaded.axes, reloaded.geometry.steps) == ("TYX", {"X": (0.5, "mm")})
    assert_array_equal(io.read(path, io.ReadOptions("entry/alias/counts")).data, make_values(SHAPE))


@pytest.mark.parametrize(("name", "shape"), [("flat", (9, 40, 40)), ("a", (99, 99))])
def test_larger_flat_field_makes_selection_ambiguous(make_values, tmp_path, name, shape):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.update({"frames": make_values(SHAPE), name: make_values(shape)})
    with pytest.raises(InputError, match=rf"several arrays: {name} .*frames"):
        io.read(tmp_path / "in.h5")


def test_encoded_text_is_not_data(make_values, tmp_path):
    text = json.dumps({"detector": "Ceta camera"} | dict.fromkeys(range(900))).encode()
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["frames"] = make_values(SHAPE, "u1", maximum=90) + 32
        file["log"] = np.frombuffer(text.ljust(60_000, b"\0"), "u1").reshape(-1, 2)
    assert io.read(tmp_path / "in.h5").data.shape == SHAPE
