"""Each method against an independent reference."""

import numpy as np
import pytest
import torch

import sunlayer as sl
from sunlayer.datasets import random_phantoms
from sunlayer.denoisers.mixtures.augmentation_selection import find_symmetries
from sunlayer.denoisers.network import NetworkRefinement, fit_network_refinement
from sunlayer.denoisers.rescale import fit_rescale
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.context import FitContext
from sunlayer.training.observation import Observation
from sunlayer.training.training_set import TrainingSet


def draw_gaussian(count, variances, size=60, seed=0):
    axes = np.linalg.qr(np.random.default_rng(9).normal(size=(size, len(variances)))).Q
    scores = np.random.default_rng(seed).normal(size=(count, len(variances)))
    return 3 + scores * np.sqrt(variances) @ axes.T


def build_training_set(samples, sigma, noisy):
    samples = torch.tensor(samples, dtype=torch.float32)[:, None]
    budget = ComputeBudget(2**24, 16_000, 2**22, 2**18, 5, 1, 1_000_000, 40)
    generator = torch.Generator().manual_seed(0)
    return TrainingSet(
        samples, torch.arange(len(samples)), sigma, noisy, FitContext(budget, generator)
    )


def test_rescale_matches_closed_form(add_noise):
    clean = draw_gaussian(500, [30, 20, 10])
    noisy = add_noise(clean, 2)
    model = sl.Denoiser(2, fit_on="clean", method="rescale", protect=False).fit(clean)
    expected = clean.mean() + clean.var() / (clean.var() + 4) * (noisy - clean.mean())
    np.testing.assert_allclose(model.transform(noisy), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["linear", "pca"])
def test_supervised_filters_match_closed_forms(method, add_noise):
    clean = draw_gaussian(500, [30, 8, 2, 0.5, 0.2])
    noisy = add_noise(draw_gaussian(50, [30, 8, 2, 0.5, 0.2], seed=1), 1)
    values, axes = np.linalg.eigh(np.cov(clean.T))
    gains = values / (values + 1) if method == "linear" else values > 1
    expected = clean.mean(0) + (noisy - clean.mean(0)) @ (axes * gains) @ axes.T
    model = sl.Denoiser(1, fit_on="clean", method=method, protect=False).fit(clean)
    np.testing.assert_allclose(model.transform(noisy), expected, atol=1e-3)


@pytest.mark.parametrize(("count", "size"), [(1000, 200), (200, 1000)])
def test_unsupervised_linear_matches_optimal_shrinkage(count, size, add_noise, mse):
    clean = draw_gaussian(count, [60, 30, 15, 8, 4], size)
    noisy = add_noise(clean, 1)
    u, values, vt = np.linalg.svd(noisy - noisy.mean(0), full_matrices=False)
    beta, y = 0.2, values / np.sqrt(1000)  # Gavish and Donoho's shrinker
    shrunk = np.sqrt(np.maximum((y**2 - beta - 1) ** 2 - 4 * beta, 0)) / y * (y > 1 + beta**0.5)
    expected = mse(noisy.mean(0) + u * (shrunk * np.sqrt(1000)) @ vt, clean)
    actual = mse(sl.denoise(noisy, method="linear", protect=False).data, clean)
    assert actual == pytest.approx(expected, rel=0.05)


def test_mixture_outperforms_linear_on_clustered_data(add_noise, mse):
    rng = np.random.default_rng(0)
    clean = rng.normal(size=(12, 64))[rng.integers(12, size=1500)]
    noisy = add_noise(clean, 1)
    linear, mixture = (
        mse(sl.denoise(noisy, method=method, effort="quick").data, clean)
        for method in ("linear", "mixture")
    )
    assert mixture < 0.35 * linear


def test_mixture_adapted_to_new_sigma_matches_refit(peaks, add_noise, mse):
    examples, clean = peaks(800), peaks(500, seed=1)
    noisy = add_noise(clean, 1.5)
    options = {"fit_on": "clean", "method": "mixture", "effort": "quick"}
    adapted = sl.denoise(noisy, model=sl.Denoiser(0.5, **options).fit(examples)).data
    assert mse(adapted, clean) < 1.05 * mse(
        sl.Denoiser(1.5, **options).fit(examples).transform(noisy), clean
    )


def test_training_mse_matches_test_mse(add_noise, mse):
    """With fewer samples than features, in-sample PCA would reproduce each sample's noise."""
    clean = random_phantoms(300, size=48)
    noisy = add_noise(clean, 3)
    model = sl.Denoiser(method="mixture", effort="quick").fit(noisy[:150])
    training_mse = mse(model.transform(noisy[:150].astype(np.float16)), clean[:150])
    assert training_mse < 1.2 * mse(model.transform(noisy[150:]), clean[150:])


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("shape", [(96,), (21, 18), (14, 9, 13), (5000,)])
def test_network_improves_weak_base_stage(shape, noisy, peaks, add_noise, mse):
    count = 200_000 // np.prod(shape)
    clean = peaks(count, shape) - 0.5
    training = build_training_set(add_noise(clean, 1) if noisy else clean, 1.0, noisy)
    base = fit_rescale(training)
    refined = fit_network_refinement(training, base)
    test_clean = peaks(20, shape, seed=2)[:, None] - 0.5
    inputs = Observation.from_unseen(torch.tensor(add_noise(test_clean, 1, 3)).float(), 1)
    assert isinstance(refined, NetworkRefinement)
    assert mse(refined(inputs).numpy(), test_clean) < 0.4 * mse(base(inputs).numpy(), test_clean)


def test_network_is_dropped_where_rescaling_is_already_optimal(mse):
    rng = np.random.default_rng(0)
    training = build_training_set(np.sqrt(2) * rng.normal(size=(300, 64)), 1.0, noisy=True)
    clean = rng.normal(size=(1000, 1, 64))
    noisy = torch.tensor(clean + rng.normal(size=clean.shape)).float()
    stage = fit_network_refinement(training, fit_rescale(training))
    assert mse(stage(Observation.from_unseen(noisy, 1)).numpy(), clean) < 0.51


def test_reflections_are_selected_only_for_symmetric_data():
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(30, 16, 16))
    patterns = np.concatenate([patterns, patterns[:, ::-1]])
    symmetric = np.tensordot(rng.normal(size=(60, 60)), patterns, 1) / 4
    asymmetric = np.tensordot(rng.normal(size=(400, 30)), patterns[:30], 1) / 4
    assert find_symmetries(build_training_set(symmetric, 1.0, noisy=False)) == ((2,),)
    assert find_symmetries(build_training_set(asymmetric, 1.0, noisy=False)) == ()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_gpu_agrees_with_cpu(add_noise, mse, tmp_path):
    clean = random_phantoms(300, size=32)
    noisy = add_noise(clean, 1)
    gpu, cpu = (sl.denoise(noisy, effort="quick", device=name) for name in ("cuda", "cpu"))
    assert mse(gpu.data, clean) == pytest.approx(mse(cpu.data, clean), rel=0.05)
    gpu.model.save(tmp_path / "model")
    assert mse(sl.load(tmp_path / "model", device="cpu").transform(noisy), gpu.data) < 1e-4


def test_examples_with_constant_features_can_be_fitted():
    for seed in range(10):
        clean = 100 + np.random.default_rng(seed).normal(size=(4000, 40)) * [21, 7, 3.5, *[0] * 37]
        model = sl.Denoiser(7, fit_on="clean", method="linear", effort="quick").fit(clean)
        np.testing.assert_allclose(model.transform(clean[:5] + 3)[:, 3:], 100, atol=1e-3)
