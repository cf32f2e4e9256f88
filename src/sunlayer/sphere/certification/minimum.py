"""Enclose the minimum of a kernel on [-1, 1] in ball arithmetic."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass

from flint import arb, arb_poly, fmpq_poly

from sunlayer.sphere.certification.spectrum import KernelSpectrum
from sunlayer.sphere.harmonics import iterate_zonal

_TOLERANCE = 1e-13  # Tuned: relative to the value at t = 1; near the resolution of float64
_MAX_SPLITS = 2000  # Limit: bisections; the bound stays valid, but wider, if it is reached
_MIN_INTERVAL = 2**-50  # Derived: midpoints in [0, 1] must be exact in 53 bits


@dataclass(frozen=True)
class MinimumEnclosure:
    """Exact bounds on a minimum, and a point at which the upper one holds."""

    lower: arb
    upper: arb
    argmin: float


def enclose_minimum(function: Callable[[arb], arb], curvature: arb) -> tuple[arb, arb]:
    """Return a lower bound on ``function`` over [-1, 1] and the best point, by branch and bound.

    The second derivative of ``function(cos(psi))`` must nowhere exceed ``curvature``. For a sum
    of Gegenbauer polynomials with positive weights, its derivative at 1 is such a number.
    """
    values = {x: function(arb(x).cos_pi()).lower() for x in (0.0, 1.0)}
    error_factor = (curvature * arb.pi() ** 2 / 8).upper()
    tolerance = _TOLERANCE * abs(values[0.0])

    def bound_interval(a: float, b: float) -> tuple[arb, float, float]:
        return (min(values[a], values[b]) - error_factor * arb(b - a) ** 2).lower(), a, b

    best = min((1.0, 0.0), key=values.__getitem__)
    intervals = [bound_interval(0.0, 1.0)]  # of psi / pi; their ends are dyadic, and so exact
    for _ in range(_MAX_SPLITS):
        lower, a, b = intervals[0]
        if values[best] - lower <= tolerance or b - a < _MIN_INTERVAL:
            break
        middle = (a + b) / 2
        values[middle] = function(arb(middle).cos_pi()).lower()
        best = min(best, middle, key=values.__getitem__)
        heapq.heapreplace(intervals, bound_interval(a, middle))
        heapq.heappush(intervals, bound_interval(middle, b))
    return intervals[0][0], arb(best).cos_pi()


def enclose_series_minimum(spectrum: KernelSpectrum, m: int) -> MinimumEnclosure:
    """Enclose the minimum of a kernel on S^m, given its series up to an even degree."""
    degree, t = len(spectrum.weights) - 1, fmpq_poly([0, 1])
    # Radii are kept out of the polynomial, whose monomial coefficients would amplify them.
    terms = zip(spectrum.weights, iterate_zonal(m, degree, t), strict=True)
    series = sum((arb_poly(p) * weight.mid() for weight, p in terms), arb_poly())
    radius = sum(weight.rad() for weight in spectrum.weights)
    omitted = abs(spectrum.power - sum(spectrum.weights)).upper()  # by Parseval
    tail = _build_envelope(m, degree) * omitted
    lower, argmin = enclose_minimum(series - tail, (series + tail).derivative()(arb(1)))
    lower, upper = (lower - radius).lower(), ((series + tail)(argmin) + radius).upper()
    if upper < spectrum.antipodal.upper():
        return MinimumEnclosure(lower, upper, float(argmin))
    return MinimumEnclosure(lower, spectrum.antipodal.upper(), -1)


def _build_envelope(m: int, degree: int) -> arb_poly:
    """Return a polynomial that bounds |P_{m,k}(t)| on [-1, 1] for every k past an even degree.

    Laplace's integral gives P_{m,k}(t) = E[(t + i sqrt(1 - t^2) w)^k], for a coordinate w of
    S^(m-1), so E[(t^2 + (1 - t^2) w^2)^(degree/2)] is one. Like the P, it is a sum of cosines of
    multiples of psi with positive weights.
    """
    half, total, moment = degree // 2, arb_poly(), arb(1)
    sine = arb_poly([1])  # (1 - t^2)^j
    for j in range(half + 1):
        total = total.left_shift(2) + sine * (moment * math.comb(half, j))
        sine, moment = sine - sine.left_shift(2), moment * (2 * j + 1) / (m + 2 * j)
    return total


def round_outward(lower: arb, upper: arb) -> tuple[float, float]:
    """Return the narrowest interval of floats from ``lower.lower()`` to ``upper.upper()``."""
    low, high = float(lower.lower()), float(upper.upper())
    return (
        low if arb(low) <= lower else math.nextafter(low, -math.inf),
        high if arb(high) >= upper else math.nextafter(high, math.inf),
    )
