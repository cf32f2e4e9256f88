"""Each axis keeps its step and meaning in another format, as that format's library reads it."""

import mrcfile
import nibabel as nib
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError


def test_nifti_to_mrc(convert, make_values, tmp_path):
    image = nib.Nifti1Image(make_values((4, 5, 6)), np.diag([1.0, 2, 5, 1]))
    image.header.set_xyzt_units("mm")
    nib.save(image, tmp_path / "in.nii")
    with mrcfile.open(convert(tmp_path / "in.nii", "out.mrc")[0].path) as mrc:
        assert (mrc.header.nx, mrc.header.ny, mrc.header.nz) == (4, 5, 6)
        assert (mrc.voxel_size.tolist(), mrc.is_volume()) == ((1e7, 2e7, 5e7), True)
        assert_array_equal(mrc.data, make_values((4, 5, 6)).T)


@pytest.mark.parametrize(
    ("axes", "shape", "zooms"),
    [
        ("TYX", (7, 6, 1, 5), (0.5, 0.25, 1, 30)),
        ("CYX", (7, 6, 1, 1, 5), (0.5, 0.25, 1, 1, 1)),
    ],
)
def test_nifti_first_three_axes_are_spatial(convert, make_values, tmp_path, axes, shape, zooms):
    metadata = {"axes": axes, "unit": "um", "finterval": 30 if "T" in axes else 0}
    path = tmp_path / "in.tif"
    tifffile.imwrite(
        path, make_values((5, 6, 7)), imagej=True, resolution=(2, 4), metadata=metadata
    )
    image = nib.load(convert(path, "out.nii")[0].path)
    assert (image.shape, image.header.get_zooms()) == (shape, zooms)
    assert_array_equal(image.get_fdata().squeeze(), make_values((5, 6, 7)).T)


def test_description_uses_array_axis_order():
    assert "28 x 24 x 12 (axes XYZ)" in io.resolve_layout((28, 24, 12), "XYZ").describe()


@pytest.mark.parametrize(
    "name",
    [
        *("o.npy", "o.npz", "o.tif", "o.ome.tif", "o.mrc", "o.nii", "o.h5", "o.hspy", "o.zarr"),
        *("o.fits", "o.mat", "o"),
    ],
)
@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2"])
def test_keep_dtype_rounds_and_clips(convert, save_npy, name, dtype):
    info = np.iinfo(dtype)
    result = np.tile([info.min - 3, info.min - 0.4, 2.6, 7.4, info.max + 0.6], (2, 6, 1))
    reloaded, notes = convert(
        save_npy(np.zeros(result.shape, dtype)), name, result=result, keep_dtype=True
    )
    assert reloaded.data.dtype.name == np.dtype(dtype).name
    assert reloaded.data[1, 2].tolist() == [info.min, info.min, 3, 7, info.max]
    assert notes == ["The output holds integers: values were rounded, and 24 of 60 were clipped."]


def test_keep_dtype_has_no_effect_on_floats(convert, save_npy, make_values):
    reloaded, notes = convert(save_npy(make_values((5, 6))), "o.npy", keep_dtype=True)
    assert (reloaded.data.tolist(), notes) == (make_values((5, 6)).tolist(), [])


def test_64_bit_integers_do_not_wrap(convert, save_npy):
    result = np.array([[1e19, -1e19]])
    reloaded, _ = convert(save_npy(np.zeros((1, 2), "i8")), "o.npy", result=result, keep_dtype=True)
    assert np.sign(reloaded.data).tolist() == [[1, -1]]


@pytest.mark.parametrize(("name", "dtype"), [("o.mrc", "i4"), ("o.idx", "u2"), ("o.png", "i2")])
def test_unsupported_dtype_is_rejected(convert, save_npy, make_values, name, dtype):
    with pytest.raises(InputError, match="no type"):
        convert(save_npy(make_values((5, 6), dtype)), name, keep_dtype=True)


def test_scaled_integers_are_repacked_or_rejected(convert, make_values, tmp_path):
    image = nib.Nifti1Image(make_values((5, 6, 7), "i2"), np.eye(4))
    image.header.set_slope_inter(0.5, -100)
    nib.save(image, path := tmp_path / "in.nii")
    result = nib.load(path).get_fdata() + 0.9
    written = nib.load(convert(path, "out.nii", result=result, keep_dtype=True)[0].path)
    assert written.get_data_dtype() == np.int16
    assert_array_equal(written.get_fdata(), nib.load(path).get_fdata() + 1)
    with pytest.raises(InputError, match="requires the input's scaling"):
        convert(path, "out.tif", keep_dtype=True)
