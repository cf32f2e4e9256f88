"""A table as a sequence of text records, which text files and workbooks both give."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import CellType, classify_cell, parse_number, unquote
from sunlayer.io.formats.table.dialect import Dialect, detect_separators
from sunlayer.io.limits import build_corruption_error

# Limit: the size of a text table, which is held in memory.
MAX_BYTES = 2**31
ENCODING_ERRORS = "surrogateescape"  # labels in a legacy code page pass through byte for byte
# Limit: the lines, and the bytes of each, from which the dialect is detected.
_MAX_DIALECT_LINES, _MAX_DIALECT_LINE_BYTES = 2000, 300
# Tuned: a file is binary if more than 1 in 50 of its first 4,096 characters are control codes.
_BINARY_SAMPLE_LENGTH, _CHARACTERS_PER_CONTROL_CODE = 4096, 50
# Limit: the cells of a record that are inspected to distinguish a comment from an id.
_MAX_COMMENT_CELLS = 9


@dataclass(frozen=True, eq=False)
class Table:
    """UTF-8 `content`, in which record `i` spans `offsets[i]` to `offsets[i + 1]`."""

    path: Path
    dialect: Dialect
    content: bytes
    offsets: Array
    sheet: str | None = None

    @classmethod
    def from_records(cls, path: Path, records: Iterable[str], sheet: str | None = None) -> Self:
        """Return the table of tab-delimited `records`."""
        lines = [record.encode(errors=ENCODING_ERRORS) + b"\n" for record in records]
        return cls(path, Dialect("\t"), b"".join(lines), np.cumsum([0, *map(len, lines)]), sheet)

    def __str__(self) -> str:
        return str(self.path) if self.sheet is None else f"{self.path} (sheet {self.sheet!r})"

    def get_record(self, index: int) -> str:
        """Return the text of a record."""
        return self.content[self.offsets[index] : self.offsets[index + 1] - 1].decode(
            errors=ENCODING_ERRORS
        )

    def iterate_records(self) -> Iterator[str]:
        """Yield the text of each record."""
        for start, stop in pairwise(map(int, self.offsets)):
            yield self.content[start : stop - 1].decode(errors=ENCODING_ERRORS)

    def get_cells(self, index: int) -> list[str]:
        """Return the text of each cell of a record."""
        cells = self.dialect.split(record := self.get_record(index))
        return list(map(unquote, cells)) if '"' in record or "'" in record else cells

    def describe_row(self, index: int) -> str:
        """Return a record's position as the user's editor shows it."""
        if self.sheet is not None:
            return f"row {index + 1}"
        return "line " + str(self.content.count(b"\n", 0, self.offsets[index]) + 1)

    def build_cell_error(self, index: int, column: int, cause: str) -> InputError:
        """Return the error for a cell, whose `column` counts from 0."""
        return InputError(f"{self}, {self.describe_row(index)}, column {column + 1}: {cause}")

    def find_content_rows(self) -> Array:
        """Return the indices of the records that are neither blank nor comments."""
        first = np.frombuffer(self.content, np.uint8)[self.offsets[:-1]]
        is_content = ~np.isin(first, list(b'\n\t ,;|"#%'))
        for index in np.flatnonzero(~is_content).tolist():
            start = (record := self.get_record(index)).lstrip('\t ,;|"')[:1]
            is_content[index] = start not in "#%" or (start and not self._is_comment(index))
            is_content[index] |= record == '""'  # the missing value of a table with one column
        return np.flatnonzero(is_content)

    def _is_comment(self, index: int) -> bool:
        """Return whether a record that starts with # or % is a comment, and not #N/A or an id."""
        first, *others = self.get_cells(index)[:_MAX_COMMENT_CELLS]
        numbers = [cell for cell in others if parse_number(cell, self.dialect.decimal) is not None]
        is_id = re.fullmatch(r"\s*(#\w+)?\s*", first) and len(numbers) > 1
        return not (is_id or classify_cell(first, ".") is CellType.MISSING)


def read_table(path: Path, *, columns_known: bool) -> Table:
    """Read a text file, detect its dialect, and index its records."""
    import webencodings

    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(
            f"{path} has {size:,} bytes, and the limit for a text table is {MAX_BYTES:,}. "
            "Split it, or save the numbers as .npy."
        )
    content = path.read_bytes()
    text, encoding = webencodings.decode(content, "utf-8", ENCODING_ERRORS)
    bom = "\ufeff" if content.startswith("\ufeff".encode(encoding.name)) else ""
    sample = text[:_BINARY_SAMPLE_LENGTH]
    control_count = sum(character < "\t" for character in sample)
    if control_count > max(1, len(sample) // _CHARACTERS_PER_CONTROL_CODE):
        raise InputError(
            f"{path} is not UTF-8 text: it is binary, or UTF-16 with no byte-order mark. Export it "
            "as CSV UTF-8, or give it the extension of its format."
        )
    newline = match[0] if (match := re.search("\r\n|\r|\n", text)) else "\n"
    if bom or "\r" in text or not text.endswith("\n"):  # otherwise `content` is already this
        text = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
        content = text.encode(errors=ENCODING_ERRORS) + b"\n"
    del text
    offsets = np.r_[0, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")) + 1]
    lines = Table(path, Dialect(), content, offsets)
    head = [
        content[a : min(b - 1, a + _MAX_DIALECT_LINE_BYTES)].decode(errors=ENCODING_ERRORS)
        for a, b in pairwise(offsets[:_MAX_DIALECT_LINES].tolist())
    ]
    separators = detect_separators(path, head, columns_known=columns_known)
    dialect = Dialect(*separators, newline, bom, encoding.name)
    return Table(path, dialect, content, _merge_quoted_lines(lines, dialect.delimiter))


def _merge_quoted_lines(lines: Table, delimiter: str) -> Array:
    """Return the offsets of `lines`, less those that lie within a quoted cell."""
    if b'"' not in lines.content:
        return lines.offsets
    quotes = np.flatnonzero(np.frombuffer(lines.content, np.uint8) == ord('"'))
    is_start = np.ones(len(lines.offsets), bool)
    for index in np.flatnonzero(np.diff(np.searchsorted(quotes, lines.offsets)) % 2).tolist():
        if is_start[index] and not lines.get_record(index).lstrip().startswith(("#", "%")):
            rest = map(lines.get_record, range(index, len(is_start) - 1))
            reader = csv.reader(rest, delimiter=delimiter, strict=True)
            try:
                next(reader)
            except csv.Error as error:
                cause = f"a quotation mark on line {index + 1} is not closed"
                raise build_corruption_error(lines.path, cause) from error
            is_start[index + 1 : index + reader.line_num] = False
    return lines.offsets[is_start]
