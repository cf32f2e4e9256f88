"""Timing of jobs that take microseconds to seconds."""

import os
import time
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits


def measure_median_time(job: Callable[[], object]) -> float:
    """Return the median of as many runs as fill 0.1 s."""
    times: list[float] = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure_best_times(jobs: list[Callable[[], object]]) -> np.ndarray:
    """Return each job's minimum time over three rounds on one thread and three on all."""
    rounds = []
    for threads in 3 * [1, os.cpu_count()]:
        with threadpool_limits(threads):
            torch.set_num_threads(threads)
            rounds.append([measure_median_time(job) for job in jobs])
    return np.min(rounds, axis=0)
