"""The registry of activations by name, and polynomial activations, whose names are parsed."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from sunlayer.activations.activation import Activation
from sunlayer.errors import InputError

_REGISTRY: dict[str, Activation] = {}
_ALIASES = {"linear": "id"}
_POLYNOMIAL_PREFIX = "poly:"


def get_activation(activation: str | Activation) -> Activation:
    """Look up an activation by name.

    Parameters
    ----------
    activation : str or Activation
        A registered name, or ``"poly:0,1,0.5"`` for the polynomial x + x^2 / 2. An `Activation`
        is returned unchanged.

    Returns
    -------
    Activation
    """
    if isinstance(activation, Activation):
        return activation
    if isinstance(activation, str) and activation.startswith(_POLYNOMIAL_PREFIX):
        return polynomial(activation.removeprefix(_POLYNOMIAL_PREFIX).split(","))
    names = [*_REGISTRY, *_ALIASES]
    if not isinstance(activation, str) or activation not in names:
        raise InputError(
            f"activation must be one of {', '.join(names)}, or polynomial coefficients in "
            f"ascending order, as in poly:0,1,0.5; got {activation!r}."
        )
    return _REGISTRY[_ALIASES.get(activation, activation)]


def register_activation(activation: Activation) -> Activation:
    """Register an activation, so that every `activation` parameter accepts its name.

    Parameters
    ----------
    activation : Activation
        Its name must be unused. The generative methods call its formulas on tensors, and a model
        that was saved with it loads only after it is registered again.

    Returns
    -------
    Activation
        The argument.
    """
    if not isinstance(activation, Activation):
        raise InputError(
            "activation must be an Activation(name, value, derivative, second_derivative); "
            f"got {activation!r}."
        )
    if activation.name in _REGISTRY | _ALIASES or activation.name.startswith(_POLYNOMIAL_PREFIX):
        raise InputError(f"activation.name {activation.name!r} is already registered or reserved.")
    _REGISTRY[activation.name] = activation
    return activation


def polynomial(coefficients: Sequence[Any]) -> Activation:
    """Return the activation ``sum(coefficients[k] * x**k)``.

    Parameters
    ----------
    coefficients : sequence of float
        In ascending order of degree.

    Returns
    -------
    Activation
    """
    try:
        terms = [float(term) for term in coefficients]
    except (TypeError, ValueError):
        terms = []
    if not terms or not all(map(math.isfinite, terms)):
        raise InputError(
            f"coefficients must be finite numbers in ascending order; got {coefficients!r}."
        )

    def evaluate_derivative(order: int, x: Any) -> Any:
        """Evaluate the derivative of the given order by Horner's method."""
        total = 0.0 * x
        for k in reversed(range(order, len(terms))):
            total = total * x + terms[k] * math.perm(k, order)
        return total

    name = _POLYNOMIAL_PREFIX + ",".join(repr(term).removesuffix(".0") for term in terms)
    value, first, second = (partial(evaluate_derivative, order) for order in range(3))
    return Activation(name, value, first, second, odd=not any(terms[::2]), coefficients=(*terms,))
