"""A Gaussian mixture that approximates the population distribution of a small sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.mixture import GaussianMixture
from sunlayer.mixture.gaussian import compute_cluster_labels
from sunlayer.mixture.population import PopulationSpectrum, compute_gram_matrix
from sunlayer.replica.checks import check_samples
from sunlayer.replica.saddle_point.overlaps import Floats

# Tuned: more components and clusters fit the data better, but overfit small samples.
_COMPONENT_COUNT = 8  # principal components along which the clusters differ
_MAX_CLUSTERS, _SAMPLES_PER_CLUSTER = 4, 25
_MAX_GRAM_SIZE = 2048  # Limit: rows of the matrix that is diagonalised, at cubic cost


@dataclass(frozen=True)
class SurrogateMixture:
    """A mixture in principal coordinates, with diagonal covariances.

    Sample covariances overestimate large eigenvalues and underestimate small ones, which would
    count overfitting twice. The surrogate has the estimated population spectrum instead.
    """

    mixture: GaussianMixture
    means: Floats  # (K, d): of the clusters, in the samples' own coordinates

    @classmethod
    def from_samples(cls, samples: ArrayLike, seed: int = 0) -> Self:
        """Fit the surrogate to samples of shape (n, d), without centring."""
        rows = check_samples(samples, "samples")
        rows = rows[: _MAX_GRAM_SIZE if rows.shape[1] > _MAX_GRAM_SIZE else None]
        count, size = rows.shape
        is_wide, (values, vectors) = count < size, np.linalg.eigh(compute_gram_matrix(rows))
        population = PopulationSpectrum.from_sample_eigenvalues(values, count, size)
        order = slice(None, -_COMPONENT_COUNT - 1, -1)
        leading = vectors[:, order]
        head = leading * np.sqrt(values[order].clip(0)) if is_wide else rows @ leading
        labels = compute_cluster_labels(
            head, min(_MAX_CLUSTERS, 1 + count // _SAMPLES_PER_CLUSTER), seed
        )
        memberships = (labels == np.unique(labels)[:, None]).astype(float)
        weights = memberships.mean(1)
        memberships /= memberships.sum(1, keepdims=True)

        variances = np.tile(population.eigenvalues, (len(weights), 1))
        means, width = np.zeros_like(variances), head.shape[1]
        head = head * np.sqrt(variances[0, :width] / np.square(head).mean(0).clip(1e-300))
        means[:, :width] = memberships @ head
        variances[:, :width] = (memberships @ head**2 - means[:, :width] ** 2).clip(0)
        return cls(GaussianMixture(weights, means, variances), memberships @ rows)
