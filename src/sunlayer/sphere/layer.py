"""The continuum layer, with its harmonic coefficients and its kernel in floating point."""

import math
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from sunlayer.activations import Activation, Elementwise, get_activation, polynomial
from sunlayer.errors import InputError, check_integer
from sunlayer.sphere.checks import MAX_DEGREE, Array, check_cosines, check_gain, check_n
from sunlayer.sphere.harmonics import (
    compute_log_dimensions,
    iterate_orthonormal,
    log_volume,
    scale_by_exp,
)
from sunlayer.sphere.quadrature import build_coordinate_rule, compute_autocorrelation

MAX_POLYNOMIAL_DEGREE = 16  # Limit: higher degrees suffer cancellation in the monomial basis
_MAX_MAGNITUDE = 1e100  # Limit: products of activation values must not overflow
_AMPLITUDE_RTOL = 1e-14  # Tuned: smaller relative amplitudes are rounding error of the quadrature
# Tuned: relative steps for the first and second derivative; truncation against rounding error.
_FIRST_STEP, _SECOND_STEP = 1e-6, 1e-3


class Layer:
    """The map that sends x on S^n to the function z -> activation(gain * x.z) on S^n.

    It is a dense layer that has every unit vector as a row. Methods use the uniform probability
    measure on the sphere; with ``paper=True`` they use the surface measure, and underflow to
    zero as n nears 438.

    Parameters
    ----------
    activation : str, Activation or callable
        A callable must act elementwise on NumPy arrays or on tensors.
    n : int
        The dimension of the sphere, which lies in R^(n+1).
    gain : float
        The input scale of the activation. With sqrt(n + 1) that input has variance 1.

    Examples
    --------
    >>> round(float(Layer("relu", n=2).kernel(1.0)), 12) == round(1 / 6, 12)
    True
    """

    def __init__(self, activation: str | Activation | Elementwise, n: int, gain: float = 1.0):
        self.activation = resolve_activation(activation)
        self.n = check_n(n)
        self.gain = check_gain(gain)
        # Panels end at breakpoints, and double in length away from the high curvature near 0.
        octaves = 2.0 ** np.arange(math.ceil(math.log2(self.gain)))
        self.kinks = np.array(self.activation.breakpoints) / self.gain
        self.cuts = np.r_[self.kinks, octaves / self.gain, -octaves / self.gain]

    def __repr__(self) -> str:
        return f"Layer({self.activation.name!r}, n={self.n}, gain={self.gain})"

    def value(self, s: Array) -> Array:
        """Return theta(s) = activation(gain * s)."""
        return self._apply(self.activation.value, s)

    def slope(self, s: Array) -> Array:
        """Return theta'(s), which includes the gain."""
        return self.gain * self._apply(self.activation.derivative, s)

    def kernel(self, t: ArrayLike, *, paper: bool = False) -> Array:
        """Return kappa(t), the inner product of the outputs for x.x' = t, or the paper's g(t)."""
        t = check_cosines(t)
        values = compute_autocorrelation(self.value, self.n, self.cuts, self.kinks, t)
        return self._convert_units(values, paper)

    def kernel_derivative(self, t: ArrayLike, *, paper: bool = False) -> Array:
        """Return kappa'(t) or g'(t). It is the kernel of theta' on S^(n+2), over n + 1."""
        t = check_cosines(t)
        shifted = compute_autocorrelation(self.slope, self.n + 2, self.cuts, self.kinks, t)
        return self._convert_units(shifted / (self.n + 1), paper)

    def coefficients(self, degree: int, *, paper: bool = False) -> Array:
        """Return b_k = E[theta(s) P_k(s)] for k = 0..degree, or the paper's a_k."""
        values = scale_by_exp(self.amplitudes(degree), -compute_log_dimensions(self.n, degree) / 2)
        return self._convert_units(values, paper)

    def amplitudes(self, degree: int) -> Array:
        """Return the coefficients of theta in the orthonormal polynomials, for k = 0..degree."""
        degree = check_integer(degree, "degree", 0, MAX_DEGREE)
        s, weights = build_coordinate_rule(self.n, self.cuts, degree)
        weighted = weights * self.value(s)
        return np.array([weighted @ q for q in iterate_orthonormal(self.n, degree, s)])

    def weights(self, degree: int) -> Array:
        """Return w_k for k = 0..degree, where kappa is the sum of w_k P_k."""
        return self.amplitudes(degree) ** 2

    def approximation(self, s: ArrayLike, degree: int) -> Array:
        """Return the harmonic series of theta at s, up to the given degree."""
        basis = iterate_orthonormal(self.n, degree, check_cosines(s))
        return np.sum([a * q for a, q in zip(self.amplitudes(degree), basis, strict=True)], axis=0)

    def truncated(self, degree: int) -> Activation:
        """Return the polynomial activation that, at this gain, gives `approximation`."""
        amplitudes = self.amplitudes(check_integer(degree, "degree", 0, MAX_POLYNOMIAL_DEGREE))
        amplitudes[np.abs(amplitudes) < _AMPLITUDE_RTOL * np.linalg.norm(amplitudes)] = 0
        basis = iterate_orthonormal(self.n, degree, Polynomial([0, 1 / self.gain]))
        terms = (a * q for a, q in zip(amplitudes, basis, strict=True))
        return polynomial(sum(terms, Polynomial([0])).coef.tolist())

    def _convert_units(self, values: Array, paper: bool) -> Array:
        return scale_by_exp(values, log_volume(self.n)) if paper else values

    def _apply(self, formula: Elementwise, s: Array) -> Array:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(formula(self.gain * s), np.shape(s))
        if not (np.abs(values) < _MAX_MAGNITUDE).all():
            raise InputError(
                f"activation {self.activation.name} or its derivative is undefined or above "
                f"{_MAX_MAGNITUDE:g} on [-gain, gain] for gain={self.gain:g}. Reduce gain, or use "
                "a function that is finite there."
            )
        return values


class FiniteDifferenceActivation(Activation):
    """A function known only by its values. Its derivatives are central differences."""

    @property
    def kinkless(self) -> bool:
        return False  # its breakpoints are unknown


def resolve_activation(activation: str | Activation | Elementwise) -> Activation:
    """Return the activation of a name, or wrap a function of NumPy arrays or of tensors."""
    if isinstance(activation, Activation) or not callable(activation):
        return get_activation(activation)
    name = getattr(activation, "__name__", type(activation).__name__)
    probe = np.array([[0.25, 0.5]])
    for function in (activation, _wrap_torch_function(activation)):
        with suppress(AttributeError, KeyError, RuntimeError, TypeError, ValueError):
            if np.shape(function(probe)) == probe.shape:
                first = _build_central_difference(function, _FIRST_STEP)
                second = _build_central_difference(first, _SECOND_STEP)
                return FiniteDifferenceActivation(name, function, first, second)
    raise InputError(
        f"activation {name} must map a NumPy array, or a float64 tensor, to one of the same "
        "shape. Wrap a scalar function in numpy.vectorize."
    )


def _wrap_torch_function(function: Elementwise) -> Elementwise:
    """Extend a torch function to arrays. Its caller has already imported torch."""

    def evaluate(x: Any) -> Any:
        if is_torch_array(x):
            return function(x)
        return function(sys.modules["torch"].tensor(x)).numpy(force=True)

    return evaluate


def _build_central_difference(function: Elementwise, step: float) -> Elementwise:
    def derivative(x: Any) -> Any:
        offset = step * (1 + abs(x))
        return (function(x + offset) - function(x - offset)) / (2 * offset)

    return derivative
