"""The notes of a result: what the user should know beyond its figures."""

from collections.abc import Iterator

from sunlayer.assessment.error import INTERVAL_Z_SCORE, ErrorEstimate
from sunlayer.denoisers.autoencoder import RegularizationDiagnostics
from sunlayer.denoisers.generative import find_generative
from sunlayer.denoisers.generative.training import MIN_ELEMENTS, MIN_EXAMPLES
from sunlayer.denoisers.methods import METHODS, MIN_SAMPLE_COUNT
from sunlayer.forecasting.curves import MAX_EXTRAPOLATION_FACTOR, Need
from sunlayer.forecasting.forecaster import Forecaster
from sunlayer.model.fitting import compute_max_samples
from sunlayer.model.model import Model
from sunlayer.plain import to_json_compatible
from sunlayer.report import formatting
from sunlayer.training.tree import find_nodes
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.noise_estimation import JobNoise

_WEAK_NOISE = 0.05  # Tuned: sigma over the data's standard deviation; fine detail can be as strong.
# Tuned: a specified sigma is questioned beyond this relative difference plus these standard errors.
_SIGMA_RTOL, _MAX_Z_SCORE = 0.1, 4
_NEGLIGIBLE_EXCESS_MSE = 0.05  # Tuned: relative; about the precision of the theory's prediction.

COMPLETED_PREVIEW = (
    "The samples are shown as the model was checked on them: rescaled to a uniform noise level, "
    "and with simulated values in place of missing ones."
)
LAZY_RESULT = "The data is denoised when it is computed. Outliers will be kept, but are not listed."


def list_noise_notes(model: Model, noise: JobNoise) -> Iterator[str]:
    """Yield notes on data without measurable noise, or with another level than was specified."""
    measured = noise.measured
    if model.is_identity:
        yield "The data looks already clean, and is returned unchanged. If it is not, give sigma."
    if not model.removes_noise:
        return
    if (
        model.standard_sigma < _WEAK_NOISE
        and INTERVAL_Z_SCORE * measured.standard_error > measured.sigma
    ):
        yield (
            f"The data may be already clean: its noise, {model.standard_sigma:.1%} of its standard "
            "deviation, cannot be distinguished from fine detail. Give sigma if you know it."
        )
    if (
        abs(model.sigma - measured.sigma)
        > _SIGMA_RTOL * model.sigma + _MAX_Z_SCORE * measured.standard_error
    ):
        yield (
            f"Sigma was given as {model.sigma:.4g}, but the data shows {measured.sigma:.4g}. If "
            "the given value is wrong, so are the result and its estimated error."
        )


def list_fit_notes(model: Model, inputs: JobInputs) -> Iterator[str]:
    """Yield notes on the adaptation of a given model, or on the training of a new one."""
    if not model.removes_noise:
        return
    if inputs.model is not None:
        if not inputs.model.model.matches_sigma(model.sigma):
            yield (
                f"The model was fitted at sigma {inputs.model.model.sigma:.4g} and has been "
                f"adapted to this input's {model.sigma:.4g}. A new fit may do better."
            )
        return
    for diagnostics in find_nodes(model.stage, RegularizationDiagnostics):
        yield describe_regularization(diagnostics)
        if statistics := " and ".join(diagnostics.disagreements):
            yield (
                f"Training differs from the theory in its {statistics}, "
                f"and {diagnostics.restarts + 1} starts did no better. The data is probably unlike "
                "a Gaussian mixture; the estimated error does not depend on the theory."
            )
        elif diagnostics.restarts:
            yield "Training disagreed with the theory's prediction. A restart agrees with it."
    if not model.domain.is_aligned:
        return
    if len((inputs.examples or inputs.primary).samples) < MIN_SAMPLE_COUNT:
        yield (
            f"A prior takes at least {MIN_SAMPLE_COUNT} samples, so a simple filter was used. If "
            "the data holds more, specify its axes, such as SX for rows that are signals."
        )
    elif METHODS[model.method].has_decoder and not find_generative(model.stage):
        yield (
            f"Training a decoder takes at least {MIN_EXAMPLES} samples and {MIN_ELEMENTS:,} "
            "values, so the linear filter was used."
        )


def list_result_notes(
    warning: str | None, error: ErrorEstimate, correlation: float | None
) -> Iterator[str]:
    """Yield notes on a failed check, a distribution shift, and a correlated residual."""
    if warning is not None:
        yield warning
    if error.distribution_shift_detected:
        yield (
            "The error is well above that on the clean examples, so this data is unlike them. "
            "Learning from the noisy data alone may do better."
        )
    if correlation is not None:
        yield (
            f"The residual is not white: adjacent values have correlation {correlation:+.2f}. The "
            "noise is probably correlated. Some of it then stays in the result, and the true error "
            "is higher than the estimate. Specifying correlated noise may help."
        )


def list_forecast_notes(forecaster: Forecaster, max_count: int, has_theory: bool) -> Iterator[str]:
    """Yield notes on the limits of a forecast for up to `max_count` samples."""
    training = forecaster.training
    limit = compute_max_samples(training.context.budget, training.feature_count)
    supported = MAX_EXTRAPOLATION_FACTOR * training.sample_count
    if min(max_count, limit) > supported:
        yield (
            f"Sizes above {supported:,} are beyond what a pilot of "
            f"{training.sample_count:,} can support, so their figures are rough."
        )
    if max_count > limit:
        yield f"A standard fit learns from at most {limit:,} such samples; more change nothing."
    if has_theory and (
        diagnostics := forecaster.pilot.get_regularization_diagnostics("skip-autoencoder")
    ):
        yield describe_regularization(diagnostics)


def describe_regularization(diagnostics: RegularizationDiagnostics) -> str:
    """Return a note on the autoencoder's weight decay, and on the MSE's sensitivity to it."""
    weakest, adjacent = diagnostics.excess_mse_weakest, diagnostics.excess_mse_adjacent
    extent = "little" if max(weakest, adjacent) < _NEGLIGIBLE_EXCESS_MSE else "here"
    return (
        f"The autoencoder's regularisation is {diagnostics.penalty:g} times the noise variance, "
        f"the best on the theory's curve. It matters {extent}: the predicted error would be "
        f"{weakest:.1%} higher with almost none, and up to {adjacent:.1%} higher if it were off by "
        "a factor of three."
    )


def describe_missed_target(need: Need | None, sample_count: int) -> str:
    """Return a note that no method meets the target, and how many examples would."""
    text = "No method meets the target error, so the most capable one was used."
    if need is None or (need.samples and need.samples <= sample_count):
        return text
    forecast = formatting.format_sample_size(to_json_compatible(need))
    return f"{text} With more clean examples, the forecast for it is: {forecast}."


def describe_individual_levels(image_count: int) -> str:
    """Return a note that images of unequal size also differ in their noise level."""
    return (
        f"The noise level of {image_count:,} of the images differs from the others', so each was "
        "denoised at its own. The estimated error is only approximate then."
    )
