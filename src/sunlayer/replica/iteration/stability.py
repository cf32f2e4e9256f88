"""Local stability of the replica-symmetric solution: the replicon condition."""

from math import sqrt

import numpy as np

from sunlayer.replica.problem import Problem
from sunlayer.replica.saddle_point.equations import IterationStep
from sunlayer.replica.saddle_point.overlaps import Floats

# Tuned: the replicon eigenvalue is only compared with 1, so these favour speed over accuracy.
_MAX_SOBOL_NODES = 512
_MAX_POWER_ITERATIONS, _EIGENVALUE_RTOL = 40, 1e-3


def compute_replicon(problem: Problem, step: IterationStep) -> float:
    """Return the replicon eigenvalue by power iteration (de Almeida and Thouless, 1978).

    It is the growth factor per iteration of a small difference between two replicas. The
    replica-symmetric solution is locally stable if it is below 1.
    """
    width, delta = problem.width, problem.delta
    counts = problem.alpha * problem.mixture.weights[:, None, None]
    squares = np.array([_average_responses(problem, step, k) for k in range(len(counts))])
    signal, cross, noise = counts * squares.swapaxes(0, 1)

    difference, radius = step.overlaps.V, 0.0
    for _ in range(_MAX_POWER_ITERATIONS):
        flat = difference.reshape(-1, width**2, 1) / np.linalg.norm(difference)
        source = delta * (cross.mT @ flat[1:] + delta * noise @ flat[0]).sum(0, keepdims=True)
        sources = np.concatenate([source, signal @ flat[1:] + delta * cross @ flat[0]])
        difference = step.resolvent.propagate_fluctuations(sources.reshape(-1, width, width))
        previous, radius = radius, float(np.linalg.norm(difference))
        if abs(radius - previous) <= _EIGENVALUE_RTOL * radius:
            break
    return radius


def _average_responses(problem: Problem, step: IterationStep, cluster: int) -> list[Floats]:
    """Return the maps ``X -> E[J X J']`` for J = Jyy, Jye and Jee, each of shape (p p, p p)."""
    proximal, activation, width = step.averages.proximal, problem.activation, problem.width
    nodes = slice(_MAX_SOBOL_NODES if width > 2 else None)
    h, s, _, u = (part[cluster, :, nodes].T for part in step.averages.minimizer)
    weights = proximal.rule.weights[nodes] / proximal.rule.weights[nodes].sum()
    precision, curvature = proximal.precision[cluster], proximal.curvature[cluster]
    slope, identity = activation.derivative(h)[..., None], np.eye(width)

    rows = curvature[::2] + slope * curvature[1::2]
    hessian = rows[..., ::2] + rows[..., 1::2] * slope.mT
    diagonal = activation.second_derivative(h) * (s @ proximal.gram - u)
    for point in activation.breakpoints:  # h at a breakpoint has zero response
        diagonal += 1e9 * precision.max() * (np.abs(h - point) < 1e-10 * np.abs(h).max())
    inverse = np.linalg.inv(hessian + diagonal[..., None] * identity)

    c = sqrt(1 - problem.delta)
    to_noise = rows[..., ::2] - step.skip * slope * identity
    to_signal = c * to_noise + slope * identity
    responses = (
        to_signal.mT @ inverse @ to_signal - c**2 * precision,
        to_signal.mT @ inverse @ to_noise - c * precision,
        to_noise.mT @ inverse @ to_noise - precision,
    )
    flat = [response.reshape(len(h), -1) for response in responses]
    squares = [(response.T * weights @ response).reshape([width] * 4) for response in flat]
    return [square.transpose(0, 2, 1, 3).reshape(width**2, -1) for square in squares]
