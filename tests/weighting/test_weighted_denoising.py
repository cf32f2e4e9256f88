"""Missing elements and a sigma for each element, against closed forms and complete data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import sunlayer as sl

SIGMA = 0.5
LINEAR = {"method": "linear", "effort": "quick"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def spectra(peaks, add_noise):
    clean = peaks(300)
    return clean, add_noise(clean, SIGMA), np.random.default_rng(2).random(clean.shape) > 0.1


@pytest.fixture(scope="module")
def masked_result(spectra):
    return sl.denoise(spectra[1], mask=spectra[2], effort="quick")


@pytest.mark.parametrize("pattern", ["random gaps", "one long gap", "rough sigma"])
def test_result_is_the_posterior_mean_of_a_gaussian_prior(pattern, rng, mse):
    loadings = rng.normal(size=(4, 40))  # not smooth, so interpolation cannot help
    examples, clean = np.split(rng.normal(size=(4200, 4)) @ loadings, [4000])
    sigma = {
        "random gaps": np.where(rng.random(clean.shape) < 0.3, np.inf, 1),
        "one long gap": np.where(np.arange(40) < 22, np.inf, np.ones(clean.shape)),
        "rough sigma": np.exp(0.4 * rng.normal(size=clean.shape)),
    }[pattern]
    noisy = clean + np.where(np.isinf(sigma), np.nan, sigma) * rng.normal(size=clean.shape)
    weighted = loadings / sigma[:, None] ** 2
    scores = np.linalg.solve(
        np.eye(4) + weighted @ loadings.T, weighted @ np.nan_to_num(noisy)[..., None]
    )
    expected = scores[..., 0] @ loadings
    options = {"sigma": sigma if pattern == "rough sigma" else 1, "fill_missing": True}
    result = sl.denoise(noisy, examples=examples, axes="SX", **options, **LINEAR)
    assert mse(result.data, expected) < 0.1 * mse(expected, clean)


def test_a_tenth_missing_costs_little(spectra, masked_result, mse):
    clean, noisy, valid = spectra
    error = mse(masked_result.data[valid], clean[valid])
    assert error < 1.2 * mse(sl.denoise(noisy, effort="quick").data[valid], clean[valid])
    assert masked_result.sigma == pytest.approx(SIGMA, rel=0.03)
    low, high = masked_result.estimated_mse_interval
    assert low < error < high
    assert f"{100 * np.mean(~valid):.3g}% missing" in masked_result.noise_detail
    assert_array_equal(np.isnan(masked_result.sigma_map), ~valid)


@pytest.mark.parametrize("form", ["mask", "nan", "masked array", "fill value"])
def test_missing_elements_have_no_effect_and_are_returned_as_given(form, spectra, masked_result):
    _, noisy, valid = spectra
    stored = np.where(valid, noisy, {"nan": np.nan, "mask": np.inf}.get(form, -9999))
    data = {
        "masked array": np.ma.array(stored, mask=~valid),
        "fill value": xr.DataArray(stored, attrs={"_FillValue": -9999}),
    }.get(form, stored)
    result = sl.denoise(data, mask=valid if form == "mask" else None, effort="quick").data
    assert type(result) is type(data)
    assert_allclose(np.asarray(result), np.where(valid, masked_result.data, stored), atol=1e-4)
    assert_array_equal(np.ma.getmaskarray(result), np.ma.getmaskarray(data))


def test_saved_model_reproduces_the_result_and_can_fill(spectra, masked_result, mse, tmp_path):
    clean, noisy, valid = spectra
    masked_result.model.save(tmp_path / "model")
    model, gapped = sl.load(tmp_path / "model"), np.where(valid, noisy, np.nan)
    assert_allclose(
        model.transform(gapped[5:9]), np.where(valid, masked_result.data, np.nan)[5:9], atol=1e-4
    )
    filled = model.set_params(fill_missing=True).transform(gapped)
    assert mse(filled[~valid], clean[~valid]) < 0.1 * SIGMA**2


def test_half_missing_costs_about_half_the_information(spectra, rng, mse):
    clean, noisy, _ = spectra
    valid = rng.random(clean.shape) < 0.5
    masked, whole = (sl.denoise(noisy, mask=mask, **LINEAR) for mask in (valid, None))
    assert mse(masked.data[valid], clean[valid]) < 2.5 * mse(whole.data, clean)
    assert "varies" not in masked.noise_detail


def test_gaps_in_the_examples_cost_little(spectra, peaks, mse):
    (clean, noisy, valid), examples = spectra, peaks(300, seed=5)
    gapped, whole = (
        sl.denoise(noisy, examples=x, **LINEAR).data
        for x in (np.where(valid, examples, np.nan), examples)
    )
    assert mse(gapped, clean) < 1.02 * mse(whole, clean)


def test_gaps_in_zero_padding_do_not_harm_the_rest(spectra, masked_result, rng, mse):
    clean, noisy, valid = spectra
    padding = np.where(rng.random((300, 30)) < 0.1, np.nan, 0)
    padded = np.hstack([np.where(valid, noisy, np.nan), padding])
    denoised, unchanged = np.split(sl.denoise(padded, effort="quick").data, [96], axis=1)
    assert_array_equal(unchanged, padding)
    expected = mse(masked_result.data[valid], clean[valid])
    assert mse(denoised[valid], clean[valid]) < 1.2 * expected


def test_image_with_a_large_hole(photograph, add_noise, mse):
    clean = photograph(96, 96)
    noisy, valid = add_noise(clean, 0.1), np.hypot(*np.mgrid[:96, :96] - 40) > 25
    masked, whole = (sl.denoise(noisy, mask=mask, effort="quick") for mask in (valid, None))
    assert masked.axes == "YX"
    assert mse(masked.data[valid], clean[valid]) < 1.15 * mse(whole.data[valid], clean[valid])


def test_samples_that_are_entirely_missing(spectra, mse):
    clean, noisy, _ = spectra
    valid = np.arange(300)[:, None] % 3 > 0
    result = sl.denoise(np.where(valid, noisy, np.nan), **LINEAR).data
    assert np.isnan(result[::3]).all()
    assert mse(result[1::3], clean[1::3]) < 0.15 * SIGMA**2


def test_complex_data_with_a_mask(spectra, mse):
    clean, noisy, valid = spectra
    data = noisy + 1j * noisy[::-1]
    result = sl.denoise(data, mask=valid, **LINEAR)
    assert_array_equal(result.data[~valid], data[~valid])
    assert mse(result.data[valid].imag, clean[::-1][valid]) < 0.2 * SIGMA**2
    assert result.sigma_map.shape == result.outlier_mask.shape == data.shape


@pytest.mark.parametrize("shape", [(300, 1), (96,), (300, 96)])
def test_sigma_array_beats_its_root_mean_square(shape, spectra, rng, mse):
    clean, sigma = spectra[0], SIGMA * np.exp(0.7 * rng.normal(size=shape))
    noisy, rms = clean + sigma * rng.normal(size=clean.shape), np.sqrt(np.mean(sigma**2))
    result = sl.denoise(noisy, sigma=sigma, axes="SX", **LINEAR)
    uniform = sl.denoise(noisy, sigma=rms, noise="white", axes="SX", **LINEAR)
    assert mse(result.data, clean) < (0.9 if shape[-1] == 1 else 0.5) * mse(uniform.data, clean)
    assert (result.sigma, result.sigma_error) == (pytest.approx(rms), None)
    assert_allclose(result.sigma_map, np.broadcast_to(sigma, clean.shape))


def test_constant_sigma_array_equals_the_scalar(spectra):
    options = {"noise": "white", **LINEAR}
    results = [sl.denoise(spectra[1], sigma=x, **options).data for x in (SIGMA, np.full(96, SIGMA))]
    assert_allclose(*results, atol=1e-4)


def test_root_of_the_counts_as_sigma_gives_no_bias(spectra, rng, mse):
    rates = 2 + 3 * spectra[0]
    counts = rng.poisson(rates)
    result = sl.denoise(counts, sigma=np.sqrt(counts), **LINEAR)
    assert abs(np.mean(result.data - rates)) < 0.1  # weights of 1 / counts would give about -1
    assert mse(result.data, rates) < 0.12 * mse(counts, rates)


def test_uncertainty_column_is_used_as_sigma(rng, mse):
    wavelength = np.linspace(400, 700, 600)
    clean, error = 5 + np.sin(wavelength / 9), np.where(rng.random(600) < 0.3, 1.0, 0.1)
    flux = clean + error * rng.normal(size=600)
    frame = pd.DataFrame({"wavelength": wavelength, "flux": flux, "flux_err": error})
    result = sl.denoise(frame, effort="quick")
    assert_allclose(result.sigma_map[:, 0], error)
    assert mse(result.data["flux"], clean) < 0.5 * 0.1**2


def test_sigma_map_of_photon_noise_follows_the_rate(spectra, rng):
    rates = 5 + 20 * spectra[0]
    ratio = sl.denoise(rng.poisson(rates), **LINEAR).sigma_map / np.sqrt(rates)
    assert_allclose(np.quantile(ratio, [0.05, 0.5, 0.95]), 1, atol=0.1)


def test_spikes_are_located_and_replaced_on_request(spectra, rng):
    clean, noisy, _ = spectra
    is_spike = rng.random(clean.shape) < 0.002
    kept, replaced = (sl.denoise(noisy + 30 * is_spike, despike=x, **LINEAR) for x in (False, True))
    assert_array_equal(kept.data[is_spike], noisy[is_spike] + 30)
    assert np.abs(replaced.data - clean)[is_spike].max() < 2 * SIGMA
    for result in (kept, replaced):
        assert result.outlier_mask[is_spike].all()
        assert result.outlier_mask.sum() < 1.2 * is_spike.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones(95, bool)}, r"mask has shape \(95,\).*input's shape \(300, 96\)"),
        ({"sigma": np.ones((2, 300, 96))}, r"sigma has shape \(2, 300, 96\)"),
        ({"mask": np.zeros(96, bool)}, "no valid element"),
        ({"mask": np.full(96, 0.5)}, "booleans or integers"),
        ({"sigma": -np.ones(96)}, "none negative"),
        ({"sigma": np.full(96, np.nan)}, "some positive and finite"),
    ],
)
def test_invalid_mask_or_sigma_is_refused(options, message, spectra):
    with pytest.raises(sl.InputError, match=message):
        sl.denoise(spectra[1], **options)


def test_data_that_is_all_missing_is_refused():
    with pytest.raises(sl.InputError, match="no valid element"):
        sl.denoise(np.full((40, 50), np.nan))
