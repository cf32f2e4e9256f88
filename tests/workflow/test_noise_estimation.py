"""Noise that is not white, from the call to the result."""

import numpy as np
import pytest

import sunlayer as sl

LEVELS = np.geomspace(0.15, 1.5, 128)


def denoise_quickly(noisy, **options):
    return sl.denoise(noisy, **{"effort": "quick", "method": "mixture", **options})


@pytest.fixture(scope="module")
def clean(peaks):
    return np.pad(peaks(900, (64,)), ((0, 0), (32, 32)))


@pytest.fixture(scope="module")
def add_noise_of_kind(correlated):
    def add(kind, truth, seed=1):
        rng = np.random.default_rng(seed)
        if kind == "poisson-gaussian":
            return rng.poisson(6 * truth) / 6 + 0.1 * rng.normal(size=truth.shape)
        if kind == "per-feature":
            return truth + LEVELS * rng.normal(size=truth.shape)
        return truth + correlated(truth.shape, seed)

    return add


@pytest.mark.parametrize("with_examples", [False, True])
@pytest.mark.parametrize("kind", ["poisson-gaussian", "per-feature", "correlated"])
def test_noise_model_is_detected_and_its_mse_is_estimated(
    kind, with_examples, clean, add_noise_of_kind, mse
):
    truth, examples = clean[:500], clean[500:] if with_examples else None
    noisy = add_noise_of_kind(kind, truth)
    result = denoise_quickly(noisy, examples=examples)
    error = mse(result.data, truth)
    assert result.noise_model == kind
    assert result.sigma == pytest.approx(mse(noisy, truth) ** 0.5, rel=0.05)
    assert result.estimated_mse_interval[0] < error < result.estimated_mse_interval[1]
    assert error < 0.9 * mse(denoise_quickly(noisy, examples=examples, noise="white").data, truth)
    assert abs(np.mean(result.data - truth)) < 0.02 * result.sigma


@pytest.mark.parametrize("kind", ["poisson-gaussian", "per-feature", "correlated"])
def test_affine_maps_and_saving_keep_the_result(kind, clean, add_noise_of_kind, mse, tmp_path):
    noisy = add_noise_of_kind(kind, clean[:300])
    result, transformed = (
        denoise_quickly(each, method="linear") for each in (noisy, 1e-4 * noisy - 50)
    )
    assert mse((transformed.data + 50) * 1e4, result.data) < (0.01 * result.sigma) ** 2
    result.model.save(tmp_path / "model")
    np.testing.assert_allclose(sl.load(tmp_path / "model").transform(noisy), result.data, atol=1e-4)


def test_channels_of_unequal_noise_and_one_without(photograph, mse):
    truth = np.stack([photograph(64, 64), 1 - photograph(64, 64), np.ones((64, 64))], axis=-1)
    noisy = truth + [0.05, 0.2, 0] * np.random.default_rng(0).normal(size=truth.shape)
    result = denoise_quickly(noisy, axes="YXC")
    assert result.noise_model == "per-channel"
    assert mse(result.data[..., :2], truth[..., :2]) < 0.1 * mse(noisy[..., :2], truth[..., :2])
    np.testing.assert_allclose(result.data[..., 2], 1, atol=0.01)


def test_noise_samples_give_the_model_for_a_small_input(clean, add_noise_of_kind, mse):
    noise_samples, noisy = (
        add_noise_of_kind("per-feature", np.zeros((400, 128)), 2),
        add_noise_of_kind("per-feature", clean[:8]),
    )
    result = denoise_quickly(noisy, examples=clean[8:], noise_samples=noise_samples)
    assert result.noise_model == "per-feature"
    assert result.sigma == pytest.approx(np.mean(LEVELS**2) ** 0.5, rel=0.03)
    assert mse(result.data, clean[:8]) < 0.8 * mse(
        denoise_quickly(noisy, examples=clean[8:]).data, clean[:8]
    )
    fitted = sl.fit(
        examples=clean[8:], noise_samples=noise_samples, effort="quick", method="mixture"
    )
    np.testing.assert_allclose(fitted.model.transform(noisy), result.data, atol=1e-4)


def test_model_adapts_to_sigma_and_refuses_another_noise_model(
    clean, add_noise_of_kind, add_noise, mse
):
    model = denoise_quickly(add_noise_of_kind("correlated", clean[:500])).model
    truth = clean[500:]
    result = sl.denoise(
        truth + 0.5 * (add_noise_of_kind("correlated", truth, 2) - truth), model=model
    )
    assert result.sigma == pytest.approx(0.5, rel=0.06)
    assert mse(result.data, truth) < 0.5 * 0.5**2
    with pytest.raises(sl.InputError, match="white noise, unlike the correlated"):
        sl.denoise(add_noise(truth, 1), model=model)
    white_model = denoise_quickly(add_noise(truth, 1)).model
    with pytest.raises(sl.InputError, match=r"per-feature noise, unlike the white.*--noise white"):
        sl.denoise(add_noise_of_kind("per-feature", truth), model=white_model)
    assert (
        sl.denoise(
            add_noise_of_kind("per-feature", truth), model=white_model, noise="white"
        ).noise_model
        == "white"
    )


def test_invalid_noise_options_are_refused(clean):
    with pytest.raises(sl.InputError, match="per-channel, per-feature"):
        denoise_quickly(clean, noise="pink")
    with pytest.raises(sl.InputError, match=r"cannot be measured on clean examples.*noise_samples"):
        sl.fit(examples=clean, sigma=1, noise="correlated")
    with pytest.raises(sl.InputError, match="shows no noise"):
        denoise_quickly(clean, noise_samples=np.zeros((50, 128)))
