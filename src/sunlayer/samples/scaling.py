"""The affine map between a user's units and the standard units in which every method works."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.stored import stored

NEGLIGIBLE_NOISE = 1e-3
"""Tuned: noise below this fraction of the data's standard deviation is not removed."""

_MAX_FLOAT64_ELEMENTS = 32  # Tuned: double precision costs such small samples no time.
MAX_STANDARD_VALUE = 1e6  # Derived: keeps sums of squares finite in single precision.
_EXTREME_FRACTION = 0.05  # Tuned: this fraction of the samples can hold any values.
MARGIN_SIGMAS = 6  # Derived: Gaussian noise exceeds this once in 5e8 elements.
_MEASURED_ELEMENTS, _BLOCK_ELEMENTS = 2**22, 2**17  # Tuned: for time, and for the CPU cache.


@stored("standardizer")
@dataclass(frozen=True)
class Scaling:
    """Centers and scales data in float64, by statistics that are robust to a few extreme samples.

    `low` and `high`, in standard units, lie far outside the inliers. Stages get values clamped to
    them, and the excess goes to the outlier detector.
    """

    offset: float
    scale: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: NDArray[Any], sigma: float = 0.0) -> Self:
        """Fit the scaling of `samples`, allowing for noise of level `sigma` that is to be added."""
        rows = samples.reshape(len(samples), -1)
        minima, maxima = rows.min(axis=1).astype(float), rows.max(axis=1).astype(float)
        low = float(np.quantile(minima, _EXTREME_FRACTION, method="higher"))
        high = float(np.quantile(maxima, 1 - _EXTREME_FRACTION, method="lower"))
        margin = max(abs(high - low), MARGIN_SIGMAS * sigma) or np.inf
        bounds = np.array([min(low, high) - margin, max(low, high) + margin])
        values = rows[: max(1, _MEASURED_ELEMENTS // rows.shape[1])].astype(float).clip(*bounds)
        offset, scale = float(values.mean()), float(np.hypot(values.std(), sigma)) or 1.0
        bounds = np.clip((bounds - offset) / scale, -MAX_STANDARD_VALUE, MAX_STANDARD_VALUE)
        return cls(offset, scale, *bounds.tolist())

    def standardize(self, samples: NDArray[Any]) -> Tensor:
        """Return samples of any real type and memory layout in standard units, as a new tensor."""
        dtype = torch.float64 if samples[0].size <= _MAX_FLOAT64_ELEMENTS else torch.float32
        result = torch.empty(samples.shape, dtype=dtype)
        count = max(1, _BLOCK_ELEMENTS // samples[0].size)
        for start in range(0, len(samples), count):
            block = np.subtract(samples[start : start + count], self.offset, dtype=np.float64)
            np.multiply(block, 1 / self.scale, out=block)
            output = result[start : start + count].numpy()
            block.clip(-MAX_STANDARD_VALUE, MAX_STANDARD_VALUE, out=output)
        return result

    def clamp(self, values: Tensor) -> Tensor:
        """Return standardized `values` clamped to `low` and `high`."""
        return values.clamp(self.low, self.high)
