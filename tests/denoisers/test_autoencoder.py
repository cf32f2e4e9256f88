"""The autoencoder methods on two isotropic clusters, whose optimal skip has a closed form."""

from functools import cache

import numpy as np
import pytest
import torch

import sunlayer as sl
from sunlayer.denoisers.autoencoder import Autoencoder
from sunlayer.denoisers.autoencoder_setup import AutoencoderProblem
from sunlayer.replica import BinaryMixture
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted

VARIANCE, SIGMA = 0.1, 0.8
MIXTURE = BinaryMixture(VARIANCE, power=16).at_size(100)


@pytest.fixture(scope="module")
def fit_denoiser(add_noise):
    @cache
    def fit(method, fit_on="clean"):
        clean = MIXTURE.sample(1500)
        data = clean if fit_on == "clean" else add_noise(clean, SIGMA)
        options = {"method": method, "effort": "quick", "protect": False}
        return sl.Denoiser(SIGMA, fit_on=fit_on, **options).fit(data)

    return fit


def compute_wiener_gain(sigma):
    return VARIANCE / (VARIANCE + sigma**2)


def get_autoencoder_stage(denoiser):
    stage = denoiser.model_.to(torch.device("cpu")).stage
    stage = stage.members[-1] if isinstance(stage, CrossFitted) else stage
    assert isinstance(stage, Autoencoder)
    return stage


@pytest.mark.parametrize("fit_on", ["clean", "noisy"])
def test_skip_and_mse_are_near_optimal(fit_on, fit_denoiser, add_noise, mse):
    model, clean = fit_denoiser("skip-autoencoder", fit_on), MIXTURE.sample(2000, seed=2)
    assert get_autoencoder_stage(model).skip == pytest.approx(compute_wiener_gain(SIGMA), rel=0.1)
    oracle_mse = SIGMA**2 * compute_wiener_gain(SIGMA)
    assert (
        oracle_mse < mse(model.transform(add_noise(clean, SIGMA, seed=3)), clean) < 1.1 * oracle_mse
    )


def test_bottleneck_mse_equals_cluster_variance(fit_denoiser, add_noise, mse):
    model, clean = fit_denoiser("bottleneck"), MIXTURE.sample(2000, seed=2)
    assert get_autoencoder_stage(model).skip == 0
    error = mse(model.transform(add_noise(clean, SIGMA, seed=3)), clean)
    assert error == pytest.approx(VARIANCE, rel=0.08)


@pytest.mark.parametrize("sigma", [0.05, 0.3, 1.5])
def test_skip_adapts_to_sigma_without_retraining(sigma, fit_denoiser, add_noise, mse):
    model, clean = fit_denoiser("skip-autoencoder"), MIXTURE.sample(2000, seed=2)
    scaling = model.model_.scaling
    noisy = scaling.standardize(add_noise(clean, sigma, seed=3)[:, None])
    estimate = get_autoencoder_stage(model)(Observation.from_unseen(noisy, sigma / scaling.scale))
    error = mse(estimate[:, 0].numpy() * scaling.scale + scaling.offset, clean)
    oracle_mse = sigma**2 * compute_wiener_gain(sigma)
    assert oracle_mse * 0.99 < error < oracle_mse * (1 + 0.25 * max(sigma, 0.2))


def test_selected_penalty_is_near_optimal(monkeypatch, add_noise, mse):
    rows = np.random.default_rng(0).normal(size=(1580, 120)) * np.arange(1, 121) ** -0.7
    examples, clean = rows[:80], rows[80:]

    def fit():
        result = sl.fit(examples=examples, sigma=0.2, method="skip-autoencoder", effort="quick")
        return mse(result.model.transform(add_noise(clean, 0.2)), clean), result.notes

    selected_mse, notes = fit()
    assert "It matters here" in notes[0]
    errors = []
    for penalty in (0.03, 0.3, 1.0, 3.0):
        monkeypatch.setattr(AutoencoderProblem, "penalty", penalty)
        errors.append(fit()[0])
    assert selected_mse < 1.01 * min(errors) < 0.95 * errors[0]


def test_penalty_has_little_effect_with_many_examples():
    result = sl.fit(examples=MIXTURE.sample(1500), sigma=SIGMA, method="bottleneck", effort="quick")
    assert "It matters little" in result.notes[0]


def test_few_independent_examples_fall_back_to_rescaling(add_noise, mse):
    examples, clean = np.split(np.random.default_rng(0).normal(size=(212, 300)), [12])
    model = sl.Denoiser(0.5, fit_on="clean", method="skip-autoencoder", effort="quick").fit(
        examples
    )
    assert mse(model.transform(add_noise(clean, 0.5)), clean) < 1.05 * 0.25 / 1.25
