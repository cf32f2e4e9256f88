"""The page of speeds."""

from benchmarks.cases import MAIN_CASES
from benchmarks.markdown import format_table
from benchmarks.speed import features, goals
from sunlayer.experiments import EXPERIMENTS

_TOOLS = {
    "quick": "`quick`",
    "quick, few": "`quick`, fitted to 1,000 examples",
    "standard": "`standard`",
    "tv, default": "total variation, default tolerance",
    "tv": "total variation, converged",
    "bm3d": "BM3D",
}


def format_goal_status(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def format_cost(entry: dict | None) -> str:
    return f"{entry['seconds']:.3g} s, {entry['gibibytes']:.2f} GiB" if entry else ""


def build_goal_rows(start: dict, applied: dict) -> list:
    def build_speedup_row(ours: str, peer: str, goal: int) -> list[str]:
        ratio = applied[peer]["seconds"] / applied[ours]["seconds"]
        is_met = ratio >= goal and applied[ours]["mse"] < applied[peer]["mse"]
        description = f"{_TOOLS[ours]}: {goal:,} times as fast as {_TOOLS[peer]}"
        return [description, f"{ratio:,.0f} times", format_goal_status(is_met)]

    return [
        ["goal", "measured", ""],
        build_speedup_row("quick", "tv", 30),
        build_speedup_row("quick", "tv, default", 30),
        build_speedup_row("quick, few", "tv", 30),
        build_speedup_row("quick, few", "tv, default", 30),
        build_speedup_row("standard", "bm3d", 1000),
        [
            "`sunlayer --help` is quicker than importing `scipy.optimize`",
            f"{start['help']:.2f} s against {start['scipy']:.2f} s",
            format_goal_status(start["help"] < start["scipy"]),
        ],
        [
            "1,000 noisy images, file to file at `quick`, in 5 s",
            f"{start['thousand']:.1f} s, with an error of {start['mse']:#.3g}",
            format_goal_status(start["thousand"] < 5),
        ],
    ]


def build_quick_rows(metrics: dict) -> list:
    rows = [["collection", "sigma", "learns from", "error", "to linear", "time and memory"]]
    for case in MAIN_CASES:
        entry = metrics[f"quick/{case.key}"]
        source = "examples" if case.examples else "noisy data"
        error, ratio = f"{entry['mse']:#.3g}", f"{entry['mse'] / entry['linear']:.2f}"
        rows.append([case.name, case.sigma, source, error, ratio, format_cost(entry)])
    return rows


def render_feature_table(metrics: dict, group: str) -> str:
    rows = [["", "size", "Python", "ten times the size", "command", "ten times the size"]]
    for feature in features.GROUPS[group]:
        entries = [metrics[f"{group}/{feature.name}/{n * feature.size}"] for n in (1, 10)]
        costs = [
            format_cost(entry.get(interface))
            for interface in ("python", "command")
            for entry in entries
        ]
        rows.append([feature.name, f"{feature.size:,}", *costs])
    return format_table(rows)


def render_page(metrics: dict) -> str:
    start, applied = metrics["goals/start-up"], metrics["goals/applying"]
    tools = [["", "images per second", "error"]]
    for key, name in _TOOLS.items():
        tools.append([name, f"{1 / applied[key]['seconds']:,.1f}", f"{applied[key]['mse']:#.3g}"])
    reproductions = [
        [f"`{name}`", format_cost(metrics[f"reproduce/{name}"])] for name in EXPERIMENTS
    ]
    return f"""# Speed

`python -m benchmarks.speed` writes this page. It ran on {start["machine"]}.
There, starting Python and importing torch takes {start["torch"]:.1f} s.

## Goals

The images are Fashion-MNIST's, 28 x 28, with noise of sigma 0.5.

{format_table(build_goal_rows(start, applied))}

Models are fitted to the 60,000 clean examples, unless stated, and applied to 10,000 other images
with protection on. The peers' strengths are tuned on the truth. They take one image at a time, on
one core, and are timed and scored on fewer images. Our times, and that at the default tolerance,
are medians of {goals.REPEAT_COUNT} runs.

{format_table(tools)}

## Quick effort

One `sl.denoise` call in a new process, loading torch included, on the
[main collections](results.md). The goals are 15 s and the best linear filter's error, or 0.9 of it
on Fashion-MNIST and MNIST.

{format_table(build_quick_rows(metrics))}

## Every feature

Each figure is one run in a new process: its time, and its peak resident memory. Through Python the
time is that of the call alone. Through the command it includes starting, reading and writing. The
samples are smooth random shapes of {features.IMAGE_SIZE} x {features.IMAGE_SIZE} \
under noise of sigma
{features.SIGMA}, which no default was tuned on.

### Methods

Fits are to noisy samples, at `quick` effort. Python applies a model by `transform`; the command
also measures the noise and estimates the error.

{render_feature_table(metrics, "methods")}

### Other jobs

The forecast is for all methods, at five times the pilot's size. `invert` has no command.

{render_feature_table(metrics, "others")}

### Reproductions

Through the command, at `quick` effort. The papers fix their sizes.

{format_table([["experiment", "command"], *reproductions])}
"""
