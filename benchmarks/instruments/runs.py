"""One run of sunlayer, or of BM3D in the peers' environment."""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import sunlayer as sl


def compute_mse(estimate: np.ndarray, clean: np.ndarray) -> float:
    return float(np.square(estimate - clean).mean(dtype=float))


def run_sunlayer(noisy: np.ndarray, clean: np.ndarray, **options) -> dict:
    """Time the whole call, which is given no noise parameters."""
    denoise, start = sl.denoise, time.perf_counter()
    result = denoise(noisy, **options)
    seconds = time.perf_counter() - start
    return {
        "mse": compute_mse(result.data, clean),
        "seconds": seconds,
        "estimate": result.estimated_mse,
        "interval": result.estimated_mse_interval,
        "noise": result.noise_model,
        "sigma": result.sigma / compute_mse(noisy, clean) ** 0.5,
        "recipe": result.recipe,
    }


def run_bm3d(peers: str, images: np.ndarray, sigmas, data_range: float, spectrum=None):
    """Denoise each image at its sigma, or with a Fourier spectrum. Also return the mean time."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "job.npz")
        arrays = {
            "images": images,
            "sigmas": np.broadcast_to(sigmas, len(images)),
            "span": data_range,
        }
        np.savez(path, **arrays, **({} if spectrum is None else {"spectrum": spectrum}))
        subprocess.run([peers, "-m", "benchmarks.peers.images", path], check=True)
        with np.load(path) as result:
            return result["estimates"], float(result["seconds"])
