"""The noise model ``sqrt(1 - delta) x + sqrt(delta) xi``, and the optimal scalar denoiser."""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from sunlayer.mixture import GaussianMixture
from sunlayer.replica.checks import check_delta
from sunlayer.replica.saddle_point.overlaps import Floats


def delta_of(sigma: float) -> float:
    """Convert sigma to the delta at which noisy data is a multiple of ``x + sigma * xi``.

    Parameters
    ----------
    sigma : float
        The standard deviation of the noise.

    Returns
    -------
    float
    """
    return sigma**2 / (1 + sigma**2)


def sigma_of(delta: float) -> float:
    """Convert delta to sigma: the inverse of `delta_of`, for delta below 1.

    Parameters
    ----------
    delta : float
        The noise fraction of the variance, from 0 to 1.

    Returns
    -------
    float
    """
    return sqrt(delta / (1 - delta))


def corrupt(clean: Floats, delta: float, seed: int | np.random.Generator = 1) -> Floats:
    """Return ``sqrt(1 - delta) * clean + sqrt(delta) * xi`` for standard normal xi.

    Parameters
    ----------
    clean : array of shape (n, d)
    delta : float
        The noise fraction of the variance, from 0 to 1.
    seed : int or numpy.random.Generator

    Returns
    -------
    ndarray of shape (n, d)
    """
    delta = check_delta(delta)
    noise = np.random.default_rng(seed).standard_normal(np.shape(clean))
    return sqrt(1 - delta) * np.asarray(clean) + sqrt(delta) * noise


@dataclass(frozen=True)
class Rescaling:
    """The denoisers ``f(y) = b y`` on a mixture. Errors are summed over coordinates.

    Parameters
    ----------
    mixture : GaussianMixture
    delta : float
        The noise fraction of the variance, from 0 to 1.

    Examples
    --------
    >>> best = Rescaling(GaussianMixture([1], [[0, 0]], [1]), delta=0.75)
    >>> best.skip, best.mse, best.excess(0)
    (0.5, 1.5, 0.5)
    """

    mixture: GaussianMixture
    delta: float

    def __post_init__(self) -> None:
        check_delta(self.delta)

    @property
    def noisy_power(self) -> float:
        """The mean squared norm of a noisy sample."""
        return (1 - self.delta) * self.mixture.power + self.delta * self.mixture.size

    @property
    def skip(self) -> float:
        """The b that minimises the MSE."""
        return sqrt(1 - self.delta) * self.mixture.power / self.noisy_power

    @property
    def mse(self) -> float:
        """The MSE of the optimal b."""
        return self.delta * self.mixture.size * self.mixture.power / self.noisy_power

    def excess(self, skip: float) -> float:
        """Return the excess MSE of ``b = skip`` over the optimal b."""
        return self.noisy_power * (skip - self.skip) ** 2

    def autoencoder_skip(self, rule: str | float, pull: float) -> float:
        """Return an autoencoder's b under ``rule``, given ``pull = E[activation(h) . h]``."""
        if not isinstance(rule, str):
            return rule
        if rule == "joint":
            return self.skip - pull / self.noisy_power
        if rule == "zero":
            return 0.0
        variance, delta = self.mixture.spread, self.delta
        return sqrt(1 - delta) * variance / ((1 - delta) * variance + delta) if delta else 1.0
