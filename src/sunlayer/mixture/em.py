"""Fit low-rank Gaussian mixtures by soft k-means, then expectation-maximization (EM)."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from sunlayer.mixture.subspace import compute_eigenpairs
from sunlayer.mixture.tweedie import LowRankGaussianMixture

Clusters = LowRankGaussianMixture[Tensor]

_BLOCK_ELEMENTS = 2**20  # Limit: within-cluster coordinates in one block of the E-step
# Tuned: k-means only initializes EM. Its temperature is relative to the mean squared distance from
# the nearest center.
_KMEANS_STEPS, _KMEANS_TEMPERATURE = 4, 0.1
# Tuned: long runs of EM denoise worse. They overfit scarce samples, and blur the clusters of clean
# samples, which are assigned under noise. Noisy samples get one step per this many samples in each
# cluster and dimension.
_MIN_EM_STEPS, _MAX_EM_STEPS, _SAMPLES_PER_EM_STEP = 2, 8, 20
# Tuned: pseudo-samples of the pooled covariance in each cluster's. They trade bias for variance.
_NOISY_PRIOR_COUNT, _CLEAN_PRIOR_COUNT = 20, 6
# Tuned: the weights and variance factors of a Gaussian scale mixture with heavy tails.
_TAIL_WEIGHTS, _TAIL_SCALES = (0.5, 0.42, 0.08), (0.4, 1.2, 5.0)


def fit_clusters(
    points: Tensor,
    *,
    count: int,
    rank: int,
    sigma: float,
    noise_variance: float,
    generator: torch.Generator,
    use_em: bool = True,
) -> Clusters:
    """Fit one mixture to each problem of a batch, for use at noise level `sigma`.

    Parameters
    ----------
    points : Tensor of shape (batch, n, size)
        Centered principal coordinates. Copies of one problem get different initializations.
    count, rank : int
        Number of clusters, and of components in each.
    noise_variance : float
        Of the noise in `points`: sigma^2, or 0 if they are clean.
    use_em : bool
        Whether EM follows k-means. It gains about 1% for twice the time.
    """
    batch_size, point_count, size = points.shape
    signal = (points.square().mean(1, keepdim=True) - noise_variance).clamp(min=0)
    initial = run_soft_kmeans(points * (signal / (signal + sigma**2)), count, generator)
    step_count = point_count // (_SAMPLES_PER_EM_STEP * count * size) if noise_variance else 0
    steps = range(min(max(step_count, _MIN_EM_STEPS), _MAX_EM_STEPS) if use_em else 0)
    block_size = max(16, _BLOCK_ELEMENTS // (batch_size * count * rank))
    m_step = partial(run_m_step, points, rank=rank, noise_variance=noise_variance)
    return run_em(points, initial, m_step, steps, sigma, noise_variance, generator, block_size)


def run_em(
    points: Tensor,
    responsibilities: Tensor,
    m_step: Callable[[Tensor], Clusters],
    steps: Iterable[int],
    sigma: float,
    noise_variance: float,
    generator: torch.Generator,
    block_size: int,
) -> Clusters:
    """Run `m_step` on the initial `responsibilities`, then one EM iteration for each of `steps`.

    Clean `points` (`noise_variance` 0) get new noise of level `sigma` in each E-step, so that the
    clusters overlap as much as they will in use. The E-step takes `block_size` points at a time.
    """
    clusters, noisy = m_step(responsibilities), points
    for _ in steps:
        if not noise_variance:
            noisy = points + sigma * torch.randn(points.shape[1:], generator=generator).to(points)
        blocks = [clusters.compute_responsibilities(x, sigma) for x in noisy.split(block_size, 1)]
        clusters = m_step(torch.cat(blocks, 1))
    return clusters


def add_heavy_tails(clusters: Clusters) -> Clusters:
    """Replace each cluster by a scale mixture of three copies.

    A covariance from few samples is uncertain, which makes the predictive distribution
    heavier-tailed than a Gaussian.
    """
    return LowRankGaussianMixture(
        torch.cat([weight * clusters.weights for weight in _TAIL_WEIGHTS], 1),
        clusters.means.repeat(1, len(_TAIL_SCALES), 1),
        clusters.components.repeat(1, len(_TAIL_SCALES), 1, 1),
        torch.cat([scale * clusters.variances for scale in _TAIL_SCALES], 1),
        torch.cat([scale * clusters.residual_variance for scale in _TAIL_SCALES], 1),
    )


def truncate_covariances(
    weights: Tensor, means: Tensor, covariances: Tensor, rank: int, noise_variance: float = 0.0
) -> Clusters:
    """Subtract `noise_variance`, keep `rank` eigenpairs and average the other eigenvalues.

    That is the maximum-likelihood solution of probabilistic PCA (Tipping and Bishop, 1999).
    """
    values, vectors = compute_eigenpairs(covariances)
    values, dropped = values - noise_variance, max(0, means.shape[2] - rank)
    residual_variance = (values[..., :dropped].sum(2) / max(dropped, 1)).clamp(min=0)
    components, variances = vectors[..., dropped:].contiguous(), values[..., dropped:].clamp(min=0)
    return LowRankGaussianMixture(weights, means, components, variances, residual_variance)


def run_soft_kmeans(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return the responsibilities of `count` clusters, of shape (batch, n, count)."""
    starts = torch.rand(points.shape[:2], generator=generator).topk(count).indices
    centers = points.take_along_dim(starts[..., None].to(points.device), 1)
    power = points.square().sum(2).mean(1)[:, None, None]
    # Points run along the last axis, where torch's loops are fast however few the clusters are.
    for _ in range(_KMEANS_STEPS):
        # Squared distances, minus the point's own squared norm.
        distances = torch.baddbmm(centers.square().sum(2)[..., None], centers, points.mT, alpha=-2)
        nearest = distances.amin(1, keepdim=True)
        temperature = _KMEANS_TEMPERATURE * (power + nearest.mean(2, keepdim=True)).clamp(min=1e-12)
        weights = distances.sub_(nearest).mul_(-1 / temperature).clamp_(min=-20).exp_()
        weights /= weights.sum(1, keepdim=True)
        centers = weights @ points / weights.sum(2)[..., None]
    return weights.mT


def run_m_step(
    points: Tensor, responsibilities: Tensor, rank: int, noise_variance: float
) -> Clusters:
    """Return the clusters that `responsibilities` imply, with `noise_variance` subtracted."""
    batch_size, n, count = responsibilities.shape
    sizes = responsibilities.sum(1) + 1e-3
    means = responsibilities.mT @ points / sizes[..., None]
    # Only a cluster's most likely members enter its covariance, which saves a factor of count / 4.
    weights, members = responsibilities.mT.topk(min(n, 4 * n // count), sorted=False)
    members += n * torch.arange(batch_size, device=points.device)[:, None, None]
    deviations = points.flatten(0, 1).index_select(0, members.flatten()).unflatten(0, members.shape)
    deviations.sub_(means[:, :, None]).mul_(weights.sqrt()[..., None])
    scatter, mass = deviations.mT @ deviations, weights.sum(2)[..., None, None]
    prior_count = _NOISY_PRIOR_COUNT if noise_variance else _CLEAN_PRIOR_COUNT
    pooled = scatter.sum(1, keepdim=True) / mass.sum(1, keepdim=True)
    covariances = (scatter + prior_count * pooled) / (mass + prior_count)
    return truncate_covariances(sizes / n, means, covariances, rank, noise_variance)
