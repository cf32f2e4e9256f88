"""Gaussian kernel smoothing, with a bandwidth for each axis that minimizes an unbiased risk."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation

_MIN_WIDTH, _WIDTH_RATIO = 0.4, 2**0.25  # Tuned: the geometric grid of bandwidths
_MAX_EXACT_WIDTH = 8  # Tuned: beyond it three box filters are faster, and nearly Gaussian
_RADIUS_PER_WIDTH = 3  # Derived: the support of three box filters
_SWEEP_COUNT = 3  # Limit: of coordinate descent


@stored("kernel_smoother")
@dataclass(frozen=True)
class KernelSmoother:
    """A separable Gaussian filter H with reflected borders, which preserves the total.

    With `uses_twicing` it is 2H - H^2 (Tukey, 1977), which has less bias on smooth signals.
    """

    recipe = "kernel smoother"

    widths: tuple[float, ...]  # standard deviations, one for each spatial axis
    uses_twicing: bool

    def __call__(self, observation: Observation) -> Tensor:
        return self.smooth(observation.values)

    def smooth(self, samples: Tensor) -> Tensor:
        """Filter samples of shape (n, channels, *spatial)."""
        values = samples.numpy(force=True)
        smoothed = self._convolve(values)
        if self.uses_twicing:
            smoothed = smoothed + self._convolve(values - smoothed)
        return torch.tensor(smoothed).to(samples)

    def scale_widths(self, factor: float, max_radius: float = np.inf) -> Self:
        """Return the filter with `factor` times the widths, and a support within `max_radius`."""
        limit = _compute_max_width(max_radius, self.uses_twicing)
        return replace(self, widths=tuple(min(factor * width, limit) for width in self.widths))

    def _convolve(self, values: NDArray[Any]) -> NDArray[Any]:
        for axis, width in enumerate(self.widths, start=2):
            if width > _MAX_EXACT_WIDTH:
                for _ in range(3):
                    values = uniform_filter1d(values, 2 * int(width) + 1, axis)
            elif width:
                values = gaussian_filter1d(values, width, axis, truncate=_RADIUS_PER_WIDTH)
        return values


def fit_smoother(
    samples: Tensor, variance: float, max_radius: float = np.inf
) -> tuple[KernelSmoother, float]:
    """Return the smoother of lowest risk for independent noise of mean `variance`, and that risk.

    The DCT diagonalizes the filter. For its gains h and the samples' power spectrum P, the mean of
    (1 - h)^2 P + (2 h - 1) variance is unbiased for the MSE (Mallows, 1973).
    """
    shape = samples.shape[2:]
    spectrum = dctn(samples.numpy(force=True), axes=range(2, samples.ndim), norm="ortho")
    power = np.square(spectrum).mean((0, 1), dtype=float)

    def estimate_risk(smoother: KernelSmoother) -> float:
        # The risk is a polynomial in the separable gain of H, so each term is a contraction.
        gains = [_compute_gains(*pair) for pair in zip(smoother.widths, shape, strict=True)]
        loss = np.polynomial.Polynomial([1, -1]) ** (1 + smoother.uses_twicing)
        risk = variance
        for degree, coefficient in enumerate((loss**2).coef.astype(float)):
            term = power
            for gain in reversed(gains):
                term = term @ gain**degree / len(gain)
            risk += float(coefficient * term)
        for degree, coefficient in enumerate(loss.coef.astype(float)):
            risk -= 2 * variance * coefficient * prod(float(np.mean(x**degree)) for x in gains)
        return float(risk)

    smoothers = []
    for uses_twicing in (False, True):
        limit = _compute_max_width(max_radius, uses_twicing)
        grids = [_list_widths(min(length / 2, limit)) for length in shape]
        isotropic = (tuple(min(w, grid[-1]) for grid in grids) for w in max(grids, key=len))
        best = min((KernelSmoother(x, uses_twicing) for x in isotropic), key=estimate_risk)
        for axis in list(range(len(shape))) * (_SWEEP_COUNT if len(shape) > 1 else 0):
            options = ((*best.widths[:axis], w, *best.widths[axis + 1 :]) for w in grids[axis])
            best = min((KernelSmoother(x, uses_twicing) for x in options), key=estimate_risk)
        smoothers.append(best)
    return (best := min(smoothers, key=estimate_risk)), estimate_risk(best)


def _compute_max_width(max_radius: float, uses_twicing: bool) -> float:
    return max_radius / _RADIUS_PER_WIDTH / (1 + uses_twicing)


def _list_widths(limit: float) -> list[float]:
    count = int(np.log(limit / _MIN_WIDTH) / np.log(_WIDTH_RATIO)) + 1
    return [0.0, *(_MIN_WIDTH * _WIDTH_RATIO**index for index in range(count))]


def _compute_gains(width: float, length: int) -> NDArray[np.float64]:
    """Return the gain of a sampled Gaussian at each DCT frequency, with its nearest aliases."""
    if not width:
        return np.ones(length)
    frequencies = np.pi * (np.arange(length) / length + np.array([[-2], [0], [2]]))
    gains = np.exp(-np.square(frequencies * width) / 2).sum(0)
    return gains / gains[0]
