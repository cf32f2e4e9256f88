"""Predictions against real training, on settings that the reference file does not hold."""

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.activations.registry import _REGISTRY


def build_isotropic(size, weights, means, variances):
    means = np.array(means, float)
    return sl.GaussianMixture(weights, np.pad(means, [(0, 0), (0, size - len(means.T))]), variances)


def build_rotated(size):
    """Two clusters whose covariances do not commute."""
    rng = np.random.default_rng(0)
    rotations = np.linalg.qr(rng.standard_normal((2, size, size))).Q
    covariances = rotations * np.linspace(0.01, 0.35, size) @ rotations.mT
    return sl.GaussianMixture([0.7, 0.3], 1.3 * rotations[:, :, 0], covariances)


def build_spiked(size):
    variances = np.append([2.0, 1.4, 0.9, 0.6], np.full(size - 4, 0.05))
    return sl.GaussianMixture([1], np.zeros((1, size)), [variances])


THREE = build_isotropic(
    240, [0.4, 0.35, 0.25], [[1.4, 0], [-0.8, 1.1], [-0.3, -1.3]], [0.06, 0.12, 0.1]
)
FIVE = build_isotropic(200, [0.2] * 5, np.diag([1.6, 1.5, 1.4, 1.3, 1.2]), [0.05] * 5)
EVEN = build_isotropic(400, [0.5, 0.5], [[1], [-1]], [0.09, 0.09])
OPPOSITE = build_isotropic(300, [0.6, 0.4], [[1.3], [-1.1]], [0.15, 0.05])
SPIKED = build_spiked(250)

SETTINGS = {
    "jumps": (build_isotropic(300, [0.6, 0.4], [[2.2], [-2]], [0.15, 0.05]), 1.5, 0.85, 0.05, {}),
    "relu": (OPPOSITE, 2, 0.15, 0.2, {"activation": "relu"}),
    "bottleneck": (OPPOSITE, 0.7, 0.25, 0.3, {"skip": "zero", "activation": "erf"}),
    "not commuting": (build_rotated(240), 1.25, 0.35, 0.02, {}),
    "two units": (THREE, 2.5, 0.2, 0.05, {"width": 2}),
    "four units": (FIVE, 4, 0.15, 0.1, {"width": 4}),
    "outliers, two units": (SPIKED, 2, 0.2, 0.1, {"width": 2}),
    "outliers, three units": (SPIKED, 2, 0.2, 0.1, {"width": 3}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_gain_skip_and_norm_match_training(name, train_and_score):
    mixture, alpha, delta, penalty, options = SETTINGS[name]
    curve = sl.solve_replica(mixture, alpha, delta, penalty, **options)
    scores = train_and_score(mixture, alpha, delta, penalty, 8, **options)
    assert curve.status.approximate == name.startswith("outliers")
    assert curve.status.jumps or name != "jumps"
    for field in ("net" if name == "bottleneck" else "gain", "skip", "weight_norm"):
        values, predicted = [getattr(score, field) for score in scores], getattr(curve, field)
        # Three standard errors, and 1.5% for terms of order 1 / d.
        tolerance = 3 * np.std(values, ddof=1) / 8**0.5 + 0.015 * abs(predicted)
        assert abs(np.mean(values) - predicted) <= tolerance <= 0.2 * abs(predicted), field


@pytest.mark.parametrize("activation", [*_REGISTRY, "poly:0,1,0.5"])
def test_gain_matches_training_for_each_activation(activation, train_and_score):
    curve = sl.solve_replica(EVEN, 4, 0.3, 0.1, activation=activation)
    scores = train_and_score(EVEN, 4, 0.3, 0.1, 4, activation=activation)
    assert curve.status.converged
    assert np.mean([score.gain for score in scores]) == pytest.approx(curve.gain, abs=0.01)


def test_small_means_give_uninformed_branch(train_and_score):
    mixture = build_isotropic(300, [0.5, 0.5], [[0.2], [-0.2]], [0.5, 0.5])
    curve = sl.solve_replica(mixture, 1, 0.4)
    scores = train_and_score(mixture, 1, 0.4, 0.1, 4)
    assert curve.status.branch == "uninformed"
    assert not curve.status.stable
    assert max(abs(score.cosine).max() for score in scores) < 0.25
    assert curve.gain > 0
    assert np.mean([score.gain for score in scores]) == pytest.approx(curve.gain, rel=0.15)


def test_strong_regularization_gives_trivial_branch(train_and_score):
    curve = sl.solve_replica(OPPOSITE, 1, 0.1, 3.0)
    assert (curve.status.branch, curve.gain, curve.weight_norm) == ("trivial", 0, 0)
    assert train_and_score(OPPOSITE, 1, 0.1, 3.0, 1)[0].weight_norm < 1e-6
