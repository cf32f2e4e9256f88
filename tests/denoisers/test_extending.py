"""A method or a noise model is one class, one function and one entry in a table."""

from dataclasses import dataclass

import numpy as np
import pytest
import typer

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.denoisers.methods import METHODS, MethodSpec
from sunlayer.noise.detection import KINDS, NoiseKind
from sunlayer.noise.model import LinearTransform, compute_channel_means
from sunlayer.stored import STORED, stored


@dataclass(frozen=True)
class SampleMean:
    def __call__(self, observation):
        noisy = observation.values
        return noisy.mean(2, keepdim=True).expand_as(noisy)


@dataclass(frozen=True)
class Ramp(LinearTransform):
    centre: np.ndarray
    levels: np.ndarray
    name = "ramp"

    def describe(self, sigma):
        return "rises along the sample"

    def whiten(self, noisy):
        return (noisy - self.centre) / self.levels

    def apply_inverse_jacobian(self, change, at):
        return change * self.levels


def fit_ramp(samples, *, skip_detection):
    levels = np.linspace(1, 4, samples.shape[2])
    return Ramp(compute_channel_means(samples), levels / np.sqrt(np.mean(levels**2)))


@pytest.fixture
def reloaded(tmp_path):
    def reload(denoiser):
        denoiser.save(tmp_path / "model")
        return sl.load(tmp_path / "model")

    yield reload
    for name in ("sample_mean", "ramp"):
        STORED.pop(name, None)


def test_a_new_method(monkeypatch, reloaded, add_noise):
    stored("sample_mean")(SampleMean)
    monkeypatch.setitem(METHODS, "mean", MethodSpec(lambda training: SampleMean()))
    noisy = add_noise(np.random.default_rng(0).normal(size=(200, 1)) * np.ones(50), 1)
    result = sl.denoise(noisy, method="mean", sigma=1, axes="SX", protect=False)
    assert (result.method, result.recipe) == ("mean", "sample-mean")
    assert result.estimated_mse_interval[0] < 1 / 50 < result.estimated_mse_interval[1]
    expected = noisy.mean(1, keepdims=True) * np.ones(50)
    np.testing.assert_allclose(reloaded(result.model).transform(noisy), expected, atol=1e-5)


def test_a_new_noise_model(monkeypatch, reloaded, peaks, mse):
    stored("ramp")(Ramp)
    monkeypatch.setitem(KINDS, "ramp", NoiseKind(fit_ramp))
    clean, levels = peaks(400), np.linspace(0.25, 1, 96)
    noisy = clean + levels * np.random.default_rng(1).normal(size=clean.shape)
    result, white = (sl.denoise(noisy, noise=kind, method="linear") for kind in ("ramp", "white"))
    assert result.noise_model == "ramp"
    assert result.sigma == pytest.approx(np.sqrt(np.mean(levels**2)), rel=0.02)
    assert mse(result.data, clean) < 0.5 * mse(white.data, clean)
    np.testing.assert_allclose(reloaded(result.model).transform(noisy), result.data, atol=1e-4)


def test_two_stored_classes_cannot_share_a_tag():
    with pytest.raises(TypeError, match="'mixture' already belongs"):
        stored("mixture")(type("Other", (), {}))


@pytest.mark.parametrize(("option", "names"), [("method", METHODS), ("noise", KINDS)])
def test_the_help_names_every_choice(option, names):
    options = typer.main.get_command(app).commands["denoise"].params
    text = next(each.help for each in options if each.name == option)
    assert [name for name in names if name not in text] == []
