import nibabel as nib
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

CHANGED = {"datatype", "bitpix", "scl_slope", "scl_inter"}


@pytest.mark.parametrize("output_name", ["out.nii", "out.nii.gz"])
@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("anatomical.nii", "XYZ"),
        ("functional.nii", "XYZT"),
        ("small_64D.nii", "XYZT"),
        ("example_nifti2.nii.gz", "XYZT"),
    ],
)
def test_real_files_round_trip(convert, data_dir, name, axes, output_name):
    path = data_dir / "formats_nifti" / name
    original, source, (reloaded, notes) = nib.load(path), io.read(path), convert(path, output_name)
    assert_allclose(source.data, original.get_fdata(), rtol=1e-7)
    assert (source.axes, reloaded.axes, notes) == (axes, axes, [])
    written = nib.load(reloaded.path)
    assert_array_equal(written.get_fdata(), source.data)
    assert (type(written), written.get_data_dtype().name) == (type(original), "float32")
    assert written.header.extensions == original.header.extensions
    for key in set(original.header) - CHANGED:
        assert_array_equal(written.header[key], original.header[key])


def test_slope_and_intercept_apply_once(convert, check_lazy, make_values, tmp_path):
    stored = make_values((5, 6, 7, 2), "i2")
    image = nib.Nifti1Image(
        stored, np.array([[0, 2, 0, 5], [3, 0, 0, 6], [0, 0, 4, 7], [0, 0, 0, 1]])
    )
    image.header.set_slope_inter(0.5, -100)
    nib.save(image, tmp_path / "in.nii")
    check_lazy(tmp_path / "in.nii", (stored * 0.5 - 100).astype("f4"))
    written = nib.load(convert(tmp_path / "in.nii", "out.nii")[0].path)
    assert_array_equal(written.get_fdata(), stored * 0.5 - 100)
    assert_array_equal(written.affine, image.affine)
    assert (written.get_data_dtype(), written.header["bitpix"]) == (np.float32, 32)


def test_voxel_sizes_round_trip_with_tiff(convert, make_values, tmp_path):
    data = make_values((2, 5, 6, 7))
    metadata = {"axes": "TZYX", "spacing": 2.5, "unit": "um", "finterval": 3}
    tifffile.imwrite(tmp_path / "in.tif", data, imagej=True, resolution=(4, 2), metadata=metadata)
    reloaded, notes = convert(tmp_path / "in.tif", "out.nii")
    written = nib.load(reloaded.path)
    assert_array_equal(written.get_fdata(), data.T)
    assert "(7, 6, 5, 2)" in notes[0]
    assert written.header.get_zooms() == (0.25, 0.5, 2.5, 3)
    assert written.header.get_xyzt_units() == ("micron", "sec")
    assert_array_equal(written.affine, np.diag([0.25, 0.5, 2.5, 1]))
    steps = {"X": (0.25, "µm"), "Y": (0.5, "µm"), "Z": (2.5, "µm"), "T": (3, "s")}
    assert convert(reloaded.path, "back.tif")[0].geometry.steps == steps


def test_volume_axis_order_is_recorded_in_affine(convert, make_values, tmp_path):
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "mm"}
    tifffile.imwrite(
        tmp_path / "in.tif",
        make_values((5, 6, 7)),
        imagej=True,
        resolution=(1, 0.5),
        metadata=metadata,
    )
    written = nib.load(convert(tmp_path / "in.tif", "out.nii")[0].path)
    assert (written.shape, written.header.get_zooms()) == ((5, 6, 7), (3, 2, 1))
    assert_array_equal(written.affine[:3, :3], [[0, 0, 1], [0, 2, 0], [3, 0, 0]])


def test_long_axis_selects_nifti_2(convert, save_npy, make_values):
    written = nib.load(convert(save_npy(make_values((2**15, 2))), "out.nii")[0].path)
    assert isinstance(written, nib.Nifti2Image)
    assert_array_equal(written.get_fdata(), make_values((2**15, 2)))


def test_colour_voxels_are_rejected(tmp_path):
    colours = np.zeros((2, 2, 2), [("R", "u1"), ("G", "u1"), ("B", "u1")])
    nib.save(nib.Nifti1Image(colours, np.eye(4)), tmp_path / "in.nii")
    with pytest.raises(InputError, match=r"in\.nii holds RGB"):
        io.read(tmp_path / "in.nii")
