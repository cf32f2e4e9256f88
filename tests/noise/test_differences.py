import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter, shift

from sunlayer.noise import WHITE, NoiseLevel
from sunlayer.noise.differences import NoiseDifferences
from sunlayer.noise.robust.analysis import NoiseAnalysis

SHAPE = (4, 1, 1, 128, 128)
SIGNAL = np.random.default_rng(1).uniform(2, 100, SHAPE[1:])  # no blind method tells it from noise
ONES = np.ones(1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_white_noise_has_the_level_of_the_mean(rng):
    differences = NoiseDifferences.from_repeats(SIGNAL + rng.normal(0, 3, SHAPE))
    analysis = differences.fit_analysis()
    assert analysis.model.is_white
    assert analysis.level.sigma == pytest.approx(1.5, rel=0.015)
    assert differences.is_gaussian
    assert differences.fit_sigma_map(ONES) is None
    assert differences.refutes(NoiseAnalysis(WHITE, NoiseLevel(1.7)), analysis)
    assert not differences.refutes(NoiseAnalysis(WHITE, NoiseLevel(1.52)), analysis)


def test_variance_follows_the_intensity(rng):
    repeats = 2 * rng.poisson(SIGNAL, SHAPE) + rng.normal(50, 4, SHAPE)
    differences = NoiseDifferences.from_repeats(repeats)
    analysis = differences.fit_analysis()
    (transform,) = analysis.model.transforms
    variances = analysis.level.sigma**2 * transform.compute_variances(2 * SIGNAL + 50)
    assert_allclose(variances**0.5, np.sqrt((4 * SIGNAL + 16) / 4), rtol=0.05)
    assert differences.fit_sigma_map(ONES) is None


def test_channels_have_their_own_levels(rng):
    levels = np.array([1.0, 30.0]).reshape(2, 1, 1)
    repeats = SIGNAL + levels * rng.normal(size=(4, 1, 2, 128, 128))
    analysis = NoiseDifferences.from_repeats(repeats).fit_analysis()
    (transform,) = analysis.model.transforms
    assert_allclose(analysis.level.sigma * transform.relative_std, levels / 2, rtol=0.02)


def test_correlation_is_whitened(rng):
    white = rng.normal(size=SHAPE)
    noise = white + 0.7 * np.roll(white, 1, axis=-1)
    differences = NoiseDifferences.from_repeats(SIGNAL + noise)
    analysis = differences.fit_analysis()
    whitened = analysis.model.whiten(noise[0])
    whitened = (whitened - whitened.mean()) / (2 * analysis.level.sigma)
    assert whitened.std() == pytest.approx(1, abs=0.03)
    assert abs(np.mean(whitened[..., 1:] * whitened[..., :-1])) < 0.03
    assert differences.refutes(NoiseAnalysis(WHITE, analysis.level), analysis)


def test_drift_bleaching_spikes_and_padding_do_not_bias_the_level(rng):
    field = 100 + 300 * gaussian_filter(rng.normal(size=(128, 128)), 3)
    frames = [0.95**r * shift(field, (0.3 * r, -0.2 * r), mode="mirror") for r in range(4)]
    repeats = np.reshape(frames, SHAPE) + rng.normal(0, 2, SHAPE)
    assert np.diff(repeats, axis=0).std() > 1.2 * 2 * 2**0.5
    analysis = NoiseDifferences.from_repeats(repeats).fit_analysis()
    assert analysis.level.sigma == pytest.approx(1, rel=0.03)
    repeats = SIGNAL + rng.normal(0, 2, SHAPE) + 500 * (rng.random(SHAPE) < 2e-4)
    repeats[..., :64] = 0
    analysis = NoiseDifferences.from_repeats(repeats).fit_analysis()
    assert analysis.model.is_white
    assert analysis.level.sigma == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("kind", ["sample", "feature", "position"])
def test_sigma_map(kind, rng):
    shape = (4, 1, 1, 128, 128) if kind == "position" else (4, 150, 1, 200)
    sigma = {
        "sample": rng.uniform(1, 4, (150, 1, 1)),
        "feature": rng.uniform(1, 4, 200),
        "position": np.linspace(1, 4, 128),
    }[kind]
    repeats = rng.uniform(0, 100, shape[1:]) + sigma * rng.normal(size=shape)
    estimate = NoiseDifferences.from_repeats(repeats).fit_sigma_map(ONES)
    assert np.median(np.abs(np.log(estimate / (sigma / 2)))) < 0.06


def test_heavy_tails_are_not_gaussian(rng):
    repeats = SIGNAL + rng.normal(size=SHAPE) + 50 * (rng.random(SHAPE) < 0.02)
    assert not NoiseDifferences.from_repeats(repeats).is_gaussian
