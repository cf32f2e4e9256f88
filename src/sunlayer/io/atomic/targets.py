"""Validation of an output path, which precedes all computation."""

import os
from collections.abc import Iterable
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.atomic.staging import is_empty_directory, translate_write_errors
from sunlayer.io.source import StrPath


def check_target(path: StrPath, *, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Raise `InputError` if file `path` is not writable, or exists and `overwrite` is False."""
    path = Path(path)
    with translate_write_errors(path):
        if path.exists() and not path.is_file():
            file_type = "a directory" if path.is_dir() else "a device or pipe"
            raise InputError(f"{path} is {file_type}, but the output is a file. Give a file name.")
        check_writable(path, path.parent)
        if not overwrite and os.path.lexists(path):
            raise _build_exists_error(path, inputs)


def check_directory_target(path: Path, *, overwrite: bool, inputs: Iterable[StrPath] = ()) -> None:
    """Validate an output directory like `check_target`. An existing empty one is accepted."""
    with translate_write_errors(path):
        if path.is_dir():
            check_writable(path, path)
            if not overwrite and not is_empty_directory(path):
                raise _build_exists_error(path, inputs)
        elif os.path.lexists(path):
            raise InputError(
                f"{path} is a file, but a name with no extension means a directory of files. "
                "Choose another name."
            )
        else:
            check_writable(path, path.parent)


def check_writable(path: Path, directory: Path) -> None:
    """Raise `InputError` for output `path` unless `directory` exists and is writable."""
    if not directory.is_dir():
        raise InputError(
            f"Cannot write {path}: the directory {directory} does not exist. Create it."
        )
    if not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write {path}: the directory {directory} is read-only. Choose another."
        )


def _build_exists_error(path: Path, inputs: Iterable[StrPath]) -> InputError:
    cause = "already exists"
    for input_path in map(Path, inputs):
        if path.exists() and input_path.exists() and path.samefile(input_path):
            cause = "is an input" if path == input_path else f"is the input {input_path}"
    return InputError(f"{path} {cause}. Choose another name, or pass --overwrite to replace it.")


def create_directory(path: Path) -> None:
    """Create `path` and its parents if they do not exist."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but the output is a directory. Choose another name.")
    with translate_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
