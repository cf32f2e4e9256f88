"""Select the simplest method that meets a target MSE."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sunlayer.errors import InputError, check_number
from sunlayer.forecasting.curves import LearningCurve
from sunlayer.forecasting.forecaster import FORECAST_METHODS, Forecaster
from sunlayer.model.settings import Settings
from sunlayer.noise import NoiseModel
from sunlayer.progress import ProgressCallback
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.noise_estimation import JobNoise
from sunlayer.workflow.reporting import notes
from sunlayer.workflow.results import Candidate, FitResult

Result = TypeVar("Result", bound=FitResult)


def check_target_mse(target_mse: object, method: str = Settings.method) -> float | None:
    """Return `target_mse` as a float, or None if there is none."""
    if target_mse is None:
        return None
    if method != Settings.method:
        raise InputError(
            "target_mse selects the method, so the two are mutually exclusive; got "
            f"target_mse={target_mse!r} and method={method!r}."
        )
    return check_number(target_mse, "target_mse", 1e-300, 1e300)


def select_method_for_target(
    run_method: Callable[[str], Result],
    target_mse: float | None,
    inputs: JobInputs,
    noise: JobNoise,
    settings: Settings,
    track: ProgressCallback,
) -> Result:
    """Run methods, simplest first, until the whole MSE interval of one is below `target_mse`.

    A method that is forecast to miss is not trained. If all miss, the result is that of the last.
    A given model is only compared with the target.
    """
    if target_mse is None or inputs.model is not None:
        return _record_target(run_method(settings.method), target_mse)
    forecaster = build_forecaster(inputs.examples, noise.model, noise.level.sigma, settings, track)
    count = len(inputs.examples.samples) if inputs.examples else 0
    rejected: list[Candidate] = []
    for method in FORECAST_METHODS:
        is_last = method == FORECAST_METHODS[-1]
        if forecaster and not is_last:
            forecast = build_candidate(method, forecaster.compute_curve(method), count)
            if forecast.mse > target_mse:
                rejected.append(forecast)
                continue
        result = run_method(method)
        mse, interval = result.estimated_mse, result.estimated_mse_interval
        is_met = interval is not None and interval[1] <= target_mse
        if is_last or is_met or not result.fitted.model.removes_noise:
            break
        if mse is not None and interval is not None:
            rejected.append(Candidate(method, mse, interval, "estimated after training"))
    result = _record_target(replace(result, passed_over=tuple(rejected)), target_mse)
    if result.target_met is False:
        need = (
            forecaster.compute_curve(method).estimate_sample_size(target_mse)
            if forecaster
            else None
        )
        return result.with_notes(notes.describe_missed_target(need, count))
    return result


def build_forecaster(
    examples: Collection | None,
    noise: NoiseModel,
    sigma: float,
    settings: Settings,
    track: ProgressCallback,
) -> Forecaster | None:
    """Return a forecaster, which requires enough whole examples, and white noise."""
    if examples is None or not (examples.domain.is_aligned and noise.is_white):
        return None
    samples = examples.samples
    if Forecaster.get_validation_error(samples, sigma, settings):
        return None
    return Forecaster.from_samples(samples, sigma, settings, len(samples), examples.name, track)


def build_candidate(method: str, curve: LearningCurve, sample_count: int) -> Candidate:
    """Return the forecast of `curve` for `sample_count` examples."""
    mse, (low, high) = curve.interpolate_mse(sample_count)
    return Candidate(method, float(mse), (float(low), float(high)), f"forecast by {curve.basis}")


def _record_target(result: Result, target_mse: float | None) -> Result:
    mse = result.estimated_mse
    is_met = None if target_mse is None or mse is None else bool(mse <= target_mse)
    return replace(result, target_mse=target_mse, target_met=is_met)
