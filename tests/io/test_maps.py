"""Masks and noise levels in files of their own."""

from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sunlayer import io
from sunlayer.errors import InputError

SHAPE = (6, 6, 6)  # equal lengths, so that only the labels identify the axes
SIGMA = np.random.default_rng(0).uniform(0.1, 0.9, SHAPE).astype("f4")


def save_map(path, values, source):
    layout = io.resolve_layout(source.data.shape, labels=source.axes)
    io.check_map_output(path, source, layout, values.dtype, overwrite=False)
    io.write_map(path, values, source, layout)
    return path


@pytest.fixture
def volume(tmp_path):
    """A NIfTI volume of scaled integers."""
    image = nibabel.Nifti1Image(np.ones(SHAPE, "i2"), np.diag([-2.0, 3, 4, 1]))
    image.header.set_slope_inter(10, 500)
    nibabel.save(image, tmp_path / "in.nii")
    return io.read(tmp_path / "in.nii")


@pytest.mark.parametrize("suffix", [".nii", ".npy", ".tif", ".mrc", ".h5", ".fits", ".ome.zarr"])
@pytest.mark.parametrize("values", [SIGMA, SIGMA > 0.5], ids=["sigma", "mask"])
def test_round_trip(suffix, values, volume, tmp_path, make_deferred):
    deferred = replace(make_deferred(values, (4, 3, 6)), dtype=values.dtype)
    for name, result in (("array", values), ("deferred", deferred)):
        actual = io.read_map(save_map(tmp_path / f"{name}{suffix}", result, volume), volume)
        assert_array_equal(actual, values)
        assert actual.dtype.name == ("float32" if values is SIGMA else "uint8")


def test_nifti_keeps_its_affine(volume, tmp_path):
    image = nibabel.load(save_map(tmp_path / "map.nii", SIGMA[0], volume))
    assert_array_equal(image.affine, np.diag([-2.0, 3, 4, 1]))
    assert_array_equal(image.get_fdata(), np.broadcast_to(SIGMA[0], SHAPE))


def test_fits_keeps_its_coordinates_and_no_other_data(tmp_path):
    science = fits.ImageHDU(np.ones(SHAPE, "u2"), fits.Header({"CRVAL1": 12.5}), name="SCI")
    hdus = [fits.PrimaryHDU(), science, fits.ImageHDU(SIGMA, name="ERR")]
    fits.HDUList(hdus).writeto(tmp_path / "in.fits")
    with fits.open(save_map(tmp_path / "map.fits", SIGMA, io.read(tmp_path / "in.fits"))) as file:
        file.verify("exception")
        assert (len(file), file[0].header["CRVAL1"]) == (1, 12.5)
        assert_array_equal(file[0].data, SIGMA)


def test_tiff_keeps_its_georeferencing_and_no_fill_value(tmp_path):
    tags = [(42113, "s", 0, "0", True), (33550, "d", 3, (30.0, 30.0, 0.0), True)]
    tifffile.imwrite(tmp_path / "in.tif", np.ones((6, 6), "u2"), extratags=tags)
    path = save_map(tmp_path / "map.tif", SIGMA[0] > 0.5, io.read(tmp_path / "in.tif"))
    assert_array_equal(io.read(path).data, SIGMA[0] > 0.5)
    with tifffile.TiffFile(path) as file:
        assert file.pages[0].tags[33550].value == (30, 30, 0)


def test_directory_of_images(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(6):
        Image.new("L", (6, 6)).save(tmp_path / f"in/{index}.png")
    source = io.read(tmp_path / "in")
    for name, values in (("sigma/0.png.tif", SIGMA), ("mask/0.png", SIGMA > 0.5)):
        path = save_map((tmp_path / name).parent, values, source)
        assert (tmp_path / name).exists()
        assert_array_equal(io.read_map(path, source), values)
    with pytest.raises(InputError):
        save_map(tmp_path / "in", SIGMA, source)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_table_keeps_its_labels(suffix, tmp_path, make_values):
    frame = pd.DataFrame(make_values((20, 12), "f8"), columns=np.arange(900, 924, 2))
    frame.to_csv(tmp_path / "in.csv")
    source = io.read(tmp_path / "in.csv")
    ramp = np.linspace(1, 2, 12)  # resembles a header
    for name, values in (("sigma", ramp), ("mask", source.data > 10)):
        actual = io.read_map(save_map(tmp_path / f"{name}{suffix}", values, source), source)
        assert_allclose(actual, np.broadcast_to(values, (20, 12)))
    np.savetxt(tmp_path / "plain.csv", np.tile(ramp, (20, 1)), delimiter=",")
    assert_allclose(io.read_map(tmp_path / "plain.csv", source), np.tile(ramp, (20, 1)))
    pd.DataFrame({"wavelength": frame.columns, "sigma": ramp}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert_allclose(io.read_map(tmp_path / "a.csv", source), ramp[None])


def test_smaller_map_broadcasts(volume, tmp_path):
    np.save(tmp_path / "plane.npy", SIGMA[0])
    assert_array_equal(io.read_map(tmp_path / "plane.npy", volume), SIGMA[:1], strict=True)
    tifffile.imwrite(tmp_path / "plane.tif", SIGMA[0])  # YX, and the volume is XYZ
    assert_array_equal(io.read_map(tmp_path / "plane.tif", volume), SIGMA[0].T[..., None])
    np.save(tmp_path / "other.npy", SIGMA[0, :, :5])
    with pytest.raises(InputError, match=r"shape \(6, 5\), which does not broadcast.*\(6, 6, 6\)"):
        io.read_map(tmp_path / "other.npy", volume)


def test_invalid_outputs_are_rejected(volume, tmp_path):
    with pytest.raises(InputError, match="holds only integers"):
        save_map(tmp_path / "map.png", SIGMA, volume)
    layout = io.resolve_layout(SHAPE, labels=volume.axes)
    with pytest.raises(InputError, match="input"):
        io.check_map_output(volume.path, volume, layout, bool, overwrite=True)
