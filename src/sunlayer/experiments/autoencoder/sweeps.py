"""Parameter sweeps with repeated training, and the panels that compare them with theory."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from sunlayer.experiments import ExperimentResult, ExperimentSettings
from sunlayer.mixture import GaussianMixture
from sunlayer.plotting.panels import Line, Panel, Points, draw_theory_panels
from sunlayer.replica import ReplicaCurve, Score, SkipAutoencoder, corrupt, pca
from sunlayer.replica import train_skip_autoencoder as train
from sunlayer.replica.saddle_point.overlaps import Floats

NOISE_LABEL = "noise level Δ"
ALPHA_LABEL = "samples per dimension, \N{GREEK SMALL LETTER ALPHA}"
METRIC_LABELS = {
    "gain": "error minus that of rescaling",
    "skip": "skip strength b",
    "weight_norm": "|w|² / d",
    "cosine": "cosine with the cluster mean",
}

_QUICK_REPEATS, _STANDARD_REPEATS = 3, 12  # Tuned: the width of the error bars against time.

Trial = Callable[[Any, Generator], Mapping[str, float]]
"""Takes one value of the swept parameter, draws its own data, and returns named metrics."""


def run_sweep(
    settings: ExperimentSettings, description: str, values: ArrayLike, trial: Trial
) -> dict[str, Points]:
    """Return each metric's mean and standard error over independent runs at each of `values`.

    `description` labels the progress bar and is part of the seed, so editing it changes results.
    """
    x, repeats = np.asarray(values), _QUICK_REPEATS if settings.quick else _STANDARD_REPEATS
    rng = np.random.default_rng([settings.seed, *description.encode()])
    steps = settings.track(range(len(x) * repeats), description)
    results = [trial(x[step // repeats].item(), rng) for step in steps]
    tables = {name: np.reshape([r[name] for r in results], (-1, repeats)) for name in results[0]}
    return {
        name: Points(x, table.mean(1), table.std(1, ddof=1) / repeats**0.5)
        for name, table in tables.items()
    }


def sample_training_set(
    mixture: GaussianMixture, alpha: float, delta: float, rng: Generator
) -> tuple[Floats, Floats]:
    """Return ``alpha * d`` clean samples, and a noisy copy of each."""
    clean = mixture.sample(round(alpha * mixture.size), rng)
    return clean, corrupt(clean, delta, rng)


def train_and_score(
    mixture: GaussianMixture, alpha: float, delta: float, rng: Generator, penalty: float = 0.1
) -> dict[str, float]:
    """Train one tanh unit with a skip connection, and return its test metrics."""
    model = train(*sample_training_set(mixture, alpha, delta, rng), penalty)
    return extract_metrics(model.score(mixture, delta))


def fit_ablations(clean: Floats, noisy: Floats) -> dict[str, SkipAutoencoder]:
    """Fit the full autoencoder, each of its two branches alone, and PCA of rank 1."""
    return {
        "rescaling": train(clean, noisy, width=0),
        "full model": train(clean, noisy),
        "bottleneck": train(clean, noisy, skip="zero"),
        "PCA": pca(clean),
    }


def extract_metrics(result: ReplicaCurve | Score) -> dict[str, Any]:
    """Return the metrics of a `ReplicaCurve` or a `Score` with one hidden unit."""
    metrics = {name: getattr(result, name) for name in ("gain", "net", "skip", "weight_norm")}
    return {**metrics, "cosine": np.abs(result.cosine[..., 0, 0])}


def build_grids(
    settings: ExperimentSettings, low: float, high: float, *, log: bool = False
) -> tuple[Floats, Floats]:
    """Return a fine grid for the theory, and the coarse subset of it for training."""
    stride, count = (3, 4) if settings.quick else (4, 9)  # Tuned: resolution against time.
    fine = (np.geomspace if log else np.linspace)(low, high, stride * (count - 1) + 1)
    return fine, fine[::stride]


def build_noise_grids(
    settings: ExperimentSettings, low: float = 0.02, high: float = 0.95
) -> tuple[Floats, Floats]:
    """Return the two grids of delta, with sqrt(delta) equally spaced from `low` to `high`."""
    fine, coarse = build_grids(settings, low, high)
    return fine**2, coarse**2


def build_lines(x: ArrayLike, curves: Mapping[str, Any]) -> dict[str, Line]:
    """Return a line over `x` for each named curve."""
    return {name: Line(x, y) for name, y in curves.items()}


def build_panels(
    metrics: Iterable[str],
    x_label: str,
    x: Floats,
    theory: Mapping[str, ReplicaCurve],
    measured: Mapping[str, Mapping[str, Points]],
    x_scale: str = "linear",
) -> dict[str, Panel]:
    """Return one panel for each of `metrics`, with one line for each curve of `theory`."""
    panels = {}
    for metric in metrics:
        lines = {name: Line(x, extract_metrics(curve)[metric]) for name, curve in theory.items()}
        points = {name: sweep[metric] for name, sweep in measured.items()}
        panels[metric] = Panel(x_label, METRIC_LABELS[metric], lines, points, x_scale)
    return panels


def format_deviations(lines: Mapping[str, Any], points: Mapping[str, Any]) -> str:
    """List the maximum absolute deviation of each line from the points of the same name."""
    return ", ".join(
        f"{np.abs(np.interp(points[name].x, line.x, line.y) - points[name].y).max():.2g} ({name})"
        for name, line in lines.items()
        if name in points
    )


def describe_agreement(panel: Panel) -> str:
    """Return a sentence on the deviation between theory and measurement in `panel`."""
    deviations = format_deviations(panel.theory, panel.measured)
    return f"Theory and measured means of the {panel.y_label} differ by at most {deviations}."


def build_result(title: str, panels: dict[str, Panel], *summary: str) -> ExperimentResult:
    """Return a result with one figure, whose numbers are `panels`."""
    return ExperimentResult(
        panels, {"": draw_theory_panels(title, [*panels.values()])}, "\n".join(summary)
    )
