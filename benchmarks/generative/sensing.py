"""Compressed sensing of held-out digits, against sparse recovery from 3x the measurements."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso

import sunlayer as sl
from benchmarks.generative.models import MNIST, fit_cached, format_goal, load_dataset, time_call
from sunlayer.assessment.classical import compute_mse
from sunlayer.inversion.operators import CompressedSensing

# Tuned: a low training sigma, and a test set and penalty grid that run in minutes.
IMAGE_COUNT, SIGMA, PENALTIES = 100, 0.1, (3e-4, 1e-4, 3e-5, 1e-5)


def generate_section() -> Iterator[str]:
    yield f"""## Compressed sensing

{IMAGE_COUNT} held-out digits, from noiseless Gaussian measurements. The GAN was fitted
at sigma {SIGMA}, and `sl.invert` runs with its defaults. Lasso works in the pixel basis, at the
best of {len(PENALTIES)} penalties on 10 other digits, and is clipped to 0..1.
The goal is no higher error than plain Lasso.

| method | measurements | mean squared error | median | seconds |
|---|---|---|---|---|"""
    data, model = load_dataset(MNIST), fit_cached(MNIST, "gan", SIGMA)[0]
    test, validation = data.test[:IMAGE_COUNT].astype(float), data.validation[:10].astype(float)
    gan_operator, sparse_operator = (
        CompressedSensing(test.shape[1:], count, seed=1) for count in (100, 300)
    )

    def tune_lasso(positive):
        run = partial(solve_lasso, sparse_operator, positive=positive)
        return partial(
            run, penalty=min(PENALTIES, key=lambda p: compute_mse(run(validation, p), validation))
        )

    solvers = [
        ("Lasso", 300, tune_lasso(False)),
        ("Lasso, non-negative", 300, tune_lasso(True)),
        (
            "basis pursuit within 0..1, solved exactly",
            300,
            partial(solve_basis_pursuit, sparse_operator),
        ),
        ("GAN", 100, lambda images: sl.invert(model, gan_operator(images), gan_operator).signal),
    ]
    errors = {}
    for name, count, solve in solvers:
        outputs, seconds = time_call(solve, test)
        errors[name] = image_errors = np.square(outputs - test).mean(axis=(1, 2))
        goal = (
            f", {format_goal(image_errors.mean() <= errors['Lasso'].mean())}"
            if name == "GAN"
            else ""
        )
        cells = f"{image_errors.mean():.4f}{goal} | {np.median(image_errors):.4f} | {seconds:.1f}"
        yield f"| {name} | {count} | {cells} |"
    yield ""


def solve_lasso(operator, images, penalty: float, positive: bool) -> np.ndarray:
    solver = Lasso(penalty, positive=positive, fit_intercept=False, max_iter=10_000, tol=1e-5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return (
            solver.fit(operator.matrix, operator(images).T).coef_.reshape(images.shape).clip(0, 1)
        )


def solve_basis_pursuit(operator, images) -> np.ndarray:
    cost, matrix = np.ones(images[0].size), operator.matrix
    outputs = [linprog(cost, A_eq=matrix, b_eq=y, bounds=(0, 1)).x for y in operator(images)]
    return np.reshape(outputs, images.shape)
