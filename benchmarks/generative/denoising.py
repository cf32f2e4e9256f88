"""The error of both methods, against classical and linear filters."""

from collections.abc import Iterator

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.generative.models import (
    FASHION,
    MNIST,
    PHANTOMS,
    add_noise,
    fit_cached,
    format_goal,
    load_dataset,
    time_call,
)
from benchmarks.linear import apply_optimal_linear_filter
from sunlayer.assessment.classical import (
    WAVELET_FILTERS,
    compute_mse,
    denoise_by_total_variation,
    tune_filter,
)
from sunlayer.experiments.spherical.gan import DataSplit

# The last entry is the goal: a baseline, and the maximum ratio of sunlayer's MSE to its MSE.
ROWS = [
    (MNIST, 1, "gan", ("total variation", 0.5)),
    (FASHION, 1, "gan", None),
    (PHANTOMS, 5, "spherical-autoencoder", ("PCA", 1)),
]


def generate_section() -> Iterator[str]:
    yield """## Denoising

Mean squared error per value, with protection on, on 900 images or 100 phantoms. PCA has its best
rank. Fashion-MNIST played no part in choosing the defaults. The `auto` method is
[better still](results.md#error) on the last two rows.

| collection | learns from | sigma | method | error | total variation | wavelets | PCA \
| Wiener filter | goal | fit, s | apply, ms each |
|---|---|---|---|---|---|---|---|---|---|---|---|"""
    for name, sigma, method, goal in ROWS:
        data, (model, seconds) = load_dataset(name), fit_cached(name, method, sigma)
        clean, tuning_count = data.test[:900], max(3, 40_000 // data.test[0].size)
        noisy, noisy_validation = add_noise(clean, sigma, 1), add_noise(data.validation, sigma, 2)
        denoised, transform_seconds = time_call(model.transform, noisy)
        tuning_data = noisy_validation[:tuning_count], data.validation, sigma
        outputs = {
            "total variation": tune_filter([denoise_by_total_variation], *tuning_data)(noisy),
            "wavelets": tune_filter(WAVELET_FILTERS, *tuning_data)(noisy),
            "PCA": denoise_with_pca(data, noisy_validation, noisy),
            "Wiener": apply_optimal_linear_filter(
                {"examples": data.train, "noisy": noisy, "sigma": sigma}
            ),
        }
        error, errors = (
            compute_mse(denoised, clean),
            {key: compute_mse(x, clean) for key, x in outputs.items()},
        )
        outcome = ""
        if goal:
            ratio = error / errors[goal[0]]
            status = format_goal(ratio <= goal[1])
            outcome = f"{ratio:.2f} of {goal[0]}; at most {goal[1]}: {status}"
        cells = " | ".join(f"{value:#.3g}" for value in (error, *errors.values()))
        yield (
            f"| {name} | {data.source} | {sigma} | `{method}` | {cells} | {outcome} | "
            f"{seconds:.0f} | {1e3 * transform_seconds / len(clean):.2g} |"
        )
    yield ""


def denoise_with_pca(
    data: DataSplit, noisy_validation: np.ndarray, noisy: np.ndarray
) -> np.ndarray:
    pca = PCA(400, random_state=0).fit(data.train.reshape(len(data.train), -1))
    noisy_codes, clean_codes, codes = (
        pca.transform(x.reshape(len(x), -1)) for x in (noisy_validation, data.validation, noisy)
    )
    rank = 1 + np.cumsum(((noisy_codes - clean_codes) ** 2 - clean_codes**2).sum(axis=0)).argmin()
    return (pca.mean_ + codes[:, :rank] @ pca.components_[:rank]).reshape(noisy.shape)
