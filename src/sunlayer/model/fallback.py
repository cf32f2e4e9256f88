"""Check a model's result on noisy samples, and replace the model if the result is unsafe."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from sunlayer.denoisers.shrinkage import fit_shrinkage
from sunlayer.denoisers.validation import list_simpler_stages
from sunlayer.model.fitting import fit_model
from sunlayer.model.model import FitDiagnostics, Model
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE
from sunlayer.noise.likelihoods.tabulated import add_noise_bias
from sunlayer.noise.robust.analysis import analyze_noise
from sunlayer.noise.robust.bound import BoundCheck
from sunlayer.noise.robust.prefilter import NO_PREFILTER
from sunlayer.noise.robust.standardization import take_excerpt
from sunlayer.training.masking import draw_masked_perturbations

_logger = logging.getLogger("sunlayer")


@dataclass(frozen=True)
class CheckedModel:
    """The model to use, and what its check found."""

    model: Model
    fallback_reason: str | None = None  # set if `model` replaces the one that was checked
    warning: str | None = None  # set if the check failed, whether or not there was a fallback
    settings: Settings | None = None  # set if `model` comes from a new fit


def check_model(
    model: Model, samples: NDArray[Any], settings: Settings, denoised: NDArray[Any] | None = None
) -> CheckedModel:
    """Check the result of `model` on noisy `samples`, which is `denoised` if that is given.

    A model that fails is replaced by the best estimate that passes, unless `settings` specify a
    noise model, a sigma or a method. A failure is logged through the logger ``sunlayer``.
    """
    aligned, prefilter = model.domain.is_aligned, model.preprocessor.prefilter
    noisy = take_excerpt(samples, aligned=aligned)
    if not model.removes_noise or not (
        check := BoundCheck.from_samples(noisy, prefilter, model.noise, aligned=aligned)
    ):
        return CheckedModel(model)
    by_region = model.outlier_detector is not None  # protect=False is meant to remove rare features
    if denoised is None:
        estimate = model.apply(noisy).samples
    else:
        estimate = take_excerpt(denoised, aligned=aligned)
    estimate = add_noise_bias(model.noise, estimate)
    if (violation := check.find_violation(estimate, by_region=by_region)) is None:
        return CheckedModel(model)

    warning = f"The result of {model.recipe} fails the check: {violation}. "
    options = {name: getattr(settings, name) for name in ("noise", "method", "sigma")}
    if specified := [f"{k}={v}" for k, v in options.items() if v != getattr(Settings, k)]:
        warning += "It may be worse than the input, and was kept only because of "
        warning += f"{' and '.join(specified)}."
        _logger.warning("Warning: %s", warning)
        return CheckedModel(model, warning=warning)

    best = CheckedModel(model.with_sigma(0.0).with_preprocessor(prefilter=NO_PREFILTER))
    lowest_risk, outcome = float("inf"), "No estimate passes, so the input is returned unchanged."
    for candidate in _generate_candidates(model, samples, settings):
        estimate = add_noise_bias(candidate.model.noise, candidate.model.apply(noisy).samples)
        if check.find_violation(estimate, by_region=by_region) is None:
            risk = _estimate_risk(candidate.model, check, noisy, estimate)
            if risk < lowest_risk:
                best, lowest_risk = candidate, risk
                outcome = f"It was replaced by {best.model.recipe}, which passes."
    _logger.warning("Warning: %s", warning + outcome)
    return replace(best, fallback_reason=warning + outcome, warning=warning + outcome)


def _generate_candidates(
    model: Model, samples: NDArray[Any], settings: Settings
) -> Iterator[CheckedModel]:
    """Yield the simpler parts of the model, then fits to the samples under fewer assumptions."""
    for stage in list_simpler_stages(model.stage):
        diagnostics = FitDiagnostics(model.diagnostics.optimism)
        yield CheckedModel(replace(model, stage=stage, diagnostics=diagnostics))
    aligned, schema, despike = model.domain.is_aligned, model.schema, model.preprocessor.despike
    noise = analyze_noise(samples, "auto", patches=not aligned, model=WHITE, despike=despike)
    noise = replace(noise, is_gaussian=False)
    settings = replace(settings, effort="quick", fit_on="noisy", axes=schema.axes, despike=despike)
    model = fit_model(samples, noise, settings, model.domain, feature_names=schema.feature_names)
    if model.removes_noise:
        yield CheckedModel(model, settings=settings)
        stage = fit_shrinkage(model.prepare(take_excerpt(samples, aligned=aligned)).values)
        diagnostics = FitDiagnostics(model.diagnostics.optimism)
        yield CheckedModel(replace(model, stage=stage, diagnostics=diagnostics), settings=settings)


def _estimate_risk(
    model: Model, check: BoundCheck, noisy: NDArray[Any], estimate: NDArray[Any]
) -> float:
    """Return the masked loss of a model's `estimate` of the excerpt, up to a constant."""
    residuals = check.residuals
    perturbations, weights = draw_masked_perturbations(
        residuals, residuals.estimate_variance(), 1, is_uniform=False
    )
    masked = noisy.astype(float)
    masked[check.decimation] += perturbations[0].numpy() * check.scaling.scale
    perturbed = model.with_folds_of(masked, noisy).apply(masked).samples
    before, after = (
        check.scaling.standardize(each[check.decimation])
        for each in (estimate, add_noise_bias(model.noise, perturbed))
    )
    losses = (before - residuals.samples).square() + 2 * weights[0] * (after - before)
    return residuals.average(losses)
