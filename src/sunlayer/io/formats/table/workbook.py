"""The rows of one sheet of a workbook."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import escape_formula, parse_numbers, quote
from sunlayer.io.formats.table.records import Table
from sunlayer.io.limits import build_corruption_error

# Cited: Excel's limits on rows, columns and the characters of a cell.
MAX_ROWS, MAX_COLUMNS, MAX_LABEL_LENGTH = 2**20, 2**14, 2**15 - 1

# Limit: the cells of a sheet and the uncompressed size of a workbook, which bound memory.
MAX_CELLS = 20_000_000
MAX_UNCOMPRESSED_BYTES = 2**30

_NEEDS_QUOTES = re.compile('["\t\r\n]')
# Limit: the compression ratio, above the unchecked size. Numeric sheets have 3 to 30.
_MAX_COMPRESSION_RATIO, _MAX_UNCHECKED_BYTES = 200, 2**24
# Tuned: in its first 200 rows, a data sheet has at least 8 numbers, and at least a tenth as many as
# the fullest sheet. Other sheets hold notes.
_PREVIEW_ROWS, _MIN_TABLE_NUMBERS, _MAX_COUNT_RATIO = 200, 8, 10


def read_sheet(path: Path, name: str | None) -> tuple[Table, tuple[str, ...]]:
    """Return the sheet of that name, or the one that holds a table, and a note on the choice."""
    from openpyxl import load_workbook

    _check_archive(path)
    with (
        warnings.catch_warnings(action="ignore"),  # about styles and extensions
        path.open("rb") as file,
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if name is not None and name not in sheets:
            names = ", ".join(map(repr, sheets))
            raise InputError(f"{path} has no sheet {name!r}. --dataset must be one of {names}.")
        title = name or _select_sheet(path, sheets)
        table = Table.from_records(path, map("\t".join, _iterate_rows(path, sheets[title])), title)
    note = f"The sheet {title!r} of {path} was read; --dataset chooses another."
    return table, (note,) if name is None and len(sheets) > 1 else ()


def check_formulas_computed(table: Table, rows: Array, columns: list[int], is_nan: Array) -> None:
    """Raise `InputError` if a cell that was read as NaN is a formula with no saved value."""
    from openpyxl import load_workbook

    missing = {(rows[row], columns[column]) for row, column in np.argwhere(is_nan)}
    for data_only in (False, True):  # the formulas among them, then those whose result has no type
        with (
            warnings.catch_warnings(action="ignore"),
            table.path.open("rb") as file,
            closing(load_workbook(file, read_only=True, data_only=data_only)) as book,
        ):
            book[table.sheet].reset_dimensions()
            missing &= {
                (row, column)
                for row, cells in enumerate(book[table.sheet].iter_rows())
                for column, cell in enumerate(cells)
                if cell.data_type == ("n" if data_only else "f")
            }
        if not missing:
            return
    cause = "the formula has no saved value. Open and save the workbook to compute it."
    raise table.build_cell_error(*min(missing), cause)


def _check_archive(path: Path) -> None:
    if not is_zipfile(path):
        raise InputError(
            f"{path} is not a valid .xlsx workbook: it is truncated, protected by a password, or "
            "of another format. Save it again as .xlsx or .csv."
        )
    with ZipFile(path) as archive:  # ZipFile never unpacks more than a member declares
        size = sum(member.file_size for member in archive.infolist())
    limit = min(
        MAX_UNCOMPRESSED_BYTES,
        max(_MAX_UNCHECKED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size),
    )
    if size > limit:
        raise InputError(
            f"{path} unpacks to {size:,} bytes, and the limit for a workbook of its size is "
            f"{limit:,}. Export the sheet as .csv."
        )


def _select_sheet(path: Path, sheets: dict[str, Any]) -> str:
    """Return the only visible sheet that holds a table of numbers."""
    names = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible"]
    if len(names) <= 1:
        return (names or list(sheets))[0]
    heads = {name: islice(_iterate_rows(path, sheets[name]), _PREVIEW_ROWS) for name in names}
    counts = {name: sum(len(parse_numbers(row, ".")) for row in heads[name]) for name in names}
    maximum = max(counts.values())
    threshold = min(maximum, max(_MIN_TABLE_NUMBERS, maximum / _MAX_COUNT_RATIO))
    tables = [name for name in names if counts[name] >= threshold]
    if len(tables) > 1 and maximum:
        raise InputError(
            f"{path} has numbers on several sheets: {', '.join(map(repr, tables))}. "
            "Choose one with --dataset."
        )
    return tables[0]


def _iterate_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    """Yield the cells of each row, as they would be in a text table."""
    sheet.reset_dimensions()  # the declared size may be wrong either way
    cell_count = 0
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values)
        if row_number > MAX_ROWS or len(values) > MAX_COLUMNS:
            raise build_corruption_error(
                path, f"the sheet {sheet.title!r} has cells outside Excel's grid"
            )
        if cell_count > MAX_CELLS:
            raise InputError(
                f"The sheet {sheet.title!r} of {path} spans more than {MAX_CELLS:,} cells, which "
                "is the limit. Export it as .csv."
            )
        texts = [
            escape_formula(v) if isinstance(v, str) else "" if v is None else str(v) for v in values
        ]
        yield [quote(text) if _NEEDS_QUOTES.search(text) else text for text in texts]
