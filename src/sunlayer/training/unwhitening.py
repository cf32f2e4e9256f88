"""The map from errors in whitened samples to errors in the user's units."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sunlayer.noise import WHITE, NoiseModel
from sunlayer.samples.scaling import Scaling


@dataclass(frozen=True)
class UnwhiteningJacobian:
    """The Jacobian of the inverse noise transform, for standardized and whitened samples."""

    noise: NoiseModel = WHITE
    scaling: Scaling | None = None

    def __call__(self, change: Tensor, at: Tensor | None = None, *, probe: bool = False) -> Tensor:
        """Multiply `change`, of shape (n, channels, *spatial), by the Jacobian at `at`."""
        if not self.noise.transforms or self.scaling is None:
            return change
        point = None
        if at is not None:
            point = at.double().numpy(force=True) * self.scaling.scale + self.scaling.offset
        values = change.double().numpy(force=True)
        return torch.from_numpy(self.noise.apply_inverse_jacobian(values, point, probe=probe)).to(
            change
        )
