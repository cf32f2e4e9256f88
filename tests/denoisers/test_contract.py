"""What every method promises."""

import pickle
from functools import cache

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import sunlayer as sl
from sunlayer.denoisers.methods import METHODS

SIGMA = 0.8
# Where it differs from the method's name. On 300 samples `network` keeps its base stage alone.
EXPECTED_STAGE = {
    "auto": "mixture",
    "network": "mixture",
    "skip-autoencoder": "autoencoder",
    "bottleneck": "autoencoder",
}


@parametrize_with_checks(
    [sl.Denoiser(method=method, effort="quick") for method in METHODS]
    + [sl.Denoiser(0.5, fit_on="clean", effort="quick")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def fitted(peaks, add_noise):
    @cache
    def fit(method, fit_on):
        clean = peaks(300, (14, 14))
        data = clean if fit_on == "clean" else add_noise(clean, SIGMA)
        return sl.Denoiser(SIGMA, fit_on=fit_on, method=method, effort="quick").fit(data)

    return fit


@pytest.fixture(scope="module")
def unseen(peaks, add_noise):
    clean = peaks(400, (14, 14), seed=5)
    return clean, add_noise(clean, SIGMA, seed=6)


@pytest.mark.parametrize("fit_on", ["clean", "noisy"])
@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    def test_removes_noise_and_estimates_its_mse(self, method, fit_on, fitted, unseen, mse):
        clean, noisy = unseen
        result = sl.denoise(noisy, model=fitted(method, fit_on), sigma=SIGMA)
        error = mse(result.data, clean)
        assert error < (0.5 if method == "rescale" else 0.1) * SIGMA**2
        low, high = result.estimated_mse_interval
        assert abs(result.estimated_mse - error) < high - low < 0.1 * SIGMA**2
        assert result.method == method

    def test_uses_its_own_algorithm(self, method, fit_on, fitted, unseen):
        recipe = sl.denoise(unseen[1][:20], model=fitted(method, fit_on), sigma=SIGMA).recipe
        assert EXPECTED_STAGE.get(method, method) in recipe

    def test_samples_are_independent(self, method, fit_on, fitted, unseen):
        model, noisy = fitted(method, fit_on), unseen[1]
        pieces = [model.transform(part) for part in np.split(noisy[::-1], [1, 50])]
        np.testing.assert_allclose(np.concatenate(pieces)[::-1], model.transform(noisy), atol=4e-3)

    def test_transform_keeps_the_dtype_the_input_and_the_parameters(
        self, method, fit_on, fitted, unseen
    ):
        # scikit-learn's checks use arrays that are too small to train a network or a decoder on.
        model, noisy = fitted(method, fit_on), unseen[1][:20].copy()
        noisy.flags.writeable = False
        double, single = model.transform(noisy), model.transform(noisy.astype("f4"))
        assert (double.dtype, single.dtype) == (np.float64, np.float32)
        np.testing.assert_allclose(single, double, atol=4e-3)
        expected = sl.Denoiser(SIGMA, fit_on=fit_on, method=method, effort="quick").get_params()
        assert clone(model).get_params() == expected

    def test_round_trips_through_a_file_and_pickle(self, method, fit_on, fitted, unseen, tmp_path):
        model, noisy = fitted(method, fit_on), unseen[1]
        expected = model.transform(noisy)
        model.save(tmp_path / "model")
        for copy in (sl.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert copy.get_params() == model.get_params()
            np.testing.assert_allclose(copy.transform(noisy), expected, atol=4e-3)

    @pytest.mark.parametrize("sigma", [0.05, 2.5])
    def test_adapts_to_another_level(self, method, fit_on, sigma, fitted, unseen, add_noise, mse):
        clean, model = unseen[0][:80], fitted(method, fit_on)
        result = sl.denoise(add_noise(clean, sigma), model=model)
        assert result.sigma == pytest.approx(sigma, rel=0.03)
        assert mse(result.data, clean) < (1.01 if method == "rescale" else 0.8) * sigma**2
        assert any("adapted" in note for note in result.notes)
        assert model.sigma_ == SIGMA

    def test_keeps_and_flags_an_outlier(self, method, fit_on, fitted, unseen):
        clean, noisy = unseen[0], unseen[1].copy()
        noisy[7, 2:4, 10:12] += 6 * SIGMA
        result = sl.denoise(noisy, model=fitted(method, fit_on))
        assert 7 in result.flagged
        assert len(result.flagged) < 0.03 * len(noisy)
        assert (result.data - clean)[7, 2:4, 10:12].mean() > 0.75 * 6 * SIGMA


@pytest.mark.parametrize("fit_on", ["clean", "noisy"])
def test_auto_is_within_two_percent_of_the_best(fit_on, fitted, unseen, mse):
    clean, noisy = unseen
    errors = {method: mse(fitted(method, fit_on).transform(noisy), clean) for method in METHODS}
    assert errors["auto"] < 1.02 * min(errors.values())


@pytest.mark.parametrize("fit_on", ["clean", "noisy"])
@pytest.mark.parametrize("method", ["mixture", "network", "spherical-autoencoder"])
def test_a_nonlinear_prior_beats_the_linear_filter(method, fit_on, fitted, unseen, mse):
    clean, noisy = unseen
    errors = [mse(fitted(name, fit_on).transform(noisy), clean) for name in (method, "linear")]
    assert errors[0] < 0.92 * errors[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "axes"), [((33,), "SCX"), ((13, 9), "SYXC"), ((5, 6, 7), "SZYXC")]
)
def test_any_number_of_axes_and_channels(method, shape, axes, peaks, add_noise, mse):
    clean = peaks(48, shape)
    clean = np.stack([clean, 1 - clean], axis=axes.index("C"))
    result = sl.denoise(add_noise(clean, 0.5), method=method, effort="quick", axes=axes)
    assert result.data.shape == clean.shape
    assert mse(result.data, clean) < (0.9 if method == "rescale" else 0.25) * 0.5**2


def test_seed_determines_the_result_and_global_state_is_unchanged(unseen):
    import torch

    state = torch.random.get_rng_state()
    first, second, third = (
        sl.denoise(unseen[1][:100], effort="quick", seed=s).data for s in (3, 3, 4)
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, third)
    assert torch.equal(state, torch.random.get_rng_state())
