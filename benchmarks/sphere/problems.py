"""The layers and the noisy measurements that every solver gets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import sunlayer as sl
from sunlayer.sphere import random_points

Solve = Callable[[np.ndarray], np.ndarray]  # from measurements to latents


@dataclass(frozen=True)
class Case:
    activation: str
    outputs: int
    latent_dim: int
    problems: int
    sigma: float = 0.2
    gain: float = 1.0
    column_scale_ratio: float = 1.0  # the ratio of the largest column scale to the smallest

    def __str__(self) -> str:
        parts = [f"{self.activation} {self.outputs} x {self.latent_dim}"]
        if self.gain != 1:
            parts.append(f"gain {self.gain:g}")
        if self.column_scale_ratio != 1:
            parts.append(f"columns scaled over {self.column_scale_ratio:g}, sigma {self.sigma}")
        return ", ".join([*parts, f"batch of {self.problems}"])


CASES = [
    Case("elu", 100, 10, 1000),
    Case("elu", 1024, 64, 100),
    Case("elu", 100, 10, 1000, sigma=0.01, column_scale_ratio=30),
    Case("elu", 100, 10, 1),
    Case("elu", 1024, 64, 1),
    Case("softplus", 24, 3, 5000),
    Case("tanh", 400, 32, 300, gain=6),
    Case("gelu", 4096, 128, 50, gain=11),
]


class Problems:
    """A layer with noisy measurements, and the starts that the peers may use."""

    def __init__(self, case: Case) -> None:
        rng, n = np.random.default_rng(0), case.latent_dim - 1
        scales = np.geomspace(1, 1 / case.column_scale_ratio, n + 1)
        self.matrix = random_points(case.outputs, n, rng) * scales
        self.layer = sl.DenseLayer(self.matrix, case.activation, case.gain)
        clean = self.layer(random_points(max(case.problems, 40), n, rng))
        self.y = clean + case.sigma * rng.standard_normal(clean.shape)
        self.weights = case.gain * self.matrix
        self._pseudo_inverse = np.linalg.pinv(np.c_[self.matrix, np.ones(case.outputs)])[:-1].T

    def build_starts(self, kind: str, y: np.ndarray) -> np.ndarray:
        """Return random or least-squares starts. Peers are not charged for the pseudo-inverse."""
        x = (
            y @ self._pseudo_inverse
            if kind == "linear"
            else random_points(len(y), self._pseudo_inverse.shape[1] - 1, 1)
        )
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def compute_objective(self, x: np.ndarray) -> np.ndarray:
        unit = x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)
        return np.square(self.layer(unit) - self.y[: len(x)]).sum(axis=1)

    def is_solved(self, x: np.ndarray) -> bool:
        """Whether 95% of the latents are within 1e-6 of the local minimum next to them."""
        y = self.y[: len(x)]
        minimum = sl.invert(self.layer, y, start=x, antipode=False, tolerance=1e-10).objective
        return np.mean(self.compute_objective(x) <= minimum * (1 + 1e-6)) >= 0.95
