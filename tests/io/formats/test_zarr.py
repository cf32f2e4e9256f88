import json
import shutil

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.zarr"


@pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
@pytest.mark.parametrize("version", [2, 3])
def test_xarray_reads_the_result_unpacked_once(convert, make_values, path, version):
    values = np.round(make_values((5, 6, 7)) * 2) / 2
    coordinates = {"x": ("x", np.arange(7) * 0.5, {"units": "mm"})}
    variables = {"a": (("time", "y", "x"), values, {"long_name": "height"})}
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 7, "_FillValue": -999}
    dataset = xr.Dataset(variables, coordinates, {"site": "north"})
    dataset.to_zarr(path, zarr_format=version, encoding={"a": packing}, consolidated=True)
    source = io.read(path)
    assert_array_equal(source.data, values)
    assert (source.axes, source.geometry.steps) == ("TYX", {"X": (0.5, "mm")})
    reloaded, _ = convert(path, "out.zarr", result=values - values[0, 0, 0])
    expected = dataset.copy(data={"a": values - values[0, 0, 0]})
    for consolidated in (True, False):
        xr.testing.assert_identical(
            xr.load_dataset(reloaded.path, consolidated=consolidated), expected
        )
    assert zarr.open_group(reloaded.path).metadata.zarr_format == version


@pytest.mark.parametrize("version", [2, 3])
def test_ome_pyramid_is_recomputed(check_lazy, make_values, make_deferred, path, version):
    data = make_values((2, 13, 16), "u2")
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    shift = {"type": "translation", "translation": [0, 5, 9]}
    levels = [
        {
            "path": f"s{n}",
            "coordinateTransformations": [{"type": "scale", "scale": [1, 3 * n, 2 * n]}, shift],
        }
        for n in (1, 2, 4)
    ]
    channels = [{"label": "DAPI"}, {"label": "GFP"}]
    attributes = {
        "multiscales": [{"axes": axes, "datasets": levels}],
        "omero": {"channels": channels},
    }
    attributes = attributes if version == 2 else {"ome": attributes}
    group = zarr.create_group(path, zarr_format=version, attributes=attributes)
    for n in (1, 2, 4):
        group.create_array(f"s{n}", data=data[:, ::n, ::n])
    group.create_array("labels/cells/0", data=data // 50)
    check_lazy(path, data)
    source = io.open_input(path)
    assert (source.axes, source.format, source.geometry.channels) == (
        "CYX",
        "OME-Zarr",
        ("DAPI", "GFP"),
    )
    assert source.geometry.steps == {"Y": (3, "nm"), "X": (2, "nm")}
    result = data + np.float32(1000)
    io.write(path, make_deferred(result, (1, 5, 7)), source, io.resolve_layout(data.shape, "CYX"))
    group = zarr.open_group(path)
    assert group.attrs.asdict() == attributes
    assert_array_equal(group["s1"], result)
    assert_array_equal(group["labels/cells/0"], data // 50)
    for n in (2, 4):
        means = result[:, :12].reshape(2, -1, n, 16 // n, n).mean((2, 4))
        assert_allclose(group[f"s{n}"][:, :-1], means, rtol=1e-6)
        assert_allclose(group[f"s{n}"][:, -1], result[:, -1].reshape(2, -1, n).mean(2), rtol=1e-6)


def test_calibrated_image_becomes_ome_zarr(convert, make_values, tmp_path):
    data = make_values((2, 5, 6, 7))
    metadata = {"axes": "CZYX", "Channel": {"Name": ["a", "b"]}, "PhysicalSizeZ": 0.3}
    tifffile.imwrite(tmp_path / "in.tif", data, ome=True, metadata=metadata)
    reloaded, _ = convert(tmp_path / "in.tif", "out.zarr")
    assert reloaded.geometry == io.read(tmp_path / "in.tif").geometry
    group = zarr.open_group(reloaded.path)
    (image,) = group.attrs["ome"]["multiscales"]
    assert image["axes"][1] == {"name": "z", "type": "space", "unit": "micrometer"}
    assert image["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 0.3, 1, 1]
    assert group["0"].metadata.dimension_names == tuple("czyx")
    assert group.attrs["ome"]["omero"]["channels"][1]["window"]["max"] == data.max()


def test_ome_zarr_suffix_reorders_axes(convert, save_npy, make_values):
    reloaded, notes = convert(save_npy(make_values((5, 6, 7, 3))), "out.ome.zarr")
    assert_array_equal(reloaded.data, np.moveaxis(make_values((5, 6, 7, 3)), -1, 0))
    assert (reloaded.axes, "(3, 5, 6, 7)" in notes[0]) == ("CZYX", True)


def test_shards_and_absent_chunks(check_lazy, make_values, path):
    data = make_values((8, 12))
    zarr.create_array(path, data=data, chunks=(2, 3), shards=(4, 6))
    check_lazy(path, data)
    shutil.rmtree(path / "c/1")
    assert "2 of the 4 chunks" in io.read(path).notes[0]
    (path / "c/0/0").write_bytes(b"short")
    with pytest.raises(InputError, match=r"in\.zarr is truncated"):
        io.read(path)


def test_pickle_codec_is_rejected(make_values, path):
    zarr.create_array(path, data=make_values((4, 5)), zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps(metadata | {"filters": [{"id": "pickle"}]}))
    with pytest.raises(InputError, match="pickles"):
        io.read(path)


def test_non_store_directory_is_not_replaced(save_npy, make_values, path):
    path.mkdir()
    (path / "other.txt").write_text("unrelated")
    source, layout = io.read(save_npy(make_values((4, 5)))), io.resolve_layout((4, 5))
    with pytest.raises(InputError, match="not a Zarr store"):
        io.check_output(path, source, layout, overwrite=True)
    with pytest.raises(InputError, match="not a Zarr store"):
        io.write(path, source.data, source, layout)
    with pytest.raises(InputError, match="not a Zarr store"):
        io.read(path)
    assert sorted(file.name for file in path.parent.rglob("*")) == [
        "in.npy",
        "in.zarr",
        "other.txt",
    ]


def test_store_that_contains_the_input_is_not_replaced(convert, make_values, path):
    zarr.create_group(path).create_array("a", data=make_values((4, 5)))
    with pytest.raises(InputError, match="holds the input"):
        convert(path / "a", path.name, overwrite=True)
    with pytest.raises(InputError, match="is an input"):
        convert(path, path.name)


def test_array_of_input_store_is_protected(tmp_path):
    zarr.create_group(tmp_path / "in.zarr").create_array("raw", data=np.ones((5, 6)))
    (tmp_path / "in.zarr/report.html").touch()
    io.check_inputs_preserved([tmp_path / "in.zarr/report.html"], [tmp_path / "in.zarr"])
    with pytest.raises(InputError, match="destroy the input"):
        io.check_inputs_preserved([tmp_path / "in.zarr/raw"], [tmp_path / "in.zarr"])
