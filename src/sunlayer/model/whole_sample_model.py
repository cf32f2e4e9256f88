"""The model of a collection: a cross-fitted prior over whole samples."""

from dataclasses import dataclass, replace
from math import prod, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.denoisers.diagnostics.optimism import estimate_optimism, estimate_validation_mse
from sunlayer.denoisers.diagnostics.oracle import estimate_oracle_mse
from sunlayer.denoisers.methods import MethodSpec
from sunlayer.denoisers.validation import MIN_VALIDATION_SAMPLES, validate_stage
from sunlayer.model.fold_index import FoldIndex
from sunlayer.model.model import MAX_PROBED_ELEMENTS, Divergence, FitDiagnostics, Model, Prediction
from sunlayer.model.outliers import ResidualOutlierDetector, calibrate_on_stage
from sunlayer.samples.checks import check_sample_size
from sunlayer.samples.domains import WHOLE_SAMPLES
from sunlayer.stored import stored
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.observation import UNSEEN, Observation
from sunlayer.training.risk import Estimate, RiskEstimator
from sunlayer.training.stage import drop_fold_members
from sunlayer.training.training_set import TrainingSet

_MIN_VALIDATED_EXAMPLES = 10  # Tuned: the cross-validated MSE of fewer does not transfer.


@stored("whole_sample_model")
@dataclass(frozen=True, kw_only=True)
class WholeSampleModel(Model):
    """Takes samples of the training shape. A training sample goes to the fold that omitted it."""

    domain = WHOLE_SAMPLES

    fold_index: FoldIndex | None = None  # of a fit to noisy data

    @staticmethod
    def select_training_samples(
        samples: NDArray[Any], method: MethodSpec, budget: ComputeBudget, *, is_noisy: bool
    ) -> NDArray[Any]:
        check_sample_size(samples.shape[1:], "the data")
        return samples

    @classmethod
    def fit(
        cls, method: MethodSpec, training: TrainingSet, protect: bool, /, **fields: Any
    ) -> Self:
        stage = validate_stage(method.fit_whole_samples(training), training)
        detector = calibrate_on_stage(stage, training.risk_estimator) if protect else None
        oracle_mse = (
            estimate_oracle_mse(training, stage) if training.metric.noise.is_white else None
        )
        if training.noisy:
            diagnostics = FitDiagnostics(estimate_optimism(stage, training), None, oracle_mse)
            fields["fold_index"] = FoldIndex.from_training_set(training)
        else:
            can_validate = training.sample_count >= _MIN_VALIDATED_EXAMPLES
            validation_mse = estimate_validation_mse(stage, training) if can_validate else None
            diagnostics = FitDiagnostics(validation_mse=validation_mse, oracle_mse=oracle_mse)
            stage = drop_fold_members(stage)  # clean examples are never denoised
        return cls(stage=stage, outlier_detector=detector, diagnostics=diagnostics, **fields)

    def describe_input(self) -> str:
        return self.schema.layout.describe().replace("1 sample", "samples", 1)

    def estimate_divergence(
        self, samples: NDArray[Any], prediction: Prediction, *, is_training_data: bool
    ) -> Divergence:
        # A probe adds noise, which would trigger the detector, so inliers are probed without it.
        unprotected, is_outlier = replace(self, outlier_detector=None), prediction.is_outlier
        mean = variance = propagated = training_fraction = 0.0
        for mask, stage in ((~is_outlier, unprotected), (is_outlier, self)):
            if weight := float(mask.mean()):
                sure = self._build_sure(samples, np.flatnonzero(mask))
                terms = sure.evaluate_stage(stage, exact=True)
                term = Estimate.from_sample_mean(terms.divergence_term)
                mean += weight * term.value
                if sure.sample_count > 1:
                    variance += (weight * term.standard_error) ** 2
                propagated += weight * terms.propagated_noise_variance
                is_seen = sure.observation.fold_indices != UNSEEN
                training_fraction += weight * float(is_seen.float().mean())
        return Divergence(Estimate(mean, sqrt(variance)), propagated, training_fraction)

    def with_folds_of(self, perturbed: NDArray[Any], originals: NDArray[Any]) -> Self:
        if self.fold_index is None:
            return self
        if ((folds := self.prepare(originals).fold_indices) == UNSEEN).all():
            return self
        values = self.scaling.clamp(self.prepare(perturbed).values)
        return replace(self, fold_index=self.fold_index.extend(values, folds))

    def _build_sure(self, samples: NDArray[Any], indices: NDArray[np.intp]) -> RiskEstimator:
        count = max(MIN_VALIDATION_SAMPLES, MAX_PROBED_ELEMENTS // prod(self.schema.shape))
        indices = np.random.default_rng(0).permutation(indices)[:count]
        return self._draw_probes(samples[indices], MAX_PROBED_ELEMENTS)

    def _observe(self, values: Tensor) -> Observation:
        if self.fold_index is None:
            return Observation.from_unseen(values, self.standard_sigma)
        folds = self.fold_index.lookup_folds(self.scaling.clamp(values))
        return Observation(values, self.standard_sigma, folds)

    def _restore_outliers(
        self, detector: ResidualOutlierDetector, noisy: Tensor, estimate: Tensor
    ) -> Tensor:
        return detector.restore_outliers(noisy, estimate)

    def _recalibrate(self, samples: NDArray[Any], sigma_ratio: float) -> Self:
        sure = self._build_sure(samples, np.arange(len(samples)))
        stage = self._refit_ensemble(sure, sigma_ratio)
        detector = self.outlier_detector and calibrate_on_stage(stage, sure)
        return replace(self, stage=stage, outlier_detector=detector)
