"""A variance-stabilizing transform and its exact unbiased inverse, tabulated for any `Family`.

The transform is f(y) = integral of dy / s(y), where s is the standard deviation of the noise whose
mean is y (Bartlett, 1947). Stages estimate E f(y), and the inverse maps that to the clean value,
which also removes a bias of the noise (Foi, 2009 and 2011).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid

from sunlayer.noise.blocks import Floats
from sunlayer.noise.likelihoods.families import Family
from sunlayer.noise.model import NoiseModel, Transform
from sunlayer.stored import stored

_BOUND_MARGIN = 1e-5  # Derived: in sigmas; keeps a float32 result within the bounds
_MAX_MEASURED_ELEMENTS = 2**22  # Limit
_TYPICAL_ERROR = 1.0  # Tuned: in sigmas, where the inverse is steep
_REFINEMENT_COUNT = 3  # Tuned: corrections of the slope by the variance that the transform leaves


@stored("tabulated_noise")
@dataclass(frozen=True)
class TabulatedTransform(Transform):
    """Piecewise-linear maps between the columns of a table, with a row for each clean value."""

    family_name: str
    description: str
    clean: Floats
    means: Floats  # E y
    variances: Floats  # var y, over the square of `white_sigma`
    stabilized: Floats  # f(E y)
    expected: Floats  # E f(y)
    bounds: tuple[float | None, float | None]  # of an estimate
    plug_in_scale: float  # the mean variance, over the mean of the variances at the noisy values
    white_sigma: float  # of f(y); the root-mean-square sigma of the data of the fit

    is_signal_dependent = True

    @classmethod
    def from_family(cls, family: Family, typical: Floats) -> Self:
        """Tabulate `family`, and normalize the transform for data whose means are `typical`."""
        clean, values, weights = family.quadrature
        means, variances = family.quadrature.compute_moments()
        slopes = variances**-0.5
        for _ in range(1 + _REFINEMENT_COUNT):
            stabilized = cumulative_trapezoid(slopes, means, initial=0)
            transformed = _interpolate(values, means, stabilized)
            expected = transformed @ weights
            slopes = slopes / np.sqrt(np.square(transformed - expected[:, None]) @ weights)
        sigma = float(np.sqrt(np.interp(typical, means, variances).mean()))
        center = np.interp(typical.mean(), means, stabilized)
        plug_in = np.interp(typical, means, np.interp(values, means, variances) @ weights).mean()
        columns: Any = clean, means, variances / sigma**2
        columns += tuple(sigma * (each - center) for each in (stabilized, expected))
        arguments: Any = *columns, family.bounds, float(sigma**2 / plug_in), sigma
        return cls(family.name, family.description, *arguments)

    @property
    def name(self) -> str:
        return self.family_name

    def describe(self, sigma: float) -> str:
        return self.description

    def whiten(self, noisy: Floats) -> Floats:
        return _interpolate(noisy, self.means, self.stabilized)

    def compute_expected_transform(self, clean: Floats) -> Floats:
        return _interpolate(clean, self.clean, self.expected)

    def inverse_transform(self, estimate: Floats) -> Floats:
        (low, high), margin = self.bounds, _BOUND_MARGIN * self.white_sigma
        low = -np.inf if low is None else low + margin
        high = np.inf if high is None else high - margin
        return _interpolate(estimate, self.expected, self.clean).clip(low, high)

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        """Use the derivative of E y, since that of the clean value is unbounded at zero signal."""
        if at is None:
            return change
        return change * np.interp(at, self.expected, np.gradient(self.means, self.expected))

    def scale_probe(self, probe: Floats, at: Floats) -> Floats:
        return probe * np.interp(at, self.stabilized, np.gradient(self.means, self.stabilized))

    def compute_mean_variance(self, noisy: Floats) -> float:
        return float(np.mean(np.interp(noisy, self.means, self.variances)) * self.plug_in_scale)

    def compute_variances(self, clean: Floats) -> Floats:
        return np.interp(clean, self.clean, self.variances)

    def add_bias(self, clean: Floats) -> Floats:
        """Return the mean of the noisy values at `clean`."""
        return clean + np.interp(clean, self.clean, self.means - self.clean)


def add_noise_bias(noise: NoiseModel, clean: NDArray[Any]) -> NDArray[Any]:
    """Return the mean of noisy values at `clean`, which is what they must be compared with."""
    match noise.transforms:
        case (TabulatedTransform() as transform, *_):
            return transform.add_bias(np.asarray(clean, float))
    return clean


def measure_bias_removal(
    noise: NoiseModel, noisy: NDArray[Any], denoised: NDArray[Any]
) -> tuple[float, float]:
    """Return the two terms that convert SURE, which holds for the mean E y, to the clean values.

    The first is the power that removing the bias adds to the residual. The second is the factor
    on the MSE: the mean squared slope of the inverse, over a typical error to each side.
    """
    if noise.is_white or not isinstance(transform := noise.transforms[0], TabulatedTransform):
        return 0.0, 1.0
    stride = noisy.size // _MAX_MEASURED_ELEMENTS | 1
    noisy, clean = (each.ravel()[::stride].astype(float) for each in (noisy, denoised))
    is_changed = clean != noisy  # constant regions and spikes are not
    means = np.where(is_changed, transform.add_bias(clean), clean)
    power = np.mean(np.square(clean - noisy) - np.square(means - noisy))
    step = _TYPICAL_ERROR * transform.white_sigma
    low, high = (np.maximum(clean + x, transform.clean[0]) for x in (-step, step))
    slopes = (high - low) / (transform.add_bias(high) - transform.add_bias(low)).clip(
        min=1e-3 * step
    )
    return float(power), float(np.mean(slopes[high > low] ** 2))


def _interpolate(points: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate linearly, and extend the first and the last segment."""
    first, last = np.diff(values)[[0, -1]] / np.diff(knots)[[0, -1]]
    tails = first * (points - knots[0]).clip(max=0) + last * (points - knots[-1]).clip(min=0)
    return np.interp(points, knots, values) + tails
