"""Find coordinate and uncertainty columns in any position of a table or a DataFrame."""

import re
from collections.abc import Sequence
from math import prod

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.formats.table.label_detection import (
    MIN_MONOTONICITY,
    MIN_ORDERED_LENGTH,
    LineType,
    classify_heading,
    compute_monotonicity,
    is_integral,
    normalize_heading,
)
from sunlayer.io.formats.table.uncertainty import UNIT_SUFFIX, find_uncertainty_columns

POSITION_NAME = re.compile(
    r"((stage|pos(ition)?|map) )?([xyz]|row|col(umn)?|lat(itude)?|lon(gitude)?|ra|dec)"
    r"( ?(pos(ition)?|coord\w*|[u\u03bcn]?m))?" + UNIT_SUFFIX
)
# Tuned: fewer values than this are treated as separate variables, and not as one signal.
MIN_SIGNAL_LENGTH = 8
# Tuned: a random order is this regular with a probability under 2**-20.
_MIN_GRID_BITS = 20


# Limit: the rows that are tested for monotonicity and for a grid, and the columns at each edge
# that are tested for a grid.
_MAX_MONOTONICITY_ROWS, _MAX_GRID_ROWS, _MAX_EDGE_COLUMNS = 2000, 50_000, 4
# Tuned: the fraction of a grid's points that a table with absent rows must have.
MIN_GRID_COVERAGE = 0.5
# Tuned: the count of a grid's most frequent value over the median count; admits incomplete scans.
_MAX_GRID_IMBALANCE = 3


def find_auxiliary_columns(values: Array, headings: Sequence[str]) -> tuple[Array, Array]:
    """Return which columns hold coordinates, ids or uncertainties, and which hold uncertainties.

    `values` has no NaN. At least one column is data.
    """
    names, (row_count, width) = list(map(normalize_heading, headings)), values.shape
    is_auxiliary = np.zeros(width, bool)
    if row_count < 3:
        return is_auxiliary, is_auxiliary
    is_monotonic = compute_monotonicity(values[:_MAX_MONOTONICITY_ROWS].T) >= MIN_MONOTONICITY
    is_axis = np.array([classify_heading(name) is LineType.AXIS for name in names])
    is_coordinate = is_axis | [bool(POSITION_NAME.fullmatch(name)) for name in names]
    # Beside many other columns, and not in an alphabet of names, x and y are not signals.
    is_wide = np.sum(~is_coordinate) >= MIN_SIGNAL_LENGTH and not {"a", "w"} & set(names)
    has_axis = bool(is_monotonic[0]) and row_count >= MIN_ORDERED_LENGTH
    is_uncertainty = find_uncertainty_columns(values, headings, has_axis)
    for index, (name, column) in enumerate(zip(names, values.T, strict=True)):
        if is_uncertainty[index]:
            is_auxiliary[index] = True
        elif classify_heading(name) is LineType.SAMPLES:
            is_auxiliary[index] = is_integral(column)
        elif is_coordinate[index] and (is_wide or (is_axis[index] and is_monotonic[index])):
            is_auxiliary[index] = True
        elif is_coordinate[index]:  # a complete grid, in any order
            counts = np.unique(column, return_counts=True)[1]
            is_auxiliary[index] = counts.min() == counts.max() > 1
    if (is_coordinate & ~is_auxiliary).any() and _is_incomplete_grid(values[:, is_coordinate]):
        is_auxiliary |= is_coordinate
    outer = [index for index in range(width) if min(index, width - 1 - index) < _MAX_EDGE_COLUMNS]
    if not all(is_grid := [_is_grid(values[:_MAX_GRID_ROWS, index]) for index in outer]):
        is_auxiliary[outer] |= is_grid
    if has_axis:
        if is_monotonic[::2].all() and not (is_monotonic[1::2].any() or width % 2):  # x, y, x, y
            is_auxiliary[::2] |= width > 2
        elif not is_monotonic.all():
            is_auxiliary[1:] |= (values[:, 1:] == values[:, :1]).all(axis=0)
    if is_auxiliary.any() and width <= MIN_SIGNAL_LENGTH:  # a coordinate that was not scanned
        is_auxiliary |= (values == values[0]).all(axis=0)
    is_auxiliary[-1] &= not is_auxiliary.all()
    return is_auxiliary, is_uncertainty & is_auxiliary


def _is_incomplete_grid(coordinates: Array) -> bool:
    """Return whether the rows are distinct points that cover most of a grid of two or more axes."""
    counts, row_count = [len(np.unique(column)) for column in coordinates.T], len(coordinates)
    return (
        row_count >= max(MIN_SIGNAL_LENGTH**2, MIN_GRID_COVERAGE * prod(counts), 2 * max(counts))
        and len(np.unique(coordinates, axis=0)) == row_count
    )


def _is_grid(column: Array) -> bool:
    """Return whether values repeat in sorted runs or in cycles, as a scan's coordinates do."""
    counts, length = np.unique(column, return_counts=True)[1], len(column)
    if not 1 < len(counts) <= length / 2 or counts.max() > _MAX_GRID_IMBALANCE * np.median(counts):
        return False
    entropy, steps = -np.sum(counts * np.log2(counts / length)) / length, np.diff(column)
    if (steps >= 0).all() or (steps <= 0).all():
        return bool(entropy * length >= _MIN_GRID_BITS)
    cycle = len(counts) * (np.argmax(steps != 0) + 1)
    return any(
        entropy * (length - lag) >= _MIN_GRID_BITS and (column[lag:] == column[:-lag]).all()
        for lag in (cycle, 2 * cycle)  # of a raster scan, and of a serpentine one
    )
