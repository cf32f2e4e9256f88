"""The results page of the calibration benchmark, and its plot."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.forecast.jobs import NOISY, Job
from benchmarks.forecast.pools import FACTOR, LEVELS, POOLS, SEEDS, Case
from benchmarks.markdown import format_table
from sunlayer.assessment.error import INTERVAL_Z_SCORE
from sunlayer.forecasting.forecaster import FORECAST_METHODS

_COLUMNS = "cases", "median miss", "worst miss", "within 10%", "in the interval", "width / miss"


class Prediction(NamedTuple):
    """A predicted MSE with its interval, and the measured MSE."""

    name: str
    value: float
    low: float
    high: float
    outcome: float

    @property
    def is_precise(self) -> bool:
        """Whether the standard error is under 5% of `value`."""
        return (self.high - self.low) / (2 * INTERVAL_Z_SCORE) < 0.05 * self.value


def iterate_forecasts(log: dict[Job, dict], method: str) -> Iterator[Prediction]:
    for (case, task), entry in log.items():
        if task == "forecast" and (outcome := log.get((Case(case.name, case.level, 0), method))):
            metrics = entry["mse"][method][0], *entry["mse_interval"][method][0]
            yield Prediction(case.name, *metrics, outcome["mse"])


def list_estimates(log: dict[Job, dict], tasks: Iterable[str]) -> list[Prediction]:
    return [
        Prediction(
            case.name, entry["estimated_mse"], *entry["estimated_mse_interval"], entry["mse"]
        )
        for (case, task), entry in log.items()
        if task in tasks
    ]


def render_summary(groups: dict[str, list[Prediction]], title: str) -> str:
    rows = [(title, *_COLUMNS)]
    for label, predictions in groups.items():
        if not predictions:
            rows.append((label, "0", *[""] * 5))
            continue
        value, low, high, outcome = np.array([prediction[1:] for prediction in predictions]).T
        relative_error, width = abs(value / outcome - 1), (high - low) / (2 * outcome)
        fractions = (relative_error <= 0.1).mean(), ((low <= outcome) & (outcome <= high)).mean()
        cells = (
            f"{np.median(relative_error):.1%}",
            f"{relative_error.max():.0%}",
            *(f"{s:.0%}" for s in fractions),
        )
        rows.append(
            (
                label,
                str(len(predictions)),
                *cells,
                f"{np.median(width) / np.median(relative_error):.2f}",
            )
        )
    return format_table(rows)


def plot_calibration(path: Path, by_method: dict[str, list[Prediction]]) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for index, (name, pool) in enumerate(POOLS.items()):
        style = {
            "color": f"C{index}",
            "marker": "o" if pool.is_tuning_set else "D",
            "ms": 4,
            "ls": "",
        }
        others = [
            p
            for m, predictions in by_method.items()
            for p in predictions
            if p.name == name and m != "auto"
        ]
        label = name + ("" if pool.is_tuning_set else " (not tuned on)")
        left.plot(
            [p.outcome for p in others], [p.value for p in others], alpha=0.6, label=label, **style
        )
        predictions = sorted(
            (p for p in by_method["auto"] if p.name == name), key=lambda p: p.outcome
        )
        ratio, low, high = np.array([np.divide(p[1:4], p.outcome) for p in predictions]).T
        positions = index + np.linspace(-0.36, 0.36, len(predictions))
        right.errorbar(positions, ratio, [ratio - low, high - ratio], elinewidth=0.8, **style)
    left.set(
        xscale="log",
        yscale="log",
        xlabel="outcome",
        ylabel="forecast",
        title="Error of the other methods",
    )
    left.axline((0.01, 0.01), (0.1, 0.1), color="k", lw=0.7, zorder=0)
    left.legend(fontsize="small")
    right.axhspan(0.9, 1.1, color="0.92", zorder=0)
    right.axhline(1, color="k", lw=0.7)
    right.set(xticks=[], ylabel="forecast / outcome", title="auto, with 90% intervals")
    right.set_xlabel("collections as on the left; within each, rising noise")
    figure.savefig(path, dpi=100)


def write_page(path: Path, log: dict[Job, dict], gain: list[dict], timing: list[dict]) -> None:
    by_method = {method: list(iterate_forecasts(log, method)) for method in FORECAST_METHODS}
    all_predictions = [
        prediction for predictions in by_method.values() for prediction in predictions
    ]
    plot_calibration(path.with_name("forecast.png"), by_method)

    def select_untuned(predictions: list[Prediction]) -> list[Prediction]:
        return [
            prediction for prediction in predictions if not POOLS[prediction.name].is_tuning_set
        ]

    auto = {
        name: [prediction for prediction in by_method["auto"] if prediction.name == name]
        for name in POOLS
    }
    auto |= {"**all**": by_method["auto"], "**not tuned on**": select_untuned(by_method["auto"])}
    methods = by_method | {
        "**all**": all_predictions,
        "**not tuned on**": select_untuned(all_predictions),
    }
    sources = {"examples, sigma given": FORECAST_METHODS, **{task: [task] for task in NOISY}}
    estimated = {}
    for label, tasks in sources.items():
        estimated[label] = predictions = list_estimates(log, tasks)
        estimated[f"{label}; standard error under 5%"] = [p for p in predictions if p.is_precise]
    gains = [("width", "√Δ", "clusters", "measured gain", "forecast", "miss", "the paper's recipe")]
    for row in gain:
        relative_errors = (
            f"{abs(x / row['measured'] - 1):.1%}" if x else ""
            for x in (row["forecast"], row["paper"])
        )
        measured = f"{row['measured']:.4g} ± {row['error']:.1g}"
        setting = str(row["width"]), f"{row['root']:.2f}", str(row["clusters"])
        gains.append((*setting, measured, f"{row['forecast']:.4g}", *relative_errors))
    times = [("collection", "forecast of all eight methods, s", "one standard fit, s", "ratio")]
    for row in timing:
        ratio = row["forecast"] / row["fit"]
        times.append((row["name"], f"{row['forecast']:.0f}", f"{row['fit']:.0f}", f"{ratio:.2f}"))

    text = _PAGE.format(
        devices=" and ".join(sorted({entry["device"] for entry in log.values()})),
        levels=", ".join(f"{level:g}" for level in LEVELS),
        seeds=len(SEEDS),
        factor=FACTOR,
        auto=render_summary(auto, "collection"),
        methods=render_summary(methods, "method"),
        estimated=render_summary(estimated, "learned from"),
        gains=format_table(gains),
        times=format_table(times),
    )
    path.write_text(text, "utf-8")


_PAGE = """# Calibration of forecasts and estimates

`python -m benchmarks.forecast` writes this page, in about three hours on two cores. These figures
were measured on: {devices}.

Each collection is taken at {levels} times its own spread as sigma. A training set of 1,000 clean
samples gives {seeds} disjoint pilots of 200, with a seed each. A pilot forecasts the error at
{factor} times its size. The outcome, which those pilots share, is that of one `standard` fit to the
whole training set, on 797 to 1,000 other samples. Heartbeats are fewer: pilots of 70, a training
set of 350 and 150 test samples.

The constants of the forecasts were fitted to the first five collections, and to large phantoms. The
ribosome projections and the patches of Set12, both 16 x 16, took no part in that. But they were
seen before the intervals of pilot fits got their final width, so their coverage may be flattered.
[Benchmarks](benchmarks.md#data) credits the data.

A miss is relative to the outcome. "Width / miss" is the median half-width of the 90% interval over
the median miss. The goals are at least 85% in the interval, and a ratio of at most 3.

![Forecast against outcome](forecast.png)

## The forecast for auto

The goal is a miss within 10%.

{auto}

## Every method

`network` costs as much as `auto`, so its outcome is measured in a few cases only.

{methods}

## Time

At the middle noise level, one job at a time. The goal is a ratio below 1.

{times}

## The estimated error

This is `estimated_mse` of `denoise`: for the fits above, and for `auto` at `quick` effort on a
noisy copy of each training set. The goal is a miss within 10% where sigma is given and the standard
error is under 5%.

{estimated}

## The skip autoencoder's gain

Fashion-MNIST 7 and 9, centred and divided by 400, at alpha = 1 and λ = 0.1. The forecast is
`solve_replica` on `GaussianMixture.from_clusters` of all 14,000 images. The measured gain is the
mean of 24 trainings at width 1 and of 6 otherwise, on the other images, with its standard error.
The goals are 2% at width 1 and 3% up to width 16. The last column is the miss with clusters from
labels, the trace rule, and `net` read as the gain.

{gains}
"""
