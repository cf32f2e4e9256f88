"""Denoising by projection onto the range of a GAN, against wavelets and total variation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sunlayer.assessment.classical import (
    WAVELET_FILTERS,
    Images,
    compute_mse,
    denoise_by_total_variation,
    tune_filter,
)
from sunlayer.datasets import labelled_images, local_folder
from sunlayer.experiments import ExperimentResult, ExperimentSettings, format_rows
from sunlayer.model.settings import Settings
from sunlayer.plotting.grid import draw_image_strips
from sunlayer.plotting.panels import LineChart, draw_panels
from sunlayer.workflow.estimator import Denoiser
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.pipeline import run_fitting

# Tuned: sampling error against training data. Without MNIST's training set, only the first count
# of its test digits is held out. The second count of the held-out images tunes the baselines.
_HOLDOUT_COUNT, _VALIDATION_COUNT = 1000, 100
# Tuned: from mild noise to noise above the pixel range; the GAN is trained at the middle level.
_SIGMAS, _TRAINING_SIGMA, _PLOTTED_SIGMA = (0.25, 0.5, 0.75, 1.0, 1.5), 0.75, 0.5
_FILTERS: dict[str, list[Any]] = {
    "wavelets": WAVELET_FILTERS,
    "total variation": [denoise_by_total_variation],
}


class DataSplit(NamedTuple):
    """Three disjoint sets of images, and a description of the training set."""

    train: Images
    validation: Images  # for the hyperparameters of the baselines
    test: Images
    source: str


def load_split(name: str) -> DataSplit:
    """Load and split "mnist" or "fashion-mnist", with values from 0 to 1."""
    rng = np.random.default_rng(0)

    def load_images(dataset: str) -> Images:
        return rng.permutation(labelled_images(dataset)[0]) / np.float32(255)

    if name == "fashion-mnist":
        train, holdout, source = load_images(name), load_images(f"{name}-test"), "training images"
    elif local_folder("mnist-train"):
        train, holdout, source = load_images("mnist-train"), load_images(name), "training digits"
    else:
        holdout, train = np.split(load_images(name), [_HOLDOUT_COUNT])
        source = "of the test digits"
    validation, test = np.split(holdout, [_VALIDATION_COUNT])
    return DataSplit(train, validation, test, f"{len(train):,} {source}")


def fit_gan(examples: Images, sigma: float, settings: ExperimentSettings) -> Denoiser:
    """Fit the ``gan`` method with ``protect=False``, so that every output is in its range."""
    effort = "quick" if settings.quick else "standard"
    options = Settings(sigma=sigma, method="gan", effort=effort, protect=False, seed=settings.seed)
    inputs = JobInputs(None, Collection.from_data(examples, "examples", "SYX"))
    return run_fitting(inputs, options, settings.track).model


def run_mnist_gan(settings: ExperimentSettings) -> ExperimentResult:
    """Compare the denoisers on MNIST, as the paper does."""
    return compare_denoisers(load_split("mnist"), "MNIST", settings)


def run_fashion_gan(settings: ExperimentSettings) -> ExperimentResult:
    """Compare the denoisers on Fashion-MNIST."""
    return compare_denoisers(load_split("fashion-mnist"), "Fashion-MNIST", settings)


def compare_denoisers(data: DataSplit, name: str, settings: ExperimentSettings) -> ExperimentResult:
    """Train one GAN, and denoise test images at each sigma. The filters are tuned per sigma."""
    model = fit_gan(data.train, _TRAINING_SIGMA, settings).model_
    # Tuned: sampling error against time.
    validation = data.validation[: 8 if settings.quick else 24]
    test = data.test[: 100 if settings.quick else 500]
    rng, figures = np.random.default_rng(settings.seed), {}
    errors: dict[str, list[float]] = {}
    for index in settings.track(range(len(_SIGMAS)), "Noise levels"):
        sigma = _SIGMAS[index]
        inputs, noisy = (x + sigma * rng.standard_normal(x.shape) for x in (validation, test))
        outputs = {
            key: tune_filter(f, inputs, validation, sigma)(noisy) for key, f in _FILTERS.items()
        }
        outputs["generative"] = replace(model, sigma=sigma).apply(noisy[:, None]).samples[:, 0]
        for key, images in outputs.items():
            errors.setdefault(key, []).append(compute_mse(images, test))
        if sigma == _PLOTTED_SIGMA:
            rows = {"clean": test, "noisy": noisy, **outputs}
            figures[""] = draw_image_strips(rows, (0, 1), f"{name} at sigma {sigma:g}", 12)

    psnr = {key: -10 * np.log10(values) for key, values in errors.items()}
    protocol = f"measured on {len(test)} images; the GAN was trained on {data.source}"
    metrics: dict[str, Any] = {"Mean squared error": errors, "PSNR, dB": psnr}
    charts = [LineChart(title, "sigma", _SIGMAS, curves) for title, curves in metrics.items()]
    figures["errors"] = draw_panels([charts], f"{name}, {protocol}", (5, 3.8))
    table = format_rows({"sigma": _SIGMAS, **errors}, 16, "8.4f")
    numbers = {"sigma": _SIGMAS, "mse": errors, "psnr": psnr, "images": len(test)}
    summary = f"Mean squared error, {protocol}:\n{table}"
    return ExperimentResult({**numbers, "trained_on": data.source}, figures, summary)
