"""The parallel-beam Radon transform of square pixels, as a sparse matrix of strip integrals."""

import warnings
from math import ceil, hypot
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sunlayer.sphere.checks import Array, check_size

_MIN_AREA = 1e-12  # Limit: smaller overlaps are rounding error, and are not stored.


def build_radon_matrix(height: int, width: int, degrees: Array) -> Tensor:
    """Return the area of each pixel in each strip, with shape (angles * bins, height * width)."""
    # Each pixel has at most 3 entries per angle, of 2 indices and 1 value each.
    check_size(9 * height * width * len(degrees), "The projector", "Use fewer angles or pixels.")
    bin_count = ceil(hypot(height, width))
    bin_count += (bin_count - width) % 2  # at 0 degrees, each column then falls on one bin
    y, x = (np.indices((height, width)).reshape(2, -1).T - [height / 2 - 0.5, width / 2 - 0.5]).T
    coordinates, areas = [], []
    for index, angle in enumerate(np.radians(degrees)):
        cos, sin = np.cos(angle), np.sin(angle)
        centers = x * cos - y * sin + bin_count / 2
        edges = np.floor(centers) + np.arange(-1, 3)[:, None]  # a footprint spans at most 3 bins
        widths = sorted([abs(cos), abs(sin)])
        area = np.diff(_integrate_footprint(edges - centers, *widths), axis=0)
        offsets, pixels = np.nonzero(area > _MIN_AREA)
        coordinates.append([index * bin_count + edges[offsets, pixels].astype(int), pixels])
        areas.append(area[offsets, pixels])
    shape = len(degrees) * bin_count, height * width
    indices, values = (torch.from_numpy(np.hstack(parts)) for parts in (coordinates, areas))
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()


def build_csr_pair(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sparse matrix and its transpose in CSR format, which multiplies fastest."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return matrix.to_sparse_csr(), matrix.t().to_sparse_csr()


class SparseProduct(torch.autograd.Function):
    """``matrix @ dense``. Torch's own backward pass would sort the transpose at every call."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Tensor, transpose: Tensor) -> Tensor:
        ctx.adjoint_matrices = transpose, matrix
        return matrix @ dense.contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return SparseProduct.apply(gradient, *ctx.adjoint_matrices), None, None


def _integrate_footprint(t: Array, short: float, long: float) -> Array:
    """Return the CDF at `t` of a pixel's footprint, a trapezoid centered on 0."""
    depth = np.maximum((long + short) / 2 - np.abs(t), 0)
    ramp = np.minimum(depth, short)
    tail = (ramp**2 / (2 * max(short, 1e-300)) + depth - ramp) / long
    return np.where(t < 0, tail, 1 - tail)
