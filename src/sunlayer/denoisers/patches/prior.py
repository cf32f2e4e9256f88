"""Draw random patches from samples, and fit a Gaussian mixture to them."""

from dataclasses import replace

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.denoisers.mixtures.principal import Mixture
from sunlayer.denoisers.patches.patchwise import subtract_mean
from sunlayer.mixture.em import Clusters, run_em, run_m_step, run_soft_kmeans
from sunlayer.mixture.subspace import estimate_spikes, fit_principal_subspaces
from sunlayer.samples.tiling import Tiling, compute_flat_indices, compute_patch_offsets
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.unwhitening import UnwhiteningJacobian

# Tuned: these trade MSE against time. The lengths are by the number of spatial axes, and are
# shortened where many channels would exceed the maximum.
_PATCH_LENGTHS, _MAX_PATCH_ELEMENTS = {1: 64, 2: 12, 3: 6}, 320
_CLUSTERED_RANK, _CLUSTER_RANK, _EM_STEPS = 96, 24, 3
# Tuned: n patches get this factor times sqrt(n) clusters, with a minimum of patches for each.
_CLUSTER_FACTOR, _MIN_PATCHES_PER_CLUSTER = 0.14, 50
# Tuned: k-means sees patches divided by this power of their energy. 0.5 would cluster by pattern
# alone, and 0 mostly by contrast.
_CONTRAST_EXPONENT = 0.35
_BLOCK_SIZE = 1024  # Limit: patches in one block of the E-step


def extract_patches(training: TrainingSet, samples: Tensor, count: int) -> TrainingSet:
    """Return up to `count` random patches of `samples`, each minus its mean."""
    (channels, *shape), generator = samples.shape[1:], training.context.generator
    ndim = count_spatial_axes(shape)
    side = max(2, min(_PATCH_LENGTHS[ndim], int((_MAX_PATCH_ELEMENTS / channels) ** (1 / ndim))))
    patch_shape = (channels, *(min(side, length) for length in shape))
    starts = compute_flat_indices(shape, [torch.arange(max(0, n - side) + 1) for n in shape])
    if (total := len(samples) * len(starts)) > 8 * count:  # duplicates are then rare
        selected = torch.randint(total, (count,), generator=generator)
    else:
        selected = torch.randperm(total, generator=generator)[:count]
    corners = selected // len(starts) * samples[0].numel() + starts[selected % len(starts)]
    indices = corners[:, None] + compute_patch_offsets(samples.shape[1:], patch_shape)
    patches, _ = subtract_mean(samples.take(indices.to(samples.device)).view(-1, *patch_shape))
    positions = selected.argsort().argsort()
    return replace(training, samples=patches, positions=positions, metric=UnwhiteningJacobian())


def fit_patch_mixture(patches: TrainingSet) -> Mixture:
    """Fit a mixture whose clusters differ in pattern and in contrast."""
    n, sigma, noise_variance = patches.sample_count, patches.sigma, patches.noise_variance
    tiling, generator = Tiling(tuple(patches.samples.shape[1:])), patches.context.generator
    rows, mask = tiling.extract_tiles(patches.samples), patches.samples.new_ones(n).bool()
    mean, components, variances, _ = next(
        fit_principal_subspaces(rows, [mask], patches.feature_count, 0.0)
    )
    variances = (variances - noise_variance).clamp(min=0)
    points = (rows - mean) @ components[..., :_CLUSTERED_RANK]

    def m_step(responsibilities: Tensor) -> Clusters:
        size = points.shape[2]
        clusters = run_m_step(points, responsibilities, min(_CLUSTER_RANK, size), noise_variance)
        if not patches.noisy:
            return clusters
        aspect_ratio = size / (clusters.weights[..., None] * n).clamp(min=1)
        spikes = estimate_spikes(clusters.variances + noise_variance, sigma, aspect_ratio)
        zeros = torch.zeros_like(clusters.residual_variance)
        return replace(clusters, variances=torch.mul(*spikes), residual_variance=zeros)

    filtered = points * (variances / (variances + sigma**2))[:, None, :_CLUSTERED_RANK]
    energy = filtered.square().sum(2, keepdim=True) + 4 * sigma**2
    count = max(1, min(round(_CLUSTER_FACTOR * n**0.5), n // _MIN_PATCHES_PER_CLUSTER))
    initial = run_soft_kmeans(filtered / energy**_CONTRAST_EXPONENT, count, generator)
    steps = patches.context.track(range(_EM_STEPS), "Patches")
    clusters = run_em(points, initial, m_step, steps, sigma, noise_variance, generator, _BLOCK_SIZE)
    return Mixture(tiling, mean, components, variances, clusters)
