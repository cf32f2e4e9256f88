"""Estimation of the standard deviation of white Gaussian noise.

Signal can only increase a sample variance, so the variance is estimated in three subspaces that
contain little signal, and the estimate with the lowest upper confidence bound is selected:

1. the Marchenko-Pastur bulk of the covariance's eigenvalues (MP-PCA; Veraart et al., 2016);
2. the same, restricted to the highest third of the DCT frequencies;
3. the high frequencies of blocks with little low-frequency power (Ponomarenko et al., 2007).
"""

from dataclasses import dataclass
from math import ceil, exp, hypot, prod, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sunlayer.noise.blocks import (
    MIN_CENTERED_SAMPLES,
    Mask,
    argsort_frequencies,
    choose_block_shape,
    compute_dct,
    compute_dct_powers,
    extract_blocks,
    subtract_sample_mean,
    take_strided,
)

# Tuned: above this fraction, the few constant elements do not distort a DCT spectrum.
FULL_COVERAGE = 0.99
_MAX_COLUMNS = 512  # Limit: of a matrix whose eigenvalues are computed
_MIN_SPECTRUM_SIZE = 16  # Tuned: smaller samples have too few frequencies to split into bands
# Tuned: in standard errors. An estimate is then rarely selected for being low by chance.
_UPPER_BOUND_Z_SCORE = 3.5
# Tuned: block estimates further below those of MP-PCA indicate clipped or nonuniform noise.
_MIN_BLOCK_RATIO = 0.7
# Tuned: noise leaves no block constant. With more constant blocks than the first fraction, an
# estimate below the second fraction of the data's variance is attributed to fine detail.
_MAX_CONSTANT_FRACTION, _MAX_DETAIL_FRACTION = 0.2, 0.1
# Tuned: allowances for signal in the selected estimate, which trade interval width for coverage.
# They are fractions of the distance to the nearest other estimate, of the excess variance at middle
# frequencies, and, with too few samples for PCA, of the estimate itself.
_DISAGREEMENT_BIAS, _TEXTURE_BIAS, _FEW_SAMPLES_BIAS = 0.3, 0.6, 0.02
# Tuned: weight of the mean activity at a block's position, relative to the block's own.
_POSITION_WEIGHT = 8
# Tuned: quantiles of activity below which blocks are averaged, for many blocks and for few. Lower
# quantiles have less bias and more variance.
_QUANTILES, _FEW_BLOCK_QUANTILES, _FEW_BLOCKS = (0.08, 0.25, 0.6), (0.6, 1.0), 200


@dataclass(frozen=True)
class NoiseLevel:
    """The standard deviation of the noise, over the elements that have noise."""

    sigma: float
    standard_error: float = 0.0  # standard error of sigma; 0 if sigma was specified
    coverage: float = 1.0  # fraction of the elements that have noise: not blank, dead or masked


class _VarianceEstimate(NamedTuple):
    variance: float
    degrees_of_freedom: float

    @property
    def standard_error(self) -> float:
        return self.variance * sqrt(2 / self.degrees_of_freedom)

    @property
    def upper_bound(self) -> float:
        return self.variance * exp(_UPPER_BOUND_Z_SCORE * sqrt(2 / self.degrees_of_freedom))


def estimate_noise(samples: NDArray[Any]) -> NoiseLevel:
    """Estimate the standard deviation of additive white noise.

    Parameters
    ----------
    samples : ndarray of shape (n, channels, *spatial)
        Constant samples and constant features (dead pixels, masks) are excluded.

    Returns
    -------
    NoiseLevel
        `sigma` is 0 if no noise is detected. `error` combines the sampling error with an allowance
        for the bias from signal.
    """
    rows = samples.reshape(len(samples), -1)
    if rows.shape[1] > 1:
        samples = samples[np.ptp(rows, axis=1) > 0]
    if samples.size < 2:
        return NoiseLevel(0.0)
    uses_pca = len(samples) >= MIN_CENTERED_SAMPLES
    axes = (0,) if uses_pca else (0, *range(2, samples.ndim))
    varying = np.broadcast_to(np.ptp(samples, axes, keepdims=True)[0] > 0, samples.shape[1:])
    if not varying.any():  # copies of one sample, or constant channels
        return estimate_noise(samples[:1]) if uses_pca else NoiseLevel(0.0)

    bands = _estimate_band_variances(samples, varying) if uses_pca else []
    blockwise, constant_fraction = _estimate_block_variances(samples, varying, center=uses_pca)
    floor = _MIN_BLOCK_RATIO * min((band.variance for band in bands[:2]), default=0.0)
    estimates = bands[:2] + [x._replace(variance=max(x.variance, floor)) for x in blockwise]
    if not estimates:
        return NoiseLevel(0.0)
    best, *others = sorted(estimates, key=lambda estimate: estimate.upper_bound)
    is_piecewise = constant_fraction > _MAX_CONSTANT_FRACTION
    if best.variance <= (_MAX_DETAIL_FRACTION * samples.var() if is_piecewise else 0):
        return NoiseLevel(0.0)
    bias = _DISAGREEMENT_BIAS * min((abs(x.variance - best.variance) for x in others), default=0.0)
    if best in bands[1:2]:  # texture that raises the middle band also raises the highest
        texture = _TEXTURE_BIAS * (bands[2].variance - 2 * bands[2].standard_error - best.variance)
        # The blocks with the lowest activity contain less texture, so they bound its contribution.
        bounds = [abs(x.variance - best.variance) + x.standard_error for x in blockwise[:1]]
        bias = max(bias, min([texture, *bounds]))
    if not uses_pca:
        bias = max(bias, _FEW_SAMPLES_BIAS * best.variance)
    sigma, coverage = sqrt(best.variance), len(samples) / len(rows) * float(varying.mean())
    return NoiseLevel(sigma, hypot(best.standard_error, bias) / (2 * sigma), coverage)


def _estimate_band_variances(samples: NDArray[Any], varying: Mask) -> list[_VarianceEstimate]:
    """Apply MP-PCA to all features and, if possible, to the highest and the middle DCT third."""
    centered, columns = samples - samples.mean(axis=0), np.flatnonzero(varying)
    if len(samples) > _MAX_COLUMNS:
        columns = take_strided(columns, _MAX_COLUMNS)
    estimates = [_estimate_bulk_variance(centered.reshape(len(samples), -1)[:, columns])]
    size, coverage = prod(samples.shape[2:]), float(varying.mean())
    if size >= _MIN_SPECTRUM_SIZE and coverage > FULL_COVERAGE:
        order, third = argsort_frequencies(samples.shape[2:]), ceil(size / 3)
        spectra = compute_dct(centered).reshape(-1, size)
        for band in (order[-third:], take_strided(order[-2 * third : -third], _MAX_COLUMNS)):
            estimate = _estimate_bulk_variance(spectra[:, band].reshape(len(samples), -1))
            estimates.append(estimate._replace(variance=estimate.variance / coverage))
    return estimates


def _estimate_bulk_variance(centered: NDArray[Any]) -> _VarianceEstimate:
    """Remove the largest eigenvalues of the Gram matrix until the rest fit Marchenko-Pastur.

    With r removed from an m x n matrix, the variance is their sum over (m - r)(n - r), and the
    upper edge of the bulk is variance * (sqrt(m - r) + sqrt(n - r))^2. At most 3/4 are removed.
    """
    rows, columns = len(centered) - 1, centered.shape[1]
    tall = (centered if rows >= columns else centered.T).astype(np.float64)
    eigenvalues = np.linalg.eigvalsh(tall.T @ tall)[::-1][: min(rows, columns)].clip(min=0)
    ranks = np.arange(3 * len(eigenvalues) // 4 + 1)
    counts = (rows - ranks) * (columns - ranks)
    variances = np.cumsum(eigenvalues[::-1])[::-1][ranks] / counts
    edges = variances * (np.sqrt(rows - ranks) + np.sqrt(columns - ranks)) ** 2
    is_in_bulk = eigenvalues[ranks] <= edges
    rank = is_in_bulk.argmax() if is_in_bulk.any() else ranks[-1]
    return _VarianceEstimate(float(variances[rank]), float(counts[rank]))


def _estimate_block_variances(
    samples: NDArray[Any], varying: Mask, *, center: bool
) -> tuple[list[_VarianceEstimate], float]:
    """Return the high-frequency power of low-activity blocks, and the fraction of constant blocks.

    Activity is low-frequency power. The DCT coefficients of white noise are independent, so
    selecting blocks by it does not bias the estimates.
    """
    shape = choose_block_shape(samples.shape[2:])
    size = prod(shape)
    blocks = extract_blocks(samples, shape)[:, extract_blocks(varying[None], shape)[0].all(axis=1)]
    if size < 4 or blocks.size == 0:
        return [], 0.0
    tie_counts = (blocks[..., 1:] == blocks[..., :-1]).sum(axis=2)
    constant_fraction, valid = float((tie_counts == size - 1).mean()), tie_counts < size // 2
    powers = compute_dct_powers(subtract_sample_mean(blocks) if center else blocks, shape)
    position_activity = powers[..., (0 if center else 1) : size // 2].mean(axis=(0, 2))
    activity = powers[..., 1 : size // 2].mean(axis=2) + _POSITION_WEIGHT * position_activity
    if not (activity := activity[valid]).size:
        return [], constant_fraction
    quantiles = _QUANTILES if activity.size > _FEW_BLOCKS else _FEW_BLOCK_QUANTILES
    estimates = []
    # Without PCA there is no other estimate, so the highest sixth of the frequencies adds one.
    for band_size in {ceil(size / 2), ceil(size / (2 if center else 6))}:
        band_powers = powers[..., -band_size:].mean(axis=2)[valid]
        for subset in (band_powers[activity <= x] for x in np.quantile(activity, quantiles)):
            variance = float(subset.mean(dtype=float))
            estimates.append(_VarianceEstimate(variance, subset.size * band_size))
    return estimates, constant_fraction
