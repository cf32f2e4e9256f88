"""The profile of samples across parallel lines, and its separation into signal and stripes."""

from functools import cache

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from sunlayer.noise.robust.windows import (
    Window,
    average_valid_windows,
    average_windows,
    list_spatial_axes,
)

# Tuned: by the number of spatial axes. Radii trade sensitivity to gradients for resolution.
_GRADIENT_RADII = {1: 4, 2: 2, 3: 1}
_REWEIGHTING_COUNT = 3  # Tuned: further iterations change the profile by less than its noise
_MIN_WEIGHT = 1e-4  # Limit: keeps the sum of a line's weights above the rounding error
BLOCK_LENGTH = 16  # Tuned: of the sliding DCT; trades resolution in frequency for that in position
_HARD_THRESHOLD = 3.0  # Tuned: in standard deviations, for the pilot estimate of the signal


def compute_differences(samples: Tensor, valid: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the first differences along `axis`, and where both of their terms are valid."""
    count = samples.shape[axis] - 1
    is_valid = valid.narrow(axis, 0, count) & valid.narrow(axis, 1, count)
    return samples.diff(dim=axis) * is_valid, is_valid


def integrate_differences(differences: Tensor, axis: int) -> Tensor:
    """Invert `compute_differences`, up to a constant."""
    return torch.cat([torch.zeros_like(differences.narrow(axis, 0, 1)), differences], axis).cumsum(
        axis
    )


def estimate_profile(
    samples: Tensor, valid: Tensor, axis: int, window: Window, activity_floor: float
) -> Tensor:
    """Return the offsets of the lines that lie side by side along `axis`, plus a smooth signal.

    The differences d between adjacent lines are averaged in `window` by iteratively reweighted
    least squares, and integrated. The weights are ``min(1, activity_floor / activity)^2``, so edges
    that cross only a part of a line do not enter its offset.
    """
    differences, weights = compute_differences(samples, valid, axis)
    is_valid = weights
    for iteration in range(1 + _REWEIGHTING_COUNT):
        means = average_valid_windows(differences, weights, window, exclude_center=False, default=0)
        if iteration < _REWEIGHTING_COUNT:
            activity = compute_activity((differences - means) * is_valid).clamp_(min=activity_floor)
            weights = (activity_floor / activity).square_().clamp_(min=_MIN_WEIGHT) * is_valid
    return integrate_differences(means, axis)


def compute_activity(differences: Tensor) -> Tensor:
    """Return the local mean square of the smoothed `differences`."""
    axes = list_spatial_axes(differences)
    radius = _GRADIENT_RADII[max(1, len(axes))]
    return average_windows(average_windows(differences, axes, radius).square_(), axes, radius)


def extract_stripes(profile: Tensor, variance: Tensor, axis: int) -> Tensor:
    """Return the white component of `profile` along `axis`, which has this `variance`.

    The signal is estimated in sliding DCT blocks, by hard thresholding and then by the empirical
    Wiener gain ``p^2 / (p^2 + variance)`` of that pilot p (Yaroslavsky's local adaptive filter).
    Edges, peaks and gratings have large coefficients, so they stay in the signal.
    """
    scale = variance.sqrt()
    values = (profile / scale.clamp(min=1e-12)).movedim(axis, -1)
    coefficients = transform_blocks(values)
    gains = (coefficients.abs() > _HARD_THRESHOLD).float()
    powers = transform_blocks(_filter_blocks(coefficients, gains)).square_()
    signal = _filter_blocks(coefficients, powers / (powers + 1))
    return (values - signal).movedim(-1, axis) * scale


def transform_blocks(values: Tensor) -> Tensor:
    """Return the DCT of every block along the last axis, of shape (..., blocks, frequencies)."""
    length = min(BLOCK_LENGTH, values.shape[-1])
    return values.unfold(-1, length, 1) @ _get_dct_basis(length).T


def _filter_blocks(coefficients: Tensor, gains: Tensor) -> Tensor:
    """Scale all but the blocks' means, and average the blocks weighted by their inverse noise."""
    *leading, count, length = coefficients.shape
    gains[..., 0] = 1
    weights = 1 / gains.square().sum(-1)
    blocks = (coefficients * gains * weights[..., None]) @ _get_dct_basis(length)
    total, weight_sum = coefficients.new_zeros(2, *leading, count + length - 1)
    for index in range(length):
        total[..., index : index + count] += blocks[..., index]
        weight_sum[..., index : index + count] += weights
    return total / weight_sum


@cache
def _get_dct_basis(length: int) -> Tensor:
    return torch.from_numpy(dct(np.eye(length), axis=0, norm="ortho")).float()
