"""Multistart optimization of one block of problems."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.inversion.forward_models.model import ForwardModel
from sunlayer.inversion.solvers.domains import UnitSphere
from sunlayer.inversion.solvers.solver import CONVERGED, DUPLICATE, Solutions, Solver
from sunlayer.sphere.checks import Array

# Tuned: the speed of float32 steps against the iterations wasted at their precision limit.
_MAX_APPROXIMATE_STEPS = 20
# Tuned: finding a minimum near -x against the cost of a descent. The objective at -x is evaluated
# unless the linearization predicts at least this relative excess over x, and a descent starts
# there if its ratio to the objective at x is below the maximum.
_MAX_PREDICTED_ANTIPODE_EXCESS, _MAX_ANTIPODE_RATIO = 1.0, 1.1
# Tuned: batch utilization against memory. Screened starts are used for networks, whose slowest
# problems would leave the last steps of each round nearly empty.
_SCREENED_ROUNDS_PER_BATCH = 8
# Tuned: skipping the restarts of exact fits against accepting a near miss; times the rounding.
_EXACT_FIT_FACTOR = 10
_MIN_SQUARED_NORM = 1e-12  # Limit: a shorter linear solution has no reliable direction.


@dataclass
class StartSampler:
    """Draws random initial points.

    With one candidate, each start is an independent draw. With more, each round has its own set of
    random points, and each problem takes the point with the lowest objective. A set is evaluated
    once and shared by all problems, so a result does not depend on the rest of the batch.
    """

    solver: Solver
    candidate_count: int
    rng: np.random.Generator
    _cache: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    def sample_starts(self, y: Array, round_index: int) -> Array:
        """Return one initial point for each row of the measurements `y`."""
        model, domain = self.solver.model, self.solver.domain
        if self.candidate_count == 1:
            return domain.sample_points(self.rng, len(y), model.latent_dim)
        if round_index not in self._cache:
            points = domain.sample_points(self.rng, self.candidate_count, model.latent_dim)
            self._cache[round_index] = points, model.predict(points)
        points, predictions = self._cache[round_index]
        center = np.nan_to_num(predictions[0], posinf=0, neginf=0)
        predictions = predictions - center
        distances = np.vecdot(predictions, predictions) - 2 * (y - center) @ predictions.T
        return points[np.nan_to_num(distances, nan=np.inf).argmin(axis=1)]


class ProblemBlock:
    """The problems whose measurements are `y`, of shape (problems, measurements)."""

    def __init__(self, solver: Solver, sampler: StartSampler, y: Array) -> None:
        self.solver, self.sampler, self.y = solver, sampler, y
        self._norms = np.sqrt(np.vecdot(y, y))

    def solve(self, start: str | Array, restarts: int, antipode: bool) -> Solutions:
        """Return the best of the descents from `start`, from random points and from reflections."""
        solver, model, y = self.solver, self.solver.model, self.y
        best = self._minimize(np.arange(len(y)), self._compute_start(start))

        def restart_from(rows: NDArray[Any], starts: Array) -> None:
            if len(rows):
                best.update_best(rows, self._minimize(rows, starts))

        round_count = 1 if self.sampler.candidate_count == 1 else _SCREENED_ROUNDS_PER_BATCH
        for first in range(1, restarts + 1, round_count):
            if not len(rows := self._find_inexact_rows(best)):
                break
            rounds = range(first, min(first + round_count, restarts + 1))
            starts = np.concatenate([self.sampler.sample_starts(y[rows], i) for i in rounds])
            repeated = np.tile(rows, len(rounds))
            result = self._minimize(repeated, starts, best[repeated] if model.is_smooth else None)
            for indices in np.arange(len(starts)).reshape(len(rounds), -1):
                best.update_best(rows, result[indices])
        if not antipode:
            return best
        if solver.linearization.is_ill_conditioned and isinstance(solver.domain, UnitSphere):
            # The constraint determines the magnitude of the weakest coordinate, but not its sign.
            rows = self._find_inexact_rows(best)
            restart_from(rows, solver.linearization.reflect_latents(best.latent[rows]))
        rows = np.arange(len(y))
        if model.is_unimodal:  # the linearization predicts the objective at -x well enough
            excess = 4 * np.vecdot(self._backprojection, best.latent)
            rows = rows[excess < _MAX_PREDICTED_ANTIPODE_EXCESS * best.objective]
        if len(rows):
            model = model.get_approximation(len(rows)) or model
            objective = model.compute_objective(-best.latent[rows], model.convert_array(y[rows]))
            rows = rows[objective < _MAX_ANTIPODE_RATIO * best.objective[rows]]
            restart_from(rows, -best.latent[rows])
        return best

    @cached_property
    def _backprojection(self) -> Array:
        return self.solver.linearization.backproject(self.y)

    def _compute_start(self, start: str | Array) -> Array:
        """Return the given, "linear" or "random" initial points, projected onto the domain."""
        solver, domain = self.solver, self.solver.domain
        if not isinstance(start, str):
            return domain.project(start.astype(float))
        x = np.zeros((len(self.y), solver.model.latent_dim))
        if start == "linear":
            x = solver.linearization.solve_least_squares(self._backprojection, domain.bounded)
        is_zero = ~(np.vecdot(x, x) > _MIN_SQUARED_NORM)  # "random", or no linear component
        x[is_zero] = self.sampler.sample_starts(self.y[is_zero], 0)
        return domain.project(x)

    def _minimize(self, rows: NDArray[Any], x: Array, known: Solutions | None = None) -> Solutions:
        """Run `Solver.minimize` on `rows` from `x`, first in lower precision if that is faster."""

        def run_solver(solver: Solver, subset: Any, start: Array) -> Solutions:
            targets = solver.model.convert_array(self.y[rows[subset]])
            rounding = self._estimate_rounding(solver.model)[rows[subset]]
            return solver.minimize(start, targets, rounding, known and known[subset])

        solver, steps = self.solver, min(self.solver.max_iterations // 2, _MAX_APPROXIMATE_STEPS)
        if not (model := steps and solver.model.get_approximation(len(rows))):
            return run_solver(solver, slice(None), x)
        # For a unimodal model, a low-precision solution is final if its rounding error is within
        # the tolerance. Other models converge too irregularly, and finish in full precision.
        unimodal = solver.model.is_unimodal
        coarse = replace(solver, model=model, max_iterations=steps, skip_last_evaluation=unimodal)
        result = run_solver(coarse, slice(None), x)
        is_final = (result.status == DUPLICATE) | (result.status == CONVERGED) & unimodal
        if (pending := ~is_final).any():
            fine = replace(solver, max_iterations=solver.max_iterations - steps)
            refined = run_solver(fine, pending, result.latent[pending])
            refined.iterations += result.iterations[pending]
            result[pending] = refined
        return result

    def _find_inexact_rows(self, solutions: Solutions) -> NDArray[Any]:
        """Return the indices of the problems whose residual exceeds the rounding error."""
        rounding = self._estimate_rounding(self.solver.model)
        return np.flatnonzero(solutions.objective > (_EXACT_FIT_FACTOR * rounding) ** 2)

    def _estimate_rounding(self, model: ForwardModel) -> Array:
        return 2 * model.epsilon * self._norms + model.absolute_error
