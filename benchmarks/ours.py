"""Run sunlayer on one case, in a separate process to isolate its time and memory.

python -m benchmarks.ours EFFORT CASE.npz OUT.npz
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import sunlayer as sl


def get_peak_gibibytes() -> float:
    """Return the peak resident memory. `getrusage` would include the parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 2**20


def describe_machine() -> str:
    import torch

    from sunlayer.denoisers.network.architecture import get_fast_dtype

    if torch.cuda.is_available():
        return f"one {torch.cuda.get_device_name()}, with torch {torch.__version__}"
    processor = torch.cpu.get_capabilities()["cpu_name"]
    has_native_bf16 = get_fast_dtype(torch.device("cpu")) == torch.bfloat16
    return (
        f"{len(os.sched_getaffinity(0))} virtual cores of {processor}, "
        f"{'with' if has_native_bf16 else 'without'} native bfloat16; "
        f"torch {torch.__version__}"
    )


def measure_peak_preservation(
    model: sl.Denoiser, truth: np.ndarray, sigma: float
) -> dict[str, float]:
    """Add a Gaussian peak of height 6 sigma and width 1 to each sample; measure what remains."""
    rng = np.random.default_rng(0)
    truth = truth[:100]
    positions = np.stack([rng.integers(length, size=len(truth)) for length in truth.shape[1:]], 1)
    grid = np.moveaxis(np.indices(truth.shape[1:]), 0, -1)
    peaks = np.stack([np.exp(-0.5 * np.square(grid - position).sum(-1)) for position in positions])
    noisy = truth + sigma * (6 * peaks + rng.standard_normal(truth.shape))
    metrics = {}
    for name, protect in (("unprotected", False), ("protected", True)):
        result = sl.denoise(noisy, model=model, sigma=model.sigma_, protect=protect)
        heights = (result.data - truth)[np.arange(len(truth)), *positions.T]
        metrics[f"peak_{name}"] = heights.mean() / (6 * sigma)
    return metrics | {"peak_flagged": len(result.flagged) / len(truth)}


def main(effort: str, case_path: str, out_path: str) -> None:
    case = np.load(case_path)
    noisy, examples, sigma = case["noisy"], case.get("examples"), float(case["sigma"])
    start = time.perf_counter()  # includes loading torch
    result = sl.denoise(
        noisy, examples=examples, sigma=None if examples is None else sigma, effort=effort
    )
    metrics = {"seconds": time.perf_counter() - start, "gibibytes": get_peak_gibibytes()}

    batch, truth = noisy[:10_000], case["truth"]
    start = time.perf_counter()
    result.model.transform(batch)
    apply_seconds = time.perf_counter() - start
    unprotected = sl.denoise(batch, model=result.model, sigma=result.sigma, protect=False).data
    errors = [
        np.mean((d[: len(batch)] - truth[: len(batch)]) ** 2) for d in (result.data, unprotected)
    ]
    metrics |= {
        "estimate": result.data,
        "apply_seconds": apply_seconds * len(noisy) / len(batch),
        "settings": result.recipe,
        "machine": describe_machine(),
        "sigma_ratio": result.sigma / sigma,
        "estimated_mse": result.estimated_mse,
        "estimated_low": result.estimated_mse_interval[0],
        "estimated_high": result.estimated_mse_interval[1],
        "flagged": len(result.flagged) / len(noisy),
        "protection_cost": errors[0] / errors[1] - 1,
        **measure_peak_preservation(result.model, truth, sigma),
    }
    np.savez(out_path, **{f"{effort}/{key}": value for key, value in metrics.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
