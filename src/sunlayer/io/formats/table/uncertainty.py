"""Recognize a table's uncertainty columns, and pair them with its data columns."""

import re
from collections.abc import Sequence

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.formats.table.label_detection import AXIS_NAME, normalize_heading

UNIT_SUFFIX = r"( ?[(\[/].*)?"
_NAME = re.compile(
    r"((?P<stem>.* |flux|y)?(err(or)?s?\d*|sigma|std ?(dev)?|sd|unc(ertainty)?|i(nv)?var|variance"
    r"|(?<= )var)|d(?P<differential>[yi]))" + UNIT_SUFFIX
)
_PREFIX = re.compile(r"(?:e|err|error|sigma) (.+)")
_RELATIVE = re.compile(r"%|\b(rel(ative)?|frac(tional)?|percent)\b")
_INVERSE_VARIANCE = re.compile(r"(i|inv ?|inverse )var(iance)?" + UNIT_SUFFIX + "$")
_VARIANCE = re.compile(r"var(iance)?" + UNIT_SUFFIX + "$")
_MEAN, _DISPERSION = re.compile(r"\b(mean|average|avg)\b"), re.compile(r"\b(sd|std(?! ?err))")
# Tuned: an unnamed uncertainty column matches the median step of its signal within this factor.
_MAX_UNCERTAINTY_RATIO = 2


def find_uncertainty_columns(values: Array, headings: Sequence[str], has_axis: bool) -> Array:
    """Return which columns of finite `values` are uncertainties. `has_axis` describes the first."""
    names = list(map(normalize_heading, headings))
    if has_axis and len(names) == 3 and not any(names) and values[:, 2].min() > 0:  # x, y, error
        ratio = np.median(np.abs(np.diff(values[:, 1])) / values[1:, 2])
        return np.array([False, False, 1 / _MAX_UNCERTAINTY_RATIO < ratio < _MAX_UNCERTAINTY_RATIO])
    known = set(names)
    return np.array(
        [
            _parse_subject(name, known) is not None and column.min() >= 0
            for name, column in zip(names, values.T, strict=True)
        ]
    )


def read_uncertainty(
    values: Array, headings: Sequence[str], data_columns: Sequence[int], is_uncertainty: Array
) -> Array | None:
    """Return a positive, finite standard deviation for each cell of `data_columns`, or None.

    A data column's uncertainty column is the only one that names it. One that names no column
    belongs to the only data column, or else to the column on its left.
    """
    names = list(map(normalize_heading, headings))
    known, quantities = set(names), [_split_unit(name)[0] for name in names]
    partners: dict[int, list[int]] = {column: [] for column in data_columns}
    for index in np.flatnonzero(is_uncertainty).tolist():
        subject = _split_unit(_parse_subject(names[index], known) or "")[0]
        owners = [i for i, quantity in enumerate(quantities) if subject and quantity == subject]
        if not owners and AXIS_NAME.fullmatch(subject):
            continue
        if len(owners) != 1:
            owners = [data_columns[0] if len(data_columns) == 1 else index - 1]
        if index not in partners:
            partners.get(owners[0], []).append(index)
    columns = []
    for column, indices in partners.items():
        if len(indices) != 1:
            return None
        sigma = _convert_to_std(values[:, indices[0]], names[indices[0]], names[column])
        if sigma is None:
            return None
        columns.append(sigma)
    return np.stack(columns, axis=1)


def _parse_subject(name: str, names: set[str]) -> str | None:
    """Return the quantity whose uncertainty `name` denotes: "" if unstated, or else None."""
    if (match := _PREFIX.fullmatch(name)) and match[1] in names:
        return match[1]
    if match := _NAME.fullmatch(name):
        return (match["stem"] or match["differential"] or "").strip()
    return None


def _split_unit(name: str) -> tuple[str, str]:
    quantity, *unit = re.split(r"[(\[/]", name, maxsplit=1)
    return quantity.strip(), "".join(unit).strip(" )]")


def _convert_to_std(column: Array, name: str, data_name: str) -> Array | None:
    """Return None unless the column describes absolute errors in the units of the data.

    A zero becomes the column's minimum, and a missing or infinite value its maximum.
    """
    exponent = -0.5 if _INVERSE_VARIANCE.search(name) else 0.5 if _VARIANCE.search(name) else 1
    unit, data_unit = _split_unit(name)[1], _split_unit(data_name)[1]
    is_relative = _RELATIVE.search(name) and not _RELATIVE.search(data_name)
    has_other_unit = exponent == 1 and unit and data_unit and unit != data_unit
    # The standard deviation of replicates is not the standard error of their mean.
    if is_relative or has_other_unit or (_MEAN.search(data_name) and _DISPERSION.search(name)):
        return None
    with np.errstate(divide="ignore"):
        sigma = column.astype(float) ** exponent
    if not (valid := sigma[np.isfinite(sigma) & (sigma > 0)]).size:
        return None
    return np.nan_to_num(sigma, nan=valid.max()).clip(valid.min(), valid.max())
