"""The overwrite policy at publication, when a finished output is renamed to its final path."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from sunlayer.errors import InputError

# The conflict messages of the enclosing `guard_outputs` block, or None if overwriting is allowed.
_conflicts: ContextVar[list[str] | None] = ContextVar("conflicts", default=None)


@contextmanager
def guard_outputs(*, overwrite: bool) -> Iterator[None]:
    """Apply `overwrite` to every output that the current thread publishes in the block.

    If `overwrite` is False, an output whose path exists is saved under an unused name instead.
    The block continues, so that its other outputs are written, and then raises one `InputError`
    that names the saved files. Outside such a block, writes replace existing outputs.
    """
    messages: list[str] = []
    token = _conflicts.set(None if overwrite else messages)
    try:
        yield
    except InputError as error:
        if not messages:
            raise
        messages.append(str(error))
    finally:
        _conflicts.reset(token)
    if messages:
        raise InputError(" ".join(messages))


def is_overwrite_allowed() -> bool:
    """Return whether an existing output may be replaced. See `guard_outputs`."""
    return _conflicts.get() is None


def publish_exclusive(temporary: Path, path: Path) -> None:
    """Rename `temporary` to `path`, or call `recover_output` if `path` exists."""
    try:
        rename_exclusive(temporary, path)
    except FileExistsError:
        recover_output(temporary, path)


def recover_output(temporary: Path, path: Path) -> None:
    """Rename `temporary` to an unused name beside `path`, and record the conflict."""
    sibling = path.resolve() if path.name in ("", "..") else path
    if os.path.ismount(sibling.resolve()) or not os.access(sibling.parent, os.W_OK):
        sibling = temporary.with_name(sibling.name)  # only the output directory is usable
    for index in count(1):
        # A prefix leaves every extension intact, and the extension selects the format.
        recovered = sibling.with_name(f"recovered-{index}-{sibling.name}")
        with suppress(FileExistsError):
            rename_exclusive(temporary, recovered)
            break
    messages = _conflicts.get()
    assert messages is not None
    messages.append(
        f"{path} was created during the run and was not replaced, because --overwrite was not "
        f"given. This run's output was saved as {recovered}."
    )


def rename_exclusive(source: Path, destination: Path) -> None:
    """Rename `source`, or raise `FileExistsError`. A directory may replace an empty directory.

    This is atomic, except for a file on a file system without hard links.
    """
    try:
        if source.is_dir():
            source.rename(destination)  # fails on a file, a symlink or a non-empty directory
        else:
            os.link(source, destination)
            source.unlink()
    except OSError as error:
        if os.path.lexists(destination):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), destination) from error
        source.rename(destination)
