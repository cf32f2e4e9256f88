"""Forecast each method's MSE from a pilot set of clean examples."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.denoisers.methods import METHODS
from sunlayer.errors import InputError, check_choice, check_number
from sunlayer.forecasting import specs
from sunlayer.forecasting.curves import MIN_FORECAST_SAMPLES
from sunlayer.forecasting.forecaster import FORECAST_METHODS, Forecaster
from sunlayer.model.settings import Settings
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.samples.checks import default_to_float32
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.method_selection import check_target_mse
from sunlayer.workflow.reporting import notes
from sunlayer.workflow.reporting.diagnostics import add_forecast_preview
from sunlayer.workflow.reporting.invocation import Invocation
from sunlayer.workflow.reporting.previews import tabulate_curves
from sunlayer.workflow.results import Depth, ForecastResult

_DEFAULT_FACTORS = (1, 2, 5, 10, 20)  # Tuned: of the pilot's size; within the supported range
_MAX_SIZE_COUNT, _MAX_SIZE, _MAX_WITHIN = 1000, 10**12, 1e6  # Limit: of `samples` and `within`
_MIN_NETWORK_GAIN = 0.05  # Tuned: the relative MSE reduction that justifies a network's time


@default_to_float32()
def forecast(
    clean: ArrayLike,
    sigma: float,
    *,
    samples: Sequence[int] | int | None = None,
    target_mse: float | None = None,
    within: float | None = None,
    methods: Sequence[str] | str | None = None,
    axes: str | None = None,
    seed: int = 0,
    device: str | None = None,
    report: str | PathLike[str] | None = None,
) -> ForecastResult:
    """Forecast each method's MSE as a function of the number of clean examples, before training.

    The MSE is that on new samples, after a fit with ``effort="standard"``.

    Parameters
    ----------
    clean : array_like
        A pilot set: at least 50 clean samples from the training distribution. 200 are sufficient.
    sigma : float
        Standard deviation of the noise that the model will remove, in the data's units.
    samples : sequence of int, optional
        Training set sizes. By default 1, 2, 5, 10 and 20 times that of ``clean``.
    target_mse : float, optional
        Also find the training set size at which each method attains this MSE.
    within : float, optional
        A target as a tolerance relative to the oracle's MSE: 0.1 for 10% above it. Mutually
        exclusive with ``target_mse``.
    methods : sequence of str, optional
        By default all that have a forecast. Without "network" and "auto" it takes seconds.
    axes, seed, device, report
        As for `denoise`.

    Returns
    -------
    ForecastResult

    Examples
    --------
    >>> clean = np.random.default_rng(0).normal(size=(200, 50))
    >>> result = forecast(clean, sigma=1.0, samples=[10_000], methods=["linear"])
    >>> result.mse["linear"].round(1), result.basis["linear"]
    (array([0.5]), 'random-matrix theory')
    """
    settings = Settings(sigma=sigma, axes=axes, seed=seed, device=device)
    options = {"samples": samples, "target_mse": target_mse, "within": within, "methods": methods}
    request = Invocation.from_arguments("forecast", settings, options, report, {"clean": clean})
    pilot = Collection.from_data(clean, "The pilot", axes)
    result = forecast_collection(pilot, settings, report is not None, ignore_progress, **options)
    return request.publish(result)


def forecast_collection(
    clean: Collection,
    settings: Settings,
    has_report: bool,
    progress: ProgressCallback = ignore_progress,
    *,
    samples: Any,
    target_mse: Any,
    within: Any,
    methods: Any,
) -> ForecastResult:
    """Implement `forecast`. If `has_report`, also compute the diagnostics that a report shows."""
    if (sigma := settings.sigma) is None:
        raise InputError("sigma, the noise standard deviation, is required to forecast; got None.")
    counts, names = _check_sizes(samples, len(clean.samples)), _check_methods(methods)
    target, max_count = check_target_mse(target_mse), max(counts)
    if within is not None:
        within = check_number(within, "within", 0, _MAX_WITHIN)
        if target is not None:
            raise InputError(
                f"target_mse and within are mutually exclusive; got {target_mse=} and {within=}."
            )

    forecaster = Forecaster.from_samples(
        clean.samples, sigma, settings, max_count, clean.name, progress
    )
    curves = {name: forecaster.compute_curve(name) for name in names}
    if within is not None:
        target = (1 + within) * forecaster.oracle_mse
    sizes = (
        None
        if target is None
        else {name: c.estimate_sample_size(target) for name, c in curves.items()}
    )
    has_autoencoder = specs.UNIVERSALITY_METHOD in names
    has_network = any(METHODS[name].uses_network for name in names)
    result = ForecastResult(
        axes=clean.layout.axes,
        reading=clean.describe_layout(),
        sigma=sigma,
        pilot=forecaster.training.sample_count,
        samples=np.array(counts),
        mse={name: curve.interpolate_mse(counts)[0] for name, curve in curves.items()},
        mse_interval={name: curve.interpolate_mse(counts)[1] for name, curve in curves.items()},
        basis={name: curve.basis for name, curve in curves.items()},
        oracle_mse=forecaster.oracle_mse,
        target_mse=target,
        samples_needed=sizes,
        universality=forecaster.universality if has_autoencoder else None,
        depth=_compute_network_gain(forecaster, max_count) if has_network else None,
        notes=tuple(notes.list_forecast_notes(forecaster, max_count, has_autoencoder)),
    )
    report_data = replace(result.report_data, curves=tabulate_curves(curves, max_count))
    result = replace(result, report_data=report_data)
    return add_forecast_preview(result, clean, settings) if has_report else result


def _compute_network_gain(forecaster: Forecaster, count: int) -> Depth:
    """Return the relative MSE reduction from a network, after training on `count` samples."""
    methods = specs.LINEAR_METHOD, specs.MIXTURE_METHOD, specs.NETWORK_METHOD
    *baselines, network = (
        float(forecaster.compute_curve(name).interpolate_mse(count)[0]) for name in methods
    )
    reduction = 1 - network / min(baselines)
    return Depth(count, reduction, reduction >= _MIN_NETWORK_GAIN)


def _check_sizes(samples: Any, pilot_size: int) -> list[int]:
    """Validate the `samples` option, and return the training set sizes."""
    if samples is None:
        return [factor * pilot_size for factor in _DEFAULT_FACTORS]
    sizes = np.atleast_1d(np.array(samples, dtype=object)).tolist()
    is_valid = 0 < len(sizes) <= _MAX_SIZE_COUNT and all(isinstance(n, Real) for n in sizes)
    if not (is_valid and all(MIN_FORECAST_SAMPLES <= n <= _MAX_SIZE and n % 1 == 0 for n in sizes)):
        raise InputError(
            f"samples must be 1 to {_MAX_SIZE_COUNT:,} integers from {MIN_FORECAST_SAMPLES} to "
            f"{_MAX_SIZE:.0e}, such as 500,2000,8000; got {samples!r:.80}."
        )
    return [int(size) for size in sizes]


def _check_methods(methods: Any) -> list[str]:
    """Validate the `methods` option, and return the names in order of complexity."""
    if methods is None:
        return list(FORECAST_METHODS)
    is_sequence = isinstance(methods, Iterable) and not isinstance(methods, str)
    names = list(methods) if is_sequence else [methods]
    for name in names or [None]:
        check_choice("each of methods", name, FORECAST_METHODS)
    return [name for name in FORECAST_METHODS if name in names]
