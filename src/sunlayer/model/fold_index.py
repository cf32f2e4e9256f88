"""Identify the noisy training samples of a model, in any order and among any other samples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from scipy.spatial import KDTree
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import UNSEEN
from sunlayer.training.training_set import TrainingSet

# Derived: the tolerance, in sigmas, is far above rounding, and in this many dimensions the noise of
# two samples meets it about once in 1e8 pairs.
_KEY_LENGTH, _TOLERANCE = 8, 0.3


@stored("fold_index")
@dataclass(frozen=True)
class FoldIndex:
    """A few random projections of each training sample, and its fold."""

    directions: Tensor  # (features, _KEY_LENGTH)
    keys: Tensor  # (n, _KEY_LENGTH)
    folds: Tensor  # (n,)

    @classmethod
    def from_training_set(cls, training: TrainingSet) -> Self:
        """Index the samples of a fit."""
        generator = training.context.generator
        directions = torch.randn(training.feature_count, _KEY_LENGTH, generator=generator)
        directions = (directions / directions.norm(dim=0) / training.sigma).to(training.samples)
        return cls(directions, training.samples.flatten(1) @ directions, training.folds)

    def extend(self, samples: Tensor, folds: Tensor) -> Self:
        """Return an index that also assigns these standardized `samples` to these `folds`."""
        is_new = folds != self.lookup_folds(samples)
        keys = torch.cat([self.keys, samples[is_new].flatten(1) @ self.directions])
        return replace(self, keys=keys, folds=torch.cat([self.folds, folds[is_new]]))

    def lookup_folds(self, samples: Tensor) -> Tensor:
        """Return the fold of each sample, or ``UNSEEN``."""
        keys = (samples.flatten(1) @ self.directions).cpu().numpy()
        _, nearest = self._tree.query(keys, distance_upper_bound=_TOLERANCE)  # n if none is near
        return torch.cat([self.folds, self.folds.new_tensor([UNSEEN])])[torch.from_numpy(nearest)]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.keys.cpu().numpy())
