"""Run each job that has no cached result, one at a time, and write the page."""

import argparse
import compileall
from pathlib import Path

import sunlayer
from benchmarks.speed import features, goals
from benchmarks.speed.page import render_page
from benchmarks.store import run_jobs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", required=True, help="an interpreter with BM3D")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only jobs with this text")
    args = parser.parse_args()
    compileall.compile_dir(Path(sunlayer.__file__).parent, quiet=1)  # as installing does
    directory = Path("build/speed").resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if metrics := run_jobs(
        "speed", goals.list_jobs(args.peers, directory) | features.list_jobs(directory), args.only
    ):
        Path("docs/results-speed.md").write_text(render_page(metrics))


if __name__ == "__main__":
    main()
