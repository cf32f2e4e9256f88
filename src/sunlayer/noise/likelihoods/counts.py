"""Pure counts: y = offset + gain * k, where k is a Poisson variable."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.noise.blocks import Floats, Mask
from sunlayer.noise.level import NoiseLevel
from sunlayer.noise.model import NoiseModel
from sunlayer.noise.photon import PoissonGaussian
from sunlayer.samples.subsampling import subsample_evenly
from sunlayer.stored import stored

# Derived: the lowest estimate, in counts. It exceeds the float32 rounding error of the result.
_MIN_RATE = 1e-5
_CALIBRATION_COUNTS = 2**17  # Derived: their total has a relative standard error under 0.3%
_MAX_CALIBRATION_ELEMENTS = 2**23  # Limit
_MAX_TOTAL_SCALE = 1.25  # Tuned: a larger deficit is removed outliers, which must not be spread


@stored("poisson_noise")
@dataclass(frozen=True)
class PoissonCounts(PoissonGaussian):
    """The Anscombe transform with a non-negative inverse. The channels share their parameters."""

    total_scale: float  # multiplies the estimated rates, so that they keep the total count

    name = "poisson"

    @property
    def relative_sigma_error(self) -> float:
        return 0.0

    def describe(self, sigma: float) -> str:
        gain, offset, mean = (x.mean() for x in (self.gain, self.intensity_offset, self.mean_count))
        return f"counts with mean {mean:.3g}, gain {gain:.4g} and offset {offset:.4g}"

    def inverse_transform(self, estimate: Floats) -> Floats:
        rates = self._estimate_rates(estimate).clip(min=_MIN_RATE)
        return self.intensity_offset + self.gain * self.total_scale * rates

    def _estimate_rates(self, estimate: Floats) -> Floats:
        return self._convert_to_counts(super().inverse_transform(estimate))


@stored("low_count_noise")
@dataclass(frozen=True)
class LowCounts(PoissonCounts):
    """Counts too low for any transform to stabilize their variance. They are only centered.

    Stages can then recover the counts, to weight them by their variance and to thin them.
    """

    def whiten(self, noisy: Floats) -> Floats:
        return noisy - (self.intensity_offset + self.gain * self.mean_count)

    def compute_expected_transform(self, clean: Floats) -> Floats:
        return self.whiten(clean)

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        return change

    def scale_probe(self, probe: Floats, at: Floats) -> Floats:
        # Stein-Chen identity: cov(k, f(k)) = E k (f(k) - f(k - 1)).
        return probe * self._estimate_rates(at) / self.mean_count

    def mark_stabilized(self, noisy: Floats) -> Mask:
        return np.ones(noisy.shape, bool)

    def refine_level(
        self, level: NoiseLevel, noisy: Floats, whitened: Floats, remainder: NoiseModel
    ) -> NoiseLevel:
        return level

    def _estimate_rates(self, estimate: Floats) -> Floats:
        return estimate / self.gain + self.mean_count


def calibrate_total(
    noise: NoiseModel, samples: NDArray[Any], denoise: Callable[[NDArray[Any]], NDArray[Any]]
) -> NoiseModel:
    """Return `noise` with the `total_scale` at which `denoise` keeps the total of `samples`.

    One factor for all the data is the maximum-likelihood scale of the estimated rates. Matching
    each sample's total would add that total's noise. Other noise models are returned unchanged.
    """
    if noise.is_white or not isinstance(counts := noise.transforms[0], PoissonCounts):
        return noise
    element_count = int(_CALIBRATION_COUNTS / counts.mean_count.mean())
    samples = subsample_evenly(samples, min(element_count, _MAX_CALIBRATION_ELEMENTS))
    observed, estimated = (
        float(np.sum(each - counts.intensity_offset)) for each in (samples, denoise(samples))
    )
    if min(observed, estimated) <= 0:
        return noise
    scale = float(np.clip(observed / estimated, 1 / _MAX_TOTAL_SCALE, _MAX_TOTAL_SCALE))
    counts = replace(counts, total_scale=scale * counts.total_scale)
    return NoiseModel((counts, *noise.transforms[1:]))
