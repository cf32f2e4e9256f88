"""Atomically replace several files of a directory, and leave its other entries unchanged.

Only one rename can be atomic, so each name is first redirected through a shared symlink:

    NAME -> .replacing-X/current/NAME
    .replacing-X/current -> old, or new
    .replacing-X/old/NAME       a hard link to the previous file, if any
    .replacing-X/new/NAME

Retargeting `current` commits all names at once. Each symlink is then replaced by its target. The
same step cleans up after a failed or killed merge.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.atomic.overwriting import rename_exclusive

_STAGING_PREFIX = ".replacing-"


def merge_directory(new: Path, directory: Path, *, overwrite: bool) -> None:
    """Move the files of `new`, a uniquely named directory on the same device, into `directory`.

    If `overwrite` is False and a name exists, raise `FileExistsError` and leave `new` intact.
    """
    names = sorted(file.name for file in new.iterdir())
    for target in (directory / name for name in names):
        if target.is_dir():
            raise InputError(
                f"Cannot write {target}: it is an existing directory. Rename or remove it."
            )
        if stale_staging := find_staging_directory(target):
            _resolve_symlinks(stale_staging)
    staging = directory / (_STAGING_PREFIX + new.name.rpartition("-")[2])
    (staging / "old").mkdir(parents=True)
    try:
        new.rename(staging / "new")
        if not _link_old_files(staging, names if overwrite else ()):
            _move_files(staging, names, overwrite)
            return
        for name in names:
            if overwrite:
                _replace_symlink(directory / name, Path(staging.name, "current", name), staging)
            else:
                (directory / name).symlink_to(Path(staging.name, "current", name))
        _replace_symlink(staging / "current", Path("new"), staging)
    except FileExistsError:
        (staging / "new").rename(new)
        raise
    finally:
        _resolve_symlinks(staging)


def find_staging_directory(file: Path) -> Path | None:
    """Return the staging directory of an unfinished merge, if `file` is one of its links."""
    parts = file.readlink().parts if file.is_symlink() else ()
    is_merge_link = parts[1:] == ("current", file.name) and parts[0].startswith(_STAGING_PREFIX)
    return file.with_name(parts[0]) if is_merge_link else None


def _link_old_files(staging: Path, names: Sequence[str]) -> bool:
    """Point `current` at the previous files. Return False if links are not supported."""
    try:
        (staging / "current").symlink_to("old", target_is_directory=True)
        for name in names:
            file, backup = staging.parent / name, staging / "old" / name
            if file.is_symlink():
                backup.symlink_to(file.parent.absolute() / file.readlink())
            elif file.exists():
                backup.hardlink_to(file)
    except OSError:
        return False
    return True


def _replace_symlink(link: Path, target: Path, staging: Path) -> None:
    (staging / "link").symlink_to(target, target_is_directory=link.parent == staging)
    (staging / "link").replace(link)


def _resolve_symlinks(staging: Path) -> None:
    """Replace each symlink by its target, and remove the staging directory."""
    for link in [
        file for file in staging.parent.iterdir() if find_staging_directory(file) == staging
    ]:
        if os.path.lexists(file := staging / "current" / link.name):
            file.replace(link)
        else:
            link.unlink()
    shutil.rmtree(staging, ignore_errors=True)


def _move_files(staging: Path, names: Sequence[str], overwrite: bool) -> None:
    """Move the files one by one, without symlinks, and roll back if a move fails."""
    backup_directory = staging.with_name(staging.name + "-earlier")
    with ExitStack() as rollback:
        backup_directory.mkdir()
        rollback.callback(backup_directory.rmdir)
        for name in names:
            target = staging.parent / name
            if overwrite and os.path.lexists(target):
                rollback.callback(target.replace(backup_directory / name).replace, target)
            source = staging / "new" / name
            if overwrite:
                source.replace(target)
            else:
                rename_exclusive(source, target)
            rollback.callback(target.rename, source)
        rollback.pop_all()
    shutil.rmtree(backup_directory)
