import numpy as np
import pytest

import sunlayer as sl
from sunlayer.forecasting.curves import LearningCurve

SIGMA = 0.6
VARIANCES = 8 / np.arange(1, 61) ** 1.3
EXPECTED_BASES = {
    "rescale": "closed form",
    "pca": "random-matrix theory",
    "linear": "random-matrix theory",
    "bottleneck": "replica theory",
    "skip-autoencoder": "replica theory",
}


def draw_gaussian(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 60)) * VARIANCES**0.5


@pytest.fixture(scope="module")
def forecast_result():
    methods = [*EXPECTED_BASES, "mixture"]
    return sl.forecast(
        draw_gaussian(200), SIGMA, samples=[60, 1000, 10**6], methods=methods, within=0.35
    )


@pytest.mark.parametrize("method", [*EXPECTED_BASES, "mixture"])
def test_interval_covers_the_actual_mse(method, forecast_result, add_noise, mse):
    assert forecast_result.basis[method] == EXPECTED_BASES.get(method, "pilot fits")
    clean = draw_gaussian(2000, seed=2)
    for index, count in enumerate([60, 1000]):
        model = sl.Denoiser(SIGMA, fit_on="clean", method=method).fit(draw_gaussian(count, seed=1))
        actual_mse = mse(model.transform(add_noise(clean, SIGMA, 3)), clean)
        low, high = forecast_result.mse_interval[method][index]
        assert 0.75 * actual_mse < low < actual_mse < high < 1.3 * actual_mse
        assert forecast_result.mse[method][index] == pytest.approx(actual_mse, rel=0.06)


def test_large_sample_limits_match_closed_forms(forecast_result):
    def compute_wiener_mse(variance):
        return np.mean(variance * SIGMA**2 / (variance + SIGMA**2))

    assert forecast_result.mse["rescale"] == pytest.approx(
        compute_wiener_mse(VARIANCES.mean()), rel=0.02
    )
    assert forecast_result.mse["linear"][-1] == pytest.approx(
        compute_wiener_mse(VARIANCES), rel=0.03
    )
    assert forecast_result.mse["pca"][-1] == pytest.approx(
        VARIANCES.clip(0, SIGMA**2).mean(), rel=0.03
    )
    assert any("beyond what a pilot of 200" in note for note in forecast_result.notes)


def test_required_size_for_a_target_relative_to_the_oracle(forecast_result):
    assert forecast_result.target_mse == pytest.approx(1.35 * forecast_result.oracle_mse)
    assert forecast_result.samples_needed["rescale"].status == "out of reach"
    estimate = forecast_result.samples_needed["linear"]
    assert estimate.interval[0] < estimate.samples < estimate.interval[1]
    repeated = sl.forecast(draw_gaussian(200), SIGMA, samples=estimate.samples, methods="linear")
    assert repeated.mse["linear"] == pytest.approx(forecast_result.target_mse, rel=0.005)


@pytest.mark.parametrize(
    ("target", "status", "samples"),
    [
        (9, "within reach", 10),
        (1.2, "within reach", 500),
        (1.005, "beyond the pilot", None),
        (0.995, "beyond the pilot", None),
        (0.9, "out of reach", None),
    ],
)
def test_required_size_on_a_known_curve(target, status, samples):
    curve = LearningCurve.from_forecast(lambda n: (1 + 100 / max(n, 20), 0.01), 100, 10**6, "")
    estimate = curve.estimate_sample_size(target)
    assert (estimate.status, estimate.samples) == (
        status,
        samples and pytest.approx(samples, rel=0.02),
    )


@pytest.mark.slow
def test_auto_interval_covers_the_mse_at_four_times_the_pilot_size(peaks, add_noise, mse):
    examples, clean = peaks(400, (48,)), peaks(2000, (48,), seed=1)
    result = sl.forecast(peaks(100, (48,), seed=2), 0.5, samples=[400], methods=["auto"])
    actual_mse = mse(sl.denoise(add_noise(clean, 0.5), examples=examples, sigma=0.5).data, clean)
    low, high = result.mse_interval["auto"][0]
    assert 0.65 * actual_mse < low < actual_mse < high < 1.5 * actual_mse
    assert result.basis == {"auto": "pilot fits"}


def test_forecast_is_equivariant_to_affine_maps(forecast_result):
    options = {"samples": forecast_result.samples, "methods": ["linear", "mixture"]}
    scaled = sl.forecast(1e4 * draw_gaussian(200) - 3e5, 1e4 * SIGMA, **options)
    for method, predicted_mse in scaled.mse.items():
        assert predicted_mse == pytest.approx(1e8 * forecast_result.mse[method], rel=0.01)


def test_universality_holds_for_a_gaussian_mixture():
    rng = np.random.default_rng(0)
    clean = 0.4 * draw_gaussian(200) + rng.normal(size=(3, 60))[rng.integers(3, size=200)]
    result = sl.forecast(clean, SIGMA, methods="skip-autoencoder")
    universality = result.universality
    assert universality.holds
    assert [universality.on_twin, universality.theory] == pytest.approx(
        [universality.on_data] * 2, rel=0.06
    )
    assert result.basis["skip-autoencoder"] == "replica theory"


def test_universality_fails_for_heavy_tails():
    clean = draw_gaussian(200) * np.random.default_rng(1).lognormal(0, 1, (200, 1))
    result = sl.forecast(clean, 3 * SIGMA, methods="skip-autoencoder")
    assert not result.universality.holds
    assert result.basis["skip-autoencoder"] == "pilot fits"


@pytest.mark.slow
def test_network_gain_requires_structure_that_a_mixture_lacks():
    rng = np.random.default_rng(0)
    steps = (rng.normal(size=(60, 128)) * (rng.random((60, 128)) < 0.03)).cumsum(1)
    assert sl.forecast(steps, 0.3, samples=300, methods="auto").depth.pays
    assert not sl.forecast(draw_gaussian(80), SIGMA, samples=400, methods="auto").depth.pays


@pytest.mark.parametrize(
    ("clean", "options", "message"),
    [
        (draw_gaussian(49), {}, "sample count of 49; a forecast requires at least 50"),
        (np.ones((60, 30)), {}, "only identical samples"),
        (np.full((60, 30), np.nan), {}, "non-finite"),
        (draw_gaussian(60), {"sigma": 1e-5}, "sigma=1e-05 is negligible.*units"),
        (draw_gaussian(60), {"sigma": None}, "sigma, .* is required to forecast"),
        (draw_gaussian(60), {"samples": []}, "samples must be .* integers"),
        (draw_gaussian(60), {"samples": [100, 0]}, "samples must be .* integers"),
        (draw_gaussian(60), {"samples": [100.5]}, "samples must be .* integers"),
        (draw_gaussian(60), {"samples": "many"}, "samples must be .* integers"),
        (draw_gaussian(60), {"target_mse": -1}, "target_mse must be"),
        (
            draw_gaussian(60),
            {"target_mse": 1, "within": 0.1},
            "mutually exclusive; got target_mse=1 and",
        ),
        (draw_gaussian(60), {"methods": ["gan"]}, "must be one of"),
        (draw_gaussian(60), {"report": "page.txt"}, r"\.html"),
    ],
)
def test_invalid_input_raises(clean, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.forecast(clean, **{"sigma": SIGMA, **options})


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3, 2)])
def test_forecast_for_samples_with_few_elements(shape):
    clean = np.random.default_rng(0).normal(size=(300, *shape))
    result = sl.forecast(clean, 1, samples=3000, methods=["linear", "skip-autoencoder", "mixture"])
    for predicted_mse in result.mse.values():
        assert predicted_mse == pytest.approx(0.5, rel=0.12)
