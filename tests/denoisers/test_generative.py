import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.denoisers import methods
from sunlayer.denoisers.generative import (
    architecture,
    gan,
    jacobian,
    train_gan,
    train_spherical,
    training,
)
from sunlayer.denoisers.generative.architecture import AutoencoderConfig
from sunlayer.inversion import operators

SHAPE = (12, 10)

TRAINERS = {"spherical-autoencoder": train_spherical, "gan": train_gan}


@pytest.fixture(scope="module")
def draw_signals(peaks):
    """With channels last and a large offset, to expose errors in the layout or the units."""

    def draw(count, seed):
        bumps = peaks(count, SHAPE, seed)
        return 5000 + 10 * np.stack([bumps, -bumps[:, ::-1]], axis=-1)

    return draw


@pytest.fixture(scope="module", params=TRAINERS)
def model(request, draw_signals):
    settings = {"fit_on": "clean", "method": request.param, "effort": "quick", "protect": False}
    return sl.Denoiser(1.0, **settings).fit(draw_signals(120, 0))


def test_inversion_in_data_units(model, draw_signals, mse):
    clean = draw_signals(20, 1)
    variance = clean.var(axis=0).mean()
    is_observed = np.random.default_rng(0).random(clean.shape[1:]) < 0.3
    for operator in (
        None,
        operators.Inpainting(is_observed),
        operators.CompressedSensing(is_observed.shape, 30),
    ):
        result = sl.invert(model, operator(clean) if operator else clean, operator)
        assert result.signal.shape == clean.shape
        assert mse(result.signal, clean) < 0.06 * variance
    generator = model.as_generator()
    reconstructed = generator(generator.encode(torch.tensor(clean).to(generator.factor)))
    assert mse(reconstructed.numpy(force=True), clean) ** 0.5 == pytest.approx(
        generator.reconstruction_rmse, rel=0.4
    )


def test_a_model_loaded_in_inference_mode_can_be_inverted(model, draw_signals, tmp_path):
    model.save(tmp_path / "model")
    with torch.inference_mode():
        result = sl.invert(sl.load(tmp_path / "model"), draw_signals(2, 1))
    np.testing.assert_allclose(result.signal, sl.invert(model, draw_signals(2, 1)).signal, atol=0.1)


def test_alignment_shifts_only_spatial_axes(model, draw_signals, add_noise, mse):
    clean = draw_signals(1, 2)[0]
    shifts = np.random.default_rng(0).integers(SHAPE, size=(40, 2))
    copies = add_noise(np.stack([np.roll(clean, shift, (0, 1)) for shift in shifts]), 5)
    result = sl.align(model, copies, 5, starts=2)
    assert mse(result.signal, clean) < 0.03 * clean.var()
    assert (result.shifts == shifts).mean() > 0.9


def test_mse_stays_at_noise_variance_below_reconstruction_error(peaks, add_noise, mse):
    clean = peaks(90)
    settings = {"sigma": 0.003, "method": "spherical-autoencoder", "effort": "quick"}
    result = sl.denoise(add_noise(clean[:30], 0.003), examples=clean[30:], **settings)
    assert mse(result.data, clean[:30]) < 1.05 * 0.003**2
    assert result.model.as_generator().latent_dim == 32


@pytest.mark.parametrize("shape", [(1, 5), (1, 3001), (7, 29), (3, 700), (400, 333), (5, 9, 70)])
def test_networks_accept_any_shape_with_bounded_dense_layers(shape):
    config = AutoencoderConfig(2, shape, (2, 3, 4), 5, "tanh")
    encoder, decoder = architecture.Encoder(config, 5), architecture.Decoder(config)
    assert decoder(encoder(torch.ones(3, 2, *shape))).shape == (3, 2, *shape)
    assert decoder.dense.out_features <= 4 * 512


@pytest.mark.parametrize("shape", [(1, 5), (1, 70), (7, 29), (3, 700), (400, 333), (5, 9, 70)])
def test_jacobian_gram_matrix_matches_autograd(shape, monkeypatch):
    monkeypatch.setattr(jacobian, "_BLOCK_ELEMENTS", 2**13)  # most cases then take several passes
    decoder = architecture.Decoder(
        AutoencoderConfig(2, shape, (2, 3, 4), 3, "tanh"), bounded=True
    ).double()
    codes = torch.linspace(-2, 2, 6, dtype=torch.float64).view(2, 3)
    jvps = [torch.func.jvp(decoder, (codes,), (p.repeat(2, 1),))[1] for p in torch.eye(3).double()]
    expected, result = torch.stack(jvps, 1).flatten(2), jacobian.Jacobian(decoder)(codes)
    torch.testing.assert_close(result @ result.mT, expected @ expected.mT, rtol=1e-9, atol=1e-14)


def test_activation_option_is_saved_in_model_file(peaks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("clean.npy", peaks(40))
    command = (
        "fit --examples clean.npy --sigma 1 -o m --effort quick --method spherical-autoencoder"
    )
    assert CliRunner().invoke(app, f"{command} --activation softplus").exit_code == 0
    result = json.loads(CliRunner().invoke(app, "inspect m --json").stdout)
    assert (result["activation"], sl.load("m").activation) == ("softplus", "softplus")
    codes = sl.load("m").model_.stage.encode(
        1e3 * torch.ones(1, 1, 96).to(sl.load("m").model_.device)
    )
    assert 0.9 < codes.norm() < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "gan", "activation": "magic"}, "elu"),
        ({"activation": "elu"}, "requires method spherical-autoencoder or gan"),
    ],
)
def test_invalid_activation_raises(settings, message, peaks):
    with pytest.raises(sl.InputError, match=message):
        sl.denoise(peaks(20), **settings)


def test_small_input_falls_back_to_linear_with_note(peaks, add_noise):
    result = sl.denoise(add_noise(peaks(8), 1), method="gan")
    assert any("linear filter was used" in note for note in result.notes)
    with pytest.raises(sl.InputError, match="no decoder"):
        sl.invert(result.model, peaks(2))


def test_generator_trains_on_adversarial_loss_alone(peaks, monkeypatch):
    """The reconstruction loss is negligible, so only the adversarial loss gives the pattern."""
    pattern = np.tile([1.0, -1.0], 16)
    examples = pattern + 0.1 * np.random.default_rng(0).normal(size=(64, 32))
    monkeypatch.setattr(gan, "_MIN_LIKELIHOOD_STD", 1e6)
    start = architecture.Decoder.initialize_output
    monkeypatch.setattr(
        architecture.Decoder, "initialize_output", lambda self, x, sigma: start(self, -x, sigma)
    )
    model = sl.Denoiser(1, fit_on="clean", method="gan", effort="quick", device="cpu")
    samples = model.fit(examples).as_generator()(torch.randn(50, 16))
    assert (samples.numpy() @ pattern).mean() / 32 > 0.7


class TestTrainingFailures:
    @pytest.fixture
    def fit(self, peaks, tmp_path, monkeypatch):
        """Run the command, with the learning rate of each attempt multiplied by a given factor."""
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(training, "_MIN_STEPS", 40)
        np.save("clean.npy", peaks(40))

        def run_command(method, factors):
            train, scales = TRAINERS[method], []

            def train_at_scaled_rate(run):
                scales.append(run.learning_rate_scale)
                scale = run.learning_rate_scale * factors[len(scales) - 1]
                return train(replace(run, learning_rate_scale=scale))

            monkeypatch.setitem(
                methods.METHODS,
                method,
                replace(
                    methods.METHODS[method],
                    fit=partial(methods._fit_generative, train_at_scaled_rate),
                ),
            )
            command = f"fit --examples clean.npy --sigma 0.3 -o m --effort quick --method {method}"
            return CliRunner().invoke(app, command, catch_exceptions=False), scales

        return run_command

    @pytest.mark.parametrize("method", TRAINERS)
    def test_divergence_is_retried_at_lower_learning_rate(self, fit, method, tmp_path):
        result, scales = fit(method, [1e6, 1])
        assert (result.exit_code, (tmp_path / "m").exists()) == (0, True)
        assert scales == [1, 0.3]

    @pytest.mark.parametrize("method", TRAINERS)
    @pytest.mark.parametrize(("factor", "message"), [(1e7, "diverged"), (0, "collapsed")])
    def test_repeated_failure_saves_nothing(self, fit, method, factor, message, tmp_path):
        result, scales = fit(method, [factor] * 3)
        assert (result.exit_code, len(scales), (tmp_path / "m").exists()) == (2, 3, False)
        assert message in result.stderr
