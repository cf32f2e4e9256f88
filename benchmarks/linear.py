"""Optimal linear filters for a known sigma, implemented independently of sunlayer."""

import numpy as np


def apply_optimal_linear_filter(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return the Wiener estimate, or without examples that of optimal singular-value shrinkage."""
    noisy, sigma = arrays["noisy"], float(arrays["sigma"])
    rows = noisy.reshape(len(noisy), -1)
    source = arrays.get("examples", noisy).reshape(-1, rows.shape[1])
    mean = source.mean(axis=0, dtype=float)
    singular_values, components = _compute_truncated_svd(source - mean)
    if "examples" in arrays:
        variances = singular_values**2 / (len(source) - 1)
        gains = variances / (variances + sigma**2)
    else:  # Gavish and Donoho (2017), for squared error
        beta = min(source.shape) / max(source.shape)
        y = np.maximum(singular_values / (sigma * np.sqrt(max(source.shape))), 1 + np.sqrt(beta))
        gains = np.sqrt(np.maximum((y**2 - beta - 1) ** 2 - 4 * beta, 0)) / y**2
    return (mean + ((rows - mean) @ components * gains) @ components.T).reshape(noisy.shape)


def _compute_truncated_svd(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_wide = centred.shape[1] > len(centred)
    eigenvalues, vectors = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    is_nonzero = eigenvalues > 1e-10 * eigenvalues.max()
    singular_values, vectors = np.sqrt(eigenvalues[is_nonzero]), vectors[:, is_nonzero]
    return singular_values, centred.T @ vectors / singular_values if is_wide else vectors
