"""Run sunlayer and the peer tools, one job at a time, and write docs/results.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cases import MAIN_CASES, UNTUNED_CASES, Case
from benchmarks.linear import apply_optimal_linear_filter
from benchmarks.tables import render_page

Metrics = dict[str, dict[str, float | str]]  # by tool, then by name


def measure_case(case: Case, repeat: int, peers: str | None) -> Metrics:
    arrays = case.make_arrays(repeat)
    results: dict[str, dict] = {"linear": {"estimate": apply_optimal_linear_filter(arrays)}}
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "case.npz")
        np.savez(source, **arrays)

        def run_tool(python: str, module: str, name: str, *options: str) -> None:
            output_path = Path(directory, f"{name}.npz")
            command = [python, "-m", f"benchmarks.{module}", name, source, output_path, *options]
            job = subprocess.run(command, capture_output=True, text=True, check=False)
            if job.returncode:
                raise SystemExit(f"{name} failed on {case.key}:\n{job.stderr}")
            for key, value in (dict(np.load(output_path)) if output_path.exists() else {}).items():
                tool, metric_name = key.split("/")
                results.setdefault(tool, {})[metric_name] = value if value.ndim else value.item()

        run_tool(sys.executable, "ours", "standard")
        if case.goal is not None and peers:
            run_tool(peers, "peers", "classical")
            if arrays["noisy"].ndim == 3:
                seconds = str(results["standard"]["seconds"])
                run_tool(peers, "peers", "drunet" if case.examples else "n2v", "--seconds", seconds)

    def compute_mse(estimate: np.ndarray) -> float:
        return float(np.square(estimate - arrays["truth"][: len(estimate)]).mean(dtype=float))

    our_estimate = results["standard"]["estimate"]
    for metrics in results.values():
        estimate = metrics.pop("estimate")
        metrics |= {"mse": compute_mse(estimate), "count": len(estimate)}
        metrics["ours_on_same"] = compute_mse(our_estimate[: len(estimate)])
    results["standard"]["sigma"] = float(arrays["sigma"])
    return results


def average_repeats(repeats: list[Metrics]) -> Metrics:
    return {
        tool: {
            name: value
            if isinstance(value, str)
            else float(np.mean([r[tool][name] for r in repeats]))
            for name, value in metrics.items()
        }
        for tool, metrics in repeats[0].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the interpreter that has the peers")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only rows with this text")
    parser.add_argument("--figures", type=Path, default=Path("build/benchmark.json"))
    parser.add_argument("--tables", type=Path, default=Path("docs/results.md"))
    args = parser.parse_args()
    if "SUNLAYER_DATA" not in os.environ:
        parser.error("set SUNLAYER_DATA to the directory of public data; see docs/benchmarks.md")

    resume = args.only and args.figures.exists()
    results = json.loads(args.figures.read_text()) if resume else {}
    args.figures.parent.mkdir(parents=True, exist_ok=True)
    for case in MAIN_CASES + UNTUNED_CASES:
        if args.only in case.key:
            row = average_repeats(
                [measure_case(case, repeat, args.peers) for repeat in range(case.repeats)]
            )
            results[case.key] = row
            args.figures.write_text(json.dumps(results, indent=1))
            errors = ", ".join(f"{tool} {metrics['mse']:.4g}" for tool, metrics in row.items())
            print(f"{case.key}: {errors}; {row['standard']['seconds']:.0f} s", flush=True)
    if all(case.key in results for case in MAIN_CASES + UNTUNED_CASES):
        args.tables.write_text(render_page(results))
    else:
        print(f"Some rows have not been run, so {args.tables} is left as it is.")


if __name__ == "__main__":
    main()
