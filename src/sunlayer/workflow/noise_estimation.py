"""The noise of a job: specified, measured on the input or on noise samples, or known to a model."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sunlayer.errors import InputError
from sunlayer.model.model import Model
from sunlayer.model.schema import SignalStatistics
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE, NoiseLevel
from sunlayer.noise.defects.kinds import split_defect_kinds
from sunlayer.noise.detection import parse_kinds
from sunlayer.noise.likelihoods.selection import has_likelihood
from sunlayer.noise.measurement import (
    compute_noise_correlation,
    compute_rms_sigma,
    find_noise,
    measure_noise,
)
from sunlayer.noise.robust.analysis import NoiseAnalysis, analyze_noise
from sunlayer.noise.robust.prefilter import NO_PREFILTER
from sunlayer.workflow.inputs.acquisitions import analyze_pairs, refine_analysis
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs

# Tuned: the correlation between two models' noise from the same random numbers, below which a saved
# model is refused. Estimates of one noise model from different data lie above it.
_MIN_NOISE_CORRELATION = 0.95
# Tuned: a level with a larger relative standard error yields to the model's, within this z-score.
_MAX_RELATIVE_ERROR, _MAX_Z_SCORE = 0.03, 2.5


@dataclass(frozen=True, kw_only=True)
class JobNoise(NoiseAnalysis):
    """The noise to remove. Its `level` comes from the user's sigma, if that `is_specified`."""

    measured: NoiseLevel  # on the input
    is_specified: bool


def estimate_noise(inputs: JobInputs, settings: Settings) -> JobNoise:
    """Estimate the noise, and refuse examples or a model on another scale than the noisy data."""
    data, samples, level = inputs.primary, inputs.noise_samples, None
    known = None
    if (equalizer := data.equalizer) is not None:
        settings = replace(settings, sigma=equalizer.sigma)
        if settings.noise == "auto":
            settings = replace(settings, noise=equalizer.noise.name)
            known = NoiseAnalysis(equalizer.noise, NoiseLevel(equalizer.sigma))
    if inputs.model is not None:
        analysis, level = _analyze_for_model(inputs.model.model, data, samples, settings)
        sigma = compute_rms_sigma(data.samples, analysis.model, analysis.level.sigma)
        data.check_scale_of_model(sigma, inputs.model.model)
    elif inputs.data is None:
        known = _analyze_noise_samples(data, samples, settings) or analyze_pairs(inputs, settings)
        analysis = known or _build_white_noise(settings)
    else:
        known = known or _analyze_noise_samples(data, samples, settings)
        analysis = analyze_noise(
            data.samples,
            "+".join([known.model.name, *split_defect_kinds(settings.noise)[1]])
            if known
            else settings.noise,
            patches=not data.domain.is_aligned,
            sigma=settings.sigma,
            despike=settings.despike,
            model=known.model if known else None,
            template=NO_PREFILTER if inputs.examples else None,
        )
        analysis = refine_analysis(analysis, inputs, settings)
        level = known.level if known else None
        if examples := inputs.examples:
            statistics = SignalStatistics.from_samples(examples.samples, 0)
            subject, are_scenes = f"{data.name} and {examples.name}", not data.domain.is_aligned
            statistics.check_same_scale(
                data.samples, analysis.level.sigma, subject, are_scenes=are_scenes
            )
    level = level or analysis.level
    if settings.sigma is not None:  # it is the root-mean-square level
        sigma = settings.sigma / compute_rms_sigma(data.samples, analysis.model, 1.0)
        level = replace(level, sigma=sigma, standard_error=0.0)
    fields: dict[str, Any] = vars(analysis) | {"level": level, "measured": analysis.level}
    return JobNoise(**fields, is_specified=settings.sigma is not None)


def _build_white_noise(settings: Settings) -> NoiseAnalysis:
    if settings.sigma is None:
        raise InputError(
            "sigma is required for a fit to clean examples alone; got sigma=None. Pass the "
            "standard deviation of the noise in the data's units, or noisy data to measure it on."
        )
    if settings.noise not in ("auto", "white"):
        raise InputError(
            f"noise={settings.noise!r} cannot be measured on clean examples. Pass noisy data too, "
            "or noise_samples."
        )
    return NoiseAnalysis(WHITE, NoiseLevel(settings.sigma))


def _analyze_noise_samples(
    data: Collection, noise: Collection | None, settings: Settings
) -> NoiseAnalysis | None:
    if noise is None:
        return None
    is_aligned = noise.sample_shape == data.sample_shape and data.domain.is_aligned
    model = find_noise(noise.samples, settings.noise, patches=not is_aligned)
    if not (level := measure_noise(noise.samples, model)).sigma:
        raise InputError(f"{noise.name} shows no noise. Pass samples that hold noise alone.")
    return NoiseAnalysis(model, level)


def _analyze_for_model(
    model: Model, data: Collection, noise: Collection | None, settings: Settings
) -> tuple[NoiseAnalysis, NoiseLevel]:
    """Analyze `data` under a fitted model's noise, and also return the level to denoise at."""
    expected, patches = model.noise, not model.domain.is_aligned
    kind = split_defect_kinds(settings.noise)[0]
    if kind != "auto" and parse_kinds(kind) != parse_kinds(expected.name):
        raise InputError(
            f"The model is for {expected.name} noise; got noise={settings.noise!r}. Omit noise, or "
            "fit a new model."
        )
    template, despike = model.preprocessor.prefilter, settings.despike or model.preprocessor.despike
    analyze = partial(analyze_noise, patches=patches, template=template, despike=despike)
    analyze = partial(analyze, tests_likelihoods=has_likelihood(expected))
    if settings.noise == "auto":
        source = noise or data
        if noise is None:
            detected = analyze(data.samples, "auto").model
        else:
            detected = find_noise(noise.samples, "auto", patches=patches)
        name = detected.name
        if has_likelihood(expected) and name == expected.name:
            detected = expected  # the analysis below compares the parameters
        elif detected.is_white and not expected.is_white:
            detected = expected
            with suppress(InputError):  # too little data to contradict the model
                detected = find_noise(source.samples, expected.name, patches=patches)
        if compute_noise_correlation(source.samples, detected, expected) < _MIN_NOISE_CORRELATION:
            raise InputError(
                f"{source.name} has {name} noise, unlike the {expected.name} noise that the model "
                "was fitted for. Fit a model with this data as its noisy input, or specify the "
                f"model's noise (--noise {expected.name}) to apply it regardless."
            )
    analysis = analyze(data.samples, settings.noise, model=expected)
    level = analysis.level if noise is None else measure_noise(noise.samples, expected)
    is_imprecise = level.standard_error > _MAX_RELATIVE_ERROR * model.sigma
    if is_imprecise and abs(level.sigma - model.sigma) < _MAX_Z_SCORE * level.standard_error:
        level = replace(level, sigma=model.sigma)
    return analysis, level
