"""Noise statistics of the leave-one-out residual."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from sunlayer.noise.robust.predictor import LeaveOneOutPredictor
from sunlayer.noise.robust.windows import (
    average_adjacent,
    average_valid_windows,
    list_spatial_axes,
    square_second_differences,
)
from sunlayer.samples.seeds import PROBE_SEED

_LOCAL_RADII = {1: 32, 2: 4, 3: 2}  # Tuned: 64 to 124 neighbors; trades resolution for variance
# Tuned: the fraction of a residual's power that is attributed to signal, per unit of excess
# correlation. A higher value removes less noise and less signal.
_SIGNAL_PER_CORRELATION = 2.0
_DIFFERENCE_MARGIN = 1.03  # Tuned: second differences are the less precise of the two bounds
# Tuned: the power at lag 1 over that at lag 2 is 1 for noise and at most 0.5 for edges. Its ratio
# to the residual's power is near 1 for noise, and near 0 along an axis on which data is smooth.
_MIN_FLATNESS, _MIN_DIFFERENCE_RATIO = 0.8, 0.25
_MAX_DIFFERENCE_RATIO = 1.5  # Tuned: it is higher for edges, of which the predictor explains most
# Tuned: the mean absolute value over the root mean square is 0.80 for a normal variable and 0.71
# for a Laplace variable.
_MIN_DENSITY, _GAUSSIAN_DENSITY = 0.71, 0.785
_MAX_DISCRETE_STEPS = 2  # Tuned: sigma in quanta; counts with a lower one are far from Gaussian
_VARIANCE_FLOOR = 0.02  # Tuned: relative to the mean; bounds the weight of an element in the loss


@dataclass(frozen=True)
class Residuals:
    """Standardized samples of shape (n, channels, *spatial), and their prediction."""

    samples: Tensor
    valid: Tensor
    predictor: LeaveOneOutPredictor
    prediction: Tensor

    @classmethod
    def from_samples(cls, samples: Tensor, valid: Tensor, *, aligned: bool) -> Self:
        """Fit the predictor to the elements where `valid` is true."""
        predictor = LeaveOneOutPredictor.from_samples(samples, valid, aligned=aligned)
        return cls(samples, valid, predictor, predictor.predict(samples))

    @cached_property
    def values(self) -> Tensor:
        """The samples minus their prediction."""
        return self.samples - self.prediction

    @cached_property
    def powers(self) -> Tensor:
        """Squared residuals, corrected for the degrees of freedom of the fit."""
        count = int(self.valid.sum())
        return self.values.square() * (count / max(1, count - len(self.predictor.coefficients)))

    @cached_property
    def local_powers(self) -> Tensor:
        """The mean squared residual around each element."""
        axes = tuple(list_spatial_axes(self.samples))
        window = axes, _LOCAL_RADII[max(1, len(axes))]
        return average_valid_windows(
            self.powers, self.valid, window, exclude_center=True, default=0
        )

    @cached_property
    def channel_powers(self) -> Tensor:
        """The mean squared residual of each channel, of shape (channels, 1, ...)."""
        axes = (0, *range(2, self.samples.ndim))
        total, count = (each.sum(axes, True)[0] for each in (self.powers * self.valid, self.valid))
        return (total / count.clamp(min=1)).clamp(min=1e-12)

    @cached_property
    def bound(self) -> float:
        """The mean squared residual: an upper bound on the variance of independent noise."""
        return self.average(self.powers)

    @cached_property
    def noise_gain(self) -> float:
        """The residual's power for white noise of unit variance."""
        return float(self._white_residual.square().mean())

    @cached_property
    def uniform_loss(self) -> float:
        """The result of `compute_loss` for one variance in each channel."""
        return self.compute_loss(self.channel_powers.expand_as(self.powers))

    def average(self, values: Tensor, mask: Tensor | None = None) -> float:
        """Return the mean over the valid elements, or over those of them in `mask`."""
        mask = self.valid if mask is None else self.valid & mask
        return float((values * mask).sum() / mask.sum().clamp(min=1))

    def estimate_variance(self) -> float:
        """Estimate the mean noise variance, whatever the noise's distribution.

        Signal that the predictor misses shows as a correlation between adjacent residuals.
        """
        white = self._white_residual
        expected = float((white * average_adjacent(white)).mean()) / self.noise_gain
        covariance = self.average(self.values * average_adjacent(self.values))
        excess = max(0.0, covariance - expected * self.bound)
        estimate = max(0.0, self.bound - _SIGNAL_PER_CORRELATION * excess) / self.noise_gain
        differences = square_second_differences(self.samples, list_spatial_axes(self.samples, 3))
        return min(estimate, _DIFFERENCE_MARGIN * self.average(differences))

    def estimate_nugget(self) -> float:
        """Extrapolate the variogram to lag 0, which cancels the part that edges add to it."""
        nuggets = [self.average(2 * near - far) for near, far in self._differences]
        return min(nuggets, default=0.0)

    def compute_loss(self, variances: Tensor) -> float:
        """Return twice the Gaussian negative log-likelihood per element, minus white noise's.

        `variances` are relative, and broadcast to the samples.
        """
        variances = (variances / self.average(variances)).clamp(min=_VARIANCE_FLOOR)
        scale = self.average(self.powers / variances) / self.bound
        return self.average((variances * scale).log())

    def is_discrete(self, quantum: float) -> bool:
        """Whether sigma is at most a few times `quantum`, the gap between values: low counts."""
        return self.bound < (_MAX_DISCRETE_STEPS * quantum) ** 2

    def is_flat(self, weights: Tensor | float = 1.0) -> bool:
        """Whether the weighted sum of the residual's power is spectrally flat, as noise is.

        Weights of both signs test the difference between two sets of elements.
        """
        power = self.average(self.powers * weights)
        pairs = [[self.average(each * weights) for each in pair] for pair in self._differences]
        return (
            power > 0
            and all(near > _MIN_DIFFERENCE_RATIO * power for near, _ in pairs)
            and any(near > _MIN_FLATNESS * far for near, far in pairs)
        )

    def is_noise_variation(
        self, factors: Tensor, baseline: Tensor | float = 1.0, *, strict: bool = False
    ) -> bool:
        """Whether the excess power where `factors` is high is noise, and not fine detail.

        The factors multiply the variances `baseline`. Detail is sparse and has a falling spectrum.
        Edges that aligned samples share may have neither property, so if `strict`, the excess must
        be as dense as Gaussian noise, or else be no larger in the samples than in the residual.
        """
        factors = factors.clamp(min=_VARIANCE_FLOOR * self.average(factors))
        contrast = factors.log() - self.average(factors.log())
        weights = contrast / baseline
        density = self.compute_density(factors * baseline, contrast > 0)
        if not (density > _MIN_DENSITY and self.is_flat(weights)):
            return False
        limit = _MAX_DIFFERENCE_RATIO * self.average(self.powers * weights)
        return (
            not strict
            or density > _GAUSSIAN_DENSITY
            or any(self.average(near * weights) < limit for near, _ in self._differences)
        )

    def is_dense(self) -> bool:
        """Whether the power is spread over the elements about as evenly as that of noise is."""
        return self.compute_density() > _MIN_DENSITY

    def compute_density(self, variances: Tensor | float = 1.0, mask: Tensor | None = None) -> float:
        """Return the mean absolute standardized residual over its root mean square."""
        powers = self.powers / variances
        return self.average(powers.sqrt(), mask) / (self.average(powers, mask) ** 0.5 or 1)

    @cached_property
    def _white_residual(self) -> Tensor:
        generator = torch.Generator().manual_seed(PROBE_SEED)
        return self.predictor.filter_noise(torch.randn(self.samples.shape, generator=generator))

    @cached_property
    def _differences(self) -> list[list[Tensor]]:
        """Squared second differences at lags 1 and 2, along each spatial axis."""
        samples = self.samples - self.predictor.get_mean()
        return [
            [square_second_differences(samples, [axis], lag) for lag in (1, 2)]
            for axis in list_spatial_axes(samples, 4)
        ]
