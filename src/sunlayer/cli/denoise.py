"""``sunlayer denoise``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sunlayer.cli.console import print_result, run_command
from sunlayer.cli.options import Json, Overwrite, Report, add_shared_options, pop_settings


@add_shared_options()
def denoise(
    noisy: Annotated[
        Path,
        Argument(
            metavar="INPUT", help="An image, stack, volume or table, or a directory of files."
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="Where to write; the extension sets the format.")
    ],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="A saved model, to apply without fitting.")
    ] = None,
    save_model: Annotated[Path | None, Option(metavar="FILE", help="Also save the model.")] = None,
    save_sigma: Annotated[
        Path | None, Option(metavar="FILE", help="Also save each element's noise level.")
    ] = None,
    save_outliers: Annotated[
        Path | None, Option(metavar="FILE", help="Also save a mask of the outliers.")
    ] = None,
    dtype: Annotated[
        str,
        Option(
            metavar="NAME", help="float, or same to round and clip to the input's integer type."
        ),
    ] = "float",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Apply the model on this Dask cluster.")
    ] = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Denoise a file of similar samples, an image or a volume, and estimate the error."""
    with run_command() as track:
        from sunlayer.workflow.files import denoise_file

        settings, options["read_options"] = pop_settings(options)
        options.update(model=model, save_model=save_model, dtype=dtype, scheduler=scheduler)
        options.update(save_sigma=save_sigma, save_outliers=save_outliers)
        options.update(report=report, overwrite=overwrite, track=track)
        result = denoise_file(noisy, output, settings, **options)
    print_result(result.to_dict(), as_json, output, save_model, save_sigma, save_outliers, report)
