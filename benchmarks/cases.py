"""The data sets, their noise levels, and the target MSE of each."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits

from sunlayer import io
from sunlayer.datasets import random_phantoms

Split = tuple[np.ndarray, np.ndarray]  # clean examples, and clean test samples


@dataclass(frozen=True)
class Case:
    """One row of a table. Without examples, the noisy collection is the first part of the split."""

    name: str
    split: Callable[[int], Split]  # from the repeat index
    sigma: float | None  # None: the root-mean-square distance from the mean sample
    examples: bool
    goal: float | None = None
    repeats: int = 1

    @property
    def key(self) -> str:
        return f"{self.name}, sigma {self.sigma}, {'examples' if self.examples else 'noisy'}"

    def make_arrays(self, repeat: int) -> dict[str, np.ndarray]:
        """Return `noisy`, `truth`, `sigma` and perhaps `examples`, in single precision."""
        training, test = self.split(repeat)
        sigma = self.sigma or np.sqrt(training.var(axis=0).mean())
        rng = np.random.default_rng([7, repeat])
        truth = rng.permutation(test if self.examples else training)
        noisy = truth + sigma * rng.standard_normal(truth.shape, np.float32)
        arrays = {"noisy": noisy, "truth": truth, "sigma": sigma}
        arrays |= {"examples": training} if self.examples else {}
        return {key: np.asarray(value, np.float32) for key, value in arrays.items()}


def get_data_path(name: str) -> Path:
    return Path(os.environ["SUNLAYER_DATA"]) / name


def make_shuffled_split(load: Callable[[], np.ndarray], count: int, end: int | None = None):
    def split(repeat: int) -> Split:
        samples = np.random.default_rng([1, repeat]).permutation(load())
        return samples[:count], samples[count:end]

    return split


def load_fashion_part(part: str) -> np.ndarray:
    directory = Path(os.environ.get("SUNLAYER_FASHION", "/usr/share/datasets/fashion-mnist"))
    return io.read(directory / f"{part}-images-idx3-ubyte.gz").data / np.float32(255)


def split_fashion(repeat: int) -> Split:
    return load_fashion_part("train"), load_fashion_part("t10k")


def make_phantom_split(kind: int):
    return lambda repeat: (
        random_phantoms(1000, kind=kind, seed=100),
        random_phantoms(100, kind=kind, seed=200),
    )


def split_faces(repeat: int) -> Split:
    images = io.read(get_data_path("olivetti")).data / 255
    return images[:350], images[350:]


def load_mnist() -> np.ndarray:
    return io.read(get_data_path("mnist_test/t10k-images-idx3-ubyte.gz")).data / 255


def load_heartbeats() -> np.ndarray:
    return np.loadtxt(get_data_path("ecg5000/ECG5000_TRAIN.txt"))[:, 1:]


def make_spectra_loader(name: str):
    return lambda: np.loadtxt(get_data_path(f"spectra/{name}.csv"), delimiter=",", skiprows=1)


def load_small_digits() -> np.ndarray:
    return load_digits().images / 16


@cache
def project_ribosome(count: int = 800) -> np.ndarray:
    """Return 32 x 32 projections of the ribosome in random directions."""
    volume = io.read(get_data_path("cryoem_aspire/clean70SRibosome_vol_65p.mrc")).data[
        :64, :64, :64
    ]
    volume = volume.reshape(32, 2, 32, 2, 32, 2).mean(axis=(1, 3, 5))
    centre = np.full(3, 15.5)
    rotations = Rotation.random(count, np.random.default_rng(0)).as_matrix()
    views = np.stack([affine_transform(volume, t, centre - t @ centre, order=1) for t in rotations])
    return views.sum(axis=1) / views.sum(axis=1).std()


MAIN_CASES = [
    Case("Fashion-MNIST", split_fashion, 0.5, True, 0.0100),
    Case("Fashion-MNIST", split_fashion, 1, True, 0.0190),
    Case("MNIST", make_shuffled_split(load_mnist, 9000), 0.5, True, 0.0080),
    Case("phantoms, class 1", make_phantom_split(1), 1, True, 0.0100),
    Case("phantoms, class 1", make_phantom_split(1), 5, True, 0.0380),
    Case("phantoms, class 2", make_phantom_split(2), 5, True, 0.110),
    Case("Olivetti faces", split_faces, 0.5, True, 0.0068),
    Case("heartbeats", make_shuffled_split(load_heartbeats, 400), 1, True, 0.0480, repeats=5),
    Case("Fashion-MNIST", split_fashion, 0.5, False, 0.0118),
    Case("phantoms, class 1", make_phantom_split(1), 1, False, 0.0270),
    Case("phantoms, class 1", make_phantom_split(1), 5, False, 0.140),
    Case("heartbeats", make_shuffled_split(load_heartbeats, 500), 1, False, 0.0650),
]

UNTUNED_CASES = [
    Case(
        name,
        make_shuffled_split(load, count if examples else count + extra, end),
        None,
        examples,
        None,
        n,
    )
    for name, load, count, extra, end, n in [
        ("gasoline NIR spectra", make_spectra_loader("gasoline_nir"), 45, 15, None, 3),
        ("coffee FTIR spectra", make_spectra_loader("coffee_spectra"), 45, 15, None, 2),
        ("digits, 8 x 8", load_small_digits, 1300, 497, None, 1),
        ("100 digits, 8 x 8", load_small_digits, 100, 0, 1000, 2),
        ("100 MNIST digits", load_mnist, 100, 0, 600, 1),
        ("ribosome projections", project_ribosome, 500, 0, None, 1),
    ]
    for examples in (True, False)
]
