"""The solver against values that were computed independently, in the limit or at a stated d."""

import numpy as np
import pytest

import sunlayer as sl

# These reference values exceed their stated error: their search of Phi misses the
# global minimum at some nodes. These gains solve the equations of `test_fixed_point.py`,
# whose search is exhaustive, on a lattice of 1,346,269 nodes.
CORRECTED = {
    "binary_Delta_0.7": -0.050404,
    "binary_Delta_0.9": 0.216344,
    "wishart_Delta_0.7": -0.038079,
    "shoes_Delta_0.6": -5.055335,
}


def solve_case(case, mixture, **options):
    settings = {"width": case["p"], "activation": case["activation"], "skip": case["b_rule"]}
    point = case["alpha"], case["Delta"], case["lambda"]
    return sl.solve_replica(mixture, *point, **settings, **options)


def get_gain(case, curve):
    # In the limit of large d, the gain is `net`.
    return curve.net if case["mixture"]["kind"] == "isotropic_limit" else curve.gain


def get_reference_gain(case):
    # Without a skip the gain grows with d, so the file gives only `net` in the limit.
    return case["theory"].get("gain", case["theory"]["net"])


def test_default_tolerance(case, case_mixture):
    curve, theory = solve_case(case, case_mixture), case["theory"]
    assert get_gain(case, curve) == pytest.approx(get_reference_gain(case), abs=1e-3)
    assert curve.status.converged
    assert not curve.status.approximate
    assert curve.skip == pytest.approx(theory["b"], abs=1e-4)
    assert curve.weight_norm == pytest.approx(theory["trace_q"], rel=3e-3)
    assert curve.V.trace() == pytest.approx(theory["trace_V"], rel=3e-3)
    if "replicon" in theory:
        assert curve.status.replicon == pytest.approx(theory["replicon"], rel=0.03)
    if theory["trace_q"]:
        cosine = np.abs(curve.cosine[:, 0]).max()
        assert cosine == pytest.approx(theory["max_abs_cosine_first_cluster"], abs=3e-3)


def test_tight_tolerance(case, case_mixture):
    curve, theory = solve_case(case, case_mixture, tolerance=1e-5), case["theory"]
    expected = CORRECTED.get(case["id"], get_reference_gain(case))
    assert get_gain(case, curve) == pytest.approx(expected, abs=1e-5)
    assert curve.status.converged
    assert curve.status.jumps or case["id"] not in CORRECTED
    if "mse" in theory:
        assert curve.mse == pytest.approx(theory["mse"] - theory["gain"] + expected, abs=1e-5)
        assert curve.objective == pytest.approx(theory["objective"], abs=1e-5)


def test_known_gains_of_the_binary_mixture(binary_mixture):
    curve = sl.solve_replica(binary_mixture, [1, 8, 1], [0.3, 0.3, 0.9], skip="trace")
    expected = -0.406071, -0.484236, CORRECTED["binary_Delta_0.9"]
    np.testing.assert_allclose(curve.net, expected, atol=1e-3)


def test_weights_are_zero_below_critical_delta(reference, binary_mixture):
    deltas = reference["threshold"]["Delta_c"] * np.array([0.5, 0.97, 1.03, 2])
    for order in (slice(None), slice(None, None, -1)):
        curve = sl.solve_replica(binary_mixture, 1, deltas[order], skip="trace")
        assert list(curve.status.branch[order]) == ["trivial"] * 2 + ["informed"] * 2
        assert list(curve.weight_norm[order] > 0) == [False, False, True, True]


def test_gain_matches_reference_up_to_large_alpha(reference, binary_mixture):
    rows = reference["oracle_binary"]["rows"]
    deltas, alphas = [row["Delta"] for row in rows], np.array([[1], [8], [1e6]])
    curve = sl.solve_replica(binary_mixture, alphas, deltas, skip="trace")
    expected = [[row[f"dae_gain_alpha_{alpha:g}"] for row in rows] for alpha in alphas[:, 0]]
    np.testing.assert_allclose(curve.net, expected, atol=1e-3)


def test_fashion_mnist(reference, footwear_mixture):
    rows = reference["fashion_mnist"]["rows"]
    gains = [CORRECTED.get(f"shoes_Delta_{row['Delta']}", row["theory"]["gain"]) for row in rows]
    curve = sl.solve_replica(
        footwear_mixture, *([row[key] for row in rows] for key in ("alpha", "Delta"))
    )
    np.testing.assert_allclose(curve.gain, gains, atol=1e-3)
    np.testing.assert_allclose(curve.skip, [row["theory"]["b"] for row in rows], atol=1e-4)
