"""The role of each array axis, and conversion to and from a batch of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.arrays.boxes import compute_slab_shape
from sunlayer.errors import InputError

Array = NDArray[Any]

_SPATIAL = "TZYX"
# Derived: RGBA has 4 channels. A longer unlabelled axis is not treated as channels.
_MAX_CHANNELS = 4
_AXES_HELP = "S indexes samples, T is time, Z, Y and X are space, C is channels, and R repeats"


@dataclass(frozen=True)
class Layout:
    """The partition of an array into samples.

    Attributes
    ----------
    axes
        One label per array axis.
    shape
        The shape of the array.
    roles
        `axes` with S on every sample axis. Given as the `axes` option, it
        reproduces this layout.
    """

    axes: str
    shape: tuple[int, ...]
    roles: str

    @property
    def sample_count(self) -> int:
        """The number of samples."""
        return prod(self._get_lengths("S"))

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """(C, *spatial), with the spatial axes in the order T, Z, Y, X."""
        return (prod(self._get_lengths("C")), *self._get_lengths(_SPATIAL))

    @property
    def order(self) -> list[int]:
        """The array's axes in the order samples, channels, T, Z, Y, X."""
        return self._find_axes("SC" + _SPATIAL)

    def to_samples(self, array: Array) -> Array:
        """Return `array` with shape (count, C, *spatial), as a view where possible."""
        return array.transpose(self.order).reshape(self.sample_count, *self.sample_shape)

    def from_samples(self, samples: Array) -> Array:
        """Invert `to_samples`."""
        ordered = samples.reshape([self.shape[i] for i in self.order])
        return ordered.transpose(np.argsort(self.order))

    def get_block_shape(self, max_samples: int, spatial_shape: Sequence[int]) -> tuple[int, ...]:
        """Return the block shape, in array order, for up to `max_samples` of `spatial_shape`."""
        lengths = [
            *compute_slab_shape(self._get_lengths("S"), max_samples),
            *self._get_lengths("C"),
            *spatial_shape,
        ]
        return tuple(lengths[axis] for axis in np.argsort(self.order))

    def describe(self) -> str:
        """Return a description, such as "1,000 samples of 128 x 128 (axes SYX)"."""
        channels = self.sample_shape[0]
        spatial = [self.shape[axis] for axis in sorted(self._find_axes(_SPATIAL))]
        text = f"{self.sample_count:,} sample{'' if self.sample_count == 1 else 's'} of "
        text += " x ".join(map(str, spatial)) if len(spatial) > 1 else f"length {spatial[0]}"
        if channels > 1:
            text += f", {channels} channels"
        sample_axes = [self.axes[i] for i in self._find_axes("S")]
        if set(sample_axes) <= {"S"}:
            return f"{text} (axes {self.axes})"
        names = " and ".join(filter(None, [", ".join(sample_axes[:-1]), sample_axes[-1]]))
        verb = "counts" if len(sample_axes) == 1 else "count"
        return f"{text} (axes {self.axes}; {names} {verb} the samples)"

    def _find_axes(self, roles: str) -> list[int]:
        return [i for letter in roles for i, role in enumerate(self.roles) if role == letter]

    def _get_lengths(self, roles: str) -> list[int]:
        return [self.shape[i] for i in self._find_axes(roles)]


def resolve_layout(
    shape: Sequence[int], axes: str | None = None, labels: str | None = None
) -> Layout:
    """Resolve the layout of an array of `shape`.

    Parameters
    ----------
    shape
        The shape of the array.
    axes
        The user's labels, which take precedence. Without an S the array is one sample.
    labels
        The file's labels, used when there is no `axes`. Without an S, T or else Z is the
        sample axis, because ImageJ and MRC files label every stack as a volume.

    Examples
    --------
    >>> resolve_layout((3, 5, 167, 439), labels="CZYX").describe()
    '5 samples of 167 x 439, 3 channels (axes CZYX; Z counts the samples)'
    """
    shape = tuple(int(length) for length in shape)
    if not shape or 0 in shape:
        problem = f"is empty: its shape is {shape}" if shape else "is a scalar"
        raise InputError(f"The data {problem}. Pass an array of one or more samples.")
    requested_axes = axes if axes is not None else labels or _infer_default_axes(shape)
    letters = roles = _validate_axes(requested_axes, shape)
    if axes is None and "S" not in letters:
        for letter in "TZ":
            if letter in roles and sum(role in _SPATIAL for role in roles) > 1:
                roles = roles.replace(letter, "S")
                if shape[letters.index(letter)] > 1:
                    break
    if set(_SPATIAL) <= set(roles):
        roles = roles.replace("T", "S")
    return Layout(letters, shape, roles)


def split_repeat_axis(axes: str | None, shape: Sequence[int]) -> tuple[int | None, str | None]:
    """Return the index of the letter R, which marks repeats, and the other letters of `axes`.

    >>> split_repeat_axis("SRX", (10, 4, 100))
    (1, 'SX')
    """
    if not isinstance(axes, str) or "R" not in axes.upper():
        return None, axes
    letters = _validate_axes(axes, tuple(shape), extra_letters="R")
    return letters.index("R"), letters.replace("R", "")


def _infer_default_axes(shape: tuple[int, ...]) -> str:
    if len(shape) <= 3:
        return ("X", "SX", "SYX")[len(shape) - 1]
    if len(shape) <= 5:
        spatial = "ZYX"[5 - len(shape) :]
        if shape[-1] <= _MAX_CHANNELS:
            return f"S{spatial}C"
        if shape[1] <= _MAX_CHANNELS:
            return f"SC{spatial}"
        if len(shape) == 4:
            return "SZYX"
    raise InputError(
        f"The data has shape {shape}, and a sample has at most three spatial axes and channels. "
        f"Label the axes with --axes, such as {'S' * (len(shape) - 3)}ZYX: {_AXES_HELP}."
    )


def _validate_axes(axes: object, shape: tuple[int, ...], extra_letters: str = "") -> str:
    if isinstance(axes, str) and "R" in axes.upper() and not extra_letters:
        raise InputError(
            f"axes={axes!r} has the letter R, for repeats, which applies only to a noisy array or "
            "file that is passed to denoise or fit."
        )
    if not isinstance(axes, str) or not set(axes.upper()) <= set("SC" + _SPATIAL + extra_letters):
        raise InputError(
            f"axes must be a string of letters such as SYX; got {axes!r}. {_AXES_HELP}."
        )
    letters = axes.upper()
    if len(letters) != len(shape):
        raise InputError(
            f"axes={axes!r} has {len(letters)} letters, but the data has {len(shape)} axes (shape "
            f"{shape}). Pass one letter per axis: {_AXES_HELP}."
        )
    counts = [letters.count(letter) for letter in _SPATIAL]
    if max(*counts, letters.count("R")) > 1:
        raise InputError(f"axes={axes!r} repeats a letter. Only S and C may appear more than once.")
    if max(counts) == 0:
        raise InputError(
            f"axes={axes!r} has no spatial or time axis. Include one of T, Z, Y and X."
        )
    return letters
