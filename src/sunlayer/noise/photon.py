"""Poisson-Gaussian noise, whose variance is an affine function of the intensity.

It is whitened by the generalized Anscombe transform, 2 sqrt(count + 3/8), and restored by the
unbiased inverse of that transform (Makitalo and Foi, 2013).
"""

from dataclasses import dataclass
from functools import cache
from math import ceil, sqrt

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import gammaln, xlogy

from sunlayer.noise.blocks import Floats, Mask
from sunlayer.noise.level import NoiseLevel
from sunlayer.noise.model import NoiseModel, Transform
from sunlayer.noise.variance_function import fit_variance_function
from sunlayer.samples.domains import PATCHES
from sunlayer.stored import stored

# Derived: the derivative of the Anscombe transform at 0, which extends it to negative counts.
_SLOPE_AT_ZERO = (3 / 8) ** -0.5
# Derived: beyond this count, the transform's expectation is 2 sqrt(count + 1/8) to within 1e-4.
_MAX_TABULATED_COUNT = 40.0
_MIN_INVERSE_SLOPE = 0.8  # Tuned: near the slope of the unbiased inverse at count 0, which is 0.89
# Tuned: the variance is treated as stabilized where a window's mean count exceeds this.
_MIN_STABILIZED_COUNT, _COUNT_WINDOW_LENGTH = 1.5, 5
_MIN_GAIN = 1e-4  # Tuned: in sigmas; replaces a gain of 0, for which the transform is undefined
# Limit: elements in the regression, and in the noise that calibrates its residual.
_MAX_ELEMENTS, _SIMULATED_ELEMENTS = 2**19, 2**18


@stored("poisson_gaussian_noise")
@dataclass(frozen=True)
class PoissonGaussian(Transform):
    """The generalized Anscombe transform and its exact unbiased inverse, for each channel.

    The variance at intensity x is ``gain * (x - intensity_offset)``. Read noise and the camera's
    offset both contribute to `intensity_offset`, and are not estimated separately.
    """

    gain: Floats  # (channels, 1, ...)
    intensity_offset: Floats
    mean_count: Floats  # is mapped to about 0
    white_sigma: float  # of the whitened noise

    name = "poisson-gaussian"
    is_signal_dependent = True

    def describe(self, sigma: float) -> str:
        slopes = self.gain.ravel() * (sigma / self.white_sigma) ** 2
        lines = zip(slopes, -slopes * self.intensity_offset.ravel(), strict=True)
        return "variance " + ", ".join(f"{a:.4g} x intensity {b:+.4g}" for a, b in lines)

    def whiten(self, noisy: Floats) -> Floats:
        counts = self._convert_to_counts(noisy)
        values = 2 * np.sqrt(counts.clip(min=0) + 3 / 8) + _SLOPE_AT_ZERO * counts.clip(max=0)
        return self._normalize(values)

    def compute_expected_transform(self, clean: Floats) -> Floats:
        counts, (grid, means) = self._convert_to_counts(clean), _tabulate_expectation()
        values, low = 2 * np.sqrt(counts.clip(min=0) + 1 / 8), counts < _MAX_TABULATED_COUNT
        values[low] = np.interp(counts[low], grid, means) + _SLOPE_AT_ZERO * counts[low].clip(max=0)
        return self._normalize(values)

    def inverse_transform(self, estimate: Floats) -> Floats:
        values, (grid, means) = self._denormalize(estimate), _tabulate_expectation()
        counts, low = values**2 / 4 - 1 / 8, values < means[-1]
        negative_counts = (values[low] - means[0]).clip(max=0) / _SLOPE_AT_ZERO
        counts[low] = np.interp(values[low], means, grid) + negative_counts
        return self.intensity_offset + self.gain * counts

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        if at is None:
            return change * self.gain * np.sqrt(self.mean_count) / self.white_sigma
        slope = np.maximum(self._denormalize(at) / 2, _MIN_INVERSE_SLOPE)
        return change * self.gain * slope / self.white_sigma

    def scale_probe(self, probe: Floats, at: Floats) -> Floats:
        # The Stein-Chen identity has a backward difference of one count in place of the derivative.
        counts = (self._denormalize(at).clip(min=0) ** 2 / 4 - 3 / 8).clip(min=0)
        step = 2 / (np.sqrt(counts + 3 / 8) + np.sqrt(np.maximum(counts - 5 / 8, 3 / 8)))
        return probe * self.gain * counts * step / self.white_sigma

    def compute_mean_variance(self, noisy: Floats) -> float:
        variance = float(np.mean(self.gain * (noisy - self.intensity_offset)))
        return max(variance / self.white_sigma**2, 1e-12)

    def compute_variances(self, clean: Floats) -> Floats:
        return (self.gain * (clean - self.intensity_offset)).clip(min=0) / self.white_sigma**2

    def compute_typical_count(self, clean: Floats) -> float:
        """Return the mean count of `clean`, weighted by the noise variance."""
        counts = self._convert_to_counts(clean).clip(min=1e-12)
        return float(np.square(counts).sum() / counts.sum())

    def mark_stabilized(self, noisy: Floats) -> Mask:
        counts, axes = self._convert_to_counts(noisy), range(2, noisy.ndim)
        return uniform_filter(counts, _COUNT_WINDOW_LENGTH, axes=axes) > _MIN_STABILIZED_COUNT

    def refine_level(
        self, level: NoiseLevel, noisy: Floats, whitened: Floats, remainder: NoiseModel
    ) -> NoiseLevel:
        """Take sigma from a new regression: below one count, `whitened` has too low a variance."""
        if not (remainder.is_white or remainder.is_correlated):
            return level  # the regression would follow the features of the lowest level
        if (refitted := fit_poisson_gaussian(noisy, skip_detection=True)) is None:
            return level
        variance = self.compute_mean_variance(noisy)
        if not remainder.is_white:  # correlated noise has less power in the regressed residual
            shape = noisy[: ceil(_SIMULATED_ELEMENTS / noisy[0].size)].shape
            noise = remainder.apply_inverse_jacobian(
                np.random.default_rng(0).standard_normal(shape)
            )
            if function := fit_variance_function(noise[:, 0]):
                variance *= function.variance / noise[:, 0].var()
        return NoiseLevel(
            sqrt(refitted.compute_mean_variance(noisy) / variance) * refitted.white_sigma,
            level.standard_error,
        )

    def _convert_to_counts(self, values: Floats) -> Floats:
        return (values - self.intensity_offset) / self.gain

    def _normalize(self, values: Floats) -> Floats:
        return (values - 2 * np.sqrt(self.mean_count)) * self.white_sigma

    def _denormalize(self, values: Floats) -> Floats:
        return values / self.white_sigma + 2 * np.sqrt(self.mean_count)


@cache
def _tabulate_expectation() -> tuple[Floats, Floats]:
    """Return a grid of Poisson rates, and the expectation of the Anscombe transform at each."""
    rates, counts = np.linspace(0, _MAX_TABULATED_COUNT**0.5, 400)[:, None] ** 2, np.arange(130)
    probabilities = np.exp(xlogy(counts, rates) - rates - gammaln(counts + 1))
    return rates[:, 0], probabilities @ (2 * np.sqrt(counts + 3 / 8))


def fit_poisson_gaussian(samples: Floats, *, skip_detection: bool) -> PoissonGaussian | None:
    """Return the transform of `estimate_poisson_gaussian`, if it is significant or specified."""
    transform, is_significant = estimate_poisson_gaussian(samples)
    return transform if skip_detection or is_significant else None


def estimate_poisson_gaussian(samples: Floats) -> tuple[PoissonGaussian | None, bool]:
    """Fit each channel's variance function, and say whether half of them are significant."""
    samples = PATCHES.subsample(samples, _MAX_ELEMENTS)
    fits = [fit_variance_function(channel) for channel in np.moveaxis(samples, 1, 0)]
    if None in fits:
        return None, False
    shape = (4, -1, *[1] * (samples.ndim - 2))
    slope, variance, mean, is_significant = np.array(fits).T.reshape(shape)
    gain = np.maximum(slope, _MIN_GAIN * np.sqrt(variance))
    count = variance / gain**2
    transform = PoissonGaussian(gain, mean - gain * count, count, float(np.sqrt(variance.mean())))
    return transform, bool(is_significant.mean() >= 0.5)
