"""Blocks, subsets and DCT spectra of samples of shape (n, channels, *spatial)."""

from collections.abc import Sequence
from math import ceil, prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn

from sunlayer.arrays.boxes import count_spatial_axes

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# Tuned: the mean or principal components of fewer samples do not separate signal from noise.
MIN_CENTERED_SAMPLES = 8
# Tuned: by number of spatial axes. Longer blocks have more frequencies, but more contain an edge.
_BLOCK_LENGTHS = {1: 16, 2: 4, 3: 4}


def choose_block_shape(spatial: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of the blocks in which a local noise variance is estimated."""
    return tuple(min(_BLOCK_LENGTHS[count_spatial_axes(spatial)], length) for length in spatial)


def extract_blocks(
    samples: NDArray[Any], shape: tuple[int, ...], starts: Sequence[NDArray[Any]] = ()
) -> NDArray[Any]:
    """Return flattened blocks, of shape (n, channels * block_count, prod(shape)).

    `starts` holds the blocks' first indices along each spatial axis. By default they are disjoint.
    """
    index: Any = np.ix_(*starts) or [slice(None, None, length) for length in shape]
    windows = np.lib.stride_tricks.sliding_window_view(samples, shape, (*range(2, samples.ndim),))
    return windows[:, :, *index].reshape(len(samples), -1, prod(shape))


def compute_dct(samples: NDArray[Any]) -> NDArray[Any]:
    """Return the orthonormal DCT-II along the spatial axes."""
    return dctn(samples, axes=range(2, samples.ndim), norm="ortho", workers=-1)


def compute_dct_powers(blocks: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the squared DCT coefficients of flattened blocks, in order of frequency."""
    size = prod(shape)
    basis = compute_dct(np.eye(size).reshape(size, 1, *shape)).reshape(size, size)
    basis = basis[:, argsort_frequencies(shape)].astype(blocks.dtype)
    return np.square(blocks.reshape(-1, size) @ basis).reshape(blocks.shape)


def argsort_frequencies(shape: tuple[int, ...]) -> NDArray[np.intp]:
    """Return the flat indices of DCT coefficients, in order of their summed axis frequencies."""
    grids = np.meshgrid(*(np.arange(length) / length for length in shape), indexing="ij")
    return np.argsort(np.sum(grids, axis=0), axis=None, kind="stable")


def subtract_sample_mean(samples: Any) -> Any:
    """Center an array or a tensor along axis 0, and rescale it to keep the noise variance."""
    return (samples - samples.mean(0)) * sqrt(len(samples) / (len(samples) - 1))


def take_strided(values: NDArray[Any], max_count: int) -> NDArray[Any]:
    """Return at most `max_count` evenly spaced entries along axis 0, as a view."""
    return values[:: ceil(len(values) / max_count)]
