"""Baseline denoisers for the autoencoder: the posterior mean, plug-in Bayes and PCA."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from sunlayer.activations import get_activation
from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_integer
from sunlayer.mixture import GaussianMixture, LowRankGaussianMixture
from sunlayer.replica.autoencoder import SkipAutoencoder
from sunlayer.replica.checks import check_delta, check_positive, check_samples
from sunlayer.replica.noise import Rescaling, corrupt, sigma_of
from sunlayer.replica.saddle_point.overlaps import Floats
from sunlayer.replica.saddle_point.quadrature import build_scoring_rule
from sunlayer.replica.solver import solve_replica

_MAX_BLOCK_ELEMENTS = 2**21  # Limit: elements processed at a time, 16 MiB in float64


class OracleError(NamedTuple):
    """The minimum MSE on a mixture, summed over coordinates.

    Attributes
    ----------
    gain : float
        ``mse`` minus the MSE of the optimal rescaling.
    mse : float
    floor : float
        The error if each sample's cluster were known. It is exact.
    standard_error : float
        Of ``gain`` and ``mse``.
    """

    gain: float
    mse: float
    floor: float
    standard_error: float


def oracle(mixture: GaussianMixture, noisy: ArrayLike, delta: float) -> Floats:
    """Return the posterior mean of each row of ``noisy``, of shape (n, d): Tweedie's formula.

    Given ``GaussianMixture.from_labels`` of a training set, this is the plug-in Bayes denoiser.

    Parameters
    ----------
    mixture : GaussianMixture
    noisy : array of shape (n, d)
    delta : float
        The noise fraction of the variance, from 0 to 1.

    Returns
    -------
    ndarray of shape (n, d)
    """
    rows, delta = check_samples(noisy, "noisy"), check_delta(delta)
    if rows.shape[1] != mixture.size:
        raise InputError(f"noisy must have {mixture.size} dimensions; got shape {rows.shape}.")
    if delta in (0, 1):
        return np.tile(mixture.weights @ mixture.means, (len(rows), 1)) if delta else rows.copy()
    return _compute_posterior_mean(mixture.clusters, rows, delta)


def oracle_error(
    mixture: GaussianMixture, delta: float, *, samples: int = 10_000, seed: int = 0
) -> OracleError:
    """Return the MSE of `oracle`: a closed-form floor, plus a Monte Carlo estimate of the rest.

    Parameters
    ----------
    mixture : GaussianMixture
    delta : float
        The noise fraction of the variance, from 0 to 1.
    samples : int
        The number of Monte Carlo samples.
    seed : int

    Returns
    -------
    OracleError
    """
    rescaling, clusters = Rescaling(mixture, delta), mixture.clusters
    samples, rng = check_integer(samples, "samples", 2), np.random.default_rng(seed)
    if delta in (0, 1):
        mean_power = float(np.square(mixture.weights @ mixture.means).sum())
        mse, floor = delta * (mixture.power - mean_power), delta * mixture.size * mixture.spread
        return OracleError(mse - rescaling.mse, mse, floor, 0.0)

    def compute_wiener_mse(variances: Floats) -> Floats:
        return delta * variances / ((1 - delta) * variances + delta)

    residual_rank = mixture.size - clusters.variances.shape[2]
    floors = compute_wiener_mse(clusters.variances[0]).sum(1)
    floors += residual_rank * compute_wiener_mse(clusters.residual_variance[0])
    mse = floor = float(mixture.weights @ floors)
    variance = 0.0
    for index, weight in enumerate(mixture.weights):
        single = LowRankGaussianMixture(*(p[:, index : index + 1] for p in vars(clusters).values()))
        count, squared_errors = max(2, round(weight * samples)), []
        block_count = 1 + count * mixture.size // _MAX_BLOCK_ELEMENTS
        for block in np.array_split(np.arange(count), block_count):
            noisy = corrupt(mixture.sample_cluster(index, len(block), rng), delta, rng)
            known, unknown = (_compute_posterior_mean(p, noisy, delta) for p in (single, clusters))
            squared_errors += np.square(known - unknown).sum(1).tolist()
        mse += float(weight * np.mean(squared_errors))
        variance += weight**2 * np.var(squared_errors, ddof=1) / count
    return OracleError(mse - rescaling.mse, mse, floor, sqrt(variance))


def pca(clean: ArrayLike, width: int = 1) -> SkipAutoencoder:
    """Return the projection on the top principal components of the uncentred rows.

    Parameters
    ----------
    clean : array of shape (n, d)
    width : int
        The number of components.

    Returns
    -------
    SkipAutoencoder
        With linear units and no skip connection.
    """
    rows = check_samples(clean, "clean")
    width = check_integer(width, "width", 1, min(rows.shape))
    is_wide = len(rows) < rows.shape[1]
    gram = rows @ rows.T if is_wide else rows.T @ rows
    top = np.linalg.eigh(gram).eigenvectors[:, : -width - 1 : -1]
    components = np.linalg.qr(rows.T @ top).Q if is_wide else top
    return SkipAutoencoder(0.0, components.T * sqrt(rows.shape[1]), get_activation("id"))


def pca_error(
    mixture: GaussianMixture, alpha: float, delta: ArrayLike, *, width: int = 1
) -> Floats:
    """Return the asymptotic MSE of `pca` of ``alpha * d`` samples, at each delta.

    It is computed from the linear reconstruction autoencoder, whose weights span the components.

    Parameters
    ----------
    mixture : GaussianMixture
    alpha : float
        Samples per dimension.
    delta : float or array
    width : int
        The number of components.

    Returns
    -------
    ndarray of the shape of delta
    """
    deltas = np.vectorize(check_delta, otypes=[float])(convert_to_finite_reals(delta, "delta"))
    alpha = check_positive(alpha, "alpha")
    point = solve_replica(mixture, alpha, 0, 0, width=width, activation="id", skip="zero")
    moments = point.q_k + point.m_k[:, None] * point.m_k[..., None]
    captured_power = np.linalg.solve(point.q, np.tensordot(mixture.weights, moments, 1)).trace()
    c = np.sqrt(1 - deltas)
    return mixture.power + c * (c - 2) * captured_power + deltas * width


def skip_cost(mixture: GaussianMixture, delta: float) -> float:
    """Return the increase in MSE without a skip connection, up to a term that is O(1) in d.

    This is ``c^2 T^2 / (c^2 T + delta d)``, for ``c^2 = 1 - delta`` and T the mixture's power. It
    grows in proportion to d, and a bottleneck or PCA of fixed width recovers a bounded part.

    Parameters
    ----------
    mixture : GaussianMixture
    delta : float
        The noise fraction of the variance, from 0 to 1.

    Returns
    -------
    float
    """
    return Rescaling(mixture, delta).excess(0)


def _compute_posterior_mean(
    clusters: LowRankGaussianMixture[Floats], noisy: Floats, delta: float
) -> Floats:
    row_count = max(1, _MAX_BLOCK_ELEMENTS // max(clusters.variances.size, noisy.shape[1]))
    scaled, sigma = noisy[None] / sqrt(1 - delta), sigma_of(delta)
    blocks = np.split(scaled, range(row_count, len(noisy), row_count), axis=1)
    return np.concatenate([clusters.compute_posterior_mean(block, sigma)[0] for block in blocks])


@dataclass(frozen=True)
class BinaryMixture:
    """Equal clusters ``N(+-mu, variance I)`` with ``|mu|^2 = power``. Gains are asymptotic.

    Parameters
    ----------
    variance : float
        Of each coordinate within a cluster.
    power : float
        The squared norm of each mean.

    Examples
    --------
    >>> example = BinaryMixture(variance=0.09)
    >>> round(example.oracle_gain(0.3), 3), round(example.plug_in_gain(1, 0.3), 3)
    (-0.518, -0.459)
    """

    variance: float = 0.09
    power: float = 1.0

    def __post_init__(self) -> None:
        check_positive(self.variance, "variance")
        check_positive(self.power, "power")

    def at_size(self, size: int) -> GaussianMixture:
        """Return the mixture in ``size`` dimensions, with equal entries in mu."""
        mean = np.full(check_integer(size, "size", 1), (self.power / size) ** 0.5)
        return GaussianMixture([0.5, 0.5], [mean, -mean], [self.variance] * 2)

    def oracle_gain(self, delta: float) -> float:
        """Return the MSE of the posterior mean, minus that of the optimal rescaling."""
        return self._compute_gain(self.power, delta)

    def plug_in_gain(self, alpha: float, delta: float, *, labelled: bool = True) -> float:
        """Return the gain of the oracle's formula, with mu estimated from clean samples.

        The estimate is the posterior mean given ``alpha * d`` samples, with or without their
        labels, under an isotropic Gaussian prior.
        """
        alpha = check_positive(alpha, "alpha")

        def compute_residual(overlap: float) -> float:
            label_overlap = 1 if labelled else _compute_sign_overlap(overlap / self.variance)
            evidence = alpha * self.power * label_overlap
            return self.power * evidence / (evidence + self.variance) / overlap - 1

        lower = 1e-9 * self.power  # excludes the trivial root at zero
        root = brentq(compute_residual, lower, self.power) if compute_residual(lower) > 0 else 0.0
        return self._compute_gain(root, delta)

    def pca_cosine(self, alpha: float) -> float:
        """Return the cosine between mu and the top principal component of clean samples.

        This is the limit in the spiked covariance model (Paul, 2007).
        """
        aspect, spike = 1 / check_positive(alpha, "alpha"), self.power / self.variance
        return (max(0.0, 1 - aspect / spike**2) / (1 + aspect / spike)) ** 0.5

    def pca_net(self, alpha: float, delta: float) -> float:
        """Return the MSE of the projection on that component, minus that of the zero estimate."""
        c = (1 - check_delta(delta)) ** 0.5
        return c * (c - 2) * (self.power * self.pca_cosine(alpha) ** 2 + self.variance) + delta

    def _compute_gain(self, overlap: float, delta: float) -> float:
        total = (1 - check_delta(delta)) * self.variance + delta
        snr = (1 - delta) * overlap / total
        return -((delta / total) ** 2) * overlap * _compute_sign_overlap(snr)


def _compute_sign_overlap(snr: float) -> float:
    """Return E tanh(snr + sqrt(snr) z): the overlap of a random sign with its posterior mean."""
    rule = build_scoring_rule(1)
    return float(np.tanh(snr + snr**0.5 * rule.nodes[0]) @ rule.weights)
