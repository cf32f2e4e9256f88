"""The autoencoder's excess error over the oracle, and the bottleneck's over the autoencoder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cosine as cosine_distance
from scipy.special import expit, logit

from sunlayer.experiments import ExperimentResult, ExperimentSettings
from sunlayer.experiments.autoencoder import sweeps
from sunlayer.experiments.autoencoder.mixtures import BINARY, get_dimension
from sunlayer.experiments.autoencoder.sweeps import build_lines, run_sweep, train_and_score
from sunlayer.mixture import GaussianMixture
from sunlayer.plotting.panels import Panel
from sunlayer.replica import pca_error, skip_cost, solve_replica, train_skip_autoencoder

_DELTA = 0.3  # Tuned: a noise level at which the autoencoder clearly improves on rescaling.
_GAIN_THRESHOLD = -1e-6  # Tuned: a lower gain is an improvement on rescaling, not solver error.
# Tuned: the outer bisection bracket of each end of the noise range with such an improvement.
_NOISE_BRACKETS = {"lowest useful noise": 1e-5, "highest useful noise": 0.999}
_GAIN_LABEL = sweeps.METRIC_LABELS["gain"]
_MEAN_KEY, _AXIS_KEY = "with the cluster mean", "with the top principal axis"


def run_oracle_gap(settings: ExperimentSettings) -> ExperimentResult:
    """Plot the gain against noise and sample count, and the noise range of negative gain."""
    mixture = BINARY.at_size(get_dimension(settings) // 2)
    panels = {
        "noise": _sweep_noise(settings, mixture),
        "samples": _sweep_sample_count(settings, mixture),
        "range": _sweep_noise_range(settings, mixture),
    }
    limit = solve_replica(mixture, 1e6, _DELTA, skip="trace").net
    return sweeps.build_result(
        f"One tanh unit on two clusters: d = {mixture.size}, λ = 0.1",
        panels,
        f"At Δ = {_DELTA} the asymptotic gain tends to {limit:.3f} with more samples. Tied weights "
        f"prevent it from reaching the oracle's {BINARY.oracle_gain(_DELTA):.3f}.",
        sweeps.describe_agreement(panels["noise"]),
    )


def _sweep_noise(settings: ExperimentSettings, mixture: GaussianMixture) -> Panel:
    (fine, coarse), theory, measured = sweeps.build_noise_grids(settings), {}, {}
    for alpha in (0.5, 2, 8):
        name, trial = f"n = {alpha} d", partial(train_and_score, mixture, alpha)
        theory[name] = solve_replica(mixture, alpha, fine).gain
        measured[name] = run_sweep(settings, f"Training, {name}", coarse, trial)["gain"]
    lines = build_lines(fine, {**theory, "oracle": [BINARY.oracle_gain(delta) for delta in fine]})
    return Panel(sweeps.NOISE_LABEL, _GAIN_LABEL, lines, measured)


def _sweep_sample_count(settings: ExperimentSettings, mixture: GaussianMixture) -> Panel:
    def run_trial(alpha: float, rng: np.random.Generator) -> dict[str, float]:
        return {"autoencoder": train_and_score(mixture, alpha, _DELTA, rng)["gain"]}

    fine, coarse = sweeps.build_grids(settings, 0.25, 32, log=True)
    measured = run_sweep(settings, "Training on more samples", coarse, run_trial)
    theory = {
        "autoencoder": solve_replica(mixture, fine, _DELTA).gain,
        "plug-in Bayes": [BINARY.plug_in_gain(alpha, _DELTA, labelled=False) for alpha in fine],
        "oracle": np.full_like(fine, BINARY.oracle_gain(_DELTA)),
    }
    label = f"{_GAIN_LABEL}, at Δ = {_DELTA}"
    return Panel(sweeps.ALPHA_LABEL, label, build_lines(fine, theory), measured, "log")


def _sweep_noise_range(settings: ExperimentSettings, mixture: GaussianMixture) -> Panel:
    alpha_count, step_count = (3, 7) if settings.quick else (9, 10)  # Tuned: resolution, time.
    alphas = np.geomspace(0.5, 8, alpha_count)

    def predict_range(alpha: float) -> dict[str, float]:
        return _bisect_range(lambda delta: solve_replica(mixture, alpha, delta).gain, step_count)

    def run_trial(alpha: float, rng: np.random.Generator) -> dict[str, float]:
        seed = rng.integers(2**32)  # common random numbers for every delta

        def compute_gain(delta: float) -> float:
            return train_and_score(mixture, alpha, delta, np.random.default_rng(seed))["gain"]

        return _bisect_range(compute_gain, step_count)

    measured = run_sweep(settings, "Finding the useful noise", alphas[::2], run_trial)
    lines = _tabulate_lines(predict_range, alphas)
    return Panel(sweeps.ALPHA_LABEL, sweeps.NOISE_LABEL, lines, measured, "log", "logit")


def _bisect_range(compute_gain: Callable[[float], float], step_count: int) -> dict[str, float]:
    """Bisect in logit(delta) for both points where the gain crosses `_GAIN_THRESHOLD`."""
    endpoints = {}
    for name, bracket in _NOISE_BRACKETS.items():
        inner, outer = logit(_DELTA), logit(bracket)
        for _ in range(step_count):
            midpoint = (inner + outer) / 2
            is_inside = compute_gain(expit(midpoint)) < _GAIN_THRESHOLD
            inner, outer = (midpoint, outer) if is_inside else (inner, midpoint)
        endpoints[name] = float(expit((inner + outer) / 2))
    return endpoints


def _tabulate_lines(function: Callable[[Any], dict[str, float]], x: Any) -> dict[str, Any]:
    """Return one line for each key of the dicts that `function` returns for the elements of `x`."""
    rows = [function(value) for value in x]
    return build_lines(x, {name: [row[name] for row in rows] for name in rows[0]})


def run_bottleneck_gap(settings: ExperimentSettings) -> ExperimentResult:
    """Compare the full model with its bottleneck alone, with PCA, and with a linear unit."""
    mixture = BINARY.at_size(get_dimension(settings))
    fine, coarse = sweeps.build_noise_grids(settings)

    def run_trial(delta: float, rng: np.random.Generator) -> dict[str, float]:
        clean, noisy = sweeps.sample_training_set(mixture, 1, delta, rng)
        models = sweeps.fit_ablations(clean, noisy)
        scores = {name: model.score(mixture, delta) for name, model in models.items()}
        linear = train_skip_autoencoder(clean, noisy, activation="linear")
        distance = cosine_distance(models["bottleneck"].weights[0], models["PCA"].weights[0])
        return {name: score.mse for name, score in scores.items()} | {
            _MEAN_KEY: sweeps.extract_metrics(scores["bottleneck"])["cosine"],
            _AXIS_KEY: abs(1 - distance),
            "tanh": scores["full model"].gain,
            "linear": linear.score(mixture, delta).gain,
        }

    def build_panel(label: str, theory: dict[str, Any], *measured_only: str) -> Panel:
        measured = {name: points[name] for name in (*theory, *measured_only)}
        return Panel(sweeps.NOISE_LABEL, label, build_lines(fine, theory), measured)

    points = run_sweep(settings, "Training against noise", coarse, run_trial)
    full, no_skip = (solve_replica(mixture, 1, fine, skip=rule) for rule in ("joint", "zero"))
    linear = solve_replica(mixture, 1, fine, activation="linear")
    errors = {"bottleneck": no_skip.mse, "PCA": pca_error(mixture, 1, fine), "full model": full.mse}
    cosines = {_MEAN_KEY: sweeps.extract_metrics(no_skip)["cosine"]}
    panels = {
        "error": build_panel("test error", errors),
        "gap": _sweep_dimension(settings),
        "cosine": build_panel("cosine of the bottleneck", cosines, _AXIS_KEY),
        "activation": build_panel(_GAIN_LABEL, {"tanh": full.gain, "linear": linear.gain}),
    }
    return sweeps.build_result(
        f"One unit on two clusters: n = d = {mixture.size} unless d varies, λ = 0.1",
        panels,
        f"The bottleneck's cosine {_AXIS_KEY} is at least {np.min(points[_AXIS_KEY].y):.2f}.",
        sweeps.describe_agreement(panels["activation"]),
    )


def _sweep_dimension(settings: ExperimentSettings) -> Panel:
    def run_trial(size: int, rng: np.random.Generator) -> dict[str, float]:
        mixture = BINARY.at_size(size)
        models = sweeps.fit_ablations(*sweeps.sample_training_set(mixture, 1, _DELTA, rng))
        errors = {name: model.score(mixture, _DELTA).mse for name, model in models.items()}
        return {name: errors[name] - errors["full model"] for name in ("bottleneck", "PCA")}

    def predict_gaps(size: int) -> dict[str, float]:
        mixture = BINARY.at_size(size)
        full_mse = solve_replica(mixture, 1, _DELTA).mse
        return {
            "bottleneck": solve_replica(mixture, 1, _DELTA, skip="zero").mse - full_mse,
            "PCA": pca_error(mixture, 1, _DELTA) - full_mse,
            "closed form, up to a constant": skip_cost(mixture, _DELTA),
        }

    sizes = np.linspace(50, 2 * get_dimension(settings), 3 if settings.quick else 6).astype(int)
    measured = run_sweep(settings, "Training against dimension", sizes, run_trial)
    label = f"error minus the full model's, at Δ = {_DELTA}"
    return Panel("dimension d", label, _tabulate_lines(predict_gaps, sizes), measured)
