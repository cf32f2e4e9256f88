"""Dense layers with finitely many outputs."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.activations import Activation, Elementwise
from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError
from sunlayer.sphere.checks import Array, check_gain, check_vectors, convert_like
from sunlayer.sphere.cubature import Rule, product_rule, random_points
from sunlayer.sphere.features import get_polynomial_coefficients
from sunlayer.sphere.layer import resolve_activation


class DenseLayer:
    """The map x -> activation(gain * matrix @ x), for unit vectors x.

    Call it on an array or a tensor of shape (..., n + 1); it is differentiable on tensors.

    Parameters
    ----------
    matrix : array of shape (N, n + 1)
    activation : str, Activation or callable
    gain : float
    scales : array of shape (N,), optional
        A scale factor for each output.

    Examples
    --------
    >>> DenseLayer([[1, 0], [0, -1]], "relu")([0.6, 0.8]).tolist()
    [0.6, 0.0]
    """

    def __init__(
        self,
        matrix: ArrayLike,
        activation: str | Activation | Elementwise,
        gain: float = 1.0,
        *,
        scales: ArrayLike | None = None,
    ) -> None:
        self.matrix = convert_to_finite_reals(matrix, "matrix")
        shape = self.matrix.shape
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"matrix must have a non-empty shape (N, n + 1); got {shape}.")
        self.activation = resolve_activation(activation)
        self.gain = check_gain(gain)
        self.scales: Array | None = (
            None if scales is None else convert_to_finite_reals(scales, "scales")
        )
        if self.scales is not None and self.scales.shape != shape[:1]:
            raise InputError(f"scales must have shape {shape[:1]}; got {self.scales.shape}.")

    @classmethod
    def random(
        cls,
        outputs: int,
        n: int,
        activation: str | Activation | Elementwise,
        gain: float = 1.0,
        *,
        seed: int | np.random.Generator = 0,
    ) -> Self:
        """Return a layer whose rows are independent and uniform on S^n."""
        return cls(random_points(outputs, n, seed), activation, gain)

    @classmethod
    def exact(
        cls, activation: str | Activation, n: int, gain: float = 1.0, *, rule: Rule | None = None
    ) -> Self:
        """Return a layer whose outputs have exactly the inner products of the continuum layer.

        Its certificate is therefore ``certify(activation, n, gain)``. The activation must be a
        polynomial, and the rule, a product rule by default, needs twice its degree as strength.
        """
        degree = len(get_polynomial_coefficients(activation)) - 1
        rule = rule or product_rule(n, 2 * degree)
        if rule.n != n:
            raise InputError(f"rule must be on S^{n} for n={n}; got a rule on S^{rule.n}.")
        return cls(rule.points, activation, gain, scales=rule.scales(degree))

    @property
    def latent_dim(self) -> int:
        """The number of inputs, n + 1."""
        return self.matrix.shape[1]

    def __repr__(self) -> str:
        rows, columns = self.matrix.shape
        return f"DenseLayer({rows} x {columns}, {self.activation.name!r}, gain={self.gain})"

    def __call__(self, x: Any) -> Any:
        """Return the outputs, of shape (..., N)."""
        x = self.gain * check_vectors(x, self.latent_dim)
        outputs = self.activation(x @ convert_like(self.matrix, x).T)
        return outputs if self.scales is None else outputs * convert_like(self.scales, x)
