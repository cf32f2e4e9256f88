"""The data that a report shows in addition to the fields of a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Limit: these bound the size of the page. The axis length is by the view's number of dimensions.
_MAX_AXIS_LENGTH, _MAX_CHANNELS = {1: 4096, 2: 384}, 3
# Tuned: chart detail against legibility. The histogram's range is in units of sigma.
_MAX_LAG, _HISTOGRAM_BINS, _HISTOGRAM_RANGE = 8, 50, (-5, 5)
_REFERENCE_SAMPLES = 8  # Tuned: noise in the mean that locates an outlier, against time.


class SampleView(NamedTuple):
    """A signal, an image or a slice, before and after denoising."""

    label: str
    noisy: Floats
    denoised: Floats


class Curve(NamedTuple):
    """MSE against sample count: a forecast with its `interval`, or measured points without."""

    counts: Floats
    mse: Floats
    interval: Floats | None


class ResidualStatistics(NamedTuple):
    """Statistics of the input minus the output, in units of sigma."""

    rms: float
    edges: Floats
    density: Floats
    correlations: Sequence[Floats]  # for each spatial axis, from lag 1

    @classmethod
    def from_array(cls, residual: Floats) -> Self:
        """Summarize an array of shape (n, channels, *spatial)."""
        power = float(np.square(residual).mean())
        counts, edges = np.histogram(residual, _HISTOGRAM_BINS, _HISTOGRAM_RANGE)
        correlations = []
        for axis in range(2, residual.ndim):
            x = np.moveaxis(residual, axis, 0)
            products = [(x[lag:] * x[:-lag]).mean() for lag in range(1, len(x))[:_MAX_LAG]]
            correlations.append(np.array(products) / (power or 1))
        return cls(power**0.5, edges, counts / residual.size / np.diff(edges), correlations)


@dataclass(frozen=True)
class SamplePreview:
    """Inputs and outputs of a model. `origin` describes the samples if they are not the input."""

    views: Sequence[SampleView]
    flagged: Sequence[SampleView]
    residual: ResidualStatistics | None
    origin: str = ""


@dataclass(frozen=True)
class ReportData:
    """Optional report content. Fields that need more fits are set only on request."""

    preview: SamplePreview | None = None
    baselines: Sequence[Mapping[str, Any]] = ()
    curves: Mapping[str, Curve] = field(default_factory=dict)
    sample_count: int | None = None  # of training samples, if the model was fitted in this run
    stability: Mapping[str, Any] | None = None
    call: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


def build_views(
    noisy: NDArray[Any],
    denoised: NDArray[Any],
    rows: NDArray[np.intp],
    *,
    numbered: bool,
    unusual: bool = False,
) -> list[SampleView]:
    """Return views of the samples at the indices `rows`, each of shape (channels, *spatial).

    A sample gives one view per channel, and a volume three central slices per channel. If
    `unusual`, it gives one view, through its largest deviation from the mean sample.
    """
    views, shape = [], noisy.shape[1:]
    if unusual and len(rows):
        mean = denoised[:: ceil(len(denoised) / _REFERENCE_SAMPLES)].mean(0)
    for row in rows:
        point: Sequence[Any] = [length // 2 for length in shape]
        channels, axes = range(min(shape[0], _MAX_CHANNELS)), [1, 2, 3] if len(shape) == 4 else [0]
        if unusual:
            point = np.unravel_index(abs(denoised[row] - mean).argmax(), shape)
            channels, axes = range(point[0], point[0] + 1), axes[:1]
        for channel, axis in product(channels, axes):
            label = f"sample {row}" if numbered else "a sample"
            label += f", channel {channel}" if shape[0] > 1 else ""
            arrays = [noisy[row][channel], denoised[row][channel]]
            if axis:
                label += f", slice {point[axis]} of axis {axis}"
                arrays = [np.moveaxis(array, axis - 1, 0)[point[axis]] for array in arrays]
            views.append(SampleView(label, *map(_decimate, arrays)))
    return views


def _decimate(values: NDArray[Any]) -> Floats:
    """Subsample a large view with a stride. Averaging would reduce the visible noise."""
    values = np.atleast_1d(values.squeeze())
    stride = ceil(max(values.shape) / _MAX_AXIS_LENGTH[values.ndim])
    return values[(slice(None, None, stride),) * values.ndim].astype(float)
