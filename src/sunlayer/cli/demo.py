"""``sunlayer demo``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from sunlayer.cli import options
from sunlayer.cli.console import print_json, run_command
from sunlayer.report.formatting import format_interval


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The directory for the picture.")
    ] = Path("sunlayer-demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Denoise random Shepp-Logan phantoms, and compare the true error with the estimate."""
    with run_command() as track:
        from sunlayer.workflow.demo import run_demo

        result = run_demo(output, seed=seed, track=track)
    if as_json:
        print_json(asdict(result))
        return
    print("Mean squared error per pixel. sunlayer sees only the noisy images, at quick effort;")
    print("the other two are tuned on the clean ones.")
    for case in result.cases:
        print(f"\nPhantoms of {case.name}: {case.reading}")
        print(f"  sigma                 {case.true_sigma:g}, estimated as {case.sigma:.4g}")
        print(f"  wavelets              {case.wavelets_mse:.3g}")
        print(f"  total variation       {case.total_variation_mse:.3g}")
        print(f"  sunlayer, true        {case.true_mse:.3g}")
        estimate = format_interval(case.estimated_mse, case.estimated_mse_interval)
        print(f"  sunlayer, estimated   {estimate}")
    print(f"\nWrote {result.picture}")
