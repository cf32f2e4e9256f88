"""Compare forecast and estimated errors with true errors. An interrupted run is resumed."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.forecast import gain, jobs, page, timing
from benchmarks.forecast.pools import LEVELS, POOLS, SEEDS, Case
from sunlayer.forecasting.forecaster import FORECAST_METHODS

_WITH_NETWORK = ("heartbeats", "8 x 8 digits", "photograph patches")


def iterate_jobs() -> Iterator[jobs.Job]:
    for name in POOLS:
        for level in LEVELS:
            yield from ((Case(name, level, seed), "forecast") for seed in SEEDS)
            for task in (*FORECAST_METHODS, *jobs.NOISY):
                if task != "network" or (level == 1 and name in _WITH_NETWORK):
                    yield Case(name, level, 0), task


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecast", description=__doc__)
    parser.add_argument("--log", type=Path, default=Path("build/forecast"), help="a directory")
    parser.add_argument("--page", type=Path, default=Path("docs/results-forecast.md"))
    args = parser.parse_args()
    args.log.mkdir(parents=True, exist_ok=True)
    jobs.run_pending_jobs(iterate_jobs(), args.log / "log.jsonl", os.cpu_count())
    parts = {}
    for name, part in {"gain": gain, "timing": timing}.items():
        path = args.log / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(part.run_benchmark()))
        parts[name] = json.loads(path.read_text())
    page.write_page(args.page, jobs.read_log(args.log / "log.jsonl"), **parts)


if __name__ == "__main__":
    main()
