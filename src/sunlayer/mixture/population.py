"""The spectrum of a population's covariance, and the errors of filters learned from its samples.

The covariance C_n of n samples has another spectrum than the population's C. Random-matrix theory
links the two: in any trace, ``s (C_n + s)^-1`` can be replaced by ``k (C + k)^-1``, where
``s = k (1 - tr[C (C + k)^-1] / n)``. This deterministic equivalent estimates C from a
pilot sample, and gives the error of a filter at any n.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Floats = NDArray[np.float64]

# Tuned: the spectrum is a piecewise power law over bins of rank. These trade resolution against
# time and variance; the penalty is on changes of the exponent.
_BIN_COUNT, _KNOT_COUNT, _SMOOTHNESS = 300, 24, 0.03
_ANGLES = np.array([0.0, 0.8]) * np.pi  # Tuned: points near the negative axis resolve eigenvalues
_RANK_TOLERANCE = 1e-7  # Derived: the precision of float32, relative to the largest eigenvalue
_FIXED_POINT_STEPS = 300  # Tuned: trades time against accuracy near the edges of the spectrum


def compute_gram_matrix(rows: Floats) -> Floats:
    """Return the smaller of the two matrices that have the spectrum of the rows' second moments."""
    return (rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows) / len(rows)


@dataclass(frozen=True)
class PopulationSpectrum:
    """Eigenvalues of a covariance, largest first. Errors are summed over coordinates."""

    values: Floats
    counts: NDArray[np.int_]  # of each value

    @classmethod
    def from_samples(cls, rows: Floats) -> Self:
        """Estimate the spectrum of the second moments from samples of shape (n, d)."""
        return cls.from_sample_eigenvalues(
            np.linalg.eigvalsh(compute_gram_matrix(rows)).astype(float), *rows.shape
        )

    @classmethod
    def from_sample_eigenvalues(cls, eigenvalues: Floats, n: int, size: int) -> Self:
        """Estimate a spectrum in ``size`` dimensions from the `eigenvalues` of `n` samples.

        Directions too weak for the samples to resolve continue the power law of the stronger ones.
        """
        nonzero = np.sort(eigenvalues[eigenvalues > _RANK_TOLERANCE * eigenvalues.max()])[::-1]
        if len(nonzero) < 3:
            return cls(
                np.append(nonzero, 0.0), np.array([*[1] * len(nonzero), size - len(nonzero)])
            )
        # If the sample covariance is rank-deficient beyond n, that is the population's rank.
        rank = len(nonzero) if len(nonzero) < 0.8 * (n - 1) else size
        edges = np.unique(np.geomspace(1, rank + 1, _BIN_COUNT).round().astype(int))
        counts, log_ranks = np.diff(edges), np.log(edges[:-1] * (edges[1:] - 1.0)) / 2
        knots = np.unique(np.geomspace(1, rank, _KNOT_COUNT).round())
        ramps = np.clip(log_ranks[:, None] - np.log(knots[:-1]), 0, np.diff(np.log(knots)))
        design = np.column_stack([np.ones(len(log_ranks)), -ramps])

        radii = np.geomspace(nonzero[0], nonzero[int(0.9 * len(nonzero))], 30)
        s = np.outer(radii, np.exp(1j * _ANGLES)).ravel()
        effective_rank = (nonzero / (nonzero + s[:, None])).sum(1)
        k = s / (1 - effective_rank / (n - 1))

        def compute_residuals(parameters: Floats) -> Floats:
            values = np.exp(design @ parameters)
            mismatch = (values / (values + k[:, None])) @ counts - effective_rank
            mismatch /= np.sqrt(abs(effective_rank))
            total = 10 * (values @ counts / nonzero.sum() - 1)
            curvature = _SMOOTHNESS * np.diff(parameters[1:]) * np.log(knots[1:-1] + 1)
            return np.concatenate([mismatch.real, mismatch.imag, [total], curvature])

        start = np.append(np.log(nonzero[0]), np.ones(len(knots) - 1))
        bounds = np.append(-np.inf, np.zeros(len(knots) - 1)), np.inf
        solution = least_squares(compute_residuals, start, bounds=bounds, ftol=1e-4, max_nfev=60).x
        return cls(np.append(np.exp(design @ solution), 0.0), np.append(counts, size - rank))

    @property
    def eigenvalues(self) -> Floats:
        """Every eigenvalue, with repeats."""
        return np.repeat(self.values, self.counts)

    def predict_wiener_error(self, n: float, sigma: float) -> float:
        """Return the error on new data of the Wiener filter fitted to `n` clean samples."""
        k = self._solve_shifts(np.array([sigma**2 + 0j]), n)[0].real
        gains = self.values / (self.values + k)
        slope = (gains / (self.values + k)) @ self.counts / (1 - gains**2 @ self.counts / n)
        bias, noise = k**2 * slope, sigma**2 * (gains @ self.counts - sigma**2 * slope)
        return float(bias * (1 + 1 / n) + noise)

    def predict_projection(self, n: float, threshold: float) -> tuple[float, float]:
        """Return the number of sample eigenvalues above `threshold`, and the variance omitted.

        A step function of C_n is an integral of its resolvent along a vertical line.
        """
        upper = max(self.values[0], self.values @ self.counts / n, threshold)
        logs, step = np.linspace(np.log(1e-3 * threshold), np.log(1e4 * upper), 120, retstep=True)
        s = 1j * np.exp(logs) - threshold
        k = self._solve_shifts(s, n)
        # Minus the resolvent of a zero matrix, whose step function is zero.
        excess = (k / s)[:, None] / (self.values + k[:, None]) - 1 / s[:, None]
        retained = np.exp(logs) @ excess.real * step / np.pi * self.counts
        return float(retained.sum()), float((self.counts - retained) @ self.values * (1 + 1 / n))

    def predict_projection_error(self, n: float, sigma: float) -> float:
        """Return the error of keeping the sample components that hold more signal than noise."""
        count, bias = self.predict_projection(n, sigma**2)
        return count * sigma**2 + bias

    def _solve_shifts(self, s: NDArray[Any], n: float) -> NDArray[Any]:
        """Solve for k at each s in the upper half-plane, or on the positive axis."""
        k = s + (1 + 1j * (s.imag > 0)) * (self.values @ self.counts) / n
        for _ in range(_FIXED_POINT_STEPS):
            k = (k + s + k * ((self.values / (self.values + k[:, None])) @ self.counts) / n) / 2
        return k
