"""Clean signals of each kind that users bring. Variants 0 to 2 were used in development."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from skimage import data

from sunlayer.datasets import random_phantoms

Generator = np.random.Generator


def crop_randomly(image: np.ndarray, length: int, rng: Generator) -> np.ndarray:
    row, column = (rng.integers(extent - length) for extent in image.shape)
    return image[row : row + length, column : column + length]


def make_photograph(variant: int, rng: Generator) -> np.ndarray:
    images = (data.camera, lambda: data.astronaut().mean(axis=2), lambda: data.coffee()[..., 1])
    return crop_randomly(images[variant % 3]()[::2, ::2], 160, rng)


def make_texture(variant: int, rng: Generator) -> np.ndarray:
    return crop_randomly((data.gravel, data.grass, data.brick)[variant % 3](), 128, rng)


def make_stack(variant: int, rng: Generator) -> np.ndarray:
    if variant % 3 == 1:
        return data.lfw_subset()[:100]
    return random_phantoms(80, kind=1 + variant % 3 // 2, size=28, seed=variant)


def make_bands(count: int, length: int, rng: Generator) -> np.ndarray:
    """Return spectra of pure components: Lorentzian bands on a sloping background."""
    centers = rng.uniform(0.05, 0.95, (count, 4, 1)) * length
    widths = rng.uniform(0.006, 0.04, (count, 4, 1)) * length
    bands = rng.uniform(0.3, 1, (count, 4, 1)) / (1 + ((np.arange(length) - centers) / widths) ** 2)
    return bands.sum(axis=1) + 0.1 * np.linspace(1, 0.2, length)


def make_spectra(variant: int, rng: Generator) -> np.ndarray:
    count, length = ((150, 300), (60, 700), (400, 128))[variant % 3]
    return rng.uniform(size=(count, 5)) @ make_bands(5, length, rng)


def make_cube(variant: int, rng: Generator) -> np.ndarray:
    fields = gaussian_filter(rng.normal(size=(32, 36, 4)), (3, 3, 0))
    abundances = np.exp(2 * fields / fields.std())
    cube = abundances / abundances.sum(axis=2, keepdims=True) @ make_bands(4, 80, rng)
    return np.moveaxis(cube, 2, 0) if variant % 2 else cube


def make_movie(variant: int, rng: Generator) -> np.ndarray:
    """Return cells that flash independently and, in odd variants, drift."""
    frame_count, cell_count = 60, 14
    activity = 1 + 2 * lfilter([1], [1, -0.85], rng.random((frame_count, cell_count)) < 0.05, 0)
    drift = variant % 2 * rng.normal(0, 0.3, (frame_count, 1, 2)).cumsum(axis=0)
    centers = rng.uniform(2, 38, (cell_count, 2)) + drift
    grid = np.moveaxis(np.mgrid[:40, :40], 0, -1)
    distances = np.linalg.norm(grid - centers[:, :, None, None], axis=-1)
    return np.einsum("tc,tcyx->tyx", activity, 1 / (1 + np.exp(2 * (distances - 3))))


def make_volume(variant: int, rng: Generator) -> np.ndarray:
    coarse, fine = (gaussian_filter(rng.normal(size=(36, 40, 44)), w) for w in (3 + variant, 2))
    return gaussian_filter(np.digitize(coarse / coarse.std(), [-0.5, 0.7]) + 3 * fine, 0.7)


def make_recording(variant: int, rng: Generator) -> np.ndarray:
    """Return damped oscillations at random times, on a wandering baseline."""
    length, angle = 20_000, 0.25 / (1 + variant)
    events = (rng.random(length) < 0.004) * rng.uniform(0.5, 1.5, length)
    ringing = gaussian_filter(lfilter([1], [1, -1.92 * np.cos(angle), 0.96**2], events), 1.5)
    baseline = gaussian_filter(rng.normal(size=length), 200)
    return ringing / ringing.std() + 0.7 * baseline / baseline.std()


SIGNALS: dict[str, Callable[[int, Generator], np.ndarray]] = {
    "photograph": make_photograph,
    "fine texture": make_texture,
    "image stack": make_stack,
    "spectra": make_spectra,
    "spectral cube": make_cube,
    "movie": make_movie,
    "volume": make_volume,
    "recording": make_recording,
}


def make_signal(name: str, variant: int = 0) -> np.ndarray:
    """Return a signal with values from 0.05 to 1."""
    rng = np.random.default_rng([list(SIGNALS).index(name), variant])
    values = SIGNALS[name](variant, rng).astype(float)
    return 0.05 + 0.95 * (values - values.min()) / np.ptp(values)
