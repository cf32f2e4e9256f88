"""Risk estimates for counts: by binomial thinning, or by simulation from clean examples.

Removing each count with probability p splits a Poisson array into two independent ones. The
remainder, divided by 1 - p, has the same mean as the array. The change that it causes in an
estimate gives the term E k (f(k) - f(k - 1)) of the Stein-Chen identity, at any mean count.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sunlayer.noise.likelihoods.counts import LowCounts
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.training.masking import MaskedLoss
from sunlayer.training.risk import PROBE_STEP, MonteCarloSure, SupervisedRisk
from sunlayer.training.unwhitening import UnwhiteningJacobian

# Tuned: a higher probability lowers the variance of the estimate, and adds noise to the input.
_REMOVAL_PROBABILITY = 0.15
_MAX_DRAWS, _MAX_ELEMENTS = 4, 2**18  # Tuned: of extra draws, which trade time for precision


class CountScale(NamedTuple):
    """The affine map from counts to standard units."""

    zero: float
    unit: float

    @classmethod
    def from_metric(cls, metric: UnwhiteningJacobian) -> Self | None:
        """Return the map if the standardized samples are an affine function of counts."""
        match metric.noise.transforms, metric.scaling:
            case (LowCounts() as counts,), scaling if scaling is not None:
                gain = float(counts.gain.mean())
                zero = -gain * float(counts.mean_count.mean()) - scaling.offset
                return cls(zero / scaling.scale, gain / scaling.scale)
        return None

    def convert_to_counts(self, values: Tensor) -> Tensor:
        """Return standardized `values` as non-negative integers, in their floating-point type."""
        return ((values - self.zero) / self.unit).round_().clamp_(min=0)


@dataclass(frozen=True)
class SimulatedCountRisk(SupervisedRisk):
    """The true MSE, on Poisson counts that are drawn from clean examples of the rates."""

    is_gaussian = False

    @classmethod
    def from_rates(cls, supervised: SupervisedRisk, scale: CountScale) -> Self:
        """Replace the Gaussian noise in the inputs of `supervised`."""
        rates = ((supervised.targets - scale.zero) / scale.unit).clamp(min=0).cpu()
        counts = torch.poisson(rates, torch.Generator().manual_seed(PROBE_SEED))
        values = (scale.zero + scale.unit * counts).to(supervised.inputs)
        observation, targets = supervised.observation.with_values(values), supervised.targets
        return cls(observation, targets, supervised.sample_count, reference=targets)


@dataclass(frozen=True)
class ThinnedRisk(MaskedLoss):
    """The masked loss with counts as the masked units, in place of elements."""

    @classmethod
    def from_counts(cls, sure: MonteCarloSure, scale: CountScale) -> Self:
        """Thin the inputs of `sure`, once for each of its probes, or more often if they are few."""
        counts = scale.convert_to_counts(sure.inputs).cpu()
        draw_count = max(len(sure.probes), min(_MAX_DRAWS, _MAX_ELEMENTS // counts.numel()))
        counts = counts.expand(draw_count, *counts.shape)
        generator, rate = torch.Generator().manual_seed(PROBE_SEED), _REMOVAL_PROBABILITY
        removed = torch.binomial(counts, torch.full(counts.shape, rate).to(counts), generator)
        change = ((rate * counts - removed) * (scale.unit / (1 - rate))).to(sure.inputs)
        probes = change / (PROBE_STEP * sure.sigma)
        weights = change * (PROBE_STEP / sure.sigma * (1 - rate) / rate)
        arguments = sure.observation, sure.inputs, sure.sample_count, probes
        return cls(*arguments, reference=sure.inputs, weights=weights)
