"""Parse the block of numbers with pandas, and locate an invalid cell if that fails."""

import re
from contextlib import suppress
from io import BytesIO
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import (
    CellType,
    classify_cell,
    is_missing,
    parse_number,
    parse_numbers,
)
from sunlayer.io.formats.table.records import Table
from sunlayer.io.formats.table.region import MAX_LABELS, MAX_PREVIEW_LENGTH, DataRegion

# Limit: the number of trailing rows that are searched for a footer.
_MAX_FOOTER_ROWS = 512
_COMMON_MISSING_CELLS = ["", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]
_TOTAL_PATTERN = re.compile(r"\s*((grand )?totals?|sum|`{3,}|={3,}):?\s*", re.IGNORECASE)


def count_footer_rows(table: Table, rows: Array, region: DataRegion) -> int:
    """Return how many of the last `rows` are totals or remarks, and not data."""
    left, right, count = region.columns[0], region.columns[-1] + 1, 0
    for distance in range(1, min(len(rows), _MAX_FOOTER_ROWS)):
        cells = table.get_cells(index := rows[-distance])
        types = [classify_cell(cell, table.dialect.decimal) for cell in cells]
        non_blank_types = [cell_type for cell_type in types if cell_type is not CellType.BLANK]
        if any(map(_TOTAL_PATTERN.fullmatch, cells[: max(left, 1)])):
            count = distance
        elif types[left:right].count(CellType.NUMBER) >= len(region.columns):
            break
        elif non_blank_types[:1] == [CellType.TEXT]:
            is_separated = index > rows[-distance - 1] + 1  # by a blank line or a comment
            is_remark = CellType.NUMBER not in non_blank_types and (
                (right > 1 and not left) or " " in cells[0] or cells[0].startswith("[")
            )
            count = distance if is_remark or (is_separated and not left) else count
    return count


def _parse_with_pandas(
    table: Table, rows: Array, region: DataRegion, allows_missing: bool
) -> Array:
    """Parse like `parse_body`, but raise a `ValueError` that does not locate the invalid cell."""
    import pandas as pd

    delimiter, decimal, right = (
        table.dialect.delimiter,
        table.dialect.decimal,
        region.columns[-1] + 1,
    )
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    view = memoryview(table.content)
    parts: list[Any] = [view[table.offsets[run[0]] : table.offsets[run[-1] + 1]] for run in runs]
    options: dict[str, Any] = {"header": None, "dtype": float}
    if len(region.head[region.top]) > len(region.columns):
        # With `usecols`, pandas ignores the extra cells of a row, so one more column is read.
        parts.insert(0, delimiter.join(map(str, range(right + 1))).encode() + b"\n")
        types = dict.fromkeys(region.columns, float) | {right: object}
        options = {"usecols": list(types), "dtype": types, "index_col": False}
    content = b"".join(parts)
    parsed = pd.read_csv(
        BytesIO(content if content.isascii() else content.replace("\u2212".encode(), b"-")),
        sep=r"\s+" if delimiter == " " else delimiter,
        decimal=decimal,
        na_filter=allows_missing,
        na_values=_COMMON_MISSING_CELLS,
        keep_default_na=False,
        skipinitialspace=b'"' in content,
        encoding="latin-1",
        **options,
    )
    extra_cells = set(parsed.pop(str(right)).dropna()) if "usecols" in options else ()
    values = parsed.to_numpy()
    has_extra_cells = region.is_open_ended and len(parse_numbers(extra_cells, decimal))
    if (
        has_extra_cells
        or values.shape != (len(rows), len(region.columns))
        or np.isinf(values).any()
        or any(_is_truncated(table, index, right) for index in rows[np.isnan(values[:, -1])])
    ):
        raise ValueError("The rows are not a block of finite or missing numbers.")
    return values


def _is_truncated(table: Table, index: int, width: int) -> bool:
    """Return whether a line of text has under `width` cells. A sheet omits trailing empty cells."""
    return table.sheet is None and len(table.get_cells(index)) < width


def parse_body(table: Table, rows: Array, region: DataRegion) -> Array:
    """Return the values in `region.columns` of the records `rows`, with NaN for missing cells."""
    for allows_missing in (False, True):  # the first is faster
        with suppress(ValueError):
            return _parse_with_pandas(table, rows, region, allows_missing)
    right = region.columns[-1] + 1
    values = np.empty((len(rows), len(region.columns)))
    for position, index in enumerate(rows):
        cells = table.get_cells(index)
        numbers = [parse_number(cell, table.dialect.decimal) for cell in cells[: right + 1]]
        numbers += [None] * (right + 1 - len(numbers))
        for column in (i for i in region.columns if numbers[i] is None):
            if not (is_missing(cells[column]) if column < len(cells) else table.sheet is not None):
                raise _build_cell_error(table, index, column, region, position)
        if region.is_open_ended and numbers[right] is not None:
            cause = "is beyond the last column of the other rows. All rows must have equal length."
            raise table.build_cell_error(index, right, f"{cells[right]!r} {cause}")
        values[position] = [numbers[column] for column in region.columns]  # None becomes NaN
    return values


def _build_cell_error(
    table: Table, index: int, column: int, region: DataRegion, position: int
) -> InputError:
    cells, decimal = table.get_cells(index), table.dialect.decimal
    cell = "".join(cells[column : column + 1]).strip()
    cell_type = classify_cell(cell, decimal)
    if cell_type is CellType.MALFORMED_NUMBER:
        cause = f"is not a plain number. Write numbers like -1234{decimal}5, with no separators."
        return table.build_cell_error(index, column, f"{cell!r} {cause}")
    if column >= len(cells):
        cause = "the line has too few cells. Complete it, or export a truncated file again."
    else:
        cause = (
            f"{cell[:MAX_PREVIEW_LENGTH]!r} is not a finite number. Correct it, or leave it empty."
        )
    if position < MAX_LABELS:
        cause += f" If the row is a header, give --header-rows {region.top + position + 1}."
    if column in region.columns[:-1][:MAX_LABELS]:
        cause += f" If the column holds labels, give --id-columns {column + 1}."
    return table.build_cell_error(index, column, cause)
