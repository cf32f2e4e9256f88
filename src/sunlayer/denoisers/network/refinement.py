"""A base stage plus the residual correction of a trained U-Net."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sunlayer.denoisers.network.architecture import UNet, UNetConfig, get_fast_dtype, load_module
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import Correction, describe_stage

_BLOCK_ELEMENTS = 2**17  # Limit: sample elements in one forward pass


@stored("network_refinement")
@dataclass(frozen=True)
class NetworkRefinement(Correction):
    """Adds a network's output, scaled by the RMSE of the base estimate."""

    has_in_sample_bias = True

    architecture: UNetConfig
    parameters: dict[str, Tensor]
    context: Tensor  # input channels that all samples share; see `compute_context`
    signal_scale: float  # standard deviation of the base estimate
    correction_scale: float  # RMSE of the base estimate, in sigmas

    @property
    def recipe(self) -> str:
        return f"network over ({describe_stage(self.base)})"

    def __call__(self, observation: Observation) -> Tensor:
        noisy, sigma, estimate = observation.values, observation.sigma, self.base(observation)
        inputs = self.build_inputs(noisy, estimate, sigma).to(get_fast_dtype(noisy.device))
        with torch.no_grad():
            blocks = inputs.split(max(1, _BLOCK_ELEMENTS // noisy[0].numel()))
            correction = torch.cat([self._network(block) for block in blocks])
        return estimate.add(correction.reshape(estimate.shape), alpha=self.correction_scale * sigma)

    def build_inputs(self, noisy: Tensor, estimate: Tensor, sigma: float) -> Tensor:
        """Stack the base `estimate`, its residual and the context, each at unit scale."""
        context = self.context.expand(len(noisy), -1, *noisy.shape[2:])
        channels = [estimate / self.signal_scale, (noisy - estimate) / sigma, context]
        return as_images(torch.cat(channels, 1))

    @cached_property
    def _network(self) -> UNet:
        network = load_module(UNet, self.parameters, self.architecture)
        return network.to(get_fast_dtype(network.skip.device))


def compute_context(estimates: Tensor) -> Tensor:
    """Return the mean and the relative standard deviation of `estimates` at each position.

    As input channels they give a convolution positional statistics, and they are equivariant
    under crops and reflections.
    """
    std, mean = torch.std_mean(estimates, 0, correction=0)
    return torch.cat([mean, std / std.mean().clamp(min=1e-6) - 1])


def as_images(samples: Tensor) -> Tensor:
    """Give signals a second spatial axis, of length 1."""
    return samples[:, :, None] if samples.ndim == 3 else samples
