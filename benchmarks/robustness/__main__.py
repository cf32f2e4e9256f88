"""Run each job that has no cached result, and write the page."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.ours import describe_machine
from benchmarks.robustness import overhead, real_files
from benchmarks.robustness.matrix import measure_case
from benchmarks.robustness.page import EFFORTS, RUNS, render_page
from benchmarks.store import run_jobs


def list_jobs() -> dict:
    jobs = {case.key: partial(measure_case, case) for cases in RUNS.values() for case in cases}
    for name in real_files.FILES:
        jobs |= {f"{name}/{x}": partial(real_files.measure_file, name, x) for x in EFFORTS}
    return jobs | {name: partial(overhead.measure_overhead, name) for name in overhead.INPUTS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.robustness", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="run only jobs with this text")
    if metrics := run_jobs("robustness", list_jobs(), parser.parse_args().only):
        Path("docs/results-robustness.md").write_text(render_page(metrics, describe_machine()))


if __name__ == "__main__":
    main()
