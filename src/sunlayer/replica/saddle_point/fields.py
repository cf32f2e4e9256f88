"""The Gaussian local fields of a test sample at the hidden layer, and the resulting test error."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sunlayer.activations import Activation
from sunlayer.replica.saddle_point.overlaps import Floats, compute_eigenpairs, compute_matrix_sqrt
from sunlayer.replica.saddle_point.quadrature import Rule, build_scoring_rule

# Tuned: relative to the largest eigenvalue; keeps the response of an inactive unit well defined.
_MIN_RELATIVE_EIGENVALUE = 1e-6


class Fields(NamedTuple):
    """Jointly Gaussian projections of x and its noisy copy y, each of shape (K, p, nodes)."""

    signal: Floats  # W (x - mu_k)
    noise: Floats  # W (y - c x)
    h: Floats  # W y
    u: Floats  # W (x - b y)


def floor_eigenvalues(q: Floats) -> Floats:
    """Return a stack of overlaps with small eigenvalues raised, so that it is positive definite."""
    values, vectors = compute_eigenpairs(q)
    floors = np.maximum(_MIN_RELATIVE_EIGENVALUE * values[:, -1:], 1e-20 * values.max()) + 1e-100
    return q + vectors * np.maximum(floors - values, 0)[:, None] @ vectors.mT


def compute_fields(q: Floats, m: Floats, delta: float, skip: float, rule: Rule) -> Fields:
    """Return the fields at the nodes of a rule, for positive definite overlaps."""
    width, c = q.shape[1], sqrt(1 - delta)
    sharp, smooth = rule.nodes[:width], rule.nodes[width:]
    h_sqrt = compute_matrix_sqrt(c**2 * q[1:] + delta * q[0])
    inverse = np.linalg.inv(h_sqrt)
    signal_factor, noise_factor = q[1:] @ inverse, delta * q[0] @ inverse
    conditional = compute_matrix_sqrt(signal_factor @ noise_factor.mT) @ smooth
    signal, noise = c * signal_factor @ sharp - conditional, noise_factor @ sharp + c * conditional
    clean = m[..., None] + signal
    h = c * clean + noise
    return Fields(signal, noise, h, clean - skip * h)


def compute_net_error(fields: Fields, gram: Floats, activation: Activation, rule: Rule) -> Floats:
    """Return ``E[s . (q s - 2 u)]`` by cluster: the hidden layer's contribution to the MSE."""
    s = activation(fields.h)
    return (s * (gram @ s - 2 * fields.u)).sum(1) @ rule.weights


def integrate_net_error(
    weights: Floats, q: Floats, m: Floats, delta: float, skip: float, activation: Activation
) -> float:
    """Average `compute_net_error` over clusters with ``weights``, on a fine rule, at finite d."""
    q, rule = floor_eigenvalues(q), build_scoring_rule(q.shape[1])
    fields = (compute_fields(q[[0, k + 1]], m[[k]], delta, skip, rule) for k in range(len(m)))
    errors = [compute_net_error(cluster, q[0], activation, rule) for cluster in fields]
    return float(weights @ np.concatenate(errors))
