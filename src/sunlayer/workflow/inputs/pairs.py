"""Clean examples with noisy partners: the gain and offset between them, and their differences."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from sunlayer.arrays.boxes import Box, count_spatial_axes
from sunlayer.arrays.layout import Array, Layout
from sunlayer.errors import InputError
from sunlayer.io.chunked.lazy import map_elements
from sunlayer.noise.blocks import Floats
from sunlayer.noise.differences import NoiseDifferences
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection, resolve_input_layout
from sunlayer.workflow.inputs.repeats import MAX_DIFFERENCE_ELEMENTS, choose_boxes

# Tuned: pairs match if their means over blocks of one of these sizes have this correlation, or else
# if the mean of the pairs' covariances has this z-score.
_BLOCK_SIZES, _MIN_BLOCK_COUNT, _MIN_CORRELATION, _MIN_Z_SCORE = (1, 16, 256), 30, 0.5, 4
# Tuned: from this many pairs on, what all have in common is no evidence of a match, unless the
# examples differ by less than this fraction of their variance.
_MIN_CENTERED_COUNT, _MIN_DISTINCT_FRACTION = 8, 0.05
# Tuned: a channel has its own gain if that differs from the common one by this z-score.
_MIN_GAIN_Z_SCORE = 5


@dataclass(frozen=True)
class Pairs:
    """Noisy partners, and the examples in their units: noisy = gain * clean + offset + noise."""

    noisy: Input
    examples: Input
    sigma: float  # the root mean square of their difference
    note: str

    @classmethod
    def from_inputs(cls, noisy: Input, clean: Input, axes: str | None) -> Self:
        """Regress `noisy` on `clean`, by channel. `axes` apply if they have the arrays' rank."""
        if noisy.array.shape != clean.array.shape:
            raise InputError(
                f"{noisy.name} has shape {noisy.array.shape}, but {clean.name} has shape "
                f"{clean.array.shape}. Pass one noisy partner for each example, in the same order."
            )
        if "c" in (noisy.array.dtype.kind, clean.array.dtype.kind):
            raise InputError(f"{noisy.name} and {clean.name} must be real; got complex values.")
        axes = axes if axes and len(axes) == clean.array.ndim else None
        layout = resolve_input_layout(clean.array, clean.name, axes, clean.labels)
        is_small = prod(layout.sample_shape) <= MAX_DIFFERENCE_ELEMENTS // _MIN_CENTERED_COUNT
        y, x = _read_samples((noisy, clean), layout, is_aligned=is_small)
        is_valid = np.isfinite(x) & np.isfinite(y)
        if not (is_valid.any() and _is_matching(x, y, is_valid)):
            raise InputError(
                f"{noisy.name} does not match {clean.name}: their values are nearly uncorrelated. "
                "Pass them in the same order and orientation, and register each pair."
            )
        gain, offset = _regress(x, y, is_valid)
        gains, offsets = (
            ", ".join(f"{v:.4g}" for v in dict.fromkeys(c[:4])) for c in (gain, offset)
        )
        note = (
            f"The examples were converted to their partners' units: gain {gains}; offset {offsets}."
        )
        shape = layout.get_block_shape(1, [1] * (x.ndim - 2))
        fitted = np.moveaxis(np.moveaxis(x, 1, -1) * gain + offset, -1, 1)
        sigma = float(np.sqrt(np.mean(np.square(y - fitted), where=is_valid)))
        array = map_elements(_rescale, clean.array, gain.reshape(shape), offset.reshape(shape))
        return cls(noisy, replace(clean, array=array), sigma, note)

    def measure_differences(self, layout: Layout, *, is_aligned: bool) -> NoiseDifferences:
        """Return the noise of the partners, divided by the examples' `layout`."""
        noisy, clean = _read_samples((self.noisy, self.examples), layout, is_aligned)
        return NoiseDifferences.from_pairs(noisy, clean)


def _read_samples(sources: tuple[Input, Input], layout: Layout, is_aligned: bool) -> list[Floats]:
    """Read the same samples or crops of both."""
    box_layout, boxes = choose_boxes(layout, MAX_DIFFERENCE_ELEMENTS, is_aligned)

    def read_box(source: Input, box: Box) -> Array:
        return Collection.from_layout(np.asarray(source.array[box]), "", box_layout).samples

    return [np.concatenate([read_box(x, box) for box in boxes], dtype=float) for x in sources]


def _center(values: Floats, is_valid: Array, axes: tuple[int, ...]) -> Floats:
    """Subtract the mean of the valid elements along `axes`, and set the others to 0."""
    values = np.where(is_valid, values, 0)
    counts = is_valid.sum(axes, keepdims=True).clip(min=1)
    return np.where(is_valid, values - values.sum(axes, keepdims=True) / counts, 0)


def _regress(x: Floats, y: Floats, is_valid: Array) -> tuple[Floats, Floats]:
    """Return each channel's least-squares gain and offset. An imprecise gain is the common one."""
    axes = (0, *range(2, x.ndim))
    dx, dy = (_center(each, is_valid, axes) for each in (x, y))
    counts, moments, products = (each.sum(axes) for each in (is_valid, dx * dx, dx * dy))
    common, counts = products.sum() / moments.sum(), counts.clip(min=1)
    own = np.divide(products, moments, out=np.full(len(moments), common), where=moments > 0)
    residual_variances = ((dy * dy).sum(axes) - own * products) / counts
    is_distinct = (own - common) ** 2 * moments > _MIN_GAIN_Z_SCORE**2 * residual_variances
    gain = np.where(is_distinct, own, common)
    mean_x, mean_y = (each.sum(axes, where=is_valid) / counts for each in (x, y))
    return gain, mean_y - gain * mean_x


def _is_matching(x: Floats, y: Floats, is_valid: Array) -> bool:
    """Test whether `y` is correlated with `x`, in blocks that average the noise or over pairs."""
    x, y = (_center(each, is_valid, (0, *range(2, x.ndim))) for each in (x, y))
    if len(x) >= _MIN_CENTERED_COUNT:
        dx, dy = (_center(each, is_valid, (0,)) for each in (x, y))
        if np.square(dx).sum() > _MIN_DISTINCT_FRACTION * np.square(x).sum():
            x, y = dx, dy
        covariances = (x * y).reshape(len(x), -1).sum(axis=1)
        if covariances.mean() * len(x) ** 0.5 > _MIN_Z_SCORE * covariances.std(ddof=1):
            return True
    for size in _BLOCK_SIZES:
        length = round(size ** (1 / count_spatial_axes(x.shape[2:])))
        a, b = x, y
        for axis in range(2, x.ndim):
            a, b = (np.add.reduceat(v, np.arange(0, v.shape[axis], length), axis) for v in (a, b))
        is_correlated = np.sum(a * b) > _MIN_CORRELATION * np.sqrt(np.sum(a * a) * np.sum(b * b))
        if is_correlated and (size == 1 or a.size >= _MIN_BLOCK_COUNT):
            return True
    return False


def _rescale(values: Any, gain: Floats, offset: Floats) -> Any:
    return values * gain + offset
