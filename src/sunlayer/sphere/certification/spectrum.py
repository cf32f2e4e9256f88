"""The harmonic spectrum of an activation's derivative, enclosed rigorously or estimated.

With f = theta' / gain, (n + 1) kappa' / gain^2 is the kernel of f on S^m, for m = n + 2.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from flint import acb, arb, ctx

from sunlayer.sphere.certification.balls import EnclosureError, continue_analytically
from sunlayer.sphere.harmonics import harmonic_dimension, iterate_orthonormal, iterate_zonal
from sunlayer.sphere.layer import Layer
from sunlayer.sphere.quadrature import build_coordinate_rule

Piece = Callable[[acb], acb]

_TOLERANCE = 1e-14  # Tuned: for each panel, relative to the RMS of f; near float64 resolution
# Tuned: the sum of the semi-axes of the Bernstein ellipse around [-1, 1]. A larger ellipse gives
# faster convergence, but is more likely to contain a singularity.
_RHO = 3
# Tuned: a panel is bisected if it needs more nodes than this; trades panels against nodes.
_BASE_NODES, _NODES_PER_DEGREE = 40, 0.75
_NODE_MULTIPLE = 8  # Tuned: node counts are rounded up, so that cached rules are reused
_MAX_PANELS = 2000  # Limit: panels examined before the proof is abandoned


@dataclass(frozen=True)
class KernelSpectrum:
    """Means over a coordinate s of S^m."""

    power: arb  # E[f(s)^2], the kernel of f at t = 1
    antipodal: arb  # E[f(s) f(-s)], the kernel at t = -1
    weights: list[arb]  # E[f q_k]^2, the coefficient of P_{m,k} in the kernel


def estimate_spectrum(layer: Layer, degree: int) -> KernelSpectrum:
    """Return the spectrum from floating-point quadrature, as balls of zero radius."""
    s, weights = build_coordinate_rule(layer.n + 2, layer.cuts, degree)
    f = layer.slope(s) / layer.gain
    series = [arb((weights * f) @ q) ** 2 for q in iterate_orthonormal(layer.n + 2, degree, s)]
    return KernelSpectrum(arb(float(weights @ f**2)), arb(float(weights @ (f * f[::-1]))), series)


def enclose_spectrum(layer: Layer, degree: int) -> KernelSpectrum:
    """Return balls that contain the spectrum, at the working precision.

    The integrals run over u in [0, pi/2] with s = +-sin(u), so that the density cos(u)^(m-1) is
    entire. One Gauss-Legendre rule serves all of them, and each carries its error bound.
    """
    m = layer.n + 2
    norms = [arb(harmonic_dimension(m, k)).sqrt() for k in range(degree + 1)]
    rms = max(math.sqrt(float(estimate_spectrum(layer, 0).power)), 1e-100)
    nodes: list[tuple[arb, arb, arb, arb]] = []
    errors = np.zeros(3, dtype=object)
    for panel, count, error in _subdivide_panels(layer, norms, rms):
        nodes += panel.sample(count)
        errors += error
    samples: Any = np.array(nodes, dtype=np.object_)
    s, weights, right, left = samples.reshape(-1, 4).T
    power, antipodal, term = (arb(0, error) for error in errors)
    parts = weights * (right + left), weights * (right - left)
    polynomials = iterate_zonal(m, degree, s)
    amplitudes = (norms[k] * (parts[k % 2] @ p) + term for k, p in enumerate(polynomials))
    return KernelSpectrum(
        power + weights @ (right * right + left * left),
        antipodal + 2 * (weights @ (right * left)),
        [amplitude * amplitude for amplitude in amplitudes],
    )


@dataclass(frozen=True)
class _Panel:
    """An interval of u on which f(sin u) and f(-sin u) are analytic."""

    centre: arb
    half_width: arb
    right: Piece
    left: Piece
    gain: float
    m: int
    scale: arb  # the density of u is scale * cos(u)^(m-1)

    def bisect(self) -> list["_Panel"]:
        half = self.half_width / 2
        return [replace(self, centre=self.centre + step, half_width=half) for step in (-half, half)]

    def sample(self, count: int) -> Iterator[tuple[arb, arb, arb, arb]]:
        """Yield s, its weight, f(s) and f(-s) at each node of a Gauss-Legendre rule."""
        for node, weight in _build_legendre_rule(count, ctx.prec):
            s, cosine = (self.centre + self.half_width * node).sin_cos()
            x = acb(self.gain * s)
            density = self.scale * cosine ** (self.m - 1)
            yield s, weight * self.half_width * density, self.right(x).real, self.left(-x).real

    def compute_bounds(self, real_radius: arb, imaginary_radius: arb) -> tuple[arb, arb, arb, arb]:
        """Bound |s|, the density, |f(s)| and |f(-s)| on a box of u, in units of `half_width`."""
        real = self.centre + arb(0, real_radius * self.half_width)
        u = acb(real, arb(0, imaginary_radius * self.half_width))
        s = u.sin()
        # |cos(x + iy)|^2 = cos(x)^2 + sinh(y)^2, and no x is nearer to pi than the minimum is to 0.
        cosine = u.real.lower().max(arb(0)).cos().abs_upper()
        square = cosine**2 + u.imag.abs_upper().sinh() ** 2
        density = self.scale * square.sqrt() ** (self.m - 1)
        right, left = self.right(self.gain * s), self.left(-self.gain * s)
        return s.abs_upper(), density.abs_upper(), right.abs_upper(), left.abs_upper()


def _subdivide_panels(
    layer: Layer, norms: list[arb], rms: float
) -> Iterator[tuple[_Panel, int, list[arb]]]:
    """Yield panels, their node counts, and their error bounds: power, antipodal and amplitude."""
    panels, degree = list(_build_initial_panels(layer)), len(norms) - 1
    for _ in range(_MAX_PANELS):
        if not panels:
            return
        panel = panels.pop()
        _, density, right, left = panel.compute_bounds(arb(1), arb(0))
        mass = 2 * panel.half_width * density
        power = mass * (right * right + left * left)
        if power < (_TOLERANCE * rms) ** 2:  # omitted, and bounded by Cauchy-Schwarz
            yield panel, 0, [power, 2 * mass * right * left, power.abs_upper().sqrt()]
            continue

        rho = arb(_RHO)
        max_s, density, right, left = panel.compute_bounds((rho + 1 / rho) / 2, (rho - 1 / rho) / 2)
        # The roots of q are real and symmetric, so |q(z)| <= |q(ir)| wherever |z| <= r.
        values = iterate_zonal(panel.m, degree, acb(0, max_s))
        max_basis = sum(norm * abs(p) for norm, p in zip(norms, values, strict=True))
        maxima = [right * right + left * left, 2 * right * left, max_basis * (right + left)]
        # An integrand below M in the ellipse has Chebyshev coefficients below 2 M rho^-k. A rule of
        # N nodes is inexact only for even k >= 2N, by at most 32/15 each. Sum the series.
        factor = 64 * panel.half_width * density * rho**2 / (15 * (rho**2 - 1))
        excess = factor * (maxima[0] / rms + maxima[2]) / (_TOLERANCE * rms)
        min_count = float((excess.abs_upper() + 1).log()) / (2 * math.log(_RHO))
        if min_count <= _BASE_NODES + _NODES_PER_DEGREE * degree:
            count = _NODE_MULTIPLE * (int(min_count) // _NODE_MULTIPLE + 1)
            yield panel, count, [factor * maximum / rho ** (2 * count) for maximum in maxima]
        else:
            panels += panel.bisect()
    raise EnclosureError("its derivative is singular, or varies too fast, between its breakpoints")


def _build_initial_panels(layer: Layer) -> Iterator[_Panel]:
    """Yield one panel for each interval between the absolute values of the breakpoints."""
    gain, m, derivative = layer.gain, layer.n + 2, layer.activation.derivative
    scale = ((arb(m + 1) / 2).lgamma() - (arb(m) / 2).lgamma()).exp() / arb.pi().sqrt()
    levels = {0.0, gain, *(abs(point) for point in layer.activation.breakpoints)}
    for low, high in pairwise(sorted(level for level in levels if level <= gain)):
        start = (arb(low) / gain).asin()
        end = (arb(high) / gain).asin() if high < gain else arb.pi() / 2
        right = continue_analytically(derivative, (low, high))
        left = continue_analytically(derivative, (-high, -low))
        yield _Panel((start + end) / 2, (end - start) / 2, right, left, gain, m, scale)


@lru_cache(maxsize=128)
def _build_legendre_rule(count: int, precision: int) -> list[tuple[arb, arb]]:
    """Return the nodes and weights of a rule of even size, at the working precision."""
    upper = [arb.legendre_p_root(count, k, weight=True) for k in range(count // 2)]
    return upper + [(-node, weight) for node, weight in upper]
