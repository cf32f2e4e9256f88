"""Rules that integrate polynomials on the sphere exactly, and the tight frames that they give."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import roots_gegenbauer

from sunlayer.errors import InputError, check_integer
from sunlayer.sphere.checks import MAX_DEGREE, Array, check_n, check_size
from sunlayer.sphere.harmonics import harmonic_basis, iterate_zonal


@dataclass(frozen=True)
class Rule:
    """Points and weights that give the mean over the sphere of polynomials up to some degree.

    Attributes
    ----------
    points : array of shape (N, n + 1)
    weights : array of shape (N,)
        They sum to 1. If they are equal, the rule is a spherical design.
    strength : int
        The highest degree for which the rule is exact.
    """

    points: Array = field(repr=False)
    weights: Array = field(repr=False)
    strength: int

    @property
    def n(self) -> int:
        """The dimension of the sphere."""
        return self.points.shape[1] - 1

    def defects(self, degree: int) -> Array:
        """Return the sum of w_i w_j P_k(z_i.z_j) for k = 1..degree: 0 where the rule is exact."""
        check_size(len(self.points) ** 2, "The Gram matrix", "Use a smaller rule.")
        degree = check_integer(degree, "degree", 1)
        values = iterate_zonal(self.n, degree, self.points @ self.points.T)
        return np.array([self.weights @ p @ self.weights for p in values])[1:]

    def scales(self, degree: int) -> Array:
        """Return the square roots of the weights, which embed polynomials isometrically.

        The rule must have non-negative weights and a strength of at least ``2 * degree``.
        """
        if self.strength < 2 * degree or (self.weights < 0).any():
            raise InputError(
                f"degree={degree} needs a rule of strength {2 * degree} with no negative weight; "
                f"got strength {self.strength} and minimum weight {self.weights.min():.3g}. "
                f"Use product_rule({self.n}, {2 * degree})."
            )
        return np.sqrt(self.weights)

    def frame(self, degree: int) -> Array:
        """Return a tight frame of the harmonics of one degree, as rows in the harmonic basis.

        Row i is the function sqrt(w_i) alpha_{n,k} P_k(z_i . z). The frame constant is 1, so the
        matrix F has F.T @ F = I, and a harmonic with coordinates c is the sum of the rows with
        the coefficients F @ c. In the paper's units the constant is 1 / vol(S^n).
        """
        return self.scales(degree)[:, None] * harmonic_basis(self.points, degree)[degree]


def product_rule(n: int, strength: int) -> Rule:
    """Return a rule on S^n of any strength t. It has (t + 1) (t // 2 + 1)^(n - 1) points.

    Parameters
    ----------
    n : int
        The dimension of the sphere S^n in R^(n+1).
    strength : int
        The highest degree of a polynomial that it must integrate exactly.

    Returns
    -------
    Rule
    """
    n, strength = check_n(n), check_integer(strength, "strength", 1, 2 * MAX_DEGREE)
    count = strength // 2 + 1
    size = (n + 1) * (strength + 1) * count ** min(n - 1, 64)
    check_size(size, f"A rule of strength {strength} on S^{n}", "Lower n, or the degree.")
    points = build_circle_points(strength + 1)
    weights = np.full(len(points), 1 / len(points))
    for m in range(2, n + 1):
        s, axis_weights = roots_gegenbauer(count, (m - 1) / 2)
        points = np.c_[np.kron(np.sqrt(1 - s[:, None] ** 2), points), np.repeat(s, len(points))]
        weights = np.kron(axis_weights / axis_weights.sum(), weights)
    return Rule(points, weights, strength)


def build_circle_points(count: int) -> Array:
    """Return equally spaced points on the unit circle."""
    angles = 2 * math.pi * np.arange(count) / count
    return np.c_[np.cos(angles), np.sin(angles)]


def random_points(count: int, n: int, seed: int | np.random.Generator = 0) -> Array:
    """Return independent, uniform points on S^n, as rows.

    Parameters
    ----------
    count : int
    n : int
        The dimension of the sphere S^n in R^(n+1).
    seed : int or numpy.random.Generator

    Returns
    -------
    ndarray of shape (count, n + 1)
    """
    count, n = check_integer(count, "count", 0), check_n(n)
    check_size(count * (n + 1), "The points", "Reduce count.")
    if not isinstance(seed, np.random.Generator):
        seed = check_integer(seed, "seed", 0)
    points = np.random.default_rng(seed).standard_normal((count, n + 1))
    return points / np.linalg.norm(points, axis=1, keepdims=True)
