import numpy as np
import pytest
from scipy.stats import poisson

from sunlayer import InputError, io
from sunlayer.datasets import random_phantoms
from sunlayer.noise import (
    KINDS,
    WHITE,
    compute_lag_one_autocorrelation,
    estimate_whitened_sigma,
    fit_noise,
)
from sunlayer.noise.likelihoods.kinds import LIKELIHOODS


@pytest.fixture(scope="module")
def scenes():
    phantoms = random_phantoms(40, kind=2, size=64)[:, None].astype(float)
    return np.square((phantoms - phantoms.min()) / np.ptp(phantoms))


def add_photon_noise(clean, peak, read_sigma, gain=2.5, offset=100):
    rng = np.random.default_rng(3)
    return gain * (rng.poisson(peak * clean) + read_sigma * rng.normal(size=clean.shape)) + offset


@pytest.mark.parametrize(("peak", "read_sigma"), [(8, 0.3), (50, 2), (1000, 3)])
def test_photon_noise_is_fitted_within_five_percent(peak, read_sigma, scenes):
    assert_variance_function_matches(
        fit_noise(add_photon_noise(scenes, peak, read_sigma)), peak * scenes, read_sigma
    )


def assert_variance_function_matches(model, rates, read_sigma):
    assert model.name == "poisson-gaussian"
    (transform,), counts = model.transforms, np.quantile(rates, [0.05, 0.5, 0.95])
    fitted = np.sqrt(
        transform.gain.item() * (2.5 * counts + 100 - transform.intensity_offset.item())
    )
    np.testing.assert_allclose(fitted, 2.5 * np.sqrt(counts + read_sigma**2), rtol=0.05)


@pytest.mark.parametrize("rate", [0.05, 0.5, 3, 39, 41, 500])
def test_inverse_transform_is_unbiased_at_any_count(rate, scenes):
    (transform,) = fit_noise(add_photon_noise(scenes, 50, 0)).transforms
    counts = np.arange(800.0).reshape(-1, 1, 1, 1)
    mean = (
        poisson.pmf(counts.ravel(), rate)
        @ transform.whiten(transform.intensity_offset + transform.gain * counts).ravel()
    )
    restored = (
        transform.inverse_transform(np.full((1, 1, 1, 1), mean)) - transform.intensity_offset
    ) / transform.gain
    assert restored.item() == pytest.approx(rate, rel=2e-3)


def test_saturation_and_hot_pixels_do_not_bias_the_variance_function(scenes):
    noisy = add_photon_noise(scenes, 200, 2)
    noisy = noisy.clip(max=np.quantile(noisy, 0.97))
    noisy.flat[::5003] = noisy.max()
    assert_variance_function_matches(fit_noise(noisy), 200 * scenes, 2)


def test_per_channel_sigmas_are_estimated(scenes):
    sigmas = np.array([0.1, 0.2, 0.4])[:, None, None]
    noisy = scenes + sigmas * np.random.default_rng(0).normal(size=(40, 3, 64, 64))
    model = fit_noise(noisy)
    assert model.name == "per-channel"
    estimated = estimate_whitened_sigma(model, noisy).sigma * model.transforms[0].relative_std
    np.testing.assert_allclose(estimated, sigmas, rtol=0.03)


def test_per_feature_sigmas_are_estimated_with_one_outlier(peaks):
    sigmas = np.geomspace(0.2, 1, 96)
    sigmas[30] = 3
    noisy = (peaks(600) + sigmas * np.random.default_rng(0).normal(size=(600, 96)))[:, None]
    model = fit_noise(noisy)
    assert model.name == "per-feature"
    estimated = estimate_whitened_sigma(model, noisy).sigma * model.transforms[0].relative_std[0]
    np.testing.assert_allclose(estimated, sigmas, rtol=0.12)


@pytest.mark.parametrize("shape", [(300, 128), (40, 64, 64), (4, 32, 32, 32)])
def test_correlated_noise_is_whitened(shape, peaks, correlated):
    noise = 2 * correlated(shape)[:, None]
    noisy = peaks(shape[0], shape[1:])[:, None] + noise
    model = fit_noise(noisy)
    assert model.name == "correlated"
    assert (
        abs(compute_lag_one_autocorrelation(model.whiten(noise) - model.whiten(0 * noise))) < 0.05
    )
    assert estimate_whitened_sigma(model, noisy).sigma == pytest.approx(2, rel=0.05)
    np.testing.assert_allclose(
        model.inverse_transform(model.compute_expected_transform(noisy)), noisy, atol=1e-9
    )


def test_correlated_photon_noise_is_detected(scenes):
    noise = add_photon_noise(scenes, 100, 2) - (250 * scenes + 100)
    noise += 0.4 * np.roll(noise, 1, -1)
    noisy = 250 * scenes + noise
    model = fit_noise(noisy)
    assert model.name == "poisson-gaussian+correlated"
    assert estimate_whitened_sigma(model, noisy).sigma == pytest.approx(noise.std(), rel=0.06)


@pytest.mark.parametrize("relative_sigma", [0.25, 1, 4])
def test_white_noise_is_detected_on_synthetic_data(
    relative_sigma, scenes, peaks, photograph, add_noise
):
    for clean in (scenes, peaks(60)[:, None], photograph(200, 200)[None, None]):
        assert fit_noise(add_noise(clean, relative_sigma * clean.std())).is_white


@pytest.mark.parametrize("relative_sigma", [0.25, 1, 4])
def test_white_noise_is_detected_on_public_data(relative_sigma, data_dir, add_noise):
    digits = io.read(data_dir / "mnist_test/t10k-images-idx3-ubyte.gz").data[:500, None] / 255
    heartbeats = np.loadtxt(data_dir / "ecg5000/ECG5000_TRAIN.txt")[:, None, 1:]
    for clean in (digits, heartbeats):
        assert fit_noise(add_noise(clean, relative_sigma * clean.std())).is_white


def test_white_model_returns_its_argument():
    values = np.ones((2, 1, 4), np.float32)
    for method in (
        WHITE.whiten,
        WHITE.compute_expected_transform,
        WHITE.inverse_transform,
        WHITE.apply_inverse_jacobian,
    ):
        assert method(values) is values


@pytest.mark.parametrize("name", KINDS)
def test_model_properties_match_the_kind(name, scenes):
    noisy = add_photon_noise(scenes, 50, 2)
    model, kind = fit_noise(noisy, name), KINDS[name]
    assert (model.name, model.is_white) == (name, False)
    assert model.is_correlated == kind.is_correlated
    assert model.is_position_dependent == kind.requires_alignment
    assert model.has_photons == (name in ("poisson-gaussian", *LIKELIHOODS))
    assert model.whiten(noisy.astype(np.float32)).dtype == np.float64


@pytest.mark.parametrize("size", [16, 24, 32, 48])
@pytest.mark.parametrize("kind", [1, 2])
def test_edges_of_small_images_are_not_detected_as_heteroscedastic_noise(size, kind, add_noise):
    clean = random_phantoms(200, kind=kind, size=size)[:, None]
    assert [fit_noise(add_noise(clean, sigma)).name for sigma in (0.25, 0.5, 1)] == ["white"] * 3


def test_specified_kind_raises_on_insufficient_data():
    with pytest.raises(InputError, match=r"too small.*noise='per-feature'.*\(5, 1, 50\)"):
        fit_noise(np.random.default_rng(0).normal(size=(5, 1, 50)), "per-feature")
