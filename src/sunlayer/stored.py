"""The registry of the classes that a model file can hold."""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

STORED: dict[str, type] = {}
"""The classes by tag. Opening a model file builds these and nothing else."""


def stored(tag: str) -> Callable[[Class], Class]:
    """Let model files hold a frozen dataclass of numbers, strings, arrays and other such classes.

    Files identify the class by `tag`, which never changes, so the class may be renamed or moved.
    A change to its fields needs a migration.
    """

    def register(cls: Class) -> Class:
        if STORED.setdefault(tag, cls) is not cls:
            raise TypeError(f"The tag {tag!r} already belongs to {STORED[tag].__name__}.")
        return cls

    return register
