"""Networks of polynomial layers, with their composed kernel and its certificate."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flint import arb, arb_poly
from numpy.typing import ArrayLike

from sunlayer.activations import Activation
from sunlayer.errors import InputError
from sunlayer.sphere.certification.balls import set_precision
from sunlayer.sphere.certification.certificate import Certificate
from sunlayer.sphere.certification.minimum import MinimumEnclosure, enclose_minimum, round_outward
from sunlayer.sphere.checks import Array, check_cosines, check_n
from sunlayer.sphere.features import FeatureMap
from sunlayer.sphere.harmonics import iterate_zonal
from sunlayer.sphere.quadrature import build_coordinate_rule

MAX_DIGITS = 20_000  # Limit: digits of a layer's input dimension, which each layer multiplies
MAX_LAYERS = 64  # Limit: bounds the cost of evaluating the composed kernel
_PRECISION_BITS = 512  # Tuned: leaves a margin for the growth of ball radii under composition
# Derived: P_{n,k}(t) = t^k + O(k^2 / n), so a larger n changes nothing in float64.
_MAX_FLOAT_N = 10**30


class Stack:
    """Polynomial layers in sequence, each of which maps its sphere into the next one.

    Calling it on unit vectors gives unit vectors with the inner products ``kernel(x.x')``.
    Dimensions grow like n^K / K! in each layer of degree K, so a call may raise an error; the
    kernel and the certificate build no features.

    Parameters
    ----------
    activations : sequence of str or Activation
        One polynomial for each layer. `Layer.truncated` makes one from any activation.
    n : int
        The dimension of the input's sphere.
    gain : float or sequence of float
        For all layers, or for each.

    Examples
    --------
    >>> stack = Stack(["poly:0,1,0.5"] * 3, n=2)
    >>> [layer.output_dim for layer in stack.layers], stack.certify().verdict
    ([9, 54, 1539], 'guaranteed')
    """

    def __init__(
        self, activations: Sequence[str | Activation], n: int, gain: float | Sequence[float] = 1.0
    ) -> None:
        is_sequence = isinstance(activations, Sequence) and not isinstance(activations, str)
        if not is_sequence or not 1 <= len(activations) <= MAX_LAYERS:
            raise InputError(
                f"activations must be a list of 1 to {MAX_LAYERS} items; got {activations!r}."
            )
        gains: Any = gain if np.ndim(gain) else [gain] * len(activations)
        if len(gains) != len(activations):
            raise InputError(
                f"gain must be a scalar or one for each layer, {len(activations)}; got {gain!r}."
            )
        self.n = n = check_n(n)
        self.latent_dim = n + 1
        self.layers: list[FeatureMap] = []
        for number, (activation, factor) in enumerate(zip(activations, gains, strict=True), 1):
            if math.log10(n) > MAX_DIGITS:
                raise InputError(
                    f"Layer {number} exceeds the limit of 1e{MAX_DIGITS} inputs. Use fewer layers."
                )
            self.layers.append(FeatureMap(activation, n, factor))
            n = self.layers[-1].output_dim - 1

    def check_buildable(self) -> None:
        """Raise `InputError` if a layer exceeds the limits on inputs or harmonics."""
        for layer in self.layers:
            layer.check_buildable()

    def __call__(self, x: Any) -> Any:
        """Return the last layer's features, for an array or a tensor of shape (..., n + 1)."""
        self.check_buildable()
        for layer in self.layers:
            x = layer(x)
        return x

    def kernel(self, t: ArrayLike) -> Array:
        """Return H(t), the composition of the layers' normalised kernels."""
        values = check_cosines(t)
        for layer in self.layers:
            terms = enumerate(iterate_zonal(min(layer.n, _MAX_FLOAT_N), max(layer.weights), values))
            values = np.asarray(sum(layer.weights.get(k, 0.0) * p for k, p in terms))
        return values[()]

    def kernel_derivative(self, t: ArrayLike) -> Array:
        """Return H'(t)."""
        with set_precision(_PRECISION_BITS):
            derivatives = self._build_derivatives()
            evaluate = np.vectorize(lambda point: float(derivatives(arb(point))[0]), "d")
            return evaluate(check_cosines(t))[()]

    def certify(self) -> Certificate:
        """Enclose the minimum of H', which serves as both tau and T."""
        s, weights = build_coordinate_rule(self.n, np.zeros(0), 64)
        with set_precision(_PRECISION_BITS):
            derivatives = self._build_derivatives()
            end_slope, curvature = derivatives(arb(1))
            lower, at = enclose_minimum(lambda t: derivatives(t)[0], curvature)
            return Certificate.from_balls(
                MinimumEnclosure(lower, derivatives(at)[0].upper(), float(at)),
                end_slope,
                log_volume=arb(0),
                variance=float(1 - weights @ self.kernel(s)),
                power=1.0,
                activation=" | ".join(layer.activation.name for layer in self.layers),
                n=self.n,
                gain=self.layers[0].gain,
            )

    def product_bound(self) -> float:
        """Return a proved lower bound on the product of the layers' minimum slopes, or 0.

        It is at most min H'. The error of layerwise denoising is at most 2^L |noise| / sqrt(bound).
        """
        with set_precision(_PRECISION_BITS):
            product = arb(1)
            for layer in self.layers:
                slope = arb_poly(layer.kernel.derivative())
                product *= enclose_minimum(slope, slope.derivative()(arb(1)))[0].max(arb(0))
            return max(0.0, round_outward(product, product)[0])

    def _build_derivatives(self) -> Callable[[arb], tuple[arb, arb]]:
        """Return the function that gives H'(t) and H''(t) at the working precision."""
        kernels = [arb_poly(layer.kernel) for layer in self.layers]
        polynomials = [(p, p.derivative(), p.derivative().derivative()) for p in kernels]

        def evaluate(t: arb) -> tuple[arb, arb]:
            first, second = arb(1), arb(0)
            for value, slope, curvature in polynomials:
                rate = slope(t)
                first, second = rate * first, curvature(t) * first * first + rate * second
                t = value(t)
            return first, second

        return evaluate


def check_stack(stack: Any) -> Stack:
    """Return ``stack``, or raise `InputError` if it is not a `Stack`."""
    if not isinstance(stack, Stack):
        raise InputError(f"stack must be a Stack(activations, n); got {stack!r}.")
    return stack
