import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_normal

from sunlayer.mixture import LowRankGaussianMixture
from sunlayer.mixture.em import fit_clusters
from sunlayer.mixture.neighborhoods import fit_neighborhoods
from sunlayer.mixture.subspace import compute_eigenpairs, estimate_spikes, fit_principal_subspaces


def draw_clusters(rng, count=3, size=6, rank=2):
    axes = np.linalg.qr(rng.normal(size=(count, size, rank))).Q
    parts = (
        rng.dirichlet(np.ones(count)),
        rng.normal(size=(count, size)),
        axes,
        rng.uniform(1, 3, (count, rank)),
        rng.uniform(0, 0.5, count),
    )
    covariances = [
        v @ np.diag(e - residual) @ v.T + residual * np.eye(size)
        for v, e, residual in zip(*parts[2:], strict=True)
    ]
    return (
        LowRankGaussianMixture(*(torch.from_numpy(part)[None] for part in parts)),
        *parts[:2],
        covariances,
    )


@pytest.mark.parametrize("sigma", [0.1, 1.0, 5.0])
def test_posterior_mean_matches_the_dense_formula(sigma):
    rng = np.random.default_rng(0)
    clusters, weights, means, covariances = draw_clusters(rng)
    noisy = 2 * rng.normal(size=(20, 6))
    log_joint, estimates = [], []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        total = covariance + sigma**2 * np.eye(6)
        log_joint.append(np.log(weight) + multivariate_normal(mean, total).logpdf(noisy))
        estimates.append(mean + (noisy - mean) @ np.linalg.solve(total, covariance))
    expected = np.einsum("kn,knd->nd", softmax(log_joint, axis=0), estimates)
    actual = clusters.compute_posterior_mean(torch.from_numpy(noisy)[None], sigma)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("noisy", [False, True])
def test_fitted_mixture_mse_is_near_oracle(noisy):
    rng = np.random.default_rng(1)
    true_clusters, weights, means, covariances = draw_clusters(rng)
    labels = rng.choice(3, 12000, p=weights)
    cholesky_factors = np.linalg.cholesky(covariances)[labels]
    clean = torch.from_numpy(
        means[labels] + (cholesky_factors @ rng.normal(size=(12000, 6, 1)))[..., 0]
    )[None]
    observed = clean + torch.from_numpy(rng.normal(size=clean.shape))
    points = (observed if noisy else clean)[:, :6000]
    center = points.mean(1, keepdim=True)
    generator = torch.Generator().manual_seed(0)
    actual = fit_clusters(
        points - center,
        count=6,
        rank=4,
        sigma=1,
        noise_variance=1.0 if noisy else 0.0,
        generator=generator,
    )
    error = (
        (actual.compute_posterior_mean(observed - center, 1) + center - clean)[:, 6000:]
        .square()
        .mean()
    )
    oracle_mse = (
        (true_clusters.compute_posterior_mean(observed, 1) - clean)[:, 6000:].square().mean()
    )
    assert oracle_mse < error < 1.06 * oracle_mse


def test_neighborhood_mse_is_near_oracle_on_a_curve():
    rng = np.random.default_rng(0)

    def sample_curve(count):
        angles = rng.uniform(0, 2 * np.pi, (count, 1)) * [1, 2, 3]
        return 2 * np.c_[np.cos(angles), np.sin(angles)]

    clean, dense = sample_curve(1000), sample_curve(4000)
    noisy = clean + rng.normal(size=clean.shape)
    exact = softmax(noisy @ dense.T, axis=1) @ dense  # all points of the curve have the same norm
    actual = fit_neighborhoods(torch.from_numpy(sample_curve(400))[None], count=400, rank=4)
    estimate = actual.compute_posterior_mean(torch.from_numpy(noisy)[None], 1)[0].numpy()
    oracle_mse, error = np.mean((exact - clean) ** 2), np.mean((estimate - clean) ** 2)
    wiener = 2 / 3
    assert oracle_mse < error < oracle_mse + 0.25 * (wiener - oracle_mse)


@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (1400, 1300)])
def test_subset_components_match_svd(shape):
    rng = np.random.default_rng(0)
    data = (
        rng.normal(size=shape) + 5 + rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    )
    mask = np.arange(shape[0]) % 5 > 0
    (actual,) = fit_principal_subspaces(
        torch.from_numpy(data)[None], [torch.from_numpy(mask)], 3, 0
    )
    _, values, axes = np.linalg.svd(data[mask] - data[mask].mean(0), full_matrices=False)
    np.testing.assert_allclose(actual.mean[0, 0], data[mask].mean(0))
    np.testing.assert_allclose(actual.variances[0], values[:3] ** 2 / (mask.sum() - 1))
    np.testing.assert_allclose(
        np.abs(axes[:3] @ actual.components[0].numpy()), np.eye(3), atol=1e-6
    )


def test_estimate_spikes_matches_simulation():
    rng = np.random.default_rng(0)
    data = 2 * rng.normal(size=(800, 1600))
    signal = rng.normal(size=800)
    data[:, 0] += 4 * signal / signal.std()
    _, values, axes = np.linalg.svd(data, full_matrices=False)
    strength, alignment = estimate_spikes(torch.from_numpy(values**2 / 800), 2, 2)
    assert float(strength[0]) == pytest.approx(16, rel=0.1)
    assert float(alignment[0]) == pytest.approx(axes[0, 0] ** 2, abs=0.05)
    assert not strength[3:].any()


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e20])
def test_degenerate_covariances_are_decomposed(scale):
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(64, 5, 40, generator=generator) * torch.logspace(0, -25, 40)
    rows[..., ::3], rows[0] = 0, 0
    covariances = scale * (rows.mT @ rows)
    values, vectors = compute_eigenpairs(covariances)
    assert values.dtype == vectors.dtype == torch.float32
    np.testing.assert_allclose(
        values / scale, np.linalg.eigvalsh(covariances.double() / scale), atol=1e-5
    )
    np.testing.assert_allclose(vectors.mT @ vectors, torch.eye(40).expand(64, -1, -1), atol=1e-5)
