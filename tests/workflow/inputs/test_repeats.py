import json

import dask.array
import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter1d
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer import io
from sunlayer.cli import app
from sunlayer.errors import InputError
from sunlayer.io import limits

RNG = np.random.default_rng(0)
PEAKS = np.exp(-(((np.linspace(0, 1, 64) - RNG.uniform(size=(3, 1))) / 0.1) ** 2))
CLEAN = RNG.uniform(size=(100, 3)) @ PEAKS
REPEATS = CLEAN + RNG.normal(0, 0.4, (4, 100, 64))
OPTIONS = {"method": "linear", "effort": "quick"}


def compute_mse(estimate, clean=CLEAN):
    return np.mean((estimate - clean) ** 2)


def run_command(*arguments):
    arguments = ["denoise", *map(str, arguments), "--method", "linear", "--effort", "quick"]
    job = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert job.exit_code == 0, job.output
    return json.loads(job.stdout)


def test_result_lacks_the_axis_in_any_position():
    result = sl.denoise(REPEATS, axes="RSX", **OPTIONS)
    assert result.data.shape == result.sigma_map.shape == CLEAN.shape
    assert result.sigma == pytest.approx(0.2, rel=0.04)
    assert "the mean of 4 repeats" in result.reading
    assert compute_mse(result.data) < 0.15 * compute_mse(REPEATS.mean(0))
    assert_allclose(sl.denoise(REPEATS.T, axes="xsr", **OPTIONS).data.T, result.data, atol=1e-4)
    assert sl.denoise(REPEATS, axes="RSX", sigma=0.4, **OPTIONS).sigma == pytest.approx(0.2)


def test_differences_identify_noise_that_resembles_signal():
    noisy = CLEAN + gaussian_filter1d(REPEATS - CLEAN, 2)
    result = sl.denoise(noisy, axes="RSX", **OPTIONS)
    assert result.noise_model == "correlated"
    assert result.sigma == pytest.approx(compute_mse(noisy.mean(0)) ** 0.5, rel=0.05)
    assert compute_mse(result.data) < 0.6 * compute_mse(noisy.mean(0))


def test_missing_and_masked_repeats_raise_the_sigma_of_their_elements():
    is_valid = np.ones(REPEATS.shape, bool)
    is_valid[1:, :30], is_valid[:, 50, 7] = False, False
    result = sl.denoise(np.where(is_valid, REPEATS, np.nan), axes="RSX", **OPTIONS)
    assert np.argwhere(np.isnan(result.data)).tolist() == [[50, 7]]
    assert_allclose(result.sigma_map[[0, 99]].mean(axis=1), [0.4, 0.2], rtol=0.05)
    masked = sl.denoise(np.where(is_valid, REPEATS, 1e6), mask=is_valid, axes="RSX", **OPTIONS)
    assert_allclose(masked.data, result.data)


def test_containers_lose_the_axis():
    array = xr.DataArray(REPEATS, {"scan": range(4), "nm": range(64)}, ("scan", "cell", "nm"))
    result = sl.denoise(array, axes="RSX", **OPTIONS).data
    assert (result.dims, list(result.coords)) == (("cell", "nm"), ["nm"])
    frame = pd.DataFrame(REPEATS.reshape(4, -1).T, np.arange(6400) / 2)
    assert sl.denoise(frame, axes="XR", **OPTIONS).data.index.equals(frame.index)


def test_large_inputs_are_averaged_lazily(tmp_path, monkeypatch):
    noisy = REPEATS.copy()
    noisy[0, 3, 5] = np.nan
    expected = sl.denoise(noisy, axes="RSX", **OPTIONS).data
    np.save(tmp_path / "in.npy", noisy)
    monkeypatch.setattr(limits, "IN_MEMORY", 0)
    lazy = sl.denoise(dask.array.from_array(noisy, (1, 40, 64)), axes="RSX", **OPTIONS).data
    run_command(tmp_path / "in.npy", "-o", tmp_path / "out.npy", "--axes", "RSX")
    for actual in (lazy.compute(), np.load(tmp_path / "out.npy")):
        assert compute_mse(actual, expected) < 0.05 * compute_mse(expected)


def test_files_keep_the_geometry_of_the_other_axes(tmp_path):
    affine = np.diag([-2.0, 3, 4, 1])
    volumes = REPEATS.reshape(4, 10, 10, 64).T
    nibabel.save(nibabel.Nifti1Image(volumes, affine), tmp_path / "in.nii")
    run_command(tmp_path / "in.nii", "-o", tmp_path / "out.nii", "--axes", "XSSR")
    image = nibabel.load(tmp_path / "out.nii")
    assert_array_equal(image.affine, affine)
    assert compute_mse(image.get_fdata().T.reshape(CLEAN.shape)) < 0.01

    (tmp_path / "in").mkdir()
    for index, frame in enumerate((1000 + 100 * REPEATS).astype("u2")):
        options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(tmp_path / f"in/{index}.tif", frame, **options)
    run_command(tmp_path / "in", "-o", tmp_path / "out.tif", "--axes", "RSX", "--dtype", "same")
    source = io.read(tmp_path / "out.tif")
    assert (source.data.dtype, source.geometry.steps["X"].value) == (np.uint16, 0.5)
    assert compute_mse((source.data - 1000.0) / 100) < 0.01


def test_table_of_repeats_keeps_its_coordinate(tmp_path):
    frame = pd.DataFrame(REPEATS[:, :10].reshape(4, -1).T, columns=list("abcd"))
    frame.insert(0, "wavelength", 400 + np.arange(640) / 2)
    frame.to_csv(tmp_path / "in.csv", index=False)
    run_command(tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--axes", "XR")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.shape == (640, 2)
    assert_array_equal(written["wavelength"], frame["wavelength"])


def test_result_never_replaces_its_repeats(tmp_path):
    np.save(path := tmp_path / "in.npy", REPEATS)
    arguments = ["denoise", str(path), "-o", str(path), "--axes", "RSX", "--overwrite"]
    assert CliRunner().invoke(app, arguments).exit_code == 2
    assert_array_equal(np.load(path), REPEATS)


def test_real_repeats(data_dir):
    counts = io.read(data_dir / "spectra/xrf_32_repeats.csv").data
    reference, reference_variance = counts[8:].mean(0), counts[8:].var(0, ddof=1).mean() / 24
    errors = [
        compute_mse(estimate, reference) - reference_variance
        for estimate in (sl.denoise(counts[:8], axes="RX", effort="quick").data, counts[:8].mean(0))
    ]
    assert errors[0] < 0.3 * errors[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": "RRX"}, "repeats a letter"),
        ({"axes": "RX"}, "has 2 letters"),
        ({"axes": "RSS"}, "no spatial"),
        ({"axes": "RSX", "noise_samples": REPEATS[0]}, "both determine the noise"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        sl.denoise(REPEATS, **options)
