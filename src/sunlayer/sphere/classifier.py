"""Classify by the inner product of a stack's output with one learned template for each class."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunlayer.errors import InputError, check_number
from sunlayer.sphere.checks import Array, check_size, check_unit_vectors
from sunlayer.sphere.stack import Stack, check_stack

_MAX_BLOCK_ELEMENTS = 2**18  # Limit: kernel entries evaluated at a time, 2 MiB in float64
_MIN_RIDGE, _MAX_RIDGE = 1e-12, 1e12  # Limit: the kernel is at most 1, and float64 has 16 digits


class TemplateClassifier:
    """Predict the class i that maximises ``stack(x) @ template_i``.

    The templates are the ridge regression of the classes' indicators on the features. That takes
    only the kernel, so the stack may be too large to build. It fits up to 11,585 points.

    Parameters
    ----------
    stack : Stack
    regularization : float
        The penalty on the squared norm of the templates, added to the sum of squared errors.

    Attributes
    ----------
    classes_ : array of shape (C,)
    points_ : array of shape (N, n + 1)
    coefficients_ : array of shape (N, C)
        The weight of each training point's features in each template.
    """

    def __init__(self, stack: Stack, regularization: float = 1e-3) -> None:
        self.stack = stack
        self.regularization = regularization

    def fit(self, x: ArrayLike, labels: ArrayLike) -> Self:
        """Fit to unit vectors of shape (N, n + 1), and one label for each."""
        ridge = check_number(self.regularization, "regularization", _MIN_RIDGE, _MAX_RIDGE)
        points = check_unit_vectors(x, check_stack(self.stack).latent_dim)
        labels = np.asarray(labels)
        if labels.shape != points.shape[:1] or not labels.size:
            raise InputError(
                f"labels must hold one label for each of the {len(points)} points of x, and at "
                f"least one; got shape {labels.shape}."
            )
        check_size(len(points) ** 2, "The kernel matrix", "Use fewer training points.")
        self.points_, self.classes_ = points, np.unique(labels)
        gram = np.concatenate(list(self._iterate_kernel_blocks(points)))
        gram[np.diag_indices_from(gram)] += ridge
        self.coefficients_ = np.linalg.solve(gram, labels[:, None] == self.classes_)
        return self

    def decision_function(self, x: ArrayLike) -> Array:
        """Return each class's score, in an array of shape (len(x), C)."""
        self._check_fitted()
        blocks = self._iterate_kernel_blocks(check_unit_vectors(x, self.stack.latent_dim))
        return np.concatenate([block @ self.coefficients_ for block in blocks])

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """Return the class of the highest score for each row."""
        best = self.decision_function(x).argmax(axis=1)
        return self.classes_[best]

    def templates(self) -> Array:
        """Return the templates as rows. The stack must be small enough to build."""
        self._check_fitted()
        return self.coefficients_.T @ self.stack(self.points_)

    def _check_fitted(self) -> None:
        if not hasattr(self, "coefficients_"):
            raise InputError("TemplateClassifier is not fitted. Call fit(x, labels) first.")

    def _iterate_kernel_blocks(self, points: Array) -> Iterator[Array]:
        blocks = np.array_split(points, len(points) * len(self.points_) // _MAX_BLOCK_ELEMENTS + 1)
        return (self.stack.kernel(block @ self.points_.T) for block in blocks)
