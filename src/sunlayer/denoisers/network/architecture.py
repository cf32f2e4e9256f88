"""A small U-Net for samples with one, two or three spatial axes."""

from dataclasses import dataclass
from math import ceil, prod
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from sunlayer.stored import stored

Module = TypeVar("Module", bound=nn.Module)

_RESIDUAL_INIT_SCALE = 0.3  # Tuned: a block starts near the identity, which allows high rates


@stored("unet_config")
@dataclass(frozen=True)
class UNetConfig:
    """The hyperparameters of a U-Net. A signal is treated as an image with one row."""

    channels: int
    shape: tuple[int, ...]  # of a sample; two or three axes
    widths: tuple[int, ...]  # channels at each level
    dense: int  # width of the dense bottleneck; with 0 the network is fully convolutional

    @property
    def input_channels(self) -> int:
        """The number of input channels. A positional embedding replaces the context."""
        return (2 if self.dense else 4) * self.channels

    @property
    def strides(self) -> list[tuple[int, ...]]:
        """The stride of each level along each axis. Short axes are not downsampled."""
        lengths = self.shape
        strides: list[tuple[int, ...]] = []
        for _ in self.widths:
            strides.append(tuple(2 if length > (4 if strides else 12) else 1 for length in lengths))
            lengths = tuple(ceil(n / step) for n, step in zip(lengths, strides[-1], strict=True))
        return strides

    def get_grid_shape(self, level: int) -> tuple[int, ...]:
        """Return the shape of the features at a level, for a sample padded to fit every level."""
        steps = zip(*self.strides, strict=True)
        return tuple(
            ceil(length / prod(step)) * prod(step[level + 1 :])
            for length, step in zip(self.shape, steps, strict=True)
        )


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware multiplies it natively, and float32 elsewhere."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.bfloat16 if native else torch.float32


def load_module(module_type: type[Module], weights: dict[str, Tensor], *args: Any) -> Module:
    """Return ``module_type(*args)`` with frozen `weights`, on their device."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        module = module_type(*args)
        module.load_state_dict(weights)
        return module.to(next(iter(weights.values())).device).eval().requires_grad_(False)


class UNet(nn.Module):
    """Maps a base estimate, its residual and its context, stacked as channels, to a correction.

    The correction starts at zero. It includes a learned multiple of the residual: the skip path.
    """

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        is_2d = len(config.shape) == 2
        conv: Any = nn.Conv2d if is_2d else nn.Conv3d
        up: Any = nn.ConvTranspose2d if is_2d else nn.ConvTranspose3d
        self.memory_format = torch.channels_last if is_2d else torch.channels_last_3d
        self.cell, *strides = config.strides
        self.multiples = [prod(steps) for steps in zip(*config.strides, strict=True)]
        kernel_length = 3 if sum(length > 1 for length in config.shape) > 1 else 5
        kernel = tuple(kernel_length if length > 1 else 1 for length in config.shape)
        padding = tuple(k // 2 for k in kernel)
        top_width = config.widths[0]
        transitions = list(zip(config.widths, config.widths[1:], strides, strict=False))

        def build_block(width: int) -> nn.Module:
            spatial = conv(width, width, kernel, 1, padding)
            return _Residual(spatial, conv(width, width, 1, bias=False))

        stem_kernel = tuple(k + step - 1 for k, step in zip(kernel, self.cell, strict=True))
        self.stem = conv(config.input_channels, top_width, stem_kernel, self.cell, padding)
        self.encoder = nn.ModuleList(build_block(width) for width in config.widths)
        self.down = nn.ModuleList(conv(a, b, step, step, bias=False) for a, b, step in transitions)
        self.up = nn.ModuleList(up(b, a, step, step, bias=False) for a, b, step in transitions)
        self.decoder = nn.ModuleList(build_block(width) for width in config.widths)
        self.head = conv(
            top_width, config.channels * prod(self.cell), kernel, 1, padding, bias=False
        )
        nn.init.zeros_(self.head.weight)
        self.skip = nn.Parameter(torch.zeros(1, config.channels, *[1] * len(config.shape)))
        position = torch.zeros(1, top_width, *config.get_grid_shape(0)) if config.dense else None
        self.position = None if position is None else nn.Parameter(position)
        features = config.widths[-1] * prod(config.get_grid_shape(len(config.widths) - 1))
        self.dense = _Dense(features, config.dense) if config.dense else nn.Identity()
        self.to(memory_format=self.memory_format)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        """Map (n, inputs, *spatial) to (n, channels, *spatial)."""
        channels, shape = self.skip.shape[1], inputs.shape[2:]
        padding = [-length % step for length, step in zip(shape, self.multiples, strict=True)]
        x = pad(inputs, [n for end in padding[::-1] for n in (0, end)]) if any(padding) else inputs
        x = self.stem(x.contiguous(memory_format=self.memory_format))
        if self.position is not None:
            x = x + self.position.to(x.dtype)
        skips = []
        for encode, down in zip(self.encoder, self.down, strict=False):
            skips.append(encode(x))
            x = down(skips[-1])
        x = self.decoder[-1](self.dense(self.encoder[-1](x)))
        for level in reversed(range(len(skips))):
            x = self.decoder[level](self.up[level](x) + skips[level])
        correction = pixel_shuffle(self.head(x), self.cell)[:, :, *map(slice, shape)]
        return correction + self.skip * inputs.narrow(1, channels, channels)


class _Residual(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Conv2d | nn.Conv3d | nn.Linear) -> None:
        super().__init__()
        self.first, self.second = first, second
        second.weight.data *= _RESIDUAL_INIT_SCALE

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(silu(self.first(x)))


class _Dense(nn.Module):
    """A fully connected bottleneck, whose receptive field is the whole sample."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        inner = _Residual(nn.Linear(width, width), nn.Linear(width, width, bias=False))
        first = nn.Sequential(nn.Linear(features, width), inner)
        self.block = _Residual(first, nn.Linear(width, features, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        last = x.movedim(1, -1)
        return self.block(last.flatten(1)).view(last.shape).movedim(-1, 1)


def pixel_shuffle(x: Tensor, cell: tuple[int, ...]) -> Tensor:
    """Pixel shuffle for any number of axes: each position's channels fill one cell."""
    n, _, *grid = x.shape
    order = [axis for k in range(len(grid)) for axis in (2 + len(grid) + k, 2 + k)]
    x = x.unflatten(1, (-1, *cell)).permute(0, 1, *order)
    return x.reshape(n, -1, *(length * step for length, step in zip(grid, cell, strict=True)))
