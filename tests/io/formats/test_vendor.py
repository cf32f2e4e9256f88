"""Files that instruments wrote, checked against each format's reference library."""

import shutil
import struct
import sys
import warnings

import h5py
import jcamp
import mrcfile
import nd2
import numpy as np
import pandas as pd
import pydicom
import pytest
import scipy.io
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from rsciio import digitalmicrograph, emd, hspy, renishaw

from sunlayer import extras, io
from sunlayer.errors import InputError
from sunlayer.io.formats import find_format

MICRO_MANAGER = "181003_multi_pos_time_course_1_MMStack.ome.tif"


def read_signal(module, path):
    with warnings.catch_warnings(action="ignore"):
        (signal,) = module.file_reader(str(path))
    return signal


# The reference reader, and the axes, of each file.
FILES = {
    MICRO_MANAGER: (lambda path: tifffile.imread(path).swapaxes(0, 1), "STYX"),
    "CT_small.dcm": (lambda path: pydicom.dcmread(path).pixel_array - 1024, "YX"),
    "EELS_SI.dm4": (lambda path: read_signal(digitalmicrograph, path)["data"], "CYX"),
    "FEI-Helios-Ebeam-16bits.tif": (tifffile.imread, "YX"),
    "M51.fits": (fits.getdata, "YX"),
    "cluster.nd2": (nd2.imread, "TZCYX"),
    "dupdec1.jdx": (lambda path: jcamp.readfile(path)["y"], "X"),
    "fei_example_tem_stack.emd": (lambda path: read_signal(emd, path)["data"], "TYX"),
    "peach_juice.dpt": (lambda path: np.loadtxt(path, comments=("#", ";"))[:, 1:], "XS"),
    "scanimage.tif": (lambda path: tifffile.imread(path).reshape(3, 2, 512, 512), "TCYX"),
    "simple.mat": (lambda path: scipy.io.loadmat(path)["A"], None),
    "stem_abf_data.hspy": (lambda path: read_signal(hspy, path)["data"], "YX"),
    "three_coordinates_data.csv": (
        lambda p: np.loadtxt(p, delimiter=",", skiprows=3)[:, :10],
        "SX",
    ),
}


@pytest.fixture
def vendor_directory(data_dir):
    return data_dir / "formats_vendor"


def test_every_file_is_listed(vendor_directory):
    assert {file.name for file in vendor_directory.iterdir() if file.suffix != ".star"} == set(
        FILES
    )


@pytest.mark.parametrize("name", FILES)
def test_values_and_axes(convert, force_lazy, vendor_directory, name):
    read_reference, axes = FILES[name]
    expected, source = (
        read_reference(vendor_directory / name),
        io.open_input(vendor_directory / name),
    )
    assert_array_equal(np.asarray(source.data), expected)
    assert source.axes == axes
    if not name.endswith((".nd2", ".dm4", ".jdx", ".emd")):
        reloaded, _ = convert(vendor_directory / name, name)
        assert_array_equal(reloaded.data, expected)
        assert (reloaded.axes, reloaded.geometry.steps) == (axes, source.geometry.steps)
    else:
        with pytest.raises(InputError, match="cannot hold"):
            convert(vendor_directory / name, name)


@pytest.mark.parametrize("name", [name for name in FILES if not name.endswith((".dpt", ".csv"))])
@pytest.mark.parametrize("fraction", [0.02, 0.6])
def test_truncated_file_is_rejected(vendor_directory, tmp_path, name, fraction):
    content = (vendor_directory / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(len(content) * fraction)])
    with pytest.raises(InputError, match=name):
        io.read(tmp_path / name)


@pytest.mark.parametrize("name", ["CT_small.dcm", "EELS_SI.dm4", "cluster.nd2", "dupdec1.jdx"])
def test_missing_extra_is_reported(vendor_directory, monkeypatch, name):
    extra = find_format(vendor_directory / name).extra
    monkeypatch.setitem(sys.modules, extras.get_module_name(extra), None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{extra}\]'"):
        io.read(vendor_directory / name)


def test_micro_manager_positions(read_ome_images, convert, vendor_directory):
    with tifffile.TiffFile(convert(vendor_directory / MICRO_MANAGER, "out.ome.tif")[0].path) as tif:
        assert [(each.axes, each.shape) for each in tif.series] == [("TYX", (10, 256, 256))] * 2
        images = tifffile.xml2dict(tif.ome_metadata)["OME"]["Image"]
    for old, new in zip(read_ome_images(vendor_directory / MICRO_MANAGER), images, strict=True):
        assert (new["StageLabel"], new["Pixels"]["Plane"]) == (
            old["StageLabel"],
            old["Pixels"]["Plane"],
        )
    assert {image["Pixels"]["PhysicalSizeX"] for image in images} == {5.2304}


def test_fei_metadata_and_data_bar(convert, vendor_directory):
    path = vendor_directory / "FEI-Helios-Ebeam-16bits.tif"
    reloaded, _ = convert(path, "out.tif", result=np.full((471, 512), 0.5))
    with tifffile.TiffFile(path) as old, tifffile.TiffFile(reloaded.path) as new:
        assert new.fei_metadata == old.fei_metadata
        assert_array_equal(new.asarray()[442:], old.asarray()[442:])
        assert_array_equal(new.asarray()[:442], 0.5)
    with mrcfile.open(convert(path, "out.mrc")[0].path) as mrc:
        assert mrc.voxel_size.x == pytest.approx(33724)


def test_scanimage_calibration(vendor_directory):
    steps = io.read(vendor_directory / "scanimage.tif").geometry.steps
    assert (steps["X"].value, steps["T"].value) == pytest.approx((168.75 / 512, 0.03335), rel=1e-3)


def test_nd2_calibration(read_ome_images, convert, check_lazy, vendor_directory):
    check_lazy(vendor_directory / "cluster.nd2", nd2.imread(vendor_directory / "cluster.nd2"))
    pixels = read_ome_images(convert(vendor_directory / "cluster.nd2", "o.tif")[0].path)[0][
        "Pixels"
    ]
    with nd2.ND2File(vendor_directory / "cluster.nd2") as file:
        sizes, names = file.voxel_size(), [each.channel.name for each in file.metadata.channels]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeY"], pixels["PhysicalSizeZ"]) == sizes
    assert [channel["Name"] for channel in pixels["Channel"]] == names


@pytest.mark.parametrize(
    ("name", "module"),
    [("EELS_SI.dm4", digitalmicrograph), ("fei_example_tem_stack.emd", emd)],
)
def test_calibration_is_transferred_to_hspy(convert, check_lazy, vendor_directory, name, module):
    old = read_signal(module, vendor_directory / name)
    check_lazy(vendor_directory / name, old["data"])
    new = read_signal(hspy, convert(vendor_directory / name, "out.hspy")[0].path)
    assert_array_equal(new["data"], old["data"])
    for before, after in zip(old["axes"], new["axes"], strict=True):
        assert (after["name"], after["units"]) == (before["name"], before["units"])
        assert_allclose([after["scale"], after["offset"]], [before["scale"], before["offset"]])


def test_energy_axis_is_transferred_to_other_formats(read_ome_images, convert, vendor_directory):
    path, energies = vendor_directory / "EELS_SI.dm4", np.arange(300, 2348)
    with h5py.File(convert(path, "o.h5")[0].path) as file:
        assert_array_equal(file["data"].dims[0][0], energies)
    header = fits.getheader(convert(path, "o.fits")[0].path)
    assert [header[key + "3"] for key in ("CRVAL", "CDELT", "CUNIT")] == [300, 1, "eV"]
    pixels = read_ome_images(convert(path, "o.tif")[0].path)[0]["Pixels"]
    assert (pixels["Channel"][1]["Name"], pixels["PhysicalSizeX"]) == (
        "301 eV",
        pytest.approx(1.99207e-3, 1e-5),
    )
    assert "'Energy loss' (300 to 2347 eV)" in convert(path, "o.npy")[1][-1]


def test_hspy_is_copied_with_its_metadata(convert, vendor_directory):
    old = read_signal(hspy, vendor_directory / "stem_abf_data.hspy")
    new = read_signal(hspy, convert(vendor_directory / "stem_abf_data.hspy", "out.hspy")[0].path)
    assert (new["axes"], new["metadata"]) == (old["axes"], old["metadata"])


def test_jcamp_gives_two_columns(convert, vendor_directory, tmp_path):
    expected = jcamp.readfile(vendor_directory / "dupdec1.jdx")
    table = pd.read_csv(convert(vendor_directory / "dupdec1.jdx", "out.csv")[0].path)
    assert list(table) == ["x (1/CM)", "TRANSMITTANCE"]
    assert_array_equal(table.T, [expected["x"], expected["y"]])
    (tmp_path / "in").mkdir()
    for name in ("a.jdx", "b.dx"):
        shutil.copy(vendor_directory / "dupdec1.jdx", tmp_path / "in" / name)
    reloaded, _ = convert(tmp_path / "in", "out")
    assert sorted(file.name for file in reloaded.path.iterdir()) == ["a.jdx.csv", "b.dx.csv"]


@pytest.mark.parametrize("name", ["peach_juice.dpt", "three_coordinates_data.csv"])
def test_only_the_data_cells_change(convert, vendor_directory, name):
    source = io.read(vendor_directory / name)
    reloaded, _ = convert(source.path, name, result=np.full(source.data.shape, 0.123456789))
    old, new = (
        path.read_text().replace("\t", ",").splitlines() for path in (source.path, reloaded.path)
    )
    pairs = [
        pair
        for a, b in zip(old, new, strict=True)
        for pair in zip(a.split(","), b.split(","), strict=True)
    ]
    assert sum(a != b for a, b in pairs) == source.data.size


@pytest.mark.parametrize("scene_count", [1, 2])
def test_czi_scenes(read_ome_images, convert, check_lazy, make_values, tmp_path, scene_count):
    czi = pytest.importorskip("pylibCZIrw.czi")
    data = make_values((scene_count, 3, 4, 2, 12, 14), "u2")
    with czi.create_czi(str(path := tmp_path / "in.czi")) as file:
        for scene, *index in np.ndindex(data.shape[:4]):
            for left in (0, 7):  # two tiles
                tile = data[scene, *index, :, left : left + 7]
                file.write(
                    tile,
                    (left + 50 * scene - 9, 5),
                    dict(zip("TZC", index, strict=True)),
                    scene=scene,
                )
        file.write_metadata(
            channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_y=3e-7, scale_z=1e-6
        )
    check_lazy(path, data.squeeze())
    reloaded, _ = convert(path, "out.ome.tif")
    images = read_ome_images(reloaded.path)
    assert_array_equal(reloaded.data, data.squeeze())
    assert (len(images), [each["Name"] for each in images[-1]["Pixels"]["Channel"]]) == (
        scene_count,
        ["DAPI", "GFP"],
    )
    assert_allclose(
        [images[0]["Pixels"]["PhysicalSizeX"], images[0]["Pixels"]["PhysicalSizeZ"]], [0.2, 1]
    )
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="truncated"):
        io.read(path)


def test_czi_color_is_rgb(make_values, tmp_path):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(tmp_path / "in.czi")) as file:
        file.write(bgr := make_values((6, 7, 3), "u1"))
    assert_array_equal(io.read(tmp_path / "in.czi").data, bgr[..., ::-1])


def write_wdf(path, spectra, shifts):
    """Write a map in the block structure of Renishaw's format."""

    def build_block(name, content, identifier=0):
        return name + struct.pack("<IQ", identifier, len(content) + 16) + content

    (rows, columns, length), count = spectra.shape, spectra[..., 0].size
    header = bytes(44) + struct.pack("<IQQ4I", length, count, count, 1, 1, length, 2)
    header += b"WiRE".ljust(32, b"\0") + struct.pack("<II16xIf", 1, 3, 6, 1e4)
    origins = b"".join(struct.pack("<II16s", axis, 5, b"") + bytes(8 * count) for axis in (3, 4))
    blocks = [
        build_block(b"WDF1", header.ljust(496, b"\0"), 1),
        build_block(b"DATA", spectra.astype("<f4").tobytes()),
        build_block(b"XLST", struct.pack("<II", 1, 1) + shifts.astype("<f4").tobytes()),
        build_block(b"ORGN", struct.pack("<I", 2) + origins),
        build_block(b"WMAP", struct.pack("<2I6f4I", 0, 0, 0, 0, 0, 2, 3, 1, columns, rows, 1, 0)),
    ]
    path.write_bytes(b"".join(blocks))


def test_wdf_map(convert, make_values, tmp_path):
    shifts = np.geomspace(1800, 200, 20)
    write_wdf(path := tmp_path / "in.wdf", make_values((4, 5, 20)), shifts)
    source = io.read(path)
    assert (source.axes, source.geometry.steps) == ("YXC", {"Y": (3, "µm"), "X": (2, "µm")})
    new = read_signal(hspy, convert(path, "out.hspy")[0].path)
    assert_array_equal(new["data"], read_signal(renishaw, path)["data"])
    assert_allclose(new["axes"][2]["axis"], shifts[::-1], rtol=1e-6)
    assert [axis["navigate"] for axis in new["axes"]] == [True, True, False]
