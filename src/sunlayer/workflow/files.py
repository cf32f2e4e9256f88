"""The jobs of the commands, from file to file. Every output is validated before any work."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sunlayer import io
from sunlayer.errors import InputError, check_choice
from sunlayer.model.fitted import FittedModel
from sunlayer.model.settings import Settings
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.workflow.execution.blocks import Output
from sunlayer.workflow.execution.cluster import connect_cluster
from sunlayer.workflow.execution.writing import ResultWriter
from sunlayer.workflow.forecasting import forecast_collection
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import RaggedInput, load_inputs, uses_uncertainty
from sunlayer.workflow.inspection import InspectResult, inspect_model
from sunlayer.workflow.pipeline import run_denoising, run_fitting
from sunlayer.workflow.reporting.diagnostics import write_report
from sunlayer.workflow.reporting.invocation import Invocation
from sunlayer.workflow.results import BaseResult, DenoiseResult, FitResult, ForecastResult

Result = TypeVar("Result", bound=BaseResult)


def denoise_file(
    path: Path,
    output: Path,
    settings: Settings,
    *,
    examples: Path | None = None,
    noise_samples: Path | None = None,
    mask: Path | None = None,
    sigma: Path | None = None,
    model: Path | None = None,
    save_model: Path | None = None,
    save_sigma: Path | None = None,
    save_outliers: Path | None = None,
    target_mse: float | None = None,
    report: Path | None = None,
    read_options: io.ReadOptions = io.DEFAULT_READ_OPTIONS,
    scheduler: str | None = None,
    dtype: str = "float",
    overwrite: bool = False,
    track: ProgressCallback = ignore_progress,
) -> DenoiseResult:
    """Denoise a file or directory into `output`."""
    check_choice("dtype", dtype, ("float", "same"))
    files = {"input": path, "output": output, "examples": examples, "model": model}
    files |= {"noise_samples": noise_samples, "mask": mask, "sigma": sigma}
    files |= {"save_model": save_model, "save_sigma": save_sigma, "save_outliers": save_outliers}
    options = {"target_mse": target_mse, "dtype": None if dtype == "float" else dtype}
    options |= asdict(read_options)
    invocation = Invocation.from_arguments("denoise", settings, options, report, files, overwrite)
    data_paths = list(filter(None, (path, examples, noise_samples, mask, sigma)))
    input_paths = data_paths if model is None else [*data_paths, model]
    outputs = [x.resolve() for x in (output, save_model, save_sigma, save_outliers) if x]
    if duplicate := next((x for x in outputs if outputs.count(x) > 1), None):
        raise InputError(f"{duplicate.name} cannot be both one output and another. Rename one.")
    if save_model is not None:
        io.check_inputs_preserved([save_model], data_paths)
        io.check_target(save_model, overwrite=overwrite, inputs=input_paths)
    fitted = None if model is None else FittedModel.load(model, settings.device)
    source = io.open_input(path, read_options)
    maps: dict[Output, Path | None] = {"sigma_map": save_sigma, "outlier_mask": save_outliers}
    map_paths = {name: map_path for name, map_path in maps.items() if map_path}
    writer = ResultWriter(output, source, settings, dtype == "same", track, map_paths)
    check_output = partial(writer.check_output, overwrite=overwrite, inputs=input_paths)
    check_output(None)
    with io.guard_outputs(overwrite=overwrite):
        with connect_cluster(scheduler) as cluster:
            companions = _open_companions(examples, noise_samples, read_options)
            noisy = _convert_source(source, is_blockwise=scheduler is not None)
            noisy = _add_maps(noisy, source, mask, sigma, settings, read_options, fitted)
            inputs = load_inputs(settings, noisy, *companions, fitted)
            check_output(inputs.primary.layout)  # a format may not hold the inferred layout
            result = run_denoising(inputs, settings, track, target_mse)
            result = writer.write(result, noisy, inputs.primary, cluster, data_paths)
        if save_model is not None:
            result.fitted.save(save_model)
        return write_report(_add_format(result, source), invocation, inputs, settings, track)


def fit_file(
    path: Path | None,
    output: Path,
    settings: Settings,
    *,
    examples: Path | None = None,
    noise_samples: Path | None = None,
    mask: Path | None = None,
    sigma: Path | None = None,
    target_mse: float | None = None,
    report: Path | None = None,
    read_options: io.ReadOptions = io.DEFAULT_READ_OPTIONS,
    overwrite: bool = False,
    track: ProgressCallback = ignore_progress,
) -> FitResult:
    """Fit a model to a noisy file, to clean examples, or both, and save it as `output`."""
    files = {"input": path, "output": output, "examples": examples, "noise_samples": noise_samples}
    files |= {"mask": mask, "sigma": sigma}
    options = {"target_mse": target_mse, **asdict(read_options)}
    invocation = Invocation.from_arguments("fit", settings, options, report, files, overwrite)
    io.check_inputs_preserved([output], filter(None, (path, examples, noise_samples, mask, sigma)))
    io.check_target(output, overwrite=overwrite)
    if (primary_path := path or examples) is None:
        raise InputError("Pass a noisy file, or clean ones with --examples and --sigma.")
    source = io.open_input(primary_path, read_options)
    clean, noise = _open_companions(path and examples, noise_samples, read_options)
    noisy, clean = (_convert_source(source), clean) if path else (None, _convert_source(source))
    if noisy is not None:
        noisy = _add_maps(noisy, source, mask, sigma, settings, read_options)
    elif mask or sigma:
        raise InputError("--mask and a file for --sigma describe a noisy file; got none.")
    inputs = load_inputs(settings, noisy, clean, noise)
    result = run_fitting(inputs, settings, track, target_mse).with_notes(*source.notes)
    with io.guard_outputs(overwrite=overwrite):
        result.fitted.save(output)
        return write_report(_add_format(result, source), invocation, inputs, settings, track)


def forecast_file(
    path: Path,
    settings: Settings,
    goals: Mapping[str, Any],
    report: Path | None,
    overwrite: bool,
    read_options: io.ReadOptions = io.DEFAULT_READ_OPTIONS,
    track: ProgressCallback = ignore_progress,
) -> ForecastResult:
    """Forecast from a file or directory of clean samples. `goals` are options of `forecast`."""
    options, files = {**goals, **asdict(read_options)}, {"input": path}
    invocation = Invocation.from_arguments("forecast", settings, options, report, files, overwrite)
    source = io.read(path, read_options)
    clean = Collection.from_data(source.data, str(path), settings.axes, source.axes)
    result = forecast_collection(clean, settings, report is not None, track, **goals)
    with io.guard_outputs(overwrite=overwrite):
        return invocation.publish(_add_format(result.with_notes(*source.notes), source))


def inspect_file(
    model: Path,
    path: Path | None,
    radius: float | None,
    points: int,
    settings: Settings,
    read_options: io.ReadOptions = io.DEFAULT_READ_OPTIONS,
) -> InspectResult:
    """Describe a model file, and measure its stability on a file or directory of samples."""
    fitted = FittedModel.load(model, settings.device)
    noisy = _convert_source(io.open_input(path, read_options)) if path else None
    data = load_inputs(settings, noisy, model=fitted).data if noisy else None
    return inspect_model(fitted, data, radius, points)


def _convert_source(
    source: io.Source | io.Album, *, is_blockwise: bool = False
) -> Input | RaggedInput:
    if isinstance(source, io.Album):
        members = [Input(str(x.path), x.fill_fixed_elements(), x.axes) for x in source.sources]
        return RaggedInput(str(source.path), members)
    array, names = source.fill_fixed_elements(), source.column_names
    return Input(str(source.path), array, source.axes, names, is_blockwise=is_blockwise)


def _add_maps(
    noisy: Input | RaggedInput,
    source: io.Source | io.Album,
    mask: Path | None,
    sigma: Path | None,
    settings: Settings,
    read_options: io.ReadOptions,
    model: FittedModel | None = None,
) -> Input | RaggedInput:
    """Add the files of a mask and of sigma. Without any sigma, a table's uncertainty is used."""
    if isinstance(source, io.Album):
        if mask or sigma:
            raise source.build_shape_error()
        return noisy
    assert isinstance(noisy, Input)
    if uses_uncertainty(settings, model):
        noisy = replace(noisy, sigma=source.uncertainty)
    maps = (x and io.read_map(x, source, read_options, settings.axes) for x in (mask, sigma))
    return noisy.with_maps(*maps)


def _open_companions(
    examples: Path | None, noise_samples: Path | None, read_options: io.ReadOptions
) -> tuple[Input | RaggedInput | None, Input | None]:
    """Open examples and noise samples. They share the input's table options, not its dataset."""
    read_options = replace(read_options, dataset=None)
    noise = io.open_input(noise_samples, read_options) if noise_samples else None
    if isinstance(noise, io.Album):
        raise noise.build_shape_error()
    clean = _convert_source(io.open_input(examples, read_options)) if examples else None
    return clean, Input(str(noise_samples), noise.data, noise.axes) if noise else None


def _add_format(result: Result, source: io.Source | io.Album) -> Result:
    return replace(result, reading=f"{source.format}, {result.reading}")
