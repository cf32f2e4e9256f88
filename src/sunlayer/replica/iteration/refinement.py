"""Refine a solution on finer quadrature rules; the change in the gain estimates its accuracy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sunlayer.replica.iteration.fixed_point import Solution, find_fixed_point
from sunlayer.replica.saddle_point.equations import Equations
from sunlayer.replica.saddle_point.fields import integrate_net_error
from sunlayer.replica.saddle_point.quadrature import build_rule, count_levels
from sunlayer.replica.saddle_point.spectral_side import Resolvent
from sunlayer.replica.spectrum import CovarianceBlocks

_MAX_FIELD_ELEMENTS = 2**21  # Limit: elements of one field array, for levels above 1
# Tuned: the previous change over this factor bounds the error from below, because two rules can
# agree by chance. A smaller factor is more conservative, and needs more levels.
_ERROR_REDUCTION = 8
_MAX_JUMP_ERROR = 0.02  # Tuned: caps the relative error attributed to unresolved jumps
_MAX_CORRECTION = 0.2  # Tuned: relative to tr q; above it, the exact operator is used throughout
_MIN_FLOAT32_TOLERANCE = 1e-3  # Tuned: tighter tolerances compute the correction in float64


class RefinedSolution(NamedTuple):
    """A solution, its hidden layer's contribution to the test MSE, and the error estimate."""

    solution: Solution
    net: float
    accuracy: float


def refine_solution(solution: Solution, tolerance: float) -> RefinedSolution:
    """Refine until the accuracy is within a relative tolerance, or finer rules cannot help."""
    problem = solution.equations.problem
    refined = RefinedSolution(solution, _integrate_net(solution), np.inf)
    # Initial error estimate from the jump probability: all coarse rules may miss the same jumps.
    previous = min(solution.jump_probability / 2, _MAX_JUMP_ERROR) * solution.scale
    for level in range(1, count_levels(problem.width)):
        node_count = len(build_rule(problem.width, level).weights)
        element_count = len(problem.mixture.weights) * problem.width * node_count
        if np.isinf(solution.error) or (level > 1 and element_count > _MAX_FIELD_ELEMENTS):
            break
        equations = replace(solution.equations, level=level)
        # The error of a correction is a small fraction of the last change, so it may need updating.
        exact = equations.partition.exact
        if exact and (level == 1 or previous > 10 * tolerance * solution.scale):
            equations = _add_block_correction(equations, exact, solution.step.resolvent, tolerance)
        finer = find_fixed_point(equations, solution.step.state, tolerance, solution.accelerator)
        if finer is None or np.isinf(finer.error):
            break
        net = _integrate_net(finer)
        costs = [problem.rescaling.excess(each.step.skip) for each in (solution, finer)]
        change = abs(net + costs[1] - refined.net - costs[0])
        accuracy = max(change, previous / _ERROR_REDUCTION) + finer.error
        refined = RefinedSolution(finer, net, accuracy)
        threshold = tolerance * finer.scale
        if refined.accuracy <= threshold or finer.error > max(threshold, 2 * solution.error):
            break
        solution, previous = finer, change
    return refined


def _add_block_correction(
    equations: Equations, exact: CovarianceBlocks, resolvent: Resolvent, tolerance: float
) -> Equations:
    """Add the contribution of the covariance between blocks, at fixed conjugate parameters."""
    try:
        blocks = exact.float32 if tolerance >= _MIN_FLOAT32_TOLERANCE else exact
        full = Resolvent([blocks], resolvent.conjugates, resolvent.size)
        correction = full.overlaps.add(resolvent.overlaps, -1)
        if abs(correction.q[0].trace()) < _MAX_CORRECTION * resolvent.overlaps.q[0].trace():
            return replace(equations, correction=correction)
    except np.linalg.LinAlgError:
        pass  # the blocks omit an eigenvalue, so a perturbative correction does not apply
    partition = replace(equations.partition, bulk=(exact,), exact=None)
    return replace(equations, partition=partition, correction=None)


def _integrate_net(solution: Solution) -> float:
    problem, step = solution.equations.problem, solution.step
    weights, (q, _, m) = problem.mixture.weights, step.overlaps
    return integrate_net_error(weights, q, m, problem.delta, step.skip, problem.activation)
