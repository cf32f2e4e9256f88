import math

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.sphere import (
    Layer,
    Stack,
    noise_bounds,
    noiseless_recovery,
    product_rule,
    random_points,
)

ANGLES = np.linspace(0, 2 * np.pi, 4096, endpoint=False)
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def build_random_polynomial(rng, n, size, degree=3):
    """A random polynomial on S^n."""
    directions, heights = random_points(4, n, rng), size * rng.standard_normal(4)
    return lambda z: (z @ directions.T + 0.3) ** degree @ heights


def compute_circle_objective(layer, noise):
    """The squared distance for every x, with x# = (1, 0), by a circular correlation."""
    output = layer.value(CIRCLE[:, 0])
    spectrum = np.fft.rfft(output).conj() * np.fft.rfft(output + noise(CIRCLE))
    return -np.fft.irfft(spectrum)


def find_critical_angles(objective):
    slope = np.roll(objective, -1) - objective
    return ANGLES[slope * np.roll(slope, 1) <= 0]


@pytest.mark.parametrize("name", ["id", "elu", "tanh", "swish", "selu"])
def test_critical_points_on_circle_satisfy_bound(name):
    layer, rng, max_ratio = Layer(name, 1, 1.5), np.random.default_rng(0), 0
    for size in np.geomspace(0.02, 0.3, 12):
        noise = build_random_polynomial(rng, 1, size)
        bounds, objective = noise_bounds(layer, noise), compute_circle_objective(layer, noise)
        sines = np.abs(np.sin(find_critical_angles(objective)))
        limit = math.sqrt(1 - bounds.correlation**2)
        assert len(sines) >= 2
        assert sines.max() <= limit + ANGLES[1]
        assert np.linalg.norm(CIRCLE[objective.argmin()] - CIRCLE[0]) <= bounds.distance
        assert bounds.paper_correlation <= bounds.correlation
        assert noise_bounds(layer, bounds.noise).correlation <= bounds.correlation + 1e-12
        assert bounds.epsilon_found <= bounds.epsilon * (1 + 1e-6)
        max_ratio = max(max_ratio, sines.max() / limit)
    assert max_ratio > 0.6  # so the bound is not vacuous


@pytest.mark.parametrize("n", [2, 4])
def test_extrema_of_exact_layer_satisfy_bound(n):
    name, rng, rule = "poly:0,1,0.4,0.3", np.random.default_rng(n), product_rule(n, 6)
    dense, truth = sl.DenseLayer.exact(name, n), np.eye(n + 1)[0]
    for size in (0.02, 0.05, 0.1):
        noise = build_random_polynomial(rng, n, size)
        bounds = noise_bounds(Layer(name, n), noise, degree=3)
        y = dense(truth) + dense.scales * noise(rule.points)
        assert bounds.noise == pytest.approx(np.linalg.norm(y - dense(truth)))
        # All outputs have one norm, so the minima for -y are the maxima for y.
        targets = np.repeat([y, -y], 30, axis=0)
        result = sl.invert(dense, targets, start="random", antipode=False, tolerance=1e-13)
        assert 0 < bounds.correlation <= np.abs(result.latent @ truth).min()
        best = result.latent[result.objective[:30].argmin()]
        assert np.linalg.norm(best - truth) <= bounds.distance


def test_identity_bounds_match_closed_form():
    bounds = noise_bounds(Layer("id", 2), lambda z: 3 / (4 * np.pi) * z[:, 0])
    volume = 4 * np.pi
    assert volume * bounds.epsilon == pytest.approx(1)
    assert volume * bounds.epsilon_found == pytest.approx(1, rel=1e-4)
    assert volume * bounds.paper_epsilon == pytest.approx(0.489 * math.sqrt(volume), rel=1e-3)
    assert not bounds.proved


def test_correlation_bound_vanishes_at_tolerated_norm():
    layer = Layer("elu", 10)
    tolerated = noise_bounds(layer, 0).tolerated
    assert noise_bounds(layer, 0.99 * tolerated).correlation == pytest.approx(0.141, abs=1e-3)
    assert noise_bounds(layer, 1.01 * tolerated).correlation == 0
    assert noise_bounds(layer, 0.1).proved
    assert noise_bounds(Layer("relu", 10), 0.01).tolerated == 0


def test_bound_includes_aliased_noise():
    def noise(z):  # zero at the five points of the rule
        return 0.1 * np.sin(5 * np.arctan2(z[:, 1], z[:, 0]))

    bounds = noise_bounds(Layer("elu", 1), noise, degree=2)
    assert 0.1 / math.sqrt(2) <= bounds.noise < 0.075
    assert bounds.epsilon >= noise_bounds(Layer("elu", 1), noise).epsilon > 0


@pytest.mark.parametrize("n", [10, 300])
def test_noise_function_in_high_dimension(n):
    bounds = noise_bounds(Layer("id", n), lambda z: 0.2 * z[:, 0])
    assert 0.2 * (1 - 1e-9) <= bounds.epsilon * (n + 1) < 0.21


@pytest.mark.parametrize(
    ("name", "gain", "expected"),
    [("elu", 1, True), ("relu", 1, True), ("poly:0,0,1", 1, False), ("gelu", 3, False)],
)
def test_noiseless_recovery_matches_critical_points(name, gain, expected):
    layer = Layer(name, 1, gain)
    angles = find_critical_angles(compute_circle_objective(layer, lambda z: 0))
    assert noiseless_recovery(layer) is expected
    assert (np.abs(np.sin(angles)).max() < 0.01) == expected


def test_stack_is_proved_and_callable_is_not():
    assert noiseless_recovery(Stack(["poly:0,1,0.5"] * 2, 2))
    assert noiseless_recovery(Layer(np.tanh, 2)) is None
    assert not noise_bounds(Layer(np.tanh, 2), 0.1).proved


@pytest.mark.parametrize(
    ("layer", "noise", "message"),
    [
        (sl.DenseLayer.random(9, 2, "elu"), 0.1, "any other matrix"),
        (Layer("elu", 2), -1, "noise, as a norm"),
        (Layer("elu", 2), lambda z: z, "one value for each row"),
        (Layer("elu", 2), lambda z: z[:, 0] * np.nan, "non-finite"),
        (Stack(["id"], 2), np.sum, "vector's norm"),
    ],
)
def test_invalid_input_raises(layer, noise, message):
    with pytest.raises(sl.InputError, match=message):
        noise_bounds(layer, noise)
