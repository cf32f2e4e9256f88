"""A Gaussian mixture with stated parameters, in NumPy."""

import warnings
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError
from sunlayer.mixture.tweedie import LowRankGaussianMixture

Floats = NDArray[np.float64]

MAX_DENSE_SIZE = 4096  # Limit: the largest d for which d x d matrices are formed
_TOLERANCE = 1e-6  # Derived: about 8 float32 epsilons, to admit parameters computed in float32


class GaussianMixture:
    """The distribution ``sum_k weights[k] N(means[k], covariances[k])`` in d dimensions.

    Parameters
    ----------
    weights : array of shape (K,)
        Probabilities of the clusters.
    means : array of shape (K, d)
    covariances : array of shape (K,), (K, d) or (K, d, d)
        Isotropic variances, diagonals, or positive semi-definite matrices with d up to 4096.

    Examples
    --------
    >>> mixture = GaussianMixture([0.5, 0.5], [[1, 0], [-1, 0]], [0.25, 0.25])
    >>> mixture.power, mixture.sample(3).shape
    (1.5, (3, 2))
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        self.weights = convert_to_finite_reals(weights, "weights").copy()
        self.means = convert_to_finite_reals(means, "means").copy()
        self.covariances = convert_to_finite_reals(covariances, "covariances").copy()
        _check_shapes(self.weights.shape, self.means.shape, self.covariances.shape)
        if self.weights.min() < 0 or abs(self.weights.sum() - 1) > _TOLERANCE:
            raise InputError(
                "weights must be at least 0 and sum to 1; the minimum "
                f"is {self.weights.min():g} and the sum is {self.weights.sum():.7g}."
            )
        for index, covariance in enumerate(self.covariances):
            _check_covariance(covariance, index)
        for array in (self.weights, self.means, self.covariances):
            array.flags.writeable = False

    @classmethod
    def from_labels(cls, samples: ArrayLike, labels: ArrayLike) -> Self:
        """Return the frequency, mean and covariance of each label's rows, sorted by label."""
        rows, names = convert_to_finite_reals(samples, "samples"), np.asarray(labels)
        if rows.ndim != 2 or not rows.size or names.shape != rows.shape[:1]:
            raise InputError(
                "Expected samples of shape (n, d) and labels of shape (n,); got "
                f"{rows.shape} and {names.shape}."
            )
        _check_dense_size(rows.shape[1])
        groups = [rows[names == name] for name in np.unique(names)]
        centered = [group - group.mean(0) for group in groups]
        return cls(
            [len(group) / len(rows) for group in groups],
            [group.mean(0) for group in groups],
            [group.T @ group / len(group) for group in centered],
        )

    @classmethod
    def from_clusters(cls, samples: ArrayLike, count: int = 4, seed: int = 0) -> Self:
        """Return `from_labels` for `count` k-means clusters of the rows of `samples`."""
        rows = convert_to_finite_reals(samples, "samples")
        if rows.ndim != 2 or not isinstance(count, Integral) or not 1 <= count <= len(rows):
            raise InputError(
                "samples must have shape (n, d), and count must be an integer from 1 to n; got "
                f"shape {rows.shape} and count={count!r}."
            )
        return cls.from_labels(rows, compute_cluster_labels(rows, count, seed))

    def __repr__(self) -> str:
        kind = ("isotropic", "diagonal", "dense")[self.covariances.ndim - 1]
        return f"<GaussianMixture of {len(self.weights)} {kind} clusters in {self.size} dimensions>"

    @property
    def size(self) -> int:
        """The dimension d."""
        return self.means.shape[1]

    @property
    def variances(self) -> Floats:
        """The diagonals of the covariances, of shape (K, d)."""
        if self.covariances.ndim == 3:
            return self.covariances.diagonal(0, 1, 2)
        return np.broadcast_to(self.covariances.reshape(len(self.weights), -1), self.means.shape)

    @cached_property
    def spread(self) -> float:
        """The variance within clusters, averaged over clusters and coordinates: tau."""
        return float(self.weights @ self.variances.mean(1))

    @cached_property
    def power(self) -> float:
        """The mean squared norm of a sample: T."""
        return self.size * self.spread + float(self.weights @ np.square(self.means).sum(1))

    def project(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Return the means (K, p) and covariances (K, p, p) of ``matrix @ x``."""
        if self.covariances.ndim == 3:
            return self.means @ matrix.T, matrix @ self.covariances @ matrix.T
        return self.means @ matrix.T, matrix * self.variances[:, None] @ matrix.T

    def sample(self, count: int, seed: int | np.random.Generator = 0) -> Floats:
        """Draw independent samples, of shape (count, d)."""
        rng = np.random.default_rng(seed)
        labels = rng.choice(len(self.weights), count, p=self.weights / self.weights.sum())
        samples = np.empty((count, self.size))
        for index in np.unique(labels):
            mask = labels == index
            samples[mask] = self.sample_cluster(index, int(mask.sum()), rng)
        return samples

    def sample_cluster(self, index: int, count: int, rng: np.random.Generator) -> Floats:
        """Draw samples of one cluster, of shape (count, d)."""
        noise = rng.standard_normal((count, self.size))
        if self.covariances.ndim < 3:
            return self.means[index] + noise * np.sqrt(self.variances[index])
        std = np.sqrt(self.clusters.variances[0, index])
        return self.means[index] + noise * std @ self.clusters.components[0, index].T

    @cached_property
    def clusters(self) -> LowRankGaussianMixture[Floats]:
        """The same mixture in the form that has a posterior mean, as a batch of one."""
        count, residual_variance = len(self.weights), np.zeros(len(self.weights))
        if self.covariances.ndim == 1:
            components, variances = np.empty((count, self.size, 0)), np.empty((count, 0))
            residual_variance = self.covariances
        elif self.covariances.ndim == 2:
            _check_dense_size(self.size)
            components = np.broadcast_to(np.eye(self.size), (count, self.size, self.size))
            variances = self.covariances
        else:
            variances, components = np.linalg.eigh(self.covariances)
        weights = np.maximum(self.weights, np.finfo(float).tiny)
        arrays = weights, self.means, components, np.maximum(variances, 0), residual_variance
        return LowRankGaussianMixture(*(array[None] for array in arrays))


def compute_cluster_labels(rows: Floats, count: int, seed: int) -> NDArray[np.int_]:
    """Divide rows into at most ``count`` clusters by k-means."""
    from sklearn.cluster import KMeans  # takes a second to import

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return KMeans(count, n_init=1, random_state=seed % 2**32).fit_predict(rows)


def _check_shapes(
    weights: tuple[int, ...], means: tuple[int, ...], covariances: tuple[int, ...]
) -> None:
    is_valid = len(means) == 2 and 0 not in means and weights == means[:1]
    if not is_valid or covariances not in (weights, means, means + means[1:]):
        raise InputError(
            f"The shapes of weights {weights}, means {means} and covariances {covariances} do not "
            "match. Expected (K,), (K, d), and one of (K,), (K, d) or (K, d, d)."
        )
    if len(covariances) == 3:
        _check_dense_size(means[1])


def _check_dense_size(size: int) -> None:
    if size > MAX_DENSE_SIZE:
        raise InputError(
            f"This needs d x d matrices with d={size:,}, and the limit is {MAX_DENSE_SIZE:,}. "
            "Reduce the dimension, or use isotropic covariances."
        )


def _check_covariance(covariance: Floats, index: int) -> None:
    if covariance.ndim < 2:
        min_eigenvalue = covariance.min()
    else:
        tolerance = _TOLERANCE * np.linalg.norm(covariance) + np.finfo(float).tiny
        if np.abs(covariance - covariance.T).max() > tolerance:
            raise InputError(f"covariances[{index}] is not symmetric. Pass (C + C.T) / 2.")
        try:
            np.linalg.cholesky(covariance + tolerance * np.eye(len(covariance)))
            return
        except np.linalg.LinAlgError:
            min_eigenvalue = np.linalg.eigvalsh(covariance)[0]
    if min_eigenvalue < 0:
        raise InputError(
            f"covariances[{index}] is not positive semi-definite: it has the eigenvalue "
            f"{min_eigenvalue:.3g}."
        )
