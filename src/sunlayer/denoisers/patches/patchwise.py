"""Apply a stage for single patches to the overlapping patches of a sample."""

from dataclasses import dataclass
from math import ceil, prod

import torch
from torch import Tensor

from sunlayer.samples.tiling import (
    OverlapAddAccumulator,
    build_sine_window,
    compute_flat_indices,
    compute_patch_offsets,
    compute_patch_starts,
)
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import Stage, describe_stage

_BLOCK_ELEMENTS = 2**17  # Limit


@stored("patchwise")
@dataclass(frozen=True)
class PatchwiseDenoiser:
    """Denoises overlapping patches, each minus its mean, and combines them by overlap-add."""

    stage: Stage
    patch_shape: tuple[int, ...]
    stride: int

    @property
    def recipe(self) -> str:
        return f"{describe_stage(self.stage)} on patches"

    def __call__(self, observation: Observation) -> Tensor:
        noisy = observation.values.contiguous()
        lengths = list(zip(noisy.shape[2:], self.patch_shape, strict=True))
        if max(repeats := [ceil(side / length) for length, side in lengths]) > 1:
            # A sample that is smaller than a patch is extended periodically.
            estimate = self(observation.with_values(noisy.repeat(1, 1, *repeats)))
            return estimate[tuple(map(slice, noisy.shape))]
        starts = [compute_patch_starts(length, side, self.stride) for length, side in lengths]
        starts = [torch.arange(len(noisy)), torch.arange(1), *starts]
        corners = compute_flat_indices(noisy.shape, starts).to(noisy.device)
        shape, average = (noisy.shape[1], *self.patch_shape), OverlapAddAccumulator(noisy)
        offsets = compute_patch_offsets(noisy.shape[1:], shape).to(noisy.device)
        window = build_sine_window(self.patch_shape, 0.5).to(noisy)
        for block in corners.split(max(64, _BLOCK_ELEMENTS // prod(shape))):
            indices = block[:, None] + offsets
            patches, means = subtract_mean(noisy.take(indices).view(-1, *shape))
            estimate = self.stage(Observation.from_unseen(patches, observation.sigma))
            average.add(indices, estimate + means, window)
        return average.compute_average()


def subtract_mean(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return `patches` minus the mean of each channel, and those means."""
    means = patches.mean(tuple(range(2, patches.ndim)), keepdim=True)
    return patches - means, means
