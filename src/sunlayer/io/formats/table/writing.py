"""Write a table: the input's records with the data cells replaced, or new records."""

import re
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.format import Writer
from sunlayer.io.formats.table import workbook_writing
from sunlayer.io.formats.table.cells import escape_formula, is_missing, parse_number, quote, unquote
from sunlayer.io.formats.table.dialect import Dialect
from sunlayer.io.formats.table.reading import TableMetadata
from sunlayer.io.formats.table.records import ENCODING_ERRORS, Table
from sunlayer.io.output import Output

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at any of these
_MAY_BE_FORMULA = re.compile(r"""["'\s]*[=+\-@]""")


def _get_metadata(output: Output) -> TableMetadata:
    """Return the input's records, or else records that hold only the coordinates."""
    output.check_real()
    if isinstance(output.source.header, TableMetadata):
        return output.source.header
    if len(output.layout.shape) > 2:
        raise output.build_shape_error("a table holds one or two axes")
    row_count, width = (*output.layout.shape, 1)[:2]
    output.report_shape_change((row_count, width))
    row_coordinate, column_coordinate = (*output.list_coordinates(), None)[:2]
    if not (row_coordinate or column_coordinate):
        output.report_omitted_labels()
    records = list(map(str, row_coordinate.values.tolist())) if row_coordinate else [""] * row_count
    if column_coordinate:
        records.insert(
            0,
            ("\t" if row_coordinate else "")
            + "\t".join(map(str, column_coordinate.values.tolist())),
        )
    elif row_coordinate and width == 1:
        names = (
            f"{row_coordinate.name} ({row_coordinate.unit})"
            if row_coordinate.unit
            else row_coordinate.name,
            output.source.name or "y",
        )
        records.insert(0, "\t".join(map(quote, names)))
    table = Table.from_records(output.source.path, records)
    columns = list(range(1, width + 1) if row_coordinate else range(width))
    return TableMetadata(table, np.arange(len(records))[-row_count:], columns, {})


def _iterate_rows(metadata: TableMetadata, data: Array) -> workbook_writing.Rows:
    """Yield each record's index, text, cells with their quotes, and new values if it holds data."""
    table, width, layout = metadata.table, metadata.columns[-1] + 1, metadata.long_layout
    values = iter(layout.to_columns(data) if layout else data.reshape(len(metadata.rows), -1))
    is_data = np.zeros(len(table.offsets) - 1, bool)
    is_data[metadata.rows] = True
    last = len(is_data) - 1
    while not is_data[last] and not table.get_record(last).strip("\t ,;|"):
        last -= 1
    for index, record in zip(range(last + 1), table.iterate_records(), strict=False):
        cells = table.dialect.split(record)
        if is_data[index]:
            yield index, record, cells + [""] * (width - len(cells)), next(values)
        elif record.strip("\t ,;|") or not metadata.rows[0] < index < metadata.rows[-1]:
            cells[:0] = [""] * (len(metadata.headers.get(index, cells)) - len(cells))
            is_header = index in metadata.headers and len(cells) >= width
            is_title = table.dialect.delimiter == " " and not is_header and record
            yield index, record, [quote(record)] if is_title else cells, None


def plan_text(output: Output) -> Writer:
    """Return the writer of a text table."""
    metadata = _get_metadata(output)
    source_dialect, columns = metadata.table.dialect, metadata.columns
    has_records = metadata is output.source.header
    is_text = has_records and metadata.table.sheet is None
    dialect = _select_dialect(output, source_dialect if is_text else None)
    keeps_dialect = is_text and dialect == source_dialect
    labels_within = sorted({*range(columns[-1])} - {*columns})

    def format_label(cell: str) -> str:
        if keeps_dialect and not _MAY_BE_FORMULA.match(cell):
            return cell
        if parse_number(text := unquote(cell), source_dialect.decimal) is not None:
            text = text.replace(source_dialect.decimal, dialect.decimal)
            return cell if keeps_dialect else quote(text) if dialect.delimiter in text else text
        if (escaped := escape_formula(text)) != text:
            output.notes.add("Labels that a spreadsheet would evaluate start with an apostrophe.")
        has_spaces = dialect.delimiter == " " and len(text.split()) != 1
        needs_quotes = has_spaces or dialect.delimiter in text or _NEEDS_QUOTES.search(text)
        return (
            quote(escaped) if needs_quotes or (keeps_dialect and cell.startswith('"')) else escaped
        )

    def format_record(record: str, cells: list[str], values: Array | None) -> str:
        if values is None:
            labels = list(map(format_label, cells))
            return record if keeps_dialect and labels == cells else dialect.delimiter.join(labels)
        numbers = list(map(str, values.tolist() if values.itemsize == 8 else values))
        if dialect.decimal == ",":
            mark = '"' if dialect.delimiter == "," else ""
            numbers = [mark + number.replace(".", ",") + mark for number in numbers]
        for index in np.flatnonzero(np.isnan(values)):
            text = unquote(cell := cells[columns[index]])
            # A new record has empty cells, and a run of spaces cannot delimit one.
            is_copyable = has_records and (text.strip() or dialect.delimiter != " ")
            is_copied = is_copyable and is_missing(text)
            numbers[index] = (cell if keeps_dialect else text or cell) if is_copied else "NaN"
        for column in chain(labels_within, range(columns[-1] + 1, len(cells))):
            cells[column] = format_label(cells[column])
        for column, number in zip(columns, numbers, strict=True):
            cells[column] = number
        return dialect.delimiter.join(cells)

    def write(path: Path, data: Array) -> None:
        with path.open(
            "w", encoding=dialect.encoding, errors=ENCODING_ERRORS, newline=dialect.newline
        ) as file:
            file.write(dialect.bom)
            file.writelines(format_record(*row[1:]) + "\n" for row in _iterate_rows(metadata, data))

    return write


def plan_workbook(output: Output) -> Writer:
    """Return the writer of a workbook: a copy of the input's, or a new one."""
    metadata = _get_metadata(output)
    write = workbook_writing.plan(output, metadata)
    return lambda path, data: write(path, _iterate_rows(metadata, data))


def _select_dialect(output: Output, source: Dialect | None) -> Dialect:
    """Keep the input's dialect unless the output's extension implies another."""
    suffix = output.path.suffix.lower()
    allowed = {".csv": ",;", ".tsv": "\t", ".tab": "\t"}.get(suffix, "\t,;| ")
    if source is None:
        return Dialect(allowed[0])
    if suffix == output.source.path.suffix.lower() or source.delimiter in allowed:
        return source
    return replace(source, delimiter=allowed[0], decimal=".", encoding="utf-8")
