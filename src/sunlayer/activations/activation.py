"""The `Activation` type."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Elementwise = Callable[[Any], Any]
"""Maps a NumPy array or a torch tensor to one of the same type and shape."""


@dataclass(frozen=True)
class Activation:
    """A continuous, piecewise smooth function of one variable.

    Attributes
    ----------
    name : str
        The key for `get_activation` and the command line.
    value, derivative, second_derivative : callable
        Elementwise functions. The derivatives are those of the smooth pieces: a kink adds
        no point mass, and at a breakpoint either side may be returned.
    breakpoints : tuple of float
        The points at which the function is not analytic.
    odd : bool
        Whether ``value(-x) == -value(x)``.
    convex : bool
        Whether the derivative is non-decreasing. A certificate then needs only one integral.
    coefficients : tuple of float
        Polynomial coefficients in ascending order. Empty for any other function.
    value_and_slope : callable, optional
        Returns ``value(x), derivative(x)`` for a NumPy array, where sharing their work saves time.
        Its absolute error may be one machine epsilon even for small values: `invert` uses it only
        for its first steps, in single precision.

    Examples
    --------
    >>> cube = Activation("cube", lambda x: x**3, lambda x: 3 * x**2, lambda x: 6 * x, odd=True)
    >>> cube(2.0), cube.derivative(2.0)
    (8.0, 12.0)
    """

    name: str
    value: Elementwise = field(repr=False)
    derivative: Elementwise = field(repr=False)
    second_derivative: Elementwise = field(repr=False)
    breakpoints: tuple[float, ...] = ()
    odd: bool = False
    convex: bool = False
    coefficients: tuple[float, ...] = ()
    value_and_slope: Callable[[Any], tuple[Any, Any]] | None = field(default=None, repr=False)

    @property
    def kinkless(self) -> bool:
        """Whether the function is continuously differentiable (C¹) at every breakpoint."""
        left, right = np.nextafter(np.array(self.breakpoints, float), [[-np.inf], [np.inf]])
        return np.allclose(self.derivative(left), self.derivative(right))

    def __call__(self, x: Any) -> Any:
        """Return ``value(x)``."""
        return self.value(x)
