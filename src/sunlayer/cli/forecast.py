"""``sunlayer forecast``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sunlayer.cli.console import list_closing_lines, print_json, print_lines, run_command
from sunlayer.cli.options import (
    Json,
    Overwrite,
    Report,
    add_shared_options,
    parse_number,
    pop_settings,
)
from sunlayer.report import formatting


@add_shared_options("axes", "seed", "device")
def forecast(
    clean: Annotated[
        Path,
        Argument(metavar="CLEAN", help="A pilot set: at least 50 clean samples; 200 are enough."),
    ],
    sigma: Annotated[
        float,
        Option(metavar="S", parser=parse_number, help="Standard deviation of the expected noise."),
    ],
    samples: Annotated[
        str | None,
        Option(metavar="N,N,...", help="Sizes of the training set; by default up to 20 pilots."),
    ] = None,
    target_mse: Annotated[
        float | None, Option(metavar="E", help="Also find how many samples this error takes.")
    ] = None,
    within: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Or an error this far above the oracle's: 0.1 for 10%."),
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="NAME,NAME,...", help="The methods; by default all eight.")
    ] = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Forecast each method's error against the number of clean examples, before training."""
    with run_command() as track:
        from sunlayer.workflow.files import forecast_file

        goals = {"samples": _parse_list(samples), "target_mse": target_mse, "within": within}
        goals["methods"] = _parse_list(methods)
        settings, read_options = pop_settings({"sigma": sigma, **options})
        arguments = goals, report, overwrite, read_options, track
        result = forecast_file(clean, settings, *arguments).to_dict()
    if as_json:
        print_json(result)
        return
    print(formatting.summarize_forecast(result), end="\n\n")
    _print_table(result)
    print_lines([*formatting.format_forecast(result), *list_closing_lines(result, report)])


def _parse_list(text: str | None) -> list[float | str] | None:
    if text is None:
        return None
    items = [item.strip() for item in text.split(",")]
    return [int(item) if item.isdecimal() else parse_number(item) for item in items]


def _print_table(result: dict[str, Any]) -> None:
    print("Mean squared error on new samples, with its 90% interval.\n")
    for method, errors in result["mse"].items():
        print(f"{method}, by {result['basis'][method]}")
        rows = zip(result["samples"], errors, result["mse_interval"][method], strict=True)
        for count, error, (low, high) in rows:
            print(f"{count:>11,} samples  {error:<9.3g} {low:.3g} to {high:.3g}")
        if needs := result["samples_needed"]:
            print(
                f"  for {result['target_mse']:.3g}: {formatting.format_sample_size(needs[method])}"
            )
    print()
