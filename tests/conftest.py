import os
from pathlib import Path

import numpy as np
import pytest
from skimage.data import camera
from skimage.transform import downscale_local_mean


@pytest.fixture(scope="session")
def data_dir():
    """The directory of public data, which is not part of the project."""
    if not os.environ.get("SUNLAYER_DATA"):
        pytest.skip("SUNLAYER_DATA is not set")
    return Path(os.environ["SUNLAYER_DATA"]).resolve()


def _peaks(count, shape=(96,), seed=0):
    """Smooth bumps that move and change height: alike, but not of low rank."""
    rng = np.random.default_rng(seed)
    grid = np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij"), -1)
    samples = np.zeros((count, *shape))
    for mean_center, width in ((0.3, 0.08), (0.7, 0.12)):
        centers = mean_center + rng.uniform(-0.08, 0.08, (count, *[1] * len(shape), len(shape)))
        heights = rng.uniform(1, 4, (count, *[1] * len(shape)))
        samples += heights * np.exp(-np.square(grid - centers).sum(-1) / (2 * width**2))
    return samples


@pytest.fixture(scope="session")
def peaks():
    return _peaks


@pytest.fixture(scope="session")
def photograph():
    """Crops of scikit-image's cameraman at half size, on 0..1."""
    whole = downscale_local_mean(camera(), 2) / 255
    return lambda rows, columns, start=30: whole[start : start + rows, start : start + columns]


@pytest.fixture(scope="session")
def correlated():
    """Noise of unit variance whose power falls as 1 / (1 + (f / 0.1)^2)."""

    def draw(shape, seed=1):
        axes = tuple(range(1, len(shape)))
        squares = sum(np.meshgrid(*(np.fft.fftfreq(n) ** 2 for n in shape[1:]), indexing="ij"))
        power = 1 / (1 + squares / 0.1**2)
        white = np.fft.fftn(np.random.default_rng(seed).standard_normal(shape), axes=axes)
        return np.fft.ifftn(white * np.sqrt(power / power.mean()), axes=axes).real

    return draw


@pytest.fixture(scope="session")
def add_noise():
    def add(clean, sigma, seed=1):
        return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)

    return add


@pytest.fixture(scope="session")
def mse():
    return lambda a, b: float(np.mean(np.abs(np.subtract(a, b)) ** 2))
