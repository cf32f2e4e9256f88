"""The data that a method is fitted to, with its folds, augmentation and validation sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from sunlayer.mixture.subspace import Subspace, fit_principal_subspaces
from sunlayer.noise.robust.constant_regions import ConstantRegions
from sunlayer.samples.symmetry import Symmetry, compute_orbit
from sunlayer.samples.tiling import Tiling
from sunlayer.training.context import FitContext
from sunlayer.training.masking import MaskedLoss
from sunlayer.training.observation import Observation
from sunlayer.training.risk import MonteCarloSure, RiskEstimator, SupervisedRisk
from sunlayer.training.thinning import CountScale, SimulatedCountRisk, ThinnedRisk
from sunlayer.training.unwhitening import UnwhiteningJacobian

# Tuned: consecutive clean examples in one fold. Longer runs separate correlated examples better,
# and make the folds of sorted data less alike.
_MAX_RUN_LENGTH = 32
# Tuned: up to this many elements, a fit is cheap enough for twice the folds.
_SMALL_SET_ELEMENTS = 2**17
# Tuned: the rank that is tried first; under strong noise, fewer components are usually detectable.
_INITIAL_RANK = 64
# Tuned: the variance, over sigma^2, below which a clean component is not worth its time.
_MIN_COMPONENT_SNR = 1e-3
_MAX_MATRIX_SIZE = 6000  # Limit: rows of a covariance or Gram matrix


@dataclass(frozen=True)
class TrainingSet:
    """Standardized samples in random order, and the `context` of the fit to them."""

    samples: Tensor  # (n, channels, *spatial)
    positions: Tensor  # (n,): the rank of each sample in the user's order
    sigma: float
    noisy: bool  # whether the samples hold noise of level sigma, or are clean examples
    context: FitContext
    symmetries: tuple[Symmetry, ...] = ()
    metric: UnwhiteningJacobian = field(default_factory=UnwhiteningJacobian)
    patches: bool = False  # whether the samples are crops, and so not aligned with each other
    is_gaussian: bool = True  # whether the noise is white and Gaussian, so that SURE is valid
    has_constant_regions: bool = False  # which hold no noise

    def with_context(self, **changes: Any) -> Self:
        """Return the same data with these fields of `context` changed."""
        return replace(self, context=replace(self.context, **changes))

    def with_budget(self, **changes: Any) -> Self:
        """Return the same data with these fields of the budget changed."""
        return self.with_context(budget=replace(self.context.budget, **changes))

    @property
    def sample_count(self) -> int:
        """The number of samples."""
        return len(self.samples)

    @property
    def feature_count(self) -> int:
        """The number of elements in a sample."""
        return self.samples[0].numel()

    @property
    def noise_variance(self) -> float:
        """The variance of the noise in `samples`: sigma^2, or 0 for clean examples."""
        return self.sigma**2 if self.noisy else 0.0

    @property
    def count_scale(self) -> CountScale | None:
        """The map from counts to `samples`, if those are low counts or their rates."""
        return CountScale.from_metric(self.metric)

    @property
    def fold_count(self) -> int:
        """The number of folds: more for small sets, and fewer where each fit is expensive."""
        count = self.context.budget.folds
        if self.sample_count > self.context.budget.mixture_samples // 5:
            count = count // 2 - 1
        elif self.samples.numel() <= _SMALL_SET_ELEMENTS:
            count *= 2
        return min(self.sample_count, max(2, count))

    @cached_property
    def folds(self) -> Tensor:
        """The fold index of each sample."""
        return self.assign_folds(self.fold_count).to(self.samples.device)

    @property
    def observation(self) -> Observation:
        """The samples with their folds. If they are clean, `sigma` is that of the noise to add."""
        return Observation(self.samples, self.sigma, self.folds)

    def assign_folds(self, fold_count: int) -> Tensor:
        """Return the index of each sample's fold, among `fold_count` folds."""
        if self.noisy:
            return torch.arange(self.sample_count) % fold_count
        # Adjacent examples often share a subject or an acquisition, which new data will not. They
        # are held out together, in runs short enough that sorted data still mixes.
        run_length = min(max(1, self.sample_count // (2 * fold_count)), _MAX_RUN_LENGTH)
        return self.positions // run_length % fold_count

    def split(self, fold_count: int) -> tuple[Tensor, Tensor]:
        """Return validation indices, from one of `fold_count` folds, and training indices."""
        is_held_out = self.assign_folds(min(fold_count, self.sample_count)) == 0
        is_held_out &= is_held_out.cumsum(0) <= self._max_validation_samples
        return is_held_out.nonzero()[:, 0], (~is_held_out).nonzero()[:, 0]

    @property
    def _max_validation_samples(self) -> int:
        return max(4, self.context.budget.validation_elements // self.feature_count)

    @cached_property
    def risk_estimator(self) -> RiskEstimator:
        """The estimator on which cross-fitted stages are compared."""
        return self.build_risk_estimator(torch.arange(self.sample_count))

    def build_risk_estimator(self, indices: Tensor) -> RiskEstimator:
        """Return an estimator on as many of the samples at `indices` as the budget allows."""
        indices, context = indices[: self._max_validation_samples], self.context
        return self.draw_risk_estimator(
            indices, context.budget.validation_elements, context.generator
        )

    def draw_risk_estimator(
        self,
        indices: Tensor,
        max_elements: int,
        generator: torch.Generator,
        *,
        include_probe_variance: bool = False,
    ) -> RiskEstimator:
        """Return the type of estimator that is valid for this noise, in the user's units."""
        arguments = self.observation.select(indices), max_elements, generator
        if not self.noisy:
            supervised = replace(SupervisedRisk.draw(*arguments), metric=self.metric)
            scale = self.count_scale
            return SimulatedCountRisk.from_rates(supervised, scale) if scale else supervised
        sure = MonteCarloSure.draw(*arguments)
        sure = replace(sure, metric=self.metric, include_probe_variance=include_probe_variance)
        if self.count_scale is not None:
            return ThinnedRisk.from_counts(sure, self.count_scale)
        if self.is_gaussian and not self.has_constant_regions:
            return sure
        valid, aligned = torch.ones(sure.inputs.shape, dtype=torch.bool), not self.patches
        if self.has_constant_regions:
            inputs = sure.inputs.numpy(force=True)
            if constants := ConstantRegions.from_samples(inputs, aligned=aligned):
                valid = torch.from_numpy(~constants.compute_mask(inputs))
        if self.is_gaussian:
            return sure.mask_probes(valid)
        return MaskedLoss.from_sure(sure, valid, aligned=aligned)

    @property
    def max_fit_samples(self) -> int:
        """The maximum number of samples in the fit of a basis or mixture, reflections included."""
        budget = self.context.budget
        count = min(budget.mixture_samples, 2 * budget.training_elements // self.feature_count)
        if self.feature_count > _MAX_MATRIX_SIZE:
            count = min(count, _MAX_MATRIX_SIZE)
        return max(2, count)

    @cached_property
    def augmented(self) -> tuple[Tensor, list[Tensor]]:
        """The samples with their reflections, and the training mask of each cross-fitted member."""
        orbit_size = 2 ** len(self.symmetries)
        count = self.max_fit_samples // orbit_size
        folds = self.folds[:count].repeat(orbit_size)
        masks = [folds != fold for fold in range(self.fold_count + 1)]
        return compute_orbit(self.samples[:count], self.symmetries), masks

    @cached_property
    def subspaces(self) -> list[Subspace]:
        """The principal subspace of whole samples, for each cross-fitted member."""
        rank = max(16, self.context.budget.basis_elements // self.feature_count)
        return self.fit_tile_subspaces(Tiling(tuple(self.samples.shape[1:])), rank)

    def fit_tile_subspaces(self, tiling: Tiling, rank: int) -> list[Subspace]:
        """Return the principal subspace of each tile, for each cross-fitted member."""
        samples, masks = self.augmented
        subspaces = self.fit_signal_subspaces(tiling.extract_tiles(samples), masks, rank)
        return [next(subspaces) for _ in self.context.track(range(len(masks)), "Principal axes")]

    def fit_signal_subspaces(
        self, tiles: Tensor, masks: list[Tensor], rank: int
    ) -> Iterator[Subspace]:
        """Yield the components that hold signal, for each mask over `tiles` (tiles, n, size)."""
        if not self.noisy:
            return fit_principal_subspaces(tiles, masks, rank, _MIN_COMPONENT_SNR * self.sigma**2)
        edge = (1 + (tiles.shape[2] / tiles.shape[1]) ** 0.5) ** 2  # of the Marchenko-Pastur law
        initial_rank = _INITIAL_RANK if self.context.budget.fast_inference else 0
        return fit_principal_subspaces(tiles, masks, rank, edge * self.sigma**2, initial_rank)
