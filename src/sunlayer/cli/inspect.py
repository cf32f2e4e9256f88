"""``sunlayer inspect``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sunlayer.cli.console import print_json, print_lines, run_command
from sunlayer.cli.options import Json, add_shared_options, pop_settings
from sunlayer.report import formatting


@add_shared_options("axes", "device")
def inspect(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model.")],
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="Samples such as it is to denoise.")
    ] = None,
    radius: Annotated[
        float | None,
        Option(metavar="R", help="Length of the steps: in the code, or else in the input."),
    ] = None,
    points: Annotated[
        int, Option(metavar="N", help="The maximum number of samples to measure at.")
    ] = 100,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Describe a saved model, and measure its stability."""
    with run_command():
        from sunlayer.workflow.files import inspect_file

        result = inspect_file(model, data, radius, points, *pop_settings(options)).to_dict()
    if as_json:
        print_json(result)
    else:
        print_lines(_list_summary_lines(result))


def _list_summary_lines(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Method", formatting.format_method(result)
    noise = f"{result['noise_model']} noise of sigma {result['sigma']:.4g}"
    yield "Takes", f"{result['reading']}, with {noise}"
    source = {"clean": "clean examples", "noisy": "noisy data"}[result["fitted_on"]]
    yield "Fitted", f"to {source} at {result['effort']} effort; {result['stored_values']:,} values"
    yield "Unusual", "samples are protected" if result["protects"] else "samples are not protected"
    if result["estimated_mse"] is not None:
        error = formatting.format_interval(
            result["estimated_mse"], result["estimated_mse_interval"]
        )
        where = "new samples" if result["fitted_on"] == "clean" else "the noisy data"
        yield "Error", f"estimated MSE {error} on {where}"
    yield from formatting.format_oracle_gap(result)
    if result["decoder"]:
        yield "Decoder", f"{result['latent_dim']} inputs, activation {result['activation']}"
        yield from formatting.format_stability("", result["decoder"])
    if result["denoiser"]:
        yield from formatting.format_stability("Denoiser", result["denoiser"])
    if result["decoder"] or result["denoiser"]:
        yield "Note", formatting.STABILITY_NOTE
    yield from (("Note", note) for note in result["notes"])
