"""The interface between the solvers and ``operator(generator(x))``. Latents are NumPy arrays."""

from copy import copy
from dataclasses import dataclass
from math import prod
from typing import Any, Protocol, Self

import numpy as np

from sunlayer.errors import InputError
from sunlayer.sphere.checks import Array

# Tuned: accuracy of the norm-constrained initial point against its cost. A point whose squared
# norm is below the tolerance is close enough to be projected onto the domain.
_MAX_NEWTON_STEPS, _SQUARED_NORM_TOLERANCE = 4, 1.02
# Tuned: recovering the sign of a weakly determined coordinate against one more descent. This
# eigenvalue ratio is a singular value ratio of about 7.
_MAX_CONDITION_NUMBER = 50
# Limit: relative and absolute eigenvalue floors, which keep the preconditioner finite.
_MIN_RELATIVE_EIGENVALUE, _MIN_EIGENVALUE = 1e-12, 1e-100


class RowBatch:
    """Base of dataclasses whose fields have one row per problem, and are indexed together."""

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(values[rows] for values in vars(self).values()))

    def __setitem__(self, rows: Any, other: Self) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[rows] = values


@dataclass
class Iterate(RowBatch):
    """A batch of latents, with residual r = prediction - measurements and Jacobian J."""

    latent: Array
    objective: Array  # |r|^2
    gradient: Array  # J^T r, which is half the gradient of the objective
    jacobian_state: Any  # per-row values that the model needs for products with J


class Linearization:
    """The affine approximation ``offset + x @ matrix``, used to initialize and to precondition.

    Parameters
    ----------
    offset : array of shape (measurements,)
    matrix : array of shape (latent_dim, measurements)
    ridge : float
        The part of the mean diagonal of J^T J that ``matrix @ matrix.T`` does not account for.
    """

    def __init__(self, offset: Array, matrix: Array, ridge: float) -> None:
        self.offset, self.matrix = offset, matrix
        eigenvalues, self.eigenvectors = np.linalg.eigh(matrix @ matrix.T)
        ridge = max(ridge, _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1], _MIN_EIGENVALUE)
        self.eigenvalues = np.maximum(eigenvalues, 0) + ridge

    def backproject(self, measurements: Array) -> Array:
        """Return each b for which the objective is ``|x @ matrix|^2 - 2 b.x`` plus a constant."""
        return measurements @ self.matrix.T - self.matrix @ self.offset

    def solve_least_squares(self, backprojection: Array, bounded: bool) -> Array:
        """Solve the normal equations, subject to |x| <= 1 if `bounded`.

        The constrained case is the trust-region subproblem. Newton's method finds the Lagrange
        multiplier from 1 / |x| = 1, which is nearly linear in it (Moré and Sorensen, 1983).
        """
        rhs = backprojection @ self.eigenvectors
        multiplier = np.zeros((len(rhs), 1))
        for _ in range(_MAX_NEWTON_STEPS if bounded else 0):
            x = rhs / (self.eigenvalues + multiplier)
            squared_norm = np.vecdot(x, x)
            if (squared_norm < _SQUARED_NORM_TOLERANCE).all():
                break
            slope = np.vecdot(x, x / (self.eigenvalues + multiplier))
            multiplier[:, 0] += np.fmax((np.sqrt(squared_norm) - 1) * squared_norm / slope, 0)
        return rhs / (self.eigenvalues + multiplier) @ self.eigenvectors.T

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether the condition number of J^T J exceeds `_MAX_CONDITION_NUMBER`."""
        return bool(_MAX_CONDITION_NUMBER * self.eigenvalues[0] < self.eigenvalues[-1])

    def reflect_latents(self, x: Array) -> Array:
        """Apply the Householder reflection along the eigenvector of the smallest eigenvalue."""
        return x - 2 * np.outer(x @ self.eigenvectors[:, 0], self.eigenvectors[:, 0])

    def precondition(self, gradient: Array, normal: Array, shift: Array) -> Array:
        """Solve (J^T J + shift I) p = gradient for the mean J^T J, subject to normal.p = 0."""
        inverse = 1 / (self.eigenvalues + shift[:, None])
        g, n = gradient @ self.eigenvectors, normal @ self.eigenvectors
        return project_onto_tangent(inverse * g, inverse * n, n) @ self.eigenvectors.T


def project_onto_tangent(step: Array, direction: Array, normal: Array) -> Array:
    """Minimize p.M p / 2 - g.p subject to n.p = 0, given step = M^-1 g and direction = M^-1 n."""
    weight = np.vecdot(normal, direction)
    return step - (np.vecdot(normal, step) / (weight + (weight == 0)))[:, None] * direction


class ForwardModel(Protocol):
    """The map from latents to predicted measurements."""

    operator: Any  # in the form that the model applies
    latent_dim: int
    signal_shape: tuple[int, ...]
    measurement_shape: tuple[int, ...]
    dtype: Any  # of the returned signals and latents
    epsilon: float  # machine epsilon of the predictions
    is_smooth: bool  # the gradient is known to be continuous; otherwise minima can be very close
    absolute_error: float = 0.0  # norm of the rounding error that does not scale with the output
    block_elements: int = 2**17  # Tuned: per-call overhead against working memory.

    @property
    def is_unimodal(self) -> bool:
        """Whether spurious local minima are known to be rare enough that one start suffices."""
        return False

    def get_approximation(self, row_count: int) -> "ForwardModel | None":
        """Return a lower-precision model, if it is faster on a batch of `row_count` problems."""
        return None

    def convert_array(self, array: Array) -> Any:
        """Convert `array` to the model's array type and precision, as `targets` must be."""

    def evaluate(self, latent: Array, targets: Any) -> Iterate:
        """Return the objective and its gradient."""

    def compute_objective(self, latent: Array, targets: Any) -> Array:
        """Return the objective without the gradient."""

    def predict(self, latent: Array) -> Array:
        """Return the predicted measurements, flattened."""

    def compute_gram(self, point: Iterate, directions: Array) -> Array:
        """Return the Gram matrices (rows, k, k) of J p, for directions p (rows, k, latent_dim)."""

    def compute_result(self, latent: Array, targets: Any) -> tuple[Array, Array]:
        """Return the generator's output and the squared norm of the residual."""

    def linearize(self) -> Linearization:
        """Return an affine approximation that holds on average over the domain."""

    def _check_matrix(self, operator: Array) -> None:
        """Raise `InputError` unless `operator` is a matrix that can multiply a flattened signal."""
        if operator.ndim != 2 or operator.shape[1] != prod(self.signal_shape) or not len(operator):
            raise InputError(
                f"operator has shape {operator.shape}, but signals have shape {self.signal_shape}; "
                f"expected a matrix of shape (measurements, {prod(self.signal_shape)})."
            )


class PenalizedModel:
    """A `ForwardModel` with a Gaussian prior: adds ``weight * |x|^2`` to the objective.

    `compute_result` is delegated unchanged, so the reported objective excludes the penalty.
    """

    def __init__(self, model: ForwardModel, weight: float) -> None:
        self._model, self._weight = model, weight

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def get_approximation(self, row_count: int) -> None:
        return None

    def evaluate(self, latent: Array, targets: Any) -> Iterate:
        point = self._model.evaluate(latent, targets)
        point.objective += self._weight * np.vecdot(latent, latent)
        point.gradient += self._weight * latent
        return point

    def compute_objective(self, latent: Array, targets: Any) -> Array:
        penalty = self._weight * np.vecdot(latent, latent)
        return self._model.compute_objective(latent, targets) + penalty

    def compute_gram(self, point: Iterate, directions: Array) -> Array:
        penalty = self._weight * directions @ directions.mT
        return self._model.compute_gram(point, directions) + penalty

    def linearize(self) -> Linearization:
        linearization = copy(self._model.linearize())
        linearization.eigenvalues = linearization.eigenvalues + self._weight
        return linearization
