"""Select the array to read in a file that holds several."""

import re
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np

from sunlayer.errors import InputError

# Tuned: the size of the selected array relative to any other; a lower ratio is ambiguous.
_MIN_SIZE_RATIO = 10
# Limit: the number of arrays that an error message lists.
_MAX_LISTED_ARRAYS = 12
# Tuned: minimum length, and minimum fractions of lowercase letters and of separators, that
# distinguish text from 8-bit measurements in the printable range.
_MIN_TEXT_LENGTH, _MIN_LOWERCASE_FRACTION, _MIN_SEPARATOR_FRACTION = 32, 0.1, 0.05
_REFERENCE_NAME = re.compile(r"(?<![a-z])(flat|dark|white|gain|mask|background|bias)", re.I)


def select_array(
    path: Path, shapes: Mapping[str, tuple[int, ...]], dataset: str | None
) -> tuple[str, tuple[str, ...]]:
    """Return the name of the array to read, and a note unless `dataset` names it.

    `shapes` lists the numeric arrays. The largest is selected if each other one is a vector along
    one of its axes or is far smaller and of no higher rank, unless it is named like a flat field.
    """
    names = [name for name, shape in shapes.items() if shape and 0 not in shape]
    names.sort(key=lambda name: -prod(shapes[name]))
    if not names:
        raise InputError(f"{path} holds no array of numbers. Check the program that made it.")
    listing = ", ".join(f"{name or '/'} {shapes[name]}" for name in names[:_MAX_LISTED_ARRAYS])
    if len(names) > _MAX_LISTED_ARRAYS:
        listing += f" and {len(names) - _MAX_LISTED_ARRAYS:,} more"
    if dataset is not None:
        if dataset.strip("/") not in names:
            raise InputError(
                f"{path} has no array of numbers named {dataset!r}. "
                f"--dataset must be one of: {listing}."
            )
        return dataset.strip("/"), ()
    selected, *others = names
    if not others:
        return selected, (f"The array {selected!r} of {path} was read.",) if selected else ()
    largest, *other_shapes = ([length for length in shapes[name] if length > 1] for name in names)
    for shape in other_shapes:
        is_coordinate = len(shape) == 1 < len(largest) and shape[0] in largest
        is_minor = prod(shape) * _MIN_SIZE_RATIO <= prod(largest) and len(shape) <= len(largest)
        if not (is_coordinate or (is_minor and not _REFERENCE_NAME.search(selected))):
            raise InputError(f"{path} holds several arrays: {listing}. Name one with --dataset.")
    return selected, (
        f"The array {selected!r}, the largest in {path}, was read. --dataset names another.",
    )


def is_encoded_text(head: bytes) -> bool:
    """Return whether the first bytes of an 8-bit array are zero-padded ASCII text, such as JSON."""
    codes = np.frombuffer(head.replace(b"\0", b""), np.uint8)
    is_printable = ((codes >= 32) & (codes < 127)) | np.isin(codes, (9, 10, 13))
    if len(codes) < _MIN_TEXT_LENGTH or not is_printable.all():
        return False
    has_letters = np.mean(codes > ord("a")) > _MIN_LOWERCASE_FRACTION
    return bool(has_letters and np.isin(codes, list(b' "\n')).mean() > _MIN_SEPARATOR_FRACTION)
