"""A decoder's Jacobian by an explicit chain rule; torch's forward mode does twice the work.

Most of the time goes to the finest grid, whose few channels leave vector units idle. So the last
transposed convolution runs in polyphase form: an ordinary convolution on the coarser grid, with
the phases as channels. Singular values do not depend on the order of the outputs, so the phases
are not interleaved again.
"""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from sunlayer.activations import get_activation
from sunlayer.denoisers.generative.architecture import Decoder

_BLOCK_ELEMENTS = 2**19  # Tuned: the tangents of one pass fit the processor's cache


class Jacobian:
    """Maps codes to derivatives of shape (n, latent_dim, elements).

    The elements are a permutation of the output's, padded with zeros.
    """

    @torch.no_grad()
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._last = _PolyphaseConvolution(decoder.inner[-1], decoder.config.memory_format)
        self._first = decoder.reshape_to_grid((decoder.gain * decoder.dense.weight.T).contiguous())
        self._head = torch.block_diag(*[decoder.head.weight.T] * prod(self._last.stride))

    @torch.no_grad()
    def __call__(self, codes: Tensor) -> Tensor:
        first, *slopes = self._compute_slopes(codes)
        slopes, grid, fine_slopes = slopes[:-2], slopes[-3].shape[2:], slopes[-2:]
        last_slope, output_slope = (self._last.split_output(each, grid) for each in fine_slopes)
        jacobians = codes.new_empty(*codes.shape, *output_slope.shape[1:])
        size = max(1, _BLOCK_ELEMENTS // last_slope.numel())
        for directions, out in zip(self._first.split(size), jacobians.split(size, 1), strict=True):
            shape = len(codes), len(directions)
            tangents = (first[:, None] * directions).flatten(0, 1)
            for layer, slope in zip(self._decoder.inner[:-1], slopes, strict=True):
                tangents = functional_call(layer, {"bias": None}, tangents)  # type: ignore[dict-item]
                tangents.unflatten(0, shape).mul_(slope[:, None])
            tangents = self._last(tangents).unflatten(0, shape).mul_(last_slope[:, None])
            torch.mul(tangents @ self._head, output_slope[:, None], out=out)
        return jacobians.flatten(2)

    def _compute_slopes(self, codes: Tensor) -> list[Tensor]:
        """Return the derivative of each activation, then of the output: (n, channels, *grid)."""
        decoder, activation = self._decoder, get_activation(self._decoder.config.activation)
        inputs = [decoder.reshape_to_grid(decoder.dense(decoder.gain * codes))]
        for layer in decoder.inner:
            inputs.append(layer(activation(inputs[-1])))
        with torch.enable_grad():
            cells = decoder.compute_cells(activation(inputs[-1])).detach().requires_grad_()
            (output_slope,) = torch.autograd.grad(decoder.assemble_output(cells).sum(), cells)
        return [*map(activation.derivative, inputs), output_slope.movedim(-1, 1)]


class _PolyphaseConvolution:
    """A transposed convolution without its bias or its cropping. Its strides divide its kernel."""

    def __init__(self, layer: Any, memory_format: torch.memory_format) -> None:
        self.stride, self._crop, axes = layer.stride, layer.padding, len(layer.stride)
        self._taps = [k // s for k, s in zip(layer.kernel_size, self.stride, strict=True)]
        # From (inputs, *taps, *phases, outputs) to (phases and outputs, inputs, *taps reversed).
        kernel = _split_phases(layer.weight, self.stride).movedim(-1, 0)
        self._kernel = kernel.flip(list(range(2, 2 + axes))).contiguous(memory_format=memory_format)
        self._convolve = functional.conv2d if axes == 2 else functional.conv3d

    def __call__(self, x: Tensor) -> Tensor:
        """Map (n, inputs, *grid) to (n, *a slightly larger grid, phases and outputs)."""
        padding = [taps - 1 for taps in self._taps]
        return self._convolve(x, self._kernel, padding=padding).movedim(1, -1)

    def split_output(self, x: Tensor, grid: torch.Size) -> Tensor:
        """Arrange an output of the layer itself, for inputs on ``grid``, as a call does."""
        pads: list[int] = []
        axes = zip(x.shape[2:], grid, self._taps, self.stride, self._crop, strict=True)
        for length, coarse, taps, stride, crop in axes:
            pads[:0] = crop, (coarse + taps - 1) * stride - crop - length
        return _split_phases(functional.pad(x, pads), self.stride)


def _split_phases(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Map (n, channels, *grid) to (n, *(grid / strides), positions in a stride * channels)."""
    x = x.movedim(1, -1)
    for axis, stride in enumerate(strides, start=1):
        x = x.unflatten(axis, (-1, stride)).movedim(axis + 1, -2)
    return x.flatten(len(strides) + 1)
