"""The stage of a model whose noise is negligible."""

from dataclasses import dataclass

from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import Stage


@stored("identity")
@dataclass(frozen=True)
class IdentityStage:
    """f(y) = y."""

    bypassed: Stage  # applies again if the model is adapted to stronger noise

    recipe = "unchanged"

    def __call__(self, observation: Observation) -> Tensor:
        return observation.values
