"""Describe a model, and measure its stability on data."""

from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sunlayer.arrays.validation import check_finite, convert_to_reals
from sunlayer.assessment.error import estimate_error, get_expected_error
from sunlayer.assessment.oracle_gap import RoomLeft, compute_oracle_gap
from sunlayer.assessment.stability import (
    JacobianSpectrum,
    Stability,
    compute_singular_values,
    measure_decoder_stability,
    measure_gain,
)
from sunlayer.denoisers.generative import Generative, find_generative
from sunlayer.errors import InputError, check_integer, check_number
from sunlayer.inversion.forward_models.torch_model import (
    compute_checked_output,
    get_template_tensor,
    use_evaluation_mode,
)
from sunlayer.model.fitted import FittedModel
from sunlayer.model.model import Model
from sunlayer.model.settings import Settings
from sunlayer.noise.measurement import compute_rms_sigma, measure_noise
from sunlayer.plain import to_json_compatible
from sunlayer.samples.subsampling import sample_crops, subsample_evenly
from sunlayer.sphere.checks import MAX_ELEMENTS
from sunlayer.training.stage import apply_in_blocks
from sunlayer.training.tree import find_nodes
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import load_inputs

if TYPE_CHECKING:
    from sunlayer.workflow.estimator import Denoiser

# Tuned: the elements of all measured samples, and of crops. Each step of the search denoises them.
_MAX_MEASURED_ELEMENTS, _MAX_CROP_ELEMENTS = 2**22, 2**14
_MAX_JACOBIAN_RANK = 4096  # Limit: the time of an SVD grows with its cube.


@dataclass(frozen=True, kw_only=True)
class InspectResult:
    """What a model is, and how stable it was measured to be.

    Attributes
    ----------
    method, recipe : str
        The method's name and its parts; for a module, "module" and its class.
    stored_values : int
        How many numbers the model holds.
    reading, sigma, noise_model, fitted_on, effort, protects
        The samples and the noise that it takes, and how it was fitted. None for a module.
    activation, latent_dim
        Of the decoder, if there is one.
    estimated_mse, estimated_mse_interval
        The error on held-out examples, or on the noisy data of its fit, with its 90% interval.
        A model that holds neither has it estimated on the data.
    room_left : RoomLeft or None
        The gap to the oracle of the mixture that was fitted with it.
    decoder : Stability or None
        From a code to the output in the data's units, or that of a module.
    denoiser : Stability or None
        From the noisy input to the output, without the restoration of outliers. Needs data.
    notes : tuple of str
    """

    method: str
    recipe: str
    stored_values: int
    reading: str | None = None
    sigma: float | None = None
    noise_model: str | None = None
    fitted_on: str | None = None
    effort: str | None = None
    protects: bool | None = None
    activation: str | None = None
    latent_dim: int | None = None
    estimated_mse: float | None = None
    estimated_mse_interval: tuple[float, float] | None = None
    room_left: RoomLeft | None = None
    decoder: Stability | None = None
    denoiser: Stability | None = None
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return every field but the table of singular values, in types that JSON can hold."""
        return to_json_compatible(self)


def inspect(
    model: "Denoiser | torch.nn.Module | str | PathLike[str]",
    data: ArrayLike | None = None,
    *,
    radius: float | None = None,
    points: int = 100,
    axes: str | None = None,
) -> InspectResult:
    """Describe a model, and measure how much it amplifies a small change.

    The figures are measured at a sample of points. They prove nothing about other points.

    Parameters
    ----------
    model : fitted Denoiser, path of a model file, or torch module
    data : array_like, optional
        Samples such as the model is to denoise. Without them, a decoder is measured at random
        codes. For a module, a batch of its inputs, which it must treat row by row.
    radius : float, optional
        The Euclidean length of the steps: in the code if there is a decoder, and else in the
        input. By default 5% of the length of a code or a module's input, or else sigma.
    points : int
        The maximum number of samples to measure at.
    axes : str, optional
        As for `denoise`.

    Examples
    --------
    >>> layer = torch.nn.Linear(2, 2, bias=False)
    >>> layer.weight.data = torch.tensor([[3.0, 0.0], [0.0, 0.5]])
    >>> stability = inspect(layer, np.ones((5, 2))).decoder
    >>> stability.spectrum.ratio, round(stability.gain.lipschitz, 3)
    (6.0, 3.0)
    """
    if isinstance(model, torch.nn.Module):
        return _inspect_module(model, data, *_check_options(radius, points))
    if isinstance(model, str | PathLike):
        fitted = FittedModel.load(model)
    else:
        fitted = FittedModel.from_estimator(model)
    source = None if data is None else Input.from_argument(data, "The input")
    collection = load_inputs(Settings(axes=axes), source, model=fitted).data if source else None
    return inspect_model(fitted, collection, radius, points)


def inspect_model(
    fitted: FittedModel, data: Collection | None, radius: float | None, points: int
) -> InspectResult:
    """Implement `inspect` for a denoiser, and data of a shape that it accepts."""
    radius, points = _check_options(radius, points)
    model, error = fitted.model, get_expected_error(fitted)
    stage, scale = find_generative(model.stage), model.scaling.scale
    points = min(points, max(1, _MAX_MEASURED_ELEMENTS // prod(model.schema.shape)))
    inputs = decoder = end_to_end = None
    if data is not None:
        samples, noise = data.samples, measure_noise(data.samples, model.noise)
        data.check_scale_of_model(compute_rms_sigma(samples, model.noise, noise.sigma), model)
        if not model.domain.is_aligned:
            samples = sample_crops(samples, _MAX_CROP_ELEMENTS)
        if error is None and model.matches_sigma(noise.sigma):
            subsample = subsample_evenly(samples, _MAX_MEASURED_ELEMENTS)
            adapted = model.with_sigma(noise.sigma)
            error = estimate_error(adapted, subsample, adapted.apply(subsample), noise)
        indices = np.random.default_rng(0).permutation(len(samples))[:points]
        observation = model.prepare(samples[indices])
        inputs, unprotected = observation.values, replace(model, outlier_detector=None)
        step = model.sigma if radius is None or stage else radius
        gain = measure_gain(
            lambda x: apply_in_blocks(unprotected, observation.with_values(x)),
            inputs,
            step / scale,
            differentiable=False,
        )
        end_to_end = Stability(
            variable="the noisy input" if model.noise.is_white else "the whitened input",
            points=len(inputs),
            spectrum=None,
            gain=replace(gain, radius=step),
        )
    note = "Give data to measure the gain from input to output."
    if stage:
        decoder = measure_decoder_stability(
            stage, _choose_codes(stage, model, inputs, points), scale, radius
        )
        note = "The codes are random. Give data to measure at its codes, and from input to output."
    return InspectResult(
        method=model.method,
        recipe=model.recipe,
        stored_values=sum({id(x): x.numel() for x in find_nodes(model, Tensor)}.values()),
        reading=model.describe_input(),
        sigma=model.sigma,
        noise_model=model.noise.name,
        fitted_on=fitted.settings.fit_on,
        effort=fitted.settings.effort,
        protects=model.outlier_detector is not None,
        activation=stage.config.activation if stage else None,
        latent_dim=stage.config.latent_dim if stage else None,
        estimated_mse=error.mse if error else None,
        estimated_mse_interval=error.interval if error else None,
        room_left=compute_oracle_gap(model, error),
        decoder=decoder,
        denoiser=end_to_end,
        notes=() if data else (note,),
    )


def _choose_codes(stage: Generative, model: Model, inputs: Tensor | None, count: int) -> Tensor:
    if inputs is not None:
        return stage.infer_codes(model.scaling.clamp(inputs), model.standard_sigma)
    generator = torch.Generator().manual_seed(0)
    latents = torch.randn(count, stage.config.latent_dim, generator=generator)
    return stage.latent_mean + latents.to(stage.latent_cholesky) @ stage.latent_cholesky


def _inspect_module(
    module: torch.nn.Module, data: ArrayLike | None, radius: float | None, points: int
) -> InspectResult:
    if data is None or (array := convert_to_reals(data, "data")).ndim < 2 or not array.size:
        raise InputError(
            "data must be a non-empty batch of the module's inputs, with 2 or more axes."
        )
    check_finite(array, "data")
    indices = np.sort(np.random.default_rng(0).permutation(len(array))[:points])
    inputs = get_template_tensor(module, measurements=data).new_tensor(array[indices].astype(float))
    spectrum, notes = None, []
    with use_evaluation_mode(module):
        with torch.enable_grad():
            size = compute_checked_output(module, inputs[:2].requires_grad_().clone(), "module")[
                0
            ].numel()
        width = inputs[0].numel()
        inputs = inputs[: max(1, _MAX_MEASURED_ELEMENTS // max(size, width))]
        gain = measure_gain(module, inputs, radius, differentiable=True)
        if size * width > MAX_ELEMENTS // 4 or min(size, width) > _MAX_JACOBIAN_RANK:
            notes.append(f"The Jacobian, {size:,} x {width:,}, is too large for its spectrum.")
        else:
            try:
                spectrum = JacobianSpectrum.from_singular_values(
                    compute_singular_values(module, inputs)
                )
            except RuntimeError as error:
                notes.append(f"torch.func gives no spectrum for this module: {error}")
    stability = Stability(
        variable="the module's input", points=len(inputs), spectrum=spectrum, gain=gain
    )
    return InspectResult(
        method="module",
        recipe=type(module).__name__,
        stored_values=sum(weights.numel() for weights in module.parameters()),
        decoder=stability,
        notes=tuple(notes),
    )


def _check_options(radius: float | None, points: int) -> tuple[float | None, int]:
    radius = None if radius is None else check_number(radius, "radius", 1e-30, 1e30)
    return radius, check_integer(points, "points", 1)
