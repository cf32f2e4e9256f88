"""Multi-start search for the fixed point of lowest objective, with continuation along a curve."""

import numpy as np

from sunlayer.replica.iteration.fixed_point import Anderson, Solution, find_fixed_point
from sunlayer.replica.noise import corrupt
from sunlayer.replica.problem import Problem, State
from sunlayer.replica.risk import EmpiricalRisk
from sunlayer.replica.saddle_point.equations import MIN_SQUARED_NORM, Equations
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps, compute_matrix_sqrt
from sunlayer.replica.spectrum import MixtureSpectrum, SpectrumPartition

# Tuned: the thresholds that classify solutions lie well above the iteration's numerical error.
_MIN_INFORMED_RATIO = 1e-3  # projected power of the means over that of the covariances
_MAX_TRIVIAL_NORM = 1e3 * MIN_SQUARED_NORM
_OBJECTIVE_RTOL = 1e-4  # solutions with closer objectives are duplicates
_MAX_RELATIVE_ERROR = 0.1  # of the gain, above which an iteration has diverged
# Tuned: the Anderson mixing of a retry; slower, but stable where large means cause overshoot.
_RETRY_MIXING = 0.15
_SMALL_START_NORM = 100 * MIN_SQUARED_NORM  # Tuned: a start next to w = 0, but above the floor
_INITIAL_JITTER = 0.1  # Tuned: isotropic part of the initial overlaps, which makes them full rank
# Tuned: a warm start only has to reach the right basin, so these favour speed over accuracy.
_PAIR_COUNT = 1500
_EXTRA_COMPONENTS = 4  # in addition to one for each unit
_WARM_START_STEPS, _WARM_START_FTOL = 150, 1e-8
_MIN_WARM_START_NORM = 1e-3  # smaller squared norms do not determine a direction


class BranchSearch:
    """Solves a sequence of problems by continuation from the solutions of the previous one.

    It also solves from ``starts``, unless each has a distinct previous solution. Uninformed and
    trivial solutions are not continued, since w = 0 and m = 0 remain fixed points even where they
    are unstable. For width > 1 there are too many branches, so only the best is continued.
    """

    def __init__(self, partition: SpectrumPartition, starts: list[Floats]) -> None:
        self.partition, self._starts = partition, starts
        self._previous: list[Solution] = []

    def find_best(self, problem: Problem, tolerance: float) -> Solution | None:
        """Return the best solution on the coarsest rule, or None if every start fails."""
        equations = Equations(problem, self.partition)

        def solve(start: Floats, norm: float = 1, mixer: Anderson | None = None) -> list[Solution]:
            state = self._build_state(problem, start, norm)
            solution = find_fixed_point(equations, state, tolerance, mixer)
            return [solution] if solution else []

        solutions = []
        for previous in self._previous:
            warm = find_fixed_point(equations, previous.step.state, tolerance, previous.accelerator)
            if warm and warm.error <= tolerance * warm.scale:
                solutions.append(warm)
        starts = self._starts if len(solutions) < len(self._starts) else []
        if problem.width > 1:
            starts = compute_warm_starts(problem, self.partition.spectrum, self._starts)
        for start in starts:
            solutions += solve(start)
        if all(map(_has_diverged, solutions)) and not self.partition.head:
            solutions += solve(self._starts[0], mixer=Anderson(_RETRY_MIXING))

        baseline = problem.rescaling.excess(problem.baseline_skip) / 2  # the objective at w = 0
        if all(_exceeds_objective(s, baseline) or _has_diverged(s) for s in solutions):
            solutions += solve(self._starts[0], _SMALL_START_NORM)
        solutions.sort(key=lambda solution: (_has_diverged(solution), solution.objective))

        self._previous = []
        for solution in filter(_can_continue, solutions[: 1 if problem.width > 1 else None]):
            if not self._previous or _exceeds_objective(solution, self._previous[-1].objective):
                self._previous.append(solution)
        return solutions[0] if solutions else None

    def _build_state(self, problem: Problem, weights: Floats, norm: float) -> State:
        spectrum, identity = self.partition.spectrum, np.eye(problem.width)
        head_size = self.partition.head.means.shape[2] if self.partition.head else 0
        weights = weights * norm**0.5
        head = weights[:, :head_size]
        bulk = weights * (np.arange(weights.shape[1]) >= head_size)
        m, q = spectrum.project(bulk)
        covariances = np.append(1, problem.mixture.variances.mean(1))[:, None, None] * identity
        q = np.concatenate([(bulk @ bulk.T)[None], q]) + _INITIAL_JITTER * norm * covariances
        curvature = 2 * max(problem.alpha, 1) * max(spectrum.max_variance, 1)
        V = covariances / (curvature + problem.regularization)
        return State(Overlaps(q, V, m), head, 0.0)


def classify_branch(solution: Solution) -> str:
    """Return the value of `Status.branch` for a solution."""
    q, _, m = solution.step.overlaps
    if q[0].trace() < _MAX_TRIVIAL_NORM:
        return "trivial"
    probabilities = solution.equations.problem.mixture.weights
    mean_power, variance = probabilities @ np.square(m).sum(1), probabilities @ q[1:].trace(0, 1, 2)
    return "informed" if mean_power > _MIN_INFORMED_RATIO * variance else "uninformed"


def _has_diverged(solution: Solution) -> bool:
    return solution.error > _MAX_RELATIVE_ERROR * solution.scale


def _exceeds_objective(solution: Solution, objective: float) -> bool:
    return solution.objective > objective + _OBJECTIVE_RTOL * solution.scale


def _can_continue(solution: Solution) -> bool:
    has_means = solution.equations.problem.mixture.means.any()
    branches = ("informed",) if has_means else ("informed", "uninformed")
    return not _has_diverged(solution) and classify_branch(solution) in branches


def compute_warm_starts(
    problem: Problem, spectrum: MixtureSpectrum, starts: list[Floats]
) -> list[Floats]:
    """Return the better half of ``starts`` after empirical risk minimisation, lowest risk first.

    The risk is that of synthetic samples in the leading principal subspace. From a random rotation
    of several units, the replica iteration often converges to a saddle point; L-BFGS does not.
    """
    variances, components = spectrum.principal_components
    components = components[: problem.width + _EXTRA_COMPONENTS]
    clean, noisy = _draw_antithetic_samples(problem, *spectrum.project(components))
    target = clean - problem.baseline_skip * noisy
    penalty = problem.regularization / problem.alpha * len(clean) / len(components)
    risk = EmpiricalRisk(target, noisy, penalty, problem.activation, joint=False)
    options = variances[0], _WARM_START_FTOL, _WARM_START_STEPS
    results = [risk.minimize(start @ components.T, *options) for start in starts]
    best = sorted(results, key=lambda result: result.risk)[: (len(starts) + 1) // 2]
    matrices = [matrix for _, matrix, _ in best if np.square(matrix).sum() > _MIN_WARM_START_NORM]
    return [matrix @ components for matrix in matrices] or starts[: len(best)]


def _draw_antithetic_samples(
    problem: Problem, means: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """Return clean and noisy samples, in antithetic pairs about the cluster means."""
    counts = np.round(_PAIR_COUNT * problem.mixture.weights).astype(int)
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(counts)), counts)
    centres = means[labels]
    normals = rng.standard_normal((*centres.shape, 1))
    offsets = (compute_matrix_sqrt(covariances)[labels] @ normals)[..., 0]
    noise, scaled = corrupt(offsets, problem.delta, rng), (1 - problem.delta) ** 0.5 * centres
    clean = np.vstack([centres + offsets, centres - offsets])
    return clean, np.vstack([scaled + noise, scaled - noise])
