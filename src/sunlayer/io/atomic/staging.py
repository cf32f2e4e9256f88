"""Atomic writes: stage under a temporary name, then rename to the output path."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.atomic.merging import merge_directory
from sunlayer.io.atomic.overwriting import is_overwrite_allowed, publish_exclusive, recover_output
from sunlayer.io.atomic.permissions import (
    PRIVATE_DIRECTORY_MODE,
    PRIVATE_FILE_MODE,
    copy_permissions,
)
from sunlayer.io.source import StrPath

PARTIAL_PREFIX = ".partial-"
"""The name prefix of every temporary file."""


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the name, the free space and the permissions, then run again."
        ) from error


@contextmanager
def stage_file(path: StrPath) -> Iterator[Path]:
    """Yield a temporary file that is renamed to `path` if the block succeeds.

    The file is hidden, empty, in the same directory, and has the same last extension. If the block
    fails it is removed, and an existing file at `path` is unchanged. If `path` exists, the
    temporary file is private until it takes that file's permissions. `guard_outputs` decides
    whether `path` may be replaced.
    """
    path = Path(path)
    temporary = path.with_name(_generate_hidden_name() + path.suffix)
    with translate_write_errors(path):
        temporary.touch(PRIVATE_FILE_MODE if path.exists() else 0o666, exist_ok=False)
        try:
            mode = temporary.stat().st_mode
            yield temporary
            temporary.chmod(mode)  # some libraries replace the file with a private one
            flush_to_disk(temporary)
            if is_overwrite_allowed():
                if path.is_file():
                    copy_permissions(path, temporary)
                temporary.replace(path)
            else:
                publish_exclusive(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def stage_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory whose files appear in `path` if the block succeeds.

    In an existing directory, only files of the same names are replaced, all at once. They keep
    their permissions. `guard_outputs` decides whether `path` may be a non-empty directory.
    """
    with translate_write_errors(path):
        exists = path.is_dir()
        temporary = (path if exists else path.parent) / _generate_hidden_name()
        temporary.mkdir(PRIVATE_DIRECTORY_MODE if exists else 0o777)
        try:
            yield temporary
            for file in temporary.iterdir():
                flush_to_disk(file)
            if path.is_dir():
                _publish_into_directory(temporary, path)
            elif is_overwrite_allowed():
                temporary.rename(path)
            else:
                publish_exclusive(temporary, path)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)


def _publish_into_directory(temporary: Path, directory: Path) -> None:
    overwrite = is_overwrite_allowed()
    for file in temporary.iterdir():
        if overwrite and (directory / file.name).is_file():
            copy_permissions(directory / file.name, file)
    copy_permissions(directory, temporary)  # the symlinks of a merge resolve through `temporary`
    if overwrite:
        merge_directory(temporary, directory, overwrite=True)
        return
    with suppress(FileExistsError):
        if is_empty_directory(directory):
            merge_directory(temporary, directory, overwrite=False)
            return
    recover_output(temporary, directory)


def is_empty_directory(directory: Path) -> bool:
    """Return whether `directory` contains nothing but temporary files of unfinished writes."""
    return all(entry.name.startswith(PARTIAL_PREFIX) for entry in directory.iterdir())


@contextmanager
def create_scratch_file(directory: Path) -> Iterator[Path]:
    """Yield a hidden, private, empty file in `directory`, and remove it afterwards."""
    file = directory / _generate_hidden_name()
    file.touch(PRIVATE_FILE_MODE, exist_ok=False)
    try:
        yield file
    finally:
        file.unlink()


def _generate_hidden_name() -> str:
    return PARTIAL_PREFIX + secrets.token_hex(6)


def flush_to_disk(path: Path) -> None:
    """Flush a file or a directory to the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
