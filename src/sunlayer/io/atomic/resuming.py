"""Resumable staging of a directory output, which is published only when complete.

The staging directory is `.partial-NAME`, a sibling of the output:

    lock        the exclusive lock of the writing process
    progress    JSON lines: the job key, then [index, record] for each stored block
    store/      the partial result
    earlier/    the output that is being replaced, where directories cannot be exchanged
"""

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sunlayer.errors import InputError
from sunlayer.io.atomic.overwriting import is_overwrite_allowed, publish_exclusive
from sunlayer.io.atomic.permissions import PRIVATE_DIRECTORY_MODE, copy_store_permissions
from sunlayer.io.atomic.staging import (
    PARTIAL_PREFIX,
    flush_to_disk,
    is_empty_directory,
    translate_write_errors,
)

# Cited: Linux's <fcntl.h> and <linux/fs.h>.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@dataclass(frozen=True)
class Journal:
    """The staged store, and the record of each completed block by index."""

    store: Path
    path: Path
    completed: dict[int, Any] = field(default_factory=dict)

    def add(self, index: int, record: Any) -> None:
        """Append the record of a block that has been flushed to disk."""
        with self.path.open("a") as file:
            file.write(json.dumps([int(index), record]) + "\n")
        self.completed[index] = record


@contextmanager
def open_journal(
    path: Path, key: str | None, check_replaceable: Callable[[Path], None]
) -> Iterator[Journal]:
    """Yield the journal of a staged store, and publish the store as `path` on success.

    Blocks that were recorded under the same `key` are reused, and persist after a failure.
    `check_replaceable` raises if `path` must not be replaced. `guard_outputs` sets the overwrite
    policy.
    """
    staging = path.resolve().with_name(PARTIAL_PREFIX + path.resolve().name)
    target, backup = path.resolve(), staging / "earlier"
    overwrite = is_overwrite_allowed()
    with translate_write_errors(path), _lock_directory(path, staging):
        journal, preserve_journal = Journal(staging / "store", staging / "progress"), True
        try:
            _restore_output(backup, target)
            if overwrite:
                check_replaceable(path)
            if target.exists():
                staging.chmod(PRIVATE_DIRECTORY_MODE)
            _load_journal(journal, key)
            preserve_journal = False
            if not journal.completed:
                _reset_journal(journal, key)
            yield journal
            for file in journal.store.rglob("*"):
                if not file.is_symlink():
                    flush_to_disk(file)
            if overwrite:
                check_replaceable(path)
            if target.is_dir() and (overwrite or is_empty_directory(target)):
                copy_store_permissions(target, journal.store)
            journal.completed.clear()
            journal.path.unlink()  # the journal must not outlive the blocks that it lists
            if not overwrite:
                publish_exclusive(journal.store, target)
            elif not _exchange_directories(journal.store, target):
                if target.exists():
                    target.rename(backup)
                journal.store.rename(target)
        finally:
            _restore_output(backup, target)
            if not (journal.path.exists() and (preserve_journal or journal.completed)):
                _remove_staging_directory(staging)


@contextmanager
def _lock_directory(path: Path, staging: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases when the process exits."""
    from filelock import FileLock, Timeout

    staging.mkdir(exist_ok=True)
    try:
        with FileLock(staging / "lock", blocking=False):
            yield
    except Timeout:
        raise InputError(f"Another run is writing {path}. Wait, or choose another name.") from None
    finally:
        with suppress(OSError):
            staging.rmdir()


def _load_journal(journal: Journal, key: str | None) -> None:
    """Load the records made under `key`, if there are any."""
    content = journal.path.read_bytes() if journal.path.exists() else b""
    if key is not None and content.startswith(_encode_key(key)) and journal.store.is_dir():
        # The last line may be truncated after a kill.
        content = content[: content.rindex(b"\n") + 1]
        os.truncate(journal.path, len(content))
        journal.completed.update(map(json.loads, content.splitlines()[1:]))


def _reset_journal(journal: Journal, key: str | None) -> None:
    journal.path.unlink(missing_ok=True)
    _delete_tree(journal.store)
    journal.store.mkdir()
    journal.path.write_bytes(_encode_key(key))


def _encode_key(key: str | None) -> bytes:
    return json.dumps(key).encode() + b"\n"


def _exchange_directories(first: Path, second: Path) -> bool:
    """Swap two directories atomically with Linux's renameat2. Return True on success."""
    if sys.platform != "linux" or not hasattr(libc := ctypes.CDLL(None), "renameat2"):
        return False
    names = os.fsencode(first), os.fsencode(second)
    return libc.renameat2(_AT_FDCWD, names[0], _AT_FDCWD, names[1], _RENAME_EXCHANGE) == 0


def _restore_output(backup: Path, target: Path) -> None:
    """Restore `backup` if `target` does not exist, and otherwise delete `backup`."""
    if backup.exists() and not target.exists():
        backup.rename(target)
    elif backup.exists():
        _delete_tree(backup.with_name("replaced"))
        # Rename first, so that a partially deleted backup is never restored.
        _delete_tree(backup.rename(backup.with_name("replaced")))


def _remove_staging_directory(staging: Path) -> None:
    (staging / "progress").unlink(missing_ok=True)
    _delete_tree(staging / "store")
    _delete_tree(staging / "replaced")
    with suppress(OSError):  # on Windows, filelock removes the file when it releases the lock
        (staging / "lock").unlink()  # last, since another run may then acquire a new one


def _delete_tree(directory: Path) -> None:
    if directory.exists():
        shutil.rmtree(directory)
