"""Evaluate an activation's own formula in ball arithmetic, so that a proof covers that formula."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from sunlayer.activations import Elementwise

Span = tuple[float, float]

_PRECISION_LOCK = RLock()


@contextmanager
def set_precision(bits: int) -> Iterator[None]:
    """Set the working precision. FLINT's is process-wide, so a lock serialises threads."""
    with _PRECISION_LOCK, ctx.workprec(bits):
        yield


class EnclosureError(Exception):
    """A formula cannot be enclosed in ball arithmetic."""


def continue_analytically(formula: Elementwise, span: Span) -> Callable[[acb], acb]:
    """Return the analytic continuation of the piece that a formula takes on an open interval.

    The result encloses that function on a complex ball that meets the interval. It is not
    finite if the function may have a pole or a branch cut in the ball.
    """

    def enclose(x: acb) -> acb:
        try:
            return _to_ball(np.asarray(formula(Ball(x, span)), dtype=object).item())
        except (AttributeError, TypeError) as error:
            raise EnclosureError(
                "its derivative uses an operation that has no ball form"
            ) from error

    return enclose


def _to_ball(value: Any) -> acb:
    """Enclose a value. A float of over 24 significant bits gets a radius of two roundings."""
    if isinstance(value, Ball):
        return value.z
    value = float(value)
    is_exact = abs(value.as_integer_ratio()[0]) < 2**24
    return acb(arb(value, 0 if is_exact else abs(value) * 2**-51))


def _wrap_method(function: Callable[..., acb]) -> Callable[..., "Ball"]:
    return lambda self, *others: Ball(function(self.z, *map(_to_ball, others)))


class Ball:
    """A complex ball with the methods of a tensor, which NumPy's functions also call.

    Only the formula's input and its negative have a ``span``: the interval that they cover on the
    current piece. A comparison raises `EnclosureError` unless it is constant on that interval.
    """

    __slots__ = ("span", "z")

    def __init__(self, z: acb, span: Span | None = None) -> None:
        self.z, self.span = z, span

    __add__ = __radd__ = _wrap_method(lambda z, other: z + other)
    __mul__ = __rmul__ = _wrap_method(lambda z, other: z * other)
    __sub__ = _wrap_method(lambda z, other: z - other)
    __rsub__ = _wrap_method(lambda z, other: other - z)
    __truediv__ = _wrap_method(lambda z, other: z / other)
    __rtruediv__ = _wrap_method(lambda z, other: other / z)
    __pow__ = _wrap_method(lambda z, other: z.pow(other, analytic=True))
    exp, expm1, erf, erfc = map(_wrap_method, (acb.exp, acb.expm1, acb.erf, acb.erfc))
    sin, cos, sinh, cosh, tanh = map(_wrap_method, (acb.sin, acb.cos, acb.sinh, acb.cosh, acb.tanh))
    sigmoid = _wrap_method(lambda z: (1 + (z / 2).tanh()) / 2)
    sqrt = _wrap_method(lambda z: z.sqrt(analytic=True))
    log = _wrap_method(lambda z: z.log(analytic=True))
    log1p = _wrap_method(lambda z: (1 + z).log(analytic=True))

    def logaddexp(self, other: Any) -> "Ball":
        difference = self - other
        if difference.z.real.mid() > 0:
            return self + (-difference).exp().log1p()
        return difference.exp().log1p() + other

    def new_zeros(self, shape: tuple[()]) -> float:
        return 0.0

    def __neg__(self) -> "Ball":
        return Ball(-self.z, self.span and (-self.span[1], -self.span[0]))

    def __gt__(self, threshold: Any) -> bool:
        if self.span is None or isinstance(threshold, Ball):
            raise EnclosureError("its derivative branches on something other than its input")
        if self.span[0] < threshold < self.span[1]:
            raise EnclosureError(
                f"its derivative branches at {threshold:g}, which is not a breakpoint"
            )
        return bool(self.span[1] > threshold)

    def __lt__(self, threshold: Any) -> bool:
        return -self > -threshold

    def __ge__(self, threshold: Any) -> bool:
        return not self < threshold

    def __le__(self, threshold: Any) -> bool:
        return not self > threshold

    def __eq__(self, threshold: object) -> bool:
        return not (self > threshold or self < threshold)

    def __bool__(self) -> bool:
        return self != 0

    def __abs__(self) -> "Ball":
        return self if self > 0 else -self

    def clamp(self, min: float = -np.inf, max: float = np.inf) -> "Ball":
        bound = min if self < min else max if self > max else None
        return self if bound is None else Ball(_to_ball(bound), (bound, bound))

    def relu(self) -> "Ball":
        return self.clamp(min=0.0)

    def sign(self) -> "Ball":
        return Ball(acb(1 if self > 0 else -1 if self < 0 else 0))
