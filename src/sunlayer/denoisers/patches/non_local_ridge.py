"""NL-Ridge and its iterated form, LIChI (both by Herbreteau and Kervrann).

Block matching groups similar patches within a sample, and each patch is estimated as a linear
combination of its group. The first pass takes the weights that minimize SURE. Later passes take
them from the current estimate by ridge regression, and each removes a fraction of the noise.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import NamedTuple

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.samples.tiling import (
    OverlapAddAccumulator,
    compute_flat_indices,
    compute_patch_offsets,
    compute_patch_starts,
    view_patches,
)
from sunlayer.stored import stored
from sunlayer.training.observation import Observation


class _Search(NamedTuple):
    patch_length: int
    group_size: int
    stride: int  # between reference patches
    cell_length: int  # the reference patches of one cell share their candidates
    search_radius: int  # beyond the reference patches of a cell


# Tuned: the searches of the first pass and of the later ones, by the number of spatial axes. They
# trade MSE against time; the fast ones serve where there is one later pass.
_THOROUGH_SEARCH = {
    1: (_Search(64, 12, 8, 256, 512), _Search(24, 32, 8, 256, 512)),
    2: (_Search(12, 16, 4, 32, 16), _Search(6, 64, 4, 32, 16)),
    3: (_Search(5, 16, 4, 16, 3), _Search(3, 32, 2, 8, 3)),
}
_FAST_SEARCH = {
    1: (_Search(64, 12, 16, 512, 256), _Search(32, 32, 16, 512, 256)),
    2: (_Search(12, 16, 8, 32, 12), _Search(8, 48, 8, 32, 12)),
    3: (_Search(5, 16, 4, 16, 2), _Search(4, 32, 4, 16, 2)),
}
_PASSES_PER_SEARCH = 3
_DAMPING = 0.25  # Tuned: extra noise variance that keeps the first pass well conditioned
_INITIAL_RETAINED_NOISE = 0.75  # Tuned: in sigmas; it falls linearly to zero over the passes
_BLOCK_ELEMENTS = 2**19  # Limit


@stored("non_local_ridge")
@dataclass(frozen=True)
class NonLocalRidge:
    """Denoises each principal component of a sample's channels separately."""

    recipe = "groups of similar patches"

    channel_basis: Tensor  # (channels, channels), orthonormal columns
    passes: int  # after the first

    def __call__(self, observation: Observation) -> Tensor:
        planes = observation.values.movedim(1, -1) @ self.channel_basis / observation.sigma
        planes = planes.movedim(-1, 1).contiguous()
        for plane in planes.flatten(0, 1):
            plane.copy_(_denoise_plane(plane, self.passes))
        return (planes.movedim(1, -1) @ self.channel_basis.T * observation.sigma).movedim(-1, 1)


class _Groups(NamedTuple):
    corners: Tensor  # (groups, group size)
    offsets: Tensor  # (elements in a patch,)

    def iterate_blocks(self) -> Iterator[Tensor]:
        """Yield flat indices of shape (groups, group size, elements), a few groups at a time."""
        block_size = max(1, _BLOCK_ELEMENTS // (self.corners.shape[1] * len(self.offsets)))
        return (block[..., None] + self.offsets for block in self.corners.split(block_size))


def _denoise_plane(noisy: Tensor, pass_count: int) -> Tensor:
    """Denoise one channel that holds white noise of variance 1."""
    searches = _THOROUGH_SEARCH if pass_count > 1 else _FAST_SEARCH
    first_search, later_search = searches[count_spatial_axes(noisy.shape)]
    estimate, current = _run_sure_pass(noisy, _match_blocks(noisy, first_search)), noisy
    for index in range(pass_count):
        if index % _PASSES_PER_SEARCH == 0:
            groups = _match_blocks(current if index else estimate, later_search)
        retained_noise = _INITIAL_RETAINED_NOISE * (1 - (index + 1) / pass_count)
        estimate, current = _run_ridge_pass(noisy, current, estimate, groups, retained_noise)
    return estimate


def _match_blocks(guide: Tensor, search: _Search) -> _Groups:
    """Group each reference patch of `guide` with its nearest neighbors in a search window."""
    shape, radius = guide.shape, search.search_radius
    sides = [min(search.patch_length, ceil(length / 2)) for length in shape]
    flat_indices = torch.arange(guide.numel(), device=guide.device).view(shape)
    cells, min_candidate_count = [], 1
    for length, side in zip(shape, sides, strict=True):
        starts = compute_patch_starts(length, side, search.stride)
        runs = starts.split(max(1, search.cell_length // search.stride))
        bounds = [(int(run[0]) - radius, int(run[-1]) + radius) for run in runs]
        spans = [slice(max(0, low), min(length - side, high) + 1) for low, high in bounds]
        cells.append([(run - span.start, span) for run, span in zip(runs, spans, strict=True)])
        min_candidate_count *= min(span.stop - span.start for span in spans)
    corners, group_size = [], min(search.group_size, min_candidate_count)
    for cell in product(*cells):
        runs, window = zip(*cell, strict=True)
        crop = guide[*(slice(s.start, s.stop + n - 1) for s, n in zip(window, sides, strict=True))]
        # Centering avoids cancellation, since the distances are computed from inner products.
        patches = view_patches(crop - crop.mean(), sides, overlap=True)
        references = compute_flat_indices(patches.shape[: len(shape)], runs).to(guide.device)
        patches = patches.reshape(-1, prod(sides))
        norms = torch.linalg.vector_norm(patches, dim=1).square_()
        distances = torch.addmm(norms, patches[references], patches.T, alpha=-2)
        distances.scatter_(1, references[:, None], -torch.inf)
        nearest = distances.topk(group_size, largest=False, sorted=False).indices
        corners.append(flat_indices[window].take(nearest))
    return _Groups(torch.cat(corners), compute_patch_offsets(shape, sides).to(guide.device))


def _run_sure_pass(noisy: Tensor, groups: _Groups) -> Tensor:
    average, size = OverlapAddAccumulator(noisy), len(groups.offsets)
    identity = torch.eye(groups.corners.shape[1]).to(noisy)
    for indices in groups.iterate_blocks():
        patches = noisy.take(indices)
        mean = patches.mean(1, keepdim=True)
        patches -= mean
        inverse = torch.cholesky_inverse(_factorize_ridge(patches @ patches.mT, _DAMPING * size))
        weights = identity - (1 + _DAMPING) * size * inverse
        weights -= weights.mean(2, keepdim=True)
        noise_gain = weights.square().sum(2, keepdim=True) + 1 / len(identity)
        average.add(indices, torch.baddbmm(mean, weights, patches), 1 / noise_gain)
    return average.compute_average()


def _run_ridge_pass(
    noisy: Tensor, current: Tensor, estimate: Tensor, groups: _Groups, retained_noise: float
) -> tuple[Tensor, Tensor]:
    """Update `estimate`, and `current` so that its noise has level `retained_noise`."""
    denoised, partial = OverlapAddAccumulator(estimate), OverlapAddAccumulator(current)
    removed, one = noisy - current, noisy.new_ones(())
    for indices in groups.iterate_blocks():
        pilot, patches = estimate.take(indices), current.take(indices)
        sigma = 1 - removed.take(indices).flatten(1).std(1, correction=0)[:, None, None]
        sigma = sigma.clamp(min=retained_noise + 0.02)
        pilot -= pilot.mean(1, keepdim=True)
        mean = patches.mean(1, keepdim=True)
        cholesky = _factorize_ridge(pilot.mT @ pilot, len(groups.offsets) * sigma[..., 0] ** 2)
        weights = torch.cholesky_solve(pilot.mT @ (patches - mean), cholesky)
        fitted = torch.baddbmm(mean, pilot, weights)
        denoised.add(indices, fitted, one)
        if retained_noise:
            partial.add(indices, fitted.lerp_(patches, retained_noise / sigma), one)
    return denoised.compute_average(), partial.compute_average()


def _factorize_ridge(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """Return the Cholesky factor of `gram` plus `ridge`, which is raised by the rounding error."""
    diagonal = gram.diagonal(0, 1, 2)
    diagonal += ridge + 16 * torch.finfo(gram.dtype).eps * diagonal.sum(1, keepdim=True)
    return torch.linalg.cholesky(gram)
