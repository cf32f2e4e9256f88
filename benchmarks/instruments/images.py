"""Single images: Set12 with simulated noise, and confocal images with their own."""

import numpy as np

from benchmarks.cases import get_data_path
from benchmarks.instruments.runs import compute_mse, run_bm3d, run_sunlayer
from sunlayer import io

EFFORTS = ("quick", "standard")
CONFOCAL_SIGMAS = 6 * 1.2 ** np.arange(10)


def measure_set12(sigma: int, number: int, peers: str) -> dict:
    clean = io.read(get_data_path(f"set12/{number:02}.png")).data.astype(float)
    noisy = clean + sigma * np.random.default_rng([sigma, number]).standard_normal(clean.shape)
    estimate, seconds = run_bm3d(peers, noisy[None], sigma, 255)
    row = {"bm3d": {"mse": compute_mse(estimate, clean), "seconds": seconds}}
    return row | {
        effort: run_sunlayer(noisy, clean, effort=effort, axes="YX") for effort in EFFORTS
    }


def measure_confocal(colour: str, peers: str) -> dict:
    noisy, clean = (
        io.read(get_data_path(f"confocal/{kind}/BPAE_{colour}.tif")).data.astype(float)
        for kind in ("noisy", "clean")
    )
    evaluated: dict[int, dict] = {}

    def evaluate_mse(index: int) -> float:
        if index not in evaluated:
            estimate, seconds = run_bm3d(peers, noisy[None], CONFOCAL_SIGMAS[index], 255)
            evaluated[index] = {"mse": compute_mse(estimate, clean), "seconds": seconds}
        return evaluated[index]["mse"]

    # The MSE is unimodal in sigma, so descend until both neighbours are worse.
    best = len(CONFOCAL_SIGMAS) // 2
    while True:
        neighbours = [
            index for index in (best - 1, best, best + 1) if 0 <= index < len(CONFOCAL_SIGMAS)
        ]
        if (lowest := min(neighbours, key=evaluate_mse)) == best:
            break
        best = lowest
    row = {
        "input": compute_mse(noisy, clean),
        "bm3d": evaluated[best] | {"sigma": CONFOCAL_SIGMAS[best]},
    }
    return row | {
        effort: run_sunlayer(noisy, clean, effort=effort, axes="YX") for effort in EFFORTS
    }
