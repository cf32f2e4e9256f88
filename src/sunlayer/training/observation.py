"""Noisy samples, with their noise level and per-sample metadata."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

UNSEEN = -1
"""The fold index of a sample that took no part in the fit."""


@dataclass(frozen=True)
class Observation:
    """Standardized samples y = x + sigma * xi, for white noise xi of unit variance.

    Every tensor field has one entry per sample along its first axis. `select` and `repeat` apply to
    all of them, so a new per-sample field needs no change in the code that slices an observation.
    """

    values: Tensor  # (n, channels, *spatial)
    sigma: float  # it need not be the level of the fit
    fold_indices: Tensor  # (n,): the fold in which each sample took part in the fit, or UNSEEN

    @classmethod
    def from_unseen(cls, values: Tensor, sigma: float) -> Self:
        """Return the observation of samples that took no part in the fit."""
        return cls(values, sigma, torch.full((len(values),), UNSEEN, device=values.device))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def noise_variance(self) -> float:
        """The variance of each element's noise."""
        return self.sigma**2

    def with_values(self, values: Tensor) -> Self:
        """Return the same samples with other values, such as perturbed or clamped ones."""
        return replace(self, values=values)

    def select(self, indices: Tensor | slice) -> Self:
        """Return the samples that a slice, a boolean mask or a tensor of indices gives."""
        if isinstance(indices, Tensor) and indices.dtype != torch.bool:
            # This is faster than advanced indexing.
            return self._map_tensors(lambda each: each.index_select(0, indices.to(each.device)))
        return self._map_tensors(lambda each: each[indices])

    def repeat(self, versions: Tensor) -> Self:
        """Return one observation of `versions`, which has shape (count, *values.shape)."""
        count = len(versions)
        others = self.with_values(self.values[:0])
        repeated = others._map_tensors(lambda each: each.repeat(count, *[1] * (each.ndim - 1)))
        return repeated.with_values(versions.flatten(0, 1))

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        changes: Any = {k: function(v) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **changes)
