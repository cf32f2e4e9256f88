"""Tests of shape that tell a spike from a narrow peak, a star or a thin line."""

from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from sunlayer.noise.robust.windows import list_spatial_axes

_BACKGROUND_RADII = {1: 6, 2: 3, 3: 2}  # Tuned: by the number of spatial axes; just beyond a core
# Tuned: the height of a spike above its pedestal, over the pedestal's height. The pedestal is the
# highest neighbor beside an element or a track, and the median for a cluster. A Gaussian star with
# a FWHM of 2 elements reaches 1 and 3, and a 1-D peak with a FWHM of 3 reaches 0.4 and 2.4.
_MIN_THIN_CONTRAST, _MIN_CLUSTER_CONTRAST = 1.5, 4.0
_MAX_TRACK_LENGTH = 14  # Tuned: longer is a line of the signal; it lies within a tile's margin


def mark_sharp_elements(samples: Tensor, medians: Tensor, candidates: Tensor) -> Tensor:
    """Mark the `candidates` that lack the wings which a point spread function gives to signal.

    Each is compared with the fine structure under it, as in L.A.Cosmic (van Dokkum, 2001).
    """
    axes = list_spatial_axes(samples)
    values, pedestals = samples[candidates], medians[candidates]
    signs = (values - pedestals).sign()
    radius = _BACKGROUND_RADII[len(axes)]
    background = _gather_neighbors(samples, candidates, radius).median(1).values
    values, pedestals = signs * (values - background), signs * (pedestals - background)
    neighbors = signs[:, None] * (_gather_neighbors(samples, candidates, 1) - background[:, None])
    # A track passes through two neighbors.
    highest = neighbors.topk(1 if len(axes) == 1 else 3, 1).values[:, -1]
    is_thin = values - highest > _MIN_THIN_CONTRAST * highest
    is_cluster = values - pedestals > _MIN_CLUSTER_CONTRAST * pedestals
    return candidates.masked_scatter(candidates, is_thin | is_cluster)


def grow_tracks(seeds: Tensor, candidates: Tensor) -> Tensor:
    """Return the connected components of `candidates` that hold a seed, except long lines.

    Along one axis of a movie or a cube any length counts: that is a pixel hot in every frame.
    """
    axes = list_spatial_axes(seeds)
    structure = np.zeros((3,) * seeds.ndim, bool)
    structure[tuple(slice(None) if axis in axes else 1 for axis in range(seeds.ndim))] = True
    labels, count = ndimage.label(candidates.numpy(), structure)
    boxes, is_spike = ndimage.find_objects(labels), np.zeros(count + 1, bool)
    for label in np.unique(labels[(seeds & candidates).numpy()]):
        lengths = sorted(
            boxes[label - 1][axis].stop - boxes[label - 1][axis].start for axis in axes
        )
        is_spike[label] = lengths[1 if len(axes) == 3 else -1] <= _MAX_TRACK_LENGTH
    return torch.from_numpy(is_spike[labels])


def _gather_neighbors(samples: Tensor, mask: Tensor, radius: int) -> Tensor:
    """Return the box around each element of `mask` without its center, repeating the borders."""
    axes, indices = list_spatial_axes(samples), list(mask.nonzero().T[:, :, None])
    shifts = torch.tensor(
        [x for x in product(range(-radius, radius + 1), repeat=len(axes)) if any(x)]
    )
    for axis, shift in zip(axes, shifts.T, strict=True):
        indices[axis] = (indices[axis] + shift).clamp(0, samples.shape[axis] - 1)
    return samples[tuple(indices)]
