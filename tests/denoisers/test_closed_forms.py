"""The core estimators, each against a closed form or a reference implementation."""

import numpy as np
import pytest
import torch
from scipy import stats

from sunlayer.assessment.error import _summarize_truncated_normal
from sunlayer.denoisers.ensemble import select_best_stage
from sunlayer.denoisers.linear import Linear
from sunlayer.denoisers.rescale import Rescale, fit_rescale
from sunlayer.noise.photon import PoissonGaussian
from sunlayer.training.budget import EFFORTS
from sunlayer.training.context import FitContext
from sunlayer.training.observation import Observation
from sunlayer.training.risk import Estimate, MonteCarloSure, SupervisedRisk
from sunlayer.training.stage import CrossFitted, drop_fold_members
from sunlayer.training.training_set import TrainingSet

SIGMA = 0.5  # not 1, so that sigma and its square differ


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def draw_noisy_samples():
    """Return a signal of unit variance with noise of level SIGMA."""
    return draw_normal(2000, 1, 100) + SIGMA * draw_normal(2000, 1, 100, seed=1)


def build_risk_estimator(samples, *, noisy):
    observation = Observation.from_unseen(samples, SIGMA)
    return (MonteCarloSure if noisy else SupervisedRisk).draw(
        observation, 2**20, torch.Generator().manual_seed(2)
    )


def test_sure_and_the_propagated_noise_of_a_gain():
    gain = 3 / (3 + SIGMA**2)
    terms = build_risk_estimator(draw_noisy_samples(), noisy=True).evaluate_stage(Rescale(3.0))
    expected = (1 - gain) ** 2 + gain**2 * SIGMA**2
    assert float(terms.risks.mean()) == pytest.approx(expected, rel=0.01)
    assert terms.propagated_noise_variance == pytest.approx(gain**2 * SIGMA**2, rel=1e-3)


def test_the_standard_error_of_a_mean():
    values = draw_normal(50).double()
    assert Estimate.from_sample_mean(values).standard_error == pytest.approx(
        stats.sem(values.numpy())
    )


def test_one_outlier_does_not_decide_the_selection():
    samples = draw_normal(2000, 1, 100)
    samples[0] *= 1000  # for this sample alone, the larger gain is better
    wiener, identity = Rescale(1.0), Rescale(1e6)
    assert (
        select_best_stage([wiener, identity], build_risk_estimator(samples, noisy=False)) is wiener
    )


def test_rescale_subtracts_the_noise_variance_from_the_power():
    arguments = torch.arange(2000), SIGMA, True, FitContext(EFFORTS["quick"], torch.Generator())
    stage = fit_rescale(TrainingSet(draw_noisy_samples(), *arguments))
    assert stage.signal_power == pytest.approx(1, rel=0.01)


def test_linear_is_the_wiener_filter():
    axes = torch.linalg.qr(draw_normal(6, 3))[0]
    mean, variances = draw_normal(1, 6, seed=1), torch.tensor([2.0, 0.5, 0.1])
    noisy = draw_normal(10, 1, 6, seed=2)
    covariance = axes * variances @ axes.T
    wiener = torch.linalg.solve(covariance + SIGMA**2 * torch.eye(6), covariance)
    estimate = Linear(mean, axes, variances, False)(Observation.from_unseen(noisy, SIGMA))
    torch.testing.assert_close(estimate[:, 0], mean + (noisy[:, 0] - mean) @ wiener)


def test_dropping_the_folds_keeps_the_member_fitted_to_all_samples():
    assert drop_fold_members(CrossFitted((Rescale(1.0), Rescale(2.0)))) == Rescale(2.0)


@pytest.mark.parametrize("count", [0.5, 3, 20, 100])
def test_the_inverse_anscombe_transform_is_unbiased(count):
    one = np.ones((1, 1))
    transform = PoissonGaussian(2 * one, 10 * one, 5 * one, 1.0)
    counts = np.arange(400.0)[None, None]
    mean = transform.whiten(10 + 2 * counts) @ stats.poisson.pmf(np.arange(400), count)
    assert transform.inverse_transform(mean[..., None]).item() == pytest.approx(
        10 + 2 * count, abs=0.01
    )


def test_the_error_interval_is_that_of_a_truncated_normal():
    estimate = _summarize_truncated_normal(Estimate(0.3, 0.2), 0.1, 9.0)
    expected = 9 * stats.truncnorm(-1, np.inf, 0.3, 0.2).ppf([0.05, 0.5, 0.95])
    np.testing.assert_allclose([estimate.interval[0], estimate.mse, estimate.interval[1]], expected)
