"""Elementwise functions of NumPy arrays, torch tensors and the balls of interval arithmetic.

Nothing imports torch: tensors are dispatched to their methods, which `Ball` also implements.
"""

import math
import sys
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from scipy import special

from sunlayer.activations.activation import Elementwise

_NUMPY_TYPES = (np.ndarray, np.generic, float, int)


def _dispatch_by_type(on_arrays: Elementwise, on_tensors: Elementwise) -> Elementwise:
    return lambda x: on_arrays(x) if isinstance(x, _NUMPY_TYPES) else on_tensors(x)


exp = _dispatch_by_type(np.exp, lambda x: x.exp())
expm1 = _dispatch_by_type(np.expm1, lambda x: x.expm1())
tanh = _dispatch_by_type(np.tanh, lambda x: x.tanh())
erf = _dispatch_by_type(special.erf, lambda x: x.erf())
erfc = _dispatch_by_type(special.erfc, lambda x: x.erfc())
sigmoid = _dispatch_by_type(special.expit, lambda x: x.sigmoid())
sign = _dispatch_by_type(np.sign, lambda x: x.sign())
# With scalar bounds, NumPy's two-sided clip is twice as fast as its maximum.
relu = _dispatch_by_type(lambda x: np.asarray(x).clip(0.0, np.inf), lambda x: x.relu())
negative_part = _dispatch_by_type(
    lambda x: np.asarray(x).clip(-np.inf, 0.0), lambda x: x.clamp(max=0.0)
)
softplus = _dispatch_by_type(
    lambda x: relu(x) + np.log1p(np.exp(-np.abs(x))), lambda x: x.logaddexp(x.new_zeros(()))
)


def zeros_like(x: Any) -> Any:
    """Return zeros with the type and shape of x."""
    return 0.0 * x


def heaviside(x: Any) -> Any:
    """Return 1 where x is positive, and 0 elsewhere."""
    return sign(relu(x))


def logistic_pdf(x: Any) -> Any:
    """Return the logistic density, which is the derivative of the sigmoid."""
    return sigmoid(x) * sigmoid(-x)


def normal_pdf(x: Any) -> Any:
    """Return the standard normal density."""
    return exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def normal_cdf(x: Any) -> Any:
    """Return the standard normal distribution function."""
    return 0.5 * erfc(-math.sqrt(0.5) * x)


def use_kernel(name: str, formula: Elementwise) -> Elementwise:
    """Dispatch tensors to the fused kernel ``torch.nn.functional.<name>``, others to `formula`."""

    def evaluate(x: Any) -> Any:
        if isinstance(x, _NUMPY_TYPES) or not is_torch_array(x):
            return formula(x)
        return getattr(sys.modules["torch"].nn.functional, name)(x)

    return evaluate
