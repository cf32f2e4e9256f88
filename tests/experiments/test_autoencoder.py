"""Each autoencoder experiment at quick effort: the measurements must match the theory."""

from functools import cache

import numpy as np
import pytest

from sunlayer.datasets import local_folder
from sunlayer.experiments import ExperimentSettings, run_experiment
from sunlayer.experiments.autoencoder.sweeps import run_sweep
from sunlayer.plain import to_json_compatible


@cache
def compute_panels(name):
    result = run_experiment(name, ExperimentSettings(quick=True))
    assert to_json_compatible(result.numbers).keys() == result.numbers.keys()
    assert result.figures[""].axes
    assert "nan" not in result.summary
    return result.numbers


def skip_unless_installed(name):
    return pytest.mark.skipif(not local_folder(name), reason=f"{name} is not installed")


@pytest.mark.parametrize(
    "name", ["binary-mixture", "oracle-gap", "bottleneck-gap", "regularization", "reconstruction"]
)
def test_training_matches_theory(name):
    for key, panel in compute_panels(name).items():
        shared = panel.theory.keys() & panel.measured.keys()
        assert shared
        for label in shared:
            line, points = panel.theory[label], panel.measured[label]
            gap = np.abs(np.interp(points.x, line.x, line.y) - points.y)
            assert (gap < 4 * points.error + 0.1 * np.ptp(line.y)).all(), (key, label)


def test_more_samples_reduce_oracle_gap_and_widen_noise_range():
    theory = compute_panels("oracle-gap")["samples"].theory
    assert (np.diff(theory["autoencoder"].y) < 0).all()
    assert (theory["autoencoder"].y > theory["plug-in Bayes"].y).all()
    assert (theory["plug-in Bayes"].y > theory["oracle"].y).all()
    lowest, highest = compute_panels("oracle-gap")["range"].measured.values()
    assert (np.diff(lowest.y) < 0).all()
    assert (np.diff(highest.y) > 0).all()


def test_bottleneck_matches_pca_with_gap_linear_in_dimension():
    panels = compute_panels("bottleneck-gap")
    for points in panels["gap"].measured.values():
        slope = np.polyfit(points.x, points.y, 1)[0]
        assert slope == pytest.approx(0.7 * 0.09**2 / (0.7 * 0.09 + 0.3), rel=0.05)
    assert panels["cosine"].measured["with the top principal axis"].y[0] > 0.99


@pytest.mark.parametrize(
    ("name", "expected_gain"),
    [
        pytest.param("mnist-curves", -2.8, marks=skip_unless_installed("mnist")),
        pytest.param("fashion-curves", -5.6, marks=skip_unless_installed("fashion-mnist")),
    ],
)
def test_theory_matches_training_on_images(name, expected_gain):
    panel = compute_panels(name)["gain"]
    (points,), (labels, kmeans) = panel.measured.values(), panel.theory.values()
    assert points.y.min() == pytest.approx(expected_gain, abs=0.1)
    np.testing.assert_allclose(kmeans.y, points.y, rtol=0.03, atol=0.02)
    np.testing.assert_allclose(labels.y, points.y, rtol=0.09, atol=0.02)


@skip_unless_installed("mnist")
def test_full_model_outperforms_ablations_on_digits():
    panel = compute_panels("one-digit")["error"]
    errors = {name: points.y for name, points in panel.measured.items()}
    for name, measured in errors.items():
        np.testing.assert_allclose(panel.theory[name].y, measured, rtol=0.02)
    full = errors.pop("full model")
    assert all((full < other).all() for other in errors.values())


def test_error_bars_are_standard_errors():
    values = iter([1, 2, 3, 10, 10, 10])
    settings = ExperimentSettings(quick=True)
    points = run_sweep(settings, "", [5, 6], lambda x, _: {"y": x + next(values)})["y"]
    np.testing.assert_allclose([points.y, points.error], [[7, 16], [3**-0.5, 0]])
