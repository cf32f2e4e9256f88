"""A mixture in a basis that approximately diagonalises all of its covariances."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sunlayer.mixture import GaussianMixture
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps

# Tuned: the subspace sizes trade time against the structure that is treated exactly.
_PRINCIPAL_COUNT = 24  # principal components available for initialisation
_HEAD_MARGIN = 6  # directions in the head, in addition to one for each unit
_DENSE_BLOCK_SIZE = 32  # width times the number of directions in the leading dense block
# Tuned: leading eigenvalues that decay by more than this factor count as outliers.
_OUTLIER_RATIO = 1.5
_MAX_OPERATOR_SIZE = 2048  # Limit: rows of an operator that is inverted, at cubic cost


@dataclass(frozen=True)
class CovarianceBlocks:
    """B diagonal blocks of size r, of the identity and of each of K covariances."""

    covariances: Floats  # (K + 1, B, r, r)
    means: Floats  # (K, B, r)
    multiplicities: Floats  # (B,): a repeated block has zero mean

    @classmethod
    def from_dense(cls, covariances: Floats, means: Floats) -> Self:
        """Return one block, from covariances (K, r, r) and means (K, r)."""
        stack = np.concatenate([np.eye(means.shape[1])[None], covariances])
        return cls(stack[:, None], means[:, None], np.ones(1))

    @classmethod
    def from_diagonal(cls, variances: Floats, means: Floats, multiplicities: Floats) -> Self:
        """Return blocks of size 1, from variances (K, B) and means (K, B)."""
        stack = np.concatenate([np.ones_like(variances[:1]), variances])
        return cls(stack[..., None, None], means[..., None], multiplicities)

    @cached_property
    def weighted_covariances(self) -> Floats:
        """The covariances times their multiplicities, of shape (K + 1, B r r)."""
        weighted = self.covariances * self.multiplicities[:, None, None]
        return weighted.reshape(len(weighted), -1)

    @cached_property
    def float32(self) -> Self:
        """The same blocks in single precision, in which their operators are then formed."""
        parts: list[Any] = [self.covariances, self.means, self.multiplicities]
        return type(self)(*(part.astype(np.float32) for part in parts))

    def build_kronecker_sum(self, matrices: Floats) -> Floats:
        """Return ``sum_k matrices[k] (x) Sigma_k``, of shape (B, p r, p r)."""
        count, blocks, block_size, _ = self.covariances.shape
        width = matrices.shape[1]
        matrices = matrices.astype(self.covariances.dtype, copy=False)
        flat = self.covariances.reshape(count, -1).T @ matrices.reshape(count, -1)
        flat = flat.reshape(blocks, block_size, block_size, width, width).transpose(0, 3, 1, 4, 2)
        return flat.reshape(blocks, width * block_size, width * block_size)

    def extract_entries(self, operators: Floats) -> Floats:
        """Return the p x p entries of operators, of shape (B r r, p p)."""
        blocks, block_size = self.means.shape[1:]
        width = operators.shape[1] // block_size
        reshaped = operators.reshape(blocks, width, block_size, width, block_size)
        return reshaped.transpose(0, 2, 4, 1, 3).reshape(-1, width * width)

    def compute_partial_traces(self, operators: Floats) -> Floats:
        """Return the partial traces of ``(I (x) Sigma_k) operators``, of shape (K + 1, p, p)."""
        width = operators.shape[1] // self.means.shape[2]
        traces = self.weighted_covariances @ self.extract_entries(operators)
        return traces.reshape(-1, width, width)

    def compute_overlaps(self, weights: Floats) -> Overlaps:
        """Return the overlaps of fixed weights, of shape (p, r), with a single block."""
        q = weights @ self.covariances[:, 0] @ weights.T
        return Overlaps(q, np.zeros_like(q), self.means[:, 0] @ weights.T)


@dataclass(frozen=True)
class MixtureSpectrum:
    """Coordinates by decreasing variance. Identical zero-mean ones are merged by multiplicity."""

    mixture: GaussianMixture
    means: Floats  # (K, D)
    variances: Floats  # (K, D)
    multiplicities: Floats  # (D,)
    dense: Floats | None = None  # (K, D, D), unless the covariances are diagonal here

    @classmethod
    def from_mixture(cls, mixture: GaussianMixture) -> Self:
        """Rotate a mixture. Only dense covariances cost more than a pass over the means."""
        weights, means, covariances = mixture.weights, mixture.means, mixture.covariances
        if covariances.ndim == 1:
            means = np.linalg.qr(means.T).R.T
            multiplicities = np.ones(means.shape[1])
            if remaining_count := mixture.size - len(multiplicities):
                means = np.pad(means, [(0, 0), (0, 1)])
                multiplicities = np.append(multiplicities, remaining_count)
            variances = np.outer(covariances, np.ones(len(multiplicities)))
            return cls(mixture, means, variances, multiplicities)
        multiplicities = np.ones(mixture.size)
        if covariances.ndim == 2:
            order = np.argsort(-(weights @ covariances), kind="stable")
            return cls(mixture, means[:, order], covariances[:, order], multiplicities)
        if (covariances == covariances[0]).all():
            values, components = np.linalg.eigh(covariances[0])
            variances = np.tile(np.maximum(values[::-1], 0), (len(weights), 1))
            return cls(mixture, means @ components[:, ::-1], variances, multiplicities)
        moments = np.tensordot(weights, covariances, 1) + means.T * weights @ means
        means, dense = mixture.project(np.linalg.eigh(moments).eigenvectors.T[::-1].copy())
        return cls(mixture, means, np.maximum(dense.diagonal(0, 1, 2), 0), multiplicities, dense)

    @cached_property
    def principal_components(self) -> tuple[Floats, Floats]:
        """The leading eigenvalues of E[x x'], and its eigenvectors as rows of length D.

        This is the Rayleigh-Ritz method on the span of the leading coordinates and the means.
        """
        weights, size = self.mixture.weights, len(self.multiplicities)
        count = min(_PRINCIPAL_COUNT, size)
        complement = np.linalg.qr(self.means[:, count:].T).Q.T
        basis = np.concatenate([np.eye(count, size), np.pad(complement, [(0, 0), (count, 0)])])
        means, covariances = self.project(basis)
        moments = np.tensordot(weights, covariances, 1) + means.T * weights @ means
        values, vectors = np.linalg.eigh(moments)
        return values[::-1][:_PRINCIPAL_COUNT], vectors.T[::-1][:_PRINCIPAL_COUNT] @ basis

    @property
    def max_variance(self) -> float:
        """The largest eigenvalue of E[x x']."""
        return float(self.principal_components[0][0])

    def project(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the means and covariances of ``weights @ x``, for weights of shape (p, D)."""
        weighted = weights * self.variances[:, None] if self.dense is None else weights @ self.dense
        return self.means @ weights.T, weighted @ weights.T

    def has_outliers(self, width: int) -> bool:
        """Return whether a few directions have outlying within-cluster variance."""
        pooled = np.sort(self.mixture.weights @ self.variances)
        return bool(pooled[-1] > _OUTLIER_RATIO * pooled[-min(width + _HEAD_MARGIN, len(pooled))])

    def build_partition(self, width: int, *, explicit: bool) -> "SpectrumPartition":
        """Partition the directions, with or without explicit weights on the leading ones."""
        size = len(self.multiplicities)
        head_size = width + _HEAD_MARGIN
        if explicit:
            head_size = min(head_size, size - 1)
            tail = self._build_diagonal_tail(head_size)
            return SpectrumPartition(self, (tail,), head=self._build_dense_block(head_size))
        if self.dense is None:
            return SpectrumPartition(self, (self._build_diagonal_tail(0),))
        block_size = max(_DENSE_BLOCK_SIZE // width, head_size)
        if size <= 2 * block_size:
            return SpectrumPartition(self, (self._build_dense_block(size),))
        exact = self._build_dense_block(size) if width * size <= _MAX_OPERATOR_SIZE else None
        bulk = self._build_dense_block(block_size), self._build_diagonal_tail(block_size)
        return SpectrumPartition(self, bulk, exact=exact)

    def _build_dense_block(self, size: int) -> CovarianceBlocks:
        dense = self.variances[:, :size, None] * np.eye(size) if self.dense is None else self.dense
        return CovarianceBlocks.from_dense(dense[:, :size, :size], self.means[:, :size])

    def _build_diagonal_tail(self, start: int) -> CovarianceBlocks:
        parts = self.variances[:, start:], self.means[:, start:], self.multiplicities[start:]
        return CovarianceBlocks.from_diagonal(*parts)


@dataclass(frozen=True)
class SpectrumPartition:
    """The partition of the directions into an explicit head and a self-averaging bulk."""

    spectrum: MixtureSpectrum
    bulk: tuple[CovarianceBlocks, ...]  # omits the covariance between blocks
    head: CovarianceBlocks | None = None  # outlying directions, whose weights are explicit
    exact: CovarianceBlocks | None = None  # the bulk as one block, to correct for that omission

    @property
    def approximate(self) -> bool:
        """Whether the partition causes an error that quadrature refinement does not remove."""
        return self.head is not None or (len(self.bulk) > 1 and self.exact is None)
