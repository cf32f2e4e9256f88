"""A target error, on clusters where rescaling has 0.5, a linear filter 0.19 and a mixture 0.1."""

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.workflow import pipeline

MIXTURE = sl.GaussianMixture(
    np.full(6, 1 / 6), np.random.default_rng(0).normal(size=(6, 32)), np.full(6, 0.1)
)
CLEAN, EXAMPLES = MIXTURE.sample(800), MIXTURE.sample(400, seed=3)


@pytest.fixture
def trained(monkeypatch):
    """The methods that were trained in full."""
    methods, fit_model = [], pipeline.fit_model

    def record_method(samples, noise, settings, *args, **kwargs):
        methods.append(settings.method)
        return fit_model(samples, noise, settings, *args, **kwargs)

    monkeypatch.setattr(pipeline, "fit_model", record_method)
    return methods


@pytest.mark.parametrize(("target", "method"), [(0.6, "rescale"), (0.3, "pca"), (0.13, "mixture")])
@pytest.mark.parametrize("examples", [EXAMPLES, None], ids=["examples", "noisy"])
def test_simplest_method_that_meets_the_target_is_selected(
    examples, target, method, trained, add_noise, mse
):
    options = {"examples": examples, "sigma": 1, "effort": "quick"}
    result = sl.denoise(add_noise(CLEAN, 1), target_mse=target, **options)
    assert (result.method, result.target_met) == (method, True)
    assert mse(result.data, CLEAN) < target
    assert all(each.mse_interval[1] > target for each in result.passed_over)
    passed = [each.method for each in result.passed_over]
    assert trained == ([*passed, method] if examples is None else [method])


def test_missed_target_is_reported(trained):
    result = sl.fit(examples=EXAMPLES[:120], sigma=1, target_mse=0.02, effort="quick")
    assert (result.method, result.target_met, trained) == ("auto", False, ["auto"])
    assert "No method meets" in result.notes[-1]
    assert "out of reach" in result.notes[-1]
    assert len(result.passed_over) == 7


def test_methods_are_trained_if_examples_are_too_few_to_forecast():
    result = sl.fit(examples=EXAMPLES[:30], sigma=1, target_mse=0.4, effort="quick")
    assert result.method == "pca"
    assert result.passed_over[0].basis == "estimated after training"


def test_given_model_is_only_compared_with_the_target(add_noise):
    model = sl.Denoiser(1, fit_on="clean", method="linear").fit(EXAMPLES)
    for target, met in ((0.3, True), (0.1, False)):
        result = sl.denoise(add_noise(CLEAN, 1), model=model, target_mse=target)
        assert (result.method, result.target_met) == ("linear", met)


def test_target_mse_and_method_are_mutually_exclusive():
    with pytest.raises(sl.InputError, match="selects the method"):
        sl.denoise(CLEAN, method="linear", target_mse=0.1)
