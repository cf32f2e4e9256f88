"""The best linear predictor of Poisson rates in a smoothed low-rank basis.

Dividing each feature by the root of its mean count equalizes the noise variance, as in ePCA (Liu,
Dobriban and Singer, 2018). The principal axes come from smoothed samples, which raises weak smooth
components above the noise, and their Wiener gains come from held-out samples.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from sunlayer.denoisers.counts.smoothing import KernelSmoother, fit_smoother
from sunlayer.mixture.subspace import fit_principal_subspaces
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted
from sunlayer.training.thinning import CountScale

_MAX_RANK = 20  # Tuned: low counts rarely show more components
_VARIANCE_FLOOR = 0.1  # Tuned: relative to the mean count; bounds the weight of a dark feature
_GAIN_Z_SCORE = 1.5  # Tuned: standard errors by which a component's power must exceed the noise


@stored("weighted_low_rank_filter")
@dataclass(frozen=True)
class WeightedLowRankFilter:
    """Returns m + D^-1 V V' D (y - m), for the diagonal matrix D of `weights`."""

    recipe = "weighted low-rank filter"

    mean: Tensor  # (features,)
    weights: Tensor  # (features,)
    components: Tensor  # (features, rank): orthonormal, times the root of the gain

    def __call__(self, observation: Observation) -> Tensor:
        noisy = observation.values
        scores = ((noisy.flatten(1).to(self.mean) - self.mean) * self.weights) @ self.components
        return (self.mean + scores @ self.components.T / self.weights).to(noisy).view(noisy.shape)


def fit_low_rank_filter(
    counts: Tensor, masks: list[Tensor], smoother: KernelSmoother, scale: CountScale
) -> tuple[CrossFitted, float]:
    """Return a filter for each training mask, and the cross-validated MSE in counts.

    `counts` has shape (n, channels, *spatial). The filters take values in the units of `scale`.
    """
    rows, mean_count = counts.flatten(1), float(counts.mean())
    means = torch.stack([counts[mask].mean(0) for mask in masks])
    means = fit_smoother(means[-1:], mean_count / len(rows))[0].smooth(means).flatten(1)
    weights = (means[-1].clamp(min=0) + _VARIANCE_FLOOR * mean_count).rsqrt()
    smoothed = smoother.smooth((rows * weights).view(counts.shape)).flatten(1)
    rank = max(1, min(_MAX_RANK, *(length // 2 for length in rows.shape)))
    subspaces = fit_principal_subspaces(smoothed[None], masks, rank, 0.0, iterate=True)
    bases = [pad(x.components[0], (0, rank - x.components.shape[2])) for x in subspaces]

    held_out = [(rows[~mask] - mean) * weights for mask, mean in zip(masks, means, strict=True)]
    totals = torch.stack([rows[~mask].sum(0) for mask in masks])
    scores = [centered @ basis for centered, basis in zip(held_out, bases, strict=True)]
    power = torch.cat(scores).square().sum(0)
    noise = torch.einsum("fd,fdk->k", totals * weights**2, torch.stack(bases).square())
    is_signal = power > noise * (1 + _GAIN_Z_SCORE * (2 / len(rows)) ** 0.5)
    bases = [basis[:, is_signal] * (1 - noise / power)[is_signal].sqrt() for basis in bases]

    # The Stein-Chen estimate for a linear filter H is |Hy - y|^2 + (2 diag H - 1) . y.
    error, members = 0.0, []
    for centered, total, mean, basis in zip(held_out, totals, means, bases, strict=True):
        residual = (centered @ basis @ basis.T - centered) / weights
        error += float(residual.double().square().sum() + total @ (2 * basis.square().sum(1) - 1))
        members.append(WeightedLowRankFilter(scale.zero + scale.unit * mean, weights, basis))
    return CrossFitted(tuple(members)), error / rows.numel()
