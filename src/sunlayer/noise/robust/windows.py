"""Sliding-window statistics of tensors of shape (n, channels, *spatial)."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

_QUANTILE_ELEMENTS = 2**14  # Limit: of the values that are sorted for a quantile

Window = tuple[tuple[int, ...], int]
"""Spatial axes and a radius, which is 0 for a whole sample."""


def list_spatial_axes(samples: Tensor | NDArray[Any], min_length: int = 2) -> list[int]:
    """Return the spatial axes that have at least `min_length` elements."""
    return [axis for axis in range(2, samples.ndim) if samples.shape[axis] >= min_length]


def sum_windows(values: Tensor, axes: Sequence[int], radius: int) -> Tensor:
    """Sum over a box of this radius along `axes`, truncated at the borders."""
    for axis in axes:
        length = values.shape[axis]
        padding = [0, 0] * (values.ndim - 1 - axis) + [radius, radius]
        # Sums of 2, 4, 8, ... elements. Unlike a cumulative sum, they keep float32 precision.
        partial, start = torch.nn.functional.pad(values, padding), 1
        values = partial.narrow(axis, 0, length)
        for bit in range(radius.bit_length()):
            extent = partial.shape[axis] - 2**bit
            partial = partial.narrow(axis, 0, extent) + partial.narrow(axis, 2**bit, extent)
            if radius >> bit & 1:
                values, start = values + partial.narrow(axis, start, length), start + 2 * 2**bit
    return values


def average_windows(
    values: Tensor, axes: Sequence[int], radius: int, *, exclude_center: bool = False
) -> Tensor:
    """Average over a box of this radius along `axes`, truncated at the borders."""
    ones = values.new_ones([length if i in axes else 1 for i, length in enumerate(values.shape)])
    total, count = sum_windows(values, axes, radius), sum_windows(ones, axes, radius)
    return (total - values) / (count - 1).clamp(min=1) if exclude_center else total / count


def average_valid_windows(
    values: Tensor, valid: Tensor, window: Window, *, exclude_center: bool, default: float
) -> Tensor:
    """Average the `valid` elements of each window. Windows that have none give `default`."""
    (axes, radius), terms = window, (values * valid, valid.float())
    if radius:
        total, count = (
            average_windows(x, axes, radius, exclude_center=exclude_center) for x in terms
        )
    else:
        total, count = (x.sum(axes, True) - (x if exclude_center else 0) for x in terms)
    return torch.where(count > 1e-6, total / count, default)


def get_neighbors(values: Tensor, axis: int, lag: int) -> tuple[Tensor, Tensor]:
    """Return the elements `lag` before and after each. At a border, one is used for both.

    `axis` must have at least ``2 * lag`` elements.
    """
    length = values.shape[axis]
    before = [values.narrow(axis, lag, lag), values.narrow(axis, 0, length - lag)]
    after = [values.narrow(axis, lag, length - lag), values.narrow(axis, length - 2 * lag, lag)]
    return torch.cat(before, axis), torch.cat(after, axis)


def average_adjacent(values: Tensor) -> Tensor:
    """Average the adjacent elements along every spatial axis."""
    pairs = [get_neighbors(values, axis, 1) for axis in list_spatial_axes(values)]
    return sum((a + b for a, b in pairs), torch.zeros_like(values)) / max(1, 2 * len(pairs))


def square_second_differences(values: Tensor, axes: Sequence[int], lag: int = 1) -> Tensor:
    """Square the second difference along all of `axes`, scaled to the variance of white noise."""
    for axis in axes:
        values = torch.add(*get_neighbors(values, axis, lag)).sub_(values, alpha=2).mul_(6**-0.5)
        for start in (0, values.shape[axis] - lag):  # one neighbor counts twice at a border
            values.narrow(axis, start, lag).mul_((6 / 8) ** 0.5)
    return values.square()


def compute_quantile(values: Tensor, level: float) -> float:
    """Return a quantile of an evenly spaced subset of `values`."""
    return float(values.flatten()[:: values.numel() // _QUANTILE_ELEMENTS | 1].quantile(level))
