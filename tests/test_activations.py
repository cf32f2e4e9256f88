import importlib
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

import sunlayer as sl
from sunlayer import InputError, activations
from sunlayer.activations import (
    Activation,
    get_activation,
    polynomial,
    register_activation,
    registry,
)

TORCH_FUNCTIONS = {
    "id": lambda x: x,
    "linear": lambda x: x,
    "swish": functional.silu,
    "erf": lambda x: torch.erf(x / 2**0.5),
    "poly:1,-2,0,0.5": lambda x: 1 - 2 * x + x**3 / 2,
} | {
    name: getattr(functional, name)
    for name in "relu leaky_relu elu selu softplus tanh sigmoid gelu mish softsign".split()  # noqa: SIM905
}
POINTS = np.linspace(-9, 9, 60)


def get_formulas(name):
    activation = get_activation(name)
    return activation.value, activation.derivative, activation.second_derivative


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_values_and_derivatives_match_torch(name):
    reference = TORCH_FUNCTIONS[name]
    for formula in get_formulas(name):
        expected = torch.vmap(reference)(torch.tensor(POINTS)).numpy()
        np.testing.assert_allclose(formula(POINTS), expected, rtol=1e-12, atol=1e-14)
        np.testing.assert_allclose(formula(torch.tensor(POINTS)), expected, rtol=1e-12, atol=1e-14)
        reference = torch.func.grad(reference)


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_autograd_matches_derivative_at_zero_and_large_inputs(name):
    value, derivative, _ = get_formulas(name)
    x = torch.tensor([-800.0, -1.0, 0.0, 1.0, 800.0], dtype=torch.float64)
    torch.testing.assert_close(torch.vmap(torch.func.grad(value))(x), derivative(x))


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_large_float32_inputs_give_finite_float32_outputs(name):
    x = np.array([-1e9, -800, 0, 800, 1e9], dtype=np.float32)
    for formula in get_formulas(name):
        assert formula(x).dtype == np.float32
        assert np.isfinite(formula(x)).all()
        assert formula(torch.tensor(x)).isfinite().all()


@pytest.mark.parametrize("name", [*TORCH_FUNCTIONS, "poly:0,1,0,2"])
def test_odd_flag_matches_symmetry(name):
    activation = get_activation(name)
    assert activation.odd == np.allclose(activation(-POINTS), -activation(POINTS))


def test_discontinuous_derivatives_are_detected():
    assert {name for name in TORCH_FUNCTIONS if not get_activation(name).kinkless} == {
        "relu",
        "leaky_relu",
        "selu",
    }


def test_registration_allows_lookup_and_rejects_duplicates(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    sine = register_activation(Activation("sine", np.sin, np.cos, lambda x: -np.sin(x), odd=True))
    assert get_activation("sine") is sine
    with pytest.raises(InputError, match="'sine' is already registered"):
        register_activation(sine)
    with pytest.raises(InputError, match="must be an Activation"):
        register_activation(np.sin)


NEW_MODULE = """
from sunlayer.activations.activation import Activation
from sunlayer.activations.primitives import sigmoid, logistic_pdf, softplus
from sunlayer.activations.registry import register_activation

register_activation(
    Activation("tilted_softplus", lambda x: x + softplus(x), lambda x: 1 + sigmoid(x), logistic_pdf)
)
"""


def test_new_module_registers_activation_for_all_packages(tmp_path, monkeypatch, peaks):
    (tmp_path / "tilted_softplus.py").write_text(NEW_MODULE)
    monkeypatch.setattr(activations, "__path__", [*activations.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    del sys.modules[importlib.import_module("sunlayer.activations.tilted_softplus").__name__]

    assert sl.certify("tilted_softplus", n=10).verdict == "guaranteed"
    layer = sl.DenseLayer.random(40, 4, "tilted_softplus")
    np.testing.assert_allclose(sl.invert(layer, layer(np.eye(5))).latent, np.eye(5), atol=1e-9)
    means = np.outer([1, -1], np.full(50, 50**-0.5))
    mixture = sl.GaussianMixture([0.5, 0.5], means, [0.09, 0.09])
    assert sl.solve_replica(mixture, 2.0, 0.3, 0.1, activation="tilted_softplus").status.converged
    settings = {
        "method": "spherical-autoencoder",
        "effort": "quick",
        "activation": "tilted_softplus",
    }
    model = sl.Denoiser(1.0, fit_on="clean", **settings).fit(peaks(32, (32,)))
    assert model.as_generator().decoder.config.activation == "tilted_softplus"


@pytest.mark.parametrize(
    "name", [name for name in TORCH_FUNCTIONS if get_activation(name).value_and_slope]
)
def test_value_and_slope_matches_separate_formulas(name):
    activation = get_activation(name)
    x = np.r_[-800, POINTS, 0, 1e-9, 800].astype(np.float32)
    for actual, formula in zip(activation.value_and_slope(x), get_formulas(name), strict=False):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, formula(x.astype(float)), rtol=1e-6, atol=2e-7)


def test_polynomial_name_round_trips():
    assert get_activation(polynomial([0, 0.1, 3]).name)(2.0) == 12.2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rleu", "relu, leaky_relu"),
        (None, "must be one of"),
        ("poly:", "finite"),
        ("poly:1,nan", "finite"),
    ],
)
def test_invalid_name_raises(name, message):
    with pytest.raises(InputError, match=message):
        get_activation(name)
