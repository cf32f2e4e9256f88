"""Denoise an array, or fit a model to it, with everything estimated that is not given."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, get_args

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.errors import InputError
from sunlayer.model.fitted import FittedModel
from sunlayer.model.settings import Settings
from sunlayer.options import OptionKeywords, add_options
from sunlayer.samples.checks import default_to_float32
from sunlayer.workflow.execution.blocks import BlockwiseDenoiser, Output
from sunlayer.workflow.inputs.acquisitions import AcquisitionInputs, load_acquisitions
from sunlayer.workflow.inputs.arrays import Input, is_instance_of
from sunlayer.workflow.inputs.loading import uses_uncertainty
from sunlayer.workflow.inputs.repeats import Repeats
from sunlayer.workflow.pipeline import run_denoising, run_fitting
from sunlayer.workflow.reporting import notes
from sunlayer.workflow.reporting.diagnostics import write_report
from sunlayer.workflow.reporting.invocation import Invocation
from sunlayer.workflow.results import DenoiseResult, FitResult

if TYPE_CHECKING:
    from sunlayer.workflow.estimator import Denoiser


@default_to_float32()
@add_options
def denoise(
    noisy: ArrayLike,
    *,
    examples: ArrayLike | None = None,
    noisy_examples: ArrayLike | None = None,
    model: "Denoiser | None" = None,
    sigma: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    noise_samples: ArrayLike | None = None,
    target_mse: float | None = None,
    report: str | PathLike[str] | None = None,
    **options: Unpack[OptionKeywords],
) -> DenoiseResult:
    """Denoise a collection of similar samples, an image or a volume, and estimate the error.

    The prior is learned from ``noisy`` itself, unless ``examples`` or ``model`` is given.

    Parameters
    ----------
    noisy : array_like
        Samples, each with one to three spatial axes and perhaps channels. A pandas, Dask or
        xarray object gives a result of its kind, and a large Dask array is denoised lazily. A
        DataFrame's text, coordinate and uncertainty columns are returned unchanged.
    examples : array_like, optional
        Clean samples in the same units, and of the same shape unless they are large images.
    noisy_examples : array_like, optional
        The noisy partner of each of ``examples``, whose exposure may then differ from the input's.
        The noise is measured on their differences.
    model : Denoiser, optional
        A fitted denoiser. It is adapted to this input's noise level, and is not changed.
    sigma : float or array_like, optional
        Standard deviation of the noise, in the data's units: one number, or an array that
        broadcasts to ``noisy``. By default a DataFrame's uncertainty columns, or else measured.
    mask : array_like of bool, optional
        True where ``noisy`` is valid; it must broadcast to it. NaN, the masked elements of a masked
        array, and fill values are missing too.
    noise : {"auto", "white", "per-channel", "per-feature", "per-sample", "spatial", "correlated",
             "poisson-gaussian", "poisson", "rician", "speckle", "clipped", "heavy-tailed",
             "stripes"}
        The noise model, whose parameters are measured. Several can be joined by "+".
    noise_samples : array_like, optional
        Samples of the noise alone, on which its model and level are then measured.
    method : {"auto", "rescale", "pca", "linear", "mixture", "network", "skip-autoencoder",
              "bottleneck", "spherical-autoencoder", "gan"}
    effort : {"quick", "standard", "thorough"}
        How much work the fit does: seconds, minutes, or ten times that.
    target_mse : float, optional
        Use the simplest method whose error is within this. With a model, only check it.
    activation : str, optional
        For the last two methods: the name of any activation. By default "elu".
    axes : str, optional
        A letter for each axis of ``noisy``: S for samples; T, Z, Y and X; C for channels;
        R for repeated acquisitions of one signal, an axis that the result lacks.
    protect : bool
        Whether to detect outliers, keep them in the result, and list their samples.
    despike : bool
        Whether to replace isolated spikes. By default they are kept, and located.
    fill_missing : bool
        Whether to replace missing elements by their estimate. By default they are unchanged.
    seed : int
        One seed gives one result on a given machine.
    device : str, optional
        "cpu", "cuda" or "cuda:N". By default a GPU is used if there is one.
    report : path, optional
        Also write a web page of the result, replacing any file of that name.

    Returns
    -------
    DenoiseResult

    Examples
    --------
    >>> import numpy as np
    >>> from sunlayer.datasets import random_phantoms
    >>> clean = random_phantoms(200, size=32)
    >>> noisy = clean + np.random.default_rng(0).normal(size=clean.shape)
    >>> result = denoise(noisy, effort="quick")
    >>> round(result.sigma, 1), bool(np.mean((result.data - clean) ** 2) < 0.15)
    (1.0, True)
    """
    arrays = _Arrays(noisy, examples, noisy_examples, noise_samples, model, mask, sigma)
    settings, invocation, source, repeats, inputs = _load_call(
        "denoise", arrays, target_mse, report, options
    )
    assert source is not None
    result = run_denoising(inputs, settings, target_mse=target_mse)
    if (data := inputs.primary).is_blockwise:
        build = partial(
            BlockwiseDenoiser, result.fitted.model, data.layout, settings, data.equalizer
        )
        result = replace(result, **{x: build(x).map_dask_array(source) for x in get_args(Output)})
        result = result.with_notes(notes.LAZY_RESULT)
    wrap = partial(repeats.wrap, noisy) if repeats else source.wrap
    result = replace(result, data=wrap(result.data)).with_notes(*source.notes, *inputs.notes)
    return write_report(result, invocation, inputs, settings)


@default_to_float32()
@add_options
def fit(
    noisy: ArrayLike | None = None,
    *,
    examples: ArrayLike | None = None,
    noisy_examples: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    noise_samples: ArrayLike | None = None,
    target_mse: float | None = None,
    report: str | PathLike[str] | None = None,
    **options: Unpack[OptionKeywords],
) -> FitResult:
    """Fit a model, and estimate its error. The parameters are those of `denoise`.

    Give ``noisy`` alone, ``examples`` with ``sigma`` or ``noisy_examples``, or both arrays, in
    which case the prior comes from the examples and the noise level from ``noisy``.
    """
    arrays = _Arrays(noisy, examples, noisy_examples, noise_samples, None, mask, sigma)
    settings, invocation, _, _, inputs = _load_call("fit", arrays, target_mse, report, options)
    result = run_fitting(inputs, settings, target_mse=target_mse).with_notes(*inputs.notes)
    return write_report(result, invocation, inputs, settings)


class _Arrays(NamedTuple):
    """The data arguments of a call, in the order in which a report lists them."""

    noisy: Any
    examples: Any
    noisy_examples: Any
    noise_samples: Any
    model: Any
    mask: Any
    sigma: Any


def _load_call(
    verb: str,
    arrays: _Arrays,
    target_mse: float | None,
    report: str | PathLike[str] | None,
    options: OptionKeywords,
) -> tuple[Settings, Invocation, Input | None, Repeats | None, AcquisitionInputs]:
    """Validate the arguments of `denoise` or `fit`, and load their data."""
    level = None
    if np.ndim(arrays.sigma) == 0:
        level, arrays = arrays.sigma, arrays._replace(sigma=None)
    settings = Settings(sigma=level, fit_on="noisy", **options)
    target = {"target_mse": target_mse}
    invocation = Invocation.from_arguments(verb, settings, target, report, arrays._asdict())
    fitted = None if arrays.model is None else FittedModel.from_estimator(arrays.model)
    source = repeats = None
    if verb == "denoise" or arrays.noisy is not None:
        source = _convert_noisy(arrays.noisy, arrays.mask, arrays.sigma, settings, fitted)
        if repeats := Repeats.from_input(source, settings, measures_sigma=fitted is None):
            source, settings = repeats.mean, repeats.settings
    elif not (arrays.mask is None and arrays.sigma is None):
        raise InputError("mask and an array for sigma describe noisy data; got noisy=None.")
    companions = _convert_companions(arrays.examples, arrays.noisy_examples, arrays.noise_samples)
    inputs = load_acquisitions(settings, source, *companions, fitted, repeats=repeats)
    return settings, invocation, source, repeats, inputs


def _convert_noisy(
    noisy: Any, mask: Any, sigma: Any, settings: Settings, model: FittedModel | None
) -> Input:
    def convert_map(values: Any, name: str) -> Any:
        if is_instance_of(values, "xarray", "DataArray") and is_instance_of(
            noisy, "xarray", "DataArray"
        ):
            values = values.broadcast_like(noisy).transpose(*noisy.dims, ...)  # by name
        elif is_instance_of(values, "pandas", "DataFrame") or is_instance_of(
            values, "pandas", "Series"
        ):
            values = values.to_numpy()
        return values if values is None else Input.from_argument(values, name).array

    source = Input.from_argument(noisy, "The input", settings.axes)
    source = source if uses_uncertainty(settings, model) else replace(source, sigma=None)
    return source.with_maps(convert_map(mask, "mask"), convert_map(sigma, "sigma"))


def _convert_companions(
    examples: ArrayLike | None, noisy_examples: ArrayLike | None, noise_samples: ArrayLike | None
) -> tuple[Input | None, Input | None, Input | None]:
    def convert_argument(values: ArrayLike | None, name: str) -> Input | None:
        return None if values is None else Input.from_argument(values, name)

    return (
        convert_argument(examples, "examples"),
        convert_argument(noisy_examples, "noisy_examples"),
        convert_argument(noise_samples, "noise_samples"),
    )
