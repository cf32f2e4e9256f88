"""Validation errors of short fits to a pilot set and to subsets of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sunlayer.denoisers.autoencoder import RegularizationDiagnostics
from sunlayer.denoisers.methods import fit_base_stages
from sunlayer.denoisers.mixtures.augmentation_selection import find_symmetries
from sunlayer.denoisers.network import fit_network_refinement
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT, compute_network_work
from sunlayer.forecasting.specs import FORECAST_SPECS, NETWORK_METHOD
from sunlayer.samples.symmetry import Symmetry
from sunlayer.training.observation import UNSEEN
from sunlayer.training.risk import Estimate, RiskEstimator
from sunlayer.training.stage import Stage
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.tree import find_nodes

MIN_PILOT_SAMPLES = 50  # Derived: a quarter of them exceeds `MIN_FORECAST_SAMPLES`
_FOLD_COUNT = 4  # Tuned: more folds train on more of the pilot, and take longer
# Derived: evenly spaced parts that make up a quarter and a half of the pilot.
_PART_COUNT, _SUBSET_PARTS = 8, ((0, 4), (0, 2, 4, 6))
# Tuned: these trade the accuracy of a network's forecast for time. A short and a long fit use at
# most these fractions of the maximum training budget. The long one is made if the short one leaves
# more than `_STALLED_RATIO` of the MSE, and if it has enough more epochs.
_BUDGET_FRACTIONS, _STALLED_RATIO, _MIN_EPOCH_RATIO = (0.2, 0.5), 0.9, 1.5


class CurvePoint(NamedTuple):
    """A validation statistic at one training size, in samples or in processed elements."""

    size: float
    value: float
    relative_error: float  # standard error over `value`


@dataclass(frozen=True)
class _TrainingSubset:
    """A subset of the pilot, and the estimator that validates a fit to it."""

    training: TrainingSet
    estimator: RiskEstimator
    get_symmetries: Callable[[], tuple[Symmetry, ...]]

    @cached_property
    def base_stages(self) -> Mapping[str, Stage]:
        return fit_base_stages(self.build_augmented_set())

    @property
    def unseen_estimator(self) -> RiskEstimator:
        """`estimator`, for a stage that was fitted to none of its samples."""
        folds = self.estimator.observation.fold_indices
        return self.estimator.with_folds(torch.full_like(folds, UNSEEN))

    def build_augmented_set(self) -> TrainingSet:
        return replace(_reseed_generator(self.training), symmetries=self.get_symmetries())

    def fit_stage(self, method: str) -> Stage:
        fit = FORECAST_SPECS[method].fit
        return fit(_reseed_generator(self.training)) if fit else self.base_stages[method]


class Pilot:
    """Fits and validates methods on standardized samples, each without its network.

    `is_noisy` says whether the samples contain noise, so that risks are estimated by SURE.
    """

    def __init__(self, training: TrainingSet) -> None:
        training = training.with_budget(folds=_FOLD_COUNT)
        self.training = training
        get_symmetries = cache(lambda: find_symmetries(_reseed_generator(training)))
        parts, self._subsets = training.assign_folds(_PART_COUNT), []
        for selected_parts in _SUBSET_PARTS:
            mask = torch.isin(parts, torch.tensor(selected_parts))
            positions = training.positions[mask].argsort().argsort()
            subset = replace(training, samples=training.samples[mask], positions=positions)
            estimator = training.build_risk_estimator((~mask).nonzero()[:, 0])
            self._subsets.append(_TrainingSubset(subset, estimator, get_symmetries))
        self.estimator = training.risk_estimator
        self._full_set = _TrainingSubset(training, self.estimator, get_symmetries)
        self._fit_stage = cache(self._full_set.fit_stage)
        self.compute_risks = cache(
            lambda method: self.estimator.evaluate_stage(self._fit_stage(method)).risks
        )

    def get_regularization_diagnostics(self, method: str) -> RegularizationDiagnostics | None:
        """Return the diagnostics of an autoencoder that was fitted to the whole pilot."""
        return next(iter(find_nodes(self._fit_stage(method), RegularizationDiagnostics)), None)

    def cross_validate(self, method: str) -> CurvePoint:
        """Return the cross-validated MSE on the whole pilot."""
        count = self.training.sample_count * (1 - 1 / self.training.fold_count)
        mse = _estimate_mean(self.compute_risks(method), self.estimator)
        return CurvePoint(count, mse.value, mse.standard_error / max(abs(mse.value), 1e-30))

    def compute_learning_curve(self, method: str) -> list[CurvePoint]:
        """Return the validation MSE after fits to a quarter, a half and all of the pilot.

        Each smaller fit is compared with the largest on the same samples and the same noise, so
        the sampling error cancels from the curve's shape. Its standard error is that of the change.
        """
        last, points = self.cross_validate(method), []
        for subset in self._subsets:
            small = subset.unseen_estimator.evaluate_stage(subset.fit_stage(method)).risks
            large = subset.estimator.evaluate_stage(self._fit_stage(method)).risks
            if self.training.noisy:  # SURE is precise only in differences
                mse, error = last.value + _estimate_mean(small - large, subset.estimator).value, 0.0
            else:
                ratio, error = _estimate_ratio(small, large, subset.estimator)
                mse = last.value * ratio
            points.append(CurvePoint(subset.training.sample_count, mse, error))
        return [*points, last]

    @cached_property
    def network_ratios(self) -> list[CurvePoint]:
        """The MSE with a network over that without, by the number of elements processed.

        There is a point for each subset and for the whole pilot. Training on large samples is
        truncated, and may end on the loss's initial plateau. A longer fit then adds a fourth point.
        """
        effort, samples = self.training.context.budget, self.training.samples
        budget = compute_network_work(effort, effort.network_elements, samples.device)
        short, long = (
            min(effort.network_epochs, max(1, round(fraction * budget / samples.numel())))
            for fraction in _BUDGET_FRACTIONS
        )
        points = [self._validate_network(each, short) for each in (*self._subsets, self._full_set)]
        if points[-1].value > _STALLED_RATIO and long > _MIN_EPOCH_RATIO * short:
            points.append(self._validate_network(self._full_set, long))
        return points

    def _validate_network(self, subset: _TrainingSubset, epoch_count: int) -> CurvePoint:
        training = subset.build_augmented_set().with_budget(network_epochs=epoch_count)
        base, estimator = subset.fit_stage(NETWORK_METHOD), subset.unseen_estimator
        if subset is self._full_set:
            estimator = training.build_risk_estimator(training.split(VALIDATION_FOLD_COUNT)[0])
        risks = estimator.evaluate_stage(fit_network_refinement(training, base)).risks
        budget = compute_network_work(
            training.context.budget, training.samples.numel(), training.samples.device
        )
        return CurvePoint(
            budget, *_estimate_ratio(risks, estimator.evaluate_stage(base).risks, estimator)
        )


def _reseed_generator(training: TrainingSet) -> TrainingSet:
    """Give a fit its own generator, so that it does not depend on the order of the fits."""
    seed = training.context.generator.initial_seed() ^ training.sample_count
    return training.with_context(generator=torch.Generator().manual_seed(seed))


def _estimate_mean(risks: Tensor, estimator: RiskEstimator) -> Estimate:
    """Average over all samples. Unlike model selection, a forecast must include the outliers."""
    return Estimate.from_sample_mean(risks.view(-1, estimator.sample_count).mean(0))


def _estimate_ratio(first: Tensor, second: Tensor, estimator: RiskEstimator) -> tuple[float, float]:
    """Return the ratio of two mean risks, and its relative standard error by the delta method."""
    numerator, denominator = (risks.double().mean().clamp(min=1e-30) for risks in (first, second))
    difference = _estimate_mean(first / numerator - second / denominator, estimator)
    return float(numerator / denominator), difference.standard_error
