"""The posterior mean under a low-rank Gaussian mixture, at any noise level."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from array_api_compat import array_namespace

from sunlayer.stored import stored

Array = TypeVar("Array", bound=Any)

_MIN_LOG_WEIGHT = -23.0  # Tuned: 1e-10; far smaller weights are subnormal, and slow every product


@stored("low_rank_gaussian_mixture")
@dataclass(frozen=True)
class LowRankGaussianMixture(Generic[Array]):
    """A batch of Gaussian mixtures, held in NumPy arrays or in torch tensors.

    Cluster k has variances ``variances[k]`` along the orthonormal columns of ``components[k]``,
    and ``residual_variance[k]`` in every other direction: a mixture of probabilistic PCA.
    """

    weights: Array  # (batch, clusters)
    means: Array  # (batch, clusters, size)
    components: Array  # (batch, clusters, size, rank)
    variances: Array  # (batch, clusters, rank)
    residual_variance: Array  # (batch, clusters)

    def compute_responsibilities(self, noisy: Array, sigma: float) -> Array:
        """Return each cluster's posterior probability, of shape (batch, n, clusters)."""
        return self._compute_posterior(noisy, sigma)[0]

    def compute_posterior_mean(self, noisy: Array, sigma: float) -> Array:
        """Return E[x | y] for y = x + sigma * xi of shape (batch, n, size): Tweedie's formula."""
        weights, coordinates, loadings, gain = self._compute_posterior(noisy, sigma)
        coordinates *= weights[..., None]
        low_rank = coordinates.reshape((*weights.shape[:2], loadings.shape[2])) @ loadings.mT
        gain = gain[..., None]
        return low_rank + weights @ ((1 - gain) * self.means) + (weights @ gain) * noisy

    def _compute_posterior(self, noisy: Any, sigma: float) -> tuple[Any, Any, Any, Any]:
        # Cluster k's Wiener filter is gain[k] * I + L L^T, with L its block of `loadings`.
        xp = array_namespace(noisy)
        batch, clusters, size, rank = self.components.shape
        total, total_residual = self.variances + sigma**2, self.residual_variance + sigma**2
        gain = self.residual_variance / total_residual
        excess_gain = (self.variances / total - gain[..., None]).clip(min=0)
        scaled = self.components * xp.sqrt(excess_gain)[:, :, None]
        loadings = scaled.swapaxes(1, 2).reshape((batch, size, clusters * rank))
        coordinates = (noisy @ loadings).reshape((batch, noisy.shape[1], clusters, rank))
        coordinates -= (self.means[:, :, None] @ scaled).swapaxes(1, 2)

        distances = (noisy * noisy).sum(2)[..., None] - 2 * noisy @ self.means.mT
        distances += (self.means * self.means).sum(2)[:, None]
        energy = (1 - gain)[:, None] * distances - xp.linalg.vector_norm(coordinates, axis=3) ** 2
        log_det = xp.log(total).sum(2) + (size - rank) * xp.log(total_residual)
        log_joint = (xp.log(self.weights) - log_det / 2)[:, None] - energy / (2 * sigma**2)
        log_joint -= xp.max(log_joint, axis=2, keepdims=True)
        weights = xp.exp(log_joint.clip(min=_MIN_LOG_WEIGHT)) * (log_joint > _MIN_LOG_WEIGHT)
        return weights / weights.sum(2)[..., None], coordinates, loadings, gain
