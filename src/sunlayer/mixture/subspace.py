"""PCA of a data set and of its subsets, and the spiked covariance model of PCA under noise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Tuned: subspace iteration replaces the full decomposition above this matrix size. Its number of
# steps trades time against the accuracy of the last components.
_MAX_DIRECT_SIZE, _ITERATION_STEPS = 1200, 6


class Subspace(NamedTuple):
    """Principal components by decreasing variance, and the number of samples in their fit."""

    mean: Tensor  # (batch, 1, size)
    components: Tensor  # (batch, size, rank): the components, as orthonormal columns
    variances: Tensor  # (batch, rank)
    sample_count: int


def fit_principal_subspaces(
    data: Tensor,
    masks: Sequence[Tensor],
    rank: int,
    min_variance: float,
    initial_rank: int = 0,
    *,
    iterate: bool = False,
) -> Iterator[Subspace]:
    """Yield the principal subspace of each subset of the rows, from one product of the data.

    Parameters
    ----------
    data : Tensor of shape (batch, n, size)
    masks : sequence of boolean Tensors of shape (n,)
    rank : int
        Maximum number of components.
    min_variance : float
        Components of no more variance than this, in every problem of the batch, are dropped.
    initial_rank : int, optional
        A smaller rank that is probably enough, and is tried first where that saves time.
    iterate : bool
        Whether to use subspace iteration for small matrices too. It is faster, and less exact.
    """
    center = data.mean(1, keepdim=True)
    data = data - center
    uses_gram = data.shape[2] > data.shape[1]
    product = data @ data.mT if uses_gram else data.mT @ data
    for mask in masks:
        count = int(mask.sum())
        mean = mask.to(data.dtype)[None, None] / count @ data
        if uses_gram:
            matrix = product[:, mask][:, :, mask]
            matrix = matrix - matrix.mean(1, keepdim=True)
            matrix = matrix - matrix.mean(2, keepdim=True)
        else:
            excluded = data[:, ~mask]
            matrix = product.baddbmm(excluded.mT, excluded, alpha=-1)
            matrix.baddbmm_(mean.mT, mean, alpha=-count)
        matrix /= max(count - 1, 1)
        max_rank = min(rank, count)
        if tries_initial := 0 < initial_rank < min(max_rank, matrix.shape[1] // 6):
            variances, vectors = _compute_leading_eigenpairs(matrix, initial_rank, None)
        if not tries_initial or (variances[:, -1] > min_variance).any():
            initial_rank, max_direct_size = 0, 0 if iterate else _MAX_DIRECT_SIZE
            variances, vectors = _compute_leading_eigenpairs(matrix, max_rank, max_direct_size)
        rounding_error = 10 * torch.finfo(data.dtype).eps * variances[:, :1]
        variances = torch.where(variances > rounding_error, variances, 0)
        kept_count = max(1, int((variances > min_variance).sum(1).max()))
        variances, vectors = variances[:, :kept_count], vectors[..., :kept_count]
        if uses_gram:
            weights = data.new_zeros(*data.shape[:2], kept_count)
            weights[:, mask] = vectors - vectors.mean(1, keepdim=True)
            vectors = torch.nn.functional.normalize(data.mT @ weights, dim=1)
        # A sign convention makes the later steps a continuous function of the data.
        reference = torch.arange(vectors.shape[1], device=data.device).sqrt().cos().to(data.dtype)
        vectors = vectors * ((reference @ vectors).sign() * (variances > 0))[:, None]
        yield Subspace(center + mean, vectors, variances, count)


def compute_eigenpairs(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Diagonalize covariance matrices, as ``torch.linalg.eigh`` does, also degenerate ones.

    LAPACK can fail to converge on a cluster of eigenvalues near zero, which constant features
    give; whether it does depends on the processor. So the matrix is normalized, shifted by its
    rounding error, and decomposed in float64, in which no float32 entry is subnormal.
    """
    scale = matrix.diagonal(0, -2, -1).abs().amax(-1, keepdim=True).double().clamp(min=1e-300)
    shifted, shift = matrix / scale[..., None], torch.finfo(matrix.dtype).eps
    shifted.diagonal(0, -2, -1).add_(shift)
    values, vectors = torch.linalg.eigh(shifted)
    return ((values - shift) * scale).to(matrix.dtype), vectors.to(matrix.dtype)


def _compute_leading_eigenpairs(
    matrix: Tensor, rank: int, max_direct_size: int | None
) -> tuple[Tensor, Tensor]:
    """Use randomized subspace iteration (Halko, Martinsson and Tropp, 2011) where it saves time.

    It is always used if `max_direct_size` is None.
    """
    size, oversampled_rank = matrix.shape[-1], rank + rank // 4 + 8
    if max_direct_size is None or size > max(max_direct_size, 3 * oversampled_rank):
        generator = torch.Generator().manual_seed(0)
        basis = torch.randn(size, oversampled_rank, generator=generator).to(matrix)
        for _ in range(_ITERATION_STEPS):
            basis = torch.linalg.qr(matrix @ basis).Q
        values, vectors = compute_eigenpairs(basis.mT @ matrix @ basis)
        vectors = basis @ vectors
    else:
        values, vectors = compute_eigenpairs(matrix)
    return values[:, -rank:].flip(1), vectors[..., -rank:].flip(2)


def estimate_spikes(
    variances: Tensor, sigma: float, aspect_ratio: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Invert the effect of white noise on PCA, in the spiked covariance model (Paul, 2007).

    Parameters
    ----------
    variances : Tensor
        Eigenvalues of the covariance of noisy samples.
    sigma : float
        Standard deviation of the noise.
    aspect_ratio : float or Tensor
        Elements in a sample, divided by the number of samples.

    Returns
    -------
    strength : Tensor
        Variance of the signal along its true component; zero below the detection threshold.
    alignment : Tensor
        Squared cosine between the true and the estimated component. A new sample has signal
        variance ``strength * alignment`` along the estimated one.
    """
    excess = variances / sigma**2 - 1 - aspect_ratio
    is_detected = excess > 2 * aspect_ratio**0.5
    spike = (excess + (excess**2 - 4 * aspect_ratio).clamp(min=0).sqrt()) / 2
    alignment = ((1 - aspect_ratio / spike**2) / (1 + aspect_ratio / spike)).clamp(min=0)
    return torch.where(is_detected, spike * sigma**2, 0), torch.where(is_detected, alignment, 0)
