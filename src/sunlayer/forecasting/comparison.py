"""Learning curves of the baseline methods on noisy data, estimated by SURE."""

from dataclasses import replace
from math import hypot
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.assessment.error import INTERVAL_Z_SCORE, ErrorEstimate
from sunlayer.forecasting.pilot import MIN_PILOT_SAMPLES, Pilot
from sunlayer.forecasting.specs import FORECAST_SPECS
from sunlayer.model.fitting import compute_max_samples
from sunlayer.model.model import Model
from sunlayer.training.budget import EFFORTS
from sunlayer.training.context import FitContext
from sunlayer.training.observation import UNSEEN
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.unwhitening import UnwhiteningJacobian


class EmpiricalCurve(NamedTuple):
    """The MSE in data units at increasing sample counts, and the 90% interval of the last."""

    counts: list[float]
    mse: list[float]
    interval: tuple[float, float]


def compare_baselines_on_noisy_data(
    model: Model, error: ErrorEstimate, samples: NDArray[Any], seed: int
) -> dict[str, EmpiricalCurve]:
    """Fit each baseline to subsets of `samples`, on which `model` has the MSE `error`.

    SURE is precise only in differences on shared probes, so each MSE is relative to the model's.
    """
    effort, mse_scale = EFFORTS["quick"], model.scaling.scale**2
    indices = np.random.default_rng(seed).permutation(len(samples))
    indices = indices[: compute_max_samples(effort, samples[0].size)]
    if len(indices) < MIN_PILOT_SAMPLES:
        return {}
    observation = model.prepare(samples[indices])
    noisy = observation.values.clamp_(model.scaling.low, model.scaling.high)
    generator, positions = torch.Generator().manual_seed(seed), torch.arange(len(noisy))
    training = TrainingSet(
        noisy, positions, model.standard_sigma, True, FitContext(effort, generator)
    )
    training = replace(training, metric=UnwhiteningJacobian(model.noise, model.scaling))
    pilot = Pilot(training)
    folds = observation.fold_indices[: pilot.estimator.sample_count]
    model_risks = (
        pilot.estimator.with_folds(folds)
        .evaluate_stage(replace(model, outlier_detector=None))
        .risks
    )
    model_risks += model.diagnostics.optimism.value * (folds != UNSEEN)
    curves, model_margin = {}, (error.interval[1] - error.interval[0]) / 2
    for method in (name for name, spec in FORECAST_SPECS.items() if spec.is_baseline):
        points = pilot.compute_learning_curve(method)
        gap = pilot.estimator.compute_inlier_mean(pilot.compute_risks(method) - model_risks)
        last = error.mse + mse_scale * gap.value
        mse = [max(0.0, last + mse_scale * (point.value - points[-1].value)) for point in points]
        margin = hypot(model_margin, INTERVAL_Z_SCORE * mse_scale * gap.standard_error)
        interval = max(0.0, mse[-1] - margin), mse[-1] + margin
        curves[method] = EmpiricalCurve([point.size for point in points], mse, interval)
    return curves
