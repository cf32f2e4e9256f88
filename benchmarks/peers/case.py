"""What a peer is given and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

Result = dict[str, np.ndarray | float | str]


@dataclass(frozen=True)
class Case:
    """A denoising problem. Arrays have shape (samples, *spatial)."""

    noisy: np.ndarray
    truth: np.ndarray
    sigma: float
    examples: np.ndarray | None

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            return cls(file["noisy"], file["truth"], file["sigma"].item(), file.get("examples"))
