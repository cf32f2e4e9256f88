"""Validation of the parameters of the autoencoder and its theory."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_number
from sunlayer.replica.saddle_point.overlaps import Floats

MAX_FINITE = 1e300  # Limit: near the largest float64, so that infinity is rejected


def check_delta(delta: object) -> float:
    """Return the noise fraction ``delta`` as a float in [0, 1]."""
    if not isinstance(delta, Real) or not 0 <= float(delta) <= 1:
        raise InputError(
            f"delta, the noise fraction of the variance, must be in [0, 1]; got {delta}. "
            "For y = x + sigma * xi it is sigma**2 / (1 + sigma**2)."
        )
    return float(delta)


def check_positive(value: object, name: str) -> float:
    """Return a finite, positive number as a float."""
    return check_number(value, name, 1 / MAX_FINITE, MAX_FINITE)


def check_samples(samples: ArrayLike, name: str) -> Floats:
    """Return samples as a non-empty, finite, contiguous matrix of shape (n, d)."""
    matrix = convert_to_finite_reals(samples, name)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(
            f"{name} must have a non-empty shape (n, d); got {matrix.shape}. Flatten images first."
        )
    return np.ascontiguousarray(matrix)
