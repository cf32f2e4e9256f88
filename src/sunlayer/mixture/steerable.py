"""Steerable PCA in a Fourier-Bessel basis (Zhao and Singer, 2013).

The covariance of a rotation-invariant distribution of images is block diagonal in the angular
order. Each block is estimated as if from every rotation and reflection of every sample. In these
complex coordinates a rotation multiplies by ``exp(i * order * angle)``, and a reflection
conjugates.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import jn_zeros, jv
from torch import Tensor

from sunlayer.mixture.subspace import compute_eigenpairs, estimate_spikes

_MAX_SIDE = 72  # Limit: larger images are band-limited to the frequencies of this side length
_BANDWIDTH = 0.8  # Tuned: as a fraction of Nyquist; the pixel grid distorts higher frequencies
_RADIAL_STEPS = 1000  # Tuned: radii are rounded to this grid, which saves Bessel evaluations
# Tuned: the variance, over sigma^2, below which a component is not worth its time.
_MIN_NOISY_SNR, _MIN_CLEAN_SNR = 0.03, 0.01


class SteerableBasis(NamedTuple):
    """Orthonormal components, in pairs that give the real and imaginary parts of a coordinate."""

    components: Tensor  # (size, rank, 2); the second of a pair is zero at order zero
    orders: Tensor  # (rank,)
    variances: Tensor  # (rank,): of the signal, in each part


def fit_steerable_basis(
    images: Tensor, center: float, sigma: float, noisy: bool, rank: int
) -> SteerableBasis:
    """Return the leading components of zero-mean `images` (n, side, side) about `center`."""
    rows, side = images.flatten(1), images.shape[1]
    pairs, orders, variances = [], [], []
    for order, harmonics in enumerate(_generate_disk_harmonics(side, center)):
        part_count = 2 if order else 1
        basis, sample_count = harmonics.to(rows), part_count * len(rows)
        basis /= (basis.square().sum((0, 2), keepdim=True) / part_count).sqrt()
        points = (rows @ basis.flatten(1)).unflatten(1, (-1, 2)).mT.flatten(0, 1)
        values, vectors = compute_eigenpairs(points.T @ points / sample_count)
        if noisy:
            values = torch.mul(*estimate_spikes(values, sigma, len(values) / sample_count))
        is_kept = values > (_MIN_NOISY_SNR if noisy else _MIN_CLEAN_SNR) * sigma**2
        is_kept[-1] |= order == 0
        if not is_kept.any() and order > 3:
            break
        pairs.append((basis.mT @ vectors[:, is_kept]).mT)
        variances.append(values[is_kept].clamp(min=0))
        orders.append(torch.full_like(variances[-1], order))
    leading = torch.cat(variances).argsort(descending=True)[:rank]
    components = torch.cat(pairs, 1)[:, leading]
    return SteerableBasis(components, torch.cat(orders)[leading], torch.cat(variances)[leading])


def _generate_disk_harmonics(side: int, center: float) -> Iterator[Tensor]:
    """Yield the Fourier-Bessel functions of each order, with shape (size, functions, 2)."""
    line = np.arange(side) - center
    grid = (line[:, None] * 1j + line).ravel()
    radii, index = np.unique(np.rint(_RADIAL_STEPS * abs(grid) / (side / 2)), return_inverse=True)
    radii, max_root = radii[:, None] / _RADIAL_STEPS, _BANDWIDTH * np.pi * min(side, _MAX_SIDE) / 2
    for order in count():
        roots = jn_zeros(order, int(max_root / np.pi) + 1)
        if not (roots := roots[roots < max_root]).size:
            return
        radial = torch.tensor(jv(order, radii * roots) * (radii < 1), dtype=torch.float32)
        angular = np.exp(1j * order * np.angle(grid)).view(float).reshape(-1, 1, 2)
        yield radial[index, :, None] * torch.tensor(angular, dtype=torch.float32)
