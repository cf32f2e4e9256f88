"""Gaussian and Gaussian-mixture priors: fitting them, and their posterior means.

Apart from `GaussianMixture`, everything here works on a batch of independent problems along the
first axis. The modules that fit a model load torch; importing this package does not.
"""

from sunlayer.mixture.gaussian import GaussianMixture
from sunlayer.mixture.tweedie import LowRankGaussianMixture

__all__ = ["GaussianMixture", "LowRankGaussianMixture"]
