"""The paper's synthetic mixtures, and sweeps of noise, penalty and sample count on them."""

from functools import partial

import numpy as np

from sunlayer.experiments import ExperimentResult, ExperimentSettings
from sunlayer.experiments.autoencoder import sweeps
from sunlayer.experiments.autoencoder.sweeps import extract_metrics, run_sweep, train_and_score
from sunlayer.mixture import GaussianMixture
from sunlayer.plotting.panels import Panel
from sunlayer.replica import BinaryMixture, pca, solve_replica, train_skip_autoencoder

# Cited: the isotropic two-cluster mixture of Cui and Zdeborová (2023).
BINARY = BinaryMixture(variance=0.09, power=1.0)


def get_dimension(settings: ExperimentSettings) -> int:
    """Return the dimension d at which networks are trained."""
    return 200 if settings.quick else 500  # Tuned: finite-size error against time.


def build_anisotropic_mixture(size: int, seed: int) -> GaussianMixture:
    """Return opposite clusters with independent Wishart covariances, which do not commute."""
    rng, isotropic = np.random.default_rng(seed), BINARY.at_size(size)
    factors = [rng.standard_normal((size, round(ratio * size))) for ratio in (1.4, 1.2)]
    covariances = [factor @ factor.T * (0.1 / factor.shape[1]) for factor in factors]
    return GaussianMixture(isotropic.weights, isotropic.means, covariances)


def run_binary_mixture(settings: ExperimentSettings) -> ExperimentResult:
    """Sweep the noise level, with isotropic and with Wishart covariances."""
    size, (fine, coarse) = get_dimension(settings), sweeps.build_noise_grids(settings)
    mixtures = {
        "isotropic": BINARY.at_size(size),
        "anisotropic": build_anisotropic_mixture(size, settings.seed),
    }
    theory = {name: solve_replica(mixture, 1, fine) for name, mixture in mixtures.items()}
    measured = {
        name: run_sweep(settings, f"Training, {name}", coarse, partial(train_and_score, mixture, 1))
        for name, mixture in mixtures.items()
    }
    panels = sweeps.build_panels(sweeps.METRIC_LABELS, sweeps.NOISE_LABEL, fine, theory, measured)
    title = f"One tanh unit on two clusters: n = d = {size}, λ = 0.1"
    return sweeps.build_result(title, panels, sweeps.describe_agreement(panels["gain"]))


def run_regularization(settings: ExperimentSettings) -> ExperimentResult:
    """Sweep the penalty lambda at three noise levels."""
    mixture = BINARY.at_size(get_dimension(settings))
    fine, coarse = sweeps.build_grids(settings, 0.003, 2, log=True)

    def run_trial(delta: float, penalty: float, rng: np.random.Generator) -> dict[str, float]:
        return train_and_score(mixture, 1, delta, rng, penalty)

    theory, measured = {}, {}
    for delta in (0.1, 0.4, 0.8):
        name, trial = f"Δ = {delta}", partial(run_trial, delta)
        theory[name] = solve_replica(mixture, 1, delta, fine)
        measured[name] = run_sweep(settings, f"Training at delta {delta}", coarse, trial)
    metrics = "gain", "weight_norm"
    panels = sweeps.build_panels(metrics, "penalty λ", fine, theory, measured, "log")
    optima = (f"{fine[np.argmin(curve.gain)]:.2g} ({name})" for name, curve in theory.items())
    summary = f"The optimal penalty on the grid is, in theory, {', '.join(optima)}."
    title = f"One tanh unit on two clusters: n = d = {mixture.size}"
    return sweeps.build_result(title, panels, summary, sweeps.describe_agreement(panels["gain"]))


def run_reconstruction(settings: ExperimentSettings) -> ExperimentResult:
    """Sweep the sample count without noise or skip, for a tanh unit, a linear unit and PCA."""
    mixture, activations = BINARY.at_size(get_dimension(settings)), ("tanh", "linear")
    fine, coarse = sweeps.build_grids(settings, 0.2, 8, log=True)
    labels = {"net": "error minus that of a zero output", "cosine": sweeps.METRIC_LABELS["cosine"]}

    def run_trial(alpha: float, rng: np.random.Generator) -> dict[str, float]:
        clean, noisy = sweeps.sample_training_set(mixture, alpha, 0, rng)
        models = {"PCA": pca(clean)}
        for name in activations:
            models[name] = train_skip_autoencoder(clean, noisy, activation=name, skip="zero")
        scores = {name: extract_metrics(model.score(mixture, 0)) for name, model in models.items()}
        return {f"{name} {key}": score[key] for name, score in scores.items() for key in labels}

    points, panels = run_sweep(settings, "Training", coarse, run_trial), {}
    theory = {
        name: extract_metrics(solve_replica(mixture, fine, 0, activation=name, skip="zero"))
        for name in activations
    }
    theory["PCA"] = {
        "net": [BINARY.pca_net(alpha, 0) for alpha in fine],
        "cosine": [BINARY.pca_cosine(alpha) for alpha in fine],
    }
    for key, label in labels.items():
        lines = sweeps.build_lines(fine, {name: values[key] for name, values in theory.items()})
        measured = {name: points[f"{name} {key}"] for name in theory}
        panels[key] = Panel(sweeps.ALPHA_LABEL, label, lines, measured, "log")
    title = f"One unit without noise or skip, on two clusters: d = {mixture.size}, λ = 0.1"
    return sweeps.build_result(title, panels, sweeps.describe_agreement(panels["net"]))
