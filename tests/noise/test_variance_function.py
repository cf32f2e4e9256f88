"""The regression of the variance on the intensity, against closed forms."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sunlayer.noise.interpolation import InterpolationResiduals
from sunlayer.noise.variance_function import fit_variance_function


def evaluate(function, intensity):
    return function.variance + function.slope * (intensity - function.mean)


@pytest.fixture(scope="module")
def field():
    values = gaussian_filter(np.random.default_rng(1).normal(size=(1, 384, 384)), (0, 6, 6))
    return np.exp(values / values.std())


@pytest.mark.parametrize("shape", [(3000, 40), (1500, 8, 9), (60, 12, 12, 12)])
def test_covariates_are_independent_of_the_residual_of_white_noise(shape):
    noise = 3 * np.random.default_rng(0).normal(size=shape)
    residuals = InterpolationResiduals.from_channel(noise)
    assert residuals.activity.mean() == pytest.approx(9, rel=0.03)
    for covariate in (residuals.activity, residuals.prediction):
        is_low = covariate < np.quantile(covariate, 0.25)
        assert residuals.power[is_low].mean() == pytest.approx(9, rel=0.05)


def test_read_noise_does_not_dilute_the_slope_at_low_counts(field):
    rng, rates = np.random.default_rng(0), 0.2 * field
    function = fit_variance_function(rng.poisson(rates) + rng.normal(size=rates.shape))
    assert function.is_significant
    assert function.slope == pytest.approx(1, abs=0.1)
    assert evaluate(function, 0) == pytest.approx(1, abs=0.04)


def test_texture_that_grows_with_intensity_does_not_raise_the_slope(field):
    rng = np.random.default_rng(0)
    texture = gaussian_filter(rng.normal(size=field.shape), (0, 0.6, 0.6))
    has_texture = np.arange(384) % 96 < 64
    rates = 200 * field**0.5 * (1 + 0.4 * texture * has_texture).clip(min=0)
    function = fit_variance_function(rng.poisson(rates).astype(float))
    levels = np.quantile(rates, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(np.sqrt(evaluate(function, levels) / levels), 1, atol=0.05)
    assert not fit_variance_function(rates + 10 * rng.normal(size=rates.shape)).is_significant


def test_padding_is_excluded(field):
    noisy = 100 + 2.0 * np.random.default_rng(0).poisson(20 * field)
    function = fit_variance_function(np.pad(noisy, [(0, 0), (0, 200), (0, 0)]))
    np.testing.assert_allclose(evaluate(function, np.array([120, 300])), [40, 400], rtol=0.08)


@pytest.mark.parametrize("values", [np.ones((1, 80, 80)), np.eye(20)[None], np.eye(4)[:, None]])
def test_constant_or_small_data_has_no_fit(values):
    assert fit_variance_function(values) is None
