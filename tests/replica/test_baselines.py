import numpy as np
import pytest
from scipy.stats import multivariate_normal

import sunlayer as sl
from sunlayer.replica import (
    BinaryMixture,
    corrupt,
    delta_of,
    oracle,
    oracle_error,
    pca,
    pca_error,
    sigma_of,
    skip_cost,
)


@pytest.fixture
def dense_mixture():
    covariances = [[0.3, 0.1], [0.1, 0.1]], [[0.05, 0], [0, 0.4]]
    return sl.GaussianMixture([0.6, 0.4], [[1, 0], [-0.5, 0.5]], covariances)


def test_oracle_matches_numerical_posterior_mean(dense_mixture):
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 201)] * 2), -1).reshape(-1, 2)
    parts = zip(dense_mixture.weights, dense_mixture.means, dense_mixture.covariances, strict=True)
    prior = sum(weight * multivariate_normal(*moments).pdf(grid) for weight, *moments in parts)
    noisy = corrupt(dense_mixture.sample(20), 0.3)
    posterior = prior * np.exp(-np.square(noisy[:, None] - 0.7**0.5 * grid).sum(2) / 0.6)
    expected = posterior @ grid / posterior.sum(1, keepdims=True)
    np.testing.assert_allclose(oracle(dense_mixture, noisy, 0.3), expected, atol=1e-8)


def test_oracle_is_continuous_at_delta_0_and_1(dense_mixture):
    noisy = dense_mixture.sample(5)
    for end, near in ((0, 1e-9), (1, 1 - 1e-9)):
        np.testing.assert_allclose(
            *(oracle(dense_mixture, noisy, d) for d in (end, near)), atol=1e-3
        )
        ends = [oracle_error(dense_mixture, delta) for delta in (end, near)]
        assert ends[0].mse == pytest.approx(ends[1].mse, abs=1e-6 + 4 * ends[1].standard_error)


def test_oracle_error_matches_reference(reference, dense_mixture):
    shared = reference["oracle_shared_isotropic"]
    means = np.pad(shared["means"], [(0, 0), (0, shared["d"] - 2)])
    isotropic = sl.GaussianMixture(shared["weights"], means, [shared["variance"]] * 3)
    for mixture, expected in ((isotropic, shared), (dense_mixture, reference["oracle_general"])):
        result = oracle_error(mixture, expected["Delta"], samples=100_000)
        assert abs(result.mse - expected["mse"]) < 4 * result.standard_error < 0.01
    assert result.floor == pytest.approx(expected["known_cluster_floor"], abs=1e-7)


def test_binary_mixture_gains_match_reference(reference):
    for row in reference["oracle_binary"]["rows"]:
        gain = BinaryMixture().oracle_gain(row["Delta"])
        assert gain == pytest.approx(row["oracle_gain"], abs=1e-6)
    for row in reference["plug_in_binary"]["rows"]:
        for name in ("labelled", "unlabelled"):
            example, labelled = BinaryMixture(row["variance"]), name == "labelled"
            gain = example.plug_in_gain(row["alpha"], row["Delta"], labelled=labelled)
            assert gain == pytest.approx(row[f"{name}_gain"], abs=1e-6)
    assert BinaryMixture(variance=2).plug_in_gain(1, 0.3, labelled=False) == 0


def test_pca_matches_spiked_model():
    example = BinaryMixture(variance=0.3)
    mixture = example.at_size(400)
    scores = [pca(mixture.sample(200, seed)).score(mixture, 0.2) for seed in range(6)]
    cosine = np.mean([abs(score.cosine[0, 0]) for score in scores])
    assert cosine == pytest.approx(example.pca_cosine(0.5), abs=0.02)
    net = np.mean([score.mse for score in scores]) - mixture.power
    assert net == pytest.approx(example.pca_net(0.5, 0.2), abs=0.03)


def test_pca_error_matches_spiked_model():
    example, deltas = BinaryMixture(variance=0.3), [0, 0.2, 0.9]
    mixture = example.at_size(400)
    expected = [mixture.power + example.pca_net(0.5, delta) for delta in deltas]
    np.testing.assert_allclose(pca_error(mixture, 0.5, deltas), expected, atol=2e-3)


def test_pca_error_matches_measured_mse_for_two_components():
    means = np.eye(3, 300) * np.c_[[2.0, 1.6, 0.9]]
    mixture = sl.GaussianMixture([1 / 3] * 3, means, [0.1, 0.2, 0.15])
    rng, errors = np.random.default_rng(0), []
    for _ in range(4):
        clean = np.vstack([mixture.sample_cluster(k, 100, rng) for k in range(3)])
        errors.append(pca(clean, 2).score(mixture, 0.3).mse)
    assert pca_error(mixture, 1, 0.3, width=2) == pytest.approx(np.mean(errors), abs=0.03)


def test_plug_in_bayes_converges_to_oracle(dense_mixture):
    rng = np.random.default_rng(0)
    noisy, excess_errors = corrupt(dense_mixture.sample(2000, rng), 0.3, rng), []
    for count in (10, 1000):
        labels = np.repeat([0, 1], [3 * count, 2 * count])
        clean = np.vstack([dense_mixture.sample_cluster(k, sum(labels == k), rng) for k in (0, 1)])
        estimate = oracle(sl.GaussianMixture.from_labels(clean, labels), noisy, 0.3)
        excess_errors.append(np.square(estimate - oracle(dense_mixture, noisy, 0.3)).sum(1).mean())
    assert excess_errors[1] < min(1e-3, excess_errors[0] / 10)


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_pca_returns_top_singular_vectors(shape):
    rows = np.random.default_rng(0).normal(size=shape)
    cosines = pca(rows, 3).matrix @ np.linalg.svd(rows).Vh[:3].T
    np.testing.assert_allclose(np.abs(cosines), np.eye(3), atol=1e-10)


@pytest.mark.parametrize("size", [100, 800])
def test_skip_cost_is_linear_in_dimension(size, train_and_score):
    mixture = BinaryMixture().at_size(size)
    full, bottleneck = (
        train_and_score(mixture, 1, 0.3, 0.1, 1, skip=rule)[0] for rule in ("joint", "zero")
    )
    assert skip_cost(mixture, 0.3) == pytest.approx(size * 0.7 * 0.09**2 / 0.363, abs=0.4)
    assert bottleneck.mse - full.mse == pytest.approx(skip_cost(mixture, 0.3), abs=0.5)


def test_delta_sigma_conversion():
    noisy = corrupt(np.ones(100_000), delta_of(1.5))
    assert noisy.std() / noisy.mean() == pytest.approx(1.5, rel=0.02)
    assert sigma_of(delta_of(1.5)) == pytest.approx(1.5)


def test_invalid_input_raises(dense_mixture):
    with pytest.raises(sl.InputError, match="2 dimensions"):
        oracle(dense_mixture, np.ones((4, 3)), 0.3)
    with pytest.raises(sl.InputError, match=r"\[0, 1\]"):
        oracle_error(dense_mixture, 2)
    with pytest.raises(sl.InputError, match=r"\[0, 1\]"):
        pca_error(dense_mixture, 1, [0.5, 2])
    with pytest.raises(sl.InputError, match="from 1 to 2"):
        pca(np.ones((5, 2)), 3)
