"""The leave-one-out predictor, its bound and the masked loss, against closed forms."""

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from scipy.signal import lfilter

from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.windows import square_second_differences, sum_windows
from sunlayer.training.masking import draw_masked_perturbations

NOISE_GENERATORS = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "counts": lambda rng, shape: (rng.poisson(0.1, shape) - 0.1) / 0.1**0.5,
    "Laplace": lambda rng, shape: rng.laplace(scale=0.5**0.5, size=shape),
    "ramp": lambda rng, shape: rng.normal(size=shape) * np.linspace(0, 3**0.5, shape[-1]),
}


def fit_residuals(values, aligned):
    samples = torch.from_numpy(values[:, None]).float()
    return Residuals.from_samples(samples, torch.ones_like(samples).bool(), aligned=aligned)


@pytest.mark.parametrize("radius", [1, 2, 3, 6, 13, 40])
def test_window_sums_match_scipy(radius):
    values = np.random.default_rng(0).normal(size=(2, 1, 30, 9))
    length = 2 * radius + 1
    expected = uniform_filter(values, length, mode="constant", axes=(2, 3)) * length**2
    np.testing.assert_allclose(sum_windows(torch.from_numpy(values), [2, 3], radius), expected)


@pytest.mark.parametrize("lag", [1, 3])
def test_second_differences_are_unbiased_at_the_borders(lag):
    noise = torch.randn(20_000, 1, 6, 7, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(square_second_differences(noise, [2, 3], lag).mean(0), 1, atol=0.05)


@pytest.mark.parametrize("shape", [(40, 13), (40, 5, 6), (40, 2, 4, 7)])
@pytest.mark.parametrize("aligned", [False, True])
def test_no_prediction_depends_on_its_own_element(shape, aligned, peaks, add_noise):
    residuals = fit_residuals(add_noise(peaks(shape[0], shape[1:]), 0.3), aligned)
    assert (residuals.predictor.subspace is not None) == aligned
    jacobian = torch.func.jacfwd(residuals.predictor.predict)(residuals.samples[:1])
    jacobian = jacobian.reshape(np.prod(shape[1:]), -1)
    assert jacobian.diagonal().abs().max() < 1e-5 < 0.01 < jacobian.abs().max()


def test_bound_is_the_harmonic_mean_of_the_spectrum():
    """That is the least error of any linear interpolation (Kolmogorov)."""
    rng = np.random.default_rng(0)
    noisy = lfilter([0.5], [1, -0.9], rng.normal(size=200_000)) + rng.normal(size=200_000)
    spectrum = 1 + 0.25 / abs(1 - 0.9 * np.exp(1j * np.linspace(0, np.pi, 4096))) ** 2
    expected = 1 / np.mean(1 / spectrum)
    assert fit_residuals(noisy[None], False).bound == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize("name", NOISE_GENERATORS)
def test_bound_is_tight_for_any_distribution(name):
    rng = np.random.default_rng(0)
    noise = NOISE_GENERATORS[name](rng, (600, 200))
    rough_signal = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 200))
    assert 1 < fit_residuals(rough_signal + noise, True).bound / noise.var() < 1.1


@pytest.mark.parametrize("name", NOISE_GENERATORS)
def test_masked_loss_measures_the_covariance_of_a_threshold(name):
    """A threshold has no slope almost everywhere, so Stein's estimate misses its covariance."""
    noise = NOISE_GENERATORS[name](np.random.default_rng(0), (1, 400, 400))
    residuals = fit_residuals(noise, False)
    perturbations, weights = draw_masked_perturbations(residuals, 1.0, 8, is_uniform=False)
    before, after = (
        (x > 1.5).float() for x in (residuals.samples, residuals.samples + perturbations)
    )
    expected = float((before * residuals.samples).mean())
    assert float((weights * (after - before)).mean()) == pytest.approx(expected, rel=0.04)
