"""Spherical harmonics on S^n in R^(n+1): dimensions, zonal polynomials and an orthonormal basis."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_torch_array
from numpy.typing import ArrayLike

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_integer
from sunlayer.sphere.checks import MAX_DEGREE, Array, check_cosines, check_n, check_size


def log_volume(n: int) -> float:
    """Return the logarithm of the surface measure of S^n, which itself underflows at n = 438.

    Parameters
    ----------
    n : int
        The dimension of the sphere S^n in R^(n+1).

    Returns
    -------
    float
    """
    half = (check_n(n) + 1) / 2
    return math.log(2) + half * math.log(math.pi) - math.lgamma(half)


def harmonic_dimension(n: int, k: int) -> int:
    """Return alpha_{n,k}, the dimension of the harmonics of degree k on S^n.

    Parameters
    ----------
    n : int
        The dimension of the sphere S^n in R^(n+1).
    k : int

    Returns
    -------
    int
    """
    return math.comb(n + k, k) - (math.comb(n + k - 2, k - 2) if k > 1 else 0)


def compute_log_dimensions(n: int, degree: int) -> Array:
    """Return log alpha_{n,k} for k = 0..degree."""
    return np.array([math.log(harmonic_dimension(n, k)) for k in range(degree + 1)])


def compute_end_slopes(n: int, degree: int) -> Array:
    """Return P'_{n,k}(1) = k (k + n - 1) / n for k = 0..degree."""
    k = np.arange(degree + 1.0)
    return k * (k + n - 1) / n


def gegenbauer(n: int, degree: int, t: ArrayLike, *, paper: bool = False) -> Array:
    """Return the Gegenbauer polynomials P_{n,k}(t) for k = 0..degree, along a new first axis.

    They are normalised by P(1) = 1. With ``paper`` they are multiplied by alpha_{n,k} / vol(S^n),
    which gives the reproducing kernels phi_{n,k}; those overflow to infinity as n nears 438.

    Parameters
    ----------
    n : int
        The dimension of the sphere S^n in R^(n+1).
    degree : int
    t : array
        Values from -1 to 1.
    paper : bool

    Returns
    -------
    ndarray of shape (degree + 1, *t.shape)

    Examples
    --------
    >>> gegenbauer(2, 2, 0.5).tolist()
    [1.0, 0.5, -0.125]
    """
    n, degree = check_n(n), check_integer(degree, "degree", 0, MAX_DEGREE)
    values = np.array(list(iterate_zonal(n, degree, check_cosines(t))))
    if not paper:
        return values
    return scale_by_exp(values.T, compute_log_dimensions(n, degree) - log_volume(n)).T


def scale_by_exp(values: Array, log_factor: Array | float) -> Array:
    """Return ``values * exp(log_factor)``, where the factor alone may be out of range."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.sign(values) * np.exp(np.log(np.abs(values)) + log_factor)


def iterate_zonal(n: int, degree: int, t: Any) -> Iterator[Any]:
    """Yield P_{n,0}(t) to P_{n,degree}(t) by the three-term recurrence.

    ``t`` may hold floats, balls or a polynomial.
    """
    previous, value = 0 * t + 1, t
    yield previous
    for k in range(1, degree + 1):
        yield value
        previous, value = value, ((2 * k + n - 1) * t * value - k * previous) / (k + n - 1)


def iterate_orthonormal(n: int, degree: int, s: Any, radius_squared: Any = 1.0) -> Iterator[Any]:
    """Yield r^k q_{n,k}(s / r) for k = 0..degree, where q_{n,k} = sqrt(alpha_{n,k}) P_{n,k}.

    The q have mean square 1 on the sphere, so they neither underflow nor overflow as n grows.
    """
    previous, value, previous_beta, beta = 0 * s, 0 * s + 1, 0.0, math.sqrt(1 / (n + 1))
    yield value
    for k in range(2, degree + 2):
        previous, value = value, (s * value - previous_beta * radius_squared * previous) / beta
        previous_beta, beta = beta, math.sqrt(k * (k + n - 2) / ((2 * k + n - 1) * (2 * k + n - 3)))
        yield value


def harmonic_basis(x: Any, degree: int) -> list[Any]:
    """Evaluate the harmonics of each degree k = 0..degree at unit vectors.

    Parameters
    ----------
    x : array or tensor of shape (..., n + 1)

    Returns
    -------
    list of arrays or tensors of shape (..., alpha_{n,k})
        Orthonormal for the uniform probability measure, so that Y_k(x).Y_k(x') is
        alpha_{n,k} P_k(x.x'). The block of degree 1 is sqrt(n + 1) x.
    """
    x = x if is_torch_array(x) else convert_to_finite_reals(x, "x")
    if x.ndim == 0 or x.shape[-1] < 2:
        raise InputError(f"x must have at least 2 coordinates; got shape {tuple(x.shape)}.")
    xp, n = array_namespace(x), x.shape[-1] - 1
    degree = check_integer(degree, "degree", 0, MAX_DEGREE)
    size = math.prod(x.shape[:-1]) * harmonic_dimension(n + 1, degree)  # all degrees together
    check_size(size, "The harmonic basis", "Lower the degree, or pass fewer points at a time.")

    # On the circle: 1, and the real and imaginary parts of sqrt(2) (x_0 + i x_1)^k.
    first, second = x[..., :1], x[..., 1:2]
    blocks = [xp.ones_like(first)]
    real, imaginary = math.sqrt(2) * blocks[0], 0 * first
    for _ in range(degree):
        real, imaginary = real * first - imaginary * second, real * second + imaginary * first
        blocks.append(xp.concat([real, imaginary], axis=-1))

    # Recursion on the dimension: each harmonic of degree k gives one of every degree from k up.
    radius_squared = first**2 + second**2
    for d in range(3, n + 2):
        last = x[..., d - 1 : d]
        radius_squared = radius_squared + last**2
        parts: list[list[Any]] = [[] for _ in blocks]
        norm = 1.0
        for k, block in enumerate(blocks):
            for j, q in enumerate(
                iterate_orthonormal(d - 1 + 2 * k, degree - k, last, radius_squared)
            ):
                parts[k + j].insert(0, norm * q * block)
            norm *= math.sqrt((d + 2 * k) / (d + 2 * k - 1))
        blocks = [xp.concat(part, axis=-1) for part in parts]
    return blocks
