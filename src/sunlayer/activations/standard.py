"""The built-in activations: the identity, rectifiers, saturating and gated functions."""

import math
from typing import Any

import numpy as np

from sunlayer.activations import primitives as op
from sunlayer.activations.activation import Activation
from sunlayer.activations.registry import register_activation

_NEGATIVE_SLOPE = 0.01  # Cited: the default of torch.nn.LeakyReLU
# Cited: Klambauer et al. (2017), "Self-Normalizing Neural Networks"; as in torch.nn.SELU.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _evaluate_elu(x: Any) -> tuple[Any, Any]:
    """Return ELU and its derivative. NumPy vectorises exp on more processors than expm1."""
    derivative = op.exp(op.negative_part(x))
    return np.maximum(x, derivative - 1.0), derivative


def _differentiate_elu_twice(x: Any) -> Any:
    return (1.0 - op.heaviside(x)) * op.exp(op.negative_part(x))


def _evaluate_softplus(x: Any) -> tuple[Any, Any]:
    """Return softplus and its derivative."""
    value = op.relu(x) + np.log(1.0 + np.exp(-np.abs(x)))
    return value, np.exp(x - value)


def _evaluate_tanh(x: Any) -> tuple[Any, Any]:
    """Return tanh and its derivative."""
    value = op.tanh(x)
    return value, 1.0 - value**2


def _differentiate_tanh_twice(x: Any) -> Any:
    value, derivative = _evaluate_tanh(x)
    return -2.0 * value * derivative


def _evaluate_gelu(x: Any) -> tuple[Any, Any]:
    """Return GELU and its derivative."""
    gate = op.normal_cdf(x)
    return x * gate, gate + x * op.normal_pdf(x)


def _differentiate_mish(x: Any) -> Any:
    t = op.tanh(op.softplus(x))
    return t + x * (1.0 - t * t) * op.sigmoid(x)


def _differentiate_mish_twice(x: Any) -> Any:
    t, s = op.tanh(op.softplus(x)), op.sigmoid(x)
    return (1.0 - t * t) * s * (2.0 + x * (1.0 - s - 2.0 * t * s))


for _activation in (
    Activation(
        "id", lambda x: x, lambda x: 0.0 * x + 1.0, op.zeros_like, odd=True, coefficients=(0.0, 1.0)
    ),
    Activation("relu", op.relu, op.heaviside, op.zeros_like, breakpoints=(0.0,), convex=True),
    Activation(
        "leaky_relu",
        op.use_kernel("leaky_relu", lambda x: op.relu(x) + _NEGATIVE_SLOPE * op.negative_part(x)),
        lambda x: op.heaviside(x) + _NEGATIVE_SLOPE * (1.0 - op.heaviside(x)),
        op.zeros_like,
        breakpoints=(0.0,),
        convex=True,
    ),
    Activation(
        "elu",
        op.use_kernel("elu", lambda x: op.relu(x) + op.expm1(op.negative_part(x))),
        lambda x: op.exp(op.negative_part(x)),
        _differentiate_elu_twice,
        breakpoints=(0.0,),
        convex=True,
        value_and_slope=_evaluate_elu,
    ),
    Activation(
        "selu",
        op.use_kernel(
            "selu",
            lambda x: _SELU_SCALE * (op.relu(x) + _SELU_ALPHA * op.expm1(op.negative_part(x))),
        ),
        lambda x: _SELU_SCALE * (op.heaviside(x) + _SELU_ALPHA * _differentiate_elu_twice(x)),
        lambda x: _SELU_SCALE * _SELU_ALPHA * _differentiate_elu_twice(x),
        breakpoints=(0.0,),
    ),
    Activation(
        "softplus",
        op.softplus,
        op.sigmoid,
        op.logistic_pdf,
        convex=True,
        value_and_slope=_evaluate_softplus,
    ),
    Activation(
        "tanh",
        op.tanh,
        lambda x: _evaluate_tanh(x)[1],
        _differentiate_tanh_twice,
        odd=True,
        value_and_slope=_evaluate_tanh,
    ),
    Activation(
        "sigmoid", op.sigmoid, op.logistic_pdf, lambda x: -op.logistic_pdf(x) * op.tanh(0.5 * x)
    ),
    Activation(
        "softsign",
        lambda x: x / (1.0 + abs(x)),
        lambda x: (1.0 / (1.0 + abs(x))) ** 2,
        lambda x: -2.0 * op.sign(x) * (1.0 / (1.0 + abs(x))) ** 3,
        breakpoints=(0.0,),
        odd=True,
    ),
    Activation(
        "erf",
        lambda x: op.erf(math.sqrt(0.5) * x),
        lambda x: 2.0 * op.normal_pdf(x),
        lambda x: -2.0 * x * op.normal_pdf(x),
        odd=True,
    ),
    Activation(
        "swish",
        op.use_kernel("silu", lambda x: x * op.sigmoid(x)),
        lambda x: op.sigmoid(x) * (1.0 + x * op.sigmoid(-x)),
        lambda x: op.logistic_pdf(x) * (2.0 - x * op.tanh(0.5 * x)),
    ),
    Activation(
        "gelu",
        op.use_kernel("gelu", lambda x: x * op.normal_cdf(x)),
        lambda x: _evaluate_gelu(x)[1],
        lambda x: op.normal_pdf(x) * (2.0 - x * x),
        value_and_slope=_evaluate_gelu,
    ),
    Activation(
        "mish",
        op.use_kernel("mish", lambda x: x * op.tanh(op.softplus(x))),
        _differentiate_mish,
        _differentiate_mish_twice,
    ),
):
    register_activation(_activation)
