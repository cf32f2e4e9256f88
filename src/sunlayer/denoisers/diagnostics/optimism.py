"""A fitted stage's validation MSE, and the optimism of SURE on its training samples."""

from math import hypot

from torch import Tensor

from sunlayer.denoisers.generative import find_generative
from sunlayer.denoisers.linear import fit_linear
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.training.risk import Estimate
from sunlayer.training.stage import Stage, get_children
from sunlayer.training.training_set import TrainingSet


def estimate_optimism(stage: Stage, training: TrainingSet) -> Estimate:
    """Return the risk of `stage` on validation samples minus that on its training samples."""
    baseline, index_sets = (
        _get_cross_fitted_baseline(stage, training),
        training.split(VALIDATION_FOLD_COUNT),
    )
    unseen, seen = (_estimate_risk_change(stage, baseline, training, i) for i in index_sets)
    return Estimate(unseen.value - seen.value, hypot(unseen.standard_error, seen.standard_error))


def estimate_validation_mse(stage: Stage, training: TrainingSet) -> Estimate:
    """Return the MSE on examples that no part of `stage` was fitted to."""
    baseline = _get_cross_fitted_baseline(stage, training)
    risk = training.risk_estimator.compute_inlier_mean(
        training.risk_estimator.evaluate_stage(baseline).risks
    )
    change = _estimate_risk_change(
        stage, baseline, training, training.split(VALIDATION_FOLD_COUNT)[0]
    )
    standard_error = hypot(risk.standard_error, change.standard_error)
    return Estimate(max(0.0, risk.value + change.value), standard_error)


def _get_cross_fitted_baseline(stage: Stage, training: TrainingSet) -> Stage:
    """Return `stage` if it is cross-fitted, and else such a stage as a control variate."""
    if getattr(stage, "has_in_sample_bias", False):
        return get_children(stage)[0]
    return fit_linear(training) if find_generative(stage) else stage


def _estimate_risk_change(
    stage: Stage, baseline: Stage, training: TrainingSet, indices: Tensor
) -> Estimate:
    """Return the risk of `stage` minus that of `baseline`, on the samples at `indices`."""
    if stage is baseline:
        return Estimate(0.0, 0.0)
    estimator = training.build_risk_estimator(indices)
    return estimator.compute_inlier_mean(
        estimator.evaluate_stage(stage).risks - estimator.evaluate_stage(baseline).risks
    )
