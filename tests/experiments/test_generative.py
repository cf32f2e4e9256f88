"""The experiments with trained networks, at reduced sizes."""

import json

import numpy as np
import pytest
from scipy import stats

from sunlayer.denoisers.generative import training
from sunlayer.experiments import ExperimentSettings
from sunlayer.experiments.spherical import gan, inverse_problems, phantom_stability
from sunlayer.plain import to_json_compatible

QUICK = ExperimentSettings(quick=True)


@pytest.fixture
def small_split(peaks):
    images = peaks(210, (14, 14)) / 4
    return gan.DataSplit(images[:200], images[200:201], images[201:], "200 bumps")


def test_gan_outperforms_both_filters_at_high_noise(small_split, monkeypatch):
    monkeypatch.setattr(gan, "_SIGMAS", (0.5,))
    monkeypatch.setitem(gan._FILTERS, "wavelets", gan.WAVELET_FILTERS[:1])
    result = gan.compare_denoisers(small_split, "Bumps", QUICK)
    errors = result.numbers["mse"]
    assert errors["generative"] < min(errors["wavelets"], errors["total variation"]) < [0.025]
    labels = [axes.get_ylabel() for axes in result.figures[""].axes]
    assert labels == ["clean", "noisy", "wavelets", "total variation", "generative"]


def test_error_decreases_with_measurement_count(small_split, monkeypatch):
    monkeypatch.setattr(inverse_problems, "_COPY_COUNTS", (1, 300))
    monkeypatch.setattr(inverse_problems, "_ALIGNMENT_SIGMA", 0.5)
    build_problems = inverse_problems._build_problems
    monkeypatch.setattr(
        inverse_problems,
        "_build_problems",
        lambda *args: {name: [ops[0], ops[-1]] for name, ops in build_problems(*args).items()},
    )
    numbers = inverse_problems.solve_problems(
        small_split._replace(test=small_split.test[:2]), QUICK
    ).numbers
    assert len(numbers) == 7
    for name, curves in numbers.items():
        first_error, last_error = curves["generative"]
        assert last_error < min(first_error, 0.2 * small_split.train.var(axis=0).mean()), name


def test_stability_table_matches_paired_t_test(monkeypatch):
    monkeypatch.setattr(training, "_MIN_STEPS", 32)
    monkeypatch.setattr(phantom_stability, "_PUBLISHED", {(1, 1): ((2, 15, 141), (1, 10, 93))})
    size = phantom_stability.ExperimentSize(16, 200, 20, 1, 3)
    result = phantom_stability.measure_stability(size, QUICK)
    table = result.numbers["tables"]["class 1, sigma 1"]
    for key, verdict in table["ordering"].items():
        test = stats.ttest_rel(table["elu"][key]["seeds"], table["relu"][key]["seeds"])
        low, high = test.confidence_interval(0.95)
        assert table["elu - relu"][key]["half_width"] == pytest.approx((high - low) / 2)
        assert verdict == ("holds" if high < 0 else "reversed" if low > 0 else "undecided")
    assert table["elu"]["mse"]["mean"] == pytest.approx(table["relu"]["mse"]["mean"], rel=0.15)
    assert set(result.figures) == {"", "class1-sigma1"}
    json.dumps(to_json_compatible(result.numbers), allow_nan=False)


@pytest.mark.parametrize("present", [False, True])
def test_mnist_training_set_is_used_if_present(present, monkeypatch):
    sets = {"mnist": np.arange(10_000), "mnist-train": np.arange(10_000, 70_000)}
    monkeypatch.setattr(gan, "labelled_images", lambda name: (sets[name], None))
    monkeypatch.setattr(gan, "local_folder", lambda name: present)
    train, validation, test, _ = gan.load_split("mnist")
    assert len(train) == (60_000 if present else 9000)
    assert len({*train, *validation, *test}) == (70_000 if present else 10_000)
