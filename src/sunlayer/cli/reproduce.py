"""``sunlayer reproduce``."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sunlayer.cli import options
from sunlayer.cli.console import print_json, run_command
from sunlayer.experiments import EXPERIMENTS


def reproduce(
    name: Annotated[str | None, Argument(help="An experiment. Leave it out to list them.")] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The directory for figures and numbers.")
    ] = Path("sunlayer-figures"),
    effort: Annotated[str, Option(metavar="LEVEL", help="quick or standard.")] = "standard",
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Reproduce a figure or table of the two papers."""
    if name is None:
        content = {"experiments": EXPERIMENTS}
        width = max(map(len, EXPERIMENTS))
        lines = [f"{key:{width}}  {text}" for key, text in EXPERIMENTS.items()]
    else:
        with run_command() as track:
            from sunlayer.experiments import record

            content = result = record.reproduce(name, output, effort=effort, seed=seed, track=track)
        lines = [result["summary"], *(f"Wrote {file}" for file in result["files"])]
    if as_json:
        print_json(content)
    else:
        print("\n".join(lines))
