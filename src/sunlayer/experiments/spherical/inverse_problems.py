"""Recovery of held-out digits against the number of measurements, for each inverse problem."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV

from sunlayer.assessment.classical import Images, compute_mse
from sunlayer.experiments import ExperimentResult, ExperimentSettings, format_rows
from sunlayer.experiments.spherical.gan import DataSplit, fit_gan, load_split
from sunlayer.inversion import align, invert, operators
from sunlayer.plotting.grid import draw_image_strips
from sunlayer.plotting.panels import LineChart, draw_panels
from sunlayer.workflow.estimator import Denoiser

Operator = Callable[[Any], Any]
Recovery = tuple[int, Images, Images]
"""The number of measurements, the GAN's estimates, and the baseline's estimates."""

# Tuned: nearly noiseless measurements (relative to their standard deviation), and a GAN trained
# at a low sigma so that it keeps the detail that they determine.
_RELATIVE_NOISE, _TRAINING_SIGMA = 0.02, 0.1
# Tuned: noise of twice the pixel range, so that the shift of a single copy is uncertain.
_ALIGNMENT_SIGMA, _COPY_COUNTS = 2.0, (10, 30, 100, 300, 1000)
_MAX_REGRESSION_SAMPLES = 5000  # Tuned: the accuracy of the linear baseline against time.


def run_inverse_problems(settings: ExperimentSettings) -> ExperimentResult:
    """Solve the inverse problems on MNIST."""
    return solve_problems(load_split("mnist"), settings)


def solve_problems(data: DataSplit, settings: ExperimentSettings) -> ExperimentResult:
    """Solve each problem with one GAN, and by ridge regression from the same measurements."""
    model = fit_gan(data.train, _TRAINING_SIGMA, settings)
    rng, train = np.random.default_rng(settings.seed), data.train[:_MAX_REGRESSION_SAMPLES]
    test_count, alignment_count = (20, 2) if settings.quick else (100, 8)  # Tuned: error, time.
    test, results, strips = data.test[:test_count], {}, {"clean": data.test[:test_count]}
    problems = list(_build_problems(test.shape[1:], rng).items())
    for index in settings.track(range(len(problems)), "Inverse problems"):
        name, variants = problems[index]
        results[name] = [_recover_images(model, op, train, test, rng) for op in variants]
        count, estimates, _ = results[name][(len(variants) - 1) // 2]
        strips[f"{name}, {count}"] = estimates
    aligned = [_align_images(model, test[:alignment_count], n, rng) for n in _COPY_COUNTS]

    protocol = f"measured on {len(test)} digits ({len(aligned[0][1])} for alignment)"
    charts, numbers, lines = [], {}, [f"Mean squared error, {protocol}:"]
    for name, rows in {**results, "multi-reference alignment": aligned}.items():
        unit, baseline = ("copies", "no prior") if rows is aligned else ("measurements", "linear")
        counts, *outputs = map(list, zip(*rows, strict=True))
        methods = zip(("generative", baseline), outputs, strict=True)
        errors = {method: [compute_mse(x, test) for x in batches] for method, batches in methods}
        numbers[name] = {unit: counts, **errors}
        charts.append(LineChart(name, unit, counts, errors, log_scale=True))
        lines += [name, format_rows({unit: counts}, 13, "9"), format_rows(errors, 13, "9.4f")]
    figures = {
        "": draw_panels([charts[:4], charts[4:]], f"Mean squared error, {protocol}", (3.6, 3.2)),
        "digits": draw_image_strips(strips, (0, 1), "By problem and number of measurements", 12),
    }
    return ExperimentResult(numbers, figures, "\n".join(lines))


def _build_problems(shape: tuple[int, ...], rng: np.random.Generator) -> dict[str, list[Any]]:
    """Return each problem's operators, in order of increasing measurement count."""
    size, seed = int(np.prod(shape)), int(rng.integers(2**32))
    counts = [max(1, size // divisor) for divisor in (64, 32, 16, 8, 4, 2)]
    ranks = rng.permutation(size).reshape(shape)
    sensing = [operators.CompressedSensing(shape, count, seed=seed) for count in counts]
    masks = [operators.Inpainting(ranks < count) for count in counts]
    blur = operators.Blur.gaussian(shape, shape[0] / 14)
    return {
        "compressed sensing": sensing,
        "inpainting": masks,
        "super-resolution": [operators.Downsampling(shape, factor) for factor in (10, 7, 4, 3, 2)],
        "deblurring": [lambda signals, mask=mask: mask(blur(signals)) for mask in masks],
        "tomography": [operators.Tomography(shape, angles) for angles in (1, 2, 3, 5, 10)],
        "phase retrieval": [operators.PhaseRetrieval(operator) for operator in sensing],
    }


def _recover_images(
    model: Denoiser, operator: Operator, train: Images, test: Images, rng: np.random.Generator
) -> Recovery:
    y_train, y_test = (operator(images).reshape(len(images), -1) for images in (train, test))
    sigma = _RELATIVE_NOISE * float(y_train.std())
    y_train, y_test = (y + sigma * rng.standard_normal(y.shape) for y in (y_train, y_test))
    ridge = RidgeCV(sigma**2 * np.logspace(0, 6, 4)).fit(y_train, train.reshape(len(train), -1))
    estimates = invert(model, y_test, operator, sigma=sigma).signal
    return y_test.shape[1], estimates, ridge.predict(y_test).reshape(test.shape)


def _align_images(model: Denoiser, test: Images, count: int, rng: np.random.Generator) -> Recovery:
    pairs = []
    for image in test:
        shifts = rng.integers(image.shape, size=(count, 2))
        copies = np.stack([np.roll(image, shift, (0, 1)) for shift in shifts])
        copies = copies + _ALIGNMENT_SIGMA * rng.standard_normal(copies.shape)
        result = align(model, copies, _ALIGNMENT_SIGMA, max_iterations=30)
        pairs.append([_register_image(x, image) for x in (result.signal, result.without_prior)])
    estimates, baseline = np.swapaxes(pairs, 0, 1)
    return count, estimates, baseline


def _register_image(estimate: Images, truth: Images) -> Images:
    """Return the cyclic shift of `estimate` that maximizes its correlation with `truth`."""
    correlation = np.fft.ifft2(np.fft.fft2(truth) * np.fft.fft2(estimate).conj()).real
    return np.roll(estimate, np.unravel_index(correlation.argmax(), truth.shape), (0, 1))
