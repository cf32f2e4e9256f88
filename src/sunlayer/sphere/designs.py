"""Spherical designs, and one weighted rule, with far fewer points than a product rule."""

from itertools import combinations, permutations, product

import numpy as np

from sunlayer.errors import check_integer
from sunlayer.sphere.checks import MAX_ELEMENTS, Array, check_n, check_size
from sunlayer.sphere.cubature import Rule, build_circle_points

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Derived: the positive root of x^2 = x + 1


def polygon(count: int) -> Rule:
    """Return the vertices of a regular polygon: strength count - 1 on S^1."""
    count = check_integer(count, "count", 2, MAX_ELEMENTS // 2)
    return _build_design(build_circle_points(count), count - 1)


def simplex(n: int) -> Rule:
    """Return the n + 2 vertices of a regular simplex: strength 2 on S^n."""
    corners = _build_axes(n)[: n + 1]
    points = np.r_[corners, np.full((1, n + 1), (1 - np.sqrt(n + 2)) / (n + 1))]
    return _build_design(points - points.mean(axis=0), 2)


def cross_polytope(n: int) -> Rule:
    """Return the 2n + 2 points +-e_i: strength 3 on S^n."""
    return _build_design(_build_axes(n), 3)


def icosahedron() -> Rule:
    """Return 12 points of strength 5 on S^2."""
    return _build_design(_apply_even_permutations(_enumerate_signs([0, 1, _GOLDEN_RATIO])), 5)


def cell_24() -> Rule:
    """Return the vertices of the 24-cell: strength 5 on S^3."""
    return _build_design(_build_axis_pairs(3), 5)


def cell_600() -> Rule:
    """Return the 120 vertices of the 600-cell: strength 11 on S^3."""
    golden = _apply_even_permutations(_enumerate_signs([_GOLDEN_RATIO, 1, 1 / _GOLDEN_RATIO, 0]))
    return _build_design(np.r_[_build_axes(3), _enumerate_signs([1, 1, 1, 1]), golden], 11)


def e8() -> Rule:
    """Return the 240 roots of E8: strength 7 on S^7."""
    signs = _enumerate_signs([1] * 8)
    return _build_design(np.r_[_build_axis_pairs(7), signs[signs.prod(axis=1) > 0]], 7)


def axes_and_diagonals(n: int) -> Rule:
    """Return 2 (n + 1)^2 points of strength 5 on S^n. For n > 3, some weights are negative."""
    axes, pairs, d = _build_axes(n), _build_axis_pairs(n), n + 1
    weights = np.r_[np.full(len(axes), (4 - d) / 2), np.ones(len(pairs))] / (d * (d + 2))
    return Rule(np.r_[axes, pairs / np.sqrt(2)], weights, 5)


def _build_design(points: Array, strength: int) -> Rule:
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    return Rule(unit, np.full(len(points), 1 / len(points)), strength)


def _build_axes(n: int) -> Array:
    check_size(2 * (check_n(n) + 1) ** 2, "The rule", "Lower n.")
    return np.r_[np.eye(n + 1), -np.eye(n + 1)]


def _build_axis_pairs(n: int) -> Array:
    """Return the points +-e_i +- e_j."""
    check_size(2 * (n + 1) ** 3, "The rule", "Lower n.")
    signs = _enumerate_signs([1, 1])
    return np.concatenate([signs @ pair for pair in combinations(np.eye(n + 1), 2)])


def _enumerate_signs(vector: list[float]) -> Array:
    return np.array(list(product(*({entry, -entry} for entry in vector))), dtype=float)


def _apply_even_permutations(points: Array) -> Array:
    orders = permutations(range(points.shape[1]))
    even = [order for order in orders if sum(a > b for a, b in combinations(order, 2)) % 2 == 0]
    return np.concatenate([points[:, order] for order in even])
