"""Noisy values beside their leave-one-out predictions, on which likelihoods are held out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import exp, log, sqrt
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor

from sunlayer.noise.blocks import Floats
from sunlayer.noise.likelihoods.families import Family
from sunlayer.noise.robust.constant_regions import ConstantRegions, mark_valid_elements
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT, find_quantum, take_excerpt
from sunlayer.noise.robust.windows import compute_quantile

_MAX_ELEMENTS = 2**14  # Limit: of the values at which densities are evaluated
_BIN_COUNT = 12  # Tuned: of equal size, by prediction; trades resolution for variance
_LOG_TOLERANCE = 0.01  # Tuned: of a fitted parameter; below its sampling error
# Tuned: the local power of the residual over a low quantile of it. A magnitude's variance alone
# changes by a factor of 2.3.
_MAX_ACTIVITY, _ACTIVITY_QUANTILE = 3.2, 0.1
# Tuned: ties at zero counts or at a bound cluster where the signal is dark or bright, so a constant
# region is confirmed only by a window of this many times the usual size.
_WINDOW_FACTOR = 6

FamilyType = TypeVar("FamilyType", bound=Family)


@dataclass(frozen=True)
class PredictedExcerpt:
    """Samples of shape (n, channels, *spatial) and their prediction, computed on demand."""

    samples: NDArray[Any]
    valid: Tensor  # the elements that have noise
    aligned: bool

    @classmethod
    def from_samples(cls, samples: NDArray[Any]) -> Self:
        """Take an excerpt that is predicted from neighbors alone."""
        excerpt = take_excerpt(samples, aligned=False)
        constants = ConstantRegions.from_samples(excerpt, aligned=False)
        valid = mark_valid_elements(excerpt, confirm_constant_regions(constants, excerpt))
        return cls(excerpt, valid, aligned=False)

    @cached_property
    def values(self) -> Floats:
        """The valid elements."""
        return self.samples[self.valid.numpy()].astype(float)

    @cached_property
    def quantum(self) -> float:
        """The smallest gap between distinct values."""
        return find_quantum(self.values)

    @cached_property
    def scale(self) -> float:
        """The unit of `residuals`."""
        return float(self.values.std()) or 1.0

    @cached_property
    def residuals(self) -> Residuals:
        """The leave-one-out residuals, of the samples minus their mean and over `scale`."""
        clipped = self.samples.astype(float).clip(self.values.min(), self.values.max())
        standard = ((clipped - self.values.mean()) / self.scale).astype(np.float32, order="C")
        return Residuals.from_samples(torch.from_numpy(standard), self.valid, aligned=self.aligned)

    @cached_property
    def prediction(self) -> Floats:
        """The leave-one-out prediction, in the data's units."""
        return self.values.mean() + self.scale * self.residuals.prediction.double().numpy()

    def mark_low_activity(self) -> Tensor:
        """Mark the valid elements whose neighbors' residuals show no edge or texture."""
        powers = self.residuals.local_powers
        limit = _MAX_ACTIVITY * compute_quantile(powers[self.valid], _ACTIVITY_QUANTILE)
        mask = self.valid & (powers <= limit)
        return mask if mask.sum() >= MIN_ELEMENT_COUNT else self.valid

    def hold_out(self, mask: Tensor | None = None) -> "HeldOutValues":
        """Return a random subset of the elements in `mask`, or of the valid ones."""
        indices = np.flatnonzero((self.valid if mask is None else mask).numpy())
        indices = np.random.default_rng(0).choice(indices, min(len(indices), _MAX_ELEMENTS), False)
        indices = indices[np.argsort(self.prediction.ravel()[indices])]
        noisy, prediction = (
            x.ravel()[indices].astype(float) for x in (self.samples, self.prediction)
        )
        # Regression calibration: a linear predictor is biased where the signal is at its floor.
        knots, targets = (_average_bins(x, 2 * _BIN_COUNT) for x in (prediction, noisy))
        means = np.interp(prediction, knots, targets) + (prediction - knots[-1]).clip(min=0)
        return HeldOutValues(noisy, means, indices)


@dataclass(frozen=True)
class HeldOutValues:
    """Elements in the order of their prediction, in the data's units."""

    noisy: Floats
    means: Floats  # E(y | prediction)
    indices: NDArray[np.intp]  # into the flattened excerpt

    @property
    def residual_std(self) -> float:
        """The root-mean-square residual."""
        return sqrt(self.powers.mean())

    def clip_below(self, floor: float) -> Self:
        """Return the values with no value and no mean under `floor`."""
        return replace(self, noisy=self.noisy.clip(min=floor), means=self.means.clip(min=floor))

    @cached_property
    def powers(self) -> Floats:
        """The squared residuals."""
        return np.square(self.noisy - self.means)

    @cached_property
    def free_normal_log_density(self) -> Floats:
        """The Gaussian log-likelihoods, with a free variance in each bin of intensity."""
        bins = np.array_split(self.powers, _BIN_COUNT)
        variances = np.concatenate([np.full(len(each), each.mean()) for each in bins])
        return self.compute_normal_log_density(variances.clip(min=1e-12 * self.powers.mean()))

    def compute_normal_log_density(self, variances: Floats) -> Floats:
        """Return the Gaussian log-likelihoods, at the best multiple of `variances`."""
        variances = variances * np.mean(self.powers / variances)
        return -(self.powers / variances + np.log(2 * np.pi * variances)) / 2

    def compute_photon_log_density(self) -> Floats:
        """Return the log-likelihoods of positive values under photon noise of any gain.

        The power 2/3 of a Poisson variable is nearly normal (Anscombe, 1953).
        """
        centers, slopes = self.means ** (2 / 3), self.means ** (-1 / 3)
        residuals, variances = self.noisy ** (2 / 3) - centers, self.means * slopes**2
        variances *= np.mean(residuals**2 / variances)
        residuals += variances / (4 * centers)  # the power's mean lies below the mean's power
        log_jacobian = np.log(2 / 3 * self.noisy ** (-1 / 3))
        return log_jacobian - (residuals**2 / variances + np.log(2 * np.pi * variances)) / 2

    def compute_log_density(self, family: Family) -> Floats:
        """Return the log-likelihood of each value under `family`."""
        return family.compute_log_density(self.noisy, self.means)

    def fit_family(
        self, build: Callable[[float], FamilyType], low: float, high: float
    ) -> FamilyType:
        """Return the family of maximum likelihood, over a parameter between `low` and `high`."""
        result = minimize_scalar(
            lambda x: -self.compute_log_density(build(exp(x))).mean(),
            bounds=(log(low), log(high)),
            options={"xatol": _LOG_TOLERANCE},
        )
        return build(exp(result.x))


def confirm_constant_regions(
    constants: ConstantRegions | None, samples: NDArray[Any]
) -> ConstantRegions | None:
    """Return `constants`, unless they may be chance runs of zero counts or of clipped values."""
    if constants is None:
        return None
    strict = replace(constants, window_size=_WINDOW_FACTOR * constants.window_size)
    return constants if strict.compute_mask(samples).any() else None


def compute_z_score(first: Floats, second: Floats) -> float:
    """Return Vuong's statistic (1989) for the advantage of the `first` log-likelihoods."""
    difference = first - second
    return float(difference.mean() / (difference.std() or 1.0) * sqrt(len(difference)))


def _average_bins(values: Floats, count: int) -> Floats:
    return np.array([each.mean() for each in np.array_split(values, count)])
