"""Classify and parse the text of a cell, and escape labels that resemble formulas."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from math import isfinite

import numpy as np

from sunlayer.arrays.layout import Array

_MISSING = re.compile(
    r"n/?a|[+-]?(nan|inf(inity)?)|null|none|-+|[?.]|#(n/a|div/0!|(value|ref|num|null)!|name\?)",
    re.IGNORECASE,
)
# Grouped thousands, the other decimal mark, accountants' signs, per cent, Fortran's exponent.
_MALFORMED_NUMBER = re.compile(
    r"[(+\-\u2212]?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,\uff0e]\d+)?([de][+-]?\d+)?[)%-]?", re.IGNORECASE
)
_FORMULA = re.compile(r"'*\s*[=+\-@].", re.DOTALL)


class CellType(Enum):
    """What a cell holds. `MALFORMED_NUMBER` is a number in an unsupported notation."""

    NUMBER = auto()
    MALFORMED_NUMBER = auto()
    MISSING = auto()
    BLANK = auto()
    TEXT = auto()


def parse_number(cell: str, decimal: str) -> float | None:
    """Return the finite number in a cell, or None."""
    if decimal == ",":
        cell = cell.replace(".", "?").replace(",", ".")
    try:
        value = float(cell.replace("_", "?").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if isfinite(value) else None


def classify_cell(cell: str, decimal: str) -> CellType:
    """Classify a cell."""
    if not (cell := cell.strip()):
        return CellType.BLANK
    if parse_number(cell, decimal) is not None:
        return CellType.NUMBER
    if _MISSING.fullmatch(cell):
        return CellType.MISSING
    return CellType.MALFORMED_NUMBER if _MALFORMED_NUMBER.fullmatch(cell) else CellType.TEXT


def is_missing(cell: str) -> bool:
    """Return whether a cell stands for a missing value. Infinity does not."""
    cell = cell.strip()
    return not cell or (_MISSING.fullmatch(cell) is not None and "inf" not in cell.lower())


def escape_formula(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would interpret as a formula."""
    if _FORMULA.match(label) and parse_number(label.replace(",", "."), ".") is None:
        return "'" + label
    return label


def parse_numbers(cells: Iterable[str], decimal: str) -> Array:
    """Return the values of those cells that are numbers."""
    return np.array([v for cell in cells if (v := parse_number(cell, decimal)) is not None])


def unquote(cell: str) -> str:
    """Return the text of a cell, without its quotation marks or its escaping apostrophe."""
    if len(stripped := cell.strip(" ")) > 1 and stripped[0] == '"' == stripped[-1]:
        cell = stripped[1:-1].replace('""', '"')
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def quote(text: str) -> str:
    """Put quotation marks around the text of a cell."""
    return '"' + text.replace('"', '""') + '"'
