"""Corruptions. Each maps a signal on 0..1 to a pair: the noisy array, and its ground truth."""

from collections.abc import Callable
from functools import partial

import imageio.v3 as iio
import numpy as np
from scipy.ndimage import gaussian_filter, zoom

Generator = np.random.Generator
Pair = tuple[np.ndarray, np.ndarray]


def draw_noise(clean: np.ndarray, level: float | np.ndarray, rng: Generator) -> np.ndarray:
    """Return white noise whose sigma is `level` times the signal's standard deviation."""
    return level * clean.std() * rng.normal(size=clean.shape)


def broadcast_along_first_axis(values: np.ndarray, clean: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (clean.ndim - 1))


def add_white_noise(level: float, clean: np.ndarray, rng: Generator) -> Pair:
    return clean + draw_noise(clean, level, rng), clean


def draw_counts(mean: float, clean: np.ndarray, rng: Generator) -> Pair:
    rates = clean * mean / clean.mean()
    return rng.poisson(rates).astype(np.uint16), rates


def add_student_noise(clean: np.ndarray, rng: Generator) -> Pair:
    return clean + 0.4 * clean.std() * rng.standard_t(3, clean.shape), clean


def add_salt_and_pepper(clean: np.ndarray, rng: Generator) -> Pair:
    draws = rng.random(clean.shape)
    return np.where(draws < 0.02, 0.0, np.where(draws > 0.98, 1.0, clean)), clean


def add_clipped_noise(clean: np.ndarray, rng: Generator) -> Pair:
    return np.clip(clean + draw_noise(clean, 1, rng), clean.min(), clean.max()), clean


def add_speckle(clean: np.ndarray, rng: Generator) -> Pair:
    return clean * rng.gamma(4, 1 / 4, clean.shape), clean


def add_rician_noise(clean: np.ndarray, rng: Generator) -> Pair:
    return np.hypot(clean + draw_noise(clean, 0.7, rng), draw_noise(clean, 0.7, rng)), clean


def add_noise_by_row(clean: np.ndarray, rng: Generator) -> Pair:
    levels = broadcast_along_first_axis(
        np.exp(rng.uniform(np.log(0.2), np.log(1.2), len(clean))), clean
    )
    return clean + draw_noise(clean, levels, rng), clean


def add_noise_ramp(clean: np.ndarray, rng: Generator) -> Pair:
    return clean + draw_noise(clean, np.linspace(0.1, 1.2, clean.shape[-1]), rng), clean


def add_interleaved_noise(clean: np.ndarray, rng: Generator) -> Pair:
    levels = broadcast_along_first_axis(np.where(np.arange(len(clean)) % 2, 0.1, 0.8), clean)
    return clean + draw_noise(clean, levels, rng), clean


def zero_outside_region(clean: np.ndarray, rng: Generator) -> Pair:
    grids = np.meshgrid(*(np.linspace(-1, 1, n) for n in clean.shape[-2:]), indexing="ij")
    inside = sum(grid**2 for grid in grids) < 0.7
    return inside * (clean + draw_noise(clean, 0.5, rng)), inside * clean


def add_hot_pixels(clean: np.ndarray, rng: Generator) -> Pair:
    """Isolated positive spikes are kept by default, so most of the error must remain."""
    spikes = (rng.random(clean.shape) < 0.002) * rng.uniform(5, 15, clean.shape) * clean.std()
    return clean + draw_noise(clean, 0.5, rng) + spikes, clean


def add_stripes(clean: np.ndarray, rng: Generator) -> Pair:
    offsets = 0.25 * clean.std() * rng.normal(size=clean.shape[-1])
    return clean + offsets + draw_noise(clean, 0.5, rng), clean


def add_blurred_noise(clean: np.ndarray, rng: Generator) -> Pair:
    noise = gaussian_filter(rng.normal(size=clean.shape), 0.7, axes=range(clean.ndim)[-2:])
    return clean + 0.7 * clean.std() * noise / noise.std(), clean


def resample(clean: np.ndarray, rng: Generator) -> Pair:
    """Enlarge a noisy crop by 1.5 along the last two axes, with cubic interpolation."""
    factors = [1.5 if axis >= clean.ndim - 2 else 1 for axis in range(clean.ndim)]
    clean = clean[tuple(slice(round(n / f)) for n, f in zip(clean.shape, factors, strict=True))]
    return zoom(clean + draw_noise(clean, 0.6, rng), factors), zoom(clean, factors)


def compress_as_jpeg(clean: np.ndarray, rng: Generator) -> Pair:
    truth = 64 + 128 * clean
    noisy = np.clip(truth + draw_noise(truth, 0.5, rng), 0, 255).round().astype(np.uint8)
    rows = noisy.reshape(-1, clean.shape[-1] if clean.ndim > 1 else 200)
    decoded = iio.imread(iio.imwrite("<bytes>", rows, extension=".jpg", quality=85))
    return decoded.reshape(clean.shape), truth


def duplicate_rows(clean: np.ndarray, rng: Generator) -> Pair:
    clean = clean[::2]
    return (clean + draw_noise(clean, 0.6, rng)).repeat(2, axis=0), clean.repeat(2, axis=0)


CORRUPTIONS: dict[str, Callable[[np.ndarray, Generator], Pair]] = {
    "white 0.1": partial(add_white_noise, 0.1),
    "white 1.5": partial(add_white_noise, 1.5),
    "0.2 counts": partial(draw_counts, 0.2),
    "4 counts": partial(draw_counts, 4),
    "Student's t": add_student_noise,
    "salt and pepper": add_salt_and_pepper,
    "clipped": add_clipped_noise,
    "speckle": add_speckle,
    "Rician": add_rician_noise,
    "level by row": add_noise_by_row,
    "level ramp": add_noise_ramp,
    "interleaved levels": add_interleaved_noise,
    "zero region": zero_outside_region,
    "hot pixels": add_hot_pixels,
    "stripes": add_stripes,
    "blurred noise": add_blurred_noise,
    "resampled": resample,
    "JPEG": compress_as_jpeg,
    "duplicated rows": duplicate_rows,
}
