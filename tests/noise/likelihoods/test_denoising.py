"""Each likelihood through `denoise` and a saved model, with no option but the effort."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sunlayer as sl


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def spectra():
    bands = np.exp(-(((np.arange(128) - np.array([[30], [55], [100]])) / 6) ** 2))
    return np.random.default_rng(1).uniform(size=(150, 3)) @ bands


@pytest.mark.parametrize("mean", [0.02, 3])
def test_counts_stay_non_negative_and_keep_their_total(mean, spectra, rng, mse, tmp_path):
    rates = mean * spectra / spectra.mean()
    counts = rng.poisson(rates)
    result = sl.denoise(counts, effort="quick", axes="SX")
    assert result.noise_model == "poisson"
    assert result.fallback_reason is None
    assert result.data.min() >= 0
    assert result.data.sum() == pytest.approx(counts.sum(), rel=0.01)
    assert mse(result.data, rates) < 0.1 * mse(counts, rates)
    result.model.save(tmp_path / "model")
    np.testing.assert_allclose(
        sl.load(tmp_path / "model").transform(counts), result.data, atol=1e-4
    )


@pytest.mark.parametrize("has_examples", [False, True])
def test_low_counts_at_the_default_effort(has_examples, spectra, rng, mse):
    counts = rng.poisson(rates := 0.2 * spectra / spectra.mean())
    options = {"examples": rates[75:]} if has_examples else {}
    result = sl.denoise(counts[:75], axes="SX", **options)
    assert mse(result.data, rates[:75]) < 0.08 * mse(counts, rates)


def test_count_image_beats_a_tuned_filter_and_follows_its_units(rng, mse):
    rates = 0.1 + 0.1 * np.sin(np.arange(160) / 12)[:, None] * np.cos(np.arange(160) / 5)
    counts = rng.poisson(rates)
    result = sl.denoise(counts, effort="quick")
    assert result.axes == "YX"
    filtered = [gaussian_filter(counts.astype(float), width) for width in (2, 3, 4, 5, 6)]
    assert mse(result.data, rates) < min(mse(each, rates) for each in filtered)
    scaled = sl.denoise(100 + 2.5 * counts, effort="quick").data
    np.testing.assert_allclose((scaled - 100) / 2.5, result.data, atol=2e-3)


def test_rician_bias_is_removed_and_another_level_is_refused(spectra, rng, mse):
    def draw_magnitudes(sigma):
        return np.hypot(rng.normal(spectra, sigma), rng.normal(0, sigma, spectra.shape))

    result = sl.denoise(noisy := draw_magnitudes(0.15), effort="quick")
    assert result.noise_model == "rician"
    assert result.fallback_reason is None
    is_dark = spectra < 0.01
    assert 0 <= result.data.min() <= result.data[is_dark].mean() < 0.3 * noisy[is_dark].mean()
    assert mse(result.data, spectra) < 0.1 * mse(noisy, spectra)
    noisy = draw_magnitudes(0.15)
    assert mse(sl.denoise(noisy, model=result.model).data, spectra) < 0.1 * mse(noisy, spectra)
    with pytest.raises(sl.InputError, match="model is for rician noise"):
        sl.denoise(draw_magnitudes(0.07), model=result.model)


def test_clipping_bias_is_removed(spectra, rng):
    noisy = rng.normal(spectra, 0.2).clip(min=0)
    result = sl.denoise(noisy, effort="quick")
    assert "values clipped at 0" in result.noise_detail
    is_dark = spectra < 0.01
    assert 0 <= result.data.min() <= result.data[is_dark].mean() < 0.2 * noisy[is_dark].mean()
