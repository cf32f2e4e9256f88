"""Learning curves of the skip autoencoder on a Gaussian mixture."""

import warnings
from dataclasses import is_dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.activations import Activation, get_activation
from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_choice, check_integer, check_number
from sunlayer.mixture import GaussianMixture
from sunlayer.replica.checks import MAX_FINITE, check_delta, check_positive
from sunlayer.replica.curve import ReplicaCurve, Status, compute_cosines
from sunlayer.replica.iteration.branches import BranchSearch, classify_branch
from sunlayer.replica.iteration.refinement import RefinedSolution, refine_solution
from sunlayer.replica.iteration.stability import compute_replicon
from sunlayer.replica.problem import Problem
from sunlayer.replica.risk import build_initial_weights
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps
from sunlayer.replica.spectrum import MixtureSpectrum

_MAX_WIDTH = 16  # Limit: the Jacobians of the equations have width**4 entries
_MAX_UNIT_CLUSTERS = 1024  # Limit: width * K, which sets the memory for each quadrature node
_MAX_OPERATOR_ELEMENTS = 2**25  # Limit: width**2 * d unless clusters are isotropic; 256 MiB
# Tuned: default tolerances trade time against accuracy. Sobol rules and explicit heads converge
# slowly, so they get the looser one.
_TOLERANCE, _LOOSE_TOLERANCE = 1e-3, 1e-2
_MAX_RANK_EXCESS = 0.01  # Tuned: above it, the slower equations with an explicit head are used
_MIN_JUMP_PROBABILITY = 1e-4  # Tuned: rarer jumps have a negligible effect on the results


def solve_replica(
    mixture: GaussianMixture,
    alpha: ArrayLike,
    delta: ArrayLike,
    regularization: ArrayLike = 0.1,
    *,
    width: int = 1,
    activation: str | Activation = "tanh",
    skip: str | float = "joint",
    tolerance: float | None = None,
    starts: int | None = None,
    seed: int = 0,
) -> ReplicaCurve:
    """Predict the result of `train_skip_autoencoder` on ``alpha * d`` samples of a mixture.

    This solves the replica-symmetric equations of Cui and Zdeborová (2023), which hold as d grows
    at fixed alpha. As in that paper, nothing is centred or scaled, errors are summed over
    coordinates, and each training sample has one noisy copy ``sqrt(1 - delta) x + sqrt(delta) xi``.

    Parameters
    ----------
    mixture : GaussianMixture
    alpha, delta, regularization : float or array
        Samples per dimension, the noise level in [0, 1], and lambda. Arrays are broadcast
        together, and each point is warm-started from the last, so sorted values are fastest.
    width : int
        Number of hidden units, from 1 to 16.
    activation : str or Activation
    skip : {"joint", "trace", "zero"} or float
        The skip connection is trained with the weights; has its limit for large d; is absent; or
        is fixed at this value.
    tolerance : float, optional
        The target accuracy of the gain, relative to ``max(1, |net|)``; for data whose variance
        is everywhere below 1, its largest variance replaces the 1. By default 1e-3, or 1e-2 for
        three or more units and for approximate solutions.
    starts : int, optional
        The number of initialisations; the lowest objective is kept. By default 1 to 8.
    seed : int
        Seed of the initialisations.

    Returns
    -------
    ReplicaCurve

    Warns
    -----
    RuntimeWarning
        If a point misses the tolerance. Its ``status`` gives the accuracy that it reached.

    Examples
    --------
    >>> mean = np.full(400, 0.05)
    >>> mixture = GaussianMixture([0.5, 0.5], [mean, -mean], [0.09, 0.09])
    >>> curve = solve_replica(mixture, alpha=[1, 8], delta=0.3, regularization=0.1)
    >>> curve.gain.round(2), curve.status.converged
    (array([-0.4 , -0.48]), array([ True,  True]))
    """
    width, activation = check_integer(width, "width", 1, _MAX_WIDTH), get_activation(activation)
    _check_mixture(mixture, width)
    if isinstance(skip, float):
        skip = check_number(skip, "skip", 0, MAX_FINITE)
    else:
        check_choice("skip", skip, ("joint", "trace", "zero"))
    grid = _broadcast_parameters(alpha=alpha, delta=delta, regularization=regularization)
    tolerance = None if tolerance is None else check_positive(tolerance, "tolerance")
    starts = None if starts is None else check_integer(starts, "starts", 1)
    seed = check_integer(seed, "seed", 0)

    spectrum = MixtureSpectrum.from_mixture(mixture)
    variances, components = spectrum.principal_components
    weights = build_initial_weights(variances, components, width, activation, starts, seed)
    explicit = width > 1 and spectrum.has_outliers(width)
    search = BranchSearch(spectrum.build_partition(width, explicit=explicit), weights)
    points = []
    for point_alpha, point_delta, penalty in grid.reshape(-1, 3).tolist():
        problem = Problem(mixture, point_alpha, point_delta, penalty, width, activation, skip)
        for _ in range(2):
            default = _LOOSE_TOLERANCE if width > 2 or search.partition.head else _TOLERANCE
            solution = search.find_best(problem, max(default, tolerance or 0))
            if search.partition.head or width == 1 or mixture.covariances.ndim == 1:
                break
            if solution and solution.step.resolvent.compute_rank_excess() < _MAX_RANK_EXCESS:
                break
            search = BranchSearch(spectrum.build_partition(width, explicit=True), weights)
        refined = solution and refine_solution(solution, tolerance or default)
        points.append(_build_point(problem, refined, tolerance or default))

    curve = _stack_points(points, grid.shape[:-1])
    if failure_count := sum(not point.status.converged for point in points):
        warnings.warn(
            f"{failure_count} of {len(points)} points missed the tolerance; the worst accuracy is "
            f"{np.max(curve.status.accuracy):.2g}. Inspect status, or increase tolerance.",
            RuntimeWarning,
            stacklevel=2,
        )
    return curve


def _check_mixture(mixture: object, width: int) -> None:
    if not isinstance(mixture, GaussianMixture):
        raise InputError(f"mixture must be a sunlayer.GaussianMixture; got {type(mixture)}.")
    if not mixture.power:
        raise InputError("mixture has no signal: all its means and covariances are zero.")
    if width > mixture.size:
        raise InputError(f"width must be far below the dimension d={mixture.size}; got {width}.")
    if (count := width * len(mixture.weights)) > _MAX_UNIT_CLUSTERS:
        raise InputError(
            f"width times the number of clusters is {count:,}, and the limit is "
            f"{_MAX_UNIT_CLUSTERS:,}. Merge some clusters."
        )
    if mixture.covariances.ndim > 1 and (count := width**2 * mixture.size) > _MAX_OPERATOR_ELEMENTS:
        raise InputError(
            f"width**2 * d is {count:,}, and the limit is {_MAX_OPERATOR_ELEMENTS:,}. "
            "Reduce width, or use isotropic covariances."
        )


def _broadcast_parameters(**parameters: ArrayLike) -> Floats:
    """Return validated triples (alpha, delta, regularization) along a new last axis."""
    arrays = [convert_to_finite_reals(value, name) for name, value in parameters.items()]
    try:
        grid = np.stack(np.broadcast_arrays(*arrays), axis=-1)
    except ValueError:
        grid = np.empty(0)
    if not grid.size:
        raise InputError(
            "alpha, delta and regularization must be non-empty and broadcast together; got shapes "
            f"{[array.shape for array in arrays]}."
        )
    for alpha, delta, regularization in grid.reshape(-1, 3).tolist():
        check_positive(alpha, "alpha")
        check_delta(delta)
        check_number(regularization, "regularization", 0, MAX_FINITE)
    return grid


def _build_point(problem: Problem, refined: RefinedSolution | None, rtol: float) -> ReplicaCurve:
    """Return the curve that consists of this one point."""
    mixture, rescaling, width = problem.mixture, problem.rescaling, problem.width
    # A gain below that of a perfect denoiser indicates a spurious solution.
    if refined is None or np.isinf(refined.accuracy) or refined.net < -mixture.power:
        matrices = np.full((len(mixture.weights) + 1, width, width), np.nan)
        overlaps = Overlaps(matrices, matrices, matrices[1:, 0])
        skip = net = loss = objective = np.nan
        status = Status(False, np.inf, False, np.nan, False, "none", False)
    else:
        solution, net, accuracy = refined
        step, branch, objective = solution.step, classify_branch(solution), solution.objective
        skip, loss = step.skip, step.averages.loss
        # An extrapolated state can give an inactive unit a negative norm; the next state cannot.
        overlaps = solution.equations.compute_overlaps(step.next_state)
        replicon = compute_replicon(problem, step)
        jumps = solution.jump_probability > _MIN_JUMP_PROBABILITY
        converged, stable = accuracy <= rtol * solution.scale, replicon < 1 and not jumps
        approximate = solution.equations.partition.approximate
        status = Status(converged, accuracy, stable, replicon, jumps, branch, approximate)
        if problem.activation.odd:  # a unit's sign is arbitrary
            signs = np.where(overlaps.m[0] < 0, -1, 1)
            flips = np.outer(signs, signs)
            overlaps = Overlaps(overlaps.q * flips, overlaps.V * flips, overlaps.m * signs)
        if branch == "trivial":
            overlaps = overlaps._replace(q=0 * overlaps.q, m=0 * overlaps.m)
            skip, net, loss = problem.baseline_skip, 0.0, 0.0
            objective = rescaling.excess(skip) / 2
    (q, V, m), excess = overlaps, rescaling.excess(skip)
    return ReplicaCurve(
        alpha=problem.alpha,
        delta=problem.delta,
        regularization=problem.regularization,
        gain=excess + net,
        mse=rescaling.mse + excess + net,
        training_mse=rescaling.mse + excess + 2 * loss,
        net=net,
        objective=objective,
        skip=skip,
        weight_norm=q[0].trace(),
        cosine=compute_cosines(q[0], m, mixture),
        q=q[0],
        V=V[0],
        q_k=q[1:],
        V_k=V[1:],
        m_k=m,
        status=status,
    )


def _stack_points(points: list[Any], shape: tuple[int, ...]) -> Any:
    """Stack dataclasses field by field into leading axes of ``shape``; 0-d arrays give scalars."""
    if is_dataclass(points[0]):
        columns = zip(*(vars(point).values() for point in points), strict=True)
        result_type: Any = type(points[0])
        return result_type(*(_stack_points(list(column), shape) for column in columns))
    stacked = np.reshape(points, shape + np.shape(points[0]))
    return stacked if stacked.ndim else stacked.item()
