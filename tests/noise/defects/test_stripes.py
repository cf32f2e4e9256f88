"""Stripes are removed, and signal that is constant along the same lines is not."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sunlayer as sl
from sunlayer.noise.defects.stripes import StripeFilter
from sunlayer.noise.robust.prefilter import Prefilter
from sunlayer.samples import domains

SIGMA = 0.3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_scenes(shape):
    """Return smooth samples of unit variance, of shape (n, channels, *spatial)."""
    field = gaussian_filter(
        np.random.default_rng(1).normal(size=shape), 4, axes=range(2, len(shape))
    )
    return field / field.std()


def estimate_stripes(samples, **options):
    return StripeFilter.from_samples(samples, **options)(samples, np.ones(samples.shape, bool))


@pytest.mark.parametrize(
    ("shape", "stripe_shape", "aligned", "description"),
    [
        ((1, 1, 96, 128), (128,), False, "column stripes"),
        ((3, 1, 128, 96), (3, 1, 128, 1), False, "row stripes"),
        ((30, 1, 48, 64), (64,), True, "column stripes"),
        ((30, 1, 48, 64), (30, 1, 48, 1), True, "row stripes"),
        ((200, 1, 256), (256,), True, "column stripes"),
        ((1, 1, 20, 64, 64), (64, 1), False, "row stripes"),
        ((1, 1, 20, 64, 64), (20, 1, 64), False, "column stripes"),
    ],
)
def test_stripes_are_detected_and_estimated(shape, stripe_shape, aligned, description, rng, mse):
    noisy, stripes = (
        make_scenes(shape) + rng.normal(0, SIGMA, shape),
        rng.normal(0, 0.2, stripe_shape),
    )
    assert StripeFilter.from_samples(noisy, aligned=aligned) is None
    assert StripeFilter.from_samples(noisy + stripes, aligned=aligned).description == description
    assert mse(estimate_stripes(noisy + stripes, aligned=aligned), stripes) < 0.35 * 0.2**2


@pytest.mark.parametrize("amplitude", [0.3, 3.0])
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize(
    "name", ["sine", "square wave", "chirp", "edge", "bars", "walk", "peaks", "line forest"]
)
def test_structure_along_an_axis_is_not_detected(name, aligned, amplitude, rng):
    index = np.arange(300)
    profile = {
        "sine": np.sin(2.6 * index),
        "square wave": np.sign(np.sin(0.86 * index)),
        "chirp": np.sin(index**2 / 200),
        "edge": index > 100,
        "bars": rng.normal(size=300).repeat(rng.integers(2, 6, 300))[:300],
        "walk": 0.3 * rng.normal(size=300).cumsum(),
        "peaks": index % 37 == 5,
        "line forest": rng.exponential(size=300) * (rng.random(300) < 0.3),
    }[name]
    image = (
        make_scenes((1, 1, 96, 300))[0, 0] + amplitude * profile + rng.normal(0, SIGMA, (96, 300))
    )
    samples = image[:, None] if aligned else image[None, None]
    assert StripeFilter.from_samples(samples, aligned=aligned) is None


@pytest.mark.parametrize("name", ["scales with the sample", "repeats", "exceeds the noise"])
def test_ambiguous_detail_of_spectra_is_kept(name, rng):
    scenes, detail = make_scenes((200, 1, 256)), rng.normal(0, 0.2, 256)
    clean = {
        "scales with the sample": scenes + rng.uniform(0.5, 1.5, (200, 1, 1)) * detail,
        "repeats": scenes[0] + detail,
        "exceeds the noise": scenes + 3 * detail,
    }[name]
    noisy = clean + rng.normal(0, SIGMA, scenes.shape)
    assert StripeFilter.from_samples(noisy, aligned=True) is None
    assert StripeFilter.from_samples(noisy, aligned=True, is_specified=True) is not None


def test_specified_stripes_leave_a_grating_and_an_edge(rng, mse):
    index, stripes = np.arange(200), rng.normal(0, 0.2, 200)
    stripes[50] = 5  # a defective column
    clean = make_scenes((1, 1, 96, 200)) + np.sin(1.1 * index) + 4 * (index > 120)
    noisy = clean + stripes + rng.normal(0, SIGMA, clean.shape)
    estimate = estimate_stripes(noisy, aligned=False, is_specified=True)
    assert mse(estimate, stripes) < 0.2**2  # the grating alone has a variance of 0.5


def test_channel_without_stripes_and_invalid_elements_are_unchanged(rng):
    noisy = make_scenes((1, 2, 96, 128)) + rng.normal(0, SIGMA, (1, 2, 96, 128))
    noisy[:, 0] += rng.normal(0, 0.2, 128)
    valid = np.broadcast_to(np.arange(96)[:, None] > 20, noisy.shape).copy()
    stripe_filter = StripeFilter.from_samples(noisy, aligned=False)
    estimate = stripe_filter(noisy, valid)
    assert estimate[:, 0].any()
    assert not estimate[:, 1].any()
    assert not estimate[~valid].any()
    np.testing.assert_allclose(
        stripe_filter(np.where(valid, noisy, -9999), valid), estimate, atol=1e-6
    )


def test_estimate_is_affine_equivariant(rng):
    noisy = make_scenes((1, 1, 96, 128)) + rng.normal(0, SIGMA, (96, 128)) + rng.normal(0, 0.2, 128)
    expected = estimate_stripes(noisy, aligned=False)
    np.testing.assert_allclose(
        estimate_stripes(5e4 - 30 * noisy, aligned=False) / -30, expected, atol=1e-4
    )


def test_lines_that_tiles_cut_are_estimated_within_the_margin(rng, mse, monkeypatch):
    monkeypatch.setitem(domains._TILE_LENGTHS, 2, (128, 64))
    stripes = rng.normal(0, 0.2, 96)
    noisy = make_scenes((1, 1, 384, 96)) + rng.normal(0, SIGMA, (384, 96)) + stripes
    prefilter = Prefilter(stripes=StripeFilter.from_samples(noisy, aligned=False))
    whole, tile = prefilter.transform(noisy), prefilter.transform(noisy[:, :, 64:320])
    assert prefilter.stripes.components[0].window == ((2,), 48)
    assert mse(noisy - whole, stripes) < 0.35 * 0.2**2
    assert mse(tile[:, :, 64:192], whole[:, :, 128:256]) < (0.05 * SIGMA) ** 2


def test_saved_model_removes_the_fixed_pattern_from_one_sample(rng, mse, tmp_path):
    clean = rng.uniform(size=(200, 3)) @ make_scenes((3, 1, 256))[:, 0]
    noisy = clean + rng.normal(0, 0.2, 256) + rng.normal(0, SIGMA, clean.shape)
    result = sl.denoise(noisy, effort="quick", method="linear")
    assert "column stripes" in result.noise_detail
    assert mse(result.data, clean) < 0.5 * 0.2**2
    low, high = result.estimated_mse_interval
    assert low < mse(result.data, clean) < high
    result.model.save(tmp_path / "model")
    transformed = sl.load(tmp_path / "model").transform(noisy[5:6])
    np.testing.assert_allclose(transformed, result.data[5:6], atol=1e-4)
    assert mse(sl.denoise(noisy[:4], model=result.model).data, clean[:4]) < 0.5 * 0.2**2


@pytest.mark.parametrize("noise", ["auto", "stripes", "heavy-tailed+stripes"])
def test_image_with_rows_and_columns_of_stripes_is_denoised(noise, rng, mse):
    clean = make_scenes((1, 1, 96, 96))[0, 0]
    stripes = rng.normal(0, 0.4, 96) + rng.normal(0, 0.4, (96, 1))
    noisy = clean + stripes + rng.normal(0, SIGMA, clean.shape)
    result = sl.denoise(noisy, effort="quick", method="linear", noise=noise)
    assert (result.axes, result.fallback_reason) == ("YX", None)
    assert "row and column stripes" in result.noise_detail
    assert mse(result.data, clean) < 0.3 * mse(stripes, 0)
