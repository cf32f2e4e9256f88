"""Tiling, risk estimation, ensembles and outlier detection, each on its own."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sunlayer.denoisers.ensemble import WeightedEnsemble, fit_ensemble
from sunlayer.denoisers.rescale import Rescale
from sunlayer.model.outliers import ResidualOutlierDetector
from sunlayer.samples.tiling import Tiling
from sunlayer.training.observation import Observation
from sunlayer.training.risk import MonteCarloSure, SupervisedRisk


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def build_risk_estimator(noisy):
    samples = draw_normal(2000, 1, 100)
    if noisy:
        samples += draw_normal(2000, 1, 100, seed=1)
    folds = torch.zeros(2000, dtype=torch.long)
    return (MonteCarloSure if noisy else SupervisedRisk).draw(
        Observation(samples, 1.0, folds), 2**20, torch.Generator().manual_seed(2)
    )


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(1, 19), min_size=2, max_size=4), st.integers(2, 9), st.integers(1, 2))
def test_merge_tiles_inverts_extract_tiles(shape, side, overlap):
    samples, tiling = draw_normal(3, *shape), Tiling(tuple(shape), side, side // overlap)
    torch.testing.assert_close(tiling.merge_tiles(tiling.extract_tiles(samples)), samples)


@pytest.mark.parametrize("noisy", [False, True])
def test_risk_matches_the_closed_form(noisy):
    gain = 0.75  # of a unit signal in unit noise
    assert float(
        build_risk_estimator(noisy).evaluate_stage(Rescale(3)).risks.mean()
    ) == pytest.approx((1 - gain) ** 2 + gain**2, abs=0.01)


@pytest.mark.parametrize("noisy", [False, True])
def test_ensemble_of_two_gains_finds_wiener_gain(noisy):
    stage = fit_ensemble([Rescale(0.25), Rescale(9)], build_risk_estimator(noisy))
    assert float(stage(Observation.from_unseen(torch.ones(1, 1, 1), 1.0))) == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize("shape", [(1, 401), (1, 28, 28), (2, 9, 12, 7)])
def test_outlier_false_positive_rate_on_pure_noise(shape):
    detector = ResidualOutlierDetector.calibrate(draw_normal(500, *shape), 1.0)
    noise = draw_normal(6000, *shape, seed=1)
    estimate = torch.zeros_like(noise)
    outlier_mask = detector.restore_outliers(noise, estimate)
    assert 0 < outlier_mask.float().mean() < 0.008
    assert not estimate[~outlier_mask].any()


@pytest.mark.parametrize("kind", ["spike", "broad and faint", "oscillation", "extra noise"])
def test_outlier_detector_restores_each_feature_type(kind):
    x = torch.arange(400)
    feature = {
        "spike": 8.0 * (x == 101),
        "broad and faint": 1.5 * torch.exp(-(((x - 200) / 30) ** 2)),
        "oscillation": 3 * torch.sin(2.5 * x) * (x > 300),
        "extra noise": 2 * draw_normal(400, seed=5),
    }[kind]
    noisy = feature + draw_normal(100, 1, 400, seed=1)
    estimate = torch.zeros_like(noisy)
    assert (
        ResidualOutlierDetector.calibrate(draw_normal(500, 1, 400), 1.0)
        .restore_outliers(noisy, estimate)
        .all()
    )
    assert estimate.mean(0)[0] @ feature > 0.7 * feature @ feature
    assert (estimate - feature).square().mean() < 1


def test_nested_ensemble_is_parenthesized_in_recipe():
    inner = WeightedEnsemble((Rescale(1.0), Rescale(2.0)), (0.7, 0.3))
    outer = WeightedEnsemble((inner, Rescale(3.0)), (0.1, 0.9))
    assert outer.recipe == "10% (70% rescale + 30% rescale) + 90% rescale"
