"""Shrink every element toward the overall mean by one factor."""

from dataclasses import dataclass

from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.training_set import TrainingSet


def compute_rescaling_gain(signal_power: float, sigma: float) -> float:
    """Return the scalar b that minimizes E|x - b y|^2 for y = x + sigma * xi."""
    return signal_power / (signal_power + sigma**2)


@stored("rescale")
@dataclass(frozen=True)
class Rescale:
    """Multiplies standardized samples by the scalar Wiener gain."""

    recipe = "rescale"

    signal_power: float

    def __call__(self, observation: Observation) -> Tensor:
        return compute_rescaling_gain(self.signal_power, observation.sigma) * observation.values


def fit_rescale(training: TrainingSet) -> Rescale:
    """Estimate the signal power as the mean square minus the noise variance."""
    power = float(training.samples.flatten(1).norm(dim=1).square().mean()) / training.feature_count
    return Rescale(max(0.0, power - training.noise_variance))
