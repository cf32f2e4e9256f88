"""The Bayes risk of a fitted mixture: the minimum MSE if the data followed it exactly."""

import torch

from sunlayer.denoisers.mixtures.principal import Mixture, fit_single_mixture
from sunlayer.training.stage import Stage
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.tree import find_nodes, map_tree

_MIN_SAMPLES = 20  # Tuned: a mixture fitted to fewer samples says little about the data
_DRAW_COUNT = 2048  # Tuned: trades the Monte Carlo error against time
_BLOCK_SIZE, _MAX_ELEMENTS = 512, 2**22  # Limit: draws at once; elements for the omitted variance


def estimate_oracle_mse(training: TrainingSet, stage: Stage | None = None) -> float | None:
    """Return the MSE per element of the posterior mean, on samples of the mixture itself.

    The mixture is that of `stage`, if it has one over whole samples, and else a new one.
    """
    if training.sample_count < _MIN_SAMPLES:
        return None
    sigma, size, generator = (
        training.sigma,
        training.feature_count,
        torch.Generator().manual_seed(0),
    )
    if mixtures := [m for m in find_nodes(stage, Mixture) if m.tiling.is_whole and not m.local]:
        mixture = mixtures[-1]
    else:
        single_start = training.with_budget(restarts=1).with_context(generator=generator)
        mixture = fit_single_mixture(single_start, training.samples[: training.max_fit_samples])
    clusters = map_tree(mixture.clusters, lambda x: x[:1].cpu() if torch.is_tensor(x) else x)

    labels = torch.multinomial(clusters.weights[0], _DRAW_COUNT, True, generator=generator)
    error, rank = 0.0, clusters.means.shape[2]
    for block in labels.split(_BLOCK_SIZE):
        components, std = clusters.components[0, block], clusters.variances[0, block].sqrt()
        residual_std = clusters.residual_variance[0, block, None].sqrt()
        white, noise = torch.randn(2, len(block), rank, generator=generator).to(components)
        excess = (white[:, None] @ components) * (std - residual_std)[:, None]
        clean = clusters.means[0, block] + residual_std * white + (excess @ components.mT)[:, 0]
        estimate = clusters.compute_posterior_mean((clean + sigma * noise)[None], sigma)[0]
        error += float((estimate - clean).square().sum()) / _DRAW_COUNT
    trailing, basis = mixture.variances[0, rank:], mixture.axes[0]
    error += float((trailing * sigma**2 / (trailing + sigma**2)).sum())
    # A basis of limited rank omits some variance of clean samples. It is modeled as white.
    if not training.noisy and (omitted_count := size - basis.shape[1]):
        centered = training.samples[: max(4, _MAX_ELEMENTS // size)].flatten(1) - mixture.mean[0]
        residual = centered - centered @ basis @ basis.T
        variance = float(residual.square().sum(1).mean()) / omitted_count
        error += omitted_count * variance * sigma**2 / (variance + sigma**2)
    return error / size
