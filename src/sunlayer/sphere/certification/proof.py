"""Certify one layer."""

from collections.abc import Callable

import numpy as np
from flint import arb

from sunlayer.activations import Activation, Elementwise
from sunlayer.errors import InputError
from sunlayer.sphere.certification.balls import EnclosureError, set_precision
from sunlayer.sphere.certification.certificate import Certificate
from sunlayer.sphere.certification.minimum import MinimumEnclosure, enclose_series_minimum
from sunlayer.sphere.certification.spectrum import (
    KernelSpectrum,
    enclose_spectrum,
    estimate_spectrum,
)
from sunlayer.sphere.layer import FiniteDifferenceActivation, Layer
from sunlayer.sphere.quadrature import build_coordinate_rule

# Tuned: each series degree, with the relative enclosure width that suffices for an analytic and for
# a piecewise activation. The latter's series converges only algebraically, so its target is looser.
_DEGREES = [(16, 1e-10, 1e-10), *((degree, 1e-7, 1e-4) for degree in (32, 64, 128, 256, 512))]
_UNDECIDED_WIDTH = 1e-10  # Tuned: a narrower enclosure of zero is not worth a higher degree
# Tuned: the base precision; 2 bits per degree are added against cancellation in the monomial basis.
_PRECISION_BITS = 128
# Tuned: the check of a user's derivative must accept rounding error, and reject wrong formulas.
_VALUE_RTOL, _SLOPE_RTOL, _CONVEXITY_RTOL = 1e-14, 1e-6, 1e-12


def certify(activation: str | Activation | Elementwise, n: int, gain: float = 1.0) -> Certificate:
    """Enclose the constant T of the denoising guarantee, for the layer activation(gain * x.z).

    The proof runs the activation's derivative in ball arithmetic. It concerns the continuum
    layer, or an exact realisation of it, and says nothing about a random or a trained matrix.

    Parameters
    ----------
    activation : str, Activation or callable
        Any other callable gets an estimate. So does an `Activation` whose derivative needs more
        than arithmetic, comparisons of its input with its breakpoints, and NumPy's or a tensor's
        exp, expm1, log, log1p, sqrt, sin, cos, sinh, cosh and tanh.
    n : int
        The dimension of the sphere S^n in R^(n+1), from 1 to 1e9.
    gain : float
        The input scale of the activation. With sqrt(n + 1) that input has variance 1.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> certify("elu", n=10).verdict, certify("relu", n=10).verdict
    ('guaranteed', 'no guarantee')
    """
    layer = Layer(activation, n, gain)
    note = "a plain function has no derivative to enclose"
    if not isinstance(layer.activation, FiniteDifferenceActivation):
        try:
            certificate = _build_certificate(layer, enclose_spectrum)
        except EnclosureError as reason:
            note = str(reason)
        else:
            _validate_activation(layer)
            return certificate
    return _build_certificate(layer, estimate_spectrum, note)


def _build_certificate(
    layer: Layer, compute_spectrum: Callable[[Layer, int], KernelSpectrum], note: str = ""
) -> Certificate:
    """Raise the degree of the series until the enclosure is narrow and its sign is known."""
    convex, piecewise = layer.activation.convex, bool(layer.activation.breakpoints)
    for degree, analytic_width, piecewise_width in _DEGREES:
        with set_precision(_PRECISION_BITS + 2 * degree):
            spectrum = compute_spectrum(layer, 0 if convex else degree)
            if convex:  # by the rearrangement inequality, the minimum is at t = -1
                antipodal = spectrum.antipodal
                minimum = MinimumEnclosure(antipodal.lower(), antipodal.upper(), -1.0)
                break
            minimum = enclose_series_minimum(spectrum, layer.n + 2)
        width = float(minimum.upper - minimum.lower) / max(float(spectrum.power), 1e-300)
        decided = minimum.lower > 0 or minimum.upper <= 0 or width < _UNDECIDED_WIDTH
        if decided and width <= (piecewise_width if piecewise else analytic_width):
            break

    s, weights = build_coordinate_rule(layer.n, layer.cuts)
    values = layer.value(s)
    with set_precision(_PRECISION_BITS):
        scale, half = arb(layer.gain) ** 2 / (layer.n + 1), arb(layer.n + 1) / 2
        return Certificate.from_balls(
            MinimumEnclosure(minimum.lower * scale, minimum.upper * scale, minimum.argmin),
            end_slope=spectrum.power * scale,
            log_volume=arb(2).log() + half * arb.pi().log() - half.lgamma(),
            variance=float(weights @ (values - weights @ values) ** 2),
            power=float(weights @ values**2),
            activation=layer.activation.name,
            n=layer.n,
            gain=layer.gain,
            note=note,
        )


def _validate_activation(layer: Layer) -> None:
    """Check the declared derivative and convexity, which the proof assumes, in floating point."""
    # A cut within rounding of a panel's edge gives nodes that coincide.
    s = np.unique(build_coordinate_rule(layer.n + 2, layer.cuts)[0])
    values, slopes = layer.value(s), layer.slope(s)
    # By the mean value theorem, a chord's slope is near those at the nodes around it.
    chords = np.diff(values)[1:-1] / np.diff(s)[1:-1]
    nearby = np.lib.stride_tricks.sliding_window_view(slopes, 4)
    rounding = _VALUE_RTOL * np.abs(values).max() / np.diff(s)[1:-1]
    tolerance = np.ptp(nearby, axis=1) + _SLOPE_RTOL * np.abs(slopes).max() + rounding
    mismatch = np.abs(chords - nearby[:, 1:3].mean(axis=1)) > tolerance
    name = layer.activation.name
    if mismatch.any():
        raise InputError(
            f"The derivative of {name} does not match its values near "
            f"{layer.gain * s[mismatch.argmax() + 1]:.3g}. Correct it, or remove the discontinuity."
        )
    if layer.activation.convex and np.diff(slopes).min() < -_CONVEXITY_RTOL * np.abs(slopes).max():
        raise InputError(f"{name} has convex=True, but its derivative decreases. Set convex=False.")
