"""Extrapolation of an empirical learning curve to other training set sizes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp, hypot, log
from typing import Self

import numpy as np

from sunlayer.forecasting.pilot import CurvePoint

# Tuned: all of these were fitted to the tuning collections of `benchmarks/forecast`, and to
# 128 x 128 phantoms. Slopes are those of -log(MSE) against log(size).
_SLOPE_DECAY = 0.25  # the slope is proportional to size^-0.25
_SLOPE_WEIGHT, _GAP_WEIGHT, _MAX_LOG_GAP = 0.4, 0.21, 1.5  # see `Trend`
_SLOPE_ERROR, _RELATIVE_SLOPE_ERROR = 0.045, 0.2  # standard errors of the slope
_TYPICAL_SLOPE = 0.1  # above it, a network's gain decreases with the size
# Standard errors of a network's log MSE ratio. The first is not 0 for a network without gain on the
# pilot, since it may gain with more data.
_GAIN_ERROR, _RELATIVE_GAIN_ERROR = 0.03, 0.05


def _integrate_slope(size_ratio: float) -> float:
    """Return the decrease in log(MSE) when the size grows by `size_ratio`, from a slope of 1."""
    return (1 - size_ratio**-_SLOPE_DECAY) / _SLOPE_DECAY


@dataclass(frozen=True)
class Trend:
    """A learning curve through the last measured point, whose log-log slope decays with the size.

    The fitted slope alone extrapolates poorly, so beyond that point the slope is
    ``_SLOPE_WEIGHT * fitted_slope + _GAP_WEIGHT * log(MSE / oracle MSE)``.
    """

    last: CurvePoint
    fitted_slope: float
    extrapolated_slope: float
    floor: Callable[[float], float] = lambda count: 0.0  # the minimum MSE at a sample count

    @classmethod
    def from_points(cls, points: Sequence[CurvePoint], oracle_mse: float) -> Self:
        """Fit MSEs that are in order of size, and in the units of `oracle_mse`."""
        sizes, values, _ = np.array(points).T
        slope = max(0.0, -np.polyfit(np.log(sizes), np.log(values.clip(1e-30)), 1)[0])
        gap = min(log(max(values[-1], 1e-30) / max(oracle_mse, 1e-30)), _MAX_LOG_GAP)
        return cls(points[-1], slope, max(0.0, _SLOPE_WEIGHT * slope + _GAP_WEIGHT * gap))

    def predict(self, count: float) -> tuple[float, float]:
        """Return the MSE after training on `count` samples, and its relative standard error."""
        distance = _integrate_slope(count / self.last.size)
        slope = self.extrapolated_slope if distance > 0 else self.fitted_slope
        error = hypot(_SLOPE_ERROR, _RELATIVE_SLOPE_ERROR * slope) * distance
        mse = max(self.floor(count), self.last.value * exp(-slope * distance))
        return mse, hypot(self.last.relative_error, error)

    def predict_with_network(
        self, count: float, budget: float, ratios: Sequence[CurvePoint]
    ) -> tuple[float, float]:
        """Like `predict`, for this stage refined by a network that processes `budget` elements.

        `ratios` is `Pilot.network_ratios`. The third has few validation samples, so it is averaged
        with the extrapolation of the first two. Beyond it the ratio is constant, since more data
        improves both the network and the base stage, or increases if the base stage improves fast.
        A fourth point is from a longer fit, whose gain is extrapolated to `budget`.
        """
        budgets, values, errors = np.array(ratios).T
        quarter, half, whole, *longer = np.log(values.clip(1e-30))
        logs = np.minimum([quarter, half, (whole + 2 * half - quarter) / 2, *longer], 0)
        log_ratio = float(np.interp(log(budget), np.log(budgets), logs))
        mse, error = self.predict(count)
        if longer and budget > budgets[-1]:
            slope = min(0.0, logs[-1] - logs[-2]) / log(budgets[-1] / budgets[-2])
            change = slope * log(budget / budgets[-1])
            log_ratio, error = log_ratio + change, hypot(error, change / 2)
        excess_slope = max(0.0, self.extrapolated_slope - _TYPICAL_SLOPE)
        log_ratio *= exp(-excess_slope * max(0.0, _integrate_slope(count / self.last.size)))
        distance = abs(_integrate_slope(budget / np.clip(budget, budgets[0], budgets[-1])))
        gain_error = hypot(_RELATIVE_GAIN_ERROR * log_ratio, _GAIN_ERROR) * max(1.0, distance)
        return mse * exp(log_ratio), hypot(error, errors[-1] / 2, gain_error)
