import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from torch import nn

import sunlayer as sl
from sunlayer.inversion.solvers import solver
from sunlayer.sphere import random_points

ELU = sl.DenseLayer.random(60, 5, "elu", 2.0, seed=1)
X = random_points(50, 5, seed=2)
ACTIVATIONS = (
    "id relu leaky_relu elu selu softplus tanh sigmoid swish gelu mish softsign erf poly:0,-1,1"
)
parametrize_method = pytest.mark.parametrize("method", ["cg", "lm"])


def build_module(dtype=torch.float64):
    linear = nn.Linear(6, 60, bias=False, dtype=dtype)
    linear.weight.data = torch.tensor(2 * ELU.matrix, dtype=dtype)
    return nn.Sequential(linear, nn.ELU())


@parametrize_method
@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_noiseless_recovery_is_exact(name, method):
    layer = sl.DenseLayer(ELU.matrix, name, 2.0)
    result = sl.invert(layer, layer(X), method=method)
    assert_allclose(result.latent, X, atol=1e-9)
    assert_allclose(result.signal, layer(X), atol=1e-9)
    assert set(result.status) == {"converged"}


@parametrize_method
@pytest.mark.parametrize("domain", ["sphere", "ball", "free"])
@pytest.mark.parametrize("generator", [ELU, build_module()], ids=["dense", "module"])
def test_minimum_matches_scipy(generator, domain, method, add_noise):
    y = add_noise(ELU(X[:6] * np.linspace(0.5, 1.5, 6)[:, None]), 0.3)
    result = sl.invert(generator, y, latent_dim=6, domain=domain, method=method)
    kinds = {"sphere": ["eq"], "ball": ["ineq"], "free": []}[domain]
    constraints = [{"type": kind, "fun": lambda x: 1 - x @ x} for kind in kinds]
    for row, target in enumerate(y):
        cost = lambda x, target=target: np.square(ELU(x) - target).sum()  # noqa: E731
        reference = minimize(cost, X[row], method="SLSQP", constraints=constraints, tol=1e-12)
        assert result.objective[row] == pytest.approx(reference.fun, rel=1e-7)
        assert result.objective[row] == pytest.approx(cost(result.latent[row]))
        assert_allclose(result.latent[row], reference.x, atol=1e-3)


@parametrize_method
def test_ill_conditioned_layer_converges(method, add_noise):
    layer = sl.DenseLayer(ELU.matrix * np.geomspace(1, 1e-3, 6), "elu")
    y = add_noise(layer(X), 1e-5)
    result = sl.invert(layer, y, method=method)
    assert (result.objective <= np.square(layer(X) - y).sum(axis=1)).all()
    assert set(result.status) == {"converged"}


@pytest.mark.parametrize("kind", ["matrix", "function", "module"])
def test_recovery_from_compressed_measurements(kind):
    matrix = np.random.default_rng(0).standard_normal((20, 60))
    operator = (lambda signal: signal @ torch.tensor(matrix).T) if kind == "function" else matrix
    generator = build_module() if kind == "module" else ELU
    result = sl.invert(generator, ELU(X) @ matrix.T, operator, latent_dim=6, domain="sphere")
    assert_allclose(result.signal, ELU(X), atol=1e-8)


def test_restarts_and_antipode_escape_local_minima():
    layer = sl.DenseLayer.random(80, 5, "poly:0,0.02,1")

    def count_failures(**options):
        return np.sum(sl.invert(layer, layer(X), **options).objective > 1e-12)

    assert count_failures(start=-X, antipode=False) == len(X)
    assert count_failures(start=-X) == 0
    assert count_failures(start=-X, antipode=False, restarts=20) == 0


@pytest.mark.parametrize(
    ("name", "outputs", "gain"), [("poly:0,0.2,1", 100, 1), ("gelu", 100, 8), ("relu", 30, 1)]
)
def test_multimodal_layer_is_restarted_by_default(name, outputs, gain):
    layer, x = sl.DenseLayer.random(outputs, 9, name, gain), random_points(200, 9, seed=5)
    assert np.mean(sl.invert(layer, layer(x)).objective < 1e-12) >= 0.98


def test_linear_start_reduces_iterations(add_noise):
    y = add_noise(ELU(X), 0.1)
    linear, random = (sl.invert(ELU, y, start=start) for start in ("linear", "random"))
    assert_allclose(linear.objective, random.objective, rtol=1e-6)
    assert linear.iterations.mean() < 0.75 * random.iterations.mean()


def test_status_is_reported_per_problem():
    y = ELU(X[:3])
    y[2] = 1e200
    result = sl.invert(ELU, y, start=X[0], max_iterations=1)
    assert list(result.status) == ["converged", "iteration limit", "not finite"]


def test_module_state_is_preserved_and_tensors_are_returned():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(4, 32),
        nn.BatchNorm1d(32),
        nn.Dropout(),
        nn.Tanh(),
        nn.Unflatten(1, (2, 4, 4)),
        nn.ConvTranspose2d(2, 1, 4, 2, 1),
    )
    z = torch.randn(10, 4)
    y = network.eval()(z).detach()
    result = sl.invert(network.train(), y, latent_dim=4, domain="free")
    torch.testing.assert_close(result.latent, z, atol=1e-3, rtol=0)
    assert result.signal.shape == (10, 1, 8, 8)
    assert network[2].training
    assert network[1].num_batches_tracked == 0
    assert all(weight.grad is None for weight in network.parameters())


@pytest.mark.parametrize(
    "generator", [build_module(), lambda x: ELU(x)], ids=["module", "function"]
)
def test_user_defined_generator_requires_domain(generator):
    message = 'domain is required.*"free".*"sphere".*"ball"'
    with pytest.raises(sl.InputError, match=message):
        sl.invert(generator, ELU(X), latent_dim=6)
    with pytest.raises(sl.InputError, match=message):
        sl.align(generator, ELU(X), sigma=1, latent_dim=6)


def test_dense_layer_domain_defaults_to_sphere():
    assert_allclose(np.linalg.norm(sl.invert(ELU, ELU(2 * X)).latent, axis=1), 1)


def test_float32_module_returns_float32_arrays(add_noise):
    y = add_noise(ELU(X), 0.2)
    result = sl.invert(build_module(torch.float32), y, latent_dim=6, domain="sphere")
    assert result.latent.dtype == np.float32
    assert_allclose(result.objective, sl.invert(ELU, y).objective, rtol=1e-4)


@parametrize_method
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_float32_measurements_at_extreme_scales(method, scale, add_noise):
    y = add_noise(ELU(X), 0.2)
    layer = sl.DenseLayer(ELU.matrix, "elu", 2.0, scales=np.full(60, scale))
    result = sl.invert(layer, (scale * y).astype(np.float32), method=method)
    assert result.latent.dtype == result.signal.dtype == np.float32
    objective = np.square(ELU(result.latent) - y).sum(axis=1)
    assert_allclose(objective, sl.invert(ELU, y).objective, rtol=2e-6)
    assert_allclose(result.objective / scale**2, objective, rtol=1e-5)
    assert set(result.status) == {"converged"}


def test_accepts_negative_strides_and_bfloat16():
    layer, y = sl.DenseLayer(ELU.matrix[::-1], "elu", 2.0), ELU(X)
    assert_allclose(layer(torch.tensor(X)), y[:, ::-1])
    result = sl.invert(build_module(), y[:, ::-1], np.eye(60)[::-1], latent_dim=6, domain="sphere")
    assert_allclose(result.latent, X, atol=1e-8)
    assert_allclose(sl.invert(ELU, torch.tensor(y).bfloat16()).latent, X, atol=0.01)


def test_tf32_is_disabled_unless_user_sets_precision(monkeypatch):
    cudnn, precisions = torch.backends.cudnn, []

    def generator(x):
        precisions.append(cudnn.conv.fp32_precision)
        return ELU(x)

    sl.invert(generator, ELU(X[0]), latent_dim=6, domain="sphere")
    assert "tf32" not in precisions
    assert cudnn.conv.fp32_precision == "tf32"
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    sl.invert(generator, ELU(X[0]), latent_dim=6, domain="sphere")
    assert precisions[-1] == "tf32"


def test_duplicate_restarts_stop_early(add_noise, monkeypatch):
    layer = sl.DenseLayer.random(300, 5, "gelu", 3.0)
    y = add_noise(layer(X), 0.2)
    result = sl.invert(layer, y)
    monkeypatch.setattr(solver, "_BASIN_RADIUS", 0)
    exhaustive = sl.invert(layer, y)
    assert_allclose(result.objective, exhaustive.objective, rtol=3e-8)
    assert result.iterations.sum() < 0.8 * exhaustive.iterations.sum()
    assert set(result.status) == {"converged"}


def test_restarts_do_not_stop_early_for_nonsmooth_activation(add_noise, monkeypatch):
    layer = sl.DenseLayer.random(18, 5, "relu")
    y = add_noise(layer(X), 0.05)
    result = sl.invert(layer, y)
    monkeypatch.setattr(solver, "_BASIN_RADIUS", 0)
    assert_array_equal(result.iterations, sl.invert(layer, y).iterations)


def test_monotone_layer_tries_antipode_at_low_signal_level(add_noise):
    layer, y = sl.DenseLayer(ELU.matrix, "tanh"), 1e-3 * add_noise(ELU(X), 1)
    best = sl.invert(layer, y, restarts=8)
    assert_allclose(sl.invert(layer, y, start=-best.latent).objective, best.objective, rtol=1e-6)


@pytest.mark.parametrize("gain", [1e-7, 1e-4, 1e-2])
def test_float32_approximation_preserves_accuracy_for_small_inputs(gain, add_noise):
    layer = sl.DenseLayer.random(200, 5, "elu", gain)
    y = add_noise(layer(X), 0.1 * gain)
    unbatched = [sl.invert(layer, row, tolerance=1e-14).objective[0] for row in y[:10]]
    assert_allclose(sl.invert(layer, y).objective[:10], unbatched, rtol=3e-8)


def test_single_problem_and_empty_batch():
    assert_allclose(sl.invert(ELU, ELU(X[0])).latent, X[:1], atol=1e-9)
    assert sl.invert(ELU, np.empty((0, 60))).signal.shape == (0, 60)


def test_seed_determines_result_and_input_is_not_modified(add_noise):
    y = add_noise(ELU(X), 1)
    y.flags.writeable = False
    first, repeated, other = (sl.invert(ELU, y, start="random", seed=seed) for seed in (0, 0, 1))
    assert_array_equal(first.latent, repeated.latent)
    assert (first.latent != other.latent).any()


def test_working_memory_is_independent_of_problem_count():
    def measure_peak_memory(count):
        y = np.broadcast_to(ELU(X[0]).astype(np.float32), (count, 60))
        peaks = []

        def track(steps, _):
            tracemalloc.reset_peak()  # the results are allocated by now
            before = tracemalloc.get_traced_memory()[0]
            yield from steps
            peaks.append(tracemalloc.get_traced_memory()[1] - before)

        tracemalloc.start()
        sl.invert(ELU, y, track=track)
        tracemalloc.stop()
        return peaks[0]

    assert measure_peak_memory(40_000) < 1.1 * measure_peak_memory(4000)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((ELU, np.where(np.eye(2, 60), np.nan, 0)), {}, "2 non-finite values"),
        ((ELU, np.ones((2, 59))), {}, r"\(problems, 60\)"),
        ((ELU, np.ones((2, 60), complex)), {}, "real numbers"),
        ((ELU, np.ones((2, 5)), np.ones((5, 59))), {}, r"\(measurements, 60\)"),
        ((ELU.matrix, ELU(X)), {}, "DenseLayer"),
        ((ELU, ELU(X)), {"domain": "cube"}, "sphere, ball, free"),
        ((ELU, ELU(X)), {"method": "sgd"}, "cg, bfgs, lm"),
        ((ELU, ELU(X)), {"start": X[:3]}, "start has shape"),
        ((ELU, ELU(X)), {"start": 0 * X}, "no direction"),
        ((ELU, ELU(X)), {"restarts": -1}, "restarts"),
        ((ELU, ELU(X)), {"latent_dim": 5}, "6 inputs"),
        ((build_module(), ELU(X)), {"domain": "sphere"}, "latent_dim"),
        ((build_module(), ELU(X)), {"latent_dim": 7, "domain": "sphere"}, "check latent_dim"),
        ((torch.Tensor.detach, X), {"latent_dim": 6, "domain": "sphere"}, "differentiable"),
    ],
)
def test_invalid_input_raises(arguments, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.invert(*arguments, **options)


@parametrize_method
@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1, 1e18, 1e30])
def test_float32_phase_preserves_accuracy(method, scale, add_noise):
    matrix, x = random_points(1024, 31), random_points(12, 31, seed=1)
    layer = sl.DenseLayer(matrix, "softplus", 3.0, scales=np.full(1024, scale))
    y = scale * add_noise(layer(x) / scale, np.linspace(0, 0.5, 12)[:, None])
    result = sl.invert(layer, y, method=method)
    unbatched = [sl.invert(layer, row, tolerance=1e-14).objective[0] for row in y[1:]]
    assert_allclose(result.objective[1:], unbatched, rtol=3e-8)
    assert_allclose(result.latent[0], x[0], atol=1e-12)
    assert set(result.status) == {"converged"}


@pytest.mark.parametrize("method", ["cg", "bfgs", "lm"])
@pytest.mark.parametrize("as_module", [False, True])
def test_sigma_gives_ridge_regression_for_linear_generator(method, as_module):
    layer = sl.DenseLayer(ELU.matrix, "id")
    y = np.random.default_rng(0).normal(size=(7, 60))
    generator = (lambda x: layer(x)) if as_module else layer
    result = sl.invert(
        generator, y, sigma=2, latent_dim=6, domain="free", method=method, start=X[0]
    )
    ridge = np.linalg.solve(layer.matrix.T @ layer.matrix + 4 * np.eye(6), layer.matrix.T @ y.T).T
    np.testing.assert_allclose(result.latent, ridge, atol=1e-3)
    np.testing.assert_allclose(result.objective, np.square(result.signal - y).sum(axis=1))


@pytest.mark.parametrize("domain", ["sphere", "ball", "free"])
def test_bfgs_matches_levenberg_marquardt(domain):
    y = ELU(X) + 0.2 * np.random.default_rng(0).normal(size=ELU(X).shape)
    actual, expected = (sl.invert(ELU, y, domain=domain, method=name) for name in ("bfgs", "lm"))
    np.testing.assert_allclose(actual.objective, expected.objective, rtol=1e-6)
    assert set(actual.status) == {"converged"}


def test_screened_starts_improve_phase_retrieval_independently_of_batch():
    layer = sl.DenseLayer.random(100, n=9, activation="elu", gain=10**0.5)
    matrix = torch.from_numpy(np.random.default_rng(0).normal(size=(100, 60)))
    y = np.abs(layer(sl.sphere.random_points(60, 9, seed=1)) @ matrix.numpy())

    def solve_problems(y, candidates):
        options = {"start": "random", "restarts": 0, "antipode": False, "candidates": candidates}
        return sl.invert(layer, y, lambda x: (x @ matrix).abs(), **options)

    unscreened, screened = solve_problems(y, 1), solve_problems(y, 1024)
    assert (screened.objective < 1e-6).mean() > 2 * (unscreened.objective < 1e-6).mean()
    np.testing.assert_allclose(solve_problems(y[40:], 1024).latent, screened.latent[40:], atol=1e-3)
