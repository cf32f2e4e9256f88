"""Format the JSON fields of results as labeled lines of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Fields = Mapping[str, Any]
Lines = Iterator[tuple[str, str]]

STABILITY_NOTE = (
    "These values are measured at a sample of points, not proved. The largest gain is a lower "
    "bound on the local Lipschitz constant."
)
_ORACLE_NOTE = "It bounds that mixture only: real data can be harder, and a network can beat it."
_MAX_LISTED_INDICES = 12  # Limit: keeps the list of outliers to about one line.


def format_interval(value: float, bounds: Sequence[float]) -> str:
    """Format an estimate with its 90% interval."""
    return f"{value:.3g} (90% interval {bounds[0]:.3g} to {bounds[1]:.3g})"


def format_method(result: Fields) -> str:
    """Format the method's name, with the model description if that differs."""
    method, description = result["method"], result["recipe"]
    return method if description == method else f"{method}: {description}"


def format_fit(result: Fields) -> Lines:
    """Format the result of `fit` or `denoise`, except for its notes."""
    sigma, sigma_error = result["sigma"], result["sigma_error"]
    source = "given" if sigma_error is None else f"estimated, standard error {sigma_error:.2g}"
    yield "Input", result["reading"]
    yield "Noise", f"sigma {sigma:.4g} ({source}), {result['noise_model']}"
    if result["noise_detail"]:
        yield "", result["noise_detail"]
    yield "Method", format_method(result)
    if result["estimated_mse"] is not None:
        error = format_interval(result["estimated_mse"], result["estimated_mse_interval"])
        yield "Error", f"estimated MSE {error}; the noise variance is {sigma**2:.3g}"
    if result["target_mse"] is not None:
        yield "Target", _format_target_status(result)
    yield from format_oracle_gap(result)
    if (indices := result.get("flagged")) is not None:
        listed = ", ".join(map(str, indices[:_MAX_LISTED_INDICES]))
        listed += ", ... (--json lists all)" if len(indices) > _MAX_LISTED_INDICES else ""
        text = f"{len(indices):,} with outliers, preserved; 0-based indices: {listed}"
        yield "Flagged", text if indices else "none"


def _format_target_status(result: Fields) -> str:
    subject, bounds = f"The target of {result['target_mse']:.3g}", result["estimated_mse_interval"]
    if result["target_met"] is None:
        return f"{subject} cannot be checked: there are too few examples to estimate the error."
    is_uncertain = bounds[0] <= result["target_mse"] < bounds[1]
    if not result["target_met"]:
        return f"{subject} is probably not met." if is_uncertain else f"{subject} is not met."
    if is_uncertain:
        return f"{subject} is probably met, but it lies inside the interval."
    rejected = ", ".join(candidate["method"] for candidate in result["passed_over"])
    return f"{subject} is met." + (f" Simpler methods missed it: {rejected}." if rejected else "")


def format_oracle_gap(result: Fields) -> Lines:
    """Format the excess risk over the oracle, if the result has one."""
    if (gap := result["room_left"]) is None:
        return
    oracle = f"the oracle of a Gaussian mixture fitted to the data has MSE {gap['oracle_mse']:.3g}"
    if gap["share"] is None:
        text = "Pass data to estimate the model's excess error."
    elif gap["share_interval"][0] > 0:
        fraction, (low, high) = gap["share"], gap["share_interval"]
        text = f"An estimated {fraction:.0%} ({low:.0%} to {high:.0%}) of the error lies above it."
    elif gap["share_interval"][1] < 0:
        text = "The model's estimated error is lower."
    else:
        text = "The model's estimated error does not differ significantly."
    yield "Gap", f"{oracle}. {text} {_ORACLE_NOTE}"


def format_stability(label: str, stability: Fields) -> Lines:
    """Format the Jacobian spectrum and the gain of one function."""
    yield label, f"with respect to {stability['variable']}, at {stability['points']} points:"
    if spectrum := stability["spectrum"]:
        for key, extreme in (("smallest", "minimum"), ("largest", "maximum")):
            mean = spectrum[f"mean_{key}"]
            yield "", f"{key} singular value: mean {mean:.4g}, {extreme} {spectrum[key]:.4g}"
        yield "", f"ratio of the means {spectrum['ratio'] or float('inf'):.4g}"
    radius, typical, largest = stability["gain"].values()
    yield "", f"gain at radius {radius:.3g}: {typical:.4g} at random, largest found {largest:.4g}"


def format_forecast(result: Fields) -> Lines:
    """Format a forecast, except for its tables and notes."""
    yield "Pilot", f"{result['pilot']:,} samples from: {result['reading']}"
    yield "Noise", f"sigma {result['sigma']:.4g}; the noise variance is {result['sigma'] ** 2:.3g}"
    oracle = f"estimated MSE {result['oracle_mse']:.3g} on a Gaussian mixture fitted to the pilot"
    yield "Oracle", f"{oracle}. {_ORACLE_NOTE}"
    if check := result["universality"]:
        conclusion = "They agree, so the theory applies."
        if not check["holds"]:
            conclusion = (
                "They differ, so a Gaussian mixture does not model the data. The autoencoders are "
                "forecast by pilot fits, and a larger pilot would make all forecasts more reliable."
            )
        comparison = (
            f"with {check['samples']:,} samples the skip autoencoder has MSE "
            f"{check['on_data']:.3g} on the data and {check['on_twin']:.3g} on its "
            f"Gaussian-mixture surrogate; theory gives {check['theory']:.3g}"
        )
        yield "Theory", f"{comparison}. {conclusion}"
    if gain := result["depth"]:
        reduction = (
            f"at {gain['samples']:,} samples, a network is forecast to remove "
            f"{max(0, gain['saving']):.0%} of the error of the best mixture or linear filter."
        )
        caveat = "It may still help with more samples than the pilot has."
        if gain["pays"]:
            yield "Network", f"recommended: {reduction}"
        else:
            yield "Network", f"not recommended on this pilot: {reduction} {caveat}"


def format_sample_size(estimate: Fields) -> str:
    """Format the number of training samples that one method requires."""
    low, high = estimate["interval"]
    if estimate["status"] == "within reach":
        bounds = f"{low:,} to {high:,}" if high else f"{low:,} or more"
        return f"{estimate['samples']:,} samples (90% interval {bounds})"
    if estimate["status"] == "beyond the pilot":
        return "beyond what this pilot can support" + (f"; at least {low:,} samples" if low else "")
    return "out of reach"


def summarize_fit(result: Fields) -> str:
    """Summarize the result of `fit` or `denoise` in one to three sentences."""
    if result["recipe"] == "unchanged":
        return "The data looks already clean, and was left unchanged."
    if (mse := result["estimated_mse"]) is None:
        return "A model was fitted, but there are too few examples to estimate its error."
    reduction, is_denoised = 1 - mse / result["sigma"] ** 2, "flagged" in result
    if reduction <= 0:
        text = f"Denoising {'did' if is_denoised else 'does'} not lower the estimated error."
    else:
        percentage = f"{min(reduction, 0.999):.1%}" if reduction > 0.99 else f"{reduction:.0%}"
        subject = "Denoising removed" if is_denoised else "The model removes"
        text = f"{subject} an estimated {percentage} of the squared error."
    if not result.get("residual_is_white", True):
        text += " The residual is not white, so the true reduction is smaller."
    return text if result["target_mse"] is None else f"{text} {_format_target_status(result)}"


def summarize_forecast(result: Fields) -> str:
    """Summarize a forecast by its last, most expressive method."""
    method, counts = list(result["mse"])[-1], result["samples"]
    if result["samples_needed"]:
        target, estimate = f"{result['target_mse']:.3g}", result["samples_needed"][method]
        size = format_sample_size(estimate)
        if estimate["samples"]:
            return f"An error of {target} needs about {size} with the method {method}."
        return f"With the method {method}, an error of {target} is {size}."
    index = counts.index(max(counts))
    error = format_interval(result["mse"][method][index], result["mse_interval"][method][index])
    return f"With {counts[index]:,} clean examples, expect an error of {error} from {method}."
