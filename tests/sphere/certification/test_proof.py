import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import sunlayer as sl
from sunlayer.activations import get_activation
from sunlayer.sphere import Layer, rank
from sunlayer.sphere.certification import spectrum
from sunlayer.sphere.certification.minimum import (
    enclose_minimum,
    enclose_series_minimum,
    round_outward,
)

ANALYTIC = ["id", "softplus", "tanh", "sigmoid", "swish", "gelu", "mish", "erf"]
PIECEWISE = ["relu", "leaky_relu", "elu", "selu", "softsign"]


def is_inside(value, interval, tolerance=0.0):
    return interval[0] - tolerance <= value <= interval[1] + tolerance


def compute_min_slope(layer):
    """The minimum of kappa', from the integral that uses no series."""
    t = np.cos(np.linspace(np.pi, 0, 13))
    slopes = layer.kernel_derivative(t)
    best = slopes.argmin()
    bounds = t[max(best - 1, 0)], t[min(best + 1, 12)]
    if best == 0 and layer.kernel_derivative(-1 + 1e-7) >= slopes[0]:
        return slopes[0]
    result = minimize_scalar(layer.kernel_derivative, bounds=bounds, options={"xatol": 1e-7})
    return min(result.fun, slopes[best])


def build_activation(value, derivative, **options):
    return sl.Activation("custom", value, derivative, derivative, **options)


def test_every_reference_value_is_enclosed(reference):
    for row in reference["layers"] + reference["layers_with_gain"]:
        result = sl.certify(row["activation"], row["n"], row["gain"])
        tolerance = 1e-10 * row["dkappa1"]
        assert is_inside(row["tau"], result.tau, tolerance), row
        assert is_inside(row["min_dkappa"], result.minimum, tolerance), row
        assert is_inside(row["dkappa1"], result.end_slope, tolerance), row
        if row.get("T") is not None:
            assert is_inside(row["T"], result.T, tolerance * math.exp(row["log_vol"])), row
        assert result.verdict == ("guaranteed" if row["tau"] else "no guarantee")
        assert result.power == pytest.approx(row["kappa1"], rel=1e-10)
        assert result.margin == pytest.approx(row["rho"], abs=1e-9)
        variance = row["kappa1"] - row["w0"]
        assert result.scale_free_accuracy == pytest.approx(row["dkappa1"] / variance, rel=1e-8)


def test_large_n_matches_gaussian_limit(reference):
    for row in reference["gaussian_limit"]:
        assert is_inside(
            row["tau"], sl.certify(row["activation"], 10**6, (10**6 + 1) ** 0.5).tau, 2e-7
        )


@pytest.mark.parametrize("name", ANALYTIC + PIECEWISE)
@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(digits=st.floats(0, 6), fraction=st.floats(0.01, 1) | st.just(1.0))
def test_enclosure_is_narrow_and_contains_quadrature_value(name, digits, fraction):
    n = round(10**digits)
    gain = fraction * math.sqrt(n + 1)
    result = sl.certify(name, n, gain)
    assert result.proved
    assert is_inside(
        compute_min_slope(Layer(name, n, gain)), result.minimum, 1e-10 * result.accuracy
    )
    assert np.ptp(result.minimum) < (1e-6 if name in ANALYTIC else 2e-2) * result.accuracy


def test_working_precision_is_thread_safe():
    before, names = ctx.prec, ["mish", "selu", "tanh", "gelu"] * 2
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(lambda name: sl.certify(name, 2, 3.0), names))
    assert ctx.prec == before
    assert concurrent == [sl.certify(name, 2, 3.0) for name in names[:4]] * 2


@pytest.mark.parametrize("n", [1, 2, 9, 10**6])
def test_exact_values_are_enclosed_with_zero_tolerance(n):
    def is_enclosed(value, result):
        return is_inside(value, [Fraction(end) for end in result.minimum], 0)

    assert is_enclosed(Fraction(9, n + 1), sl.certify("id", n, 3))
    assert is_enclosed(Fraction(1, 100 * (n + 1)), sl.certify("leaky_relu", n))
    assert is_enclosed(Fraction(-4, (n + 1) * (n + 3)), sl.certify("poly:0,0,1", n))
    assert (sl.certify("relu", n).T, sl.certify("relu", n).verdict) == ((0, 0), "no guarantee")


def test_closed_forms_of_elu_and_erf():
    assert is_inside(2 * math.pi * (4 / math.e - 1), sl.certify("elu", 2).T, 1e-14)
    result = sl.certify("erf", 1e9, 10**4.5)  # the arcsine kernel, least at t = 0
    assert is_inside(1 / math.pi, result.tau, 1e-8)
    assert abs(result.minimum_at) < 1e-3


@pytest.mark.parametrize(("name", "limit"), [("gelu", 1.694), ("swish", 3.413)])
def test_verdict_changes_at_critical_gain(name, limit):
    verdicts = [sl.certify(name, 10**6, 1000 * (limit + step)).verdict for step in (-2e-3, 2e-3)]
    assert verdicts == ["guaranteed", "no guarantee"]


def test_zero_minimum_is_undecided():
    # For n = 1, the kernel of 4 s^3 - 3 s + 3 s is (9 t + 4 t^3 - 3 t) / 2; with s in place of
    # 3 s that is (4 t^3 - 2 t) / 2. Between them, the slope at t = 0 passes through 0.
    linear = [math.sqrt(3) - 3 + step for step in (1e-6, 0, -1e-6)]
    verdicts = [sl.certify(f"poly:0,{b},0,4", 1).verdict for b in linear]
    assert verdicts == ["guaranteed", "undecided", "no guarantee"]


def test_t_is_enclosed_when_volume_underflows():
    result = sl.certify("elu", 1000)
    assert (0, math.ulp(0)) == result.T
    assert result.verdict == "guaranteed"


@pytest.mark.parametrize("tolerance", [1e-1, 1e-2])
@pytest.mark.parametrize(("name", "n", "gain"), [("tanh", 1, 20), ("softsign", 10**4, 900)])
def test_error_bounds_cover_coarse_quadrature(monkeypatch, tolerance, name, n, gain):
    layer = Layer(name, n, gain)
    fine = spectrum.estimate_spectrum(layer, 8)
    monkeypatch.setattr(spectrum, "_TOLERANCE", tolerance)
    with ctx.workprec(160):
        coarse = spectrum.enclose_spectrum(layer, 8)
    assert abs(coarse.power.mid() - fine.power) > 1e-13
    balls, values = ([each.power, each.antipodal, *each.weights] for each in (coarse, fine))
    assert all(ball.contains(value) for ball, value in zip(balls, values, strict=True))


@pytest.mark.parametrize("degree", [2, 4, 8])
@pytest.mark.parametrize(("name", "n", "gain"), [("selu", 1, 4), ("tanh", 3, 9), ("relu", 2, 1)])
def test_tail_bound_covers_truncation_error(degree, name, n, gain):
    layer = Layer(name, n, gain)
    with ctx.workprec(160):
        minimum = enclose_series_minimum(spectrum.enclose_spectrum(layer, degree), n + 2)
    interval = round_outward(minimum.lower, minimum.upper)
    assert is_inside(compute_min_slope(layer) * (n + 1) / gain**2, interval, 1e-12)


def test_branch_and_bound_finds_narrow_minimum():
    lower, argmin = enclose_minimum(lambda t: t.chebyshev_t(40) + t * t, arb(1602))
    t = np.linspace(0.03, 0.1, 200_001)
    sampled = np.cos(40 * np.arccos(t)) + t * t
    assert sampled.min() - 1e-9 < float(lower) <= sampled.min()
    assert abs(float(argmin)) == pytest.approx(t[sampled.argmin()], abs=1e-5)


@pytest.mark.parametrize(
    "activation",
    [
        build_activation(np.sin, np.cos),
        build_activation(np.arcsinh, lambda x: 1 / np.sqrt(1 + x * x)),
        build_activation(
            lambda x: np.clip(x, -1, 1), lambda x: 1.0 * (abs(x) < 1), breakpoints=(-1, 1)
        ),
        build_activation(
            lambda x: np.where(x > 0.5, 2 * x - 0.5, x),
            lambda x: np.where(x > 0.5, 2.0, 1.0),
            breakpoints=(0.5,),
        ),
    ],
)
def test_custom_activation_is_proved(activation):
    result = sl.certify(activation, 4, 2.0)
    assert result.proved
    assert is_inside(compute_min_slope(Layer(activation, 4, 2.0)), result.minimum, 1e-9)


def test_convex_fast_path_matches_series():
    general = sl.certify(replace(get_activation("softplus"), convex=False), 5, 3)
    assert is_inside(sl.certify("softplus", 5, 3).tau[0], general.tau, 1e-14)


@pytest.mark.parametrize(
    ("activation", "note"),
    [
        (np.tanh, "plain function"),
        (torch.nn.Tanh(), "plain function"),
        (
            build_activation(np.tanh, lambda x: 1 - np.tanh(np.asarray(x, float)) ** 2),
            "no ball form",
        ),
        (
            build_activation(np.tanh, lambda x: np.where(x > 0.5, 1, 1) / np.cosh(x) ** 2),
            "not a breakpoint",
        ),
    ],
)
def test_failed_enclosure_gives_estimate(activation, note):
    result = sl.certify(activation, 2)
    assert (result.verdict, result.proved) == ("estimate", False)
    assert note in result.note
    assert pytest.approx((2.959045, 2.959045), abs=1e-6) == result.T


def test_estimate_for_piecewise_callable_is_accurate():
    result = sl.certify(lambda x: np.where(x > 0, x, np.expm1(x)), 2)
    assert is_inside(2.962633, result.T, 1e-5)


@pytest.mark.parametrize("n", [1, 7, 31, 127])
def test_cut_coincides_with_panel_edge(n):
    assert sl.certify("id", n, math.sqrt(n + 1)).tau == pytest.approx((1, 1))


def test_constant_activation_has_no_guarantee():
    result = sl.certify("poly:3", 4)
    assert (result.verdict, result.margin, result.scale_free_accuracy) == ("no guarantee", 0, 0)


def test_ranking_depends_on_figure_of_merit():
    ranking = rank([sl.certify(name, 9) for name in ("softplus", "relu", "elu")])
    assert list(ranking["accuracy"]) == ["elu", "relu", "softplus"]
    assert next(iter(ranking["scale_free_accuracy"])) == "relu"
    assert ranking["margin"] == pytest.approx({"elu": 0.97, "softplus": 0.96, "relu": 0}, abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rleu", 2), "one of id, relu"),
        *((("elu", n), "dimension of the sphere") for n in (0, -1, 2.5, True, "2", 10**10)),
        *((("elu", 2, gain), "gain") for gain in (0, -1, math.nan, math.inf, None)),
        ((math.tanh, 2), "numpy.vectorize"),
        ((build_activation(np.sin, np.exp), 2), "does not match"),
        ((build_activation(np.sin, np.cos, convex=True), 2), "has convex=True"),
        (
            (build_activation(np.sign, np.zeros_like, breakpoints=(0,)), 2),
            "remove the discontinuity",
        ),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(sl.InputError, match=message):
        sl.certify(*arguments)
