"""The steps that `denoise`, `fit`, `Denoiser` and the commands share.

    load_inputs -> estimate_noise -> fit_or_adapt -> predict -> evaluate -> write

Each step returns a frozen value, and reads only the values of the steps before it.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.assessment.error import ErrorEstimate, estimate_error, get_expected_error
from sunlayer.assessment.oracle_gap import compute_oracle_gap
from sunlayer.errors import InputError
from sunlayer.model.fallback import CheckedModel, check_model
from sunlayer.model.fitted import FittedModel
from sunlayer.model.fitting import fit_model
from sunlayer.model.model import Model, Prediction
from sunlayer.model.settings import Settings
from sunlayer.noise import NoiseLevel, compute_lag_one_autocorrelation
from sunlayer.noise.measurement import compute_rms_sigma
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.report.data import ReportData
from sunlayer.samples.checks import resolve_device
from sunlayer.samples.subsampling import subsample_evenly
from sunlayer.weighting.prediction import compute_error_factors
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.method_selection import check_target_mse, select_method_for_target
from sunlayer.workflow.noise_estimation import JobNoise, estimate_noise
from sunlayer.workflow.reporting import notes
from sunlayer.workflow.reporting.previews import build_preview
from sunlayer.workflow.results import DenoiseResult, FitResult

# Tuned: the elements on which a blockwise job is evaluated, and on which a residual is tested.
_EVALUATED_ELEMENTS, _RESIDUAL_ELEMENTS = 2**22, 2**21
# Tuned: the relative standard error of sigma, once the check has refuted the noise model.
_FALLBACK_SIGMA_ERROR = 0.15
# Tuned: a residual's correlation is reported beyond this value plus this many standard errors.
_MAX_CORRELATION, _MAX_Z_SCORE = 0.1, 4


@dataclass(frozen=True)
class CheckedPrediction:
    """Noisy samples, the model that passed the check on them, and its prediction."""

    samples: NDArray[Any]
    checked: CheckedModel
    prediction: Prediction
    output: Prediction  # for the user's data, which the samples stand for if it has weights


def run_denoising(
    inputs: JobInputs,
    settings: Settings,
    track: ProgressCallback = ignore_progress,
    target_mse: float | None = None,
) -> DenoiseResult:
    """Run the pipeline. For a blockwise input, the result's data is that of a subsample."""
    target_mse = check_target_mse(target_mse, settings.method)
    noise = estimate_noise(inputs, settings)
    if inputs.model is not None:
        settings = replace(
            settings, method=Settings.method, activation=None
        )  # the model has its own

    def run_method(method: str) -> DenoiseResult:
        fitted = fit_or_adapt(inputs, noise, replace(settings, method=method), track)
        return evaluate(inputs, noise, fitted, predict(inputs.primary, fitted, settings, track))

    return select_method_for_target(run_method, target_mse, inputs, noise, settings, track)


def run_fitting(
    inputs: JobInputs,
    settings: Settings,
    track: ProgressCallback = ignore_progress,
    target_mse: float | None = None,
) -> FitResult:
    """Run the pipeline, and keep no denoised data. Without noisy data, nothing is predicted."""
    if inputs.data is not None:
        result = run_denoising(inputs, settings, track, target_mse)
        if result.fitted.model.is_identity:
            reason = result.fallback_reason or (
                "It looks already clean. Pass it as examples, with the sigma of the noisy data."
            )
            raise InputError(f"No model can be fitted to {inputs.data.name}. {reason}")
        return FitResult(**{each.name: getattr(result, each.name) for each in fields(FitResult)})
    target_mse = check_target_mse(target_mse, settings.method)
    examples, noise = inputs.primary, estimate_noise(inputs, settings)

    def run_method(method: str) -> FitResult:
        fitted = fit_or_adapt(inputs, noise, replace(settings, method=method), track)
        summary = _summarize(examples, noise, fitted, get_expected_error(fitted))
        return FitResult(**summary, notes=tuple(notes.list_fit_notes(fitted.model, inputs)))

    return select_method_for_target(run_method, target_mse, inputs, noise, settings, track)


def fit_or_adapt(
    inputs: JobInputs, noise: JobNoise, settings: Settings, track: ProgressCallback
) -> FittedModel:
    """Fit a model to the examples or else the noisy data, or adapt the given model to the noise."""
    data, sigma = inputs.primary, noise.level.sigma
    if (given := inputs.model) is not None:
        model = given.model.to(resolve_device(settings.device))
        model = model if settings.protect else replace(model, outlier_detector=None)
        model = model.with_preprocessor(prefilter=noise.prefilter).adapt_to_sigma(
            sigma, data.samples
        )
        model = model.with_preprocessor(despike=settings.despike or model.preprocessor.despike)
        training_mse = given.training_mse if given.model.matches_sigma(sigma) else None
        return FittedModel(model, replace(given.settings, sigma=sigma or None), training_mse)
    source, fit_on = (data, "noisy") if inputs.examples is None else (inputs.examples, "clean")
    settings = replace(settings, fit_on=fit_on, axes=data.model_axes, sigma=sigma or None)
    model = fit_model(
        source.samples,
        noise,
        settings,
        source.domain,
        track,
        feature_names=data.feature_names,
        low_memory=source.domain.is_aligned and len(source.samples) < source.layout.sample_count,
    )
    return FittedModel(data.index_measurements(model), settings)


def predict(
    data: Collection, fitted: FittedModel, settings: Settings, track: ProgressCallback
) -> CheckedPrediction:
    """Apply the model, or its fallback if the result fails the check. `settings` are the user's."""
    samples = data.samples
    if data.is_blockwise:
        samples, track = subsample_evenly(samples, _EVALUATED_ELEMENTS), ignore_progress
    prediction = fitted.model.apply(samples, track)
    checked = check_model(fitted.model, samples, settings, prediction.samples)
    if checked.fallback_reason is not None:
        prediction = checked.model.apply(samples, track)
    output = prediction
    if data.measurements is not None and not data.is_blockwise:
        output = data.predict(checked.model, fill_missing=settings.fill_missing)
    return CheckedPrediction(samples, checked, prediction, output)


def evaluate(
    inputs: JobInputs, noise: JobNoise, fitted: FittedModel, predicted: CheckedPrediction
) -> DenoiseResult:
    """Estimate the error of a prediction, test its residual, and assemble the result."""
    data, checked, prediction = inputs.primary, predicted.checked, predicted.prediction
    samples, model = predicted.samples, checked.model
    if checked.fallback_reason is None:
        messages = [*notes.list_fit_notes(model, inputs), *notes.list_noise_notes(model, noise)]
    else:
        messages, sigma = [], noise.level.sigma
        settings = replace(checked.settings or fitted.settings, sigma=model.sigma or None)
        fitted = FittedModel(model, settings)
        noise = replace(
            noise, level=NoiseLevel(model.sigma or sigma, _FALLBACK_SIGMA_ERROR * sigma)
        )
    is_training_data = checked.settings is not None or not (inputs.examples or inputs.model)
    error = estimate_error(
        model, samples, prediction, noise.level, is_training_data=is_training_data
    )
    if data.measurements is not None:
        low, factor, high = compute_error_factors(data.measurements, data.equalizer, data.domain)
        interval = low * error.interval[0], high * error.interval[1]
        error = replace(error, mse=factor * error.mse, interval=interval)
    if is_training_data:
        fitted = FittedModel(model, fitted.settings, (error.mse, *error.interval))
    correlation = _find_residual_correlation(model, samples, prediction.samples)
    messages += notes.list_result_notes(checked.warning, error, correlation)
    is_whole, output = not data.is_blockwise, predicted.output
    preview = build_preview(samples, prediction, model, is_numbered=is_whole)
    return DenoiseResult(
        **_summarize(data, noise, fitted, error),
        fallback_reason=checked.fallback_reason,
        notes=tuple(messages),
        data=data.to_array(output.samples) if is_whole else output.samples,
        sigma_map=data.compute_sigma_map(model, output.samples) if is_whole else None,
        outlier_mask=data.to_mask(output.outlier_mask) if is_whole else None,
        flagged=output.is_outlier.nonzero()[0].tolist() if is_whole else [],
        residual_is_white=correlation is None,
        report_data=ReportData(
            replace(preview, origin=notes.COMPLETED_PREVIEW) if data.measurements else preview
        ),
    )


def _find_residual_correlation(
    model: Model, noisy: NDArray[Any], denoised: NDArray[Any]
) -> float | None:
    """Return the lag-1 correlation of the whitened residual, if white noise cannot explain it."""
    if not model.removes_noise:
        return None
    noisy, denoised = (model.domain.subsample(x, _RESIDUAL_ELEMENTS) for x in (noisy, denoised))
    residual = model.preprocessor.compute_residual(noisy, denoised) / model.sigma
    correlation = compute_lag_one_autocorrelation(residual)
    limit = _MAX_CORRELATION + _MAX_Z_SCORE / residual.size**0.5
    if correlation < 0 and not model.domain.is_aligned:
        # A patch prior passes the noise's low frequencies, so its residual is anticorrelated.
        limit += max(0.0, 1 / (float((residual**2).mean()) or 1) - 1)
    return correlation if abs(correlation) > limit else None


def _summarize(
    data: Collection, noise: JobNoise, fitted: FittedModel, error: ErrorEstimate | None
) -> dict[str, Any]:
    """Return the fields that the results of a fit and of a denoising share."""
    model = fitted.model
    rms_factor = compute_rms_sigma(data.samples, model.noise, 1.0)
    details = [model.noise.describe(model.sigma), *model.preprocessor.prefilter.list_findings()]
    sigma = rms_factor * model.sigma
    if (measurements := data.measurements) is not None:
        if measurements.sigma is not None:
            levels = measurements.sigma[measurements.is_observed]
            sigma = float(np.sqrt(np.mean(np.square(levels, dtype=float))))
            details = [
                f"a given sigma for each element, from {levels.min():.3g} to {levels.max():.3g}",
                *details[1:],
            ]
        if fraction := 1 - measurements.is_observed.mean():
            details.append(f"{100 * fraction:.3g}% missing")
    return {
        "fitted": fitted,
        "axes": data.layout.axes,
        "reading": data.describe_layout(),
        "sigma": sigma,
        "sigma_error": None if noise.is_specified else rms_factor * noise.level.standard_error,
        "noise_model": model.noise.name,
        "noise_detail": "; ".join(filter(None, details)),
        "method": model.method,
        "recipe": model.recipe,
        "estimated_mse": error and error.mse,
        "estimated_mse_interval": error and error.interval,
        "room_left": compute_oracle_gap(model, error),
    }
