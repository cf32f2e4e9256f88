import json
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.datasets import labelled_images, local_folder
from sunlayer.replica import BinaryMixture, corrupt


def read_reference():
    """Return the independent reference values stored next to the public data, or None."""
    if directory := os.environ.get("SUNLAYER_DATA"):
        path = Path(directory).resolve().parent / "theory" / "dae-reference.json"
        if path.is_file():
            return json.loads(path.read_text())
    return None


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = (read_reference() or {}).get("cases", [])
        metafunc.parametrize("case", cases, ids=[case["id"] for case in cases])


@pytest.fixture(scope="session")
def reference():
    return read_reference() or pytest.skip("theory/dae-reference.json is not beside SUNLAYER_DATA")


@pytest.fixture(scope="session")
def binary_mixture():
    return BinaryMixture().at_size(1000)


@pytest.fixture(scope="session")
def footwear_mixture():
    """Fashion-MNIST's sneakers and ankle boots, as two Gaussians."""
    if not local_folder("fashion-mnist"):
        pytest.skip("Fashion-MNIST is not installed")
    images, labels = labelled_images("fashion-mnist")
    mask = np.isin(labels, [7, 9])
    pixels = images[mask].reshape(-1, 784) / 400
    return sl.GaussianMixture.from_labels(pixels - pixels.mean(0), labels[mask])


@pytest.fixture
def case_mixture(case):
    """The mixture of a reference case, as its file's "mixture_kinds" describes it."""
    spec = case["mixture"]
    size = spec.get("d", 1000)
    index = np.arange(size)
    ramp, lags = (index + 0.5) / size, np.abs(index[:, None] - index)
    even, odd = np.ones(size) / size**0.5, (-1.0) ** index / size**0.5
    match spec["kind"]:
        case "isotropic_limit":
            means = [np.pad(mean, (0, size - len(mean))) for mean in spec["means"]]
            covariances = spec["variances"]
        case "wishart":
            factors = [
                np.random.RandomState(seed).standard_normal((size, columns))
                for seed, columns in ((4, 700), (456, 600))
            ]
            means, covariances = [even, -even], [0.1 * f @ f.T / f.shape[1] for f in factors]
        case "ramps":
            means, covariances = [even, -even], [0.02 + spec["s"] * ramp, 0.15 - 0.1 * ramp]
        case "toeplitz_ramp":
            means = np.outer(spec["a"], even)
            covariances = [spec["s"] * spec["r"] ** lags, np.diag(0.02 + 0.2 * ramp)]
        case "toeplitz_ramp_three":
            means = [1.2 * even, -0.6 * even + odd, -0.5 * even - 1.1 * odd]
            covariances = [0.1 * 0.5**lags, np.diag(0.02 + 0.2 * ramp), 0.08 * np.eye(size)]
    return sl.GaussianMixture(spec["weights"], means, covariances)


@pytest.fixture(scope="session")
def train_and_score():
    """Train on fresh samples of a mixture, and return each network's exact score."""

    @lru_cache(1)
    def draw_datasets(mixture, alpha, delta, runs):
        rng, datasets = np.random.default_rng(7), []
        counts = np.round(mixture.weights * alpha * mixture.size).astype(int)
        for _ in range(runs):
            clean = np.vstack([mixture.sample_cluster(k, n, rng) for k, n in enumerate(counts)])
            datasets.append((clean, corrupt(clean, delta, rng)))
        return datasets

    def train(mixture, alpha, delta, regularization, runs, **options):
        return [
            sl.train_skip_autoencoder(*pair, regularization, **options).score(mixture, delta)
            for pair in draw_datasets(mixture, alpha, delta, runs)
        ]

    return train
