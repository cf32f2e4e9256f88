"""NaN results in binary formats."""

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

STORED = np.random.default_rng(0).integers(0, 200, (12, 10))
STORED[[0, 5, 11], [0, 4, 9]] = -99
VALUES = np.where(STORED < 0, np.nan, STORED).astype("f4")


def save_with_fill_value(path, dtype):
    """Save `STORED`, and return a function that reads the raw values of such a file."""
    stored = STORED.astype(dtype)
    if path.suffix == ".tif":
        tifffile.imwrite(path, stored, extratags=[(42113, "s", 0, "-99", True)])
        return tifffile.imread
    if path.suffix == ".fits":
        fits.PrimaryHDU(stored, fits.Header({"BLANK": -99})).writeto(path)
        return lambda file: fits.getdata(file, do_not_scale_image_data=True, ignore_blank=True)
    if path.suffix == ".zarr":
        encoding = {"v": {"_FillValue": -99, "dtype": dtype}}
        dataset = xr.Dataset({"v": (("y", "x"), VALUES)})
        dataset.to_zarr(path, encoding=encoding, zarr_format=int(path.stem[-1]), consolidated=False)
        return lambda file: zarr.open(file)["v"][:]
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=stored).attrs["_FillValue"] = stored[0, 0]

    def read_dataset(path):
        with h5py.File(path) as file:
            return file["v"][:]

    return read_dataset


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(n, t) for n in ("a.tif", "a.h5", "v2.zarr", "v3.zarr") for t in ("i2", "f4")]
    + [("a.fits", "i2")],
)
def test_nan_is_written_as_the_fill_value(name, dtype, tmp_path, force_lazy, make_deferred):
    read_stored = save_with_fill_value(tmp_path / name, dtype)
    source, output = io.open_input(tmp_path / name), tmp_path / f"out-{name}"
    layout = io.resolve_layout(VALUES.shape, "YX")
    io.check_output(output, source, layout, overwrite=False, keep_dtype=True)
    io.write(output, make_deferred(VALUES, (5, 4)), source, layout, keep_dtype=True)
    assert_array_equal(read_stored(output), STORED)
    assert_array_equal(io.read(output).data, VALUES)


@pytest.mark.parametrize("name", ["o.npy", "o.tif", "o.mrc", "o.nii", "o.zarr", "o.png", "o-ubyte"])
def test_integers_without_a_fill_value_are_rejected(name, tmp_path, force_lazy):
    save_with_fill_value(tmp_path / "in.h5", "i2")
    source, layout = io.open_input(tmp_path / "in.h5"), io.resolve_layout(VALUES.shape, "YX")
    options = {"keep_dtype": name[-3:] not in ("png", "yte"), "overwrite": False}
    with pytest.raises(InputError, match=r"missing values.*--fill-missing"):
        io.check_output(tmp_path / name, source, layout, **options)
    io.check_output(tmp_path / name, source, layout, **options, fill_missing=True)


def test_fits_takes_the_fill_value_of_another_format(tmp_path, convert):
    save_with_fill_value(tmp_path / "in.h5", "i2")
    assert_array_equal(convert(tmp_path / "in.h5", "o.fits", keep_dtype=True)[0].data, VALUES)


def test_values_outside_the_valid_range_stay_missing(tmp_path, convert):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("v", data=STORED.astype("i2")).attrs["valid_min"] = 0
    assert_array_equal(convert(tmp_path / "in.h5", "o.h5", keep_dtype=True)[0].data, VALUES)


def test_unexpected_nan_is_not_rounded(save_npy, convert):
    with pytest.raises(InputError, match="the result has NaN"):
        convert(save_npy(STORED), "o.npy", result=VALUES, keep_dtype=True)


def test_mrc_statistics_exclude_nan(save_npy, convert):
    with mrcfile.open(convert(save_npy(VALUES), "o.mrc")[0].path) as file:
        actual = [file.header[name] for name in ("dmin", "dmax", "dmean", "rms")]
    expected = [function(VALUES) for function in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)]
    assert_allclose(actual, expected, rtol=1e-5)
