"""The scale, width and regularization of the autoencoder methods, and their replica theory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from torch import Tensor

from sunlayer.replica import delta_of
from sunlayer.replica.diagnosis import Expectation
from sunlayer.replica.saddle_point.overlaps import Floats
from sunlayer.replica.surrogate import SurrogateMixture
from sunlayer.replica.wide_layer import WideLayerTheory

# Tuned: a principal component gets a hidden unit if its variance exceeds this many sigma^2, up to a
# maximum width that bounds the training time.
MAX_WIDTH, MIN_UNIT_SNR = 64, 0.25
# Tuned: the candidates for the paper's lambda over the noise variance, in half-decade steps, and
# the value where the theory has no solution.
_PENALTIES, _DEFAULT_PENALTY = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0), 0.1
_MIN_SIZE = 20  # Tuned: in samples and in features; the theory is asymptotic in both


@dataclass(frozen=True)
class AutoencoderProblem:
    """A training problem in the paper's parameterization."""

    examples: Floats  # (n, d): centered, and divided by `unit`
    scale: float
    sigma: float
    width: int
    skip: bool

    @classmethod
    def from_examples(cls, centered: Tensor, variances: Tensor, sigma: float, skip: bool) -> Self:
        """Scale `centered` examples, which have these `variances` along their components."""
        # The model is not scale-invariant. At this scale, tanh saturates only for outlying codes.
        unit = 2 * max(float(variances.max()) ** 0.5, sigma)
        width = int((variances > MIN_UNIT_SNR * sigma**2).sum().clamp(1, MAX_WIDTH))
        return cls(centered.double().cpu().numpy() / unit, unit, sigma, width, skip)

    @property
    def delta(self) -> float:
        """The paper's noise level."""
        return delta_of(self.sigma / self.scale)

    @cached_property
    def surrogate(self) -> SurrogateMixture | None:
        """The surrogate mixture on which the theory is solved, unless the problem is too small."""
        is_usable = min(self.examples.shape) >= _MIN_SIZE and self.examples.any()
        return SurrogateMixture.from_samples(self.examples) if is_usable else None

    def predict_mse(self, sample_count: float, penalty: float, width: int | None = None) -> float:
        """Return the predicted MSE per element, in the units of `sigma`, or NaN."""
        if self.surrogate is None:
            return np.nan
        layer = WideLayerTheory(self.surrogate.mixture, self.delta, width or self.width, self.skip)
        prediction = layer.predict(sample_count, penalty * self.delta)
        return prediction.mse * self.scale**2 / self.examples.shape[1]

    @cached_property
    def errors(self) -> Floats:
        """The predicted MSE for each candidate penalty."""
        return np.array([self.predict_mse(len(self.examples), penalty) for penalty in _PENALTIES])

    @property
    def is_solved(self) -> bool:
        """Whether the theory has a solution for every candidate."""
        return bool((self.errors > 0).all())

    @property
    def penalty(self) -> float:
        """The candidate of lowest predicted MSE."""
        return _PENALTIES[self.errors.argmin()] if self.is_solved else _DEFAULT_PENALTY

    def predict_statistics(self) -> Expectation | None:
        """Return the statistics that training on the examples should reach."""
        if self.surrogate is None or not self.is_solved:
            return None
        layer = WideLayerTheory(self.surrogate.mixture, self.delta, self.width, self.skip)
        prediction = layer.predict(len(self.examples), self.penalty * self.delta)
        return Expectation.from_prediction(prediction, self.surrogate, self.delta, self.skip)
