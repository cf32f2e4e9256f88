"""A linear filter that needs no noise model: shrinkage toward the leave-one-out prediction."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sunlayer.noise.robust.predictor import LeaveOneOutPredictor
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.stored import stored
from sunlayer.training.observation import Observation

_MAX_FIT_ELEMENTS = 2**19  # Limit


@stored("leave_one_out_shrinkage")
@dataclass(frozen=True)
class LeaveOneOutShrinkage:
    """Returns y - (sigma^2 / B) (y - f), for the prediction f and its mean squared residual B.

    If f is the best linear prediction, this is the Wiener filter. For any independent noise it
    lowers the MSE as long as sigma^2 is under twice the true mean variance.
    """

    recipe = "leave-one-out filter"

    predictor: LeaveOneOutPredictor
    bound: float

    def __call__(self, observation: Observation) -> Tensor:
        noisy, variance = observation.values, observation.noise_variance
        prediction = self.predictor.predict(noisy.float()).to(noisy)
        return noisy.lerp(prediction, variance / max(self.bound, variance))


def fit_shrinkage(samples: Tensor) -> LeaveOneOutShrinkage:
    """Fit standardized noisy samples of shape (n, channels, *spatial), in random order."""
    subset = samples[: max(1, _MAX_FIT_ELEMENTS // samples[0].numel())].float().cpu()
    residuals = Residuals.from_samples(subset, torch.ones_like(subset).bool(), aligned=False)
    return LeaveOneOutShrinkage(residuals.predictor, residuals.bound)
