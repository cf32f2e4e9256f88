"""The families and their tabulated transforms, against closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma, gamma, hyp1f1

from sunlayer.noise.likelihoods.families import CensoredNormal, NoncentralChi, Speckle
from sunlayer.noise.likelihoods.tabulated import TabulatedTransform

DRAW_COUNT = 100_000


def draw_magnitudes(clean, coil_count, rng):
    return 2 * np.sqrt(rng.noncentral_chisquare(2 * coil_count, (clean / 2) ** 2, DRAW_COUNT))


CASES = {
    "rician": (NoncentralChi(2.0), lambda x, rng: draw_magnitudes(x, 1, rng), [1.5, 4, 9, 500]),
    "chi": (NoncentralChi(2.0, 4), lambda x, rng: draw_magnitudes(x, 4, rng), [3, 9, 500]),
    "speckle": (Speckle(2, 5.0), lambda x, rng: x * rng.gamma(2, 0.5, DRAW_COUNT), [0.1, 5, 90]),
    "clipped": (
        CensoredNormal(2.0, 0, 10, (True, True)),
        lambda x, rng: rng.normal(x, 2, DRAW_COUNT).clip(0, 10),
        [0.5, 2, 5, 9.5],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_inverse_is_unbiased_and_variance_is_stable(name):
    family, draw, clean_values = CASES[name]
    transform = TabulatedTransform.from_family(family, np.array([3.0, 8.0]))
    for clean in clean_values:
        noisy = draw(clean, np.random.default_rng(0))
        white = transform.whiten(noisy)
        estimate = transform.inverse_transform(white.mean(keepdims=True))[0]
        assert estimate == pytest.approx(clean, abs=0.025 * noisy.std())
        assert white.std() == pytest.approx(transform.white_sigma, rel=0.1)
        variance = transform.compute_variances(np.array([clean]))[0] * transform.white_sigma**2
        assert variance == pytest.approx(noisy.var(), rel=0.03)


@pytest.mark.parametrize("coil_count", [1, 4, 32])
def test_mean_magnitude_matches_the_closed_form(coil_count):
    quadrature = NoncentralChi(1.0, coil_count).quadrature
    clean, means = quadrature.clean[:40], quadrature.compute_moments()[0][:40]
    factor = 2**0.5 * gamma(coil_count + 0.5) / gamma(coil_count)
    np.testing.assert_allclose(means, factor * hyp1f1(-0.5, coil_count, -(clean**2) / 2), atol=2e-3)


def test_speckle_transform_is_a_logarithm_with_the_digamma_bias():
    transform = TabulatedTransform.from_family(Speckle(3, 1.0), np.ones(1))
    white = transform.whiten(np.exp([0.0, 1.0, 2.0]))
    assert white[2] - white[1] == pytest.approx(white[1] - white[0], rel=1e-3)
    bias = (transform.compute_expected_transform(np.ones(1))[0] - white[0]) / (white[1] - white[0])
    assert bias == pytest.approx(digamma(3) - np.log(3), abs=2e-3)


def test_log_densities_match_scipy():
    noisy = np.array([0.7, 3.0, 8.0])
    rice = stats.rice(1.5, scale=2)
    actual = NoncentralChi(2.0).compute_log_density(noisy, np.full(3, rice.mean()))
    np.testing.assert_allclose(actual, rice.logpdf(noisy), atol=0.02)
    mean = 2 * 2**0.5 * gamma(3.5) / gamma(3) * hyp1f1(-0.5, 3, -(1.5**2) / 2)
    actual = NoncentralChi(2.0, 3).compute_log_density(noisy, np.full(3, mean))
    expected = stats.ncx2.logpdf(noisy**2 / 4, 6, 1.5**2) + np.log(noisy / 2)
    np.testing.assert_allclose(actual, expected, atol=0.02)
    actual = Speckle(4, 1.0).compute_log_density(noisy, np.full(3, 2.0))
    np.testing.assert_allclose(actual, stats.gamma.logpdf(noisy, 4, scale=0.5))


def test_censored_values_have_the_probability_of_the_tail():
    family, normal = CensoredNormal(2.0, 0, 30, (True, False)), stats.norm(1, 2)
    mean = np.full(2, normal.expect(lambda y: y, lb=0))
    actual = family.compute_log_density(np.array([0.0, 3.0]), mean)
    np.testing.assert_allclose(actual, [normal.logcdf(0), normal.logpdf(3)], atol=0.02)
