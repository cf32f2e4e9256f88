"""Transfer the permissions of a file or directory to its replacement."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

# Cited: POSIX modes that grant access to the owner only.
PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700
_ACL_ATTRIBUTE = "system.posix_acl_access"


def copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, and the owner, group and POSIX ACL where the process may set them.

    If the group cannot be copied, the group of `destination` gets no more access than others.
    """
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    if sys.platform == "linux":
        with suppress(OSError):  # no ACL was inherited from the parent directory
            os.removexattr(destination, _ACL_ATTRIBUTE)
        with suppress(OSError):  # `source` has no ACL
            os.setxattr(destination, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if destination.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    destination.chmod(mode)


def copy_store_permissions(source: Path, destination: Path) -> None:
    """Apply `copy_permissions` to each entry of a Zarr store.

    An entry with no counterpart in `source` takes the permissions of the root directory if it is
    a directory, and otherwise those of the first file in the root directory.
    """
    root_file = next(filter(Path.is_file, sorted(source.iterdir())), None)
    for entry in (*destination.rglob("*"), destination):
        counterpart = source / entry.relative_to(destination)
        if entry.is_dir():
            copy_permissions(counterpart if counterpart.is_dir() else source, entry)
        elif reference := counterpart if counterpart.is_file() else root_file:
            copy_permissions(reference, entry)
