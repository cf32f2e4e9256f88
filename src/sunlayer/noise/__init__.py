"""Noise models, and their estimation from noisy data alone."""

from sunlayer.noise.correlated import compute_lag_one_autocorrelation
from sunlayer.noise.detection import KINDS, check_noise, estimate_whitened_sigma, fit_noise
from sunlayer.noise.level import NoiseLevel, estimate_noise
from sunlayer.noise.model import WHITE, NoiseModel

__all__ = [
    "KINDS",
    "WHITE",
    "NoiseLevel",
    "NoiseModel",
    "check_noise",
    "compute_lag_one_autocorrelation",
    "estimate_noise",
    "estimate_whitened_sigma",
    "fit_noise",
]
