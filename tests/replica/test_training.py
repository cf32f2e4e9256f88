import numpy as np
import pytest
import torch

import sunlayer as sl
from sunlayer.activations import get_activation
from sunlayer.replica import BinaryMixture, corrupt, pca

MIXTURE = BinaryMixture().at_size(40)
CLEAN = MIXTURE.sample(120)
NOISY = corrupt(CLEAN, 0.3)


def compute_risk(skip, weights, activation, penalty):
    """The paper's risk, from the whole output, in torch."""
    clean, noisy, matrix = torch.tensor(CLEAN), torch.tensor(NOISY), weights / 40**0.5
    output = skip * noisy + get_activation(activation)(noisy @ matrix.T) @ matrix
    return (clean - output).square().sum() / 2 + penalty * weights.square().sum() / 2


@pytest.mark.parametrize("skip", ["joint", "zero"])
@pytest.mark.parametrize(("activation", "width"), [("tanh", 1), ("erf", 3), ("softplus", 2)])
def test_result_is_stationary_point_of_risk(activation, width, skip):
    options = {"width": width, "activation": activation, "skip": skip}
    fit = sl.train_skip_autoencoder(CLEAN, NOISY, 0.2, **options)
    b = torch.tensor(fit.skip, dtype=torch.float64, requires_grad=True)
    weights = torch.tensor(fit.weights, requires_grad=True)
    value = compute_risk(b, weights, activation, 0.2)
    value.backward()
    assert fit.converged
    assert fit.risk == pytest.approx(value.item(), rel=1e-12)
    assert weights.grad.abs().max() < 1e-4
    assert fit.skip == 0 if skip == "zero" else abs(b.grad) < 1e-8


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_adam_finds_no_lower_risk(activation):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(1, 40, generator=generator, dtype=torch.float64, requires_grad=True)
    skip = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.Adam([weights, skip], lr=0.05)
    for _ in range(400):
        optimiser.zero_grad()
        (value := compute_risk(skip, weights, activation, 0.1)).backward()
        optimiser.step()
    fit = sl.train_skip_autoencoder(CLEAN, NOISY, activation=activation)
    assert 0.99 * value.item() < fit.risk < value.item() + 1e-3


def test_width_0_matches_least_squares_rescaling():
    fit = sl.train_skip_autoencoder(CLEAN, NOISY, width=0)
    slope, residual, *_ = np.linalg.lstsq(NOISY.reshape(-1, 1), CLEAN.ravel())
    assert (fit.skip, fit.risk) == pytest.approx((slope[0], residual[0] / 2))
    np.testing.assert_allclose(fit(NOISY), slope * NOISY)


def test_linear_reconstruction_is_pca():
    fit = sl.train_skip_autoencoder(CLEAN, CLEAN, 0, width=2, activation="id", skip="zero")
    np.testing.assert_allclose(fit(NOISY), pca(CLEAN, 2)(NOISY), atol=1e-3)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_score_matches_test_mse(width):
    fit = sl.train_skip_autoencoder(CLEAN, NOISY, width=width, starts=1, max_steps=50)
    clean = MIXTURE.sample(60_000, seed=2)
    errors = np.square(fit(corrupt(clean, 0.3, seed=3)) - clean).sum(1)
    assert fit.score(MIXTURE, 0.3).mse == pytest.approx(errors.mean(), abs=4 * errors.std() / 245)


def test_reaching_max_steps_is_reported():
    assert not sl.train_skip_autoencoder(CLEAN, NOISY, max_steps=2).converged


def test_zero_signal_gives_zero_model():
    fit = sl.train_skip_autoencoder(0 * CLEAN, NOISY)
    assert (fit.skip, fit.risk, fit.weights.any()) == (0, 0, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noisy": NOISY[1:]}, "must have the same shape"),
        ({"clean": CLEAN[0]}, r"shape \(n, d\)"),
        ({"noisy": NOISY * np.inf}, "NaN or infinity"),
        ({"clean": CLEAN * 1j}, "real numbers"),
        ({"regularization": -1}, "regularization .*from 0 to"),
        ({"width": 5000}, "from 0 to 4,096"),
        ({"skip": "trace"}, "joint, zero"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(sl.InputError, match=message):
        sl.train_skip_autoencoder(**{"clean": CLEAN, "noisy": NOISY, **arguments})


def test_dimension_mismatch_raises():
    with pytest.raises(sl.InputError, match="dimension 40; got 39"):
        pca(CLEAN)(NOISY[:, 1:])
