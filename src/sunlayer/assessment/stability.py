"""Empirical sensitivity of a function: Jacobian spectra and sampled Lipschitz lower bounds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.denoisers.generative import Generative
from sunlayer.denoisers.generative.architecture import Decoder
from sunlayer.denoisers.generative.jacobian import Jacobian
from sunlayer.inversion.forward_models.torch_model import use_exact_convolutions

TensorFunction = Callable[[Tensor], Tensor]

_POWER_ITERATIONS = 15  # Tuned: the tightness of the Lipschitz bound against time.
# Tuned: locality against rounding error; relative to the root-mean-square norm of the points.
_DEFAULT_RELATIVE_RADIUS = 0.05
_BLOCK_ELEMENTS = 2**20  # Limit: Jacobian elements held in memory at a time.
# Derived: the smallest eigenvalue has about three correct digits if it is this many times the
# rounding error of the largest.
_MIN_EIGENVALUE_MARGIN = 1000


@dataclass(frozen=True, kw_only=True)
class JacobianSpectrum:
    """The singular values of a Jacobian at several points.

    Attributes
    ----------
    singular_values : (points, rank)
        In descending order.
    smallest, largest : float
        The extremes over all points.
    mean_smallest, mean_largest : float
        The means of each point's extremes.
    ratio : float
        ``mean_largest / mean_smallest``.
    """

    singular_values: NDArray[np.float64] = field(repr=False)
    smallest: float
    largest: float
    mean_smallest: float
    mean_largest: float
    ratio: float

    @classmethod
    def from_singular_values(cls, values: NDArray[np.float64]) -> Self:
        """Summarize singular values of shape (points, rank)."""
        low, high = float(values[:, -1].mean()), float(values[:, 0].mean())
        return cls(
            singular_values=values,
            smallest=float(values.min()),
            largest=float(values.max()),
            mean_smallest=low,
            mean_largest=high,
            ratio=high / low if low else np.inf,
        )


@dataclass(frozen=True, kw_only=True)
class Gain:
    """Sampled values of ``|f(x + d) - f(x)| / |d|``, for steps d of Euclidean norm ``radius``.

    Attributes
    ----------
    typical : float
        Their root mean square for random directions.
    lipschitz : float
        The maximum over a power iteration: a lower bound on the local Lipschitz constant.
    """

    radius: float
    typical: float
    lipschitz: float


@dataclass(frozen=True, kw_only=True)
class Stability:
    """The sensitivity of one function to ``variable``, measured at ``points`` points."""

    variable: str
    points: int
    spectrum: JacobianSpectrum | None
    gain: Gain


def measure_decoder_stability(
    stage: Generative, codes: Tensor, scale: float = 1.0, radius: float | None = None
) -> Stability:
    """Measure a decoder at `codes`. `scale` converts its output to data units."""
    gain = measure_gain(stage.decoder_module, codes, radius, differentiable=True)
    return Stability(
        variable=stage.variable,
        points=len(codes),
        spectrum=JacobianSpectrum.from_singular_values(
            scale * compute_singular_values(stage.decoder_module, codes)
        ),
        gain=replace(gain, typical=scale * gain.typical, lipschitz=scale * gain.lipschitz),
    )


@torch.no_grad()
@use_exact_convolutions()
def compute_singular_values(function: TensorFunction, points: Tensor) -> NDArray[np.float64]:
    """Return the Jacobian's singular values at each point. `function` must act row by row."""
    input_size, output_size = points[0].numel(), function(points[:1].clone()).numel()
    if isinstance(function, Decoder):
        jacobian: TensorFunction = Jacobian(function)
    else:
        mode: Any = torch.func.jacfwd if output_size >= input_size else torch.func.jacrev
        shape = 1, *points.shape[1:]
        jacobian = torch.vmap(mode(lambda x: function(x.view(shape).clone()).flatten()))
    block_size = max(1, _BLOCK_ELEMENTS // (input_size * output_size))
    blocks = points.reshape(len(points), -1).split(block_size)
    return torch.cat([_compute_svdvals(jacobian(x)) for x in blocks]).numpy(force=True)


def _compute_svdvals(matrices: Tensor) -> Tensor:
    """Use the Gram matrix in the lowest precision that resolves its spectrum, or else an SVD."""
    rows = matrices if matrices.shape[1] <= matrices.shape[2] else matrices.mT
    for dtype in [torch.float64] if rows.dtype == torch.float64 else [torch.float32, torch.float64]:
        rows = rows.to(dtype)
        eigenvalues = torch.linalg.eigvalsh((rows @ rows.mT).double().nan_to_num(0, 0, 0)).flip(1)
        margin = _MIN_EIGENVALUE_MARGIN * torch.finfo(dtype).eps
        if (eigenvalues[:, -1] > margin * eigenvalues[:, 0]).all():
            return eigenvalues.sqrt()
    return torch.linalg.svdvals(rows.mT)


@torch.no_grad()
@use_exact_convolutions()
def measure_gain(
    function: TensorFunction, points: Tensor, radius: float | None, *, differentiable: bool
) -> Gain:
    """Maximize ``|f(x + d) - f(x)| / |d|`` over ``|d| = radius`` by power iteration.

    If `differentiable`, the iteration is on J^T J, by autograd. Otherwise it is on J, which suits
    a denoiser, whose Jacobian is nearly symmetric. Every ratio is attained, so the maximum is a
    lower bound on the Lipschitz constant.
    """
    rms_norm = float(_compute_norms(points).square().mean().sqrt())
    radius = radius or _DEFAULT_RELATIVE_RADIUS * (rms_norm or 1.0)
    step = torch.randn(points.shape, generator=torch.Generator().manual_seed(0)).to(points)
    outputs, ratios = function(points.clone()), []
    for _ in range(_POWER_ITERATIONS + 1):
        norms = _compute_norms(step).clamp(min=1e-30).view(-1, *[1] * (points.ndim - 1))
        perturbed = (points + (step * (radius / norms)).to(points)).requires_grad_(differentiable)
        with torch.set_grad_enabled(differentiable):
            delta = function(perturbed.clone()) - outputs
        ratios.append((_compute_norms(delta) / _compute_norms(perturbed - points)).nan_to_num(0, 0))
        step = torch.autograd.grad(delta, perturbed, delta)[0] if differentiable else delta
    typical, largest = ratios[0].square().mean().sqrt(), torch.stack(ratios).max()
    return Gain(radius=radius, typical=float(typical), lipschitz=float(largest))


def _compute_norms(batch: Tensor) -> Tensor:
    return batch.reshape(len(batch), -1).double().norm(dim=1)
