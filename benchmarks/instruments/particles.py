"""Projections of a ribosome in random directions, under white and coloured noise."""

from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from benchmarks.cases import get_data_path
from benchmarks.instruments.runs import compute_mse, run_bm3d, run_sunlayer
from benchmarks.linear import apply_optimal_linear_filter
from sunlayer import io

NOISE_VARIANCE = 10
GOALS = {"white": 0.155, "coloured": 0.420}


def project_volume(count: int, seed: int) -> np.ndarray:
    """Rotate the volume by trilinear interpolation and sum it along an axis; unit variance."""
    volume = io.read(get_data_path("cryoem_aspire/clean70SRibosome_vol_65p.mrc")).data
    volume = torch.tensor(volume)[None, None]
    rotations = Rotation.random(count, np.random.default_rng(seed)).as_matrix()
    line = torch.linspace(-1, 1, volume.shape[-1])
    points = torch.stack(torch.meshgrid(line, line, line, indexing="ij"), -1)[None]
    views = [
        torch.nn.functional.grid_sample(volume, points @ rotation, align_corners=True)[0, 0].sum(0)
        for rotation in torch.tensor(rotations, dtype=torch.float32)
    ]
    stack = torch.stack(views).numpy()
    return (stack - stack.mean()) / stack.std()


def compute_noise_psd(kind: str, length: int) -> np.ndarray:
    """Return the power spectral density of the noise."""
    f = np.fft.fftfreq(length)
    power = (
        1 / (1 + (f[:, None] ** 2 + f**2) / 0.1**2)
        if kind == "coloured"
        else np.ones((length,) * 2)
    )
    return NOISE_VARIANCE * power / power.mean()


def add_noise(clean: np.ndarray, kind: str, seed: int) -> np.ndarray:
    white = np.fft.fft2(np.random.default_rng([seed, 1]).standard_normal(clean.shape))
    return clean + np.fft.ifft2(
        white * np.sqrt(compute_noise_psd(kind, clean.shape[-1]))
    ).real.astype("f4")


def apply_oracle_wiener(noisy: np.ndarray, clean: np.ndarray, kind: str) -> np.ndarray:
    """Apply the Wiener filter of the true mean and spectra, the best shift-invariant filter."""
    mean = clean.mean(0)
    signal = np.square(np.abs(np.fft.fft2(clean - mean, norm="ortho"))).mean(0)
    gain = signal / (signal + compute_noise_psd(kind, clean.shape[-1]))
    return mean + np.fft.ifft2(np.fft.fft2(noisy - mean) * gain).real


def shrink_singular_values(noisy: np.ndarray, kind: str) -> np.ndarray:
    """Optimal shrinkage of the singular values, after whitening by the true spectrum."""
    amplitude = np.sqrt(compute_noise_psd(kind, noisy.shape[-1]))
    white = np.fft.ifft2(np.fft.fft2(noisy) / amplitude).real
    return np.fft.ifft2(
        np.fft.fft2(apply_optimal_linear_filter({"noisy": white, "sigma": 1})) * amplitude
    ).real


def measure_particles(kind: str, peers: str) -> dict:
    clean = load_projections()
    noisy = add_noise(clean, kind, 1)
    row = {"filter": compute_mse(apply_oracle_wiener(noisy, clean, kind), clean)}
    row["shrinkage"] = compute_mse(shrink_singular_values(noisy, kind), clean)
    power = compute_noise_psd(kind, clean.shape[-1])
    estimate, _ = run_bm3d(peers, noisy[:12], np.sqrt(NOISE_VARIANCE), np.ptp(clean), power)
    row["bm3d"] = compute_mse(estimate, clean[:12])
    return row | {
        effort: run_sunlayer(noisy, clean, effort=effort) for effort in ("quick", "standard")
    }


def load_projections() -> np.ndarray:
    path = Path("build/projections.npy")
    if not path.exists():
        np.save(path, project_volume(5000, 0))
    return np.load(path)
