"""The interface of a fitted method, and its blockwise application."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.tree import map_tree

# Tuned: a block fits the processor's cache. A basis is read once per block, so large samples are
# batched up to the minimum size, within four times the elements.
_BLOCK_ELEMENTS, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 2**19, 64, 1024


class Stage(Protocol):
    """A fitted denoiser: a frozen dataclass of tensors, numbers and other stages.

    It is marked `stored`, and may have these attributes:

    - ``recipe``: its description.
    - ``children``: the stages whose estimates, of the same observation, it combines or corrects.
    - ``has_in_sample_bias``: true if it corrects its one child with parameters that are fitted to
      the training samples without cross-fitting.
    """

    def __call__(self, observation: Observation) -> Tensor:
        """Estimate the clean samples, each from its own noisy sample alone."""
        ...


def describe_stage(stage: Stage) -> str:
    """Return a stage's recipe, or else its class's name, in lower case with hyphens."""
    name = re.sub(r"(?<=.)(?=[A-Z])", "-", type(stage).__name__).lower()
    return getattr(stage, "recipe", name)


def get_children(stage: Stage) -> tuple[Stage, ...]:
    """Return the stages whose estimates `stage` combines or corrects."""
    return getattr(stage, "children", ())


@dataclass(frozen=True)
class Correction:
    """The base class of stages that add a correction to the estimate of `base`."""

    has_in_sample_bias: ClassVar[bool] = False

    base: Stage

    @property
    def children(self) -> tuple[Stage, ...]:
        return (self.base,)


@stored("cross_fitted")
@dataclass(frozen=True)
class CrossFitted:
    """Routes each training sample to the member that was fitted without its fold.

    Principal components are correlated with the noise of their training samples, so a stage would
    pass that noise on, and its risk estimate on those samples would be too low.
    """

    members: tuple[Stage, ...]  # one for each held-out fold; the last is fitted on all folds

    @property
    def recipe(self) -> str:
        return describe_stage(self.members[-1])

    def __call__(self, observation: Observation) -> Tensor:
        folds = observation.fold_indices.unique().tolist()
        if len(folds) == 1:
            return self.members[folds[0]](observation)
        estimate = torch.empty_like(observation.values)
        for fold in folds:
            is_in_fold = observation.fold_indices == fold
            estimate[is_in_fold] = self.members[fold](observation.select(is_in_fold))
        return estimate


def drop_fold_members(stage: Stage) -> Stage:
    """Keep only the members that were fitted on all folds."""
    return map_tree(stage, lambda node: node.members[-1] if isinstance(node, CrossFitted) else node)


def split_into_blocks(folds: Tensor, sample_size: int) -> Sequence[Tensor]:
    """Divide samples into blocks of indices that fit the cache, each of one fold."""
    min_size = max(1, min(_MIN_BLOCK_SIZE, 4 * _BLOCK_ELEMENTS // sample_size))
    size = min(max(_BLOCK_ELEMENTS // sample_size, min_size), _MAX_BLOCK_SIZE)
    sorted_folds, order = folds.sort(stable=True)
    groups = order.split(sorted_folds.unique_consecutive(return_counts=True)[1].tolist())
    return [block for group in groups for block in group.chunk(ceil(len(group) / size))]


def apply_in_blocks(stage: Stage, observation: Observation) -> Tensor:
    """Apply a stage to any number of samples in bounded working memory."""
    estimate = torch.empty_like(observation.values)
    for indices in split_into_blocks(observation.fold_indices, observation.values[0].numel()):
        estimate.index_copy_(0, indices, stage(observation.select(indices)).to(estimate))
    return estimate
