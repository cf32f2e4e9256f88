"""Tags that give a TIFF file's values their meaning, checked by tifffile and Pillow."""

import logging
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from sunlayer import io
from sunlayer.errors import InputError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.tif"


def read_first_page(path):
    with tifffile.TiffFile(path) as tif:
        page = tif.pages.first
        return page, {tag.code: tag.value for tag in page.tags}, tif.asarray()


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (4, {"photometric": "separated"}),
        (3, {"photometric": "cielab"}),
        (4, {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0, 0, 0]}),
        (4, {"photometric": "rgb", "extrasamples": [1]}),
    ],
)
def test_color_space_is_preserved_or_reported(convert, make_values, path, samples, options):
    data = make_values((8, 9, samples), "u1", maximum=255)
    tifffile.imwrite(path, data, metadata=None, **options)
    reloaded, _ = convert(path, "out.tif")
    (old, _, _), (new, _, values) = read_first_page(path), read_first_page(reloaded.path)
    assert (new.photometric, new.extrasamples) == (old.photometric, old.extrasamples)
    assert_array_equal(values, data)
    assert "lacks the colour space" in convert(path, "out.npy")[1][-1]
    with pytest.raises(InputError, match="no colour space"):
        convert(path, "out.png")


def test_cielab_chroma_does_not_wrap_at_zero(convert, path):
    lab = np.array([[[50, -1, 1], [50, 1, -1]]], "i1")
    tifffile.imwrite(path, lab.view("u1"), photometric="cielab")
    data = io.read(path).data
    reloaded, _ = convert(path, "out.tif", result=np.repeat(data.mean(1, keepdims=True), 2, 1))
    assert tifffile.imread(reloaded.path).view("i1").tolist() == [[[50, 0, 0]] * 2]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_png_output_applies_orientation_and_polarity(
    convert, make_values, path, orientation, photometric
):
    tags = [(274, "H", 1, orientation, True)]
    tifffile.imwrite(path, make_values((6, 9), "u1"), photometric=photometric, extratags=tags)
    assert read_first_page(convert(path, "out.tif")[0].path)[1][274] == orientation
    with Image.open(path) as tiff, Image.open(convert(path, "out.png")[0].path) as png:
        tiff.load()
        assert_array_equal(np.asarray(png), np.asarray(ImageOps.exif_transpose(tiff)))


@pytest.mark.parametrize("byteorder", "<>")
def test_vendor_and_geotiff_tags_are_preserved_or_reported(convert, make_values, path, byteorder):
    tags = [(34682, "s", 0, "[Scan]\r\nPixelWidth=5e-09\r\n"), (33550, "d", 3, (30, 30, 0))]
    tags += [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)), (65100, "I", 2, (7, 70000))]
    options = {"description": "gain=2", "software": "Scope", "iccprofile": b"profile" * 3}
    options |= {"resolution": (300, 300), "resolutionunit": "inch", "byteorder": byteorder}
    tifffile.imwrite(path, make_values((6, 7), "u2"), metadata=None, extratags=tags, **options)
    reloaded, notes = convert(path, "out.tif")
    old, new = read_first_page(path)[1], read_first_page(reloaded.path)[1]
    codes = [270, 282, 296, 305, 33550, 34675, 34682, 34735, 65100]
    assert ([new[code] for code in codes], notes) == ([old[code] for code in codes], [])
    assert reloaded.geometry.steps["X"] == pytest.approx((0.005, "µm"))
    note = convert(path, "out.npy")[1][-1]
    for name in ("ImageDescription", "GeoKeyDirectoryTag", "InterColorProfile", "XResolution"):
        assert name in note


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_gdal_nodata_is_missing(convert, check_lazy, make_values, path, dtype):
    data = make_values((6, 7), dtype)
    data[:2] = -9999
    tifffile.imwrite(path, data, metadata=None, extratags=[(42113, "s", 0, "-9999", True)])
    check_lazy(path, np.where(data == -9999, np.nan, data).astype("f4"))
    page, _, values = read_first_page(convert(path, "out.tif")[0].path)
    assert page.nodata == -9999
    assert_array_equal(values, data)


def test_imagej_linear_calibration_is_applied_once(convert, make_values, path):
    stored, calibration = make_values((5, 6, 7), "u2") + 32700, {"cf": 0, "c0": -16384.0, "c1": 0.5}
    metadata = {"axes": "ZYX", "vunit": "HU", **calibration}
    tifffile.imwrite(path, stored, imagej=True, metadata=metadata)
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        assert_array_equal(tif.asarray(), stored * 0.5 - 16384)
        assert ("cf" in tif.imagej_metadata, tif.imagej_metadata["vunit"]) == (False, "HU")
    with tifffile.TiffFile(convert(path, "same.tif", keep_dtype=True)[0].path) as tif:
        assert_array_equal(tif.asarray(), stored, strict=True)
        assert metadata.items() - tif.imagej_metadata.items() == {("axes", "ZYX")}


def test_imagej_nonlinear_calibration_preserves_integers(convert, make_values, path):
    calibration = {"cf": 1, "c0": 1.0, "c1": 2.0, "c2": 0.5}
    tifffile.imwrite(path, make_values((6, 7), "u2"), imagej=True, metadata=calibration)
    with tifffile.TiffFile(convert(path, "out.tif")[0].path) as tif:
        assert_array_equal(tif.asarray(), make_values((6, 7), "u2"), strict=True)
        assert calibration.items() <= tif.imagej_metadata.items()


@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out"])
@pytest.mark.parametrize("heights", [(6, 6, 6), (6, 8, 9)])
def test_each_ome_series_preserves_its_name_and_pixel_size(
    read_ome_images, make_values, tmp_path, name, heights
):
    path, sizes = tmp_path / "in.ome.tif", (0.1, 0.1, 0.65)
    stacks = [make_values((2, 5, length, 7), "u2") + index for index, length in enumerate(heights)]
    with tifffile.TiffWriter(path) as tif:
        for index, (stack, size) in enumerate(zip(stacks, sizes, strict=True)):
            metadata = {"axes": "CZYX", "Name": f"well <{index}>", "PhysicalSizeX": size}
            tif.write(stack, metadata=metadata | {"Description": "fixed"})
    source = io.open_input(path)
    if isinstance(source, io.Album):
        io.write_album(tmp_path / name, [stack + np.float32(0.5) for stack in stacks], source)
    else:
        layout = io.resolve_layout(source.data.shape, labels=source.axes)
        io.write(tmp_path / name, source.data + np.float32(0.5), source, layout)
        assert "X" not in source.geometry.steps
    images, arrays = [], []
    for file in sorted((tmp_path / name).iterdir()) if name == "out" else [tmp_path / name]:
        with tifffile.TiffFile(file) as tif:
            images += read_ome_images(file)
            arrays += [series.asarray() for series in tif.series]
    assert [(i["Name"], i["Pixels"]["PhysicalSizeX"], i["Description"]) for i in images] == [
        (f"well <{index}>", size, "fixed") for index, size in enumerate(sizes)
    ]
    assert {image["Pixels"]["Type"] for image in images} == {"float"}
    for array, stack in zip(arrays, stacks, strict=True):
        assert_array_equal(array, stack + 0.5)


def test_differing_pixel_sizes_are_reported(convert, make_values, tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.ome.tif") as tif:
        for size in (0.1, 0.65):
            tif.write(make_values((6, 7)), metadata={"PhysicalSizeX": size})
    reloaded, notes = convert(tmp_path / "in.ome.tif", "out.h5")
    assert (reloaded.geometry.steps, "pixel sizes, which differ" in notes[-1]) == ({}, True)


@pytest.mark.parametrize("level", [logging.NOTSET, logging.CRITICAL])
@pytest.mark.parametrize(
    ("options", "old", "new"),
    [
        ({"ome": True}, b'SizeZ="6"', b'SizeZ="8"'),
        ({"ome": True}, b"</Image>", b"</Imag>>"),
        ({"imagej": True}, b"slices=6", b"slices=9"),
        ({"compression": "zlib", "predictor": True}, b"\x3d\1\3\0", b"\x3d\1\x63\0"),
    ],
)
def test_corruption_is_detected_at_any_log_level(
    make_values, path, caplog, level, options, old, new
):
    caplog.set_level(level, "tifffile")
    tifffile.imwrite(path, make_values((6, 16, 16), "u2"), metadata={"axes": "ZYX"}, **options)
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))
    with pytest.raises(InputError, match="truncated or damaged"):
        io.read(path)


@pytest.mark.parametrize(
    ("settings", "axes", "shape"),
    [
        ("stackMode = 'fast'\nSI.s.numFramesPerVolumeWithFlyback = 3", "TZCYX", (4, 3, 2)),
        ("stackMode = 'slow'\nSI.s.actualNumSlices = 4", "ZTCYX", (4, 3, 2)),
        ("stackMode = 'slow'\nSI.s.actualNumSlices = 5", "TCYX", (12, 2)),
    ],
)
def test_scanimage_volumes(convert, check_lazy, make_values, path, settings, axes, shape):
    data = make_values((*shape, 6, 7), "i2")
    with tifffile.TiffWriter(path, bigtiff=True) as tif:
        for index, page in enumerate(data.reshape(-1, 6, 7)):
            description = f"frameNumbers = {index // 2 + 1}\nepoch = 0"
            tif.write(page, metadata=None, description=description, software="SI.s." + settings)
    check_lazy(path, data)
    reloaded, notes = convert(path, "out.tif")
    assert (reloaded.axes, reloaded.data.shape) == (axes, data.shape)
    assert notes == ["The output lacks the TIFF tag ImageDescription of all pages but the first."]


def test_lsm_gives_its_axes_and_voxel_size(convert, make_values, tmp_path):
    data, info = make_values((5, 2, 16, 17), "u2"), np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    fields = {"DimensionX": 17, "DimensionY": 16, "DimensionZ": 5, "DimensionChannels": 2}
    fields |= {"DimensionTime": 1, "VoxelSizeX": 2e-7, "VoxelSizeY": 3e-7, "VoxelSizeZ": 1e-6}
    for key, value in {"MagicNumber": 67127628, "StructureSize": info.nbytes, **fields}.items():
        info[key] = value
    tags = [(34412, "B", info.nbytes, info.tobytes(), True)]
    options = {"metadata": None, "planarconfig": "separate"}
    with tifffile.TiffWriter(path := tmp_path / "in.lsm") as tif:
        for plane in data:
            tif.write(plane, extratags=tags, photometric="minisblack", **options)
            tif.write(np.zeros((3, 4, 5), "u1"), subfiletype=1, photometric="rgb", **options)
    # LSM stores the two bit depths of a page out of line, where tifffile looks for them.
    content, inline = path.read_bytes(), struct.pack("<HHIHH", 258, 3, 2, 16, 16)
    pointer = struct.pack("<HHII", 258, 3, 2, len(content))
    path.write_bytes(content.replace(inline, pointer) + struct.pack("<HH", 16, 16))
    reloaded, notes = convert(path, "out.ome.tif")
    assert_array_equal(tifffile.imread(reloaded.path), tifffile.imread(path))
    assert (reloaded.axes, "CZ_LSMINFO" in notes[-1]) == ("ZCYX", True)
    assert_allclose([reloaded.geometry.steps[axis].value for axis in "XYZ"], [0.2, 0.3, 1])
    with pytest.raises(InputError, match="read but not written"):
        convert(path, "out.lsm")
