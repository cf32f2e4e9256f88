"""One point of a learning curve, and the unknowns of its equations."""

from dataclasses import dataclass
from typing import NamedTuple

from sunlayer.activations import Activation
from sunlayer.mixture import GaussianMixture
from sunlayer.replica.noise import Rescaling
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps


@dataclass(frozen=True)
class Problem:
    """The arguments of `solve_replica`, with one value of each."""

    mixture: GaussianMixture
    alpha: float
    delta: float
    regularization: float
    width: int
    activation: Activation
    skip: str | float

    @property
    def rescaling(self) -> Rescaling:
        """The scalar denoisers for this mixture at this noise level."""
        return Rescaling(self.mixture, self.delta)

    @property
    def baseline_skip(self) -> float:
        """The skip strength b at w = 0."""
        return self.rescaling.autoencoder_skip(self.skip, 0.0)


class State(NamedTuple):
    """The unknowns of the replica equations."""

    bulk: Overlaps  # of the weights outside the head
    head: Floats  # (p, r): the weights along r outlying directions; usually r = 0
    output_overlap: float  # the training mean of activation(h) . h / tr q; sets the joint skip
