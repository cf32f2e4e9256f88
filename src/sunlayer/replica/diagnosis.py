"""Detect poor local minima by comparing training with the theory, and restart from them."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.activations import Activation
from sunlayer.replica.autoencoder import TrainedAutoencoder
from sunlayer.replica.checks import check_samples
from sunlayer.replica.noise import Rescaling
from sunlayer.replica.saddle_point.overlaps import Floats
from sunlayer.replica.solver import solve_replica
from sunlayer.replica.surrogate import SurrogateMixture
from sunlayer.replica.training import train_skip_autoencoder
from sunlayer.replica.wide_layer import Prediction

# Tuned: these thresholds trade needless restarts against undetected local minima.
_OBJECTIVE_RTOL = 0.05  # in addition to the sampling error 2 / sqrt(n)
_MAX_NORM_RATIO = 1.6
_COSINE_ATOL = 0.25
_MIN_WEIGHT_NORM = 0.05  # smaller squared norms are indistinguishable from zero
_MAX_RESTARTS = 2
_RISK_RTOL = 0.01  # relative to the risk reduction; closer runs have found the same minimum
_SOLVER_TOLERANCE = 0.01  # Tuned: well below the thresholds above, and fast


class Figures(NamedTuple):
    """Summary statistics of a trained layer, invariant to the order and signs of its units.

    Attributes
    ----------
    objective : float
        The risk per sample, minus that with no hidden layer. Lower is better.
    weight_norm : float
        ``|W|^2``.
    cosines : ndarray of shape (K,)
        ``|W mu| / (|W| |mu|)`` for the mean of each cluster.
    """

    objective: float
    weight_norm: float
    cosines: Floats

    @classmethod
    def from_overlap(
        cls, objective: float, weight_norm: float, overlap: Floats, means: Floats
    ) -> Self:
        """Take ``overlap`` as ``|W mu|^2`` for each row of ``means``."""
        norms = weight_norm * np.square(means).sum(1)
        ratios = np.divide(overlap, norms, out=np.zeros_like(norms), where=norms > 0)
        return cls(float(objective), float(weight_norm), np.sqrt(ratios.clip(0, 1)))


@dataclass(frozen=True)
class Expectation:
    """The predicted statistics for one training problem."""

    statistics: Figures
    means: Floats  # (K, d): of the clusters, in the coordinates of the samples

    @classmethod
    def from_prediction(
        cls, theory: Prediction, surrogate: SurrogateMixture, delta: float, skip: bool
    ) -> Self:
        """Convert a prediction on a surrogate mixture, relative to a network with no units."""
        mixture = surrogate.mixture
        baseline = 0.0 if skip else Rescaling(mixture, delta).excess(0) / 2
        parts = theory.objective - baseline, theory.weight_norm, theory.overlap, mixture.means
        return cls(Figures.from_overlap(*parts), surrogate.means)

    def find_disagreements(self, measured: Figures, sample_count: int) -> tuple[str, ...]:
        """Return the names of the statistics that deviate from the theory beyond tolerance."""
        objective, norm, cosines = self.statistics
        low, high = sorted([measured.weight_norm, norm])
        tolerance = (_OBJECTIVE_RTOL + 2 / sample_count**0.5) * abs(objective)
        cosine_error = abs(measured.cosines - cosines).max()
        tests = {
            "objective": norm > _MIN_WEIGHT_NORM and measured.objective > objective + tolerance,
            "weight norm": high > _MAX_NORM_RATIO * low + _MIN_WEIGHT_NORM,
            "cosines": low > _MIN_WEIGHT_NORM and cosine_error > _COSINE_ATOL,
        }
        return tuple(name for name, failed in tests.items() if failed)


@dataclass(frozen=True)
class CheckedTraining:
    """The best of one or more training runs, with its measured and predicted statistics.

    Attributes
    ----------
    fit : TrainedAutoencoder
    measured, predicted : Figures
    restarts : int
        The number of restarts caused by disagreement with the theory.
    disagreements : tuple of str
        The statistics that still disagree. Other initialisations then did no better, and a Gaussian
        mixture is probably a poor model of the data.
    """

    fit: TrainedAutoencoder
    measured: Figures
    predicted: Figures
    restarts: int
    disagreements: tuple[str, ...]


def train_checked(
    clean: ArrayLike,
    noisy: ArrayLike,
    delta: float,
    regularization: float = 0.1,
    *,
    width: int = 1,
    activation: str | Activation = "tanh",
    skip: str = "joint",
    start: ArrayLike | None = None,
    expected: Expectation | None = None,
    max_steps: int = 3000,
    seed: int = 0,
) -> CheckedTraining:
    """Run `train_skip_autoencoder` from one start; restart if it disagrees with the theory.

    Parameters
    ----------
    clean, noisy : array of shape (n, d)
    delta : float
        The level of the noise in ``noisy``.
    regularization, width, activation, skip, start, max_steps, seed
        As for `train_skip_autoencoder`.
    expected : Expectation, optional
        By default the theory is solved on a mixture fitted to ``clean``, for up to 16 units.

    Returns
    -------
    CheckedTraining
    """
    clean, noisy = check_samples(clean, "clean"), check_samples(noisy, "noisy")
    baseline = train_skip_autoencoder(clean, noisy, width=0, skip=skip).risk
    options: dict[str, Any] = {"width": width, "activation": activation, "skip": skip}
    if expected is None:
        surrogate, alpha = SurrogateMixture.from_samples(clean, seed), len(clean) / clean.shape[1]
        problem = surrogate.mixture, alpha, delta, regularization
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            point = solve_replica(*problem, tolerance=_SOLVER_TOLERANCE, **options)
        expected = Expectation.from_prediction(
            Prediction.from_curve(point), surrogate, delta, skip == "joint"
        )

    train = partial(train_skip_autoencoder, clean, noisy, regularization, max_steps=max_steps)
    fits = [train(start=start, starts=1, seed=seed, **options)]
    while True:
        fit, restarts = min(fits, key=lambda run: run.risk), len(fits) - 1
        overlap = np.square(expected.means @ fit.matrix.T).sum(1)
        objective, norm = (fit.risk - baseline) / len(clean), np.square(fit.matrix).sum()
        measured = Figures.from_overlap(objective, norm, overlap, expected.means)
        disagreements = expected.find_disagreements(measured, len(clean))
        # Two runs with the same risk are taken to have found the minimum, regardless of the theory.
        threshold = _RISK_RTOL * (baseline - fit.risk)
        reproduced = restarts > 0 and abs(fits[-1].risk - fits[-2].risk) < threshold
        if not disagreements or reproduced or restarts == _MAX_RESTARTS:
            return CheckedTraining(fit, measured, expected.statistics, restarts, disagreements)
        fits.append(train(seed=seed + len(fits), **options))
