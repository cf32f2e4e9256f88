"""The check of a result, on models that are unsafe by construction."""

from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pytest
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.denoisers import methods
from sunlayer.denoisers.ensemble import WeightedEnsemble
from sunlayer.denoisers.linear import fit_linear
from sunlayer.denoisers.polynomial_correction import PolynomialCorrection
from sunlayer.denoisers.rescale import Rescale
from sunlayer.denoisers.validation import validate_stage
from sunlayer.io import limits
from sunlayer.model.fitting import prepare_training
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE, NoiseLevel, fit_noise
from sunlayer.noise.robust.analysis import NoiseAnalysis
from sunlayer.noise.robust.bound import BoundCheck
from sunlayer.noise.robust.prefilter import NO_PREFILTER
from sunlayer.training.budget import EFFORTS

SIGMA = 0.3


@pytest.fixture(scope="module")
def spectra(peaks, add_noise):
    clean = peaks(300)
    return clean, add_noise(clean, SIGMA)


@pytest.fixture(scope="module")
def unsuitable_model(spectra):
    """A prior of peaks at other positions, without the protection that would hide its error."""
    examples = np.roll(spectra[0], 19, axis=1)
    return sl.Denoiser(SIGMA, fit_on="clean", method="linear", protect=False).fit(examples)


@dataclass(frozen=True)
class NegatingStage:
    def __call__(self, observation):
        return -0.2 * observation.values


@pytest.fixture
def failing_first_fit(monkeypatch):
    """Make `auto` return a destructive stage once, as a fit under a wrong noise model can."""
    stages, auto = [NegatingStage()], methods.METHODS["auto"]
    failing = replace(auto, fit=lambda training: stages.pop() if stages else auto.fit(training))
    monkeypatch.setitem(methods.METHODS, "auto", failing)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (np.s_[:], "in 2 of 2 channels"),
        (np.s_[:, 1], "in 1 of 2 channels"),
        (np.s_[:, :, :16, :16], "regions"),
        (np.s_[:1], "regions"),
    ],
)
def test_damage_is_found_by_channel_and_by_region(index, message, peaks):
    clean = np.stack([peaks(30, (64, 64))] * 2, axis=1) * np.array([1, 1e-3])[:, None, None]
    levels = np.full(clean.shape, 0.3) * np.array([1, 1e-3])[:, None, None]
    if message == "regions":  # so quiet that the damage is lost in the mean of its channel
        levels[index] /= 8
    noisy = clean + levels * np.random.default_rng(0).normal(size=clean.shape)
    check = BoundCheck.from_samples(noisy, NO_PREFILTER, WHITE, aligned=False)
    assert check.find_violation(clean) is None
    assert check.find_violation(noisy) is None
    damaged = clean.copy()
    damaged[index] += (5 if message == "regions" else 1) * levels[index]
    assert message in check.find_violation(damaged)


def test_correlated_neighbors_are_left_out_of_the_bound(peaks, correlated):
    clean = peaks(40, (64, 64))[:, None]
    noisy = clean + correlated((40, 64, 64))[:, None]
    noise = fit_noise(noisy, "correlated")
    check = BoundCheck.from_samples(noisy, NO_PREFILTER, noise, aligned=True)
    assert check.find_violation(clean) is None
    assert check.find_violation(clean + 1) is not None
    assert BoundCheck.from_samples(noisy, NO_PREFILTER, WHITE, aligned=True).find_violation(clean)


def test_saved_model_that_fails_is_replaced(spectra, unsuitable_model, mse, caplog):
    clean, noisy = spectra
    assert mse(unsuitable_model.transform(noisy), clean) > SIGMA**2
    result = sl.denoise(noisy, model=unsuitable_model)
    assert "upper bound on the noise variance" in result.fallback_reason
    assert result.fallback_reason in caplog.text
    assert result.to_dict()["fallback_reason"] in result.notes
    assert mse(result.data, clean) < 0.15 * SIGMA**2
    np.testing.assert_allclose(result.model.transform(noisy), result.data, atol=1e-4)


def test_stated_sigma_is_followed_with_a_warning(spectra, unsuitable_model, caplog):
    result = sl.denoise(spectra[1], model=unsuitable_model, sigma=SIGMA)
    assert result.fallback_reason is None
    np.testing.assert_allclose(result.data, unsuitable_model.transform(spectra[1]), atol=1e-4)
    assert "kept only because of sigma=0.3" in caplog.text
    assert any("fails the check" in note for note in result.notes)


def test_large_input_is_checked_before_any_block(spectra, unsuitable_model, mse, monkeypatch):
    monkeypatch.setattr(limits, "IN_MEMORY", 1000)
    clean, noisy = spectra
    result = sl.denoise(da.from_array(noisy, 50), model=unsuitable_model)
    assert result.fallback_reason is not None
    assert mse(result.data.compute(), clean) < 0.15 * SIGMA**2


def test_command_warns_and_saves_only_the_fallback(
    spectra, unsuitable_model, mse, tmp_path, caplog
):
    clean, noisy = spectra
    paths = [str(tmp_path / name) for name in ("in.npy", "out.npy", "given", "saved")]
    np.save(paths[0], noisy)
    unsuitable_model.save(paths[2])
    arguments = [paths[0], "-o", paths[1], "--model", paths[2], "--save-model", paths[3]]
    assert CliRunner().invoke(app, ["denoise", *arguments]).exit_code == 0
    assert "fails the check" in caplog.text
    assert mse(np.load(paths[1]), clean) < 0.15 * SIGMA**2
    np.testing.assert_allclose(sl.load(paths[3]).transform(noisy), np.load(paths[1]), atol=1e-4)


def test_denoiser_checks_in_fit(spectra, failing_first_fit, mse):
    clean, noisy = spectra
    denoiser = sl.Denoiser(effort="quick", protect=False).fit(noisy)
    assert "negating-stage" in denoiser.fallback_reason_
    denoised = denoiser.transform(noisy)
    assert mse(denoised, clean) < 0.15 * SIGMA**2
    np.testing.assert_allclose(denoiser.transform(noisy[7:8]), denoised[7:8], atol=1e-4)


def test_patch_model_that_fails_is_replaced(photograph, add_noise, mse):
    clean = photograph(96, 96)
    noisy = add_noise(clean, 0.03)
    denoiser = sl.denoise(noisy, method="linear", protect=False).model
    denoiser.model_ = replace(denoiser.model_, stage=NegatingStage())
    result = sl.denoise(noisy, model=denoiser)
    assert result.fallback_reason is not None
    assert mse(result.data, clean) < 0.6 * 0.03**2


def test_validation_removes_what_the_masked_loss_refutes(spectra):
    noise, settings = NoiseAnalysis(WHITE, NoiseLevel(SIGMA)), Settings(device="cpu")
    training = prepare_training(spectra[1][:, None], noise, settings, EFFORTS["quick"])[0]
    linear = fit_linear(training)
    harmful = PolynomialCorrection(
        linear, 0.0, 1.0, 1.0, ((0.0,), (-0.5,))
    )  # subtracts half the residual
    assert validate_stage(harmful, training) is linear
    assert validate_stage(WeightedEnsemble((linear, Rescale(10.0)), (0.6, 0.4)), training) is linear
    helpful = WeightedEnsemble((Rescale(10.0), linear), (0.6, 0.4))
    assert validate_stage(helpful, training) is helpful
