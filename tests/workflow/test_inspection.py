import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.assessment.stability import compute_singular_values
from sunlayer.cli import app
from sunlayer.denoisers.generative.architecture import AutoencoderConfig, Decoder

SAVED = sorted(Path(__file__).parents[1].glob("denoisers/models/*/*.safetensors"))
WHITENED = ("patches", "uneven", "prefilter", "shrinkage", "diagonal", "photon-levels")
WHITENED += ("poisson", "low-counts", "rician")


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def read_saved_input(path):
    with np.load(path.with_name("expected.npz")) as expected:
        return expected[f"{path.stem}/input"]


def compute_autograd_singular_values(function, points):
    jacobians = (torch.autograd.functional.jacobian(function, x[None]) for x in points)
    return np.array([torch.linalg.svdvals(j.reshape(-1, points[0].numel())) for j in jacobians])


@pytest.mark.parametrize(
    ("activation", "shape", "bounded"),
    [("elu", (9, 11), True), ("relu", (1, 50), False), ("gelu", (5, 3, 6), True)],
)
def test_a_decoders_spectrum_is_that_of_autograd(activation, shape, bounded):
    decoder = Decoder(AutoencoderConfig(2, shape, (3, 4, 5), 6, activation), bounded).double()
    decoder.gain.fill_(3), decoder.span.fill_(0.5)
    codes = torch.randn(3, 6, dtype=torch.float64)
    assert_allclose(
        compute_singular_values(decoder, codes),
        compute_autograd_singular_values(decoder, codes),
        rtol=1e-8,
    )


@pytest.mark.parametrize("outputs", [3, 30])
def test_module_is_measured_in_evaluation_mode_and_not_modified(outputs):
    layers = (
        nn.Linear(6, 20),
        nn.BatchNorm1d(20),
        nn.ELU(True),
        nn.Dropout(),
        nn.Linear(20, outputs),
    )
    module, points = nn.Sequential(*layers), torch.randn(8, 6)
    inspection = sl.inspect(module, points, radius=1e-2).decoder
    assert module.training
    assert all(weights.grad is None for weights in module.parameters())
    expected = compute_autograd_singular_values(module.eval(), points)
    assert_allclose(inspection.spectrum.singular_values, expected, rtol=1e-4)
    assert inspection.spectrum.ratio == pytest.approx(
        expected[:, 0].mean() / expected[:, -1].mean(), 1e-4
    )
    assert inspection.gain.lipschitz == pytest.approx(expected.max(), rel=0.02)


def test_a_tiny_singular_value_is_resolved():
    layer = nn.Linear(3, 3, dtype=torch.float64)
    layer.weight.data = torch.linalg.qr(layer.weight.data).Q * torch.tensor([2, 1, 1e-11]).double()
    layer.weight.data = layer.weight.data.T
    assert sl.inspect(layer, np.ones((1, 3))).decoder.spectrum.smallest == pytest.approx(
        1e-11, 1e-3, 0
    )


def test_gain_of_a_nonlinear_map_depends_on_the_radius():
    gain = sl.inspect(nn.Tanh(), np.zeros((4, 1)), radius=2).decoder.gain
    assert (gain.radius, gain.lipschitz) == (2, pytest.approx(np.tanh(2) / 2))


def test_gain_is_measured_if_the_jacobian_is_too_large():
    inspection = sl.inspect(nn.LeakyReLU(3), -np.ones((2, 100, 100)))
    assert (inspection.decoder.spectrum, inspection.decoder.gain.lipschitz) == (
        None,
        pytest.approx(3),
    )
    assert "too large" in inspection.notes[0]


def test_the_gain_of_the_wiener_filter_is_its_largest_factor(add_noise):
    variances = np.array([9, 1, 0.25, *[0] * 37])
    clean = 100 + 7 * np.random.default_rng(0).normal(size=(4000, 40)) * variances**0.5
    model = sl.Denoiser(7, fit_on="clean", method="linear", effort="quick").fit(clean)
    inspection, factors = sl.inspect(model, add_noise(clean, 7)), variances / (variances + 1)
    assert (inspection.decoder, inspection.denoiser.gain.radius) == (None, 7)
    assert inspection.denoiser.gain.lipschitz == pytest.approx(0.9, rel=0.01)
    assert inspection.denoiser.gain.typical == pytest.approx(np.mean(factors**2) ** 0.5, rel=0.15)


def test_a_models_spectrum_is_in_the_datas_units():
    path = next(path for path in SAVED if path.stem == "gan")
    model, noisy = sl.load(path, device="cpu"), read_saved_input(path)[:1]
    inspection = sl.inspect(model, noisy).decoder
    latent = sl.invert(model, noisy, sigma=model.sigma_).latent
    expected = compute_autograd_singular_values(model.as_generator(), torch.tensor(latent).float())
    assert_allclose(inspection.spectrum.singular_values[:, :3], expected[:, :3], rtol=0.02)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_command_describes_every_saved_model(path, tmp_path):
    np.save(tmp_path / "noisy.npy", read_saved_input(path))

    def run(*options):
        return CliRunner().invoke(app, ["inspect", str(path), *options], catch_exceptions=False)

    text = run(str(tmp_path / "noisy.npy")).stdout
    variable = "whitened" if path.stem in WHITENED else "noisy"
    assert f"with respect to the {variable} input" in text
    assert "not proved" in text
    assert ("singular value" in text) == (path.stem in ("gan", "spherical-autoencoder"))
    assert json.loads(run("--json").stdout) == sl.inspect(path).to_dict()
    assert "Give data" in run().stdout


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("missing",), {}, "no model file"),
        ((sl.Denoiser(),), {}, "fitted"),
        ((SAVED[0], np.ones((5, 3, 2, 2))), {}, "shape"),
        ((SAVED[0],), {"radius": 0}, "radius"),
        ((nn.Linear(3, 2),), {}, "batch"),
        ((nn.Linear(3, 2), np.ones((4, 5))), {}, r"\(2, 5\)"),
        ((nn.Linear(3, 2), np.full((4, 3), np.nan)), {}, "non-finite"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.inspect(*arguments, **options)
