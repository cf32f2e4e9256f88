"""Estimators of a stage's MSE on validation samples, with or without their clean values."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from math import hypot
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import Stage, apply_in_blocks
from sunlayer.training.unwhitening import UnwhiteningJacobian

# Tuned: the finite-difference step in sigmas. It trades curvature bias against the rounding error
# of a bfloat16 network.
PROBE_STEP = 0.15
_MAX_DRAWS = 8  # Limit: draws of noise, or probes, per sample
# Tuned: an outlier lies this many interdecile ranges above the ninth decile. A smaller factor
# rejects the tail of the risks' own distribution.
_OUTLIER_FENCE = 5


@stored("estimate")
@dataclass(frozen=True)
class Estimate:
    """A statistic and its standard error."""

    value: float
    standard_error: float

    @classmethod
    def from_sample_mean(cls, values: Tensor) -> Self:
        """Return the sample mean of independent `values`."""
        std = values.std() if len(values) > 1 else values.abs().sum()
        return cls(float(values.mean()), float(std) / len(values) ** 0.5)


class RiskTerms(NamedTuple):
    """The terms of a stage's risk. The first two are affine in the stage's output."""

    residual: Tensor  # (n, elements): the estimate minus the target
    divergence_term: Tensor  # (n,): the MSE minus the mean squared residual
    propagated_noise_variance: float  # in the output; 0 for clean examples

    @property
    def risks(self) -> Tensor:
        """An unbiased estimate of each sample's mean squared error."""
        return self.residual.square().mean(1) + self.divergence_term


@dataclass(frozen=True)
class RiskEstimator(ABC):
    """Estimates a stage's MSE on fixed validation inputs, so that comparisons are paired.

    An estimate is valid only for a stage that was not fitted to the sample.
    """

    is_gaussian: ClassVar[bool] = True  # whether the estimator assumes Gaussian noise

    observation: Observation
    targets: Tensor
    sample_count: int  # of distinct samples
    _: KW_ONLY
    metric: UnwhiteningJacobian = field(default_factory=UnwhiteningJacobian)
    reference: Tensor | None = None  # independent of the inputs' noise; `metric` is evaluated here

    @property
    def inputs(self) -> Tensor:
        """The noisy values that the stages are applied to."""
        return self.observation.values

    @property
    def sigma(self) -> float:
        """The standard deviation of the noise in `inputs`."""
        return self.observation.sigma

    @property
    def perturbed_inputs(self) -> Tensor:
        """The inputs, then their perturbation by each probe: (1 + probes, *inputs.shape)."""
        return self.inputs[None]

    def with_folds(self, fold_indices: Tensor) -> Self:
        """Return the estimator for a stage whose fit had the inputs in these folds."""
        return replace(self, observation=replace(self.observation, fold_indices=fold_indices))

    def compute_inlier_mean(self, values: Tensor) -> Estimate:
        """Average `values`, one for each input, over the draws and the inlier samples."""
        values = values.view(-1, self.sample_count).mean(0)
        return Estimate.from_sample_mean(values[compute_inlier_mask(values.abs())])

    def take_subset(self, max_elements: int) -> Self:
        """Return an estimator of the leading inputs, about `max_elements` elements in total."""
        count = max(4, max_elements // self.inputs[0].numel())
        if count > self.sample_count:  # keep whole draws of noise
            count -= count % self.sample_count
        return self._truncate(count) if count < len(self.inputs) else self

    def compute_outputs(self, stage: Stage, estimate: Tensor | None = None) -> Tensor:
        """Evaluate `stage` on `perturbed_inputs`. `estimate` is a known output for `inputs`."""
        if estimate is None:
            estimate = apply_in_blocks(stage, self.observation)
        return estimate.to(self.inputs)[None]

    def evaluate_stage(
        self, stage: Stage, estimate: Tensor | None = None, *, exact: bool = False
    ) -> RiskTerms:
        """Return the `score` of the result of `compute_outputs`."""
        return self.score(self.compute_outputs(stage, estimate), exact=exact)

    @abstractmethod
    def score(self, outputs: Tensor, *, exact: bool = False) -> RiskTerms:
        """Return the risk terms of a stage's `outputs` on `perturbed_inputs`.

        Under signal-dependent noise the divergence is computed at `reference`, or at the mean
        intensity, which keeps it linear in `outputs`. With `exact` it is computed at the samples.
        """

    @abstractmethod
    def compute_term_changes(self, output_change: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `output_change` adds to the residual and to the divergence term."""

    def _compute_residual(self, difference: Tensor) -> Tensor:
        return self.metric(difference, self.reference).flatten(1)

    def _truncate(self, count: int) -> Self:
        return replace(
            self,
            observation=self.observation.select(slice(count)),
            targets=self.targets[:count],
            reference=None if self.reference is None else self.reference[:count],
            sample_count=min(count, self.sample_count),
        )


@dataclass(frozen=True)
class SupervisedRisk(RiskEstimator):
    """The true MSE, on clean examples under simulated noise."""

    @classmethod
    def draw(cls, clean: Observation, max_elements: int, generator: torch.Generator) -> Self:
        """Add noise to `clean`, in several draws if it has far fewer than `max_elements`."""
        noise = _draw_noise(clean.values, max_elements, generator)
        targets = clean.values.expand_as(noise).flatten(0, 1)
        inputs = clean.repeat(clean.values + clean.sigma * noise)
        return cls(inputs, targets, len(clean), reference=targets)

    def score(self, outputs: Tensor, *, exact: bool = False) -> RiskTerms:
        return RiskTerms(*self.compute_term_changes(outputs - self.targets), 0.0)

    def compute_term_changes(self, output_change: Tensor) -> tuple[Tensor, Tensor]:
        residual = self._compute_residual(output_change[0])
        return residual, residual.new_zeros(len(residual))


@dataclass(frozen=True)
class MonteCarloSure(RiskEstimator):
    """Stein's unbiased risk estimate, mean (f(y) - y)^2 + sigma^2 (2 div f / n - 1).

    The divergence is a finite difference along Rademacher probes: Monte Carlo SURE (Ramani, Blu
    and Unser, 2008).
    """

    probes: Tensor  # (draws, *inputs.shape)
    include_probe_variance: bool = False  # whether a probe's variance is added to the stage's sigma

    @classmethod
    def draw(cls, noisy: Observation, max_elements: int, generator: torch.Generator) -> Self:
        """Draw probes for `noisy`, several if it has far fewer than `max_elements`."""
        probes = _draw_noise(noisy.values, max_elements, generator).sign()
        return cls(noisy, noisy.values, len(noisy), probes)

    @property
    def perturbed_inputs(self) -> Tensor:
        return torch.cat([self.inputs[None], self.inputs + PROBE_STEP * self.sigma * self.probes])

    def mask_probes(self, has_noise: Tensor) -> Self:
        """Return the estimator that perturbs only the elements where `has_noise` is true."""
        return replace(self, probes=self.probes * has_noise.to(self.probes))

    def compute_outputs(self, stage: Stage, estimate: Tensor | None = None) -> Tensor:
        outputs, sigma = self.perturbed_inputs, self.sigma
        outputs[:1] = super().compute_outputs(stage, estimate)
        if self.include_probe_variance:
            sigma = hypot(sigma, PROBE_STEP * sigma)
        perturbed = replace(self.observation, sigma=sigma).repeat(outputs[1:])
        perturbed.values.copy_(apply_in_blocks(stage, perturbed))
        return outputs

    def score(self, outputs: Tensor, *, exact: bool = False) -> RiskTerms:
        residual, variance = self._compute_residual(outputs[0] - self.targets), self.sigma**2
        slopes, divergence = self._compute_slopes(outputs, exact)
        noise_gain = float(slopes.square().flatten(2).mean((0, 2)).median())
        return RiskTerms(residual, variance * (2 * divergence - 1), variance * noise_gain)

    def compute_term_changes(self, output_change: Tensor) -> tuple[Tensor, Tensor]:
        _, divergence = self._compute_slopes(output_change, exact=False)
        return self._compute_residual(output_change[0]), 2 * self.sigma**2 * divergence

    @property
    def _slope_weights(self) -> Tensor:
        return self.probes

    def _compute_slopes(self, outputs: Tensor, exact: bool) -> tuple[Tensor, Tensor]:
        """Return the directional derivative along each probe, and each sample's mean divergence."""
        slopes = (outputs[1:] - outputs[0]).div_(PROBE_STEP * self.sigma)
        weights = self._slope_weights
        if self.metric.noise.transforms:
            at_output, at_input = (outputs[0], self.inputs) if exact else (self.reference,) * 2
            slopes = torch.stack([self.metric(slope, at_output) for slope in slopes])
            weights = torch.stack([self.metric(each, at_input, probe=exact) for each in weights])
        return slopes, (slopes * weights).flatten(2).mean((0, 2))

    def _truncate(self, count: int) -> Self:
        return replace(super()._truncate(count), probes=self.probes[:, :count])


def compute_inlier_mask(risks: Tensor) -> Tensor:
    """Return the mask of the `risks` below an upper quantile fence, which excludes outliers."""
    low, high = risks.quantile(risks.new_tensor([0.1, 0.9]))
    return risks <= high + _OUTLIER_FENCE * (high - low)


def _draw_noise(samples: Tensor, max_elements: int, generator: torch.Generator) -> Tensor:
    """Return standard normal noise of shape (draws, *samples.shape)."""
    draw_count = max(1, min(_MAX_DRAWS, max_elements // (4 * samples.numel())))
    return torch.randn(draw_count, *samples.shape, generator=generator).to(samples)
