"""Files from other programs, checked against the libraries that own each format."""

import mrcfile
import nibabel
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from sunlayer import io
from sunlayer.errors import InputError


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("formats_tiff/P1_T0.tif", "YX"),
        ("formats_tiff/chessboard_GRAY_U16.tif", "YX"),
        ("formats_tiff/chessboard_GRAY_U16B.tif", "YX"),
        ("formats_tiff/multi-channel-z-series.ome.tif", "CZYX"),
        ("formats_tiff/multipage.tif", "SYX"),
        ("formats_tiff/multipage_rgb.tif", "SCYX"),
        ("formats_tiff/shapes_lzw.tif", "YXC"),
        ("formats_tiff/test_loading_image_saved_with_DM_stack.tif", "SYX"),
        ("formats_tiff/test_loading_image_saved_with_imageJ_stack.tif", "ZYX"),
        ("formats_mrc/EMD-3197.map", "ZYX"),
        ("formats_mrc/emd_3197.map.gz", "ZYX"),
        ("formats_mrc/HAADFscan.mrc", "YX"),
        ("cryoem_aspire/clean70SRibosome_vol_65p.mrc", "ZYX"),
        ("cryoem_aspire/sample.mrcs", "SYX"),
    ],
)
def test_files_match_reference_reader_and_round_trip(convert, data_dir, name, axes):
    path = data_dir / name
    reference = tifffile.imread if path.suffix == ".tif" else mrcfile.read
    source, (reloaded, notes) = io.read(path), convert(path, path.name)
    assert_array_equal(source.data, reference(path), strict=True)
    assert_array_equal(reference(reloaded.path), source.data)
    assert (source.axes, reloaded.axes, reloaded.format) == (axes, axes, source.format)
    assert notes == ["The output lacks the TIFF tag ExifTag."] * ("shapes_lzw" in name)
    assert reloaded.geometry == source.geometry
    if path.suffix != ".tif":
        assert mrcfile.validate(reloaded.path)
        assert reloaded.header.extended == source.header.extended


@pytest.mark.parametrize(
    ("name", "angstroms"),
    [
        ("formats_mrc/EMD-3197.map", 11.4),
        ("formats_tiff/test_loading_image_saved_with_imageJ_stack.tif", 25000),
    ],
)
def test_depth_steps(data_dir, name, angstroms):
    assert io.read(data_dir / name).geometry.steps["Z"].convert_to("Å") == pytest.approx(angstroms)


def test_lazy_reads_match_reference_reader(check_lazy, data_dir):
    readers = {
        ".tif": tifffile.imread,
        ".map": mrcfile.read,
        ".mrc": mrcfile.read,
        ".nii": lambda path: np.asarray(nibabel.load(path).dataobj),
    }
    # The axes of the vendors' files are tested in formats/test_vendor.py.
    paths = [path for path in data_dir.glob("formats_[!v]*/*") if path.suffix in readers]
    assert len(paths) >= 15
    for path in paths:
        if path.name != "shapes_multi_size.tif":
            expected = readers[path.suffix](path)
            check_lazy(path, expected.astype("f4") if path.name == "functional.nii" else expected)


def test_unequal_pages_are_rejected(data_dir):
    with pytest.raises(InputError, match=r"unequal.*72, 128, 3.*36, 64, 3"):
        io.read(data_dir / "formats_tiff/shapes_multi_size.tif")


def test_mnist(data_dir):
    images = io.read(data_dir / "mnist_test/t10k-images-idx3-ubyte.gz").data
    assert (images.shape, images.dtype) == ((10000, 28, 28), np.uint8)
    assert images.mean() / 255 == pytest.approx(0.1325, abs=1e-4)
    labels = io.read(data_dir / "mnist_test/t10k-labels-idx1-ubyte.gz").data
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_olivetti_is_in_natural_order(data_dir):
    files = sorted((data_dir / "olivetti").iterdir(), key=lambda file: int(file.stem[6:]))
    faces = io.read(data_dir / "olivetti").data
    assert faces.shape == (400, 64, 64)
    for index in (1, 9, 399):
        with Image.open(files[index]) as image:
            assert_array_equal(faces[index], np.asarray(image))


@pytest.mark.parametrize("name", ["confocal/noisy", "confocal/clean"])
def test_confocal(data_dir, name):
    expected = [tifffile.imread(data_dir / name / f"BPAE_{colour}.tif") for colour in "BGR"]
    assert_array_equal(io.read(data_dir / name).data, expected)
