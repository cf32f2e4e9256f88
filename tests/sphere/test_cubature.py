import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sunlayer import DenseLayer, InputError
from sunlayer.sphere import Layer, designs, harmonic_basis, product_rule, random_points


@pytest.mark.parametrize(
    ("rule", "size", "strength"),
    [
        (designs.polygon(7), 7, 6),
        (designs.simplex(5), 7, 2),
        (designs.cross_polytope(6), 14, 3),
        (designs.icosahedron(), 12, 5),
        (designs.cell_24(), 24, 5),
        (designs.cell_600(), 120, 11),
        (designs.e8(), 240, 7),
        (designs.axes_and_diagonals(2), 18, 5),
        (designs.axes_and_diagonals(6), 98, 5),
        (product_rule(1, 4), 5, 4),
        (product_rule(4, 6), 448, 6),
    ],
)
def test_rule_is_exact_up_to_its_strength(rule, size, strength):
    assert (len(rule.points), rule.strength) == (size, strength)
    defects = rule.defects(strength + 1)
    assert_allclose(defects[:-1], 0, atol=1e-13)
    assert defects[-1] > 1e-5
    s = rule.points @ random_points(1, rule.n)[0]
    assert rule.weights @ s**2 == pytest.approx(1 / (rule.n + 1))


def test_frame_is_tight_and_reconstructs_harmonic():
    rule = designs.cell_600()
    frame = rule.frame(5)
    assert_allclose(frame.T @ frame, np.eye(36), atol=1e-12)
    coordinates = np.arange(36.0)
    values = harmonic_basis(rule.points, 5)[5] @ coordinates
    assert_allclose((np.sqrt(rule.weights) * values) @ frame, coordinates, atol=1e-10)


@pytest.mark.parametrize(("n", "rule"), [(1, None), (4, None), (7, designs.e8())])
def test_exact_dense_layer_matches_continuum_kernel(n, rule):
    name, x = "poly:0.2,1,-0.5,0.3", random_points(4, n)
    outputs = DenseLayer.exact(name, n, 1.7, rule=rule)(x)
    assert_allclose(outputs @ outputs.T, Layer(name, n, 1.7).kernel(x @ x.T), atol=1e-12)


def test_wide_random_layer_approximates_continuum_kernel():
    x = random_points(3, 5, seed=1)
    layer = DenseLayer.random(200_000, 5, "elu", 2.0)
    outputs = layer(x)
    assert_allclose(outputs @ outputs.T / 200_000, Layer("elu", 5, 2.0).kernel(x @ x.T), atol=5e-3)
    expected = torch.nn.functional.elu(2 * torch.tensor(x @ layer.matrix.T))
    torch.testing.assert_close(layer(torch.tensor(x)), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: product_rule(1000, 4), "limit"),
        (lambda: designs.icosahedron().frame(3), "strength 6"),
        (lambda: designs.axes_and_diagonals(6).frame(2), "negative"),
        (lambda: DenseLayer.exact("elu", 2), "truncated"),
        (lambda: DenseLayer.exact("id", 3, rule=designs.e8()), "S\\^7"),
        (lambda: DenseLayer([1, 2], "elu"), r"matrix must have a non-empty shape \(N, n \+ 1\)"),
        (lambda: DenseLayer([[1, np.inf]], "elu"), "non-finite"),
        (lambda: DenseLayer(np.eye(3), "elu")([1, 0]), r"shape \(\.\.\., 3\)"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
