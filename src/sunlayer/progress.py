"""How long loops report their progress. The library itself prints nothing."""

from collections.abc import Callable, Iterable

ProgressCallback = Callable[[range, str], Iterable[int]]
"""Takes the steps of a loop and a description, and yields the steps, as ``rich`` does."""


def ignore_progress(steps: range, description: str) -> Iterable[int]:
    """Yield the steps and report nothing."""
    return steps
