"""The oracle of the fitted mixture, on data whose true oracle is known."""

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.replica import delta_of, oracle_error

SIGMA = 1.0
MIXTURE = sl.GaussianMixture(
    np.full(4, 0.25), np.random.default_rng(0).normal(size=(4, 24)), np.full(4, 0.1)
)
ORACLE_MSE = oracle_error(MIXTURE, delta_of(SIGMA)).mse / 24


def fit_to_examples(method):
    return sl.fit(examples=MIXTURE.sample(3000), sigma=SIGMA, method=method, effort="quick")


@pytest.mark.parametrize("method", ["rescale", "linear", "mixture"])
def test_gap_matches_the_true_oracle(method, add_noise, mse):
    result, clean = fit_to_examples(method), MIXTURE.sample(3000, seed=4)
    error, gap = mse(result.model.transform(add_noise(clean, SIGMA)), clean), result.room_left
    assert gap.oracle_mse == pytest.approx(ORACLE_MSE, rel=0.08)
    assert gap.share == pytest.approx(1 - ORACLE_MSE / error, abs=0.08)
    assert gap.share_interval[0] < gap.share < gap.share_interval[1]


def test_oracle_mse_includes_truncated_components():
    examples = np.random.default_rng(0).normal(size=(4000, 400))
    result = sl.fit(examples=examples, sigma=0.5, method="rescale", effort="quick")
    assert result.room_left.oracle_mse == pytest.approx(0.25 / 1.25, rel=0.06)


def test_saved_model_keeps_its_oracle_gap(add_noise, tmp_path):
    noisy = add_noise(MIXTURE.sample(500), SIGMA)
    for result in (fit_to_examples("linear"), sl.fit(noisy, method="linear")):
        result.model.save(tmp_path / "model")
        assert sl.inspect(tmp_path / "model").room_left == result.room_left
    unevaluated = sl.Denoiser(method="linear").fit(noisy)  # it never estimated its own error
    assert sl.inspect(unevaluated).room_left.share is None
    assert sl.inspect(unevaluated, noisy).room_left.share == pytest.approx(result.room_left.share)


def test_adapted_model_has_no_oracle_gap(add_noise):
    noisy = add_noise(MIXTURE.sample(500), 2 * SIGMA)
    assert sl.denoise(noisy, model=fit_to_examples("linear").model).room_left is None
