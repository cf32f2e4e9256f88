import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import integrate, special

from sunlayer import InputError
from sunlayer.sphere import (
    Layer,
    gegenbauer,
    harmonic_basis,
    harmonic_dimension,
    log_volume,
    random_points,
)

T = np.linspace(-1, 1, 9)


@pytest.mark.parametrize("n", [2, 3, 10, 200])
def test_gegenbauer_matches_scipy(n):
    k, order = np.arange(31)[:, None], (n - 1) / 2
    expected = special.eval_gegenbauer(k, order, T) / special.eval_gegenbauer(k, order, 1)
    assert_allclose(gegenbauer(n, 30, T), expected, atol=1e-12)


def test_gegenbauer_limits_in_n():
    k = np.arange(41)[:, None]
    assert_allclose(gegenbauer(1, 40, T), np.cos(k * np.arccos(T)), atol=1e-12)
    assert_allclose(gegenbauer(10**6, 40, T), T**k, atol=2e-5)


def test_spheres_match_the_reference(reference):
    for row in reference["spheres"]:
        n = row["n"]
        assert math.exp(log_volume(n)) == pytest.approx(row["vol"], rel=1e-12, abs=0)
        assert [harmonic_dimension(n, k) for k in range(8)] == row["alpha"]
        assert_allclose(gegenbauer(n, 7, 0.3, paper=True), row["phi_at_t_0_3"], rtol=1e-11)


def test_coefficients_and_kernels_match_the_reference(reference):
    for row in reference["layers"]:
        layer, t = Layer(row["activation"], row["n"]), [-1, -0.5, 0, 0.5]
        for actual, expected in (
            (layer.coefficients(7, paper=True), row["a"]),
            (layer.weights(7), row["w"]),
            (layer.kernel(t), row["kappa_at"]),
            (layer.kernel_derivative(t), row["dkappa_at"]),
            (layer.kernel(1, paper=True), row["g1"]),
            (layer.kernel_derivative(1, paper=True), row["dg1"]),
        ):
            assert_allclose(
                actual, expected, rtol=0, atol=1e-10 * np.abs(expected).max(), err_msg=row
            )


@pytest.mark.parametrize("n", [1, 2, 3, 50, 10**6])
def test_relu_has_the_arc_cosine_kernel(n):
    layer, rest = Layer("relu", n, math.sqrt(n + 1)), np.pi - np.arccos(T)
    assert_allclose(layer.kernel(T), (np.sqrt(1 - T**2) + T * rest) / (2 * np.pi), atol=1e-12)
    assert_allclose(layer.kernel_derivative(T), rest / (2 * np.pi), atol=1e-12)


@pytest.mark.parametrize("name", ["selu", "mish", "softsign"])
def test_circle_kernel_and_derivative_match_quadrature(name):
    layer = Layer(name, 1, 3.0)
    kinks = np.pi / 2 + np.array([0, 1, np.pi, np.pi + 1])
    theta = lambda angle: layer.activation(3 * np.cos(angle))  # noqa: E731
    total = integrate.quad(lambda a: theta(a) * theta(a - 1), 0, 2 * np.pi, points=kinks)[0]
    assert layer.kernel(np.cos(1)) == pytest.approx(total / (2 * np.pi), rel=1e-9)
    chord = (layer.kernel(0.3 + 1e-5) - layer.kernel(0.3 - 1e-5)) / 2e-5
    assert layer.kernel_derivative(0.3) == pytest.approx(chord, rel=1e-7)


@pytest.mark.parametrize("n", [1, 2, 10, 500, 10**6])
def test_series_converges_to_kernel(n):
    layer = Layer("gelu", n, math.sqrt(n + 1))
    assert_allclose(layer.weights(80) @ gegenbauer(n, 80, T), layer.kernel(T), atol=1e-12)


def test_truncation_matches_harmonic_series():
    layer = Layer("tanh", 2, 0.5)
    assert_allclose(layer.approximation(T, 30), np.tanh(T / 2), atol=1e-12)
    assert_allclose(layer.truncated(5)(T / 2), layer.approximation(T, 5), atol=1e-12)
    assert layer.truncated(5).odd


@pytest.mark.parametrize(("n", "degree"), [(1, 8), (2, 12), (5, 4), (30, 3)])
def test_basis_satisfies_addition_theorem(n, degree):
    x = np.r_[random_points(5, n), np.eye(n + 1)[[0, -1]]]
    blocks = harmonic_basis(x, degree)
    for k, (y, p) in enumerate(zip(blocks, gegenbauer(n, degree, x @ x.T), strict=True)):
        assert y.shape == (7, harmonic_dimension(n, k))
        assert_allclose(y @ y.T / y.shape[1], p, atol=1e-12)
    assert_allclose(harmonic_basis(torch.tensor(x), degree)[-1], blocks[-1], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gegenbauer(2, 3, 1.5), "from -1 to 1"),
        (lambda: gegenbauer(2, -1, 0.5), "degree"),
        (lambda: Layer("elu", 2).kernel([0, np.nan]), "non-finite"),
        (lambda: Layer(np.log, 2).kernel(0), "undefined"),
        (lambda: harmonic_basis(random_points(1, 1000), 6), "limit"),
        (lambda: harmonic_basis([1.0], 2), "at least 2"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
