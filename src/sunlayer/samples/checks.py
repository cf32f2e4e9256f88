"""Refuse values and options that cannot give a right answer, and say why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from sunlayer.arrays.validation import convert_to_numbers
from sunlayer.errors import InputError, check_choice
from sunlayer.io import MAX_ELEMENTS, Layout

MAX_SAMPLE_ELEMENTS = 2**27
"""Limit: the elements in one sample, which is a cube of side 512."""


def check_values(data: ArrayLike, name: str) -> NDArray[Any]:
    """Return ``data`` as an array of numbers, without a copy where possible."""
    array = convert_to_numbers(data, name)
    if array.size > MAX_ELEMENTS:
        raise InputError(
            f"{name} has {array.size:,} values, and the limit is {MAX_ELEMENTS:,} for an array in "
            "memory. Give it as a Dask array, or as a file to the command."
        )
    return array


def check_finite(array: Any, layout: Layout, name: str, ignored: Any = None) -> None:
    """Refuse NaN and infinity in a NumPy or Dask array, with their count and the first's index.

    If a mask of `ignored` elements is given, which may be False, NaN is accepted everywhere.
    """
    if array.dtype.kind not in "fc":
        return
    finite = np.isfinite(array) if ignored is None else ~np.isinf(array) | ignored
    if finite.all():
        return
    count, first = array.size - int(np.count_nonzero(finite)), []
    while finite.ndim:
        first.append(int(finite.all(axis=tuple(range(1, finite.ndim))).argmin()))
        finite = finite[first[-1]]
    indices = list(zip(layout.roles, first, strict=True))
    sample = ", ".join(str(index) for role, index in indices if role == "S") or "0"
    element = ", ".join(str(index) for role, index in indices if role != "S")
    kinds, advice = "NaN, infinity, masked or fill values", "Remove or fill them."
    if ignored is not None:
        kinds, advice = "infinity", "Mask them, or replace them by NaN, to treat them as missing."
    raise InputError(
        f"{name} has {count:,} non-finite value{'s' if count > 1 else ''} ({kinds}), the first in "
        f"sample {sample} at ({element}). {advice}"
    )


def check_feature_order(names: Sequence[str], expected: Sequence[str], subject: str) -> None:
    """Refuse columns that have the `expected` names in another order."""
    if tuple(names) != tuple(expected) and sorted(names) == sorted(expected):
        index = next(i for i, name in enumerate(names) if name != expected[i])
        raise InputError(
            f"{subject} has the columns of the training data in another order: column {index + 1} "
            f"is {names[index]!r}, and {expected[index]!r} was expected. Reorder them."
        )


def check_sample_size(shape: tuple[int, ...], name: str) -> None:
    """Refuse samples too large to be denoised whole."""
    if np.prod(shape) > MAX_SAMPLE_ELEMENTS:
        raise InputError(
            f"A sample of {name} has {np.prod(shape):,} values, and the limit is "
            f"{MAX_SAMPLE_ELEMENTS:,}. Let one axis count the samples, as in --axes SYX."
        )


def check_sigma(sigma: object) -> float | None:
    """Return ``sigma`` as a float, or None if it is to be measured."""
    if isinstance(sigma, np.ndarray | torch.Tensor) and sigma.ndim == 0:
        sigma = sigma.item()
    if sigma is None:
        return None
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 < float(sigma) < np.inf:
        raise InputError(
            "sigma, the standard deviation of the noise in the data's units, must be one positive, "
            f"finite number; got {sigma!r}. Omit it to have it measured. denoise and fit also take "
            "an array, or an existing file."
        )
    return float(sigma)


@contextmanager
def default_to_float32() -> Iterator[None]:
    """Make float32 torch's default dtype for the duration of a call, if the user has changed it."""
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def resolve_device(name: str | None) -> torch.device:
    """Return the named device; by default a CUDA GPU if there is one, and else the CPU."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name is None or name == "auto":
        return torch.device("cuda" if gpu_count else "cpu")
    gpus = ["cuda", *(f"cuda:{index}" for index in range(gpu_count))] if gpu_count else []
    check_choice("device", str(name), ["auto", "cpu", *gpus])
    return torch.device(name)


def describe_shape(shape: tuple[int, ...]) -> str:
    """Return the shape of a sample, (channels, *spatial), in words."""
    return f"{shape[1:]}" + (f" with {shape[0]} channels" if shape[0] > 1 else "")
