"""Start-up time, a small job, `quick` effort on each data set, and inference against peers."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from skimage.restoration import denoise_tv_chambolle

import sunlayer as sl
from benchmarks import process
from benchmarks.cases import MAIN_CASES, Case
from benchmarks.linear import apply_optimal_linear_filter
from benchmarks.ours import describe_machine
from sunlayer.assessment.classical import compute_mse

FASHION = MAIN_CASES[0]
REPEAT_COUNT = 5
_COMMAND = str(Path(sys.executable).with_name("sunlayer"))


def measure_median_seconds(call: Callable[[], object]) -> float:
    """Return the median time of `REPEAT_COUNT` calls."""
    times = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def measure_start_up(directory: Path) -> dict:
    arrays = FASHION.make_arrays(0)
    np.save(directory / "thousand.npy", arrays["noisy"][:1000])
    job = ["denoise", "thousand.npy", "-o", "out.npy", "--effort", "quick", "--overwrite"]
    calls = {
        "help": [_COMMAND, "--help"],
        "scipy": [sys.executable, "-c", "import scipy.optimize"],
        "torch": [sys.executable, "-c", "import torch"],
        "thousand": [_COMMAND, *job],
    }
    run = partial(subprocess.run, cwd=directory, capture_output=True, check=True)
    metrics = {name: measure_median_seconds(partial(run, call)) for name, call in calls.items()}
    return metrics | {
        "mse": compute_mse(np.load(directory / "out.npy"), arrays["truth"]),
        "machine": describe_machine(),
    }


def measure_quick_effort(case: Case, directory: Path) -> dict:
    load = "import numpy as np, sunlayer as sl\ncase = dict(np.load('case.npz'))"
    supervised_arguments = (
        "examples=case['examples'], sigma=case['sigma'], " if case.examples else ""
    )
    call = f"result = sl.denoise(case['noisy'], {supervised_arguments}effort='quick')"
    score = "metrics['mse'] = float(np.square(result.data - case['truth']).mean(dtype=float))"
    rows = []
    for repeat in range(case.repeats):
        arrays = case.make_arrays(repeat)
        np.savez(directory / "case.npz", **arrays)
        linear = compute_mse(apply_optimal_linear_filter(arrays), arrays["truth"])
        rows.append(process.time_statement(load, call, directory, score) | {"linear": linear})
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def measure_inference(peers: str, directory: Path) -> dict:
    """Seconds for one image, and the error on the images that each tool denoised."""
    arrays = FASHION.make_arrays(0)
    noisy, clean, examples = arrays["noisy"], arrays["truth"], arrays["examples"]
    metrics = {}

    def record_metrics(name: str, apply: Callable[[], np.ndarray]) -> None:
        estimate = apply()
        metrics[name] = {
            "seconds": measure_median_seconds(apply) / len(estimate),
            "mse": compute_mse(estimate, clean),
        }

    fit = partial(sl.Denoiser, FASHION.sigma, fit_on="clean")
    models = {
        "standard": fit().fit(examples),
        "quick": fit(effort="quick").fit(examples),
        "quick, few": fit(effort="quick").fit(examples[:1000]),
    }
    for name, model in models.items():
        record_metrics(name, partial(model.transform, noisy))

    def apply_total_variation(weight: float, count: int) -> np.ndarray:
        return np.stack([denoise_tv_chambolle(image, weight) for image in noisy[:count]])

    weight = min(
        np.geomspace(0.2, 1.2, 12), key=lambda w: compute_mse(apply_total_variation(w, 100), clean)
    )
    record_metrics("tv, default", partial(apply_total_variation, weight, 1000))
    np.savez(directory / "case.npz", **arrays)
    for peer in ("tv", "bm3d"):
        call = [
            peers,
            "-m",
            "benchmarks.peers",
            peer,
            directory / "case.npz",
            directory / "peer.npz",
        ]
        subprocess.run(call, check=True)
        with np.load(directory / "peer.npz") as result:
            estimate, elapsed = result[f"{peer}/estimate"], float(result[f"{peer}/apply_seconds"])
        metrics[peer] = {"seconds": elapsed / len(estimate), "mse": compute_mse(estimate, clean)}
    return metrics


def list_jobs(peers: str, directory: Path) -> dict[str, Callable[[], dict]]:
    return {
        "goals/start-up": partial(measure_start_up, directory),
        "goals/applying": partial(measure_inference, peers, directory),
        **{
            f"quick/{case.key}": partial(measure_quick_effort, case, directory)
            for case in MAIN_CASES
        },
    }
