"""`invert`, and its layer-by-layer variant for a `Stack`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import ArrayLike, NDArray

from sunlayer.arrays.validation import check_finite, convert_to_finite_reals, convert_to_reals
from sunlayer.errors import check_integer, check_number
from sunlayer.inversion import arguments
from sunlayer.inversion.forward_models.model import PenalizedModel
from sunlayer.inversion.solvers.domains import DOMAINS
from sunlayer.inversion.solvers.multistart import ProblemBlock, StartSampler
from sunlayer.inversion.solvers.solver import STATUSES, Solutions, Solver
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.sphere.checks import check_size
from sunlayer.sphere.stack import Stack, check_stack

# Tuned: the probability of finding the global minimum against time. A smooth prior can afford
# more restarts, because most of them stop early as duplicates.
_DEFAULT_RESTARTS, _SMOOTH_PRIOR_RESTARTS = 3, 8


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """One row per problem. The first three fields are tensors if the measurements were.

    Attributes
    ----------
    latent : (problems, latent_dim)
    signal : (problems, ...)
        The generator's output for ``latent``, before any operator.
    objective : (problems,)
        The sum of squared residuals.
    status : (problems,) of str
        ``"converged"``: a stationary point, which need not be the global minimum.
        ``"stalled"``: no step decreases the objective, as at a non-differentiable point of ReLU.
        ``"iteration limit"``: ``max_iterations`` was reached.
        ``"not finite"``: the objective or its gradient was NaN or infinite at every start.
    iterations : (problems,) of int
        Summed over all starts.
    """

    latent: Any
    signal: Any = field(repr=False)
    objective: Any
    status: NDArray[Any]
    iterations: NDArray[Any]


def invert(
    generator: Any,
    measurements: Any,
    operator: Callable[[Any], Any] | ArrayLike | None = None,
    *,
    sigma: float = 0.0,
    latent_dim: int | None = None,
    domain: str | None = None,
    method: str | None = None,
    start: str | ArrayLike | None = None,
    restarts: int | None = None,
    candidates: int | None = None,
    antipode: bool | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    seed: int = 0,
    track: ProgressCallback = ignore_progress,
) -> Inversion:
    """Minimize ``|operator(generator(x)) - y|^2`` over x, for each row y of the measurements.

    Problems are solved in blocks, so working memory does not grow with their number.

    Parameters
    ----------
    generator : fitted Denoiser, DenseLayer, Stack, torch module or differentiable function
        Maps latents of shape (rows, latent_dim) to signals, row by row. A module runs in
        evaluation mode, with the dtype and device of its weights, and is left unchanged.
        A Denoiser must have a decoder, and has defaults of its own, given below in brackets.
    measurements : array or tensor of shape (problems, ...)
        A single problem may omit the first axis; its result is still one row. Latents and signals
        are float32 if the measurements or a module's weights are, and float64 otherwise.
    operator : one of `.operators`, matrix, function or deepinv physics, optional
        The same for every problem. A matrix acts on the flattened signal, and a differentiable
        function on a batch of tensors, row by row.
    sigma : float
        The standard deviation of the measurement noise. Above 0 it gives the MAP estimate under a
        normal prior with the variance of the random starts: for ``domain="free"`` the penalty is
        ``sigma^2 |x|^2``. The result's `objective` excludes it. [The model's reconstruction error
        is added to the noise.]
    latent_dim : int
        Required for a module or a function. At most 4,096.
    domain : {"sphere", "ball", "free"}
        The constraint on x: unit norm, norm at most 1, or none. Required for a module or a
        function. The default is ``"sphere"`` for a `DenseLayer` or `Stack` [``"free"``]. Random
        starts are uniform in the first two, and standard normal in the last.
    method : {"cg", "bfgs", "lm"}
        Conjugate gradient, the default; [BFGS], which suits deep generators with few latents; or
        Levenberg-Marquardt, which evaluates the generator ``latent_dim`` times in each step.
    start : {"linear", "random"} or array of shape (problems, latent_dim) or (latent_dim,)
        ``"linear"``, the default, inverts an affine fit to the generator. An array, such as an
        encoder's output, is projected on the domain. [With no operator, the model's encoder.]
    restarts : int, optional
        Additional descents from random points, for each problem that is not fitted exactly. By
        default 3; but 0 for a given start, and for a `DenseLayer` with no operator, an activation
        that increases on both sides of 0, and at least twice as many outputs as inputs. [8 with no
        operator and a continuously differentiable activation, and otherwise 5.]
    candidates : int
        Each random start has the lowest objective among this many random points: 1 [256].
    antipode : bool
        Whether to descend from -x too, where its objective is below 1.1 times that of x: yes [no].
        For an ill-conditioned generator on the sphere, x is also reflected along the eigenvector
        of the smallest eigenvalue of J^T J.
    tolerance : float
        Stop when the predicted remaining decrease is below this fraction of the objective:
        1e-8 [1e-7].
    max_iterations : int
        For each descent: 500 [100].
    seed : int
        Seeds the random starts.
    track : callable, optional
        Progress callback, which wraps the range of blocks.

    Returns
    -------
    Inversion
        One row for each problem.

    Examples
    --------
    >>> from sunlayer import DenseLayer
    >>> layer = DenseLayer.random(100, n=9, activation="elu")
    >>> result = invert(layer, layer(np.eye(10)))
    >>> np.allclose(result.latent, np.eye(10)), str(result.status[0])
    (True, 'converged')
    """
    generator = arguments.resolve_generator(generator)
    options = arguments.resolve_options(
        generator,
        domain=domain,
        method=method,
        restarts=restarts,
        candidates=candidates,
        antipode=antipode,
        tolerance=tolerance,
        max_iterations=max_iterations,
    )
    sigma = check_number(sigma, "sigma", 0, arguments.MAX_SIGMA)
    rng = np.random.default_rng(check_integer(seed, "seed", 0))
    check_finite(data := convert_to_reals(measurements, "measurements"), "measurements")

    space, method, is_prior = DOMAINS[options.domain], options.method, arguments.is_prior(generator)
    context = arguments.build_forward_model(generator, operator, latent_dim, space, measurements)
    # A step may overflow or compute 0 / 0. The solver rejects it, or reports it in `status`.
    with context as model, np.errstate(all="ignore"):
        data, d = arguments.ensure_batch_axis(data, model.measurement_shape), model.latent_dim
        use_encoder = is_prior and start is None and operator is None
        start = "linear" if start is None else start
        starts = arguments.check_start(start, (len(data), d), options.domain)
        size = max(math.prod(model.signal_shape), math.prod(model.measurement_shape), d)
        problem_elements = {"lm": size * d, "bfgs": max(size, d * d // 4)}.get(method, size)
        check_size(problem_elements, "One problem", 'Use method="cg", or a smaller generator.')
        if is_prior:
            sigma = math.hypot(sigma, generator.estimate_measurement_error(model.operator))
        if sigma:
            model = PenalizedModel(model, (sigma / space.compute_std(d)) ** 2)
        stopping = options.tolerance, options.max_iterations
        solver = Solver(model, model.linearize(), space, method, *stopping)
        sampler = StartSampler(solver, options.candidates, rng)
        if restarts is None and is_prior and model.is_smooth:
            restarts = _SMOOTH_PRIOR_RESTARTS
        elif (restarts := options.restarts) is None:
            restarts = 0 if model.is_unimodal or not isinstance(starts, str) else _DEFAULT_RESTARTS

        best = Solutions.allocate(len(data), d)
        dtype = np.float32 if data.dtype == np.float32 else model.dtype
        signal = np.empty((len(data), *model.signal_shape), dtype)
        block_size = max(1, model.block_elements // problem_elements)
        for first in track(range(0, len(data), block_size), "Inverting"):
            rows = slice(first, first + block_size)
            y = data[rows].reshape(len(data[rows]), -1).astype(float, copy=False)
            x = starts if isinstance(starts, str) else starts[rows]
            if use_encoder:
                x = convert_to_reals(generator.encode(model.convert_array(y)), "x")
            best[rows] = ProblemBlock(solver, sampler, y).solve(x, restarts, options.antipode)
            result = model.compute_result(best.latent[rows], model.convert_array(y))
            signal[rows], best.objective[rows] = result

    outputs: list[Any] = [best.latent.astype(dtype, copy=False), signal, best.objective]
    if is_torch_array(measurements):
        import torch

        outputs = [torch.as_tensor(output, device=measurements.device) for output in outputs]
    fields = dict(zip(("latent", "signal", "objective"), outputs, strict=True))
    return Inversion(**fields, status=np.array(STATUSES)[best.status], iterations=best.iterations)


def denoise_by_layers(
    stack: Stack, measurements: Any, *, refine: bool = True, seed: int = 0
) -> Inversion:
    """Invert the layers of a stack one at a time, from the output to the input.

    Each layer is initialized from the degree-1 block of its features, which is exact without
    noise. With global minimizers in each of L layers, the error is at most
    ``2**L * |noise| / sqrt(stack.product_bound())``.

    Parameters
    ----------
    stack : Stack
    measurements : array of shape (problems, outputs)
    refine : bool
        Whether to finish with a descent on the whole stack. If not, `status` is that of the
        first layer's problem.

    Returns
    -------
    Inversion
        NumPy arrays. `signal` and `objective` are those of the whole stack.
    """
    check_stack(stack).check_buildable()
    y = convert_to_finite_reals(measurements, "measurements")
    x = y = arguments.ensure_batch_axis(y, (stack.layers[-1].output_dim,))
    iterations: Any = 0
    for layer in reversed(stack.layers):
        start = layer.linear_inverse(x)
        is_valid = start is not None and start.any(axis=1).all()
        result = invert(layer, x, start=start if is_valid else "random", seed=seed)
        x, iterations = result.latent, iterations + result.iterations
    if refine:
        joint = invert(stack, y, start=x, seed=seed)
        return replace(joint, iterations=iterations + joint.iterations)
    joint = invert(stack, y, start=x, antipode=False, max_iterations=0)
    return replace(joint, status=result.status, iterations=iterations)
