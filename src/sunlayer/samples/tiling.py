"""Patch extraction and overlap-add, for any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import ceil, pi, prod

import torch
from torch import Tensor

from sunlayer.stored import stored


def compute_patch_starts(length: int, patch_length: int, stride: int) -> Tensor:
    """Return the patches' first indices along an axis: every `stride`, and flush with its end."""
    last = length - patch_length
    return torch.tensor([*range(0, last, min(stride, patch_length)), last])


def compute_flat_indices(shape: Sequence[int], indices: Sequence[Tensor]) -> Tensor:
    """Return the flat index of each combination of `indices` along the leading axes of `shape`."""
    flat = torch.zeros(1, dtype=torch.long)
    for axis, index in enumerate(indices):
        flat = (flat[:, None] + index * prod(shape[axis + 1 :])).flatten()
    return flat


def compute_patch_offsets(shape: Sequence[int], patch_shape: Sequence[int]) -> Tensor:
    """Return the flat indices of the patch at the origin of an array of `shape`."""
    return compute_flat_indices(shape, [torch.arange(length) for length in patch_shape])


def view_patches(values: Tensor, patch_shape: Sequence[int], *, overlap: bool) -> Tensor:
    """Return a view (..., *grid, *patch_shape) of all patches, or of a partition into patches."""
    for axis, length in enumerate(patch_shape, start=values.ndim - len(patch_shape)):
        values = values.unfold(axis, length, 1 if overlap else length)
    return values


def build_sine_window(shape: Sequence[int], exponent: float = 1) -> Tensor:
    """Return the outer product of sin(pi (i + 1/2) / length) ** `exponent` over the axes."""
    factors = (torch.sin(pi * (torch.arange(n) + 0.5) / n) ** exponent for n in shape)
    return reduce(lambda window, factor: window[..., None] * factor, factors)


def scatter_add(total: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """Add `rows` to `total` at `indices`, in place, by the device's deterministic kernel."""
    if total.is_cuda:
        return total.index_put_((indices,), rows, accumulate=True)
    return total.index_add_(0, indices, rows)


class OverlapAddAccumulator:
    """The weighted average of overlapping patches, and `default` where there is none."""

    def __init__(self, default: Tensor) -> None:
        self._default = default
        self._total, self._weight = (default.new_zeros(default.shape) for _ in range(2))

    def add(self, indices: Tensor, patches: Tensor, weights: Tensor) -> None:
        """Add `patches` at their flat `indices`. `weights` is broadcast to them."""
        scatter_add(self._total.view(-1), indices.flatten(), (patches * weights).flatten())
        scatter_add(self._weight.view(-1), indices.flatten(), weights.expand_as(patches).flatten())

    def compute_average(self) -> Tensor:
        """Return the average of the patches that have been added."""
        return torch.where(self._weight > 0, self._total / self._weight, self._default)


@stored("tiling")
@dataclass(frozen=True)
class Tiling:
    """Evenly spaced patches that cover a sample, with all channels. By default there is one.

    The indices and the normalized overlap-add weights are cached, and shared by a batch.
    """

    shape: tuple[int, ...]  # (channels, *spatial)
    side: int = 0  # the length of a tile along each axis
    step: int = 0  # the maximum stride

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The spatial shape of a tile."""
        return tuple(min(self.side or length, length) for length in self.shape[1:])

    @property
    def is_whole(self) -> bool:
        """Whether a single tile covers the sample."""
        return self.tile_shape == self.shape[1:]

    def extract_tiles(self, samples: Tensor) -> Tensor:
        """Return the tiles of n samples, with shape (tiles, n, elements in a tile)."""
        if self.is_whole:
            return samples.flatten(1)[None]
        indices, _ = _index_tiles(self, samples.device)
        return samples.flatten(1).T.contiguous()[indices].mT

    def merge_tiles(self, tiles: Tensor) -> Tensor:
        """Invert `extract_tiles` by overlap-add with a sine window."""
        if self.is_whole:
            return tiles.reshape(-1, *self.shape)
        indices, weights = _index_tiles(self, tiles.device)
        total = tiles.new_zeros(prod(self.shape), tiles.shape[1])
        scatter_add(total, indices.flatten(), (tiles.mT * weights[..., None]).flatten(0, 1))
        return total.T.reshape(-1, *self.shape)


@lru_cache(maxsize=8)
def _index_tiles(tiling: Tiling, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return each tile's flat indices in a sample, and weights that sum to 1 at each index."""
    shape, tile_shape = tiling.shape, tiling.tile_shape
    ends = (length - side for length, side in zip(shape[1:], tile_shape, strict=True))
    starts = (torch.linspace(0, n, ceil(n / tiling.step) + 1, dtype=torch.float64) for n in ends)
    corners = compute_flat_indices(shape[1:], [each.round().long() for each in starts])
    indices = corners.int()[:, None] + compute_patch_offsets(shape, (shape[0], *tile_shape)).int()
    weights = build_sine_window(tile_shape).flatten().repeat(shape[0]).expand(indices.shape)
    totals = scatter_add(torch.zeros(prod(shape)), indices.flatten(), weights.flatten())
    return indices.to(device), (weights / totals[indices]).to(device)
