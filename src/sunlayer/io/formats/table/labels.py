"""Classify the rows and columns of a numeric region, and infer the sample axis."""

from dataclasses import dataclass, field

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import parse_numbers
from sunlayer.io.formats.table.columns import find_auxiliary_columns
from sunlayer.io.formats.table.label_detection import (
    LineType,
    classify_heading,
    classify_line,
    is_integral,
    is_ordered,
)
from sunlayer.io.formats.table.records import Table
from sunlayer.io.formats.table.region import MAX_HEADING_ROWS, MAX_LABELS, DataRegion
from sunlayer.io.geometry import Coordinate

# Tuned: in a narrower table, a last column of integers may be a signal.
_MIN_WIDTH = 8
# Tuned: larger integers are more likely to be counts than class labels.
_MAX_CLASS_LABEL = 100
# Tuned: numbered columns that outnumber the rows by this factor are not samples.
_MIN_ASPECT_RATIO = 10
# Limit: the number of rows that are compared.
_MAX_ROWS = 10_000
_Lines = dict[LineType, Coordinate]  # the first row or column of each type


@dataclass(frozen=True)
class LabelFinder:
    """Classifies the lines of `values`, the block of `region`, whose records are among `rows`."""

    table: Table
    rows: Array
    region: DataRegion
    values: Array
    notes: list[str] = field(default_factory=list)

    def count_header_rows(self) -> int:
        """Return how many of the block's first rows are labels."""
        region, start = self.region, 0  # a corner of numbers would hide the order of a header
        body = self.values[min(2, len(self.values) // 4) :]
        while (
            start < _count_candidates(body.T) and classify_line(self.values[1:, start:].T).is_label
        ):
            start += 1
        values = self.values[:, start:]
        limit = min(MAX_LABELS, len(values) - 1, len(region.head) - region.top - 1)
        for count in range(limit):
            index, numbers = region.top + count, values[count]
            line_type = classify_line(values[count:]) if len(numbers) > 2 else LineType.DATA
            if (numbers == numbers[0]).all():
                line_type = LineType.DATA  # a blank sample, or the start of normalised curves
            elif line_type is LineType.SAMPLES:
                line_type = LineType.AMBIGUOUS
            first_cell, below = region.head[index][0], region.head[index + 1][0]
            has_heading = classify_heading(self.get_headings(index)[0])
            if region.columns[0] and not (count or line_type.is_label or has_heading):
                is_named = classify_heading(first_cell) and not classify_heading(below)
                if is_named and is_integral(numbers):
                    line_type = LineType.LABELS
                elif below.strip() and not first_cell.strip():
                    line_type = LineType.AMBIGUOUS
            position = self.table.describe_row(self.rows[index])
            if not self._is_label(line_type, position, numbers, "--header-rows", index):
                return count
        return limit

    def get_headings(self, top: int) -> list[str]:
        """Return each column's heading, from the rows above `top` or else from a comment."""
        width = self.region.columns[-1] + 1
        above = [
            row[:width]
            for row in self.region.head[max(top - MAX_HEADING_ROWS, 0) : top]
            if len(row) >= width
        ]
        previous = self.table.get_record(self.rows[top] - 1) if self.rows[top] else ""
        if not above and previous.startswith(("#", "%")):
            for split in (self.table.dialect.split, str.split):
                cells = list(filter(str.strip, split(previous.lstrip("#% "))))
                above = [cells[:width]] if len(cells) == len(self.region.head[top]) else above
        columns = zip(*above or [[""] * width], strict=True)
        return [next(filter(classify_heading, c), c[0] or c[-1]).strip() for c in columns]

    def find_data_columns(self, top: int, id_columns: int | None) -> tuple[Array, Array]:
        """Return the indices in `region` of the data columns, and a mask of the uncertainties.

        The rows above `top` are ignored.
        """
        all_headings, values = self.get_headings(top), self.values[top - self.region.top :]
        headings = [all_headings[column] for column in self.region.columns]
        if id_columns == 0:
            return np.arange(len(headings)), np.zeros(len(headings), bool)
        is_auxiliary, is_uncertainty = find_auxiliary_columns(values, headings)
        positions = np.flatnonzero(~is_auxiliary)
        lines, start = values[:_MAX_ROWS].T[positions], 0
        while id_columns is None and start < _count_candidates(lines):
            line_type = classify_line(lines[start:], headings[positions[start]])
            if line_type is LineType.DATA and not start and _differs_from_next_line(lines):
                line_type = LineType.ATYPICAL_DATA
            index = self.region.columns[positions[start]]
            if not self._is_label(
                line_type, f"column {index + 1}", lines[start], "--id-columns", index
            ):
                break
            start += 1
        heading, lines = headings[positions[-1]], lines[start:][::-1]
        last = classify_line(lines, heading) if _count_candidates(lines) else LineType.DATA
        may_be_class = classify_heading(heading) or len(lines) > _MIN_WIDTH
        is_label = last in (LineType.AXIS, LineType.INDEX) or (
            last is LineType.SAMPLES and may_be_class
        )
        return positions[start : -1 if is_label else None], is_uncertainty

    def find_orientation(
        self, data: Array, top: int, columns: list[int]
    ) -> tuple[str | None, dict[int, Coordinate]]:
        """Return the axes of `data` if its labels show them, and the signals' coordinate."""
        header_lines = self._classify_header_rows(data, top, columns)
        label_lines = self._classify_label_columns(data, top, columns)
        is_wide = data.shape[1] > _MIN_ASPECT_RATIO * len(data)
        if 1 in data.shape:
            axes = "SX" if len(data) == 1 else "XS"
        elif LineType.AXIS in header_lines and LineType.AXIS in label_lines:
            return None, {}
        elif LineType.AXIS in header_lines or LineType.AXIS in label_lines:
            axes = "SX" if LineType.AXIS in header_lines else "XS"
        elif LineType.SAMPLES in label_lines or (
            LineType.INDEX in header_lines and not label_lines and is_wide
        ):
            axes = "SX"
        else:
            return None, {}
        axis, coordinate = (
            axes.index("X") - 2,
            (header_lines if axes == "SX" else label_lines).get(LineType.AXIS),
        )
        is_complete = coordinate is not None and len(coordinate.values) == data.shape[axis]
        return axes, {axis: coordinate} if coordinate and is_complete else {}

    def _classify_header_rows(self, data: Array, top: int, columns: list[int]) -> _Lines:
        lines, decimal = _Lines(), self.table.dialect.decimal
        for row in self.region.head[max(top - MAX_LABELS, 0) : top]:
            values = parse_numbers((row[i] for i in columns if i < len(row)), decimal)
            if len(values) == len(columns):
                line_type = classify_line(np.vstack([values, data[:MAX_LABELS]]))
                lines.setdefault(line_type, Coordinate("x", "", values))
        return lines

    def _classify_label_columns(self, data: Array, top: int, columns: list[int]) -> _Lines:
        lines, headings, head = (
            _Lines(),
            self.get_headings(top),
            self.region.head[top:][: len(data)],
        )
        for index in (*range(max(columns[0] - MAX_LABELS, 0), columns[0]), columns[-1] + 1):
            if index in self.region.columns:
                values = self.values[top - self.region.top :, self.region.columns.index(index)]
            else:
                cells = (row[index] for row in head if index < len(row))
                values = parse_numbers(cells, self.table.dialect.decimal)
            if len(values) >= len(head):
                name, peers = "".join(headings[index : index + 1]), data[: len(values), :MAX_LABELS]
                line_type = classify_line(np.vstack([values, peers.T]), name)
                if classify_heading(name) is LineType.SAMPLES:
                    line_type = LineType.SAMPLES
                lines.setdefault(line_type, Coordinate(name or "x", "", values))
        return lines

    def _is_label(
        self, line_type: LineType, position: str, values: Array, option: str, index: int
    ) -> bool:
        preview = ", ".join(f"{value:g}" for value in values[:3])
        preview += ", ..." if len(values) > 3 else ""
        subject = f"{position} of {self.table} ({preview})"
        if line_type is LineType.AMBIGUOUS:
            raise InputError(
                f"Cannot determine whether {subject} holds labels or data. Pass {option} "
                f"{index + 1} for labels, or {option} {index} for data."
            )
        if line_type is LineType.ATYPICAL_DATA:
            self.notes.append(
                f"Although atypical, {subject} was read as data. If it holds labels, pass "
                f"{option} {index + 1}."
            )
        return line_type.is_label


def _count_candidates(lines: Array) -> int:
    """Return how many of the first `lines` are integral or ordered, and so may be labels."""
    limit = min(len(lines) - 1, MAX_LABELS)
    for count, line in enumerate(lines[:limit, :_MAX_ROWS]):
        if not (is_integral(line[1:]) or is_ordered(line) or is_ordered(line[1:])):
            return count
    return limit


def _differs_from_next_line(lines: Array) -> bool:
    """Detect class labels where integrality is no evidence: all 0, or next to integer data."""
    if (
        len(lines) < _MIN_WIDTH
        or not is_integral(lines[0])
        or np.abs(lines[0]).max() > _MAX_CLASS_LABEL
    ):
        return False
    return bool(any(abs(f(lines[0]) - f(lines[1])) > f(lines[1:3]) / 2 for f in (np.mean, np.std)))
