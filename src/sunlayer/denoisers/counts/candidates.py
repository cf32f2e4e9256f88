"""The stages that low counts add to an ensemble, and the risk by which their layout is chosen."""

from collections.abc import Iterator
from math import inf

import torch
from torch import Tensor

from sunlayer.denoisers.counts.low_rank import fit_low_rank_filter
from sunlayer.denoisers.counts.poisson_mixture import fit_poisson_mixture
from sunlayer.denoisers.counts.smoothing import fit_smoother
from sunlayer.denoisers.rescale import fit_rescale
from sunlayer.denoisers.shrinkage import fit_shrinkage
from sunlayer.mixture.subspace import fit_principal_subspaces
from sunlayer.samples.domains import PATCHES
from sunlayer.training.stage import Stage
from sunlayer.training.thinning import CountScale
from sunlayer.training.training_set import TrainingSet

# Tuned: more candidates lower the error and take longer. A fit uses the first tuple of each pair,
# and the choice of a layout the second. Bandwidths are relative to the best for one sample.
_BASIS_WIDTH_FACTORS, _SCREENING_WIDTH_FACTORS = (0.0, 0.4, 0.8), (0.6,)
_COMPONENT_COUNTS, _SCREENING_COMPONENT_COUNTS = (3, 6, 16), (5,)
_SMOOTHER_WIDTH_FACTORS = (0.5, 1.0, 2.5)
_SCREENING_FOLD_COUNT = 5
_MIN_SAMPLE_COUNT = 6  # Tuned: for a low-rank filter, and for each component of a mixture
# Tuned: with a lower total count, a Gaussian prior overfits by more than its risk estimate shows.
_MIN_GAUSSIAN_TOTAL = 3000
_MAX_ELEMENTS = 2**22  # Limit: of the samples that these stages are fitted to
_LARGE_LENGTH = 2**30  # Derived: longer than any tile


def add_robust_stages(stages: list[Stage], training: TrainingSet) -> list[Stage]:
    """Return the candidates of an ensemble: `stages`, and some that assume no Gaussian noise."""
    if (scale := training.count_scale) is None:
        return [*stages, fit_shrinkage(training.samples)]
    subset = slice(max(_MIN_SAMPLE_COUNT, _MAX_ELEMENTS // training.feature_count))
    counts = scale.convert_to_counts(training.samples[subset])
    radius = _get_max_radius(counts, aligned=not training.patches)
    smoother = fit_smoother(counts, float(counts.mean()), radius)[0]
    stages = stages if counts.sum() >= _MIN_GAUSSIAN_TOTAL else [fit_rescale(training)]
    stages = [*stages, *(smoother.scale_widths(x, radius) for x in _SMOOTHER_WIDTH_FACTORS)]
    if not training.patches:
        masks = [training.folds[subset] != fold for fold in range(training.fold_count + 1)]
        fits = _fit_priors(counts, masks, scale, _BASIS_WIDTH_FACTORS, _COMPONENT_COUNTS)
        stages += [stage for stage, _ in fits]
    return stages


def estimate_count_risk(counts: Tensor, *, aligned: bool) -> float:
    """Return the lowest estimated MSE of a few stages, on `counts` (n, channels, *spatial).

    The estimates share their sampling error between layouts of one array, so they are comparable.
    """
    risk = fit_smoother(counts, float(counts.mean()), _get_max_radius(counts, aligned=aligned))[1]
    if not aligned:
        return risk
    folds = torch.arange(len(counts)) % _SCREENING_FOLD_COUNT
    masks = [folds != fold for fold in range(_SCREENING_FOLD_COUNT + 1)]
    options = _SCREENING_WIDTH_FACTORS, _SCREENING_COMPONENT_COUNTS
    return min([risk, *(x for _, x in _fit_priors(counts, masks, CountScale(0, 1), *options))])


def _fit_priors(
    counts: Tensor,
    masks: list[Tensor],
    scale: CountScale,
    width_factors: tuple[float, ...],
    component_counts: tuple[int, ...],
) -> Iterator[tuple[Stage, float]]:
    """Yield cross-fitted stages and their risks. The last mask includes every sample."""
    if len(counts) < _MIN_SAMPLE_COUNT or not counts.any():
        return
    smoother = fit_smoother(counts, float(counts.mean()))[0]
    for factor in width_factors:
        yield fit_low_rank_filter(counts, masks, smoother.scale_widths(factor), scale)
    rows = smoother.smooth(counts).flatten(1)
    rank = min(max(component_counts), *rows.shape)
    subspaces = fit_principal_subspaces(rows[None], masks, rank, 0.0, iterate=True)
    pairs = zip(masks, subspaces, strict=True)
    scores = [(rows[mask] - each.mean[0]) @ each.components[0] for mask, each in pairs]
    for count in component_counts:
        if len(counts) >= _MIN_SAMPLE_COUNT * count:
            yield fit_poisson_mixture(counts, masks, scores, count, scale)


def _get_max_radius(counts: Tensor, *, aligned: bool) -> float:
    """Return the margin of a tile, which the support of a filter on patches must not exceed."""
    shape = [_LARGE_LENGTH if length > 1 else 1 for length in counts.shape[2:]]
    return inf if aligned else max(PATCHES.choose_tiling(shape)[1])
