"""Validate the arguments of `invert`, and build its forward model."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.arrays.validation import check_finite, convert_to_finite_reals, convert_to_reals
from sunlayer.errors import InputError, check_choice, check_integer, check_number
from sunlayer.inversion.forward_models.dense_model import DenseModel
from sunlayer.inversion.forward_models.model import ForwardModel
from sunlayer.inversion.solvers.domains import DOMAINS, Domain
from sunlayer.inversion.solvers.steps import STEP_RULES
from sunlayer.sphere import DenseLayer, FeatureMap, Stack

MAX_SIGMA = 1e150  # Limit: sigma**2 must be finite in float64.
_MAX_LATENT_DIM = 4096  # Limit: the preconditioner costs O(latent_dim**3).
_MAX_CANDIDATES = 2**16  # Limit: the predictions of all candidates are held in memory.


@dataclass(frozen=True)
class Options:
    """The solver options of `invert`."""

    # Tuned: accuracy against time, for a single layer in float64.
    domain: str = "sphere"
    method: str = "cg"
    restarts: int | None = None
    candidates: int = 1
    antipode: bool = True
    tolerance: float = 1e-8
    max_iterations: int = 500


# Tuned: a trained network has more local minima than a layer, runs in float32, and costs more
# per evaluation.
_PRIOR_OPTIONS = Options("free", "bfgs", 5, 256, False, 1e-7, 100)


def resolve_options(generator: object, **overrides: Any) -> Options:
    """Return the defaults for `generator`, updated with the overrides that are not None."""
    if overrides["domain"] is None and callable(generator) and not _is_builtin(generator):
        raise InputError(
            "domain is required when generator is a torch module or function; got domain=None. "
            'Pass "free" for unconstrained (such as standard normal) latents, "sphere" for unit '
            'vectors, or "ball" for vectors of norm at most 1.'
        )
    overrides = {name: value for name, value in overrides.items() if value is not None}
    options = replace(_PRIOR_OPTIONS if is_prior(generator) else Options(), **overrides)
    check_choice("domain", options.domain, DOMAINS)
    check_choice("method", options.method, STEP_RULES)
    check_number(options.tolerance, "tolerance", 0, 1)
    check_integer(options.max_iterations, "max_iterations", 0)
    check_integer(overrides.get("restarts", 0), "restarts", 0)
    check_integer(options.candidates, "candidates", 1, _MAX_CANDIDATES)
    return options


def resolve_generator(generator: Any) -> Any:
    """Return the decoder of a fitted model, and any other `generator` unchanged."""
    return generator.as_generator() if hasattr(generator, "as_generator") else generator


def is_prior(generator: object) -> bool:
    """Whether `generator` is a trained `Prior`."""
    return _is_instance_lazy(generator, "sunlayer.inversion.prior", "Prior")


def _is_builtin(generator: object) -> bool:
    """Whether `generator` is a sunlayer type, whose `latent_dim` and domain are known."""
    return isinstance(generator, DenseLayer | FeatureMap | Stack) or is_prior(generator)


def _is_instance_lazy(value: object, module_name: str, class_name: str) -> bool:
    """Call `isinstance` without importing the class's module, which would import torch."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


@contextmanager
def build_forward_model(
    generator: Any, operator: Any, latent_dim: int | None, domain: Domain, measurements: Any
) -> Iterator[ForwardModel]:
    """Yield the forward model. Torch is imported only if `generator` or `operator` needs it."""
    if not callable(generator):
        raise InputError(
            "generator must be a DenseLayer, a Stack, a fitted Denoiser or a torch module; got "
            f"{type(generator).__name__}. For a matrix, pass DenseLayer(matrix, activation)."
        )
    if isinstance(generator, FeatureMap | Stack):
        generator.check_buildable()
    if _is_builtin(generator):
        if latent_dim not in (None, generator.latent_dim):
            raise InputError(
                f"generator has {generator.latent_dim} inputs; got latent_dim={latent_dim}. "
                "Omit latent_dim."
            )
        latent_dim = generator.latent_dim
    latent_dim = check_integer(latent_dim, "latent_dim", 1, _MAX_LATENT_DIM)
    if operator is not None and not callable(operator):
        operator = convert_to_finite_reals(operator, "operator")
    if isinstance(generator, DenseLayer) and not callable(operator):
        yield DenseModel(generator, operator, domain)
        return

    from sunlayer.inversion.forward_models.torch_model import (
        TorchModel,
        get_template_tensor,
        use_evaluation_mode,
    )

    template = get_template_tensor(generator, operator, measurements=measurements)
    with use_evaluation_mode(generator, operator):
        operator = _unwrap_physics(operator, generator)
        yield TorchModel(generator, operator, latent_dim, domain, template)


def _unwrap_physics(operator: Any, generator: Any) -> Any:
    """Return the noiseless map `A` of a deepinv physics, which takes channels first."""
    if not _is_instance_lazy(operator, "deepinv.physics", "Physics"):
        return operator
    if is_prior(generator):
        return lambda signals: operator.A(generator.move_channels_first(signals))
    return operator.A


def ensure_batch_axis(measurements: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a view of `measurements` whose first axis indexes the problems."""
    if measurements.shape[1:] in (shape, (math.prod(shape),)) and measurements.ndim:
        return measurements
    if measurements.shape == shape:
        return measurements[None]
    raise InputError(
        f"measurements has shape {measurements.shape}, but generator and operator return {shape} "
        f"per problem; expected shape (problems, {', '.join(map(str, shape))})."
    )


def check_start(start: Any, shape: tuple[int, int], domain: str) -> str | NDArray[Any]:
    """Return `start` as a method name, or as an array of `shape` (problems, latent_dim)."""
    if isinstance(start, str):
        check_choice("start", start, ("linear", "random"))
        return start
    check_finite(start := convert_to_reals(start, "start"), "start")
    if start.shape not in (shape[1:], shape):
        raise InputError(f"start has shape {start.shape}; expected {shape} or {shape[1:]}.")
    if domain == "sphere" and not start.any(axis=-1).all():
        raise InputError('start has a row of zeros, which has no direction for domain="sphere".')
    return np.broadcast_to(start, shape)
