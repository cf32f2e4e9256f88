"""Regression of the noise variance on the intensity, from leave-one-out residuals.

The model is E c^2 = slope * intensity + intercept + leakage * excess, where `excess` is the part of
the local activity that noise does not explain. Noise in the intensity would bias the slope toward
zero, so the prediction from the surrounding elements is its instrumental variable.
"""

from math import log, sqrt
from typing import NamedTuple, Self

import numpy as np

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.noise.blocks import Floats, Mask, take_strided
from sunlayer.noise.interpolation import InterpolationResiduals

# Limit: the elements are grouped into cells of equal instrument and log activity, so that an
# iteration takes no time. The cells' edges come from a subset.
_BIN_COUNT, _ACTIVITY_BIN_WIDTH, _MIN_RELATIVE_ACTIVITY, _EDGE_ELEMENTS = 24, 0.1, 1e-4, 2**14
# Derived: adjacent residuals overlap, so about this many have one degree of freedom.
_ELEMENTS_PER_DEGREE = 4

# Tuned: the constants of the regression trade its variance for its bias from signal.
_MIN_ELEMENT_COUNT, _ITERATION_COUNT = 2000, 8
_MAX_INSTRUMENT_ERROR = 2.5  # in roots of the activity; exceeded at a narrow peak, not by chance
_CLIPPING_SIGMAS = 2.5  # from a clipping limit, within which elements are left out
_VARIANCE_FLOOR = 0.01  # relative to the mean variance
_INITIAL_QUANTILE = 0.9  # of the activity; the first iteration omits the rest
# The activity that noise explains, in variances and in squared slopes, which low counts exceed by
# chance.
_NOISE_ACTIVITY, _COUNT_ACTIVITY = 0.7, 2
# A significant slope below this z-score is refitted with weights that tolerate an excess of this
# many variances, which has less variance and more bias.
_PRECISE_Z_SCORE, _WEIGHT_TOLERANCE = 10, 0.5
# In a weight, the excess adds to the variance with this multiple of the leakage, within this range.
_LEAKAGE_PENALTY, _PENALTY_RANGE = 1000, (3, 50)
# Where this quantile of activity over variance exceeds the limit, the noise is correlated.
_BASELINE_QUANTILE, _MAX_WHITE_BASELINE = 0.03, 2

# Tuned: the detection thresholds trade missed Poisson noise for false detections on detail.
_MIN_SAMPLE_SIZES = {1: 128, 2: 24**2}  # in smaller samples most windows contain an edge
_MIN_Z_SCORE, _MIN_LOSS_GAIN = 4, 0.0015
# The mean of |c| over the fitted sigma in bright elements is 0.80 for Gaussian noise. It is lower
# for sparse detail, and higher for detail that the model does not explain.
_MEAN_DEVIATION_RANGE = (0.68, 1.05)
_MAX_PURE_DEVIATION, _MIN_GAIN_WITH_DETAIL = 0.82, 0.01  # beyond the first, edges can cause less
# Smooth elements lie below this quantile of activity over variance. That of bright elements may
# exceed the noise's by the second factor, or differ from that of dark ones by the third.
_SMOOTH_QUANTILE, _SMOOTH_ACTIVITY, _MAX_SPECTRUM_CHANGE = 0.1, 1.25, 1.33


class VarianceFunction(NamedTuple):
    """The noise variance of one channel: ``slope * (intensity - mean) + variance``."""

    slope: float
    variance: float
    mean: float
    is_significant: bool


class _Cells(NamedTuple):
    """Means of the fields of `InterpolationResiduals`, over groups of similar elements."""

    counts: Floats
    power: Floats
    deviation: Floats  # |c|
    intensity: Floats
    instrument: Floats
    activity: Floats

    @classmethod
    def from_residuals(cls, residuals: InterpolationResiduals, mean: float, unit: float) -> Self:
        """Group the elements, and express intensities as ``(intensity - mean) / unit``."""
        power, activity = residuals.power / unit**2, residuals.activity / unit**2
        intensity = (residuals.intensity - mean) / unit
        margin = _MAX_INSTRUMENT_ERROR * np.sqrt(activity)
        instrument = np.clip(
            (residuals.prediction - mean) / unit, intensity - margin, intensity + margin
        )
        subset = take_strided(instrument, _EDGE_ELEMENTS)
        levels = np.linspace(0, 1, _BIN_COUNT + 1)[1:-1]
        edges = np.union1d(np.quantile(subset, levels), subset.min() + levels * np.ptp(subset))
        columns = (np.log1p(activity / _MIN_RELATIVE_ACTIVITY) / _ACTIVITY_BIN_WIDTH).astype(int)
        indices = np.searchsorted(edges, instrument) * (columns.max() + 1) + columns
        counts = np.bincount(indices)
        fields = power, np.sqrt(power), intensity, instrument, activity
        sums = [np.bincount(indices, each)[counts > 0] for each in fields]
        counts = counts[counts > 0]
        return cls(counts.astype(float), *(each / counts for each in sums))

    def average(self, values: Floats, mask: Mask | bool = True) -> float:
        return float(np.average(values, weights=self.counts * mask))

    def compute_quantile(self, values: Floats, level: float, mask: Mask | bool = True) -> float:
        return float(np.quantile(values, level, weights=self.counts * mask, method="inverted_cdf"))


def fit_variance_function(channel: Floats) -> VarianceFunction | None:
    """Fit samples of shape (n, *spatial). None if they have too few elements with noise."""
    residuals = InterpolationResiduals.from_channel(channel)
    if residuals is None or len(residuals.power) < _MIN_ELEMENT_COUNT:
        return None
    mean, unit = float(channel.mean()), sqrt(residuals.power.mean())
    if not unit:
        return None
    cells = _Cells.from_residuals(residuals, mean, unit)
    floor, ceiling = ((limit - mean) / unit for limit in residuals.limits)
    slope, intercept, standard_error = _regress(cells, floor, ceiling, 0.0)
    if not intercept > 0:
        return None
    variances = _evaluate_line(slope, intercept, cells.instrument)
    mean_variance = cells.average(variances)
    # This is the gain in twice the log-likelihood per element, over a constant variance.
    loss_gain = log(mean_variance) - cells.average(np.log(variances))
    is_significant = (
        channel[0].size >= _MIN_SAMPLE_SIZES[min(2, count_spatial_axes(channel.shape[1:]))]
        and slope > _MIN_Z_SCORE * standard_error
        and loss_gain > _MIN_LOSS_GAIN
        and _is_noise_visible(cells, variances, variances >= mean_variance, loss_gain)
    )
    if is_significant and slope < _PRECISE_Z_SCORE * standard_error:
        slope, intercept, _ = _regress(cells, floor, ceiling, _WEIGHT_TOLERANCE)
    return VarianceFunction(slope * unit, intercept * unit**2, mean, is_significant)


def _is_noise_visible(cells: _Cells, variances: Floats, bright: Mask, loss_gain: float) -> bool:
    """Whether noise of these `variances` explains the `bright` cells, or some that are smooth."""
    deviation = cells.average(cells.deviation / variances**0.5, bright)
    ratios = cells.activity / variances
    dark_ratio, bright_ratio = (
        cells.compute_quantile(ratios, _SMOOTH_QUANTILE, mask) for mask in (~bright, bright)
    )
    low, high = _MEAN_DEVIATION_RANGE
    if dark_ratio > _MAX_WHITE_BASELINE:  # correlated noise has one spectrum at every intensity
        tolerance = _MAX_SPECTRUM_CHANGE
        return deviation > low and 1 / tolerance < bright_ratio / dark_ratio < tolerance
    limit = _SMOOTH_ACTIVITY * max(1.0, dark_ratio / _NOISE_ACTIVITY)
    is_explained = deviation < high or bright_ratio < limit
    is_beyond_detail = deviation < _MAX_PURE_DEVIATION or loss_gain > _MIN_GAIN_WITH_DETAIL
    return deviation > low and is_explained and is_beyond_detail


def _evaluate_line(slope: float, intercept: float, intensity: Floats) -> Floats:
    return np.maximum(intercept + slope * intensity, _VARIANCE_FLOOR * abs(intercept) + 1e-12)


def _regress(
    cells: _Cells, floor: float, ceiling: float, tolerance: float
) -> tuple[float, float, float]:
    """Return the slope, the intercept and the slope's standard error, by reweighted least squares.

    The weights depend only on the instrument and the activity, so they do not bias the result.
    """
    ones, excess = np.ones_like(cells.power), np.zeros_like(cells.power)
    limit = cells.compute_quantile(cells.activity, _INITIAL_QUANTILE)
    weights, is_correlated = cells.counts * (cells.activity <= limit), False
    for _ in range(_ITERATION_COUNT):
        for size in (2,) if is_correlated else (3, 2):  # the leakage cannot be negative
            design = np.stack([cells.intensity, ones, excess][:size])
            instruments = np.stack([cells.instrument, ones, excess][:size]) * weights
            projection = np.linalg.pinv(instruments @ design.T) @ instruments
            slope, intercept, leakage = [*(projection @ cells.power).tolist(), 0.0][:3]
            if leakage > 0:
                break
        variances = _evaluate_line(slope, intercept, cells.instrument)
        baseline = max(1.0, cells.compute_quantile(cells.activity / variances, _BASELINE_QUANTILE))
        if is_correlated := baseline > _MAX_WHITE_BASELINE:
            # Such noise has a high activity of its own, on which the residual depends.
            baseline = cells.compute_quantile(cells.activity / variances, _INITIAL_QUANTILE)
        explained = _NOISE_ACTIVITY * variances + _COUNT_ACTIVITY * slope**2
        excess = (cells.activity / baseline - explained).clip(min=0)
        # The second term is the excess kurtosis of low counts.
        scales = variances + slope**2 / 4 + 2 * _VARIANCE_FLOOR * abs(intercept)
        surplus = (excess - tolerance * variances).clip(min=0)
        penalty = np.clip(_LEAKAGE_PENALTY * leakage, *_PENALTY_RANGE)
        weights = cells.counts / (scales * (scales + penalty * surplus))
        # Clipping truncates the noise. Counts have a floor too, but their variance vanishes there.
        margin = _CLIPPING_SIGMAS * np.sqrt(variances * (baseline if is_correlated else 1))
        weights *= cells.instrument + margin < ceiling
        if is_correlated and floor > -np.inf and intercept + slope * floor > intercept / 2:
            weights *= cells.instrument - margin > floor
    powers = variances + leakage * excess
    sampling_variance = (
        2 * _ELEMENTS_PER_DEGREE * (projection[0] * powers) ** 2 @ (1 / cells.counts)
    )
    return slope, intercept, sqrt(sampling_variance)
