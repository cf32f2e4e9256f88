"""`invert` against baseline solvers."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import sunlayer as sl
from benchmarks.sphere.peers import tune_gradient_descent, tune_pymanopt
from benchmarks.sphere.problems import Case, Problems, Solve
from benchmarks.sphere.timing import measure_best_times

METHOD = """
## Inversion

Times are per problem. The rows of the matrix are random unit vectors, and sigma is 0.2 unless
stated. `invert` has its default options unless stated, and its time includes its checks, its start,
the antipode and the output signal. Each time is the least of six medians, taken in turn with the
other solvers: three on one thread and three on all.

Each peer stops as early as it can while 95% of 40 problems end within a relative 1e-6 of a local
minimum. pymanopt gets analytic derivatives and the faster of conjugate gradient and trust regions,
and solves one problem at a time. Adam and SGD run on the whole batch in float32 with tangent
gradients, at the best of 57 and 52 settings of rate and momentum. Tuning is not timed, nor is the
pseudo-inverse behind a peer's linear start. Peers descend once. For GELU, which is not monotone,
`invert` also makes three restarts.

The ratio is a time divided by that of `invert`: below 1, `invert` loses. "As low" is the share of
problems on which the objective of `invert` is the same, to 2e-8, or lower."""


def iterate_solvers(case: Case, problems: Problems) -> Iterator[tuple[str, str, Solve]]:
    """Yield each solver's name and setting. The first is the reference for the ratios."""
    linear = torch.nn.Linear(case.latent_dim, case.outputs, bias=False)
    linear.weight.data = torch.tensor(problems.weights).float()
    activation = getattr(torch.nn.functional, case.activation)

    def invert_dense(y: np.ndarray, **options: str) -> np.ndarray:
        layer = sl.DenseLayer(problems.matrix, case.activation, case.gain)
        return sl.invert(layer, y, **options).latent

    def invert_torch_module(y: np.ndarray) -> np.ndarray:
        options = {"latent_dim": case.latent_dim, "domain": "sphere", "restarts": 0}
        return sl.invert(lambda x: activation(linear(x)), y.astype(np.float32), **options).latent

    yield "**`invert`**", "defaults", invert_dense
    yield "`invert`", '`method="lm"`', partial(invert_dense, method="lm")
    yield "`invert`, torch module", "float32, `restarts=0`", invert_torch_module
    for name, kind in product(("pymanopt", "Adam", "SGD"), ("random", "linear")):
        tune = tune_pymanopt if name == "pymanopt" else partial(tune_gradient_descent, name=name)
        for setting, solve in tune(problems, kind=kind):
            yield f"{name}, {kind} start", setting, solve


def benchmark_inversion(case: Case) -> Iterator[str]:
    problems = Problems(case)

    def run(name: str, solve: Solve) -> np.ndarray:
        if name.startswith("pymanopt"):
            return solve(problems.y[:40])
        return np.concatenate(
            [solve(y) for y in np.split(problems.y, 40 // min(case.problems, 40))]
        )

    with threadpool_limits(1):
        names, settings, solvers = zip(*iterate_solvers(case, problems), strict=True)
    jobs = [partial(run, *entry) for entry in zip(names, solvers, strict=True)]
    objectives = [problems.compute_objective(job()) for job in jobs]
    costs = measure_best_times(jobs) / [len(objective) for objective in objectives]

    yield f"\n### {case}\n"
    yield "| solver | setting | microseconds | ratio | as low |"
    yield "|---|---|--:|--:|--:|"
    for row, (name, setting, cost) in enumerate(zip(names, settings, costs, strict=True)):
        slower = name.startswith("pymanopt") and cost > costs[np.equal(names, name)].min()
        if not slower:
            lower = np.mean(objectives[0][: len(objectives[row])] <= objectives[row] * (1 + 2e-8))
            ratios = f"{cost / costs[0]:.2f} | {lower:.0%}"
            yield f"| {name} | {setting} | {cost * 1e6:,.1f} | {ratios} |"
    for name, kind in product(("pymanopt", "Adam", "SGD"), ("random", "linear")):
        if f"{name}, {kind} start" not in names:
            yield f"| {name}, {kind} start | no setting solved them | | | |"
