"""Locate the numeric region of a table from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, takewhile, zip_longest

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import CellType, classify_cell, parse_numbers
from sunlayer.io.formats.table.label_detection import (
    MIN_ORDERED_LENGTH,
    classify_heading,
    is_integral,
    is_ordered,
)
from sunlayer.io.formats.table.records import Table

# Limit: the numeric rows, or columns at one edge, that are classified as labels without an option.
MAX_LABELS = 8

_NUMERIC = (CellType.NUMBER, CellType.MALFORMED_NUMBER)
# Tuned: the rows and cells that are inspected; trades tolerance of long preambles against time.
_MAX_HEAD_ROWS, _MAX_HEAD_CELLS, _MIN_HEAD_ROWS = 2000, 8000, 8
# Tuned: the rows above the data that are searched for headings, and the id columns that a header
# may lack. Higher values would match more titles by accident.
MAX_HEADING_ROWS, _MAX_MISSING_HEADER_CELLS = 3, 3
# Limit: the characters of a cell that an error message quotes.
MAX_PREVIEW_LENGTH = 40
# Limit: the evenly spaced rows that classify a column which has few numbers in the first rows.
_MAX_SAMPLED_ROWS = 200
_Types = list[CellType]


@dataclass(frozen=True)
class DataRegion:
    """A block of numbers, whose first rows and outer columns may still be classified as labels."""

    head: list[list[str]]  # the cells of the first rows that are neither blank nor comments
    top: int  # the number of those rows that lie above the block
    columns: list[int]
    is_open_ended: bool  # whether no column of labels follows the block


def find_data_region(
    table: Table, rows: Array, header_rows: int | None, id_columns: int | None
) -> DataRegion:
    """Locate the numbers in the first of `rows`, which are indices of records."""
    head, cell_count, decimal = list[list[str]](), 0, table.dialect.decimal
    for count, index in enumerate(
        rows[: _MAX_HEAD_ROWS + (header_rows or 0)], 1 - (header_rows or 0)
    ):
        head.append(table.get_cells(index))
        if (
            cell_count := cell_count + len(head[-1])
        ) >= _MAX_HEAD_CELLS and count >= _MIN_HEAD_ROWS:
            break
    types = [[classify_cell(cell, decimal) for cell in row] for row in head]
    column_types = _classify_columns(types[header_rows:])
    if CellType.NUMBER not in column_types[id_columns:]:
        if header_rows or id_columns:
            cause = "no numbers past its labels. Check --header-rows and --id-columns"
        else:
            preview = (
                f": {table.describe_row(rows[len(head) - 1])} starts "
                f"{head[-1][0][:MAX_PREVIEW_LENGTH]!r}"
                if head
                else ""
            )
            cause = f"no table of numbers{preview}. Export it with one number in each cell"
        raise InputError(f"{table} holds {cause}.")
    columns = _select_columns(column_types, id_columns)
    left, right = columns[0], columns[-1] + 1
    if (top := header_rows) is None:
        _pad_short_header(head, types, right, decimal)
        padded = [row + [CellType.BLANK] * (right - len(row)) for row in types]
        top = _find_first_row(head, padded, columns, decimal)
    columns = _add_sparse_columns(table, rows[top:], head[:top], column_types, columns, id_columns)
    left, right = columns[0], columns[-1] + 1
    is_open_ended = column_types[right : right + 1] != [CellType.TEXT]
    spans = (
        _find_axis_span(row, left, right, decimal)
        for row in head[max(top - MAX_HEADING_ROWS, 0) : top]
    )
    if span := next(filter(None, spans), None):
        columns = [i for i in columns if i < span[1] and (i >= span[0] or id_columns is not None)]
        is_open_ended &= span[1] >= right
    return DataRegion(head, top, columns, is_open_ended)


def _classify_columns(types: list[_Types]) -> _Types:
    """Return each column's majority type, among the rows that are about as numeric as the body."""
    counts = [sum(map(row.count, _NUMERIC)) for row in types]
    modal_count = max(Counter(counts).items(), key=lambda item: item[0] * item[1], default=(0, 0))[
        0
    ]
    body = [row for row, count in zip(types, counts, strict=True) if 2 * count > modal_count]
    columns = []
    for column in zip_longest(*body, fillvalue=CellType.BLANK):
        numbers, texts = sum(map(column.count, _NUMERIC)), column.count(CellType.TEXT)
        if texts > numbers:
            columns.append(CellType.TEXT)
        elif numbers and (2 * (numbers + texts) >= len(column) or CellType.MISSING in column):
            columns.append(CellType.NUMBER)
        else:
            columns.append(CellType.MISSING if numbers else CellType.BLANK)
    return columns


def _select_columns(types: _Types, id_columns: int | None) -> list[int]:
    """Return the numeric columns, less a few that a text column separates from the rest."""
    numeric = [i for i in range(id_columns or 0, len(types)) if types[i] is CellType.NUMBER]
    text_counts = np.cumsum([column is CellType.TEXT for column in types])
    run = max((list(group) for _, group in groupby(numeric, text_counts.__getitem__)), key=len)
    if len(run) < MAX_LABELS or len(numeric) - len(run) > min(MAX_LABELS, len(run) / 2):
        run = numeric
    left = run[0] if id_columns is None else id_columns
    while id_columns is None and left and types[left - 1] is CellType.MISSING:
        left -= 1
    return [i for i in range(left, run[-1] + 1) if types[i] in (CellType.NUMBER, CellType.MISSING)]


def _add_sparse_columns(
    table: Table,
    rows: Array,
    headers: list[list[str]],
    types: _Types,
    columns: list[int],
    id_columns: int | None,
) -> list[int]:
    """Return `columns` with the columns of mostly missing values that lie among or next to them."""
    undecided = {i for i, kind in enumerate(types) if kind in (CellType.BLANK, CellType.MISSING)}
    if not (undecided := undecided - {*columns, *range(id_columns or 0)}) or not len(rows):
        return columns
    sample = [table.get_cells(index) for index in rows[:: len(rows) // _MAX_SAMPLED_ROWS + 1]]
    is_rectangular, is_wide = len(set(map(len, sample))) == 1, len(columns) >= MAX_LABELS

    def is_data(column: int) -> bool:
        if column not in undecided:
            return False
        cells = (row[column] for row in sample if column < len(row))
        kinds = {classify_cell(cell, table.dialect.decimal) for cell in cells}
        has_heading = bool(headers and "".join(headers[-1][column : column + 1]).strip())
        is_interior = columns[0] < column < columns[-1]
        if CellType.TEXT in kinds:
            return False
        if CellType.NUMBER in kinds:
            return has_heading or is_rectangular
        return is_wide and (CellType.MISSING in kinds or (has_heading and is_interior))

    before = takewhile(is_data, range(columns[0] - 1, -1, -1))
    after = takewhile(is_data, range(columns[-1] + 1, len(types)))
    return sorted([*columns, *before, *after, *filter(is_data, range(columns[0], columns[-1]))])


def _is_axis(values: Array) -> bool:
    return is_ordered(values) and (len(values) >= MAX_LABELS or is_integral(values))


def _pad_short_header(head: list[list[str]], types: list[_Types], right: int, decimal: str) -> None:
    """Insert empty cells before wavelengths that have none above the ids, as in R and LabSpec."""
    for row, row_types in zip(head, types, strict=True):
        if (missing_count := right - len(row)) <= 0:
            return
        if (
            missing_count <= _MAX_MISSING_HEADER_CELLS
            and set(row_types) == {CellType.NUMBER}
            and _is_axis(parse_numbers(row, decimal))
        ):
            row[:0], row_types[:0] = [""] * missing_count, [CellType.BLANK] * missing_count
            return


def _find_first_row(
    head: list[list[str]], types: list[_Types], columns: list[int], decimal: str
) -> int:
    """Return the first row of the block, which may be one with invalid cells."""
    left, right, width = columns[0], columns[-1] + 1, len(columns)
    region_types = [[row[column] for column in columns] for row in types]
    counts = [sum(map(row.count, _NUMERIC)) for row in region_types]
    top = counts.index(max(counts))
    has_units = top + 2 < len(head) and region_types[top + 1].count(CellType.TEXT) == width
    if has_units and is_ordered(parse_numbers(head[top][left:right], decimal)):  # wavelengths
        return next((row for row in range(top + 2, len(head)) if counts[row]), top)
    header = next(
        (i for i, row in enumerate(region_types) if row.count(CellType.TEXT) == width), top
    )
    while top:
        above, count, has_header = region_types[top - 1], counts[top - 1], header < top - 1
        if CellType.TEXT in above or (count > 2 and above[0] is CellType.BLANK):
            is_header = _is_header(head[top - 1 :], left, right, has_header, decimal)
            is_invalid_data = 2 * count >= width and not is_header
        elif CellType.TEXT in types[top - 1][:left]:  # an id and little else may be a title
            is_invalid_data = has_header or 2 * above.count(CellType.BLANK) < width
        else:
            is_invalid_data = any(cell.strip("- ") for cell in head[top - 1][left:right])
        if not is_invalid_data:
            break
        top -= 1
    return top


def _is_header(
    rows: list[list[str]], left: int, right: int, has_header: bool, decimal: str
) -> bool:
    """Return whether a row of numbers and a little text is a header, and not invalid data."""
    first_cell, *below = ("".join(row[left : left + 1]) for row in rows)
    if classify_heading(first_cell) or _find_axis_span(rows[0], left, right, decimal):
        return True
    if (
        has_header
        or classify_cell(first_cell, decimal) is not CellType.TEXT
        or re.search(r"\d", first_cell)
    ):
        return False
    values = parse_numbers(below, decimal)
    return len(values) >= MIN_ORDERED_LENGTH and is_ordered(values)


def _find_axis_span(row: list[str], left: int, right: int, decimal: str) -> tuple[int, int] | None:
    """Return the columns under a run of wavelengths, as in "octane, 900, 902, 904, batch"."""
    types = [classify_cell(cell, decimal) for cell in row]
    numeric = [i for i in range(left, len(types)) if types[i] is CellType.NUMBER]
    if not numeric or numeric[-1] - numeric[0] >= len(numeric) or len(types) < right:
        return None
    start, stop = numeric[0], numeric[-1] + 1
    if CellType.MISSING in types[left:right] or CellType.BLANK in types[stop:right] or stop > right:
        return None
    is_axis = _is_axis(parse_numbers(row[start:stop], decimal))
    return (start, stop) if is_axis and 2 * len(numeric) >= right - left else None
