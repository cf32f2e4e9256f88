"""The state and the options of one fit, apart from its data."""

from dataclasses import dataclass

import torch

from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.training.budget import ComputeBudget


@dataclass(frozen=True)
class FitContext:
    """What every step of a fit shares. The fit runs on the device of its samples."""

    budget: ComputeBudget
    generator: torch.Generator  # on the CPU, so that random draws do not depend on the device
    track: ProgressCallback = ignore_progress
    activation: str = "elu"  # of the generative methods' networks

    def draw_normal_like(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return standard normal noise with the shape, dtype and device of `tensor`."""
        return torch.randn(tensor.shape, generator=self.generator).to(tensor)
