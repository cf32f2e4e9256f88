"""Distributions of a noisy value given the clean one, each with a density and a quadrature rule."""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import gammaincinv, gammaln, i0e, ive, log_ndtr, ndtr

from sunlayer.noise.blocks import Floats

_NORMAL_RANGE = 5.0  # Derived: the quadrature omits a probability under 1e-6
# Tuned: nodes for a censored normal variable, whose kink needs many, and for a smooth integrand.
_FINE_NODE_COUNT, _COARSE_NODE_COUNT = 201, 21
_GRID_SIZE = 96  # Tuned: clean values; the interpolation errs by under 1% of sigma
_MAX_SNR = 1e4  # Derived: beyond it, the bias of a magnitude is under 1% of sigma
_SPECKLE_RANGE = 1e4  # Tuned: the tabulated intensities lie within this factor of the mean
_MAX_OVERSHOOT = 6.0  # Derived: in sigmas; a clean value further past a bound is always censored


class Quadrature(NamedTuple):
    """E g(y) at ``clean[i]`` is ``g(values[i]) @ weights``."""

    clean: Floats  # (grid,), increasing
    values: Floats  # (grid, nodes)
    weights: Floats  # (nodes,)

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance of y at each clean value."""
        means = self.values @ self.weights
        return means, np.square(self.values - means[:, None]) @ self.weights


class Family(Protocol):
    """A noise distribution with its parameters."""

    @property
    def name(self) -> str:
        """The key in `KINDS`."""

    @property
    def description(self) -> str:
        """The parameters, as the summary prints them."""

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The range of an estimate of the clean value."""
        return 0.0, None

    @property
    def quadrature(self) -> Quadrature:
        """The distribution over the range of clean values that can be estimated."""

    def compute_log_density(self, noisy: Floats, mean: Floats) -> Floats:
        """Return the log-likelihood of `noisy`, at the clean values whose noisy mean is `mean`."""


@dataclass(frozen=True)
class NoncentralChi(Family):
    """The root sum of squares of `coil_count` complex values with Gaussian noise of level `sigma`.

    One coil gives Rice's distribution (Koay and Basser, 2006).
    """

    sigma: float
    coil_count: int = 1

    name = "rician"

    @property
    def description(self) -> str:
        coils = f" of {self.coil_count} coils (non-central chi)" if self.coil_count > 1 else ""
        return f"magnitudes{coils} with sigma {self.sigma:.4g}, whose bias is removed"

    @cached_property
    def quadrature(self) -> Quadrature:
        # The square is (x + z)^2, plus a chi-square variable for the other 2 L - 1 components.
        nodes, weights = _get_normal_nodes(_COARSE_NODE_COUNT)
        others = 2 * gammaincinv(self.coil_count - 0.5, ndtr(nodes))
        clean = np.sinh(np.linspace(0, np.arcsinh(_MAX_SNR), _GRID_SIZE))
        values = np.sqrt((clean[:, None, None] + nodes[:, None]) ** 2 + others)
        values, weights = values.reshape(len(clean), -1), np.outer(weights, weights).ravel()
        return Quadrature(self.sigma * clean, self.sigma * values, weights)

    def compute_log_density(self, noisy: Floats, mean: Floats) -> Floats:
        clean, values, weights = self.quadrature
        x = np.sqrt(np.interp(mean, values @ weights, clean**2)) / self.sigma + 1e-3
        y, order = noisy / self.sigma, self.coil_count - 1
        bessel = ive(order, x * y) if order else i0e(x * y)
        return np.log(y / self.sigma * bessel + 1e-300) + order * np.log(y / x) - (y - x) ** 2 / 2


@dataclass(frozen=True)
class Speckle(Family):
    """The clean value times a gamma variable of mean 1 and variance 1 / `looks` (Goodman, 1976)."""

    looks: float
    mean_intensity: float

    name = "speckle"

    @property
    def description(self) -> str:
        return f"multiplicative, with {self.looks:.3g} looks"

    @cached_property
    def quadrature(self) -> Quadrature:
        nodes, weights = _get_normal_nodes(_COARSE_NODE_COUNT)
        factors = gammaincinv(self.looks, ndtr(nodes)) / self.looks
        clean = self.mean_intensity * np.geomspace(
            1 / _SPECKLE_RANGE, _SPECKLE_RANGE, 4 * _GRID_SIZE
        )
        return Quadrature(clean, clean[:, None] * factors, weights)

    def compute_log_density(self, noisy: Floats, mean: Floats) -> Floats:
        ratio = self.looks * noisy / mean
        return self.looks * np.log(ratio) - ratio - np.log(noisy) - gammaln(self.looks)


@dataclass(frozen=True)
class CensoredNormal(Family):
    """Gaussian noise, then clipping to the range from `low` to `high` (Tobin, 1958; Foi, 2009).

    A side that `is_censored` does not mark has the extreme of the data as its bound.
    """

    sigma: float
    low: float
    high: float
    is_censored: tuple[bool, bool]

    name = "clipped"

    @property
    def description(self) -> str:
        bounds = " and ".join(f"{x:.4g}" for x in self.limits if np.isfinite(x))
        return f"values clipped at {bounds}, with sigma {self.sigma:.4g} before the clipping"

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the noisy values, which is infinite on a side without censoring."""
        below, above = self.is_censored
        return self.low if below else -np.inf, self.high if above else np.inf

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        below, above = self.is_censored
        return self.low if below else None, self.high if above else None

    @cached_property
    def quadrature(self) -> Quadrature:
        return self._integrate(0.0)

    def compute_log_density(self, noisy: Floats, mean: Floats) -> Floats:
        clean, (low, high) = self._invert_mean(mean), self.limits
        scores = (noisy - clean) / self.sigma
        density = -(scores**2 + log(2 * np.pi)) / 2 - log(self.sigma)
        is_inside = (low < noisy) & (noisy < high)
        return np.where(is_inside, density, log_ndtr(np.where(noisy <= low, scores, -scores)))

    def compute_censoring_probability(self, mean: Floats) -> Floats:
        """Return the probability of a value at either bound, where the noisy mean is `mean`."""
        clean, (low, high) = self._invert_mean(mean), self.limits
        return ndtr((low - clean) / self.sigma) + ndtr((clean - high) / self.sigma)

    def _invert_mean(self, mean: Floats) -> Floats:
        clean, values, weights = self._integrate(_MAX_OVERSHOOT / 2)
        return np.interp(mean, values @ weights, clean)

    def _integrate(self, overshoot: float) -> Quadrature:
        """Tabulate clean values up to `overshoot` sigmas past the bounds, most densely at them."""
        margins = [self.sigma * (overshoot if x else _MAX_OVERSHOOT) for x in self.is_censored]
        start, stop = self.low - margins[0], self.high + margins[1]
        extent = np.arcsinh((stop - start) / (2 * self.sigma))
        steps = self.sigma * np.sinh(np.linspace(0, extent, _GRID_SIZE // 2 + 1)[:-1])
        clean = np.concatenate([start + steps, [(start + stop) / 2], stop - steps[::-1]])
        nodes, weights = _get_normal_nodes(_FINE_NODE_COUNT)
        return Quadrature(clean, (clean[:, None] + self.sigma * nodes).clip(*self.limits), weights)


def _get_normal_nodes(count: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights of the trapezoidal rule for a standard normal variable."""
    nodes = np.linspace(-_NORMAL_RANGE, _NORMAL_RANGE, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()
