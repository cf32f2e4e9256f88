"""The interface of trained generators, for which `invert` has its own defaults."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

_PROBE_COUNT = 16  # Tuned: Monte Carlo error against generator calls.


class Prior(nn.Module, ABC):
    """Maps latents, which are standard normal for typical signals, to signals.

    Attributes
    ----------
    latent_dim : int
    reconstruction_rmse : float
        The reconstruction RMSE: the distance of a real signal from the range, per element.
    spatial_axes : tuple of int
        The axes of a signal that are not channels.
    kinkless : bool
        Whether the generator is known to be continuously differentiable.
    """

    latent_dim: int
    reconstruction_rmse: float
    spatial_axes: tuple[int, ...]
    kinkless = False

    @abstractmethod
    def encode(self, signals: Tensor) -> Tensor:
        """Return approximate latents of `signals`, by one forward pass of the encoder."""

    @abstractmethod
    def move_channels_first(self, signals: Tensor) -> Tensor:
        """Return signals as (n, channels, *spatial)."""

    def estimate_measurement_error(self, operator: Callable[[Tensor], Tensor]) -> float:
        """Return the RMS change of a measurement under white noise at the reconstruction RMSE."""
        generator = torch.Generator().manual_seed(0)
        weight = next(self.parameters())
        signals = self(torch.randn(_PROBE_COUNT, self.latent_dim, generator=generator).to(weight))
        noise = self.reconstruction_rmse * torch.randn(signals.shape, generator=generator).to(
            weight
        )
        return float(
            (operator(signals + noise) - operator(signals)).double().square().mean().sqrt()
        )
