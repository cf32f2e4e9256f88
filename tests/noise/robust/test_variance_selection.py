"""Terms of the noise variance, alone and combined, against the true standard deviations."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sunlayer as sl
from sunlayer.noise.robust.analysis import analyze_noise


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def image():
    field = gaussian_filter(np.random.default_rng(1).normal(size=(1, 1, 160, 192)), (0, 0, 5, 5))
    return np.exp(0.7 * field / field.std())


@pytest.fixture(scope="module")
def spectra():
    bands = np.exp(-(((np.arange(128) - np.array([[30], [55], [80], [100]])) / 7) ** 2))
    return (0.1 + np.random.default_rng(1).uniform(size=(300, 4)) @ bands)[:, None]


def analyze(clean, sigmas, rng, kind="auto"):
    """Return the analysis of noise with these sigmas, and the median relative error of its map."""
    noisy = clean + sigmas * rng.normal(size=clean.shape)
    analysis = analyze_noise(noisy, kind, patches=len(clean) == 1)
    estimated = analysis.level.sigma * analysis.prefilter.apply(noisy).relative_sigma
    for transform in analysis.model.transforms:
        estimated = estimated * np.sqrt(transform.compute_variances(clean))
    return analysis, float(np.median(abs(estimated / sigmas - 1)))


def test_interleaved_levels_are_measured_far_below_the_signal(spectra, rng):
    analysis, error = analyze(spectra, np.tile([0.3, 0.035], 150)[:, None, None], rng)
    assert analysis.prefilter.list_findings() == ["a level that varies by sample"]
    assert error < 0.08


def test_photon_noise_combines_with_a_level_by_sample(spectra, rng):
    exposures = np.geomspace(0.05, 0.3, 300)[:, None, None]
    analysis, error = analyze(spectra, exposures * np.sqrt(spectra), rng)
    assert analysis.model.name == "poisson-gaussian"
    assert analysis.prefilter.list_findings() == ["a level that varies by sample"]
    assert error < 0.1


def test_photon_noise_combines_with_a_level_by_position(image, rng):
    analysis, error = analyze(image, np.linspace(0.15, 0.6, 192) * np.sqrt(image), rng)
    assert analysis.model.name == "poisson-gaussian"
    assert analysis.prefilter.list_findings() == ["a level that varies by position"]
    assert error < 0.1


def test_levels_by_sample_and_by_feature_combine(spectra, rng):
    sigmas = np.geomspace(0.1, 0.4, 300)[:, None, None] * rng.uniform(0.4, 1.6, 128)
    analysis, error = analyze(spectra, sigmas, rng)
    assert analysis.model.name == "per-feature"
    assert analysis.prefilter.list_findings() == ["a level that varies by sample"]
    assert error < 0.1


def test_few_samples_have_a_level_by_position(spectra, rng):
    analysis, error = analyze(spectra[:12], np.geomspace(0.05, 0.5, 128), rng)
    assert analysis.prefilter.list_findings() == ["a level that varies by position"]
    assert error < 0.2


@pytest.mark.parametrize(
    ("kind", "finding"),
    [("per-sample", "by sample"), ("spatial", "by position"), ("spatial+per-sample", " and ")],
)
def test_specified_level_is_used_without_evidence(kind, finding, spectra, rng):
    assert analyze(spectra, 0.2, rng)[0].prefilter.levels is None
    analysis, error = analyze(spectra, 0.2, rng, kind)
    assert analysis.model.is_white
    assert finding in analysis.prefilter.list_findings()[0]
    assert error < 0.15


def test_specified_level_joins_correlated_noise_and_is_saved(image, rng, mse, tmp_path):
    clean, white = image[0, 0, :96, :128], rng.normal(size=(96, 129))
    noisy = clean + np.geomspace(0.05, 0.6, 128) * (white[:, 1:] + 0.7 * white[:, :-1])
    result = sl.denoise(noisy, noise="spatial+correlated", method="linear", axes="YX")
    assert result.noise_model == "correlated"
    assert "varies by position" in result.noise_detail
    assert mse(result.data, clean) < 0.2 * mse(noisy, clean)
    result.model.save(tmp_path / "model")
    transformed = sl.load(tmp_path / "model").transform(noisy[None])[0]
    np.testing.assert_allclose(transformed, result.data, atol=1e-4)
