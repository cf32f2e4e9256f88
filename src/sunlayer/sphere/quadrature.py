"""Floating-point means of functions of one or two coordinates of a point on the sphere."""

import math
from collections.abc import Callable

import numpy as np

from sunlayer.sphere.checks import Array

# Derived: the mass of a coordinate beyond 20 standard deviations is below 1e-88.
_MAX_STANDARD_DEVIATIONS = 20.0
# Tuned: Gauss-Legendre nodes for each panel; trades time against accuracy.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_MIN_RELATIVE_WEIGHT = 1e-24  # Tuned: lighter radial nodes are far below rounding error


def build_coordinate_rule(n: int, cuts: Array, degree: int = 0) -> tuple[Array, Array]:
    """Return nodes and weights for the mean of f(s) p(s), where s is one coordinate on S^n.

    The function f is smooth between the points ``+-cuts``, and p is a polynomial of up to the
    given degree. The nodes ascend, and are symmetric about 0.
    """
    end = min(math.pi / 2, _MAX_STANDARD_DEVIATIONS / math.sqrt(n))
    angles = np.arcsin(np.abs(cuts[np.abs(cuts) < math.sin(end)]))
    u, weights = _build_composite_rule(np.union1d(np.linspace(0, end, 9 + degree // 4), angles))
    weights *= np.exp(-(n - 1) / 2 * np.log1p(np.tan(u) ** 2))  # cos(u)^(n-1), for any n
    s = np.sin(u)
    return np.r_[-s[::-1], s], np.r_[weights[::-1], weights] / (2 * weights.sum())


def compute_autocorrelation(
    function: Callable[[Array], Array], n: int, cuts: Array, kinks: Array, t: Array
) -> Array:
    """Return the mean of f(x.z) f(x'.z) over z on S^n, for each t = x.x', without any series.

    In the plane of x and x', the point z has a uniform angle and an independent radius. The kinks
    of f are among the cuts.
    """

    def integrate(angle: float) -> float:
        radial_cuts = np.r_[cuts, _find_singular_radii(kinks, angle)]
        radii, radial_weights = _build_radial_rule(n, radial_cuts)
        levels = np.r_[0, -1, 1, cuts[np.abs(cuts) < radii.max()]]
        crossings, half = np.arccos(np.clip(levels / radii, -1, 1)), angle / 2
        # Measured from the bisector of x and x', the integrand is even in the angle.
        edges = np.abs((np.c_[crossings + half, crossings - half] + np.pi) % (2 * np.pi) - np.pi)
        edges = np.sort(np.c_[0 * radii, edges, 0 * radii + np.pi])
        angles, weights = _build_composite_rule(edges)
        first, second = (function(radii * np.cos(angles + shift)) for shift in (half, -half))
        return radial_weights @ (first * second * weights).sum(axis=1) / np.pi

    return np.reshape([integrate(angle) for angle in np.arccos(t).flat], t.shape)[()]


def _build_radial_rule(n: int, cuts: Array) -> tuple[Array, Array]:
    """Return a column of nodes, and weights, for the length of two coordinates of S^n."""
    if n == 1:
        return np.ones((1, 1)), np.ones(1)
    radii, radial_weights = build_coordinate_rule(n - 1, cuts)
    radial_weights = radial_weights * radii
    mask = radial_weights > _MIN_RELATIVE_WEIGHT * radial_weights.max()
    return radii[mask, None], radial_weights[mask] / radial_weights[mask].sum()


def _find_singular_radii(kinks: Array, angle: float) -> Array:
    """Return radii graded toward each line of breakpoints, and those where two lines cross."""
    column = kinks[:, None]
    crossings = np.hypot(column, (kinks - column * math.cos(angle)) / max(math.sin(angle), 1e-9))
    return np.append(column * (1 + 0.25 ** np.arange(1, 7)), crossings)


def _build_composite_rule(edges: Array) -> tuple[Array, Array]:
    """Return a Gauss-Legendre rule on each panel between the edges along the last axis."""
    half_widths = np.diff(edges)[..., None] / 2
    shape = (*edges.shape[:-1], -1)
    points = edges[..., :-1, None] + half_widths * (1 + _NODES)
    return points.reshape(shape), (half_widths * _WEIGHTS).reshape(shape)
