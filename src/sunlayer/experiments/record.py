"""Run an experiment, and write its figures and numbers to a directory."""

import json
from pathlib import Path
from typing import Any

from sunlayer.errors import check_choice, check_integer
from sunlayer.experiments import EXPERIMENTS, ExperimentSettings, run_experiment
from sunlayer.io import check_target, create_directory, stage_file
from sunlayer.plain import to_json_compatible
from sunlayer.progress import ProgressCallback, ignore_progress


def reproduce(
    name: str,
    output_directory: Path,
    *,
    effort: str = "standard",
    seed: int = 0,
    track: ProgressCallback = ignore_progress,
) -> dict[str, Any]:
    """Write ``NAME.json`` and ``NAME*.png``. Return the numbers, a summary and the file names."""
    check_choice("experiment", name, EXPERIMENTS)
    check_choice("effort", effort, ("quick", "standard"))
    check_integer(seed, "seed", 0)
    create_directory(output_directory)
    paths = [output_directory / f"{name}.json"]
    check_target(paths[0], overwrite=True)

    from sunlayer.plotting.panels import save_figure  # imports Matplotlib, so after validation

    result = run_experiment(name, ExperimentSettings(effort == "quick", seed, track))
    numbers = to_json_compatible(result.numbers)
    record = {"name": name, "effort": effort, "seed": seed, "numbers": numbers}
    with stage_file(paths[0]) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=1, allow_nan=False))
    for suffix, figure in result.figures.items():
        paths.append(output_directory / (f"{name}-{suffix}.png" if suffix else f"{name}.png"))
        save_figure(figure, paths[-1])
    return {**record, "summary": result.summary, "files": [str(path) for path in paths]}
