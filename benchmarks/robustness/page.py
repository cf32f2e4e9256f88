"""The page of results."""
# ruff: noqa: E501 (the page is Markdown)

from statistics import geometric_mean, mean, median

from benchmarks.markdown import format_table
from benchmarks.robustness import overhead
from benchmarks.robustness.corruptions import CORRUPTIONS
from benchmarks.robustness.matrix import MAX_MEAN_REGRET, MAX_MSE_RATIO, Case, list_cases
from benchmarks.robustness.real_files import FILES, FMD_FIELDS, FMD_FRAMES
from benchmarks.robustness.signals import SIGNALS

EFFORTS = ("quick", "standard")
UNTUNED_VARIANT = 3
RUNS = {
    "`quick`": list_cases(0, "quick"),
    "`quick`, other draws": list_cases(UNTUNED_VARIANT, "quick"),
    "`standard`, a quarter": list_cases(0, "standard", stride=4),
}

PAGE = """# Robustness

`python -m benchmarks.robustness` writes this page, from one seed for each case, on {machine}.
[The check](theory/robustness.md) explains the method.

## The matrix

Each of {signal_count} kinds of signal goes under each of {corruption_count} corruptions, through `sl.denoise` with no option but
the effort. `benchmarks/robustness` defines both. **Regret** is our MSE over the lowest of a Gaussian filter with a
width for each axis, a median filter and truncated PCA, each tuned on the truth. Means are geometric. The goals are that
no result has over {max_ratio} times its input's MSE, and a mean regret under {max_regret}. The defaults were developed on the
first run's cases. The second has other crops, scenes and noise, which played no part in that.

{summary}

Regret at `quick`, in the first run. Above 1, a tuned classical filter is better.

{regrets}

Hot pixels are [kept on purpose](theory/robustness.md#impulses), and make up about half of the input's error here.
Stripes [stay](theory/defects.md#stripes) where they cannot be told from signal. The cases with the highest MSE relative to their input are:

{worst}

## Real files

The command, with no option but `--effort`. Figures are MSE against the reference, which holds noise of its own, so
only differences within a row matter. The Gaussian filter has a width for each axis, tuned on the reference. These
files were used in development. "Ahead" counts the runs at each effort that are at least as good as that filter.

{files}

The images are 4 frames of each of 7 fields of the FMD test set (Zhang et al., 2019), against the mean of 50 frames;
some fields drift or bleach. The even frames of each two-photon movie are scored on the odd ones. Jasper Ridge is
scaled to a maximum of 1, with added noise of sigma 0.1. Repeats of an X-ray fluorescence spectrum are scored on the mean
of the other repeats among 32. {fallbacks} of these runs fell back.

## Time

Seconds of a `quick` call under white noise, as the median of five in a process that has loaded its libraries. "Check" is
the bound and the validation of what SURE optimized; its goal is at most 15% of the rest. "Analysis" is the search
of the residual for impulses, varying levels and correlation.

{times}
"""


def render_summary(metrics: dict) -> str:
    rows = [["run", "cases", "worse than the input", "highest MSE ratio", "mean regret"]]
    rows[0] += [
        "regret over 1.1",
        "fallbacks",
        "90% intervals that hold",
        "median ratio of their ends",
    ]
    for name, cases in RUNS.items():
        results = [metrics[case.key] for case in cases]
        ratios, regrets = ([result[key] for result in results] for key in ("ratio", "regret"))
        rows.append(
            [
                name,
                len(results),
                sum(ratio > MAX_MSE_RATIO for ratio in ratios),
                f"{max(ratios):.2f}",
                f"{geometric_mean(regrets):.2f}",
                sum(regret > 1.1 for regret in regrets),
                sum(result["has_fallback"] for result in results),
                f"{mean(result['is_covered'] for result in results):.0%}",
                f"{median(result['interval_ratio'] for result in results):.1f}",
            ]
        )
    return format_table(rows)


def render_regrets(metrics: dict) -> str:
    rows = [["corruption", *SIGNALS, "mean"]]
    for name in CORRUPTIONS:
        regrets = [metrics[Case(signal, name, 0, "quick").key]["regret"] for signal in SIGNALS]
        rows.append([name, *(f"{x:.2f}" for x in [*regrets, geometric_mean(regrets)])])
    return format_table(rows)


def render_worst(metrics: dict) -> str:
    runs = [(name, case) for name, cases in RUNS.items() for case in cases]
    runs.sort(key=lambda run: -metrics[run[1].key]["ratio"])
    rows = [
        [case.signal, case.corruption, name, f"{metrics[case.key]['ratio']:.2f}"]
        for name, case in runs[:5]
    ]
    return format_table([["signal", "corruption", "run", "MSE ratio"], *rows])


def render_files(metrics: dict) -> str:
    groups = {field: [f"{field}/{frame}" for frame in FMD_FRAMES] for field in FMD_FIELDS}
    groups |= {name: [name] for name in FILES if "/" not in name}
    rows = [["file", "noise model", "input", "Gaussian filter", *EFFORTS, "ahead"]]
    for label, names in groups.items():
        runs = [[metrics[f"{name}/{effort}"] for name in names] for effort in EFFORTS]
        errors = [mean(run[key] for run in runs[0]) for key in ("input", "gaussian")]
        errors += [mean(run["ours"] for run in each) for each in runs]
        wins = [sum(run["ours"] <= run["gaussian"] for run in each) for each in runs]
        texts = [f"{error:,.0f}" if error > 1000 else f"{error:.3g}" for error in errors]
        ahead = f"{wins[0]} and {wins[1]} of {len(names)}"
        ahead = ahead if min(wins) == len(names) else f"**{ahead}**"
        rows.append([label, ", ".join(sorted({run["noise"] for run in runs[0]})), *texts, ahead])
    return format_table(rows)


def render_times(metrics: dict) -> str:
    rows = [["input", "total", "check", "added", "analysis", "both added"]]
    for name in overhead.INPUTS:
        total, check, analysis = (metrics[name][key] for key in ("total", "check", "analysis"))
        rest = total - check - analysis
        rows.append([name, f"{total:.2f}", f"{check:.2f}", f"{check / rest:.0%}"])
        rows[-1] += [f"{analysis:.2f}", f"{(check + analysis) / rest:.0%}"]
    return format_table(rows)


def render_page(metrics: dict, machine: str) -> str:
    runs = [metrics[f"{name}/{effort}"] for name in FILES for effort in EFFORTS]
    return PAGE.format(
        machine=machine,
        signal_count=len(SIGNALS),
        corruption_count=len(CORRUPTIONS),
        max_ratio=MAX_MSE_RATIO,
        max_regret=MAX_MEAN_REGRET,
        summary=render_summary(metrics),
        regrets=render_regrets(metrics),
        worst=render_worst(metrics),
        files=render_files(metrics),
        fallbacks=sum(run["has_fallback"] for run in runs) or "None",
        times=render_times(metrics),
    )
