"""Divide a table into its data and everything else."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.body import count_footer_rows, parse_body
from sunlayer.io.formats.table.cells import parse_number, parse_numbers
from sunlayer.io.formats.table.label_detection import impute_missing
from sunlayer.io.formats.table.labels import LabelFinder
from sunlayer.io.formats.table.long_format import MAX_DATA_COLUMNS, LongLayout, find_long_layout
from sunlayer.io.formats.table.records import Table, read_table
from sunlayer.io.formats.table.region import DataRegion, find_data_region
from sunlayer.io.formats.table.uncertainty import read_uncertainty
from sunlayer.io.formats.table.workbook import check_formulas_computed, read_sheet
from sunlayer.io.geometry import Geometry
from sunlayer.io.limits import translate_read_errors
from sunlayer.io.source import ReadOptions, Source

# Limit: the number of label columns that a note lists.
_MAX_LISTED_COLUMNS = 12


@dataclass(frozen=True, eq=False)
class TableMetadata:
    """The `Source.header` of a table: its records, and which of their cells are data."""

    table: Table
    rows: Array
    columns: list[int]
    headers: dict[int, list[str]]  # the cells of header records, aligned with the columns
    long_layout: LongLayout | None = None
    workbook: bytes = b""  # the whole file

    def strip_values(self) -> Self:
        """Return the header for a map: the records, without the workbook's other sheets."""
        return replace(self, workbook=b"")


def decode_text(path: Path, header_rows: int | None, id_columns: int | None) -> Source:
    """Read a text table."""
    return _build_source(
        read_table(path, columns_known=id_columns is not None), header_rows, id_columns
    )


def decode_workbook(
    path: Path, dataset: str | None, header_rows: int | None, id_columns: int | None
) -> Source:
    """Read one sheet of a workbook."""
    table, notes = read_sheet(path, dataset)
    source = _build_source(table, header_rows, id_columns, path.read_bytes())
    return replace(source, format="workbook", notes=notes + source.notes)


def squeeze_signal(source: Source) -> Source:
    """Return a table of one row or column as a vector, and any other source as it is."""
    if not isinstance(source.header, TableMetadata):
        return source
    source = replace(source, notes=())  # they would be repeated for each file of a directory
    if source.data.ndim != 2 or 1 not in source.data.shape:
        return source
    geometry = Geometry(
        coordinates=dict(zip([-1], source.geometry.coordinates.values(), strict=False))
    )
    data, uncertainty = np.ravel(source.data), source.uncertainty
    uncertainty = None if uncertainty is None else uncertainty.ravel()
    return replace(source, data=data, axes="X", geometry=geometry, uncertainty=uncertainty)


def read_map_candidates(
    path: Path, is_workbook: bool, source: Source, options: ReadOptions
) -> Iterator[tuple[Array, str | None]]:
    """Yield the arrays, with their axes, that a table may hold as a map of `source`, best first.

    Label detection relies on noise, which a map lacks. A table with the rows and columns of
    `source` therefore has the same data cells, and in another one every number may be data.
    """
    with translate_read_errors(path):
        table = read_sheet(path, None)[0] if is_workbook else read_table(path, columns_known=True)
        rows, metadata = table.find_content_rows(), source.header
        if isinstance(metadata, TableMetadata):
            original, top = metadata.table, len(metadata.headers)
            width = len(original.get_cells(metadata.rows[0]))
            has_same_rows = len(rows) == len(original.find_content_rows())
            if has_same_rows and len(table.get_cells(rows[top])) == width:
                head = [table.get_cells(index) for index in rows[: top + 1]]
                region = DataRegion(head, top, metadata.columns, is_open_ended=False)
                values = parse_body(table, rows[top : top + len(metadata.rows)], region)
                layout = metadata.long_layout
                yield layout.to_array(values, values.max()) if layout else values, source.axes
                return
        detected = None
        with suppress(InputError):
            detected = _build_source(table, options.header_rows, options.id_columns)
        if detected and detected.geometry.coordinates:
            yield np.asarray(detected.data), detected.axes
        region = find_data_region(table, rows, None, None)
        rows = rows[region.top : len(rows) - count_footer_rows(table, rows[region.top :], region)]
        yield parse_body(table, rows, region), None
        if detected:
            yield np.asarray(detected.data), detected.axes


def _build_source(
    table: Table, header_rows: int | None, id_columns: int | None, workbook: bytes = b""
) -> Source:
    for option, count in (("--header-rows", header_rows), ("--id-columns", id_columns)):
        if count is not None and count < 0:
            raise InputError(f"{option} must be at least 0; got {count} for {table.path}.")
    all_rows = table.find_content_rows()
    region = find_data_region(table, all_rows, header_rows, id_columns)
    rows = all_rows[: len(all_rows) - count_footer_rows(table, all_rows[region.top :], region)]
    body = parse_body(table, rows[region.top :], region)
    finder = LabelFinder(table, rows, region, impute_missing(body))
    if table.sheet is not None and finder.values is not body:
        check_formulas_computed(table, rows[region.top :], region.columns, np.isnan(body))
    top = region.top + (finder.count_header_rows() if header_rows is None else 0)
    positions, is_uncertainty = finder.find_data_columns(top, id_columns)
    values, imputed = body[top - region.top :], finder.values[top - region.top :]
    columns, headings = [region.columns[index] for index in positions], finder.get_headings(top)
    data = np.ascontiguousarray(values if len(columns) == values.shape[1] else values[:, positions])
    label_columns = sorted({*region.columns} - {*columns})
    text_columns = sorted({*range(len(region.head[top]))} - {*region.columns})
    keys = np.setdiff1d(np.flatnonzero(~is_uncertainty), positions)
    key_columns, is_key_missing = np.take(region.columns, keys), np.isnan(values[:, keys])
    if is_key_missing.any() and len(columns) <= MAX_DATA_COLUMNS:  # the table may be long
        for row, key in np.argwhere(is_key_missing & ~np.isnan(data).any(axis=1, keepdims=True)):
            cause = "the row has data, but this label is missing. Fill it, or remove its row."
            raise table.build_cell_error(rows[top + row], key_columns[key], cause)
    uncertainty = read_uncertainty(
        values, [headings[i] for i in region.columns], positions.tolist(), is_uncertainty
    )
    long_layout = find_long_layout(
        imputed[:, keys],
        [headings[column] for column in key_columns],
        len(columns),
        (["".join(table.get_cells(row)[i : i + 1]) for row in rows[top:]] for i in text_columns),
    )
    notes = [*_describe_labels(table, rows, region, top, columns), *finder.notes]
    if long_layout:
        data, axes, coordinates = (
            long_layout.to_array(data),
            long_layout.axes,
            long_layout.coordinates,
        )
        notes.append(f"The rows of {table} were arranged by their coordinates, as {data.shape}.")
        if absent_count := long_layout.element_count - len(values):
            notes.append(f"{table} has no row for {absent_count:,} elements; no rows are added.")
        if uncertainty is not None:
            uncertainty = long_layout.to_array(uncertainty, uncertainty.max())
    else:
        complete = data if finder.values is body else imputed[:, positions]
        axes, coordinates = finder.find_orientation(complete, top, columns)
    if is_key_missing.any() and axes != "SX":
        coordinates = {}  # they would include imputed values
    if len(rows) < len(all_rows):
        notes.append(f"From {table.describe_row(all_rows[len(rows)])} on, {table} is a footer.")
    headers = dict(zip(rows[:top].tolist(), region.head, strict=False))
    names = tuple(headings[column] for column in columns) if not long_layout else ()
    return Source(
        data=data,
        axes=axes,
        path=table.path,
        format="text table",
        geometry=Geometry(coordinates=coordinates),
        header=TableMetadata(table, rows[top:], columns, headers, long_layout, workbook),
        notes=tuple(notes),
        header_contents=("the table's labels",) if top or columns[0] or label_columns else (),
        column_names=names if all(names) else (),
        uncertainty=uncertainty,
    )


def _describe_labels(
    table: Table, rows: Array, region: DataRegion, top: int, columns: list[int]
) -> list[str]:
    """Return notes on the rows and columns of numbers that are labels, and on empty columns."""
    head, decimal, notes = region.head, table.dialect.decimal, []
    counts = [len(parse_numbers(row[columns[0] : columns[-1] + 1], decimal)) for row in head[:top]]
    numeric = [
        i for i, count in enumerate(counts) if 2 * count > len(columns) or (count and i == top - 1)
    ]
    others = sorted({*range(len(head[top]))} - {*columns})
    labels = [str(i + 1) for i in others if parse_number(head[top][i], decimal) is not None]
    listing = ", ".join(labels[:_MAX_LISTED_COLUMNS])
    listing += ", ..." if len(labels) > _MAX_LISTED_COLUMNS else ""
    for positions, option in (
        (", ".join(table.describe_row(rows[index]) for index in numeric), "--header-rows"),
        (listing and f"{'columns' if len(labels) > 1 else 'column'} {listing}", "--id-columns"),
    ):
        if positions:
            subject = f"The numbers in {positions} of {table}"
            notes.append(f"{subject} were read as labels; {option} overrides this.")
    for column in (columns[0] - 1, columns[-1] + 1) if top else ():
        heading, *cells = ("".join(row[column : column + 1]) for row in head[top - 1 :])
        if column >= 0 and heading.strip() and not any(map(str.strip, cells)):
            notes.append(f"Column {column + 1} of {table}, {heading!r}, has no values.")
    return notes
