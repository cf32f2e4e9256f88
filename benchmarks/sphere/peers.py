"""pymanopt, Adam and SGD, each tuned to the problems."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, product

import numpy as np
import pymanopt
import torch

from benchmarks.sphere.problems import Problems, Solve

MAX_STEPS = 1500  # Limit: steps before a setting counts as failed


def solve_with_pymanopt(
    problems: Problems, optimiser: type, kind: str, tolerance: float, y: np.ndarray
) -> np.ndarray:
    """Solve each problem with pymanopt. Cost and derivatives are analytic, and share their work."""
    weights, activation = problems.weights, problems.layer.activation
    sphere, cache = pymanopt.manifolds.Sphere(weights.shape[1]), {}

    def compute_residual(x: np.ndarray) -> np.ndarray:
        if cache.get("x") is not x:
            inputs = weights @ x
            cache.clear()
            cache.update(x=x, inputs=inputs, residual=activation(inputs) - target)
        return cache["residual"]

    def compute_cost(x: np.ndarray) -> float:
        return compute_residual(x) @ compute_residual(x)

    def compute_gradient(x: np.ndarray) -> np.ndarray:
        r = compute_residual(x)
        if "gradient" not in cache:
            cache["slope"] = activation.derivative(cache["inputs"])
            cache["gradient"] = 2 * (r * cache["slope"]) @ weights
        return cache["gradient"]

    def apply_hessian(x: np.ndarray, p: np.ndarray) -> np.ndarray:
        compute_gradient(x)
        if "curvature" not in cache:
            second = activation.second_derivative(cache["inputs"])
            cache["curvature"] = 2 * (cache["slope"] ** 2 + cache["residual"] * second)
        return (cache["curvature"] * (weights @ p)) @ weights

    wrap = pymanopt.function.numpy(sphere)
    problem = pymanopt.Problem(
        sphere,
        wrap(compute_cost),
        euclidean_gradient=wrap(compute_gradient),
        euclidean_hessian=wrap(apply_hessian),
    )
    solver, latents = optimiser(min_gradient_norm=tolerance, verbosity=0), []
    for target, x in zip(y, problems.build_starts(kind, y), strict=True):  # noqa: B007
        latents.append(solver.run(problem, initial_point=x).point)
    return np.array(latents)


def tune_pymanopt(problems: Problems, kind: str) -> Iterator[tuple[str, Solve]]:
    """Yield pymanopt's two best solvers, each with the loosest tolerance that succeeds."""
    for optimiser in (pymanopt.optimizers.ConjugateGradient, pymanopt.optimizers.TrustRegions):
        for tolerance in np.geomspace(1, 1e-7, 22):
            solve = partial(solve_with_pymanopt, problems, optimiser, kind, tolerance)
            if problems.is_solved(solve(problems.y[:40])):
                yield optimiser.__name__, solve
                break


def iterate_gradient_descent(
    problems: Problems, optimizer_factory: Callable, kind: str, y: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the latents after each step of a torch optimiser on the whole batch, in float32."""
    weights, target = torch.tensor(problems.weights).float(), torch.tensor(y).float()
    x = torch.tensor(problems.build_starts(kind, y)).float().requires_grad_()
    activation = getattr(torch.nn.functional, problems.layer.activation.name)
    optimiser = optimizer_factory([x])
    while True:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(activation(x @ weights.T), target, reduction="sum").backward()
        with torch.no_grad():
            x.grad -= (x.grad * x).sum(dim=1, keepdim=True) * x
            optimiser.step()
            x /= x.norm(dim=1, keepdim=True)
        yield x.detach().numpy()


def tune_gradient_descent(problems: Problems, name: str, kind: str) -> Iterator[tuple[str, Solve]]:
    """Yield the setting on a grid that solves the problems in the fewest steps, if any does."""
    if name == "Adam":
        grid = product(np.geomspace(1e-3, 0.512, 19), (0.3, 0.6, 0.9))
        factories = [partial(torch.optim.Adam, lr=r, betas=(b, 0.999), fused=True) for r, b in grid]
    else:
        rates = np.geomspace(0.25, 16, 13) / np.linalg.norm(problems.weights, 2) ** 2
        grid = product(rates, (0, 0.3, 0.6, 0.9))
        factories = [partial(torch.optim.SGD, lr=r, momentum=b) for r, b in grid]
    runs = [iterate_gradient_descent(problems, f, kind, problems.y[:40]) for f in factories]
    next_check = 1.0
    for steps in range(1, MAX_STEPS):
        latents = [next(run) for run in runs]
        if steps < next_check:
            continue
        next_check = 1.1 * steps
        ranking = np.argsort([np.median(problems.compute_objective(x)) for x in latents])
        for index in (index for index in ranking[:6] if problems.is_solved(latents[index])):

            def solve(
                y: np.ndarray, optimizer_factory: Callable = factories[index], last: int = steps
            ) -> np.ndarray:
                run = zip(count(1), iterate_gradient_descent(problems, optimizer_factory, kind, y))
                return next(x for step, x in run if step == last)

            yield f"{steps} steps", solve
            return
