"""The jobs of the calibration benchmark, and the log from which a run is resumed."""

import json
import multiprocessing
import time
from collections.abc import Iterable
from dataclasses import asdict, astuple
from pathlib import Path

import numpy as np
import torch

import sunlayer as sl
from benchmarks.forecast.pools import Case

Job = tuple[Case, str]  # the task is "forecast", a method, or a key of NOISY

NOISY = {"noisy, sigma given": True, "noisy, sigma measured": False}
_NETWORKS = ("auto", "network", "forecast", *NOISY)


def run_job(job: Job) -> dict:
    case, task = job
    pilot, training, test = case.draw_split()
    device = "cuda" if task in _NETWORKS and torch.cuda.is_available() else "cpu"
    options, start_time = {"seed": case.seed, "device": device}, time.perf_counter()
    if task == "forecast":
        metrics = sl.forecast(
            pilot, sigma=case.sigma, samples=case.forecast_sizes, **options
        ).to_dict()
    else:
        if task in NOISY:
            test = training
            options |= {"sigma": case.sigma if NOISY[task] else None, "effort": "quick"}
        else:
            options |= {"sigma": case.sigma, "examples": training, "method": task}
        result = sl.denoise(case.add_noise(test), **options)
        metrics = {
            "mse": float(np.square(result.data - test).mean(dtype=float)),
            "estimated_mse": result.estimated_mse,
            "estimated_mse_interval": result.estimated_mse_interval,
        }
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    seconds = time.perf_counter() - start_time
    return {"case": asdict(case), "task": task, "device": name, "seconds": seconds, **metrics}


def read_log(path: Path) -> dict[Job, dict]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {(Case(**entry["case"]), entry["task"]): entry for entry in map(json.loads, lines)}


def run_pending_jobs(jobs: Iterable[Job], path: Path, workers: int) -> None:
    """Run the jobs that are not in the log yet, and add each as it ends."""
    completed = read_log(path)
    pending = [job for job in jobs if job not in completed]
    context = multiprocessing.get_context("spawn")
    with context.Pool(workers, torch.set_num_threads, (1,)) as pool, path.open("a") as log:
        for entry in pool.imap_unordered(run_job, pending):
            print(json.dumps(entry), file=log, flush=True)
            print(*astuple(Case(**entry["case"])), entry["task"], f"{entry['seconds']:.0f} s")
