"""Integration tests with deepinv. `make test-deepinv` runs them in a separate environment."""

import deepinv
import numpy as np
import pytest
import torch
from torch.nn.functional import mse_loss as mse

import sunlayer as sl
from sunlayer.deepinv import DeepinvDenoiser
from sunlayer.inversion import operators

SHAPE = (1, 16, 16)


@pytest.fixture(scope="module")
def fit_model(peaks):
    def fit_model(method):
        settings = {"fit_on": "clean", "effort": "quick", "protect": False, "device": "cpu"}
        return sl.Denoiser(0.2, method=method, **settings).fit(peaks(300, SHAPE[1:]))

    return fit_model


@pytest.fixture(scope="module")
def gan(fit_model):
    return fit_model("gan")


@pytest.fixture
def truth(peaks):
    torch.manual_seed(0)
    return torch.tensor(peaks(8, SHAPE[1:], seed=1), dtype=torch.float32)[:, None]


def build_physics(name, sigma=0.05):
    physics, noise = deepinv.physics, deepinv.physics.GaussianNoise(sigma)
    if name == "inpainting":
        return physics.Inpainting(SHAPE, mask=0.4, noise_model=noise)
    if name == "blur":
        return physics.BlurFFT(SHAPE, torch.ones(1, 1, 5, 5) / 25, noise_model=noise)
    if name == "sensing":
        return physics.CompressedSensing(60, SHAPE, noise_model=noise)
    return physics.Tomography(6, SHAPE[-1], normalize=False, noise_model=noise)


@pytest.mark.parametrize("method", ["auto", "linear", "spherical-autoencoder", "gan"])
def test_plug_and_play_restores_missing_pixels(method, fit_model, gan, truth):
    physics = build_physics("inpainting")
    solver = deepinv.optim.optim_builder(
        "PGD",
        prior=deepinv.optim.PnP(DeepinvDenoiser(gan if method == "gan" else fit_model(method))),
        data_fidelity=deepinv.optim.L2(),
        params_algo={"stepsize": 1.0, "g_param": 0.15},
        max_iter=25,
    )
    y = physics(truth)
    assert mse(solver(y, physics), truth) < 0.06 * mse(physics.A_adjoint(y), truth)


def test_denoiser_applies_model_at_per_sample_sigma(fit_model, truth):
    model = fit_model("linear")
    denoiser, noisy = DeepinvDenoiser(model), truth + 0.2 * torch.randn_like(truth)
    assert isinstance(denoiser, deepinv.models.Denoiser)
    np.testing.assert_allclose(denoiser(noisy)[:, 0], model.transform(noisy[:, 0]), atol=1e-6)
    mixed = denoiser(noisy[:3], torch.tensor([0.0, 0.2, 3.0]).view(3, 1, 1, 1))
    torch.testing.assert_close(mixed[0], noisy[0])
    torch.testing.assert_close(mixed[1], denoiser(noisy)[1])
    torch.testing.assert_close(mixed[2], denoiser(noisy, 3)[2])
    assert not torch.allclose(mixed[2], denoiser(noisy)[2], atol=0.1)
    with pytest.raises(sl.InputError, match=r"\(8, 16, 16\).*\(batch, 1, 16, 16\)"):
        denoiser(noisy[:, 0], 0.2)


@pytest.mark.parametrize("name", ["inpainting", "blur", "sensing", "tomography"])
def test_physics_is_used_as_noiseless_operator(name, gan, truth):
    physics = build_physics(name)
    y = physics(truth)
    result = sl.invert(gan, y, physics, sigma=0.05)
    assert mse(result.signal, truth[:, 0]) < 0.08 * float(truth.var(0).mean())
    residual = (physics.A(result.signal[:, None]) - y).flatten(1)
    np.testing.assert_allclose(result.objective, residual.square().sum(1), rtol=1e-3)


def test_blur_matches_deepinv(truth):
    kernel = torch.rand(3, 5)
    reference = deepinv.physics.Blur(kernel[None, None], padding="constant")
    operator = operators.Blur(SHAPE, kernel[None])
    torch.testing.assert_close(operator(truth), reference.A(truth), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        operator.adjoint(truth), reference.A_adjoint(truth), atol=1e-4, rtol=0
    )
