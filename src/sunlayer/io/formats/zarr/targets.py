"""Checks on the location of a store, which replaces a whole directory."""

import os
from collections.abc import Iterable
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.atomic.staging import translate_write_errors
from sunlayer.io.atomic.targets import check_directory_target, check_writable
from sunlayer.io.formats.zarr.nodes import is_store
from sunlayer.io.source import StrPath


def check_store_target(path: Path, *, overwrite: bool, inputs: Iterable[StrPath]) -> None:
    """Validate the output path of a store. See `check_target`."""
    inputs = tuple(inputs)
    with translate_write_errors(path):
        check_replaceable(path, inputs)
        check_writable(path, path.resolve().parent)
    check_directory_target(path, overwrite=overwrite, inputs=inputs)


def check_replaceable(path: Path, inputs: Iterable[StrPath]) -> None:
    """Raise `InputError` unless `path` is absent, empty, or a store that contains no input."""
    if os.path.lexists(path) and not (
        path.is_dir() and (is_store(path) or not any(path.iterdir()))
    ):
        raise InputError(f"{path} exists, and is not a Zarr store. Choose another name.")
    for input_path in inputs:
        if path.resolve() in Path(input_path).resolve().parents:
            raise InputError(
                f"{path} holds the input {input_path}, and would be replaced entirely. Choose "
                f"another name, or pass {path} as the input and select the array with --dataset."
            )
