"""Spikes are located, and peaks, stars and lines are not."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import sunlayer as sl
from sunlayer.datasets import random_phantoms
from sunlayer.noise.robust.impulses import ImpulseFilter


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_scenes(shape):
    """Return smooth samples of shape (n, channels, *spatial), for noise of unit variance."""
    field = gaussian_filter(
        np.random.default_rng(1).normal(size=shape), 5, axes=range(2, len(shape))
    )
    return 2 * field / field.std()


def apply_filter(samples, aligned=False, **options):
    """Return the filtered samples and the mask, or None if no filter is fitted."""
    values, valid = torch.from_numpy(samples).float(), torch.ones(samples.shape, dtype=torch.bool)
    fitted = ImpulseFilter.from_samples(values, valid, 0.0, aligned=aligned, **options)
    return fitted and [each.numpy() for each in fitted(values, valid)]


@pytest.mark.parametrize(
    ("shape", "index", "aligned"),
    [
        ((1, 1, 128, 128), np.s_[..., 40, 50], False),
        ((1, 1, 128, 128), np.s_[..., 0, 127], False),
        ((1, 1, 128, 128), np.s_[..., 40, 50:58], False),
        ((1, 1, 128, 128), np.s_[..., range(40, 46), range(50, 56)], False),
        ((1, 1, 128, 128), np.s_[..., 40:42, 50:52], False),
        ((100, 1, 200), np.s_[7, :, 50:53], True),
        ((1, 1, 20000), np.s_[..., 500:502], False),
        ((30, 1, 32, 32), np.s_[..., 10, 20], True),
        ((1, 1, 30, 32, 32), np.s_[..., 10, 20], False),
    ],
)
def test_one_defect_is_located_and_replaced(shape, index, aligned, rng):
    clean, expected = make_scenes(shape), np.zeros(shape, bool)
    noisy, expected[index] = clean + rng.normal(size=shape), True
    assert apply_filter(noisy, aligned) is None
    filtered, mask = apply_filter(noisy + 20 * expected, aligned)
    np.testing.assert_array_equal(mask, expected)
    np.testing.assert_allclose(filtered[mask], clean[mask], atol=3)


def test_despike_gives_a_filter_without_spikes(rng):
    noisy = make_scenes((1, 1, 128, 128)) + rng.normal(size=(128, 128))
    assert not apply_filter(noisy, despike=True)[1].any()


def test_spike_that_all_spectra_share_is_marked_only_by_despike(rng):
    noisy = make_scenes((100, 1, 200)) + rng.normal(size=(100, 1, 200))
    noisy[..., 70] += 20
    assert apply_filter(noisy, aligned=True) is None
    mask = apply_filter(noisy, aligned=True, despike=True)[1]
    np.testing.assert_array_equal(mask, np.broadcast_to(np.arange(200) == 70, mask.shape))


@pytest.mark.parametrize(("shape", "fwhm"), [((160, 160), 2.5), ((4000,), 4.0)])
def test_stars_and_peaks_are_not_marked(shape, fwhm, rng):
    grid = np.moveaxis(np.indices(shape), 0, -1)
    centers = rng.uniform(0, shape[0], (40, len(shape)))
    clean = sum(
        height * 0.5 ** (4 * np.square(grid - center).sum(-1) / fwhm**2)
        for height, center in zip(np.geomspace(5, 1000, 40), centers, strict=True)
    )
    assert not apply_filter((clean + rng.normal(size=shape))[None, None], despike=True)[1].any()


@pytest.mark.parametrize("line", [np.s_[60, 20:100], np.s_[range(20, 100), range(30, 110)]])
def test_long_thin_line_is_not_marked(line, rng):
    noisy = make_scenes((1, 1, 128, 128)) + rng.normal(size=(128, 128))
    noisy[0, 0][line] += 20
    assert apply_filter(noisy, despike=True)[1].sum() <= 2  # its two ends


def test_tail_of_skewed_noise_gives_no_filter(rng):
    assert apply_filter(rng.gamma(4, size=(1, 1, 256, 256))) is None


def test_spikes_in_correlated_noise_are_located(rng):
    noise = gaussian_filter(rng.normal(size=(128, 128)), 0.7)
    noisy = make_scenes((1, 1, 128, 128))[0, 0] + noise / noise.std()
    noisy[40, 50] += 30
    result = sl.denoise(noisy, effort="quick", method="linear", noise="correlated")
    assert "isolated spikes" in result.noise_detail
    assert result.data[40, 50] == noisy[40, 50]


def test_runs_of_salt_and_pepper_are_interpolated(rng):
    clean = np.sin(np.arange(5000) / 20)[None, None]
    noisy = np.where(rng.random(5000) < 0.04, rng.choice([-2, 2], 5000), clean)
    noisy[..., 1000:1004] = 2
    np.testing.assert_allclose(apply_filter(noisy)[0], clean, atol=0.2)


def test_specified_heavy_tails_remove_one_sided_impulses(rng, mse):
    clean = make_scenes((1, 1, 96, 96))[0, 0]
    noisy = clean + rng.normal(size=clean.shape)
    noisy += (rng.random(clean.shape) < 0.02) * rng.uniform(8, 30, clean.shape)
    default, specified = (
        sl.denoise(noisy, effort="quick", method="linear", noise=noise)
        for noise in ("auto", "heavy-tailed")
    )
    assert "isolated spikes" in default.noise_detail
    assert "heavy tails" in specified.noise_detail
    assert mse(specified.data, clean) < 0.2 < mse(default.data, clean)


def test_heavy_tails_in_small_images_cost_little(rng, mse):
    clean = random_phantoms(60, size=24, seed=5)
    gaussian, student = (
        sl.denoise(clean + 0.7 * clean.std() * noise, effort="quick").data
        for noise in (rng.normal(size=clean.shape), rng.standard_t(3, clean.shape) / 3**0.5)
    )
    assert mse(student, clean) < 1.5 * mse(gaussian, clean)
