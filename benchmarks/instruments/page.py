"""The page of results."""

import numpy as np
import torch

from benchmarks.instruments.large import FULL_SAMPLE_COUNT, IMAGE_SIZE
from benchmarks.instruments.noise import PHOTONS, SCENES
from benchmarks.instruments.particles import GOALS
from benchmarks.markdown import format_table


def select_by_prefix(metrics: dict, prefix: str) -> dict:
    return {key.removeprefix(prefix): row for key, row in metrics.items() if key.startswith(prefix)}


def format_goal_status(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def format_estimate(run: dict) -> str:
    low, high = (end / run["mse"] for end in run["interval"])
    outside = "" if low <= 1 <= high else ", **outside**"
    return f"{run['estimate'] / run['mse']:.2f} ({low:.2f} to {high:.2f}){outside}"


def render_particles(metrics: dict) -> str:
    rows = [("noise", "standard", "goal", "quick", "filter", "BM3D", "shrinkage", "estimate")]
    for kind, row in select_by_prefix(metrics, "particles/").items():
        best, quick = row["standard"], row["quick"]
        goal = f"{GOALS[kind]:.3f}, {format_goal_status(best['mse'] <= GOALS[kind])}"
        others = (f"{row[name]:.3f}" for name in ("filter", "bm3d", "shrinkage"))
        errors = f"{best['mse']:.3f}", goal, f"{quick['mse']:.3f}"
        rows.append((kind, *errors, *others, format_estimate(best)))
    return format_table(rows)


def render_images(metrics: dict) -> str:
    groups = {
        f"Set12, sigma {s}": [*select_by_prefix(metrics, f"set12/{s}/").values()] for s in (25, 50)
    }
    groups |= {
        f"confocal {name}": [row] for name, row in select_by_prefix(metrics, "confocal/").items()
    }
    header = "BM3D", "standard", "goal", "ahead on", "quick", "its time", "goal", "seconds", "held"
    rows = [("case", *header)]
    for name, group in groups.items():
        tools = "bm3d", "standard", "quick"
        psnr = {
            t: np.array([10 * np.log10(255**2 / row[t]["mse"]) for row in group]) for t in tools
        }
        peer, best, quick = (psnr[tool].mean() for tool in tools)
        seconds = [np.mean([row[tool]["seconds"] for row in group]) for tool in tools]
        runs = [row[effort] for row in group for effort in tools[1:]]
        covered_count = sum(run["interval"][0] <= run["mse"] <= run["interval"][1] for run in runs)
        rows.append(
            (
                name,
                f"{peer:.2f}",
                f"{best:.2f}",
                format_goal_status(best > peer),
                f"{(psnr['standard'] > psnr['bm3d']).sum()} of {len(group)}",
                f"{quick:.2f}",
                f"{seconds[2] / seconds[0]:.2f}",
                format_goal_status(quick > peer - 0.5 and seconds[2] <= seconds[0] / 2),
                "; ".join(f"{each:.1f}" for each in seconds),
                f"{covered_count} of {len(runs)}",
            )
        )
    return format_table(rows)


def render_photon_fits(metrics: dict) -> str:
    rows = [("scene", *(f"{peak} photons, read noise {read}" for peak, read in PHOTONS))]
    for name in SCENES:
        cells = []
        for fit in select_by_prefix(metrics, f"noise/fit/{name}/").values():
            suffix = "" if fit["noise"] == "poisson-gaussian" else f" (taken for {fit['noise']})"
            cells.append(
                f"{fit['worst']:+.1%}, {format_goal_status(abs(fit['worst']) <= 0.05)}{suffix}"
            )
        rows.append((name, *cells))
    return format_table(rows)


def render_gains(metrics: dict) -> str:
    rows = [("scene", "noise", "detected", "error over that as white", "sigma", "estimate")]
    for key, row in select_by_prefix(metrics, "noise/gain/").items():
        run, ratio = row["auto"], row["auto"]["mse"] / row["white"]["mse"]
        rows.append(
            (
                *key.split("/"),
                run["noise"],
                f"{ratio:.2f}",
                f"{run['sigma']:.2f}",
                format_estimate(run),
            )
        )
    return format_table(rows)


def render_large_files(metrics: dict) -> str:
    rows = [("file", "GiB", "options", "seconds", "peak GiB", "goal", "error")]
    for key, row in select_by_prefix(metrics, "large/").items():
        suffix, count, options = key.split("/")
        size, peak = int(count) * IMAGE_SIZE**2 * 4 / 2**30, row["peak"]
        cells = (
            f"{row['seconds']:.0f}",
            f"{peak:.2f}",
            format_goal_status(peak < 2),
            f"{row['mse']:.4f}",
        )
        rows.append((suffix, f"{size:.1f}", f"`{options}`" if options else "none", *cells))
    return format_table(rows)


def render_page(metrics: dict) -> str:
    white, cluster = metrics["noise/white"], metrics["cluster"]
    misdetected = [key for key, name in white.items() if name != "white"]
    singles = [row["quick"]["noise"] for row in select_by_prefix(metrics, "set12/").values()]
    sizes = {
        int(key.split("/")[0]): row
        for key, row in select_by_prefix(metrics, "large/.mrcs/").items()
    }
    growth = sizes[FULL_SAMPLE_COUNT]["seconds"] / sizes[FULL_SAMPLE_COUNT // 10]["seconds"]
    speedup = cluster["1"] / cluster["2"]
    exceptions = "".join(f" Not in: {key}." for key in misdetected)
    native = "with" if torch.cpu.get_capabilities().get("avx512_bf16") else "without"
    return f"""# Results on instruments' data

`python -m benchmarks.instruments --peers PYTHON` writes this page, in about an hour. Each figure
comes from one seed, and each time from a job that ran alone on two virtual cores, {native} native
bfloat16. sunlayer is told nothing about the noise. "Estimate" is its estimated error over the true
one, with the 90% interval.

## Particles

5,000 projections of a ribosome in random directions, 65 x 65, at unit variance, with noise of
variance 10. Coloured noise has power 1 / (1 + (f / 0.1)^2). Figures are mean squared errors. The
method was developed on these projections, with other noise.

{render_particles(metrics)}

The filter is Wiener's, with the true mean and spectra. BM3D is given the noise's spectrum, and
denoises 12 particles. Shrinkage of singular values is given the spectrum too.

## Single images

PSNR in dB. The goals are that `standard` is ahead of BM3D, and that `quick` is within 0.5 dB of it
in half its time. BM3D is told sigma on Set12; on the confocal images (BPAE cells, from the
Noise2Fast repository) its sigma is tuned on the reference, in steps of 20%. Seconds are per image,
for BM3D, `standard` and `quick`; ours include the noise model and the error estimate. "Held" counts
the 90% intervals that hold the true error.

{render_images(metrics)}

The patch methods were tuned on six of scikit-image's photographs. The confocal images were looked
at while the photon noise model was written. Their references hold noise of their own, which counts
as error here.

## Noise models

Simulated Poisson-Gaussian noise, by the photons at the brightest point: the worst error of the
fitted standard deviation from the 5th to the 95th percentile of brightness. The goal is 5%.

{render_photon_fits(metrics)}

The default beside `--noise white`, at `quick` effort. Photon noise has 20 photons at the brightest;
levels of features run from 0.3 to 2 standard deviations of the scene; correlated noise is blurred
by one pixel, with a white floor, at 2 standard deviations. Sigma is over the true one.

{render_gains(metrics)}

White noise is taken for white in {len(white) - len(misdetected)} of the {len(white)} cases of
[Results](results.md), and in {singles.count("white")} of the {len(singles)} Set12 runs.{exceptions}

## Large files

The command on stacks of {IMAGE_SIZE} x {IMAGE_SIZE} phantoms with noise of sigma 1, \
from start to finish. The
peak is the kernel's count of resident memory, mapped pages included, and its goal is under 2 GiB.

{render_large_files(metrics)}

Ten times the input takes {growth:.1f} times as long; the goal of at most 11 is
{format_goal_status(growth <= 11)}.

On a local cluster, one worker of one thread applies a saved `quick` model to 24,576 such samples in
{cluster["1"]:.1f} s, and two in {cluster["2"]:.1f} s: {speedup:.2f} times as fast. The goal of 1.7
is {format_goal_status(speedup >= 1.7)}. That covers reading, denoising and writing, \
and not the measuring of
the noise, which is done once beforehand.
"""
