"""Noise models: parameter accuracy, MSE reduction, and false detections."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks import cases
from benchmarks.instruments.runs import run_sunlayer
from sunlayer import io
from sunlayer.datasets import random_phantoms
from sunlayer.noise import fit_noise
from sunlayer.noise.robust.analysis import analyze_noise

SCENES = {
    "phantoms": lambda: random_phantoms(300, kind=2, size=64, seed=5),
    "Fashion-MNIST": lambda: cases.load_fashion_part("train")[:2000],
    "heartbeats": cases.load_heartbeats,
    "one photograph": lambda: io.read(cases.get_data_path("set12/03.png")).data[None],
    "one confocal image": lambda: io.read(cases.get_data_path("confocal/clean/BPAE_B.tif")).data[
        None
    ],
}
PHOTONS = ((5, 0.5), (30, 2), (300, 2))  # at the brightest, and the read noise
KINDS = ("poisson-gaussian", "per-feature", "correlated")


@cache
def load_scene(name: str) -> np.ndarray:
    values = np.asarray(SCENES[name](), float)
    return (values - values.min()) / np.ptp(values)


def measure_photon_fit(name: str, peak: int, read_noise: float) -> dict:
    """Return the largest relative error of the fitted sigma, at the 5th to 95th percentile."""
    rates, rng = peak * load_scene(name)[:, None], np.random.default_rng(peak)
    noisy = rng.poisson(rates) + read_noise * rng.standard_normal(rates.shape)
    (transform,), levels = (
        fit_noise(noisy, KINDS[0]).transforms,
        np.quantile(rates, [0.05, 0.5, 0.95]),
    )
    fitted = np.maximum(transform.gain.item() * (levels - transform.intensity_offset.item()), 0)
    ratios = np.sqrt(fitted / (levels + read_noise**2)) - 1
    detected = analyze_noise(noisy, "auto", patches=len(noisy) == 1).model.name
    return {"worst": float(max(ratios, key=abs)), "noise": detected}


def measure_gain(name: str, kind: str) -> dict:
    """Compare the detected noise model with the white-noise assumption, at quick effort."""
    clean, rng = load_scene(name), np.random.default_rng(11)
    white = rng.standard_normal(clean.shape)
    if kind == "poisson-gaussian":
        noisy = (rng.poisson(20 * clean) + white) / 20
    elif kind == "per-feature":
        noisy = clean + clean.std() * np.geomspace(0.3, 2, clean.shape[-1]) * white
    else:
        noise = 0.3 * white + gaussian_filter(white, 1, axes=range(1, clean.ndim))
        noisy = clean + 2 * clean.std() * noise / noise.std()
    options = {"effort": "quick", "axes": "S" + "YX"[3 - clean.ndim :]}
    return {
        noise: run_sunlayer(noisy, clean, noise=noise, **options) for noise in ("auto", "white")
    }


def detect_white_noise_models() -> dict:
    """Return the detected model for each white-noise input of the main benchmark."""
    model_names = {}
    for case in cases.MAIN_CASES + cases.UNTUNED_CASES:
        noisy = case.make_arrays(0)["noisy"][:, None]
        model_names[case.key] = analyze_noise(noisy, "auto", patches=False).model.name
    return model_names
