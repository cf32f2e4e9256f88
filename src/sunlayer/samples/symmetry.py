"""Reflections, for data augmentation of a distribution that is invariant under them."""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor

Symmetry = tuple[int, ...]
"""One axis of a batch, to reverse, or two, to exchange."""


def list_symmetries(shape: Sequence[int]) -> list[Symmetry]:
    """List the reflections that preserve the shape of a batch, (n, channels, *spatial)."""
    axes = [axis for axis in reversed(range(2, len(shape))) if shape[axis] > 1]
    swaps = [(a, b) for a, b in combinations(axes, 2) if shape[a] == shape[b]]
    return [*((axis,) for axis in axes), *swaps]


def reflect(samples: Tensor, symmetry: Symmetry) -> Tensor:
    """Apply `symmetry` to a batch."""
    return samples.flip(symmetry) if len(symmetry) == 1 else samples.transpose(*symmetry)


def reflect_randomly(
    samples: Tensor, symmetries: Sequence[Symmetry], generator: torch.Generator
) -> Tensor:
    """Reflect a random half of a batch by each symmetry in turn, in place."""
    for symmetry in symmetries:
        is_reflected = torch.rand(len(samples), generator=generator) < 0.5
        samples[is_reflected] = reflect(samples[is_reflected], symmetry)
    return samples


def compute_orbit(samples: Tensor, symmetries: Sequence[Symmetry]) -> Tensor:
    """Return the batch, doubled by each symmetry in turn."""
    for symmetry in symmetries:
        samples = torch.cat([samples, reflect(samples, symmetry)])
    return samples
