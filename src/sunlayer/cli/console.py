"""Progress and errors go to standard error; the result alone goes to standard output."""

import atexit
import gc
import json
import re
import signal
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.progress import track

from sunlayer.errors import InputError
from sunlayer.progress import ProgressCallback
from sunlayer.report import formatting

_GC_THRESHOLD = 50_000  # Tuned: allocations between collections; trades memory for start-up time.
# torch reports a failed allocation as a plain RuntimeError.
_TORCH_OUT_OF_MEMORY = re.compile("allocate memory|not enough memory|out of memory|bad_alloc")
_WRAPPED_LABELS = ("Note", "Gap", "Target", "Oracle", "Theory", "Network")


@contextmanager
def run_command() -> Iterator[ProgressCallback]:
    """Yield a progress callback, and turn bad input into a message and exit status 2."""
    console = Console(stderr=True)

    def track_progress(steps: range, description: str) -> Iterable[int]:
        if console.is_terminal:
            return track(steps, description, console=console, transient=True)
        print(f"{description}...", file=sys.stderr, flush=True)
        return steps

    # Unwinding on these signals, as on Ctrl-C, lets a write in progress remove its temporary file.
    previous_handlers = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN
    }
    # Torch brings a few hundred thousand objects. Searching them for garbage, as they are
    # made and again at the exit, would take a tenth of a small job's time.
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    try:
        yield track_progress
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TORCH_OUT_OF_MEMORY.search(str(error)):
            raise
        print(
            "Error: The job ran out of memory, and left no partial file. Close other programs, "
            "split the input, or pass --effort quick.",
            file=sys.stderr,
        )
        raise typer.Exit(1) from error
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        gc.set_threshold(*thresholds)


def print_json(content: dict[str, Any]) -> None:
    """Print one JSON object."""
    print(json.dumps(content, allow_nan=False))


def print_result(result: dict[str, Any], as_json: bool, *written: Path | None) -> None:
    """Print the result of a fit or a denoising, as JSON or as a summary."""
    if as_json:
        print_json(result)
    else:
        print_lines([*formatting.format_fit(result), *list_closing_lines(result, *written)])


def list_closing_lines(result: dict[str, Any], *written: Path | None) -> list[tuple[str, str]]:
    """Return a result's notes, and the files that were written."""
    notes = [("Note", note) for note in result["notes"]]
    return notes + [("Wrote", str(path)) for path in written if path]


def print_lines(lines: Iterable[tuple[str, str]]) -> None:
    """Print labelled lines in two columns."""
    for label, text in lines:
        parts = (
            textwrap.wrap(text, 90, break_on_hyphens=False) if label in _WRAPPED_LABELS else [text]
        )
        print(f"{label:9}" + ("\n" + " " * 9).join(parts))
