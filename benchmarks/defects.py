"""Precision and recall of the spike mask: ``python -m benchmarks.defects``."""

import numpy as np
import torch

from benchmarks.robustness.signals import SIGNALS, make_signal
from sunlayer.noise.robust.impulses import ImpulseFilter
from sunlayer.noise.robust.standardization import ChannelScaling

Generator = np.random.Generator
COLLECTIONS = ("image stack", "spectra", "spectral cube")
DEFECTS = ("0.2% of the elements", "3 elements", "15 tracks", "6 static pixels")


def make_samples(name: str) -> np.ndarray:
    """Return a signal with a standard deviation of 2, of shape (n, 1, *spatial)."""
    signal = make_signal(name)
    sample_ndim = {"image stack": 2, "spectra": 1, "spectral cube": 1}.get(name, signal.ndim)
    return 2 / signal.std() * signal.reshape(-1, 1, *signal.shape[-sample_ndim:])


def draw_spikes(defect: str, shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return heights of 10 to 30. Tracks have 2 or 3 elements in 1-D, and otherwise 2 to 8."""
    spikes, axis_count = np.zeros(shape), min(2, len(shape) - 2)
    for _ in range(spikes.size // 500 if "%" in defect else int(defect.split()[0])):
        start = rng.integers(shape)
        if "static" in defect:
            spikes[..., *start[-axis_count:]] = rng.uniform(10, 30)
            continue
        length = rng.integers(2, 4 if axis_count == 1 else 9) if "tracks" in defect else 1
        angle, step = rng.uniform(0, np.pi), np.zeros(len(shape))
        step[-axis_count:] = (np.sin(angle), np.cos(angle)) if axis_count == 2 else 1
        indices = np.rint(start + np.arange(length)[:, None] * step).astype(int)
        spikes[*indices.clip(0, np.subtract(shape, 1)).T] = rng.uniform(10, 30, length)
    return spikes


def compute_mask(samples: np.ndarray, **options: bool) -> np.ndarray:
    standard = ChannelScaling.from_samples(samples).standardize(samples)
    valid = torch.ones(samples.shape, dtype=torch.bool)
    impulses = ImpulseFilter.from_samples(standard, valid, 0.0, **options)
    return (impulses(standard, valid)[1] if impulses else ~valid).numpy()


def measure_defect(defect: str, **options: bool) -> tuple[float, float]:
    """Return the precision and the recall by element, pooled over the signals."""
    rng, counts = np.random.default_rng(0), np.zeros(3)
    for name in ("image stack", "movie") if "static" in defect else SIGNALS:
        clean = make_samples(name)
        spikes = draw_spikes(defect, clean.shape, rng)
        noisy = clean + spikes + rng.normal(size=clean.shape)
        mask = compute_mask(noisy, aligned=name in COLLECTIONS, **options)
        counts += np.sum(mask & (spikes > 0)), mask.sum(), np.count_nonzero(spikes)
    return counts[0] / max(1, counts[1]), counts[0] / counts[2]


def measure_marked_peaks(ndim: int, fwhm: float, **options: bool) -> float:
    """Return the marked fraction of 256 Gaussian peaks with heights of 5 to 1,000 sigma."""
    rng, shape = np.random.default_rng(0), (256, 256) if ndim == 2 else (10240,)
    spacing = 16 if ndim == 2 else 40
    cells = np.indices(np.floor_divide(shape, spacing)).reshape(ndim, -1).T
    centers, grid = spacing * cells + spacing // 2, np.moveaxis(np.indices(shape), 0, -1)
    noisy = rng.normal(size=shape)
    for center in centers + rng.uniform(-0.5, 0.5, centers.shape):
        distances = np.square(grid - center).sum(-1)
        noisy += 10 ** rng.uniform(0.7, 3) * np.exp2(-4 * distances / fwhm**2)
    return float(compute_mask(noisy[None, None], aligned=False, **options)[0, 0, *centers.T].mean())


if __name__ == "__main__":
    for defect in DEFECTS:
        for despike in (False, True):
            precision, recall = measure_defect(defect, despike=despike)
            print(f"{defect}, {despike=}: precision {precision:.2f}, recall {recall:.2f}")
    for ndim in (1, 2):
        for fwhm in (1.5, 2, 2.5, 3, 4):
            fraction = measure_marked_peaks(ndim, fwhm, despike=True)
            print(f"{ndim}-D peaks with a FWHM of {fwhm}: {fraction:.0%} marked")
