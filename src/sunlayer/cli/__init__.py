"""The ``sunlayer`` command. Commands import the numerics only when they run."""

from typing import Annotated

import typer

from sunlayer import __version__
from sunlayer.cli.certify import certify
from sunlayer.cli.demo import demo
from sunlayer.cli.denoise import denoise
from sunlayer.cli.fit import fit
from sunlayer.cli.forecast import forecast
from sunlayer.cli.inspect import inspect
from sunlayer.cli.reproduce import reproduce

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (denoise, fit, forecast, inspect, demo, certify, reproduce):
    app.command()(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sunlayer {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Denoise collections of similar signals at high noise, with an estimate of the error."""
