"""A risk estimate that stays valid under non-Gaussian or heteroscedastic noise.

SURE takes the covariance between an element's noise and its estimate from a derivative. The masked
loss measures it directly: it replaces a random subset of the elements by their leave-one-out
prediction, and correlates the change in their estimates with their residuals. A stage cannot
lower it through its derivative at values, or in regions, where the data has no noise.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.standardization import find_quantum
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.training.risk import PROBE_STEP, MonteCarloSure, RiskTerms

# Tuned: each draw masks one of this many disjoint subsets of the elements. Fewer subsets mask more
# adjacent elements together, and more subsets raise the variance.
_SUBSET_COUNT = 12
# Tuned: a residual is down-weighted where its local power exceeds this many noise variances.
_MAX_NOISE_POWER = 1.5


@dataclass(frozen=True)
class MaskedLoss(MonteCarloSure):
    """SURE's form, with masked elements as the probes and their noise as the slopes' weights."""

    is_gaussian = False

    weights: Tensor = field(kw_only=True)  # (draws, *inputs.shape)

    @classmethod
    def from_sure(cls, sure: MonteCarloSure, valid: Tensor, *, aligned: bool) -> Self:
        """Return the masked loss over the `valid` elements of the inputs of `sure`."""
        inputs, sigma = sure.inputs, sure.sigma
        residuals = Residuals.from_samples(inputs.float().cpu(), valid, aligned=aligned)
        # The variance of counts follows their rate, so a large residual is noise there too.
        is_uniform = not residuals.is_discrete(find_quantum(residuals.samples.numpy()))
        perturbations, weights = draw_masked_perturbations(
            residuals, sigma**2, len(sure.probes), is_uniform=is_uniform
        )
        probes, weights = perturbations / (PROBE_STEP * sigma), weights * (PROBE_STEP / sigma)
        arguments = sure.observation, inputs, sure.sample_count, probes.to(inputs)
        reference = residuals.prediction.to(inputs)
        return cls(*arguments, metric=sure.metric, reference=reference, weights=weights.to(inputs))

    def score(self, outputs: Tensor, *, exact: bool = False) -> RiskTerms:
        residual, divergence_term, variance = super().score(outputs, exact=exact)
        probe_power = max(float(self.probes.square().mean()), 1e-12)
        return RiskTerms(residual, divergence_term, variance / probe_power)

    @property
    def _slope_weights(self) -> Tensor:
        return self.weights

    def _truncate(self, count: int) -> Self:
        return replace(super()._truncate(count), weights=self.weights[:, :count])


def draw_masked_perturbations(
    residuals: Residuals, variance: float, draw_count: int, *, is_uniform: bool = True
) -> tuple[Tensor, Tensor]:
    """Return perturbations and weights, both of shape (draws, *samples.shape).

    The mean of the weights times the change that the perturbations cause in an estimate is the
    covariance of that estimate with the noise, whose mean variance is at most `variance`.
    `is_uniform` says whether that variance is about the same everywhere.
    """
    values = residuals.values * residuals.valid
    fractions = torch.ones_like(values)
    if is_uniform:  # then most of a residual that is far above the noise level is signal
        fractions /= residuals.local_powers.clamp(min=_MAX_NOISE_POWER * variance + 1e-20)
    fractions *= variance / max(residuals.average(fractions * values.square()), 1e-20)
    noise = fractions.clamp_(max=1) * values
    generator = torch.Generator().manual_seed(PROBE_SEED)
    subsets = torch.randint(_SUBSET_COUNT, values.shape, generator=generator)
    masks = torch.stack([subsets == index for index in range(draw_count)])
    perturbations, weights = -values * masks, -noise * masks
    weights *= (noise * values).mean() / (weights * perturbations).mean().clamp(min=1e-20)
    return perturbations, weights
