"""Step rules for batched nonlinear least squares. Every array attribute has one row per problem.

Each rule has two methods:

- ``propose_step(point, gradient, normal, multiplier)`` takes the gradient projected onto the
  tangent space, the constraint's normal, and its Lagrange multiplier, which is the curvature that
  the sphere adds. It returns the step, and the factor by which rejected steps have scaled it.
- ``adapt_step_size(ratio)`` takes the gain ratio: the actual decrease over the predicted one.
"""

import numpy as np
from numpy.typing import NDArray

from sunlayer.inversion.forward_models.model import (
    ForwardModel,
    Iterate,
    Linearization,
    project_onto_tangent,
)
from sunlayer.sphere.checks import Array

# Cited: the usual trust-region thresholds are gain ratios of 1/4 and 3/4 (Nocedal and Wright,
# Numerical Optimization, algorithm 4.1). A ratio within this distance of 1 counts as accurate.
RATIO_TOLERANCE = 0.25
_TINY = 1e-200  # Limit: prevents division by zero.
# Tuned: recovery from rejected steps against oscillation of the step size.
_SHRINK_FACTOR, _GROWTH_FACTOR = 4, 2
# Tuned: Levenberg-Marquardt damping, relative to the mean diagonal of J^T J; robustness of the
# first steps against quadratic convergence of the last.
_INITIAL_DAMPING, _MIN_DAMPING, _DAMPING_DECAY = 1e-3, 1e-12, 10


class ConjugateGradient:
    """Preconditioned Polak-Ribière conjugate gradient, with the Gauss-Newton step length.

    The step length along p is -g.p / |J p|^2. The linearization replaces J in it until a gain
    ratio shows that to be inaccurate.
    """

    def __init__(self, model: ForwardModel, linearization: Linearization, count: int) -> None:
        self.model, self.linearization = model, linearization
        self.direction = self.gradient = np.zeros((count, model.latent_dim))
        self.squared_norm = np.full(count, np.inf)  # of the gradient, in the preconditioned metric
        self.step_scale, self.is_nonlinear = np.ones(count), np.zeros(count, dtype=bool)

    def propose_step(
        self, point: Iterate, gradient: Array, normal: Array, multiplier: Array
    ) -> tuple[Array, Array]:
        descent = -self.linearization.precondition(gradient, normal, np.maximum(multiplier, 0))
        squared_norm = -np.vecdot(descent, gradient)
        numerator = squared_norm + np.vecdot(descent, self.gradient)
        beta = np.maximum(numerator / (self.squared_norm + _TINY), 0)
        previous = self.direction - np.vecdot(normal, self.direction)[:, None] * normal
        beta[beta * np.vecdot(previous, gradient) > squared_norm / 2] = 0  # insufficient descent
        p = descent + beta[:, None] * previous
        self.direction, self.gradient, self.squared_norm = p, gradient, squared_norm

        curvature = (p @ self.linearization.eigenvectors) ** 2 @ self.linearization.eigenvalues
        if (rows := self.is_nonlinear).any():
            curvature[rows] = self.model.compute_gram(point[rows], p[rows, None])[:, 0, 0]
        curvature = np.maximum(curvature + multiplier * np.vecdot(p, p), curvature / 2)
        length = -np.vecdot(gradient, p) / (curvature + _TINY)
        return (self.step_scale * length)[:, None] * p, self.step_scale

    def adapt_step_size(self, ratio: Array) -> None:
        """Rescale steps by 1 / (2 - ratio), which is optimal for a quadratic objective."""
        is_inaccurate = ~self.is_nonlinear & (np.abs(ratio - 1) > RATIO_TOLERANCE)
        scale = self.step_scale / np.clip(2 - ratio, 1 / _GROWTH_FACTOR, _SHRINK_FACTOR)
        self.step_scale = np.where(is_inaccurate, 1, np.minimum(scale, _GROWTH_FACTOR))
        self.is_nonlinear |= is_inaccurate


class LevenbergMarquardt:
    """Damped Gauss-Newton steps, (J^T J + damping I) p = -J^T r (Marquardt, 1963)."""

    def __init__(self, model: ForwardModel, linearization: Linearization, count: int) -> None:
        self.model, self.damping = model, np.full(count, _INITIAL_DAMPING)

    def propose_step(
        self, point: Iterate, gradient: Array, normal: Array, multiplier: Array
    ) -> tuple[Array, Array]:
        count, d = gradient.shape
        matrix = self.model.compute_gram(point, np.broadcast_to(np.eye(d), (count, d, d)))
        diagonal = np.einsum("rii->ri", matrix)
        diagonal += (self.damping * diagonal.mean(axis=1) + np.maximum(multiplier, _TINY))[:, None]
        solution = np.linalg.solve(matrix, np.stack([-gradient, normal], axis=-1))
        step = project_onto_tangent(solution[..., 0], solution[..., 1], normal)
        return step, 1 / (1 + self.damping)

    def adapt_step_size(self, ratio: Array) -> None:
        """Decrease the damping after a high gain ratio, and increase it after a low one."""
        decreased = np.maximum(self.damping / _DAMPING_DECAY, _MIN_DAMPING)
        increased = np.maximum(_SHRINK_FACTOR * self.damping, _INITIAL_DAMPING)
        damping = np.where(ratio > 1 - RATIO_TOLERANCE, decreased, self.damping)
        self.damping = np.where(ratio < RATIO_TOLERANCE, increased, damping)


class Bfgs:
    """BFGS, with one dense inverse Hessian per problem, initialized from the linearization.

    A step costs one gradient. For a small `latent_dim` the matrices cost much less than a network.
    """

    def __init__(self, model: ForwardModel, linearization: Linearization, count: int) -> None:
        basis, self.step_scale = linearization.eigenvectors, np.ones(count)
        self.inverse_hessian = np.tile(basis / linearization.eigenvalues @ basis.T, (count, 1, 1))
        self.latent = self.gradient = np.full((count, model.latent_dim), np.nan)

    def propose_step(
        self, point: Iterate, gradient: Array, normal: Array, multiplier: Array
    ) -> tuple[Array, Array]:
        s = point.latent - self.latent
        self._update_inverse_hessian(s, point.gradient - self.gradient + multiplier[:, None] * s)
        self.latent, self.gradient = point.latent, point.gradient
        solution = self.inverse_hessian @ np.stack([-gradient, normal], axis=-1)
        step = project_onto_tangent(solution[..., 0], solution[..., 1], normal)
        return self.step_scale[:, None] * step, self.step_scale

    def _update_inverse_hessian(self, s: Array, y: Array) -> None:
        """Apply the rank-two update that satisfies the secant equation H y = s, where s.y > 0."""
        curvature = np.vecdot(s, y)
        is_positive = (curvature > _TINY)[:, None]
        u, y = np.where(is_positive, s / curvature[:, None], 0), np.where(is_positive, y, 0)
        hy = (self.inverse_hessian @ y[..., None])[..., 0]
        v = np.where(is_positive[:, 0], curvature + np.vecdot(y, hy), 0)[:, None] / 2 * u - hy
        self.inverse_hessian += np.stack([u, v], -1) @ np.stack([v, u], 1)

    def adapt_step_size(self, ratio: Array) -> None:
        """Shrink the step after a rejection, and grow it toward 1 after an acceptance."""
        increased = np.minimum(_GROWTH_FACTOR * self.step_scale, 1)
        self.step_scale = np.where(ratio < 0, self.step_scale / _SHRINK_FACTOR, increased)


STEP_RULES: dict[str, type[ConjugateGradient | Bfgs | LevenbergMarquardt]] = {
    "cg": ConjugateGradient,
    "bfgs": Bfgs,
    "lm": LevenbergMarquardt,
}


def select_rows(rule: object, rows: NDArray[np.bool_]) -> None:
    """Keep only `rows` of each array attribute of a step rule."""
    for name, value in vars(rule).items():
        if isinstance(value, np.ndarray):
            setattr(rule, name, value[rows])
