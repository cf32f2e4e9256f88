"""Theorems 3 and 4 of Jin, Mixon and Villar: bounds on the critical points of denoising.

The problem is to minimise the distance between a layer's output for x and y, over unit x, where
y is the output for x# plus a noise eta. Norms are root mean squares over the sphere; for a stack,
or for `DenseLayer.exact`, that is the Euclidean norm of the vector of outputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_integer, check_number
from sunlayer.sphere.certification.certificate import Certificate
from sunlayer.sphere.certification.proof import certify
from sunlayer.sphere.checks import MAX_DEGREE, Array
from sunlayer.sphere.cubature import product_rule, random_points
from sunlayer.sphere.harmonics import (
    compute_end_slopes,
    compute_log_dimensions,
    harmonic_basis,
    harmonic_dimension,
)
from sunlayer.sphere.layer import Layer
from sunlayer.sphere.stack import Stack

_MAX_NOISE_NORM = 1e300  # Limit: near the largest float64, so that infinity is rejected
_DIFFERENCE_STEP = 1e-5  # Tuned: truncation against rounding error of a central difference
# Tuned: the default degree and the sample count trade time against the tightness of the bounds.
_MAX_DEFAULT_DEGREE, _MAX_BASIS_ELEMENTS = 8, 2**23
_SAMPLE_COUNT = 4096
_STANDARD_ERRORS = 3  # Tuned: the margin on Monte Carlo means; confidence against tightness
# Tuned: the random search trades time against the risk of missing the maximum.
_INITIAL_COUNT, _OFFSPRING_COUNT, _ELITE_COUNT = 256, 64, 8
_SEARCH_RADII = np.geomspace(0.5, 1e-3, 20)


@dataclass(frozen=True)
class Expansion:
    """A function as a harmonic series plus a remainder."""

    blocks: list[Array]  # coordinates in the harmonic basis, by degree
    remainder: float  # its norm on random points, with three standard errors added
    norm: float  # that of the function, likewise; exact if there is no remainder


def _expand_noise(noise: Callable[[Array], Array], n: int, degree: int | None) -> Expansion:
    """Expand a function by cubature, and estimate truncation and aliasing on random points."""

    def evaluate_noise(points: Array) -> Array:
        values = convert_to_finite_reals(noise(points), "noise")
        if values.shape != points.shape[:1]:
            raise InputError(
                f"noise must return one value for each row; got shape {values.shape} for points "
                f"of shape {points.shape}."
            )
        return values

    degree = check_integer(_choose_degree(n) if degree is None else degree, "degree", 0, MAX_DEGREE)
    points = random_points(_SAMPLE_COUNT, n)
    sampled = evaluate_noise(points)
    blocks = [np.array([sampled.mean()])]
    if degree:
        rule = product_rule(n, 2 * degree)
        weighted = rule.weights * evaluate_noise(rule.points)
        blocks = [weighted @ block for block in harmonic_basis(rule.points, degree)]
    series = _evaluate_series(blocks, points) if degree else blocks[0]
    power = sum(block @ block for block in blocks) + _bound_mean(sampled**2 - series**2)
    remainder = _bound_mean((sampled - series) ** 2) ** 0.5
    return Expansion(blocks, remainder, math.sqrt(max(power, 0)))


def _search_max_gradient(layer: Layer, blocks: list[Array]) -> float:
    """Search for the largest gradient along the sphere of h(x) = <output for x, noise>."""
    degree, rng = len(blocks) - 1, np.random.default_rng(0)
    h = [b * block for b, block in zip(layer.coefficients(degree), blocks, strict=True)]
    offsets = _DIFFERENCE_STEP * np.array([1, -1])[:, None, None, None] * np.eye(layer.n + 1)

    def compute_gradient_norms(x: Array) -> Array:
        shifted = x[:, None] + offsets
        shifted /= np.linalg.norm(shifted, axis=-1, keepdims=True)
        forward, backward = _evaluate_series(h, shifted)
        return np.linalg.norm(forward - backward, axis=-1) / (2 * _DIFFERENCE_STEP)

    # Elitist random search with a decreasing radius.
    best = random_points(_INITIAL_COUNT, layer.n, rng)
    for radius in _SEARCH_RADII:
        parents = np.repeat(best, _OFFSPRING_COUNT // len(best), axis=0)
        candidates = np.r_[best, parents + radius * random_points(len(parents), layer.n, rng)]
        candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
        norms = compute_gradient_norms(candidates)
        best = candidates[np.argsort(-norms)[:_ELITE_COUNT]]
    return float(norms.max())


def _evaluate_series(blocks: list[Array], points: Array) -> Array:
    basis = harmonic_basis(points, len(blocks) - 1)
    return np.sum([y @ block for y, block in zip(basis, blocks, strict=True)], axis=0)


def _bound_mean(samples: Array) -> float:
    return float(samples.mean() + _STANDARD_ERRORS * samples.std() / math.sqrt(len(samples)))


def _choose_degree(n: int) -> int:
    for k in range(_MAX_DEFAULT_DEGREE, 0, -1):
        point_count = (2 * k + 1) * (k + 1) ** min(n - 1, 64)
        if point_count * harmonic_dimension(n + 1, k) <= _MAX_BASIS_ELEMENTS:
            return k
    return 0


@dataclass(frozen=True, kw_only=True)
class NoiseBounds:
    """The bounds of Theorem 4 for one noise. Multiply an epsilon by vol(S^n) for the paper's units.

    Attributes
    ----------
    noise : float
        The norm of eta.
    epsilon : float
        An upper bound on the gradient along the sphere of h(x) = <output for x, eta>.
    epsilon_found : float or None
        For a noise function, the largest such gradient that a search of its expansion found.
    correlation : float
        Every critical point has |x.x#| >= sqrt(1 - (epsilon / tau)^2). It is 0, a vacuous
        bound, once epsilon reaches tau.
    distance : float
        A global minimiser has |x - x#| <= 2 noise / sqrt(tau). It is at most 2.
    tolerated : float
        The norm up to which ``correlation`` is positive, for a noise of this shape. If only a
        norm was given, it holds for every shape.
    paper_epsilon, paper_correlation, paper_tolerated : float
        The same from the paper's bound (tau - epsilon) / (tau + epsilon). For a noise function,
        epsilon is that of Theorem 4(b), with its missing factor restored; for a norm, it is ours.
    proved : bool
        Whether tau is proved and the norm was given. A noise function is only sampled, so its
        bounds are estimates.
    """

    noise: float
    epsilon: float
    epsilon_found: float | None
    correlation: float
    distance: float
    tolerated: float
    paper_epsilon: float
    paper_correlation: float
    paper_tolerated: float
    proved: bool


def noiseless_recovery(layer: Layer | Stack) -> bool | None:
    """Return whether x# and -x# are the only critical points when there is no noise (Theorem 3).

    That needs kappa' > 0 on the open interval only, so ReLU qualifies although its T is 0.
    The answer is None where neither it nor its opposite is proved.

    Parameters
    ----------
    layer : Layer or Stack

    Returns
    -------
    bool or None
    """
    certificate = _certify_layer(layer)
    if not certificate.proved:
        return None
    if certificate.minimum[0] > 0:
        return True
    if certificate.minimum[1] < 0 or certificate.end_slope[1] == 0:
        return False
    if isinstance(layer, Layer) and layer.activation.convex:
        # Then theta' >= 0 throughout, and is positive on hemispheres, any two of which overlap.
        left_slope, right_slope = layer.activation.derivative(np.array([-layer.gain, math.ulp(0)]))
        return bool(left_slope >= 0 and right_slope > 0) or None
    return None


def noise_bounds(
    layer: Layer | Stack, noise: float | Callable[[Array], Array], *, degree: int | None = None
) -> NoiseBounds:
    """Bound every critical point, and the global minimiser, under noise (Theorem 4).

    Parameters
    ----------
    layer : Layer or Stack
    noise : float or callable
        The norm of eta; or, for a `Layer`, eta itself, which maps points of shape (N, n + 1) to
        N values and gives sharper bounds.
    degree : int, optional
        A noise function is expanded up to this degree, on (2 degree + 1) (degree + 1)^(n - 1)
        points; the default is limited by cost, to 8 up to n = 3 and 0 from n = 19. The
        remainder is estimated on random points, and bounded by its norm.

    Returns
    -------
    NoiseBounds

    Examples
    --------
    >>> round(noise_bounds(Layer("elu", n=10), 0.05).correlation, 3)
    0.982
    """
    certificate = _certify_layer(layer)
    tau, end_slope = certificate.tau[0], certificate.end_slope[1]
    max_gradient = None
    if not callable(noise):
        norm = check_number(noise, "noise, as a norm,", 0, _MAX_NOISE_NORM)
        rate = paper_rate = math.sqrt(end_slope)  # epsilon for a noise of norm 1
    elif isinstance(layer, Layer):
        expansion = _expand_noise(noise, layer.n, degree)
        norm = expansion.norm
        rate, paper_rate = _compute_epsilon_rates(layer, expansion, end_slope)
        if len(expansion.blocks) > 1:
            max_gradient = _search_max_gradient(layer, expansion.blocks)
    else:
        raise InputError(f"noise must be the noise vector's norm for a Stack; got {noise!r}.")

    epsilon, paper = rate * norm, paper_rate * norm
    return NoiseBounds(
        noise=norm,
        epsilon=epsilon,
        epsilon_found=max_gradient,
        correlation=math.sqrt(1 - (epsilon / tau) ** 2) if epsilon < tau else 0.0,
        distance=min(2.0, 2 * norm / math.sqrt(tau)) if tau else 2.0,
        tolerated=_compute_max_noise(tau, rate),
        paper_epsilon=paper,
        paper_correlation=(tau - paper) / (tau + paper) if paper < tau else 0.0,
        paper_tolerated=_compute_max_noise(tau, paper_rate),
        proved=certificate.proved and not callable(noise),
    )


def _compute_epsilon_rates(layer: Layer, noise: Expansion, end_slope: float) -> tuple[float, float]:
    """Return the sharper epsilon and the paper's, each over the norm of the noise."""
    degree, max_rate = len(noise.blocks) - 1, math.sqrt(end_slope)
    if not noise.norm:
        return max_rate, max_rate
    fractions = np.array([np.linalg.norm(block) for block in noise.blocks]) / noise.norm
    slopes, weights = compute_end_slopes(layer.n, degree), layer.weights(degree)
    dimensions = np.exp(compute_log_dimensions(layer.n, degree))
    remainder = max_rate * noise.remainder / noise.norm
    sharp, paper = np.sqrt(weights * slopes), np.sqrt(weights * dimensions) * slopes
    return min(max_rate, float(sharp @ fractions + remainder)), float(paper @ fractions + remainder)


def _compute_max_noise(tau: float, rate: float) -> float:
    return tau / rate if rate else math.inf if tau else 0.0


def _certify_layer(layer: Layer | Stack) -> Certificate:
    if isinstance(layer, Stack):
        return layer.certify()
    if isinstance(layer, Layer):
        return certify(layer.activation, layer.n, layer.gain)
    raise InputError(
        f"layer must be a Layer or a Stack; got {layer!r}. For DenseLayer.exact, pass the Layer of "
        "the same activation, n and gain. The theorems do not cover any other matrix."
    )
