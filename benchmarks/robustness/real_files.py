"""Real files through the command, against a Gaussian filter that is tuned on the reference."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.cases import get_data_path
from benchmarks.robustness.baselines import compute_mse, tune_gaussian_filter
from sunlayer import io

FMD_FIELDS = [
    *(f"Confocal_BPAE_{color}" for color in "BGR"),
    *(f"TwoPhoton_BPAE_{color}" for color in "BR"),
    *(f"WideField_BPAE_{color}" for color in "GR"),
]
FMD_FRAMES = (1, 2, 3, 4)

# Takes a directory for temporary files. Returns the path of the input, and its reference.
Preparation = Callable[[Path], tuple[Path, np.ndarray]]


def prepare_fmd(field: str, frame: int, directory: Path) -> tuple[Path, np.ndarray]:
    return get_data_path(f"fmd/noisy/{field}_{frame}.png"), io.read(
        get_data_path(f"fmd/reference/{field}.png")
    ).data


def prepare_movie(name: str, directory: Path) -> tuple[Path, np.ndarray]:
    frames = io.read(get_data_path(f"calcium/{name}.tif")).data
    tifffile.imwrite(path := directory / "even.tif", frames[0::2])
    return path, frames[1::2]


def prepare_cube(directory: Path) -> tuple[Path, np.ndarray]:
    cube = io.read(get_data_path("cubes/jasper_ridge.tif")).data.astype(np.float32)
    cube /= cube.max()
    noise = np.random.default_rng(0).standard_normal(cube.shape, np.float32)
    tifffile.imwrite(path := directory / "noisy.tif", cube + 0.1 * noise)
    return path, cube


def prepare_table(row_count: int, directory: Path) -> tuple[Path, np.ndarray]:
    source = get_data_path("spectra/xrf_32_repeats.csv")
    lines = source.read_text().splitlines(keepends=True)
    (path := directory / "repeats.csv").write_text("".join(lines[: 1 + row_count]))
    return path, np.tile(io.read(source).data[row_count:].mean(axis=0), (row_count, 1))


FILES: dict[str, Preparation] = {
    **{f"{f}/{i}": partial(prepare_fmd, f, i) for f in FMD_FIELDS for i in FMD_FRAMES},
    "SIMA movie": partial(prepare_movie, "sima_example"),
    "CaImAn movie": partial(prepare_movie, "caiman_demo_600"),
    "Jasper Ridge": prepare_cube,
    "XRF, 8 repeats": partial(prepare_table, 8),
    "XRF, 16 repeats": partial(prepare_table, 16),
}


def measure_file(name: str, effort: str) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        path, reference = FILES[name](Path(directory))
        output = Path(directory, "denoised.npy")
        command = [sys.executable, "-m", "sunlayer", "denoise", path, "-o", output, "--json"]
        job = subprocess.run([*command, "--effort", effort], capture_output=True, check=True)
        noisy, denoised, reference = io.read(path).data, np.load(output), reference.astype(float)
        summary = json.loads(job.stdout)
        return {
            "input": compute_mse(noisy, reference),
            "gaussian": tune_gaussian_filter(noisy, reference),
            "ours": compute_mse(denoised, reference),
            "noise": summary["noise_model"],
            "has_fallback": summary["fallback_reason"] is not None,
        }
