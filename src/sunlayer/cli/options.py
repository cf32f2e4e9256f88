"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sunlayer.options import Function, Options, add_options, declare_option

if TYPE_CHECKING:
    from sunlayer.io import ReadOptions
    from sunlayer.model.settings import Settings

Seed = Annotated[int, Option(metavar="N", help="One seed gives one result on a given machine.")]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write a web page of the result.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


@dataclass(frozen=True, kw_only=True)
class _CommandOptions(Options):
    """The options of a fit, and those that name or describe its files."""

    examples: Path | None = declare_option(
        None, "CLEAN", "Clean samples to learn from, in the same units."
    )
    mask: Path | None = declare_option(None, "FILE", "Nonzero where the input is valid.")
    noise_samples: Path | None = declare_option(
        None, "FILE", "Samples of the noise alone, to measure it on."
    )
    target_mse: float | None = declare_option(
        None, "E", "Use the simplest method whose error is within this."
    )
    dataset: str | None = declare_option(
        None, "NAME", "The array, sheet or series, in a file that holds several."
    )
    header_rows: int | None = declare_option(
        None, "N", "Rows of labels atop a table, not counting blanks and comments."
    )
    id_columns: int | None = declare_option(None, "N", "Columns of labels left of a table.")


_READ_OPTIONS = ("dataset", "header_rows", "id_columns")


def add_shared_options(*names: str) -> Callable[[Function], Function]:
    """Give a command the read options and these others, or else all, as ``**options``."""
    selected = [x for x in fields(_CommandOptions) if not names or x.name in names + _READ_OPTIONS]
    return partial(add_options, options=selected, annotate=_annotate_option)


def pop_settings(options: dict[str, Any]) -> tuple["Settings", "ReadOptions"]:
    """Remove the options of the fit and of reading from `options`, and return them."""
    from sunlayer.io import ReadOptions
    from sunlayer.model.settings import Settings

    values = {x.name: options.pop(x.name) for x in fields(Options) if x.name in options}
    if "mask" in options and isinstance(sigma := values["sigma"], str) and Path(sigma).exists():
        options["sigma"] = Path(values.pop("sigma"))
    settings = Settings(**values)
    return settings, ReadOptions(*map(options.pop, _READ_OPTIONS))


def parse_number(text: str) -> float | str:
    """Return text that is no number unchanged, so that the library's validation reports it."""
    try:
        return float(text)
    except ValueError:
        return text


def _annotate_option(option: Field[Any]) -> Any:
    flags = [] if option.default is True else ["--" + option.name.replace("_", "-")]
    parser = parse_number if option.name == "sigma" else None
    return Annotated[option.type, Option(*flags, parser=parser, **option.metadata)]
