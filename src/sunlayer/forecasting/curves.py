"""Tabulated learning curves, and the training set size that a target MSE requires."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from sunlayer.assessment.error import INTERVAL_Z_SCORE
from sunlayer.mixture.population import Floats

MIN_FORECAST_SAMPLES = 10  # Limit: the smallest training set that a curve covers
MAX_EXTRAPOLATION_FACTOR = (
    50  # Tuned: the largest size that a pilot supports, as a multiple of its own
)
_KNOTS = np.array([0.3, 0.9, 2, 5, 15, 100])  # Tuned: in pilot sizes; each can cost a replica solve
_SEARCH_POINTS = 2000  # Derived: resolves a size to under 1% across eight decades

Forecast = Callable[[float], tuple[float, float]]
"""Maps a sample count to an MSE and its relative standard error."""


@dataclass(frozen=True)
class Need:
    """The training set size at which a method attains a target MSE.

    Attributes
    ----------
    status : {"within reach", "beyond the pilot", "out of reach"}
        The target is attainable; may be attainable, but outside the range of extrapolation; or is
        unattainable, even at the lower end of the interval.
    samples : int or None
        The size at which the forecast meets the target, if that is attainable.
    interval : (int or None, int or None)
        The sizes at which the ends of the 90% interval meet it; None if outside that range.
    """

    status: str
    samples: int | None
    interval: tuple[int | None, int | None]


@dataclass(frozen=True)
class LearningCurve:
    """A forecast, tabulated up to the maximum training set size of its method."""

    counts: Floats
    mse: Floats
    relative_errors: Floats  # standard errors of log(mse)
    basis: str
    pilot_size: int  # the number of samples in the pilot

    @classmethod
    def from_forecast(cls, forecast: Forecast, pilot_size: int, max_count: int, basis: str) -> Self:
        """Tabulate `forecast` from `MIN_FORECAST_SAMPLES` to `max_count`."""
        knots = [0, *(pilot_size * _KNOTS), max_count]
        counts = np.unique(np.clip(knots, MIN_FORECAST_SAMPLES, max_count))
        mse, relative_errors = np.transpose([forecast(count) for count in counts])
        return cls(counts, mse, relative_errors, basis, pilot_size)

    def interpolate_mse(self, counts: ArrayLike) -> tuple[Floats, Floats]:
        """Interpolate the MSE at `counts`. Also return its 90% interval, along a last axis."""
        table = np.column_stack([np.log(self.mse), INTERVAL_Z_SCORE * self.relative_errors])
        log_counts = np.log(np.clip(counts, self.counts[0], self.counts[-1]))
        log_mse, margin = np.moveaxis(
            PchipInterpolator(np.log(self.counts), table)(log_counts), -1, 0
        )
        return np.exp(log_mse), np.exp(np.stack([log_mse - margin, log_mse + margin], -1))

    def estimate_sample_size(self, target_mse: float) -> Need:
        """Return the smallest training set size whose MSE is at most `target_mse`."""
        counts = np.geomspace(self.counts[0], self.counts[-1], _SEARCH_POINTS)
        mse, interval = self.interpolate_mse(counts)

        def find_min_count(values: Floats) -> int | None:
            sufficient = counts[
                (values <= target_mse) & (counts <= MAX_EXTRAPOLATION_FACTOR * self.pilot_size)
            ]
            return ceil(sufficient[0] - 1e-6) if len(sufficient) else None

        if count := find_min_count(mse):
            status = "within reach"
        else:
            status = "beyond the pilot" if interval.min() <= target_mse else "out of reach"
        return Need(status, count, (find_min_count(interval[:, 0]), find_min_count(interval[:, 1])))
