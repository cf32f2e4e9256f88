import numpy as np
import pytest
import torch
from scipy.ndimage import correlate1d

from sunlayer.denoisers.polynomial_correction import (
    PolynomialCorrection,
    _blur,
    fit_polynomial_correction,
)
from sunlayer.denoisers.rescale import Rescale
from sunlayer.training.observation import Observation
from sunlayer.training.risk import MonteCarloSure, SupervisedRisk

SIGMA = 0.6


def evaluate_correction(transform, noisy):
    """Fit a correction to rescaling on values of unit variance, and evaluate it on new ones."""
    generator = torch.Generator().manual_seed(0)
    clean, test_clean = (transform(torch.randn(400, 1, 200, generator=generator)) for _ in range(2))
    observed, inputs = (
        x + SIGMA * torch.randn(x.shape, generator=generator) for x in (clean, test_clean)
    )
    estimator = (MonteCarloSure if noisy else SupervisedRisk).draw(
        Observation.from_unseen(observed if noisy else clean, SIGMA), 0, generator
    )
    stage = fit_polynomial_correction(Rescale(1.0), estimator)
    return (
        stage,
        float((stage(Observation.from_unseen(inputs, SIGMA)) - test_clean).square().mean()),
        inputs,
        test_clean,
    )


@pytest.mark.parametrize("noisy", [False, True])
def test_binary_signal_mse_matches_best_polynomial(noisy):
    stage, error, inputs, test_clean = evaluate_correction(torch.sign, noisy)
    y, x = inputs.flatten().numpy(), test_clean.flatten().numpy()
    polynomial = np.mean((np.polynomial.Polynomial.fit(y, x, 6)(y) - x) ** 2)
    posterior_mean = np.mean((np.tanh(y / SIGMA**2) - x) ** 2)
    assert isinstance(stage, PolynomialCorrection)
    assert posterior_mean < error < 1.02 * polynomial < 0.7 * SIGMA**2 / (1 + SIGMA**2)


@pytest.mark.parametrize("noisy", [False, True])
def test_no_correction_where_rescaling_is_optimal(noisy):
    assert evaluate_correction(lambda values: values, noisy)[0] == Rescale(1.0)


@pytest.mark.parametrize("shape", [(7,), (5, 6), (1, 2, 4)])
def test_blur_matches_scipy(shape):
    expected = samples = np.random.default_rng(0).normal(size=(3, 2, *shape))
    for axis in range(2, samples.ndim):
        expected = correlate1d(expected, [0.25, 0.5, 0.25], axis, mode="nearest")
    np.testing.assert_allclose(_blur(torch.from_numpy(samples)), expected)
