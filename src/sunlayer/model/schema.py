"""The shape, labels and scale of the data that a model accepts."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sunlayer.arrays.layout import Layout
from sunlayer.errors import InputError
from sunlayer.samples.subsampling import subsample_evenly
from sunlayer.stored import stored

_MAX_MEASURED_ELEMENTS = 2**21  # Tuned: medians of this many elements are stable, and cheap.
# Tuned: below the factors between units (10, 255), and above those between specimens. A few large
# images vary more than the median of a collection does.
_MAX_SCALE_RATIO, _MAX_SCENE_SCALE_RATIO = 3.0, 6.0
_MIN_SAMPLE_COUNT, _MIN_SCENE_ELEMENTS = 3, 32**2
# Tuned: the error of a signal power, over the noise variance: for sigma, and for sampling.
_VARIANCE_RTOL, _MAX_Z_SCORE = 0.05, 6


@stored("signal_statistics")
@dataclass(frozen=True)
class SignalStatistics:
    """The median over samples of their mean and of their signal power."""

    center: float
    power: float  # about the center, minus the noise variance

    @classmethod
    def from_samples(cls, samples: NDArray[Any], sigma: float) -> Self:
        """Measure samples whose noise has standard deviation `sigma`."""
        rows = subsample_evenly(samples, _MAX_MEASURED_ELEMENTS).astype(float)
        rows = rows.reshape(len(rows), -1)
        center = float(np.median(rows.mean(axis=1)))
        power = float(np.median(np.square(rows - center).mean(axis=1)))
        return cls(center, max(0.0, power - sigma**2))

    def __str__(self) -> str:
        return (
            f"{self.center - 2 * sqrt(self.power):.3g} to {self.center + 2 * sqrt(self.power):.3g}"
        )

    def check_same_scale(
        self, samples: NDArray[Any], sigma: float, subject: str, *, are_scenes: bool = False
    ) -> None:
        """Refuse noisy samples in other units. `subject` names them and the reference.

        One or two samples may be outliers, unless they `are_scenes` of many objects each.
        """
        is_few = len(samples) < _MIN_SAMPLE_COUNT
        if is_few and not (are_scenes and samples[0].size >= _MIN_SCENE_ELEMENTS):
            return
        ratio = _MAX_SCENE_SCALE_RATIO if is_few else _MAX_SCALE_RATIO
        measured = self.from_samples(samples, sigma)
        tolerance = sigma**2 * (_VARIANCE_RTOL + _MAX_Z_SCORE / sqrt(samples.size))
        low, high = measured.power - tolerance, measured.power + tolerance
        if (
            low > ratio**2 * self.power
            or self.power > ratio**2 * high
            or abs(measured.center - self.center) > ratio * sqrt(max(high, self.power))
        ):
            raise InputError(
                f"{subject} are on different scales. Apart from noise, typical values run from "
                f"{measured} in the first and from {self} in the second (mean and two standard "
                "deviations). Convert one to the units of the other."
            )


@stored("input_schema")
@dataclass(frozen=True)
class InputSchema:
    """What the training data was like, so that other data can be checked against it."""

    axes: str  # of the arrays that the model takes, samples first
    shape: tuple[int, ...]  # of a sample or a training crop: (channels, *spatial)
    signal_statistics: SignalStatistics
    feature_names: tuple[str, ...] = ()  # of the columns of a table

    @property
    def layout(self) -> Layout:
        """The layout of an array that holds one sample."""
        channel_count, *spatial_shape = self.shape
        letters = sorted(set(self.axes) - set("SC"), key="TZYX".index)
        lengths = {"S": 1, "C": channel_count, **dict(zip(letters, spatial_shape, strict=True))}
        return Layout(self.axes, tuple(lengths[axis] for axis in self.axes), self.axes)
