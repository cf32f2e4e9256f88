"""``sunlayer fit``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sunlayer.cli.console import print_result, run_command
from sunlayer.cli.options import Json, Overwrite, Report, add_shared_options, pop_settings


@add_shared_options()
def fit(
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    noisy: Annotated[
        Path | None,
        Argument(help="Noisy samples: to learn from or, with --examples, to measure sigma on."),
    ] = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fit a model and save it, for use with `denoise --model`."""
    with run_command() as track:
        from sunlayer.workflow.files import fit_file

        settings, options["read_options"] = pop_settings(options)
        options.update(report=report, overwrite=overwrite, track=track)
        result = fit_file(noisy, output, settings, **options)
    print_result(result.to_dict(), as_json, output, report)
