"""Checks that an output does not replace an input, which `overwrite` does not override."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.atomic.staging import translate_write_errors
from sunlayer.io.formats.directory import list_members
from sunlayer.io.formats.zarr.nodes import METADATA, is_store
from sunlayer.io.limits import translate_read_errors
from sunlayer.io.source import StrPath

_CHUNK_NAME = re.compile(r"c|(c\.)?\d+(\.\d+)*")


def check_inputs_preserved(outputs: Iterable[StrPath], inputs: Iterable[StrPath]) -> None:
    """Raise `InputError` if one of `outputs` is one of `inputs`, or a part of one.

    Symbolic and hard links count as the file itself. The parts of a directory are its data files;
    those of a Zarr store are its groups, arrays, metadata files and chunks.
    """
    existing = {}
    for output in map(Path, outputs):
        with translate_write_errors(output):
            if output.exists():
                existing[_get_file_id(output)] = output
    if not existing:
        return
    for input_path in map(Path, inputs):
        with translate_read_errors(input_path):
            matches = _find_overlap(existing, input_path)
        if matches:
            raise InputError(
                f"Writing {matches[0]} would destroy the input {input_path}, which is not allowed "
                "even with --overwrite. Choose another output path."
            )


def _find_overlap(outputs: dict[tuple[int, int], Path], input_path: Path) -> list[Path]:
    """Return those of `outputs`, keyed by file ID, that are `input_path` or a part of it."""
    parts = [input_path]
    if is_store(input_path):
        parts += [output for output in outputs.values() if _is_store_entry(output, input_path)]
    elif input_path.is_dir():
        parts += chain.from_iterable(list_members(input_path)[:1])
    file_ids = map(_get_file_id, filter(Path.exists, parts))
    return [outputs[file_id] for file_id in file_ids if file_id in outputs]


def _is_store_entry(path: Path, store: Path) -> bool:
    path = path.resolve()
    is_zarr_data = is_store(path) or path.name in METADATA or _CHUNK_NAME.fullmatch(path.name)
    return bool(is_zarr_data) and store.resolve() in path.parents


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
