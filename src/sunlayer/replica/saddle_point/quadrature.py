"""Quadrature rules for Gaussian expectations over the 2p fields of a layer of width p.

The first p coordinates ("sharp") determine the preactivations, so integrands can be discontinuous
along them. Integrands are smooth along the other p.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from sunlayer.replica.saddle_point.overlaps import Floats, compute_matrix_sqrt

# Tuned: the node counts trade accuracy against time. Product rules give them for each sharp and
# each smooth axis, by width and level; Sobol rules by level; scoring rules for each axis, by width.
_PRODUCT_NODE_COUNTS = {
    1: ((41, 6), (71, 10), (141, 21), (281, 31), (561, 51), (1121, 81)),
    2: ((9, 3), (19, 4), (29, 5), (41, 6), (57, 8)),
}
_SOBOL_NODE_COUNTS = (512, 2048, 8192, 32768)
_SCORING_NODE_COUNTS = {1: 2001, 2: 121}
_SCORING_SOBOL_COUNT = 2**15
# Tuned: with more nodes, the trapezoidal rule covers the tails and resolves finer detail.
_MAX_HERMITE_NODES = 12


class Rule(NamedTuple):
    """Nodes and weights for a standard normal vector."""

    nodes: Floats  # (2p, N)
    weights: Floats  # (N,)
    line_length: int = 0  # for p = 1: the number of consecutive nodes on the sharp axis


def count_levels(width: int) -> int:
    """Return the number of refinement levels."""
    return len(_PRODUCT_NODE_COUNTS.get(width, _SOBOL_NODE_COUNTS))


@lru_cache(16)
def build_rule(width: int, level: int) -> Rule:
    """Return a product rule for one or two units, and Sobol points for more."""
    if width not in _PRODUCT_NODE_COUNTS:
        return _build_sobol_rule(2 * width, _SOBOL_NODE_COUNTS[level], level)
    sharp, smooth = _PRODUCT_NODE_COUNTS[width][level]
    nodes, weights, _ = _build_product_rule([sharp] * width + [smooth] * width)
    if width == 1:
        return Rule(nodes, weights, sharp)
    mask = weights > 10.0 ** -(8 + level) / len(weights)
    return Rule(nodes[:, mask], weights[mask])


@lru_cache(4)
def build_scoring_rule(width: int) -> Rule:
    """Return a fine rule for integrands that are linear in the smooth coordinates."""
    if width in _SCORING_NODE_COUNTS:
        sharp = _build_product_rule([_SCORING_NODE_COUNTS[width]] * width)
    else:
        sharp = _build_sobol_rule(width, _SCORING_SOBOL_COUNT, seed=9)
    return Rule(np.concatenate([sharp.nodes, np.zeros_like(sharp.nodes)]), sharp.weights)


def _build_product_rule(counts: list[int]) -> Rule:
    """Return the tensor product of one-dimensional rules. The first axis varies fastest."""
    axes, weights = zip(*map(_build_axis_rule, counts[::-1]), strict=True)
    nodes = np.reshape(np.meshgrid(*axes, indexing="ij")[::-1], (len(counts), -1))
    return Rule(nodes, reduce(np.multiply.outer, weights).ravel())


def _build_axis_rule(count: int) -> tuple[Floats, Floats]:
    """Return a Gauss-Hermite or trapezoidal rule, rescaled to unit variance."""
    if count <= _MAX_HERMITE_NODES:
        nodes, weights = hermegauss(count)
    else:
        nodes = np.linspace(-1, 1, count) * min(6.5, 3.7 + count / 15)
        weights = np.exp(-(nodes**2) / 2)
    weights = weights / weights.sum()
    return nodes / np.sqrt(weights @ nodes**2), weights


def _build_sobol_rule(dimension: int, count: int, seed: int) -> Rule:
    """Return scrambled Sobol points in antithetic pairs, whitened to be exact for quadratics."""
    from scipy.stats import qmc  # takes longer to import than a narrow layer takes to solve

    half = ndtri(qmc.Sobol(dimension, bits=52, seed=seed).random(count // 2).T)
    half = np.linalg.solve(compute_matrix_sqrt(half @ half.T / half.shape[1]), half)
    return Rule(np.stack([half, -half], 2).reshape(dimension, count), np.full(count, 1 / count))
