"""The additional fits and measurements that only a report shows."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sunlayer.assessment.error import ErrorEstimate
from sunlayer.denoisers.methods import METHODS
from sunlayer.forecasting.comparison import compare_baselines_on_noisy_data
from sunlayer.forecasting.forecaster import FORECAST_METHODS
from sunlayer.model.fitted import FittedModel
from sunlayer.model.fitting import fit_model
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE, NoiseLevel
from sunlayer.noise.robust.analysis import NoiseAnalysis
from sunlayer.plain import to_json_compatible
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.report.data import Curve
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.inspection import inspect_model
from sunlayer.workflow.method_selection import build_candidate, build_forecaster
from sunlayer.workflow.reporting.invocation import Invocation
from sunlayer.workflow.reporting.previews import build_preview, tabulate_curves
from sunlayer.workflow.results import Candidate, FitResult, ForecastResult

Result = TypeVar("Result", bound=FitResult)

# Tuned: each trades the precision of a figure in the report against the time that it adds.
_STABILITY_POINTS, _SIMULATED_ELEMENTS, _SIMULATED_PATCH_ELEMENTS = 16, 2**20, 2**17


def write_report(
    result: Result,
    invocation: Invocation,
    inputs: JobInputs,
    settings: Settings,
    track: ProgressCallback = ignore_progress,
) -> Result:
    """Publish the result of a fit or a denoising, with diagnostics if a report is requested."""
    if invocation.report_path and result.fitted.model.removes_noise:
        if inputs.data is not None:
            result = result.with_report_data(
                stability=_measure_stability(result.fitted, inputs.data)
            )
        else:
            origin = (
                "The samples are some of the examples, with simulated noise. The model was fitted "
                "to them, so the error on new samples may be slightly higher."
            )
            simulated = _simulate_denoising(result.fitted, inputs.primary, origin)
            result = result.with_report_data(**simulated)
        result = result.with_report_data(**_compare_baselines(result, inputs, settings, track))
    return invocation.publish(result)


def add_forecast_preview(
    result: ForecastResult, clean: Collection, settings: Settings
) -> ForecastResult:
    """Add a preview of a quick mixture on a fifth of the pilot, after a fit to the rest."""
    order = np.random.default_rng(settings.seed).permutation(len(clean.samples))[: result.pilot]
    held_out, training = np.split(clean.samples[order], [len(order) // 5])
    settings = replace(
        settings, fit_on="clean", method="mixture", effort="quick", axes=clean.model_axes
    )
    model = fit_model(training, NoiseAnalysis(WHITE, NoiseLevel(result.sigma)), settings)
    origin = (
        "The samples are from the pilot, with simulated noise, and were denoised by a quick "
        f"mixture fitted to {len(training):,} others. The stability is that mixture's too."
    )
    fitted, clean = FittedModel(model, settings), replace(clean, samples=held_out)
    return result.with_report_data(**_simulate_denoising(fitted, clean, origin))


def _compare_baselines(
    result: FitResult, inputs: JobInputs, settings: Settings, track: ProgressCallback
) -> dict[str, Any]:
    """Return the MSE and the learning curves of the simpler methods."""
    model, count = result.fitted.model, len((inputs.examples or inputs.primary).samples)
    mse, interval = result.estimated_mse, result.estimated_mse_interval
    baselines, curves = [], {}
    if forecaster := build_forecaster(inputs.examples, model.noise, model.sigma, settings, track):
        names = [name for name in FORECAST_METHODS if not METHODS[name].uses_network]
        forecasts = {name: forecaster.compute_curve(name) for name in names}
        baselines = [build_candidate(name, curve, count) for name, curve in forecasts.items()]
        curves = tabulate_curves(forecasts, 10 * count)
    elif inputs.data and model.domain.is_aligned and mse and interval:
        samples, basis = inputs.data.samples, "estimated, after a quick fit to the noisy data"
        count, error = len(samples), ErrorEstimate(mse, interval)
        for name, fits in compare_baselines_on_noisy_data(
            model, error, samples, settings.seed
        ).items():
            baselines.append(Candidate(name, fits.mse[-1], fits.interval, basis))
            curves[name] = Curve(np.array(fits.counts), np.array(fits.mse), None)
    return {
        "baselines": to_json_compatible(baselines),
        "curves": curves,
        "sample_count": None if inputs.model else count,
    }


def _simulate_denoising(fitted: FittedModel, clean: Collection, origin: str) -> dict[str, Any]:
    """Return the preview and the stability of a model on clean samples with simulated noise."""
    model = fitted.model
    max_elements = _SIMULATED_ELEMENTS if model.domain.is_aligned else _SIMULATED_PATCH_ELEMENTS
    samples = model.domain.subsample(clean.samples, max_elements)
    white = model.sigma * np.random.default_rng(0).standard_normal(samples.shape)
    noisy = samples + model.noise.apply_inverse_jacobian(
        white, model.noise.compute_expected_transform(samples.astype(float))
    )
    preview = build_preview(noisy, model.apply(noisy), model, is_numbered=False)
    stability = _measure_stability(fitted, replace(clean, samples=noisy))
    return {"preview": replace(preview, origin=origin), "stability": stability}


def _measure_stability(fitted: FittedModel, data: Collection) -> dict[str, object]:
    return inspect_model(fitted, data, None, _STABILITY_POINTS).to_dict()
