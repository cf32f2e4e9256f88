"""Take a user's list, array or tensor as a NumPy array, or say why it is none."""

from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from sunlayer.errors import InputError


def convert_to_numbers(data: Any, name: str) -> NDArray[Any]:
    """Return real or complex numbers, without a copy where possible."""
    if np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Remove or fill them, then run again.")
    if is_torch_array(data) and data.is_floating_point() and data.itemsize < 4:
        data = data.float()  # NumPy has no bfloat16
    try:
        array = data.numpy(force=True) if is_torch_array(data) else np.asarray(data)
    except TypeError as error:
        raise InputError(f"{name} cannot be read as one array of numbers: {error}") from error
    except ValueError as error:
        raise InputError(f"{name} is not one array: its rows must share a shape.") from error
    if array.dtype.kind not in "biufc":
        raise InputError(f"{name} holds values of type {array.dtype}. Give an array of numbers.")
    return array


def convert_to_reals(data: Any, name: str) -> NDArray[Any]:
    """Return real numbers, without a copy where possible."""
    if np.iscomplexobj(array := convert_to_numbers(data, name)):
        raise InputError(f"{name} holds values of type {array.dtype}. Give real numbers.")
    return array


def check_finite(array: NDArray[Any], name: str) -> None:
    """Refuse NaN and infinity, with their count and the index of the first."""
    if array.size == 0 or np.isfinite([array.min(), array.max()]).all():
        return
    is_invalid = ~np.isfinite(array)
    count = is_invalid.sum()
    first = tuple(map(int, np.unravel_index(is_invalid.argmax(), array.shape)))
    raise InputError(
        f"{name} has {count:,} non-finite value{'s' if count > 1 else ''} (NaN or infinity), the "
        f"first at {first}. Remove or fill them, then run again."
    )


def convert_to_finite_reals(data: Any, name: str) -> NDArray[np.float64]:
    """Return finite real numbers in double precision."""
    array = convert_to_reals(data, name)
    check_finite(array, name)
    return array.astype(float, copy=False)
