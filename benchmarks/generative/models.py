"""The data sets and models that the sections share."""

import time
from collections.abc import Callable
from functools import cache

import numpy as np

import sunlayer as sl
from sunlayer.datasets import random_phantoms
from sunlayer.experiments.spherical.gan import DataSplit, load_split

MNIST, FASHION, PHANTOMS = "mnist", "fashion-mnist", "class 2 phantoms"


@cache
def load_dataset(name: str) -> DataSplit:
    if name != PHANTOMS:
        return load_split(name)
    images = random_phantoms(1200, kind=2, seed=300)
    return DataSplit(images[:1000], images[1000:1100], images[1100:], "1,000 phantoms")


def time_call(function: Callable, *arguments, **options):
    """Return the result of `function`, which must be on the CPU, and the elapsed seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


@cache
def fit_cached(
    name: str, method: str, sigma: float, effort: str = "standard"
) -> tuple[sl.Denoiser, float]:
    model = sl.Denoiser(sigma, fit_on="clean", method=method, effort=effort)
    return time_call(model.fit, load_dataset(name).train)


def add_noise(clean: np.ndarray, sigma: float, seed: int) -> np.ndarray:
    return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)


def format_goal(met: bool) -> str:
    return "met" if met else "**missed**"
