"""The base class of generative stages, and its use as the prior of an inverse problem."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from sunlayer.arrays.layout import Layout
from sunlayer.denoisers.generative.architecture import AutoencoderConfig, Decoder, Encoder
from sunlayer.denoisers.network.architecture import load_module
from sunlayer.inversion.prior import Prior
from sunlayer.samples.scaling import Scaling
from sunlayer.training.observation import Observation
from sunlayer.training.stage import Stage, get_children

# Tuned: beyond this offset, in units of the scale, float32 rounds the output noticeably.
_MAX_FLOAT32_OFFSET = 100


@dataclass(frozen=True)
class Generative(ABC):
    """The weights of an encoder and a decoder, and the mean and covariance of the codes."""

    bounded: ClassVar[bool]  # whether the decoder ends in a sigmoid
    recipe: ClassVar[str]
    variable: ClassVar[str]  # the description of the decoder's input

    config: AutoencoderConfig
    encoder: dict[str, Tensor]
    decoder: dict[str, Tensor]
    latent_mean: Tensor  # (latent_dim,): the mean code
    latent_cholesky: Tensor  # (latent_dim, latent_dim): upper factor of the codes' covariance
    reconstruction_rmse: float  # root-mean-square distance of an example from its reconstruction

    @classmethod
    def from_modules(cls, encoder: Encoder, decoder: Decoder) -> Self:
        """Copy the modules' weights, with standard normal codes and a reconstruction RMSE of 0."""
        origin = decoder.span.new_zeros(decoder.config.latent_dim)
        weights = _copy_weights(encoder), _copy_weights(decoder)
        return cls(decoder.config, *weights, origin, torch.diag(origin + 1), 0.0)

    def __call__(self, observation: Observation) -> Tensor:
        noisy = observation.values
        return (
            self.decoder_module(self.infer_codes(noisy, observation.sigma))
            .reshape(noisy.shape)
            .to(noisy.dtype)
        )

    @abstractmethod
    def encode(self, samples: Tensor) -> Tensor:
        """Return the encoder's codes."""

    def infer_codes(self, noisy: Tensor, sigma: float) -> Tensor:
        """Return the codes from which the estimates are decoded."""
        return self.encode(noisy)

    @cached_property
    def encoder_module(self) -> Encoder:
        """The encoder as a module."""
        return load_module(Encoder, self.encoder, self.config, len(self.encoder["dense.bias"]))

    @cached_property
    def decoder_module(self) -> Decoder:
        """The decoder as a module, in standard units."""
        return load_module(Decoder, self.decoder, self.config, self.bounded)


def _copy_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return a copy of a module's weights."""
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def find_generative(stage: Stage) -> Generative | None:
    """Return `stage` or its first descendant that has a decoder, if there is one."""
    if isinstance(stage, Generative):
        return stage
    return next(filter(None, map(find_generative, get_children(stage))), None)


class Generator(Prior):
    """A fitted decoder as a torch module, from standard normal latents to signals.

    Signals have the units and the order of axes of the data that the model was fitted to.
    """

    @torch.inference_mode(False)
    def __init__(self, stage: Generative, scaling: Scaling, layout: Layout) -> None:
        super().__init__()
        self.latent_dim = stage.config.latent_dim
        self.reconstruction_rmse = stage.reconstruction_rmse * scaling.scale
        self.spatial_axes = tuple(i for i, role in enumerate(layout.roles[1:]) if role != "C")
        self._stage, self._scaling, self._layout = stage, scaling, layout
        self.decoder, self.kinkless = deepcopy(stage.decoder_module), stage.decoder_module.kinkless
        self.centre = nn.Buffer(stage.latent_mean.clone())
        self.factor = nn.Buffer(stage.latent_cholesky.clone())
        has_large_offset = abs(scaling.offset) > _MAX_FLOAT32_OFFSET * scaling.scale
        if has_large_offset or not 1e-15 < scaling.scale < 1e15:
            self.double()

    def forward(self, latents: Tensor) -> Tensor:
        """Map (n, latent_dim) to n signals."""
        samples = self.decoder(self.centre + latents.to(self.factor) @ self.factor)
        shape = [self._layout.shape[axis] for axis in self._layout.order[1:]]
        samples = (samples * self._scaling.scale + self._scaling.offset).reshape(-1, *shape)
        return samples.movedim(tuple(range(samples.ndim)), tuple(self._layout.order))

    def encode(self, signals: Tensor) -> Tensor:
        standard = (self.move_channels_first(signals) - self._scaling.offset) / self._scaling.scale
        codes = self._stage.encode(standard.to(self._stage.latent_mean)).to(self.factor)
        return torch.linalg.solve(self.factor, codes - self.centre, left=False)

    def move_channels_first(self, signals: Tensor) -> Tensor:
        signals = signals.reshape(len(signals), *self._layout.shape[1:])
        return signals.permute(self._layout.order).reshape(-1, *self._layout.sample_shape)
