"""The collections, and how a case draws its pilot, training set and test set from one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks import cases
from sunlayer import io

# Tuned: sigma relative to the RMS distance from the mean sample; spans low to high noise.
LEVELS = (0.5, 1.0, 2.0)
SEEDS = (0, 1, 2)
FACTOR, FAR_FACTOR = 5, 20  # training set over pilot
_MAX_TEST_SAMPLES = 1000


def simulate_spectra() -> np.ndarray:
    """Six Lorentzian lines that move and change height, on a sloping baseline."""
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 256)
    centres = np.linspace(0.12, 0.88, 6) + rng.normal(0, 0.02, (6000, 6))
    widths, heights = rng.uniform(0.005, 0.03, (6000, 6)), rng.lognormal(0, 0.5, (6000, 6))
    lines = heights[..., None] / (1 + ((x - centres[..., None]) / widths[..., None]) ** 2)
    return lines.sum(1) + rng.normal(0, 0.2, (6000, 1)) * x


def make_particles() -> np.ndarray:
    """Projections of the ribosome, binned to 16 x 16."""
    return cases.project_ribosome(2000).reshape(-1, 16, 2, 16, 2).mean((2, 4))


def extract_patches() -> np.ndarray:
    """The disjoint 16 x 16 patches of Set12."""
    images = (
        io.read(path).data / 255 for path in sorted(cases.get_data_path("set12").glob("*.png"))
    )
    windows = (np.lib.stride_tricks.sliding_window_view(image, (16, 16)) for image in images)
    return np.concatenate([each[::16, ::16].reshape(-1, 16, 16) for each in windows])


@dataclass(frozen=True)
class Pool:
    load: Callable[[], np.ndarray]
    pilot: int = 200
    is_tuning_set: bool = True


POOLS = {
    "Fashion-MNIST": Pool(lambda: cases.load_fashion_part("t10k")),
    "MNIST": Pool(cases.load_mnist),
    "8 x 8 digits": Pool(cases.load_small_digits),
    "simulated spectra": Pool(simulate_spectra),
    "heartbeats": Pool(cases.load_heartbeats, pilot=70),
    "ribosome projections": Pool(make_particles, is_tuning_set=False),
    "photograph patches": Pool(extract_patches, is_tuning_set=False),
}


@cache
def _load_samples(name: str) -> np.ndarray:
    return POOLS[name].load().astype(np.float32)


@dataclass(frozen=True)
class Case:
    """Each seed's pilot is a different fifth of the training set. The test set is disjoint."""

    name: str
    level: float
    seed: int
    factor: int = FACTOR

    @property
    def training_size(self) -> int:
        return self.factor * POOLS[self.name].pilot

    @property
    def forecast_sizes(self) -> list[int]:
        """The training-set sizes to forecast."""
        return [factor * POOLS[self.name].pilot for factor in (FACTOR, FAR_FACTOR)]

    @property
    def sigma(self) -> float:
        return self.level * float(np.sqrt(_load_samples(self.name).var(0).mean()))

    def draw_split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the pilot, the training set and the test set."""
        rng = np.random.default_rng([2, 0, LEVELS.index(self.level)])
        samples = rng.permutation(_load_samples(self.name))
        pilot = samples[self.seed * POOLS[self.name].pilot :][: POOLS[self.name].pilot]
        return (
            pilot,
            samples[: self.training_size],
            samples[self.training_size :][-_MAX_TEST_SAMPLES:],
        )

    def add_noise(self, clean: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([3, self.seed])
        return clean + self.sigma * rng.standard_normal(clean.shape, np.float32)
