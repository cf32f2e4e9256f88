"""Write a table as a new workbook, or into a copy of the one that it came from."""

import gc
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.formats.table.cells import is_missing, parse_number, unquote
from sunlayer.io.formats.table.reading import TableMetadata
from sunlayer.io.formats.table.workbook import MAX_CELLS, MAX_COLUMNS, MAX_LABEL_LENGTH, MAX_ROWS
from sunlayer.io.limits import translate_read_errors
from sunlayer.io.output import Output

Rows = Iterator[tuple[int, str, list[str], Array | None]]
"""Each record's index, text and cells, and its new values if it holds data."""

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_RANGE = re.compile(rb"<(?:\w+:)?(?:mergeCell|hyperlink)\s[^>]*?\bref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_ALTERNATIVE_FORMATS = ".csv or .npy"
# Cited: Excel's precision is 15 significant digits.
_EXCEL_DIGITS = 15


def plan(output: Output, metadata: TableMetadata) -> Callable[[Path, Rows], None]:
    """Return the writer of a table's rows, if a sheet can hold them."""
    if metadata.workbook:
        with translate_read_errors(output.source.path):
            _check_copy(output, metadata.workbook)
        return partial(_write_workbook_copy, output, metadata)
    table = metadata.table
    row_count, column_count = (
        len(table.offsets) - 1,
        max(metadata.columns[-1] + 1, len(table.get_cells(metadata.rows[0]))),
    )
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise output.build_format_error(
            f"a sheet holds {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells, "
            f"and this table is {row_count:,} x {column_count:,}",
            _ALTERNATIVE_FORMATS,
        )
    for index in np.flatnonzero(np.diff(table.offsets) > MAX_LABEL_LENGTH).tolist():
        if max(map(len, table.get_cells(index))) > MAX_LABEL_LENGTH:
            cause = (
                f"a label on {table.describe_row(index)} has over {MAX_LABEL_LENGTH:,} characters"
            )
            raise output.build_format_error(cause, _ALTERNATIVE_FORMATS)
    if any(map(_NOT_XML.search, table.iterate_records())):
        output.notes.add("In labels, control codes and bytes not in UTF-8 were replaced.")
    return partial(_write_new_workbook, output, metadata)


def _check_copy(output: Output, workbook: bytes) -> None:
    """Reject ranges that openpyxl would expand cell by cell, and note what it does not keep."""
    from openpyxl.utils import range_boundaries

    cell_count = 0
    with ZipFile(BytesIO(workbook)) as archive:
        for name in archive.namelist():
            if name.startswith(("xl/drawings/", "xl/pivot")):
                output.notes.add("Charts, drawings and pivot tables may be simplified or lost.")
            for match in _RANGE.findall(archive.read(name)):
                left, top, right, bottom = range_boundaries(match.decode())
                cell_count += (abs(right - left) + 1) * (abs(bottom - top) + 1)
    if cell_count > MAX_ROWS:
        raise output.build_format_error(
            f"its merged or linked ranges span {cell_count:,} cells", _ALTERNATIVE_FORMATS
        )


@contextmanager
def _close_on_write_error() -> Iterator[None]:
    """Close what openpyxl leaves open on a full disk, where each file would print a traceback."""
    try:
        yield
    except OSError as error:
        hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
        try:
            traceback.clear_frames(error.__traceback__)
            gc.collect()
        finally:
            sys.unraisablehook = hook
        raise


@_close_on_write_error()
def _write_new_workbook(output: Output, metadata: TableMetadata, path: Path, rows: Rows) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, decimal = Workbook(write_only=True), metadata.table.dialect.decimal
    sheet, has_records = book.create_sheet("Sheet1"), metadata is output.source.header
    for _, _, texts, values in rows:
        numbers = {} if values is None else dict(zip(metadata.columns, values, strict=True))
        cells = [WriteOnlyCell(sheet) for _ in texts]
        for column, (cell, text) in enumerate(zip(cells, texts, strict=True)):
            if column in numbers and not (has_records and _stays_missing(text, numbers[column])):
                _set_number(cell, numbers[column])
            else:
                _set_label(cell, unquote(text), decimal)
        sheet.append(cells)
    book.save(path)


@_close_on_write_error()
def _write_workbook_copy(output: Output, metadata: TableMetadata, path: Path, rows: Rows) -> None:
    from openpyxl import load_workbook

    with translate_read_errors(output.source.path), warnings.catch_warnings(action="ignore"):
        book = load_workbook(BytesIO(metadata.workbook), rich_text=True)
    sheet = book[metadata.table.sheet]
    for index, _, texts, values in rows:
        for column, value in () if values is None else zip(metadata.columns, values, strict=True):
            if not _stays_missing(texts[column], value):
                _set_number(sheet.cell(index + 1, column + 1), value)
        for column, text in enumerate(texts, 1):
            # openpyxl saves no results of formulas, and these labels must be readable.
            if text and (cell := sheet.cell(index + 1, column)).data_type == "f":
                _set_label(cell, unquote(text), ".")
                output.notes.add("Labels that were formulas were replaced by their values.")
    for other in book.worksheets:
        for cell in other._cells.values():  # iter_rows would create every cell between them
            if isinstance(cell.value, float):
                _set_number(cell, cell.value)
            elif cell.data_type == "f":
                output.notes.add("Formulas have no values until a spreadsheet opens the output.")
    book.save(path)


def _stays_missing(text: str, value: float) -> bool:
    return value != value and is_missing(unquote(text))


def _set_number(cell: Any, value: object) -> None:
    """Store all digits of a number, of which openpyxl would keep 16. NaN becomes #N/A."""
    cell.value, cell.data_type = (str(value), "n") if value == value else ("#N/A", "e")


def _set_label(cell: Any, label: str, decimal: str) -> None:
    """Store a label as a number if that keeps its spelling, and otherwise as a string."""
    value, text = parse_number(label, decimal), label.replace(decimal, ".")
    if value is not None and text in (repr(value), f"{value:.{_EXCEL_DIGITS}g}") and text != "-0":
        _set_number(cell, text)
    elif label:
        cell.value, cell.data_type = _NOT_XML.sub("\ufffd", label), "s"
