"""Classical filters, each tuned on the ground truth."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, median_filter

GAUSSIAN_WIDTHS = (0, 0.4, 0.55, 0.7, 0.85, 1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 9, 14)


def compute_mse(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(np.square(estimate - truth)))


def tune_gaussian_filter(noisy: np.ndarray, truth: np.ndarray) -> float:
    """Return the lowest MSE that coordinate descent finds over one width for each axis."""
    noisy = noisy.astype(float)
    isotropic = min(GAUSSIAN_WIDTHS, key=lambda w: compute_mse(gaussian_filter(noisy, w), truth))
    widths = [isotropic] * noisy.ndim
    for axis in [*range(noisy.ndim)] * 2:
        widths[axis] = 0
        others = gaussian_filter(noisy, widths)
        errors = {
            width: compute_mse(gaussian_filter1d(others, width, axis) if width else others, truth)
            for width in GAUSSIAN_WIDTHS
        }
        widths[axis] = min(errors, key=errors.get)
    return errors[widths[-1]]


def tune_median_filter(noisy: np.ndarray, truth: np.ndarray) -> float:
    """Return the lowest MSE over windows that extend along any subset of the axes."""
    lengths = (3, 5, 7, 11) if noisy.ndim < 3 else (3, 5)
    subsets = [np.array(subset) for subset in product((0, 1), repeat=noisy.ndim) if any(subset)]
    windows = [1 + (length - 1) * subset for length in lengths for subset in subsets]
    return min(compute_mse(median_filter(noisy.astype(float), w), truth) for w in windows)


def tune_pca(noisy: np.ndarray, truth: np.ndarray) -> float:
    """Return the lowest MSE of a truncated, centred SVD, over its rank and the unfolded axis."""
    errors = [np.inf]
    for axis in range(noisy.ndim if noisy.ndim > 1 else 0):
        rows, targets = (
            np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1).astype(float) for a in (noisy, truth)
        )
        mean = rows.mean(axis=0)
        left, values, right = np.linalg.svd(rows - mean, full_matrices=False)
        overlaps = np.einsum("kj,kj->k", left.T @ (targets - mean), right)
        changes = np.cumsum([0, *(values**2 - 2 * values * overlaps)])
        errors.append((np.sum((targets - mean) ** 2) + changes.min()) / rows.size)
    return float(min(errors))


BASELINES = {"Gaussian": tune_gaussian_filter, "median": tune_median_filter, "PCA": tune_pca}
