"""Excerpts of a user's samples, and their conversion to standardized float32 tensors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.noise.blocks import Floats
from sunlayer.samples.domains import PATCHES
from sunlayer.stored import stored

MIN_ELEMENT_COUNT = 256  # Tuned: with fewer, the standard error of a variance exceeds 9%
# Limit: elements in an excerpt of crops, in one of whole samples, and in one that is enlarged to
# `_MIN_EXCERPT_SAMPLES`; and elements from which a scale or a quantum is computed.
_EXCERPT_ELEMENTS, _ALIGNED_EXCERPT_ELEMENTS, _MAX_EXCERPT_ELEMENTS = 2**18, 2**17, 2**20
_STATISTIC_ELEMENTS = 2**15
_MIN_EXCERPT_SAMPLES = 24  # Tuned: enough for a low-rank predictor
# Tuned: samples with fewer changes of value can be equal by chance, and a few copies are harmless.
_MIN_CHANGE_COUNT, _MAX_DISTINCT_FRACTION = 16, 0.9
_MAX_STANDARD_VALUE = 1e6  # Limit: keeps sums of squares finite in float32


def take_excerpt(samples: NDArray[Any], *, aligned: bool, scale: int = 1) -> NDArray[Any]:
    """Return whole samples, or else crops, with at most about `scale` times 2^20 elements."""
    if not aligned:
        return PATCHES.subsample(samples, scale * _EXCERPT_ELEMENTS)
    min_elements = min(_MIN_EXCERPT_SAMPLES * samples[0].size, _MAX_EXCERPT_ELEMENTS)
    count = max(1, max(scale * _ALIGNED_EXCERPT_ELEMENTS, min_elements) // samples[0].size)
    # A regular stride could select only one of several interleaved channels.
    indices = np.random.default_rng(0).choice(len(samples), min(count, len(samples)), False)
    return samples[np.sort(indices)]


def drop_duplicates(samples: NDArray[Any]) -> NDArray[Any]:
    """Return the distinct, non-constant samples if many are exact copies.

    The noise of a copy would be estimated as signal.
    """
    first = samples[0].ravel()
    if len(samples) < 2 or np.count_nonzero(first[1:] != first[:-1]) < _MIN_CHANGE_COUNT:
        return samples
    keys = np.fromiter((hash(sample.tobytes()) for sample in samples), np.int64, len(samples))
    indices = np.sort(np.unique(keys, return_index=True)[1])
    if len(indices) >= _MAX_DISTINCT_FRACTION * len(samples):
        return samples
    distinct = samples[indices]
    return distinct[[sample.min() < sample.max() for sample in distinct]]


def find_quantum(samples: NDArray[Any]) -> float:
    """Return the smallest gap between distinct values: one count, if the data is counts."""
    subset = samples.ravel()[:: samples.size // _STATISTIC_ELEMENTS | 1]
    gaps = np.diff(np.unique(subset).astype(float))
    return float(gaps.min()) if len(gaps) else 0.0


@stored("channel_scaling")
@dataclass(frozen=True)
class ChannelScaling:
    """An affine map for each channel, from its winsorized mean and standard deviation."""

    offset: Floats  # (channels, 1, ...)
    scale: Floats

    @classmethod
    def from_samples(cls, samples: NDArray[Any]) -> Self:
        """Fit samples of shape (n, channels, *spatial)."""
        rows = np.moveaxis(samples, 1, 0).reshape(samples.shape[1], -1)
        rows = rows[:, :: rows.shape[1] // _STATISTIC_ELEMENTS | 1].astype(float)
        low, high = np.quantile(rows, [0.02, 0.98], axis=1, keepdims=True)
        margin = np.where(high > low, high - low, np.inf)
        rows = rows.clip(low - margin, high + margin)
        shape = (-1, *[1] * (samples.ndim - 2))
        scale = np.where(np.ptp(rows, axis=1) > 0, rows.std(axis=1), 1.0)
        return cls(rows.mean(axis=1).reshape(shape), scale.reshape(shape))

    def standardize(self, samples: NDArray[Any]) -> Tensor:
        """Return samples in standard units."""
        values = (samples - self.offset) / self.scale
        values = values.clip(-_MAX_STANDARD_VALUE, _MAX_STANDARD_VALUE)
        return torch.from_numpy(values.astype(np.float32, order="C"))

    def restore(self, values: Tensor) -> Floats:
        """Undo `standardize`."""
        return values.numpy() * self.scale + self.offset
