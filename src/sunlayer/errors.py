"""The exception that marks a fault in the input, and the checks that every package needs."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message names the cause and what to do."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` of the parameter `name` that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of: {', '.join(choices)}; got {value!r}.")


def check_integer(value: Any, name: str, minimum: int, maximum: float = inf) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and minimum <= int(value) <= maximum
    ):
        limits = f"of at least {minimum}" if maximum == inf else f"from {minimum} to {maximum:,}"
        raise InputError(f"{name} must be an integer {limits}; got {value!r}.")
    return int(value)


def check_number(value: Any, name: str, minimum: float, maximum: float) -> float:
    """Return `value` as a float, if it is a real number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not (
        isinstance(value, Real) and minimum <= float(value) <= maximum
    ):
        raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}; got {value!r}.")
    return float(value)
