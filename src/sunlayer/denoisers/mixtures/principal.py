"""Gaussian mixture priors over the principal coordinates of whole samples or of their tiles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.denoisers.linear import estimate_signal_variances
from sunlayer.denoisers.mixtures.rotation_invariant import (
    fit_rotation_invariant_mixture,
    is_rotation_invariant,
)
from sunlayer.denoisers.sliding_dct import denoise_sliding_dct
from sunlayer.mixture.em import Clusters, add_heavy_tails, fit_clusters
from sunlayer.mixture.neighborhoods import fit_neighborhoods
from sunlayer.mixture.subspace import Subspace, estimate_spikes
from sunlayer.samples.tiling import Tiling
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted, Stage
from sunlayer.training.training_set import TrainingSet

# Tuned: these sizes trade MSE against the time of inference.
_TILE_LENGTHS = {1: (16, 64), 2: (6, 16), 3: (4,)}  # by the number of spatial axes
_TILE_RANK, _SINGLE_FIT_RANK = 48, 256  # of the principal subspace
_MAX_CLUSTERS, _MAX_RANK, _MAX_FAST_RANK = 64, 32, 24  # the ranks are those of a cluster
_NEIGHBORHOOD_COUNT, _NEIGHBORHOOD_RANK = 512, 16
_MIN_CLUSTERED_SNR = 0.02  # weaker coordinates get the Wiener filter
_MAX_TRUNCATION_LOSS = 0.01  # relative MSE that fast inference may add by dropping weak components
# Tuned: below this many samples the covariances are uncertain enough for heavy tails to help.
_SMALL_SAMPLE_COUNT = 1000
_MIN_ALIGNMENT = 0.3  # Tuned: limits the noise amplification in the debiasing of a component
_BLOCK_ELEMENTS = 2**21  # Limit: within-cluster coordinates at once


@stored("mixture")
@dataclass(frozen=True)
class Mixture:
    """A mixture over the leading principal coordinates of each tile; the others are Gaussian.

    A single tile may have several mixtures, from different initializations, whose posterior means
    are averaged.
    """

    tiling: Tiling
    mean: Tensor  # (tiles, 1, size)
    axes: Tensor  # (tiles, size, rank): the principal components
    variances: Tensor  # (tiles, rank)
    clusters: Clusters
    local: bool = False  # whether each cluster is the neighborhood of one example

    @property
    def recipe(self) -> str:
        if not self.tiling.is_whole:
            return f"mixture on tiles of {self.tiling.side}"
        return "mixture of neighbourhoods" if self.local else "mixture"

    def __call__(self, observation: Observation) -> Tensor:
        sigma, rank = observation.sigma, self.clusters.means.shape[2]
        coordinates = (self.tiling.extract_tiles(observation.values) - self.mean) @ self.axes
        estimate = coordinates * (self.variances / (self.variances + sigma**2))[:, None]
        block_size = max(64, _BLOCK_ELEMENTS // self.clusters.variances.numel())
        blocks = coordinates[..., :rank].split(block_size, 1)
        posterior = torch.cat(
            [self.clusters.compute_posterior_mean(block, sigma) for block in blocks], 1
        )
        estimate[..., :rank] = posterior.unflatten(0, (len(self.axes), -1)).mean(1)
        return self.tiling.merge_tiles(torch.baddbmm(self.mean, estimate, self.axes.mT))


def fit_mixtures(training: TrainingSet) -> list[Stage]:
    """Fit a mixture over whole samples and, where samples are few, others for an ensemble."""
    shape, budget = tuple(training.samples.shape[1:]), training.context.budget
    stages: list[Stage] = [fit_whole_mixture(training)]
    if not training.noisy and len(training.augmented[0]) < _SMALL_SAMPLE_COUNT:
        stages.append(_cross_fit(training, Tiling(shape), local=True))
    if is_rotation_invariant(training):
        stages.append(fit_rotation_invariant_mixture(training))
    if max(training.sample_count, 128) * training.feature_count <= budget.validation_elements:
        lengths = _TILE_LENGTHS[count_spatial_axes(shape[1:])]
        for length in lengths[:1] if budget.fast_inference else lengths:
            if not (tiling := Tiling(shape, length, length // 2)).is_whole:
                stages.append(_cross_fit(training, tiling))
    return stages


def fit_whole_mixture(training: TrainingSet) -> CrossFitted:
    """Cross-fit the mixture over whole samples."""
    return _cross_fit(training, Tiling(tuple(training.samples.shape[1:])))


def fit_single_mixture(training: TrainingSet, samples: Tensor) -> Mixture:
    """Fit one mixture to whole `samples`, without cross-fitting."""
    tiling, mask = (
        Tiling(tuple(samples.shape[1:])),
        samples.new_ones(len(samples), dtype=torch.bool),
    )
    tiles = tiling.extract_tiles(samples)
    (subspace,) = training.fit_signal_subspaces(tiles, [mask], _SINGLE_FIT_RANK)
    return _fit_member(training, tiling, tiles, mask, subspace, local=False)


def _cross_fit(training: TrainingSet, tiling: Tiling, local: bool = False) -> CrossFitted:
    is_whole, (samples, masks) = tiling.is_whole, training.augmented
    subspaces = training.subspaces if is_whole else training.fit_tile_subspaces(tiling, _TILE_RANK)
    tiles = tiling.extract_tiles(samples)
    indices = training.context.track(range(len(masks)), "Mixtures")
    members = (_fit_member(training, tiling, tiles, masks[i], subspaces[i], local) for i in indices)
    return CrossFitted(tuple(members))


def _fit_member(
    training: TrainingSet, tiling: Tiling, tiles: Tensor, mask: Tensor, pca: Subspace, local: bool
) -> Mixture:
    sigma, (mean, components, _, n) = training.sigma, pca
    if training.noisy and tiling.is_whole:
        mean, components, variances, _ = _denoise_subspace(pca, tiling, sigma)
    else:
        variances = estimate_signal_variances(pca, training.noise_variance)
    # Tuned: more samples, or larger tiles, support clusters in more dimensions.
    max_rank = min(128, max(32, n // 16)) if tiling.is_whole else 32 if tiles.shape[2] > 64 else 16
    rank = max(1, min(max_rank, int((variances > _MIN_CLUSTERED_SNR * sigma**2).sum(1).max())))
    if training.context.budget.fast_inference:
        count = max(rank, _count_useful_components(variances, sigma))
        components, variances = components[..., :count].contiguous(), variances[:, :count]
    points = (tiles @ components[..., :rank] - pca.mean @ components[..., :rank])[:, mask]
    if training.noisy:
        # Components are correlated with the training noise. Rescale to a new sample's variance.
        power = points.square().mean(1)
        variances[:, :rank].clamp_(max=(power - sigma**2).clamp(min=0))
        points *= ((variances[:, :rank] + sigma**2) / power).clamp(max=1).sqrt()[:, None]
    if local:
        clusters = fit_neighborhoods(points, count=_NEIGHBORHOOD_COUNT, rank=_NEIGHBORHOOD_RANK)
    else:
        clusters = _cluster_points(training, points, tiling.is_whole)
    if tiling.is_whole and n < _SMALL_SAMPLE_COUNT:
        clusters = add_heavy_tails(clusters)
    return Mixture(tiling, mean, components, variances, clusters, local)


def _cluster_points(training: TrainingSet, points: Tensor, is_whole: bool) -> Clusters:
    budget, n = training.context.budget, points.shape[1]
    # Tuned: the number of clusters grows as sqrt(n), which balances their bias and variance.
    if is_whole:
        count = min(_MAX_CLUSTERS, round(n**0.5 * (0.5 if training.noisy else 0.8)))
        restarts = min(budget.restarts, budget.mixture_samples // (5 * n))
        points = points.expand(max(1, restarts), -1, -1)
    else:
        count = min(6 if budget.fast_inference else 8, round(n**0.5 * 0.4))
        points = points[:, :_SMALL_SAMPLE_COUNT] if budget.fast_inference else points
    return fit_clusters(
        points,
        count=max(1, count),
        rank=min(points.shape[2], _MAX_FAST_RANK if budget.fast_inference else _MAX_RANK),
        sigma=training.sigma,
        noise_variance=training.noise_variance,
        generator=training.context.generator,
        use_em=not budget.fast_inference or (is_whole and n > 2 * _SMALL_SAMPLE_COUNT),
    )


def _count_useful_components(variances: Tensor, sigma: float) -> int:
    """Return the lowest rank at which the Wiener filter loses at most `_MAX_TRUNCATION_LOSS`."""
    gains = variances / (variances + sigma**2)
    losses = (gains * variances).sum(0).flip(0).cumsum(0)
    return int((losses > _MAX_TRUNCATION_LOSS * sigma**2 * gains.sum()).sum())


def _denoise_subspace(subspace: Subspace, tiling: Tiling, sigma: float) -> Subspace:
    """Denoise the mean and the components, which are signals in white noise of known variance."""
    size, n = subspace.components.shape[1], subspace.sample_count
    strength, alignment = estimate_spikes(subspace.variances[0], sigma, size / max(1, n - 1))
    rank = max(1, int((alignment > 0).sum()))
    strength, alignment = strength[:rank], alignment[:rank]

    signals = torch.cat([subspace.mean[0], subspace.components[0, :, :rank].T])
    noise_variances = torch.cat([signals.new_tensor([sigma**2 / n]), (1 - alignment) / size])
    sigmas = noise_variances.clamp(min=1e-12).sqrt()[:, None]
    signals = denoise_sliding_dct((signals / sigmas).reshape(-1, *tiling.shape)).flatten(1) * sigmas

    # An estimated component holds the true one times the cosine between them.
    loadings = signals[1:].T * (strength / alignment.clamp(min=_MIN_ALIGNMENT)).sqrt()
    orthogonal, triangular = torch.linalg.qr(loadings)
    rotation, values, _ = (x.to(triangular) for x in torch.linalg.svd(triangular.double()))
    return Subspace(signals[None, :1], (orthogonal @ rotation)[None], values[None] ** 2, n)
