"""Noise that is correlated along a diagonal, which a spectrum on the DCT grid cannot represent."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct, idct

from sunlayer.noise.blocks import Floats
from sunlayer.noise.correlated import SEPARABLE_ERROR, compute_line_power
from sunlayer.noise.model import LinearTransform
from sunlayer.stored import stored

_GRID = (np.arange(64) + 0.5) / 128  # Tuned: frequencies that resolve the mean of a smooth spectrum


@stored("diagonal_noise")
@dataclass(frozen=True)
class DiagonalCorrelation(LinearTransform):
    """Divides the DCT of each diagonal of the last two axes by the noise's amplitude."""

    correlations: tuple[float, ...]  # at lags 1, 2, ...
    direction: int  # the step along the last axis, 1 or -1, for a step of 1 along the one before
    centre: Floats

    name = "correlated"
    is_correlated = True

    @property
    def relative_sigma_error(self) -> float:
        return SEPARABLE_ERROR / 2

    def describe(self, sigma: float) -> str:
        name = "diagonal" if self.direction > 0 else "antidiagonal"
        return f"lag-1 autocorrelation {self.correlations[0]:+.2f} along the {name}"

    def whiten(self, noisy: Floats) -> Floats:
        return self._filter_diagonals(noisy - self.centre, -0.5)

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        return self._filter_diagonals(change, 0.5)

    def _filter_diagonals(self, samples: Floats, exponent: float) -> Floats:
        """Multiply each diagonal's DCT by this power of the noise's normalized spectrum."""
        result, (height, width) = samples.copy(), samples.shape[-2:]
        mean_power = compute_line_power(self.correlations, _GRID).mean()
        for offset in range(1 - height, width):
            rows = np.arange(max(0, -offset), min(height, width - offset))
            index = ..., rows, rows + offset if self.direction > 0 else width - 1 - rows - offset
            power = compute_line_power(self.correlations, np.arange(len(rows)) / (2 * len(rows)))
            spectrum = dct(samples[index], norm="ortho") * (power / mean_power) ** exponent
            result[index] = idct(spectrum, norm="ortho")
        return result
