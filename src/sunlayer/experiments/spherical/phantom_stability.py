"""Tables 2 to 4: the stability of the phantom autoencoder's decoder, with ReLU and with ELU."""

from dataclasses import replace
from math import hypot
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats

from sunlayer.assessment.classical import Images, compute_mse
from sunlayer.assessment.stability import measure_decoder_stability
from sunlayer.datasets import random_phantoms
from sunlayer.denoisers.generative import TrainingRun
from sunlayer.denoisers.generative.spherical import generate_checkpoints
from sunlayer.experiments import ExperimentResult, ExperimentSettings, format_rows
from sunlayer.plotting.grid import draw_image_strips
from sunlayer.plotting.panels import BarChart, draw_panels
from sunlayer.samples.checks import resolve_device
from sunlayer.training.budget import EFFORTS
from sunlayer.training.context import FitContext
from sunlayer.training.training_set import TrainingSet

# Cited: sigma_min, sigma_max and "Lip. const." of Tables 2 to 4, by class and sigma, for ReLU
# and then ELU.
_PUBLISHED = {
    (1, 1): ((1.60, 15.314, 141.819), (1.370, 10.029, 93.541)),
    (1, 5): ((2.052, 13.036, 119.675), (2.149, 11.976, 113.976)),
    (2, 5): ((1.684, 9.165, 86.105), (1.496, 8.767, 80.455)),
}
_ACTIVATIONS = ("relu", "elu")
_METRICS = ("sigma_min", "sigma_max", "lipschitz", "ratio", "mse")
# Tuned: a perturbation of 5% of the code's norm; enough checkpoints to match validation errors;
# and the conventional confidence level.
_RADIUS, _CHECKPOINT_COUNT, _CONFIDENCE = 0.05, 16, 0.95


class ExperimentSize(NamedTuple):
    """The image side, the image counts, the epochs and the seeds. Field names are JSON keys."""

    side: int
    examples: int
    tests: int
    epochs: int
    seeds: int = 5


def run_phantom_stability(settings: ExperimentSettings) -> ExperimentResult:
    """Use the paper's sizes, or smaller images at quick effort."""
    size = ExperimentSize(48, 500, 30, 8) if settings.quick else ExperimentSize(128, 1000, 100, 15)
    return measure_stability(size, settings)


def measure_stability(size: ExperimentSize, settings: ExperimentSettings) -> ExperimentResult:
    """Train both activations with each seed, and measure them at the codes of test images."""
    rng, tables, figures, charts = np.random.default_rng(settings.seed), {}, {}, []
    for (kind, sigma), published in _PUBLISHED.items():
        name, trials = f"class {kind}, sigma {sigma}", []
        for _ in settings.track(range(size.seeds), name.capitalize()):
            metrics, images = _run_trial(kind, sigma, size, int(rng.integers(2**32)))
            trials.append(metrics)
        tables[name] = table = _build_table(np.array(trials), published)
        figure = draw_image_strips(images, (-1.5, 3.5), name.capitalize(), 6)
        figures[f"class{kind}-sigma{sigma}"] = figure
        charts.append([_build_chart(name, table, metric) for metric in _METRICS])
    protocol = (
        f"measured at {size.tests} test codes of {size.side} x {size.side} phantoms; mean and "
        f"{_CONFIDENCE:.0%} interval over {size.seeds} seeds"
    )
    figures[""] = draw_panels(charts, f"The decoder's stability, {protocol}", (3, 1.7))
    numbers = {**size._asdict(), "radius": _RADIUS, "level": _CONFIDENCE, "tables": tables}
    return ExperimentResult(numbers, figures, _format_summary(tables, protocol))


def _build_chart(name: str, table: dict[str, Any], metric: str) -> BarChart:
    means = {activation: table[activation][metric]["mean"] for activation in _ACTIVATIONS}
    return BarChart(f"{name}: {metric}", means, [table[key][metric]["half_width"] for key in means])


def _run_trial(
    kind: int, sigma: float, size: ExperimentSize, seed: int
) -> tuple[list[list[float]], dict[str, Images]]:
    """Return `_METRICS` for each activation, at checkpoints of about equal validation error."""
    images = random_phantoms(size.examples + size.tests, kind=kind, size=size.side, seed=seed)
    clean, scale = images[: size.tests], hypot(1, sigma)
    noisy = clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)
    examples, inputs = (
        torch.from_numpy(x[:, None] / scale).to(resolve_device(None))
        for x in (images[size.tests :], noisy)
    )
    budget, runs = replace(EFFORTS["standard"], network_epochs=size.epochs), []
    for activation in _ACTIVATIONS:
        generator, order = torch.Generator().manual_seed(seed), torch.arange(len(examples))
        context = FitContext(budget, generator, activation=activation)
        run = TrainingRun.from_training_set(
            TrainingSet(examples, order, sigma / scale, False, context)
        )
        runs.append(
            [
                (run.estimate_risk(stage), stage)
                for stage in generate_checkpoints(run, _CHECKPOINT_COUNT)
            ]
        )
    target_risk = max(min(risk for risk, _ in history) for history in runs)

    rows, outputs = [], {"clean": clean, "noisy": noisy}
    for activation, history in zip(_ACTIVATIONS, runs, strict=True):
        stage = min(history, key=lambda pair: abs(pair[0] - target_risk))[1]
        codes = stage.encode(inputs)
        outputs[activation] = scale * stage.decoder_module(codes)[:, 0].numpy(force=True)
        stability = measure_decoder_stability(stage, codes, scale, _RADIUS)
        spectrum, error = stability.spectrum, compute_mse(outputs[activation], clean)
        assert spectrum is not None
        extremes = spectrum.mean_smallest, spectrum.mean_largest
        rows.append([*extremes, stability.gain.lipschitz, spectrum.ratio, error])
    return rows, outputs


def _build_table(trials: Images, published: tuple[tuple[float, ...], ...]) -> dict[str, Any]:
    """Return Student's t intervals for `trials` (seeds, activations, metrics), paired by seed."""
    quantile = stats.t.ppf((1 + _CONFIDENCE) / 2, len(trials) - 1)

    def summarize(values: Images) -> dict[str, dict[str, Any]]:
        return {
            key: {"mean": x.mean(), "half_width": quantile * stats.sem(x), "seeds": x}
            for key, x in zip(_METRICS, values.T, strict=True)
        }

    table: dict[str, Any] = {"relu": summarize(trials[:, 0]), "elu": summarize(trials[:, 1])}
    table["elu - relu"] = changes = summarize(trials[:, 1] - trials[:, 0])
    table["printed"] = {
        name: dict(zip(_METRICS, row, strict=False))
        for name, row in zip(_ACTIVATIONS, published, strict=True)
    }
    table["ordering"] = {
        key: _compare_ordering(changes[key]["mean"], changes[key]["half_width"], elu - relu)
        for key, relu, elu in zip(_METRICS, *published, strict=False)
    }
    return table


def _compare_ordering(change: float, half_width: float, published_change: float) -> str:
    if abs(change) <= half_width:
        return "undecided"
    return "holds" if change * published_change > 0 else "reversed"


def _format_summary(tables: dict[str, dict[str, Any]], protocol: str) -> str:
    lines = [
        f"With respect to the normalized code, {protocol}.",
        f"lipschitz is a sampled lower bound at radius {_RADIUS}.",
    ]
    for name, table in tables.items():
        rows = {
            key: [f"{cell['mean']:.3g} ± {cell['half_width']:.2g}" for cell in table[key].values()]
            for key in (*_ACTIVATIONS, "elu - relu")
        }
        rows = {name: [*_METRICS], **rows, "paper's ordering": table["ordering"].values()}
        lines.append(format_rows(rows, 16, ">18"))
    verdicts = [table["ordering"]["sigma_max"] for table in tables.values()]
    lines.append(
        f"The paper has the smaller sigma_max for ELU in all {len(verdicts)} settings. Here that "
        f"holds in {verdicts.count('holds')}, is reversed in {verdicts.count('reversed')}, and is "
        f"undecided in {verdicts.count('undecided')}."
    )
    return "\n".join(lines)
