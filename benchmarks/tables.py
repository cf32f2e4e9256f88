"""The page of results."""

from collections.abc import Callable
from statistics import geometric_mean

from benchmarks import markdown
from benchmarks.cases import MAIN_CASES, UNTUNED_CASES, Case

CLASSICAL = ("bm3d", "nl-means", "tv", "wavelets")
Row = dict[str, dict]
Column = Callable[[Case, Row], str]


def make_metric_column(tool: str, name: str = "mse", style: str = "#.3g") -> Column:
    return lambda case, row: format(row[tool][name], style) if tool in row else ""


def get_network_result(row: Row) -> dict | None:
    return row.get("drunet") or row.get("n2v")


def compute_mse_ratio(peer: dict) -> float:
    """Return sunlayer's MSE divided by the peer's, on the samples that the peer denoised."""
    return peer["ours_on_same"] / peer["mse"]


def format_classical_ratio(case: Case, row: Row) -> str:
    ratios = [compute_mse_ratio(row[tool]) for tool in CLASSICAL if tool in row]
    return f"{max(ratios):.2f}" if ratios else ""


def make_speedup_column(name: str) -> Column:
    return lambda case, row: (
        f"{row['drunet'][name] / row['standard']['apply_seconds']:.1f}" if "drunet" in row else ""
    )


def format_goal_status(case: Case, row: Row) -> str:
    excess = row["standard"]["mse"] / case.goal - 1
    return f"{case.goal:#.3g}, " + ("met" if excess <= 0 else f"**missed by {excess:.1%}**")


def format_estimate(case: Case, row: Row) -> str:
    ours = row["standard"]
    low, high = ours["estimated_low"], ours["estimated_high"]
    suffix = "" if low <= ours["mse"] <= high else ", **outside**"
    value, low, high = (x / ours["mse"] for x in (ours["estimated_mse"], low, high))
    return f"{value:.2f} ({low:.2f} to {high:.2f}){suffix}"


def render_table(cases: list[Case], results: dict[str, Row], columns: dict[str, Column]) -> str:
    columns = {
        "collection": lambda case, row: case.name,
        "sigma": make_metric_column("standard", "sigma", ".2g"),
        "learns from": lambda case, row: "examples" if case.examples else "noisy data",
        **columns,
    }
    cells = {
        title: [column(case, results[case.key]) for case in cases]
        for title, column in columns.items()
    }
    filled = {title: values for title, values in cells.items() if any(values)}
    return markdown.format_table([list(filled), *zip(*filled.values(), strict=True)])


def render_page(results: dict[str, Row]) -> str:
    errors = {
        "standard": make_metric_column("standard"),
        "goal": format_goal_status,
        "linear": make_metric_column("linear"),
        "BM3D": make_metric_column("bm3d"),
        "non-local means": make_metric_column("nl-means"),
        "total variation": make_metric_column("tv"),
        "wavelets": make_metric_column("wavelets"),
        "DRUNet": make_metric_column("drunet"),
        "Noise2Void": make_metric_column("n2v"),
    }
    to_linear = {"to linear": lambda case, row: f"{compute_mse_ratio(row['linear']):.2f}"}
    ratios = {
        "to the best classical": format_classical_ratio,
        **to_linear,
        "to the network": lambda case, row: (
            f"{compute_mse_ratio(get_network_result(row)):.2f}" if get_network_result(row) else ""
        ),
    }
    machines = list(
        dict.fromkeys(results[c.key]["standard"]["machine"] for c in MAIN_CASES + UNTUNED_CASES)
    )
    costs = {
        "machine": lambda case, row: str(1 + machines.index(row["standard"]["machine"])),
        "standard, s": make_metric_column("standard", "seconds", ".0f"),
        "GiB": make_metric_column("standard", "gibibytes", ".1f"),
        "samples applied per s": lambda case, row: (
            f"{row['standard']['count'] / row['standard']['apply_seconds']:,.0f}"
        ),
        "times DRUNet": make_speedup_column("apply_seconds"),
        "times DRUNet in bfloat16": make_speedup_column("apply_seconds_bf16"),
    }
    estimates = {
        "measured / true sigma": lambda case, row: (
            "given" if case.examples else f"{row['standard']['sigma_ratio']:.4f}"
        ),
        "estimated / true error (90% interval)": format_estimate,
    }
    protection = {
        "ordinary samples flagged": make_metric_column("standard", "flagged", ".1%"),
        "change in error": make_metric_column("standard", "protection_cost", "+.1%"),
        "planted peaks flagged": make_metric_column("standard", "peak_flagged", ".0%"),
        "height kept": make_metric_column("standard", "peak_protected", ".0%"),
        "height kept without protection": make_metric_column("standard", "peak_unprotected", ".0%"),
    }
    others = {
        "standard": make_metric_column("standard"),
        "linear": make_metric_column("linear"),
        **to_linear,
        **estimates,
    }
    other_ratios = [compute_mse_ratio(results[case.key]["linear"]) for case in UNTUNED_CASES]
    machine_list = "\n".join(f"{number}. {machine}" for number, machine in enumerate(machines, 1))
    return f"""# Results

`python -m benchmarks` writes this page. [Benchmarks](benchmarks.md) gives the method.
All figures of a row come from one run on one of these machines:

{machine_list}

## Error

Mean squared error per value. `standard` is sunlayer's default effort.
[Speed](results-speed.md#quick-effort) has `quick`.

{render_table(MAIN_CASES, results, errors)}

The error of `standard` divided by each peer's, on the samples that the peer denoised. Above 1,
sunlayer loses.

{render_table(MAIN_CASES, results, ratios)}

## Time and memory

{render_table(MAIN_CASES, results, costs)}

## Noise level and estimated error

{render_table(MAIN_CASES, results, estimates)}

## Protection of unusual samples

{render_table(MAIN_CASES, results, protection)}

## Collections that were not tuned on

The geometric mean of the ratio to the best linear filter is {geometric_mean(other_ratios):.2f}, \
and the worst is {max(other_ratios):.2f}.

{render_table(UNTUNED_CASES, results, others)}
"""
