"""Classify a row or column of numbers as labels or data, by comparison with the others.

Labels have properties that noise destroys: order, even steps and integer values. The tests
therefore have more power on noisier data. The lines that are compared are called peers.
"""

import re
from enum import Enum, auto

import numpy as np

from sunlayer.arrays.layout import Array

# Limit: the values per line, and the peers, that are compared.
_MAX_LINE_LENGTH, _MAX_PEERS = 10_000, 48
# Derived: 8 values of noise are monotonic with probability 2 / 8!, about 1 in 20,000.
_SIGNIFICANT_LENGTH = 8
# Tuned: all thresholds below trade labels that are denoised against data that is skipped.
# The p-value, and the largest fraction of integers among the peers, for integers to be evidence.
_SIGNIFICANCE_LEVEL, _MAX_PEER_INTEGER_FRACTION = 1e-3, 0.7
# Tuned: the fraction of steps in one direction for an ordered line, and for an ordered peer.
MIN_MONOTONICITY, _MIN_PEER_MONOTONICITY = 0.9, 0.75
# Tuned: the length from which order is evidence of an axis; with uneven steps it must be exceeded.
MIN_ORDERED_LENGTH = 5
# Tuned: the deviation from uniform spacing, in steps, of a long axis and of a short one, and the
# factor and margin by which that of the peers must exceed it.
_MAX_NONUNIFORMITY, _MAX_SHORT_NONUNIFORMITY = 0.5, 0.01
_MIN_NONUNIFORMITY_RATIO, _NONUNIFORMITY_EPSILON = 10, 1e-6
# Tuned: the distance from the peers' mean, in their standard deviations, of an outlying line.
_OUTLIER_Z_SCORE, _EXTREME_Z_SCORE = 6, 100
# Tuned: noisy peers reverse direction this often (white noise: 2/3), and few of them are ordered.
_MIN_REVERSAL_FRACTION, _MAX_ORDERED_PEER_FRACTION = 0.4, 0.25
# Tuned: a constant line continues its neighbours if it is within this many of their steps.
_MAX_NEIGHBOUR_STEPS = 3
# Tuned: integers are rounded data if they have this magnitude, and this ratio of their RMS to
# their distance from the next line.
_MIN_ROUNDED_MAGNITUDE, _MIN_RMS_TO_DISTANCE = 100, 5
# Tuned: integers up to this value may be class labels in a line of any length.
_MAX_SMALL_CLASS = 10
# Tuned: in a smooth axis, this fraction of the steps is at least this many times their change.
_MIN_SMOOTH_FRACTION, _MIN_STEP_TO_CHANGE = 0.8, 3

AXIS_NAME = re.compile(
    r"(wave ?(length|number)?s?|lambda|λ|wl|nm|raman ?shift|time|t|x|seconds|freq(uency)?|energy"
    r"|ppm|m/z|q|loglam|2 ?theta|channel|pixel)( ?[(\[/].*| [^\W\d]+)?"
)
_ID_NAME = re.compile(
    r"(\w+ )?(id|index|no\.?|number|label|class)|sample|target|group|subject|name|unnamed: 0"
)


class LineType(Enum):
    """The classification of a numeric row or column."""

    AXIS = auto()  # wavelengths or times
    INDEX = auto()  # 0, 1, 2 or 1, 2, 3, which may count anything
    SAMPLES = auto()  # the samples' classes or ids
    LABELS = auto()  # labels of unknown meaning
    AMBIGUOUS = auto()
    ATYPICAL_DATA = auto()  # data that differs from its peers, and is reported in a note
    DATA = auto()

    @property
    def is_label(self) -> bool:
        """Whether the line is certainly not data."""
        return self not in (LineType.AMBIGUOUS, LineType.ATYPICAL_DATA, LineType.DATA)


def normalize_heading(heading: str) -> str:
    """Return a heading in lower case, with spaces for underscores and no comment mark."""
    return heading.strip(" #").casefold().replace("_", " ")


def classify_heading(heading: str) -> LineType | None:
    """Return the type that a heading such as "Wavelength (nm)" or "sample_id" implies."""
    heading = normalize_heading(heading)
    if AXIS_NAME.fullmatch(heading):
        return LineType.AXIS
    return LineType.SAMPLES if _ID_NAME.fullmatch(heading) else None


def is_integral(values: Array) -> bool:
    """Return whether all values are integers."""
    return bool((values == np.rint(values)).all())


def is_ordered(values: Array) -> bool:
    """Return whether `values` are monotonic, except for a few joins between detectors."""
    return len(values) > 2 and bool(compute_monotonicity(values) >= MIN_MONOTONICITY)


def impute_missing(values: Array) -> Array:
    """Return a copy without NaN for label detection, or `values` itself if it has none.

    An ordered column is interpolated and extrapolated linearly. Any other reuses its own values,
    which preserves its noise and integrality. An empty column copies its neighbour.
    """
    if not (is_nan := np.isnan(values)).any():
        return values
    imputed, is_empty = np.where(is_nan, 0, values), is_nan.all(axis=0)
    for index in np.flatnonzero(is_nan.any(axis=0) & ~is_empty):
        gaps, rows = np.flatnonzero(is_nan[:, index]), np.flatnonzero(~is_nan[:, index])
        valid = values[rows, index]
        if len(valid) >= _SIGNIFICANT_LENGTH and is_ordered(valid):
            slope = (valid[-1] - valid[0]) / (rows[-1] - rows[0])
            imputed[gaps, index] = np.interp(gaps, rows, valid - slope * rows) + slope * gaps
        else:
            imputed[gaps, index] = np.resize(valid[::-1], len(gaps))  # a header is used last
    if (donors := np.flatnonzero(~is_empty)).size:
        nearest = np.searchsorted(donors, np.flatnonzero(is_empty)).clip(max=len(donors) - 1)
        imputed[:, is_empty] = imputed[:, donors[nearest]]
    return imputed


def classify_line(lines: Array, heading: str = "") -> LineType:
    """Classify the first of `lines`, which are rows or columns, against the others."""
    if len(lines) < 2 or lines.shape[1] < 2:
        return LineType.DATA
    indices = np.linspace(1, len(lines) - 1, min(_MAX_PEERS, len(lines) - 1)).astype(int)
    values, peers = lines[0, :_MAX_LINE_LENGTH], lines[indices, :_MAX_LINE_LENGTH]
    ordered, name = is_ordered(values), classify_heading(heading)
    if name is LineType.AXIS and ordered:
        return name
    if name is LineType.SAMPLES and is_integral(values):
        return LineType.INDEX if _is_index(values) else name
    with np.errstate(all="ignore"):  # squares of huge values overflow, and compare as False
        line_type = _classify_ordered(values, peers) if ordered else LineType.DATA
        if not line_type.is_label and _is_significantly_integral(values, peers):
            line_type = _classify_integral(values, peers, lines[1:3, :_MAX_LINE_LENGTH])
        if line_type is LineType.DATA and _is_outlying(values, peers):
            line_type = LineType.ATYPICAL_DATA
    return LineType.INDEX if line_type.is_label and _is_index(values) else line_type


def _classify_ordered(values: Array, peers: Array) -> LineType:
    length, is_outlying = len(values), _is_outlying(values, peers)
    nonuniformity = _compute_nonuniformity(values)
    if (
        nonuniformity
        <= (_MAX_NONUNIFORMITY if length >= _SIGNIFICANT_LENGTH else _MAX_SHORT_NONUNIFORMITY)
        and np.median(_compute_nonuniformity(peers))
        > _MIN_NONUNIFORMITY_RATIO * nonuniformity + _NONUNIFORMITY_EPSILON
    ):
        is_certain = (
            length >= MIN_ORDERED_LENGTH or is_outlying or _is_significantly_integral(values, peers)
        )
        return LineType.AXIS if is_certain else LineType.AMBIGUOUS
    ordered_fraction = np.mean(
        compute_monotonicity(peers)
        >= (_MIN_PEER_MONOTONICITY if length >= _SIGNIFICANT_LENGTH else 1)
    )
    if ordered_fraction > 0.5 and not _is_outlying(values, peers, _EXTREME_Z_SCORE):
        # Most lines are ordered, as decay curves are.
        return LineType.AMBIGUOUS if is_outlying else LineType.DATA
    steps = np.diff(peers)
    is_noisy = np.mean(steps[:, 1:] * steps[:, :-1] < 0) > _MIN_REVERSAL_FRACTION
    if is_outlying or (
        length >= _SIGNIFICANT_LENGTH
        and is_noisy
        and ordered_fraction <= _MAX_ORDERED_PEER_FRACTION
    ):
        return LineType.AXIS if _has_smooth_steps(values) else LineType.LABELS
    return (
        LineType.AMBIGUOUS
        if length > MIN_ORDERED_LENGTH and ordered_fraction == 0
        else LineType.DATA
    )


def _classify_integral(values: Array, peers: Array, neighbours: Array) -> LineType:
    neighbour_distance, class_count = _compute_rms(values - neighbours[0]), len(np.unique(values))
    if class_count == 1:  # one class, or clean curves that are scaled to start at one value
        step = _compute_rms(neighbours[0] - neighbours[-1])
        is_continuous = neighbour_distance < _MAX_NEIGHBOUR_STEPS * step < peers.std()
        return LineType.DATA if is_continuous else LineType.AMBIGUOUS
    if (
        is_integral(neighbours)
        and np.abs(values).min() >= _MIN_ROUNDED_MAGNITUDE
        and neighbour_distance < _compute_rms(values) / _MIN_RMS_TO_DISTANCE
    ):
        return LineType.DATA  # large values that were printed with few digits
    if values.min() >= -1 and (
        2 * class_count <= len(values) or values.max() <= max(len(values), _MAX_SMALL_CLASS)
    ):
        return LineType.SAMPLES
    return LineType.LABELS if _is_outlying(values, peers) else LineType.AMBIGUOUS


def _is_significantly_integral(values: Array, peers: Array) -> bool:
    """Test whether `values` are integers more often than `peers`. Zeros are excluded."""
    if not is_integral(values):
        return False
    others = peers[peers != 0]
    fraction = (np.count_nonzero(others == np.rint(others)) + 1) / (others.size + 2)
    return bool(
        fraction < _MAX_PEER_INTEGER_FRACTION
        and fraction ** np.count_nonzero(values) < _SIGNIFICANCE_LEVEL
    )


def _is_outlying(values: Array, peers: Array, z_score: float = _OUTLIER_Z_SCORE) -> bool:
    return (
        peers.size >= _SIGNIFICANT_LENGTH
        and _compute_rms(values - peers.mean(0)) > z_score * peers.std() > 0
    )


def _is_index(values: Array) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _has_smooth_steps(values: Array) -> bool:
    """Distinguish a calibrated or logarithmic axis from sorted ids."""
    steps = np.diff(values)
    is_smooth = np.abs(np.diff(steps)) <= np.abs(steps[1:]) / _MIN_STEP_TO_CHANGE
    return bool(np.mean(is_smooth) >= _MIN_SMOOTH_FRACTION)


def compute_monotonicity(lines: Array) -> Array:
    """Return the fraction of steps in the majority direction."""
    steps = np.diff(lines)
    return np.maximum((steps > 0).mean(-1), (steps < 0).mean(-1))


def _compute_nonuniformity(lines: Array) -> Array:
    """Return the maximum deviation from uniform spacing, in steps."""
    step = (lines[..., -1:] - lines[..., :1]) / (lines.shape[-1] - 1)
    positions = (lines - lines[..., :1]) / step
    return np.nan_to_num(
        np.abs(positions - np.arange(lines.shape[-1])).max(-1), nan=1e9, posinf=1e9
    )


def _compute_rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
