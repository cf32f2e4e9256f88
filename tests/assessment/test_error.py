import numpy as np
import pytest

import sunlayer as sl
from sunlayer.datasets import random_phantoms


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.slow
def test_interval_covers_the_true_mse(given, peaks, add_noise, mse):
    hits = []
    for seed in range(60):
        clean = peaks(300, seed=seed)
        noisy = add_noise(clean, 0.5, seed + 100)
        result = sl.denoise(noisy, sigma=0.5 if given else None, method="linear", effort="quick")
        low, high = result.estimated_mse_interval
        hits.append(low <= mse(result.data, clean) <= high)
        assert low <= result.estimated_mse <= high < 2.5 * mse(result.data, clean)
    assert np.mean(hits) >= 0.8


def test_a_measured_sigma_widens_the_interval(peaks, add_noise):
    noisy = add_noise(peaks(1000), 0.5)
    measured = sl.denoise(noisy, method="linear")
    given = sl.denoise(noisy, method="linear", sigma=measured.sigma)
    widths = [np.ptp(result.estimated_mse_interval) for result in (measured, given)]
    variance_error = 2 * measured.sigma * measured.sigma_error  # Stein's estimate moves with it
    added = np.sqrt(widths[0] ** 2 - widths[1] ** 2)
    assert added == pytest.approx(2 * 1.645 * variance_error, rel=0.2)
    assert given.sigma_error is None


@pytest.mark.parametrize(("method", "part"), [("network", "network"), ("auto", "polished")])
@pytest.mark.slow
def test_within_ten_percent_with_a_correction_on_its_own_samples(method, part, add_noise, mse):
    clean = random_phantoms(800, kind=2, size=32)
    result = sl.denoise(add_noise(clean, 1), sigma=1, effort="quick", method=method)
    assert part in result.recipe
    assert result.estimated_mse == pytest.approx(mse(result.data, clean), rel=0.1)


def test_validation_mse_makes_the_estimate_precise_at_high_noise(peaks, add_noise, mse):
    clean = peaks(300, seed=1)
    result = sl.denoise(add_noise(clean, 5), examples=peaks(1000), method="linear")
    assert result.estimated_mse == pytest.approx(mse(result.data, clean), rel=0.15)


def test_mse_estimate_under_distribution_shift(add_noise, mse):
    clean = random_phantoms(200, kind=2, size=32)
    result = sl.denoise(
        add_noise(clean, 1), examples=random_phantoms(200, size=32), method="linear"
    )
    assert result.estimated_mse == pytest.approx(mse(result.data, clean), rel=0.15)
    assert any("unlike them" in note for note in result.notes)


def test_masked_data(peaks, add_noise, mse):
    clean = peaks(600, (24, 24))
    noisy = add_noise(clean, 0.3)
    clean[..., :6] = noisy[..., :6] = 0
    result = sl.denoise(noisy, sigma=0.3, method="linear")
    assert result.estimated_mse == pytest.approx(mse(result.data, clean), rel=0.25)


def test_posterior_variance_bounds_the_interval_where_sure_cannot(peaks, mse):
    clean = peaks(300)
    noisy = clean + np.linspace(2, 6, 96) * np.random.default_rng(0).normal(size=clean.shape)
    result = sl.denoise(noisy, effort="quick")
    (low, high), error = result.estimated_mse_interval, mse(result.data, clean)
    assert 2 * result.sigma * result.sigma_error > 2 * error  # the standard error of SURE
    assert low < error < high < 7 * low


def test_error_of_identical_samples_includes_the_noise_of_their_mean(add_noise, mse):
    clean = np.tile(5 * np.random.default_rng(0).normal(size=600), (200, 1))
    result = sl.denoise(add_noise(clean, 1), axes="SX", effort="quick")
    low, high = result.estimated_mse_interval
    assert low < mse(result.data, clean) < high
