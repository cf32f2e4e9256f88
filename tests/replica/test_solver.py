import subprocess
import sys

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.replica import BinaryMixture, Rescaling, oracle_error
from sunlayer.replica.iteration import fixed_point


def build_three_clusters(size=60):
    rng = np.random.default_rng(0)
    means = 1.2 * rng.standard_normal((3, size)) / size**0.5
    return np.array([0.5, 0.3, 0.2]), means, rng.uniform(0.08, 0.12, (3, size))


def test_result_has_broadcast_shape(binary_mixture):
    point = sl.solve_replica(binary_mixture, 2, 0.2)
    assert {type(point.gain), type(point.mse), type(point.skip)} == {float}
    assert point.status.converged is True
    assert point.cosine.shape == (1, 2)
    curve = sl.solve_replica(binary_mixture, [[1], [2]], [0.1, 0.2, 0.3])
    assert curve.gain.shape == curve.status.stable.shape == (2, 3)
    assert curve.cosine.shape == (2, 3, 1, 2)
    assert curve.gain[1, 1] == pytest.approx(point.gain, abs=1e-3)
    assert (curve.training_mse < curve.mse).all()


def test_curve_is_independent_of_point_order(binary_mixture):
    deltas = np.array([0.001, 0.9, 0.01, 0.0, 0.5, 1.0, 0.002, 0.2])
    separate = [sl.solve_replica(binary_mixture, 1, delta).gain for delta in deltas]
    np.testing.assert_allclose(
        sl.solve_replica(binary_mixture, 1, deltas).gain, separate, atol=1e-3
    )


@pytest.mark.parametrize("width", [1, 2])
def test_covariance_representations_agree(width):
    weights, means, diagonals = build_three_clusters()
    rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((60, 60))).Q

    def solve_gain(means, covariances):
        mixture = sl.GaussianMixture(weights, means, covariances)
        return sl.solve_replica(mixture, 3, 0.1, width=width, tolerance=1e-4).gain

    dense = rotation * diagonals[:, None] @ rotation.T
    assert solve_gain(means @ rotation.T, dense) == pytest.approx(
        solve_gain(means, diagonals), abs=2e-4
    )
    equal = np.tile(diagonals[:, :1], 60)
    assert solve_gain(means, equal) == pytest.approx(solve_gain(means, equal[:, 0]), abs=2e-4)


def test_gain_is_invariant_to_duplicate_and_empty_clusters(binary_mixture):
    means = binary_mixture.means[[0, 0, 1, 1]] * [[1], [1], [1], [3]]
    duplicated = sl.GaussianMixture([0.2, 0.3, 0.5, 0], means, [0.09, 0.09, 0.09, 1])
    expected = sl.solve_replica(binary_mixture, 1, 0.3).gain
    assert sl.solve_replica(duplicated, 1, 0.3).gain == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("scale", [0.05, 1, 30])
def test_linear_unit_at_large_alpha_matches_wiener_filter(scale):
    variance, power, delta = 0.09 * scale**2, scale**2, 0.3
    mixture = BinaryMixture(variance, power).at_size(1000)
    curve = sl.solve_replica(mixture, 1e9, delta, activation="linear", skip="trace")
    errors = [delta * v / ((1 - delta) * v + delta) for v in (variance + power, variance)]
    b = np.sqrt(1 - delta) * errors[1] / delta
    expected = errors[0] - errors[1] - (1 - b * np.sqrt(1 - delta)) ** 2 * power
    assert curve.net == pytest.approx(expected, rel=2e-3)


def test_zero_noise_gives_trivial_branch(binary_mixture):
    for rule in ("joint", "trace"):
        point = sl.solve_replica(binary_mixture, 1, 0, skip=rule)
        assert (point.mse, point.skip, point.status.branch) == (0, 1, "trivial")


def test_oracle_mse_is_lower_bound():
    mixture = sl.GaussianMixture(*build_three_clusters())
    for delta in (0.05, 0.4, 1.0):
        best = oracle_error(mixture, delta, samples=2000)
        point = sl.solve_replica(mixture, 50, delta, width=2)
        assert point.mse > best.mse - 3 * best.standard_error
        # At delta = 1 the input is pure noise, so the hidden layer can only overfit.
        assert (point.mse < Rescaling(mixture, delta).mse) == (delta < 1)


def test_zero_variance_clusters(train_and_score):
    mixture = sl.GaussianMixture([0.5, 0.5], BinaryMixture().at_size(300).means, [0, 0])
    measured = np.mean([score.gain for score in train_and_score(mixture, 1, 0.2, 0.1, 4)])
    assert sl.solve_replica(mixture, 1, 0.2).gain == pytest.approx(measured, abs=0.015)


def test_width_16_is_bounded_by_oracle_and_width_1():
    mixture = sl.GaussianMixture([0.5, 0.5], [[1.5] + [0] * 999, [-1.5] + [0] * 999], [0.09] * 2)
    narrow, wide = (sl.solve_replica(mixture, 8, 0.1, width=width) for width in (1, 16))
    assert wide.cosine.shape == (16, 2)
    assert wide.objective < narrow.objective
    assert wide.gain > BinaryMixture(0.09, 2.25).oracle_gain(0.1)


def test_best_branch_is_independent_of_seed():
    mixture = sl.GaussianMixture([0.2] * 5, np.eye(5, 200) * np.c_[1.6:1.2:5j], [0.05] * 5)
    gains = [sl.solve_replica(mixture, 4, 0.15, width=4, seed=seed).gain for seed in range(3)]
    assert np.ptp(gains) < 1e-3


@pytest.mark.parametrize("width", [2, 3])
def test_extra_units_are_inactive_at_low_noise(width, binary_mixture):
    deltas = [0.001, 0.0035, 0.005]
    narrow, wide = (sl.solve_replica(binary_mixture, 1, deltas, width=p) for p in (1, width))
    assert list(wide.status.branch) == ["trivial", "informed", "informed"]
    np.testing.assert_allclose(wide.gain, narrow.gain, atol=5e-5)
    assert np.linalg.eigvalsh(wide.q).min() > -1e-12
    assert np.abs(wide.cosine).max() <= 1


def test_high_snr_converges_and_is_flagged_unstable():
    status = sl.solve_replica(BinaryMixture(900, 1e4).at_size(300), 1, 0.5).status
    assert (status.converged, status.stable) == (True, False)


def test_reported_accuracy_bounds_error(binary_mixture):
    deltas = np.linspace(0.05, 0.95, 7)
    coarse, fine = (
        sl.solve_replica(binary_mixture, 0.6, deltas, tolerance=t) for t in (1e-3, 5e-5)
    )
    assert (np.abs(coarse.gain - fine.gain) <= coarse.status.accuracy + fine.status.accuracy).all()


def test_unattainable_tolerance_warns(binary_mixture):
    with pytest.warns(RuntimeWarning, match="missed the tolerance"):
        point = sl.solve_replica(
            binary_mixture, 1, 0.2, activation="relu", tolerance=1e-9, starts=1
        )
    assert not point.status.converged
    assert 1e-9 < point.status.accuracy < 1e-3


def test_failed_iteration_returns_nan(binary_mixture, monkeypatch):
    monkeypatch.setattr(fixed_point, "_MAX_STEPS", 2)
    with pytest.warns(RuntimeWarning, match="missed the tolerance"):
        point = sl.solve_replica(binary_mixture, 1, 0.3)
    assert np.isnan([point.gain, point.mse, point.skip]).all()
    assert (point.status.converged, point.status.branch) == (False, "none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": 1.1}, r"\[0, 1\]"),
        ({"delta": [0.1, -0.1]}, r"\[0, 1\]"),
        ({"delta": np.nan}, "NaN"),
        ({"delta": []}, "non-empty"),
        ({"alpha": 0}, "alpha must be"),
        ({"alpha": [1, 2], "delta": [0.1, 0.2, 0.3]}, "broadcast"),
        ({"regularization": -1}, "regularization must be"),
        ({"width": 17}, "from 1 to 16"),
        ({"width": 1.5}, "must be an integer"),
        ({"activation": "magic"}, "activation must be one of"),
        ({"skip": "best"}, "joint, trace, zero"),
        ({"tolerance": 0}, "tolerance must be"),
        ({"mixture": np.eye(3)}, "GaussianMixture"),
        ({"mixture": sl.GaussianMixture([1], [[0, 0]], [0])}, "no signal"),
        ({"mixture": sl.GaussianMixture([1], [[1, 0]], [1]), "width": 3}, "dimension d=2; got 3"),
        (
            {"mixture": sl.GaussianMixture([1 / 99] * 99, np.eye(99), [1] * 99), "width": 16},
            "limit",
        ),
    ],
)
def test_invalid_input_raises(binary_mixture, arguments, message):
    with pytest.raises(sl.InputError, match=message):
        sl.solve_replica(**{"mixture": binary_mixture, "alpha": 1, "delta": 0.3, **arguments})


def test_torch_is_not_imported():
    script = (
        "import sys, sunlayer as sl\n"
        "mixture = sl.GaussianMixture([0.5, 0.5], [[1, 0], [-1, 0]], [0.1, 0.1])\n"
        "sl.solve_replica(mixture, 1, 0.3)\n"
        "sl.train_skip_autoencoder(mixture.sample(9), mixture.sample(9, 1))\n"
        "sl.replica.oracle_error(mixture, 0.3, samples=9)\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
