"""The convolutional encoder and decoder of both generative methods, for samples of any shape."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sunlayer.activations import get_activation
from sunlayer.denoisers.network.architecture import pixel_shuffle
from sunlayer.stored import stored

_MAX_POSITIONS = 512  # Limit: in the grid at the dense layer
_OUTPUT_MARGIN = 0.02  # Tuned: of the examples' range, so that the sigmoid can reach its ends
_MIN_LENGTH = 4  # Tuned: an axis is not downsampled below the length of a kernel


class _Level(NamedTuple):
    """The geometry of one convolution, with an entry for each axis."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    output_padding: tuple[int, ...]  # of the transposed convolution
    grid: tuple[int, ...]  # the shape of the output


@stored("autoencoder_config")
@dataclass(frozen=True)
class AutoencoderConfig:
    """The hyperparameters of an encoder and its decoder. A signal is an image with one row."""

    channels: int
    shape: tuple[int, ...]  # of a sample; two or three axes
    widths: tuple[int, ...]  # channels of the three grids, from the finest
    latent_dim: int
    activation: str

    @property
    def levels(self) -> list[_Level]:
        """Each level halves the long axes, with larger strides first for large samples."""
        strides = [2] * len(self.widths)
        while prod(ceil(length / prod(strides)) for length in self.shape) > _MAX_POSITIONS:
            strides[strides.index(min(strides))] *= 2
        levels, grid = [], self.shape
        for stride in strides:
            axes = (_compute_axis_geometry(length, stride) for length in grid)
            levels.append(_Level(*zip(*axes, strict=True)))
            grid = levels[-1].grid
        return levels

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels last, for which convolutions are fastest."""
        return torch.channels_last if len(self.shape) == 2 else torch.channels_last_3d


def _compute_axis_geometry(length: int, max_stride: int) -> tuple[int, int, int, int, int]:
    if (stride := min(max_stride, ceil(length / _MIN_LENGTH))) == 1:
        return (3, 1, 1, 0, length) if length > 1 else (1, 1, 0, 0, 1)
    coarse = ceil(length / stride)
    excess = stride * (coarse + 1) - length
    return 2 * stride, stride, ceil(excess / 2), excess % 2, coarse


class Encoder(nn.Module):
    """Three convolutions, each followed by the activation, and a dense map to ``outputs``."""

    def __init__(self, config: AutoencoderConfig, outputs: int) -> None:
        super().__init__()
        conv: Any = nn.Conv2d if len(config.shape) == 2 else nn.Conv3d
        transitions = zip(
            (config.channels, *config.widths), config.widths, config.levels, strict=False
        )
        self.config = config
        self.stem, *inner = (conv(a, b, *level[:3]) for a, b, level in transitions)
        self.inner = nn.ModuleList(inner)
        self.dense = nn.Linear(config.widths[-1] * prod(config.levels[-1].grid), outputs)
        self.to(memory_format=config.memory_format)  # type: ignore[call-overload]

    def forward(self, samples: Tensor) -> Tensor:
        """Map (n, channels, *spatial) to (n, outputs)."""
        x = samples.reshape(len(samples), self.config.channels, *self.config.shape)
        activation = get_activation(self.config.activation)
        for layer in (self.stem, *self.inner):
            x = activation(layer(x.contiguous(memory_format=self.config.memory_format)))
        return self.dense(x.movedim(1, -1).flatten(1))


class Decoder(nn.Module):
    """Four transposed convolutions, with the activation between them, from a code to a sample.

    The first fills the coarsest grid from one position, and the last has cells that do not
    overlap. Both are thus matrix products, which are several times faster. If ``bounded``, a
    sigmoid keeps the output within the range of the examples, which lets a background be flat.
    """

    def __init__(self, config: AutoencoderConfig, bounded: bool = False) -> None:
        super().__init__()
        up: Any = nn.ConvTranspose2d if len(config.shape) == 2 else nn.ConvTranspose3d
        first, *levels = config.levels
        transitions = list(zip(config.widths[1:], config.widths, levels, strict=False))
        self.config, self.cell, self.grid = config, first.stride, levels[-1].grid
        self.dense = nn.Linear(config.latent_dim, config.widths[-1] * prod(self.grid))
        self.inner = nn.ModuleList(up(a, b, *level[:4]) for a, b, level in reversed(transitions))
        self.head = nn.Linear(config.widths[0], config.channels * prod(self.cell), bias=False)
        self.offset = nn.Parameter(torch.zeros(config.channels, *config.shape))
        self.origin, self.span = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))
        self.bounded, self.gain = bounded, nn.Buffer(torch.ones(()))  # a fixed factor on the code
        self.inner.to(memory_format=config.memory_format)  # type: ignore[call-overload]

    @property
    def kinkless(self) -> bool:
        """Whether the derivative is continuous, which lets `invert` prune restarts early."""
        return get_activation(self.config.activation).kinkless

    @torch.no_grad()
    def initialize_output(self, examples: Tensor, sigma: float) -> float:
        """Set the output near the mean of `examples`, and return their standard deviation."""
        mean, scale = examples.mean(0), max(float(examples.std()), 1e-3 * sigma)
        if self.bounded:
            low, high = map(float, examples.aminmax())
            margin = _OUTPUT_MARGIN * max(high - low, scale)
            self.origin.fill_(low - margin), self.span.fill_(high - low + 2 * margin)
            self.offset.copy_(((mean - self.origin) / self.span).logit().clamp(-3, 3))
        else:
            self.span.fill_(scale)
            self.offset.copy_(mean / scale)
        return scale

    def forward(self, codes: Tensor) -> Tensor:
        """Map (n, latent_dim) to (n, channels, *shape)."""
        activation = get_activation(self.config.activation)
        x = self.reshape_to_grid(self.dense(self.gain * codes))
        for layer in self.inner:
            x = layer(activation(x))
        return self.assemble_output(self.compute_cells(activation(x)))

    def reshape_to_grid(self, features: Tensor) -> Tensor:
        """Map the dense layer's outputs to (n, channels, *grid)."""
        return features.unflatten(1, (*self.grid, -1)).movedim(-1, 1)

    def compute_cells(self, features: Tensor) -> Tensor:
        """Map the finest features to (n, *their grid, elements in a cell)."""
        return self.head(features.movedim(1, -1))

    def assemble_output(self, cells: Tensor) -> Tensor:
        """Apply the pixel shuffle, the offset and the elementwise output function."""
        x = pixel_shuffle(cells.movedim(-1, 1), self.cell)
        x = x[:, :, *map(slice, self.config.shape)] + self.offset
        return torch.addcmul(self.origin, x.sigmoid() if self.bounded else x, self.span)
