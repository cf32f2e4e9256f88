"""The model of large samples: a stationary prior over their patches."""

from dataclasses import dataclass, replace
from math import isfinite, sqrt
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.denoisers.methods import MethodSpec
from sunlayer.denoisers.network import NetworkRefinement
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.denoisers.patches.downsampled import DownsampledDenoiser
from sunlayer.denoisers.patches.methods import (
    build_patch_risk_estimator,
    fit_patch_method,
    has_validation_split,
)
from sunlayer.denoisers.patches.patchwise import PatchwiseDenoiser
from sunlayer.denoisers.validation import MIN_VALIDATION_SAMPLES
from sunlayer.model.model import MAX_PROBED_ELEMENTS, Divergence, FitDiagnostics, Model, Prediction
from sunlayer.model.outliers import ResidualOutlierDetector, calibrate_on_stage
from sunlayer.model.patch_outliers import calibrate_cells, protect_cells
from sunlayer.samples.domains import PATCHES
from sunlayer.samples.subsampling import sample_crops
from sunlayer.stored import stored
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.observation import Observation
from sunlayer.training.risk import Estimate, RiskEstimator
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.tree import find_nodes

# Tuned: the factor on the range of unclamped values. Crops can miss the brightest regions, and a
# prior over mean-subtracted patches holds at any brightness.
_RANGE_FACTOR = 3


def compute_max_patch_elements(budget: ComputeBudget) -> int:
    """Return the maximum size of the training data. Patches need less than whole samples do."""
    return max(2**23, budget.training_elements // 4)


@stored("patch_model")
@dataclass(frozen=True, kw_only=True)
class PatchModel(Model):
    """Takes samples of any size, and detects outliers in cells of a fixed size."""

    domain = PATCHES

    @staticmethod
    def select_training_samples(
        samples: NDArray[Any], method: MethodSpec, budget: ComputeBudget, *, is_noisy: bool
    ) -> NDArray[Any]:
        if has_validation_split(method, samples.size, is_noisy=is_noisy):
            return sample_crops(samples, compute_max_patch_elements(budget))
        return samples

    @classmethod
    def fit(
        cls, method: MethodSpec, training: TrainingSet, protect: bool, /, **fields: Any
    ) -> Self:
        stage, optimism = fit_patch_method(method, training)
        detector = validation_mse = None
        if protect:
            # NL-Ridge is too slow for this, and its residual is no larger than the prior's.
            priors = find_nodes(stage, PatchwiseDenoiser)
            prior = priors[0] if priors and not isinstance(stage, DownsampledDenoiser) else stage
            estimator = build_patch_risk_estimator(training, torch.arange(training.sample_count))
            detector = calibrate_on_stage(prior, estimator, calibrate_cells)
        indices = training.split(VALIDATION_FOLD_COUNT)[0]
        if not training.noisy and len(indices) >= MIN_VALIDATION_SAMPLES:
            estimator = build_patch_risk_estimator(training, indices)
            validation_mse = estimator.compute_inlier_mean(estimator.evaluate_stage(stage).risks)
        diagnostics = FitDiagnostics(optimism, validation_mse)
        model = cls(stage=stage, outlier_detector=detector, diagnostics=diagnostics, **fields)
        low, high = _RANGE_FACTOR * model.scaling.low, _RANGE_FACTOR * model.scaling.high
        return model.with_preprocessor(scaling=replace(model.scaling, low=low, high=high))

    def describe_input(self) -> str:
        return f"samples of any size (axes {self.schema.axes}), in patches"

    def estimate_divergence(
        self, samples: NDArray[Any], prediction: Prediction, *, is_training_data: bool
    ) -> Divergence:
        sure, estimate = self._build_sure(samples), None
        is_whole = sure.inputs.shape == samples.shape
        if is_whole and self.preprocessor.prefilter.is_identity and not prediction.is_outlier.any():
            estimate = self._standardize(
                self.noise.compute_expected_transform(prediction.samples.astype(float))
            )
        terms = sure.evaluate_stage(replace(self, outlier_detector=None), estimate, exact=True)
        term = Estimate.from_sample_mean(terms.divergence_term)
        if is_whole:  # then only the probe is random
            variance = terms.propagated_noise_variance / sure.inputs.numel()
            term = Estimate(term.value, 2 * sure.sigma * sqrt(variance))
        # A probe changes the block matching, which inflates the measured gain. By Cauchy-Schwarz,
        # the squared mean slope is a lower bound on the true one.
        propagated = (term.value / sure.sigma + sure.sigma) ** 2 / 4
        return Divergence(term, propagated, 1.0 if is_training_data else 0.0)

    def _build_sure(self, samples: NDArray[Any]) -> RiskEstimator:
        if samples.size > MAX_PROBED_ELEMENTS:
            samples = sample_crops(samples, MAX_PROBED_ELEMENTS // 2, 2)
        return replace(self._draw_probes(samples, 0), include_probe_variance=True)

    def _observe(self, values: Tensor) -> Observation:
        return Observation.from_unseen(values.float(), self.standard_sigma)

    def _restore_outliers(
        self, detector: ResidualOutlierDetector, noisy: Tensor, estimate: Tensor
    ) -> Tensor:
        return protect_cells(detector, self.schema.shape[1:], noisy, estimate)

    def _recalibrate(self, samples: NDArray[Any], sigma_ratio: float) -> Self:
        model, detector = self, self.outlier_detector
        crops = sample_crops(samples, MAX_PROBED_ELEMENTS // 8)
        if find_nodes(self.stage, NetworkRefinement):
            model = replace(self, stage=self._refit_ensemble(self._build_sure(crops), sigma_ratio))
        if detector is None:
            return model
        if isfinite(sigma_ratio):
            detector = replace(detector, residual_std=detector.residual_std * sigma_ratio)
            return replace(model, outlier_detector=detector)
        detector = calibrate_on_stage(model.stage, model._build_sure(crops), calibrate_cells)
        schema = replace(self.schema, shape=crops.shape[1:])  # which sets the shape of the cells
        return replace(model, outlier_detector=detector, schema=schema)
