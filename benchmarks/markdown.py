"""Tables for the results pages."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return rows as Markdown. The first is the header."""
    lines = rows[0], ("---",) * len(rows[0]), *rows[1:]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
