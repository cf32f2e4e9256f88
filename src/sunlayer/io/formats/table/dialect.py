"""The delimiter and decimal mark of a text table."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.formats.table.cells import CellType, classify_cell, unquote

# Tuned: the number of lines that are scored; trades robustness to outliers against time.
_SAMPLE_LINES = 24
_QUOTED = '"(?:[^"]|"")*+"'
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_PAIR = re.compile(r"([+-]?\d+),(\d+(?:[eE][+-]?\d+)?)")


@dataclass(frozen=True)
class Dialect:
    """The syntax of a text table. The delimiter " " stands for any run of white space."""

    delimiter: str = ","
    decimal: str = "."
    newline: str = "\n"
    bom: str = ""
    encoding: str = "utf-8"

    def split(self, record: str) -> list[str]:
        """Return the cells of a record, with their quotation marks."""
        if '"' not in record:
            return record.split() if self.delimiter == " " else record.split(self.delimiter)
        if self.delimiter == " ":
            return re.findall(rf"{_QUOTED}(?!\S)|\S+", record)
        mark = re.escape(self.delimiter)
        return re.findall(f"( *{_QUOTED} *|[^{mark}]*){mark}", record + self.delimiter)


def detect_separators(path: Path, lines: list[str], *, columns_known: bool) -> tuple[str, str]:
    """Return the delimiter and decimal mark that maximize the numeric content of `lines`."""
    lines = [line for line in lines if line.strip()[:1] not in "#%"]
    sample = [line for line in lines if re.search(r"\d", line)]
    start = max(0, len(sample) - _SAMPLE_LINES) * 2 // 3  # past the titles, and before a footer
    sample = sample[start : start + _SAMPLE_LINES]
    scores = {delimiter: _count_numeric_digits(sample, delimiter) for delimiter in "\t;|, "}
    best = max(", ", key=scores.__getitem__)
    for delimiter in "\t;|":  # unlike commas and spaces, these seldom occur by accident
        if 2 * sum(delimiter in line for line in sample) > len(sample) and (
            2 * scores[delimiter] >= scores[best] > 0 or scores[delimiter] > scores[best]
        ):
            best = delimiter
            break
    if best == "," and _is_one_decimal_column(path, lines, columns_known):
        return ";", ","
    cells = [unquote(cell).strip() for line in sample for cell in Dialect(best).split(line)]
    return best, _detect_decimal_mark(path, cells, best)


def _count_numeric_digits(lines: list[str], delimiter: str) -> int:
    """Count the digits in cells that are numbers."""
    score = 0
    for line in lines:
        cells = map(unquote, Dialect(delimiter).split(line))
        numbers = [
            cell
            for cell in cells
            if classify_cell(cell, ".") in (CellType.NUMBER, CellType.MALFORMED_NUMBER)
        ]
        if delimiter == " " and len(numbers) == 1 and "," in line:
            continue  # "sample 1,25" is an id and a value
        score += sum(map(str.isdigit, "".join(numbers)))
    return score


def _detect_decimal_mark(path: Path, cells: list[str], delimiter: str) -> str:
    point, comma = (
        Counter(classify_cell(cell, mark) for cell in cells)[CellType.NUMBER] for mark in ".,"
    )
    if point >= comma:
        return "."
    marked = [cell for cell in cells if "," in cell and classify_cell(cell, ",") is CellType.NUMBER]
    if delimiter != ";" and all(map(_THOUSANDS.fullmatch, marked)):
        raise InputError(
            f"In {path}, the comma of {marked[0]!r} may mark decimals or thousands. Export the "
            "table with decimal points and no thousands separators."
        )
    return ","


def _is_one_decimal_column(path: Path, lines: list[str], columns_known: bool) -> bool:
    """Distinguish "0,25" from two integer columns, or raise `InputError` if it is ambiguous."""
    body = [line.strip() for line in lines if re.match(r"\s*[+-]?\d", line)]
    pairs = [pair for line in body if (pair := _PAIR.fullmatch(line))]
    if not pairs or any("," in line and not _PAIR.fullmatch(line.strip()) for line in lines):
        return False
    if any(pair[1] == "-0" or re.match(r"0\d", pair[2]) for pair in pairs):
        return True
    if columns_known or len({pair[1] for pair in pairs}) == len(body) > 2:
        return False
    raise InputError(
        f"In {path}, {pairs[0][0]!r} may be two integers, or one with a decimal comma. For "
        "two columns of data give --id-columns 0; for one, export it with decimal points."
    )
