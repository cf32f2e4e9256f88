"""Linear filters in the basis of principal components: projection, and the Wiener filter."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sunlayer.mixture.subspace import Subspace, estimate_spikes
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted
from sunlayer.training.training_set import TrainingSet


@stored("linear")
@dataclass(frozen=True)
class Linear:
    """Scales each principal coordinate by v / (v + sigma^2), rounded to 0 or 1 if `project`."""

    mean: Tensor  # (1, size)
    axes: Tensor  # (size, rank): the principal components
    variances: Tensor  # (rank,): v, of the signal in a new sample
    project: bool

    @property
    def recipe(self) -> str:
        return "pca" if self.project else "linear"

    def __call__(self, observation: Observation) -> Tensor:
        gains = self.variances / (self.variances + observation.noise_variance)
        coordinates = (observation.values.flatten(1) - self.mean) @ self.axes
        filtered = coordinates * (gains.round() if self.project else gains)
        return torch.addmm(self.mean, filtered, self.axes.T).view(observation.values.shape)


def estimate_signal_variances(subspace: Subspace, noise_variance: float) -> Tensor:
    """Return a new sample's signal variance along each component, fitted under `noise_variance`."""
    if not noise_variance:
        return subspace.variances
    aspect_ratio = subspace.components.shape[1] / max(1, subspace.sample_count - 1)
    return torch.mul(*estimate_spikes(subspace.variances, noise_variance**0.5, aspect_ratio))


def fit_linear(training: TrainingSet, *, project: bool = False) -> CrossFitted:
    """Fit the Wiener filter.

    On noisy data this is optimal shrinkage of the singular values (Gavish and Donoho, 2017).
    """
    members = []
    for subspace in training.subspaces:
        variances = estimate_signal_variances(subspace, training.noise_variance)
        members.append(Linear(subspace.mean[0], subspace.components[0], variances[0], project))
    return CrossFitted(tuple(members))
