"""Approximate theory for a layer of any width, at a data scale where its units are nearly linear.

The full equations are limited to 16 units, and take seconds per point there. Linear units along
different principal components interact only through the skip, and through the matrix that they
form within their span, whose error has a closed form. So the skip is fixed at its optimum, and
each unit is solved separately, on its own component and those outside the span. The finite-sample
correction varies slowly with the unit index, so it is interpolated from a few solved units.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from sunlayer.mixture import GaussianMixture
from sunlayer.replica.curve import ReplicaCurve
from sunlayer.replica.noise import Rescaling
from sunlayer.replica.saddle_point.overlaps import Floats
from sunlayer.replica.solver import solve_replica

# Tuned: the solved units and their tolerance trade time against interpolation error.
_SOLVED_FRACTIONS = np.array([0, 0.3, 0.7, 1, 1.5])  # unit indices over the number of active units
_TOLERANCE = 0.02
_SKIP_ITERATIONS = 30  # Limit: active-set iterations for the skip at infinite sample size


class Prediction(NamedTuple):
    """Statistics of a trained layer, named as in `ReplicaCurve`. NaN where there is no solution."""

    mse: float
    objective: float
    weight_norm: float
    overlap: Floats  # (K,): |W mu_k|^2

    @classmethod
    def from_curve(cls, point: ReplicaCurve) -> "Prediction":
        """Extract the statistics of a curve with a single point."""
        return cls(point.mse, point.objective, point.weight_norm, np.square(point.m_k).sum(1))


@dataclass(frozen=True)
class WideLayerTheory:
    """A tanh layer on a mixture with diagonal covariances, ordered by decreasing variance."""

    mixture: GaussianMixture
    delta: float
    width: int
    skip: bool = True

    def predict(self, sample_count: float, regularization: float) -> Prediction:
        """Predict the result of training. Width 1 uses the full equations."""
        mixture, rescaling = self.mixture, Rescaling(self.mixture, self.delta)
        if self.width == 1:
            rule = "joint" if self.skip else "zero"
            point = self._solve(mixture, sample_count, regularization, rule, "tanh")
            return Prediction.from_curve(point)
        means = mixture.means**2
        signal = mixture.weights @ (mixture.variances + means)
        penalty = regularization * mixture.size / sample_count
        skip, limits = self._solve_population_limit(signal[: self.width], penalty)
        active_count, last = np.count_nonzero(limits[:, 2]), self.width - 1
        units = np.union1d((_SOLVED_FRACTIONS * active_count).clip(0, last).astype(int), last)
        solved = [self._solve_unit(signal, j, sample_count, regularization, skip) for j in units]
        finite = np.isfinite(solved).all(1)
        if not finite.any():
            return Prediction(np.nan, np.nan, np.nan, np.full(len(means), np.nan))
        corrections = (solved - limits[units])[finite].T
        interpolated = [np.interp(range(self.width), units[finite], row) for row in corrections]
        net, objective, norms = limits.T + interpolated
        subspace_error = self._compute_subspace_error(signal[:active_count]) / sample_count
        excess = rescaling.excess(skip)
        return Prediction(
            rescaling.mse + excess + net.sum() + subspace_error,
            objective.sum() + (excess - subspace_error) / 2,
            norms.sum(),
            means[:, : self.width] @ norms,
        )

    def _solve_population_limit(self, signal: Floats, penalty: float) -> tuple[float, Floats]:
        """Return the optimal skip, and each unit's net error, objective and norm, as n -> inf."""
        c, rescaling = sqrt(1 - self.delta), Rescaling(self.mixture, self.delta)
        power = c**2 * signal + self.delta
        best, skip = (c * signal - penalty / 2) / power, 0.0
        for _ in range(_SKIP_ITERATIONS if self.skip else 0):
            active = best > skip
            inactive_power = max(float(rescaling.noisy_power - power @ active), 1e-3 * self.delta)
            skip = float(rescaling.noisy_power * rescaling.skip - power * best @ active)
            skip = min(max(skip / inactive_power, 0.0), rescaling.skip)
        norm = (best - skip).clip(0)
        net = norm * (power * (norm + 2 * skip) - 2 * c * signal)
        return float(skip), np.column_stack([net, (net + penalty * norm) / 2, norm])

    def _compute_subspace_error(self, signal: Floats) -> float:
        """Return n times the error of fitting a symmetric matrix in this subspace to n samples."""
        power = (1 - self.delta) * signal + self.delta
        mse = self.delta * signal / power  # of the Wiener filter on each component
        return float((np.outer(power, mse) / np.add.outer(power, power)).sum() + mse.sum() / 2)

    def _solve_unit(
        self, signal: Floats, unit: int, sample_count: float, regularization: float, skip: float
    ) -> Floats:
        # The component is modelled as a mean. As a variance, the equations would treat it as a
        # narrow eigenvalue band, and assign the unit the band's upper edge.
        variances, mean = np.append(0, signal[self.width :]), np.zeros(len(signal) - self.width + 1)
        mean[0] = sqrt(signal[unit])
        if not mean[0]:
            return np.zeros(3)
        marginal = GaussianMixture([1], [mean], [variances])
        point = self._solve(marginal, sample_count, regularization, skip, "id")
        objective = point.objective - Rescaling(marginal, self.delta).excess(skip) / 2
        return np.array([point.net, objective, point.weight_norm])

    def _solve(
        self, mixture: GaussianMixture, count: float, penalty: float, skip: str | float, name: str
    ) -> ReplicaCurve:
        """Solve one unit with the activation ``name`` on ``count`` samples of a marginal."""
        alpha, penalty = count / mixture.size, penalty * self.mixture.size / mixture.size
        solve = partial(solve_replica, activation=name, skip=skip, tolerance=_TOLERANCE, starts=1)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return solve(mixture, alpha, self.delta, penalty)
