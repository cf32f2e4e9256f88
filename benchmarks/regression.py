"""Record the error and time of 20 varied seeded jobs, to compare two versions of the code.

Run `python -m benchmarks.regression FILE` on each version. A second run with the same FILE prints
the ratios to the first.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.data import camera

import sunlayer as sl
from sunlayer.datasets import random_phantoms


def generate_jobs():
    """Yield each job's name, clean values, noisy values and options."""
    rng = np.random.default_rng(0)

    def add_noise(clean, sigma=1.0):
        return clean, clean + sigma * rng.standard_normal(clean.shape)

    centers, heights = rng.uniform(20, 76, (2, 900, 1)), rng.uniform(1, 3, (2, 900, 1))
    spectra, examples = np.split(
        (heights * np.exp(-(((np.arange(96) - centers) / 6) ** 2))).sum(0), 2
    )
    phantoms, image = random_phantoms(300, size=24), camera()[100:228, 200:328] / 255
    volume = 20 * gaussian_filter(rng.standard_normal((24, 40, 40)), 2)
    for method in ("rescale", "pca", "linear", "mixture", "network", "skip-autoencoder"):
        yield method, *add_noise(spectra), {"method": method}
    for method in ("auto", "bottleneck", "spherical-autoencoder"):
        yield f"{method}, examples", *add_noise(spectra), {"method": method, "examples": examples}
    yield "phantoms", *add_noise(phantoms), {}
    yield "few samples, standard", *add_noise(spectra[:40], 0.5), {"effort": "standard"}
    yield "image", *add_noise(image, 0.1), {}
    yield "smooth image", *add_noise(gaussian_filter(image, 5), 0.3), {}
    yield "volume", *add_noise(volume), {"axes": "ZYX"}
    yield (
        "complex",
        *add_noise(spectra + 1j * examples, np.exp(2j * np.pi * rng.random(spectra.shape))),
        {},
    )
    yield "per-feature", *add_noise(spectra, np.linspace(0.3, 1.5, 96)), {}
    yield "photons", 30 * image, rng.poisson(30 * image), {}
    yield "correlated", image, image + gaussian_filter(rng.normal(0, 0.3, image.shape), 0.8), {}
    yield "heavy tails", spectra, spectra + 0.4 * rng.standard_t(2.5, spectra.shape), {}
    model = sl.fit(examples=examples, sigma=1, effort="quick").model
    yield "adapted model", *add_noise(spectra, 0.5), {"model": model}


def main() -> None:
    path, results = Path(sys.argv[1]), {}
    baseline = json.loads(path.read_text()) if path.exists() else None
    for name, clean, noisy, options in generate_jobs():
        start = time.perf_counter()
        result = sl.denoise(noisy, **{"effort": "quick", **options})
        seconds = time.perf_counter() - start
        results[name] = [
            float(np.mean(np.abs(result.data - clean) ** 2)),
            result.estimated_mse,
            seconds,
        ]
        mse, estimate, seconds = np.divide(results[name], baseline[name] if baseline else 1)
        print(f"{name:32} MSE {mse:.5g}, estimated {estimate:.5g}, time {seconds:.2f}", flush=True)
    if baseline is None:
        path.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
