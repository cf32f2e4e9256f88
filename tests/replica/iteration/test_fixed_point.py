"""Where the proximal map jumps, solutions must satisfy the equations as implemented directly here.

These use one tanh unit, a lattice rule, an exhaustive search for the minimum, and dense matrices.
"""

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.replica import BinaryMixture


def build_normal_lattice(count=196_418, stride=121_393):
    index = np.arange(count)
    eta, zeta = 13 * ((np.stack([index, index * stride % count]) + 0.5) / count - 0.5)
    weights = np.exp(-(eta**2 + zeta**2) / 2)
    mask = weights > 1e-8
    return eta[mask], zeta[mask], weights[mask] / weights.sum()


def minimize_proximal_objective(oh, ou, A, B, curvature):
    grid = np.sinh(np.linspace(-3.7, 3.7, 1001))
    s = np.tanh(grid)
    r = grid - B * s
    terms = np.stack([r**2 / (2 * A) + curvature * s**2 / 2, -r / A, -s])
    nodes = np.array_split(np.stack([np.ones_like(oh), oh, ou], 1), 2000)  # each fits the cache
    h = np.concatenate([grid[(block @ terms).argmin(1)] for block in nodes])
    for _ in range(3):
        s = np.tanh(h)
        slope, g = 1 - s**2, (h - oh - B * s) / A
        negative_gradient = ou + B * g - curvature * s
        hessian = (
            (1 - B * slope) ** 2 / A + curvature * slope**2 + 2 * s * slope * negative_gradient
        )
        h -= np.clip((g - slope * negative_gradient) / hessian, -0.05, 0.05)
    return h


def compute_next_overlaps(mixture, point):
    eta, zeta, weights = build_normal_lattice()
    delta, b, q, V = point.delta, point.skip, point.q.item(), point.V.item()
    c, identity = np.sqrt(1 - delta), np.eye(mixture.size)
    a, e = 1 - b * c, np.sqrt(delta * q) * zeta
    precision, noise, source = point.regularization * identity, 0.0, 0.0
    for k, alpha_k in enumerate(point.alpha * mixture.weights):
        q_k, V_k, covariance = point.q_k[k].item(), point.V_k[k].item(), mixture.covariances[k]
        covariance = covariance if covariance.ndim else covariance * identity
        y = point.m_k[k] + np.sqrt(q_k) * eta
        A, B = c**2 * V_k + delta * V, c * a * V_k - b * delta * V
        h = minimize_proximal_objective(
            c * y + e, a * y - b * e, A, B, q - a**2 * V_k - b**2 * delta * V
        )
        s = np.tanh(h)
        g = (h - c * y - e - B * s) / A
        gy, ge = c * g + a * s, g - b * s
        precision += alpha_k * (weights @ (s**2 - ge * e / q)) * identity
        precision -= alpha_k * (weights @ (gy * eta)) / np.sqrt(q_k) * covariance
        noise += alpha_k * (delta * (weights @ ge**2) * identity + (weights @ gy**2) * covariance)
        source += alpha_k * (weights @ gy) * mixture.means[k]
    G = np.linalg.inv(precision)
    second = np.outer(source, source) + noise / mixture.size
    return np.vdot(G @ second, G), G.trace() / mixture.size, mixture.means @ G @ source


def assert_fixed_point(mixture, delta, tolerance):
    point = sl.solve_replica(mixture, 1, delta, tolerance=1e-5)
    assert point.status.jumps
    assert not point.status.stable
    q, V, m = compute_next_overlaps(mixture, point)
    np.testing.assert_allclose([q, V], [point.q.item(), point.V.item()], rtol=tolerance)
    np.testing.assert_allclose(m, point.m_k[:, 0], rtol=tolerance)


def test_binary_mixture_at_high_noise():
    assert_fixed_point(BinaryMixture().at_size(50), 0.9, 5e-5)


@pytest.mark.filterwarnings("ignore:1 of 1 points missed")
def test_fashion_mnist_at_high_noise(footwear_mixture):
    assert_fixed_point(footwear_mixture, 0.6, 2e-4)
