"""The MRC header fields that both the reader and the writer interpret."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

# Cited: MRC2014's modes and space groups, and the stamp of IMOD's header extension.
MODES = {0: "i1", 1: "i2", 2: "f4", 4: "c8", 6: "u2", 12: "f2"}
IMOD_STAMP = 1146047817
STACK, VOLUME, VOLUME_STACKS = 0, 1, range(401, 631)  # space groups


@dataclass(frozen=True)
class Header:
    """The main and extended headers of an input."""

    fields: Any  # a record of mrcfile's HEADER_DTYPE, in the file's byte order
    extended: bytes

    def strip_values(self) -> Self:
        """Return the header for a map. The writer recomputes all that describes the values."""
        return self


def has_stack_name(path: Path) -> bool:
    """Return whether the name denotes a stack or a tilt series, which overrides the header."""
    return path.name.lower().removesuffix(".gz").endswith((".mrcs", ".st", "ali"))


def infer_axes(path: Path, fields: Any) -> str:
    """Return the labels that the name and the space group imply."""
    if fields.ispg in VOLUME_STACKS:
        return "SZYX"
    if fields.ispg == STACK:
        return "YX" if fields.nz == 1 else "SYX"
    return "SYX" if has_stack_name(path) else "ZYX"


def get_axis_order(fields: Any) -> list[int]:
    """Return the cell's axis (1, 2 or 3) along the columns, rows and sections."""
    order = [int(fields.mapc), int(fields.mapr), int(fields.maps)]
    return order if sorted(order) == [1, 2, 3] else [1, 2, 3]
