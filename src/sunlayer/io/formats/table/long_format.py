"""Tables in long format, which have one row for each element of a spectrum or a map."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.formats.table.columns import MIN_GRID_COVERAGE, MIN_SIGNAL_LENGTH, POSITION_NAME
from sunlayer.io.formats.table.label_detection import AXIS_NAME, normalize_heading
from sunlayer.io.geometry import Coordinate

# Tuned: without a spectral key, a table with more data columns than this is in wide format.
MAX_DATA_COLUMNS = 2


@dataclass(frozen=True, eq=False)
class LongLayout:
    """How the rows of a table form an array."""

    indices: Array  # the flat index of each row's element, in C order
    element_count: int  # for each data column; more than the rows if some are absent
    shape: tuple[int, ...]  # with a leading axis for the data columns, if there are several
    axes: str | None
    coordinates: dict[int, Coordinate]

    def to_array(self, values: Array, fill_value: float = np.nan) -> Array:
        """Return the array for the data columns' values, with `fill_value` for absent rows."""
        array = np.empty((values.shape[1], self.element_count), values.dtype)
        if len(self.indices) < self.element_count:
            array = np.full(array.shape, fill_value, np.result_type(values, np.float32))
        array[:, self.indices] = values.T
        return array.reshape(self.shape)

    def to_columns(self, array: Array) -> Array:
        """Invert `to_array`."""
        return array.reshape(-1, self.element_count).T[self.indices]


def find_long_layout(
    labels: Array, headings: Sequence[str], data_width: int, text_keys: Iterable[Sequence[str]]
) -> LongLayout | None:
    """Return the layout if the numeric `labels` columns index signals, row by row.

    The signals have one length, or else share a named coordinate, and then rows may be absent.
    `text_keys` yields the columns of text, which may identify the signals too.
    """
    import pandas as pd

    names, row_count = list(map(normalize_heading, headings)), len(labels)
    counts = [row_count if (np.diff(c) > 0).all() else len(pd.unique(c)) for c in labels.T]
    keys = [index for index, count in enumerate(counts) if 1 < count <= row_count / 2]
    spatial = [index for index in keys if POSITION_NAME.fullmatch(names[index])]
    spectral = [i for i, name in enumerate(names) if AXIS_NAME.fullmatch(name) and i not in spatial]
    if not keys or (data_width > MAX_DATA_COLUMNS and not set(spectral) & set(keys)):
        return None
    is_image = not spectral and len(keys) == len(spatial) == 2
    # The y axis comes first. Without headings, that is the second column by convention.
    keys.sort(key=lambda index: (not re.search(r"\b(y|row|lat)", names[index]), -index))
    inner = keys[-1] if is_image else max(spectral or keys, key=counts.__getitem__)
    # A pixel number beside each wavenumber is a function of it, and identifies no signal.
    pair_counts = {i: len(pd.unique(labels[:, i] + 1j * labels[:, inner])) for i in keys}
    has_named_key = inner in keys and (is_image or bool(spectral))
    keys = [i for i in keys if pair_counts[i] > counts[inner] or counts[inner] == row_count]
    frame = pd.DataFrame(labels[:, keys])
    for index, column in enumerate(text_keys):
        if len(set(column)) * MIN_SIGNAL_LENGTH <= row_count:
            frame[f"text {index}"] = column
    frame["repeat"] = frame.assign(inner=labels[:, inner]).groupby([*frame, "inner"]).cumcount()
    signals = frame.groupby(list(frame)).ngroup().to_numpy()
    lengths = np.bincount(signals).tolist()
    length = counts[inner]
    is_dense = row_count > MIN_GRID_COVERAGE * len(lengths) * length
    if has_named_key and is_dense and not frame["repeat"].any():
        indices = signals * length + np.unique(labels[:, inner], return_inverse=True)[1]
    elif min(lengths) == max(lengths):
        length, indices = lengths[0], np.argsort(np.lexsort((labels[:, inner], signals)))
    else:
        return None
    if length < MIN_SIGNAL_LENGTH or len(lengths) == 1:
        return None
    shape = [counts[index] for index in keys]
    axes: str | None = "YX" if is_image else "YXC"
    if len(keys) != (1 if is_image else 2) or prod(shape) != len(lengths):  # no complete grid
        keys, shape, axes = [], [len(lengths)], "SX" if spectral else None
    shape.append(length)
    coordinates = {
        axis: Coordinate(headings[index].strip(" #"), "", np.unique(labels[:, index]))
        for axis, index in enumerate([*keys, inner], -len(keys) - 1)
        if counts[index] == shape[axis]
    }
    if data_width > 1:
        shape, axes = [data_width, *shape], axes and "S" + axes
    return LongLayout(indices, len(lengths) * length, tuple(shape), axes, coordinates)
