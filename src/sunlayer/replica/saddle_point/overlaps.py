"""The order parameters of a network, and linear algebra on stacks of small matrices."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# Tuned: below this matrix size, recursion costs more in overhead than it saves over LAPACK.
_MAX_DIRECT_INVERSE_SIZE = 48


class Overlaps(NamedTuple):
    """The overlaps of p x d weights W with K clusters, or their conjugate (hat) parameters.

    The noise counts as a cluster 0 of covariance I, so ``q[0]`` is W W' and ``q[k]`` is
    W Sigma_k W'. ``V`` holds the matching responses, and ``m[k - 1]`` is W mu_k.
    """

    q: Floats  # (K + 1, p, p)
    V: Floats  # (K + 1, p, p)
    m: Floats  # (K, p)

    def add(self, other: Self, factor: float = 1.0) -> Self:
        """Return ``self + factor * other``."""
        return type(self)(*(a + factor * b for a, b in zip(self, other, strict=True)))


def compute_eigenpairs(matrices: Floats) -> tuple[Floats, Floats]:
    """Return `numpy.linalg.eigh`, with a fast path for the 1 x 1 matrices of a single unit."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0], np.ones_like(matrices)
    return np.linalg.eigh(matrices)


def compute_matrix_sqrt(matrices: Floats) -> Floats:
    """Return symmetric square roots. Negative eigenvalues from rounding are clipped to zero."""
    values, vectors = compute_eigenpairs(matrices)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT


def solve_lyapunov(products: Floats, covariances: Floats) -> Floats:
    """Return the symmetric J with ``J C + C J = P + P'``, for C = covariances and P = products."""
    values, vectors = compute_eigenpairs(covariances)
    sums = values[..., None] + values[..., None, :]
    return vectors @ (vectors.mT @ (products + products.mT) @ vectors / sums) @ vectors.mT


def invert_positive_definite(matrices: Floats) -> Floats:
    """Invert positive definite matrices, and raise `numpy.linalg.LinAlgError` for any others.

    Large matrices use recursive block inversion by Schur complements, which is three times as fast.
    """
    size = matrices.shape[-1]
    if size == 1 and matrices.min() > 0:
        return 1 / matrices
    if size <= _MAX_DIRECT_INVERSE_SIZE:
        np.linalg.cholesky(matrices)
        return np.asarray(np.linalg.inv(matrices), matrices.dtype)
    half, inverse = size // 2, np.empty_like(matrices)
    first = invert_positive_definite(matrices[..., :half, :half])
    multiplier = matrices[..., half:, :half] @ first
    schur_complement = matrices[..., half:, half:] - multiplier @ matrices[..., :half, half:]
    last = invert_positive_definite(schur_complement)
    inverse[..., half:, half:], inverse[..., half:, :half] = last, (cross := -last @ multiplier)
    inverse[..., :half, :half], inverse[..., :half, half:] = first - multiplier.mT @ cross, cross.mT
    return inverse
