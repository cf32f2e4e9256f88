import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sunlayer import io
from sunlayer.datasets import random_phantoms
from sunlayer.noise import compute_lag_one_autocorrelation, estimate_noise


@pytest.mark.parametrize("sigma", [0.5, 1, 5])
@pytest.mark.parametrize("kind", [1, 2])
def test_sigma_of_phantoms_is_within_one_percent(kind, sigma, add_noise):
    clean = random_phantoms(200, kind=kind, size=64)[:, None]
    assert estimate_noise(add_noise(clean, sigma)).sigma == pytest.approx(sigma, rel=0.01)


@pytest.mark.parametrize("name", ["mnist_test/t10k-images-idx3-ubyte.gz", "olivetti"])
def test_sigma_of_real_images_is_within_one_percent(name, data_dir, add_noise):
    clean = io.read(data_dir / name).data[:2000, None] / 255
    assert estimate_noise(add_noise(clean, 0.5)).sigma == pytest.approx(0.5, rel=0.01)


def test_sigma_of_ecg_signals_is_within_three_percent(data_dir, add_noise):
    clean = np.loadtxt(data_dir / "ecg5000/ECG5000_TRAIN.txt")[:, None, 1:]
    assert estimate_noise(add_noise(clean, 1)).sigma == pytest.approx(1, rel=0.03)


def test_sigma_with_a_nonsmooth_low_rank_signal(add_noise):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(400, 1, 10)) @ rng.normal(size=(10, 120))
    assert estimate_noise(add_noise(clean, 0.7)).sigma == pytest.approx(0.7, rel=0.02)


def test_standard_error_is_calibrated(peaks, add_noise):
    clean = peaks(60)[:, None]
    levels = [estimate_noise(add_noise(clean, 1, seed)) for seed in range(200)]
    z_scores = np.array([(level.sigma - 1) / level.standard_error for level in levels])
    assert 0.7 < np.sqrt(np.mean(z_scores**2)) < 1.3


def test_standard_error_covers_the_bias_from_texture(data_dir, add_noise):
    faces = io.read(data_dir / "olivetti").data[:, None, ::2, ::2] / 255
    levels = [estimate_noise(add_noise(faces, 0.2, seed)) for seed in range(5)]
    assert all(0.2 < level.sigma < 0.2 + 2 * level.standard_error for level in levels)


def test_smooth_signal_does_not_increase_the_standard_error(add_noise):
    fields = np.random.default_rng(0).normal(size=(300, 1, 32, 32))
    level = estimate_noise(add_noise(4 * gaussian_filter(fields, (0, 0, 1.5, 1.5)), 1))
    sampling_error = (2 * fields.size / 3) ** -0.5  # of sigma, from a third of the elements
    assert level.standard_error < 2 * sampling_error


def test_masks_and_blank_frames_do_not_bias_sigma(peaks, add_noise):
    noisy = add_noise(peaks(100, (32, 32))[:, None], 1)
    noisy[..., :8] = 0
    noisy[:10] = 0
    level = estimate_noise(noisy)
    assert level.sigma == pytest.approx(1, rel=0.02)
    assert level.coverage == pytest.approx(0.9 * 0.75)


def test_lag_one_autocorrelation_of_a_moving_average():
    white = np.random.default_rng(0).normal(size=(50, 1, 40, 41))
    assert compute_lag_one_autocorrelation(white) == pytest.approx(0, abs=0.02)
    assert compute_lag_one_autocorrelation(white[..., 1:] + white[..., :-1]) == pytest.approx(
        0.5, abs=0.02
    )
