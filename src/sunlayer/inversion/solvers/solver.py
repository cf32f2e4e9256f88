"""Batched local minimization. Each problem leaves the batch when it terminates."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sunlayer.inversion.forward_models.model import ForwardModel, Iterate, Linearization, RowBatch
from sunlayer.inversion.solvers.domains import Domain
from sunlayer.inversion.solvers.steps import RATIO_TOLERANCE, STEP_RULES, select_rows
from sunlayer.sphere.checks import Array

STATUSES = ("converged", "stalled", "iteration limit", "not finite")
# DUPLICATE is internal: the descent was stopped because it was approaching a known minimum.
DUPLICATE, CONVERGED, STALLED, ITERATION_LIMIT, NOT_FINITE = range(-1, 4)

# Tuned: saving the last evaluation against stopping above the tolerance.
_SAFETY_FACTOR = 4
# Tuned: a problem has converged, not stalled, if its unscaled step would be within this factor
# of the stopping threshold.
_CONVERGENCE_FACTOR = 10
# Tuned: stopping duplicate descents early against missing a distinct minimum nearby. The radius
# is relative to the norm of the known minimum.
_BASIN_RADIUS, _QUADRATIC_TOLERANCE = 0.3, 0.25


@dataclass
class Solutions(RowBatch):
    """The best known solution of each problem in a batch."""

    latent: Array
    objective: Array
    status: NDArray[Any]
    iterations: NDArray[Any]

    @classmethod
    def allocate(cls, count: int, latent_dim: int) -> Self:
        """Return uninitialized solutions for `count` problems."""
        return cls(np.empty((count, latent_dim)), np.empty(count), *np.empty((2, count), int))

    def is_in_basin(self, point: Iterate, gradient: Array) -> NDArray[Any]:
        """Whether each point is near its row's minimum, with a quadratic objective in between."""
        offset, excess = point.latent - self.latent, point.objective - self.objective
        is_near = np.vecdot(offset, offset) < _BASIN_RADIUS**2 * np.vecdot(self.latent, self.latent)
        is_quadratic = np.abs(np.vecdot(gradient, offset) - excess) < _QUADRATIC_TOLERANCE * excess
        return is_near & is_quadratic & (self.status == CONVERGED)

    def update_best(self, rows: NDArray[Any], other: Self) -> None:
        """Replace `rows` where `other` has a lower objective, and add its iteration counts."""
        iterations = self.iterations[rows] + other.iterations
        is_better = other.objective < self.objective[rows]
        self[rows[is_better]] = other[is_better]
        self.iterations[rows] = iterations


@dataclass(frozen=True)
class Solver:
    """A step rule and its stopping criterion, for one model and domain."""

    model: ForwardModel
    linearization: Linearization
    domain: Domain
    method: str
    tolerance: float
    max_iterations: int
    skip_last_evaluation: bool = False  # accept a step unevaluated if it is predicted to converge

    def minimize(
        self, start: Array, targets: Any, rounding: Array, known: Solutions | None = None
    ) -> Solutions:
        """Find a local minimum from each row of `start`.

        `rounding` is the norm of the rounding error of each residual. A descent that enters the
        basin of its row of `known` stops with the status `DUPLICATE`.
        """
        model, domain, count = self.model, self.domain, len(start)
        result = Solutions.allocate(count, model.latent_dim)
        point, rows = model.evaluate(start.copy(), targets), np.arange(count)
        rule = STEP_RULES[self.method](model, self.linearization, count)
        point.objective[~np.isfinite(point.objective + point.gradient.sum(axis=1))] = np.inf
        rounding = rounding + model.epsilon**2 * np.sqrt(point.objective)  # for a target of 0
        previous = np.zeros(count)  # the last predicted decrease, if it was accurate

        for iteration in range(self.max_iterations + 1):
            normal = domain.compute_normal(point)
            multiplier = -np.vecdot(normal, point.gradient)
            gradient = point.gradient + multiplier[:, None] * normal
            step, step_scale = rule.propose_step(point, gradient, normal, multiplier)
            predicted = -np.vecdot(gradient, step)  # decrease of the objective

            threshold = self.tolerance * point.objective + rounding * np.sqrt(point.objective)
            active = predicted > threshold
            if self.skip_last_evaluation:
                # Extrapolate the linear convergence to the decrease that remains after this step.
                rate = np.fmin(_SAFETY_FACTOR * predicted / previous, 1)
                remaining = predicted * rate + (_SAFETY_FACTOR * rounding) ** 2
                converged = remaining < self.tolerance * point.objective
                converged &= np.isfinite(point.objective)
                converged &= domain.compute_step_fraction(point.latent, step) >= 1
                active &= ~converged
            is_duplicate = known is not None and known[rows].is_in_basin(point, gradient)
            done = ~active | is_duplicate | (iteration == self.max_iterations)
            if done.any():
                result.latent[rows], result.objective[rows] = point.latent, point.objective
                if self.skip_last_evaluation:
                    final = domain.project((point.latent + step)[converged])
                    result.latent[rows[converged]] = final
                else:
                    converged = predicted <= _CONVERGENCE_FACTOR * step_scale * threshold
                status = np.where(active, ITERATION_LIMIT, np.where(converged, CONVERGED, STALLED))
                status = np.where(is_duplicate, DUPLICATE, status)
                result.status[rows] = np.where(np.isinf(point.objective), NOT_FINITE, status)
                result.iterations[rows] = iteration
                if done.all():
                    break
                select_rows(rule, active := ~done)
                point, targets, rows = point[active], targets[active], rows[active]
                step, predicted, rounding = step[active], predicted[active], rounding[active]

            fraction = domain.compute_step_fraction(point.latent, step)
            trial = model.evaluate(domain.project(point.latent + (fraction * step.T).T), targets)
            decrease = point.objective - trial.objective
            rejected = ~(decrease > 0) | ~np.isfinite(trial.gradient.sum(axis=1))
            if rejected.any():
                trial[rejected] = point[rejected]
            ratio = decrease / (predicted * fraction * (2 - fraction))
            rule.adapt_step_size(np.where(rejected, np.fmin(ratio, 0) - 1, ratio))
            point, previous = trial, np.where(np.abs(ratio - 1) < RATIO_TOLERANCE, predicted, 0)
        return result
