"""Experiments on two classes of images, preprocessed as in the paper."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sunlayer.datasets import labelled_images
from sunlayer.experiments import ExperimentResult, ExperimentSettings
from sunlayer.experiments.autoencoder import sweeps
from sunlayer.mixture import GaussianMixture
from sunlayer.plotting.grid import draw_image_grid
from sunlayer.plotting.panels import Panel, draw_theory_panels
from sunlayer.replica import Rescaling, SkipAutoencoder, corrupt, pca_error, solve_replica
from sunlayer.replica import train_skip_autoencoder as train
from sunlayer.replica.saddle_point.overlaps import Floats

# Cited: gray levels per data unit in Cui and Zdeborová (2023). The theory depends on this scale.
_PIXEL_SCALE = 400
_CLUSTER_COUNT = 4  # Tuned: the fit of the mixture to the images against the solver's time.
_MAX_TEST_IMAGES = 3000  # Tuned: the sampling error of the test MSE against time.
_DIGIT_DELTAS = (0.002, 0.01, 0.05, 0.2)  # Tuned: from barely visible to strong noise.


@dataclass(frozen=True)
class TwoClassDataset:
    """The images of two classes, flattened and centered."""

    rows: Floats
    labels: NDArray[Any]
    mean: Floats

    @classmethod
    def load(cls, name: str, classes: tuple[int, int]) -> Self:
        """Read the data set `name`, and select `classes`."""
        images, labels = labelled_images(name)
        mask = np.isin(labels, classes)
        rows = images[mask].reshape(mask.sum(), -1) / _PIXEL_SCALE
        return cls(rows - rows.mean(0), labels[mask], rows.mean(0))

    def split_train_test(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return d random training images, and a disjoint test set."""
        order, size = rng.permutation(len(self.rows)), len(self.mean)
        return self.rows[order[:size]], self.rows[order[size : size + _MAX_TEST_IMAGES]]


def compute_squared_error(model: SkipAutoencoder, clean: Floats, noisy: Floats) -> float:
    """Return the squared error summed over pixels and averaged over images."""
    return float(np.square(model(noisy) - clean).sum(1).mean())


def run_mnist_curves(settings: ExperimentSettings) -> ExperimentResult:
    """Sweep the noise level on the digits 1 and 7."""
    return _sweep_noise(settings, TwoClassDataset.load("mnist", (1, 7)), "MNIST 1 and 7")


def run_fashion_curves(settings: ExperimentSettings) -> ExperimentResult:
    """Sweep the noise level on sneakers and ankle boots."""
    return _sweep_noise(
        settings, TwoClassDataset.load("fashion-mnist", (7, 9)), "Fashion-MNIST 7 and 9"
    )


def _sweep_noise(
    settings: ExperimentSettings, dataset: TwoClassDataset, title: str
) -> ExperimentResult:
    """Compare training on the images with theory for mixtures from labels and from k-means."""
    labeled = GaussianMixture.from_labels(dataset.rows, dataset.labels)
    clustered = GaussianMixture.from_clusters(dataset.rows, _CLUSTER_COUNT, settings.seed)
    mixtures = {"labels": labeled, f"k-means, K = {_CLUSTER_COUNT}": clustered}

    def run_trial(delta: float, rng: np.random.Generator) -> dict[str, float]:
        clean, test = dataset.split_train_test(rng)
        fit, noisy = train(clean, corrupt(clean, delta, rng)), corrupt(test, delta, rng)
        rescaling = SkipAutoencoder(Rescaling(labeled, delta).skip, fit.weights[:0], fit.activation)
        gain = compute_squared_error(fit, test, noisy) - compute_squared_error(
            rescaling, test, noisy
        )
        return {"gain": gain, "skip": fit.skip, "weight_norm": float(np.square(fit.matrix).sum())}

    fine, coarse = sweeps.build_noise_grids(settings, 0.05, 0.85)
    points = sweeps.run_sweep(settings, "Training", coarse, run_trial)
    x, measured = coarse if settings.quick else fine, {"training on images": points}
    theory = {name: solve_replica(mixture, 1, x) for name, mixture in mixtures.items()}
    panels = sweeps.build_panels(points, sweeps.NOISE_LABEL, x, theory, measured)
    gains = dict.fromkeys(theory, points["gain"])
    return sweeps.build_result(
        f"{title}: one tanh unit, n = d = {len(dataset.mean)}, λ = 0.1",
        panels,
        f"The best measured gain is {np.min(points['gain'].y):.2f}. Theory differs from the "
        f"measured gains by at most {sweeps.format_deviations(panels['gain'].theory, gains)}.",
    )


def run_one_digit(settings: ExperimentSettings) -> ExperimentResult:
    """Denoise one held-out 7 with each ablation, and measure their errors on the test sets."""
    full = TwoClassDataset.load("mnist", (1, 7))
    index = np.flatnonzero(full.labels == 7)[0]
    dataset = TwoClassDataset(
        np.delete(full.rows, index, 0), np.delete(full.labels, index), full.mean
    )
    digit, image_rows = full.rows[index], {}

    def run_trial(delta: float, rng: np.random.Generator) -> dict[str, float]:
        clean, test = dataset.split_train_test(rng)
        models = sweeps.fit_ablations(clean, corrupt(clean, delta, rng))
        images = {"clean": digit, "noisy": corrupt(digit, delta, rng)}
        images |= {name: model(images["noisy"]) for name, model in models.items()}
        image_rows[f"Δ = {delta}"] = {
            name: (_PIXEL_SCALE * (row + full.mean)).reshape(28, 28) for name, row in images.items()
        }
        noisy = corrupt(test, delta, rng)
        return {name: compute_squared_error(model, test, noisy) for name, model in models.items()}

    deltas = np.array(_DIGIT_DELTAS[1::2] if settings.quick else _DIGIT_DELTAS)
    points = sweeps.run_sweep(settings, "Training", deltas, run_trial)
    fine = deltas if settings.quick else np.geomspace(deltas[0], deltas[-1], 21)
    mixture = GaussianMixture.from_clusters(dataset.rows, seed=settings.seed)
    theory = {
        "rescaling": np.array([Rescaling(mixture, delta).mse for delta in fine]),
        "full model": solve_replica(mixture, 1, fine).mse,
        "bottleneck": solve_replica(mixture, 1, fine, skip="zero").mse,
        "PCA": pca_error(mixture, 1, fine),
    }
    panel = Panel(sweeps.NOISE_LABEL, "test error", sweeps.build_lines(fine, theory), points, "log")
    figures = {
        "": draw_image_grid(image_rows, (0, 255)),
        "errors": draw_theory_panels("MNIST 1 and 7: one unit, n = d = 784", [panel]),
    }
    errors = ", ".join(f"{name} {np.ravel(sweep.y)[0]:.2f}" for name, sweep in points.items())
    summary = f"Measured errors at Δ = {deltas[0]}: {errors}.\n{sweeps.describe_agreement(panel)}"
    return ExperimentResult({"error": panel}, figures, summary)
