"""The replica forecast of the skip autoencoder's gain, against training on Fashion-MNIST."""

import warnings

import numpy as np

import sunlayer as sl
from sunlayer.experiments.autoencoder.images import TwoClassDataset, compute_squared_error
from sunlayer.replica import Rescaling, SkipAutoencoder, corrupt

# Width, the square roots of delta, clusters, and training runs.
SETTINGS = [
    (1, (0.05, 0.25, 0.45, 0.65, 0.85), 4, 24),
    *((width, (0.1**0.5, 0.5**0.5, 0.85), 16, 6) for width in (2, 4, 8, 16)),
]


def run_benchmark() -> list[dict]:
    pool, rng, rows = TwoClassDataset.load("fashion-mnist", (7, 9)), np.random.default_rng(0), []
    labelled, size = sl.GaussianMixture.from_labels(pool.rows, pool.labels), len(pool.mean)
    for width, roots, clusters, repeats in SETTINGS:
        surrogate = sl.GaussianMixture.from_clusters(pool.rows, clusters)
        for delta in np.square(roots):
            gains, noisy = [], corrupt(pool.rows, delta, rng)
            for _ in range(repeats):
                train_indices, test_indices = np.split(rng.permutation(len(pool.rows)), [size])
                clean, test = (
                    pool.rows[train_indices],
                    (pool.rows[test_indices], noisy[test_indices]),
                )
                pair = clean, corrupt(clean, delta, rng)
                fit = sl.train_skip_autoencoder(*pair, width=width, starts=1, max_steps=300)
                skip_only = SkipAutoencoder(
                    Rescaling(surrogate, delta).skip, fit.weights[:0], fit.activation
                )
                gains.append(
                    compute_squared_error(fit, *test) - compute_squared_error(skip_only, *test)
                )
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                solution = sl.solve_replica(surrogate, 1, delta, width=width)
            paper = sl.solve_replica(labelled, 1, delta, skip="trace").net if width == 1 else None
            rows.append(
                {
                    "width": width,
                    "root": delta**0.5,
                    "clusters": clusters,
                    "measured": np.mean(gains),
                    "error": np.std(gains, ddof=1) / repeats**0.5,
                    "forecast": solution.gain,
                    "converged": solution.status.converged,
                    "paper": paper,
                }
            )
            print(rows[-1], flush=True)
    return rows
