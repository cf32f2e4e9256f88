"""Input validation and size limits for the sphere package."""

from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_integer, check_number

Array = NDArray[np.float64]

MAX_N = 10**9  # Limit: the largest sphere dimension for quadrature and certificates
MAX_DEGREE = 1024  # Limit: the highest degree of a harmonic series
MAX_ELEMENTS = 2**27  # Limit: elements of a rule, basis or matrix; 1 GiB in float64
_MIN_GAIN, _MAX_GAIN = 1e-9, 1e9  # Limit: the number of quadrature panels grows with log(gain)
# Tuned: both tolerances admit inputs that were computed in float32.
_NORM_ATOL, _COSINE_ATOL = 1e-5, 1e-6


def check_n(n: Any) -> int:
    """Return the dimension of a sphere, which may be written as 1e6."""
    n = int(n) if isinstance(n, float) and n.is_integer() else n
    return check_integer(n, "n, the dimension of the sphere S^n in R^(n+1),", 1, MAX_N)


def check_gain(gain: Any) -> float:
    """Return the scale factor of an activation's input."""
    return check_number(gain, "gain, the activation's input scale,", _MIN_GAIN, _MAX_GAIN)


def check_size(element_count: int, name: str, remedy: str) -> None:
    """Raise `InputError` if the array ``name`` would have more than `MAX_ELEMENTS` elements."""
    if element_count > MAX_ELEMENTS:
        raise InputError(f"{name} would exceed the limit of {MAX_ELEMENTS:,} elements. {remedy}")


def convert_like(array: NDArray[Any], other: Any) -> Any:
    """Convert ``array`` to the dtype and device of ``other``, if ``other`` is a tensor."""
    if not is_torch_array(other):
        return array
    return other.new_tensor(np.ascontiguousarray(array))  # torch rejects negative strides


def check_vectors(x: Any, length: int) -> Any:
    """Return a tensor, or a finite float64 array, whose last axis has the given length."""
    x = x if is_torch_array(x) else convert_to_finite_reals(x, "x")
    if x.shape[-1:] != (length,):
        raise InputError(f"x must have shape (..., {length}); got {tuple(x.shape)}.")
    return x


def check_unit_vectors(x: Any, length: int) -> Array:
    """Return a matrix whose rows lie on the unit sphere of R^length."""
    points = check_vectors(convert_to_finite_reals(x, "x"), length).reshape(-1, length)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    if not np.allclose(norms, 1, atol=_NORM_ATOL):
        raise InputError(f"x must hold unit vectors; got norms {norms.min():g} to {norms.max():g}.")
    return points / norms


def check_cosines(t: Any) -> Array:
    """Return inner products of unit vectors, with rounding error clipped to [-1, 1]."""
    values = convert_to_finite_reals(t, "t")
    if (np.abs(values) > 1 + _COSINE_ATOL).any():
        raise InputError(f"t must be a cosine, from -1 to 1; got |t| = {np.abs(values).max():g}.")
    return np.clip(values, -1, 1)
