"""pandas objects, masked arrays, column names and torch's default dtype."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import sunlayer as sl
from sunlayer.model.settings import Settings
from sunlayer.workflow.files import denoise_file, fit_file

OPTIONS = {"method": "linear", "sigma": 1.0, "effort": "quick"}


@pytest.fixture
def noisy(peaks, add_noise):
    return add_noise(10 * peaks(200, (30,)), 1)


@pytest.fixture
def frame(noisy):
    index = pd.Index(range(100, 300), name="sample")
    return pd.DataFrame(noisy, index, [f"band {number}" for number in range(30)])


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("f8", "float64"), ("f4", "float32"), ("Float64", "Float64"), ("Int16", "Float32")],
)
def test_a_frame_keeps_its_labels_and_nullable_types(frame, dtype, expected):
    frame = frame.round().astype(dtype)
    frame.attrs["unit"] = "counts"
    result = sl.denoise(frame, **OPTIONS).data
    values = sl.denoise(frame.to_numpy(dtype.lower()), **OPTIONS).data
    pd.testing.assert_frame_equal(
        result, pd.DataFrame(values, frame.index, frame.columns, expected)
    )
    assert result.attrs == frame.attrs


def test_label_columns_and_duplicate_labels(frame, noisy):
    frame = frame.set_axis([0] * 200).set_axis(["band"] * 30, axis=1)
    frame.insert(7, "x", np.linspace(3, 9, 200) % 2)
    frame.insert(0, "kind", pd.Categorical(["oak", "elm"] * 100))
    result = sl.denoise(frame, **OPTIONS)
    pd.testing.assert_frame_equal(result.data[["kind", "x"]], frame[["kind", "x"]])
    assert_allclose(result.data["band"], sl.denoise(noisy, **OPTIONS).data, atol=1e-4)
    assert "['kind', 'x'] are labels" in result.notes[-1]


def test_a_long_frame_is_denoised_as_spectra(frame, noisy):
    long = frame.set_axis(range(900, 960, 2), axis=1).rename_axis(columns="wavelength").stack()
    long = long.reset_index(name="absorbance").sample(frac=1, random_state=0)
    result = sl.denoise(long, **OPTIONS).data.sort_index()
    assert_allclose(result["absorbance"], sl.denoise(noisy, **OPTIONS).data.ravel(), atol=1e-4)


def test_a_series_gives_a_series(noisy):
    series = pd.Series(noisy.ravel(), np.arange(6000) / 2, name="flux")
    expected = pd.Series(sl.denoise(noisy.ravel(), **OPTIONS).data, series.index, name="flux")
    pd.testing.assert_series_equal(sl.denoise(series, **OPTIONS).data, expected)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
@pytest.mark.parametrize("container", ["numpy", "dask", "pandas", "xarray"])
def test_missing_values_are_found_in_each_container(noisy, small_memory_limit, container, dtype):
    stored = np.tile(noisy, (20, 1)).astype(dtype)
    stored[[1500, 3000], 4] = -9999
    masked = np.ma.masked_equal(stored, -9999)
    data = {
        "numpy": masked,
        "dask": da.from_array(masked, 1000, asarray=False),
        "pandas": pd.DataFrame(masked).convert_dtypes(),
        "xarray": xr.DataArray(stored, attrs={"_FillValue": -9999}),
    }[container]
    with pytest.raises(sl.InputError, match=r"2 non-finite values.* sample 1500 at \(4\)"):
        sl.denoise(noisy, noise_samples=data, **OPTIONS)
    result = sl.denoise(data, axes="SX", fill_missing=True, **OPTIONS)
    assert np.argwhere(np.isnan(np.asarray(result.sigma_map))).tolist() == [[1500, 4], [3000, 4]]
    filled = np.asarray(result.data, float)
    assert_allclose(filled[[1500, 3000], 4], filled[[100, 0], 4], atol=2)  # the same spectra


def test_reordered_columns_are_refused(frame, tmp_path):
    reordered, error = frame.iloc[:, ::-1], "column 1 is 'band 29', and 'band 0' was expected"
    frame.to_csv(tmp_path / "a.csv")
    reordered.to_csv(tmp_path / "b.csv")
    sl.Denoiser(**OPTIONS).fit(frame).save(tmp_path / "estimator")
    sl.fit(frame, **OPTIONS).model.save(tmp_path / "function")
    fit_file(tmp_path / "a.csv", tmp_path / "command", Settings(**OPTIONS))
    for name in ("estimator", "function", "command"):
        model = sl.load(tmp_path / name)
        assert_array_equal(model.feature_names_in_, frame.columns)
        assert model.transform(frame).shape == frame.shape
        with pytest.raises(sl.InputError, match=error):
            model.transform(reordered)
        with pytest.raises(sl.InputError, match=error):
            sl.denoise(reordered, model=model)
        with pytest.raises(sl.InputError, match=error):
            denoise_file(tmp_path / "b.csv", tmp_path / "c.csv", Settings(), model=tmp_path / name)
    with pytest.raises(sl.InputError, match=error):
        sl.denoise(reordered, examples=frame, **OPTIONS)


def test_torchs_default_dtype_has_no_effect(noisy):
    expected = sl.denoise(noisy, **OPTIONS).data
    torch.set_default_dtype(torch.float64)
    try:
        assert_array_equal(sl.denoise(noisy, **OPTIONS).data, expected)
        assert sl.Denoiser(**OPTIONS).fit_transform(noisy).shape == noisy.shape
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("axes", [None, "YXC"])
def test_noise_of_a_small_spectrum_image_is_detected(axes, mse):
    clean = np.broadcast_to(50 + 80 / (1 + np.linspace(-9, 30, 160) ** 2), (8, 8, 160))
    noisy = xr.DataArray(
        clean + np.random.default_rng(0).normal(0, 10, clean.shape), dims=list("yxc")
    )
    result = sl.denoise(noisy, axes=axes, effort="quick")
    assert result.sigma == pytest.approx(10, rel=0.05)
    assert mse(result.data.to_numpy(), clean) < 10
