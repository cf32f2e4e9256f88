"""Fit a `Model` to samples in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.denoisers.identity import IdentityStage
from sunlayer.denoisers.methods import METHODS, MIN_SAMPLE_COUNT
from sunlayer.denoisers.rescale import Rescale
from sunlayer.model.model import Model
from sunlayer.model.outliers import ResidualOutlierDetector
from sunlayer.model.patch_model import PatchModel
from sunlayer.model.preprocessor import Preprocessor
from sunlayer.model.schema import InputSchema, SignalStatistics
from sunlayer.model.settings import Settings
from sunlayer.model.whole_sample_model import WholeSampleModel
from sunlayer.noise.likelihoods.counts import calibrate_total
from sunlayer.noise.likelihoods.selection import allows_flux_correction
from sunlayer.noise.robust.analysis import NoiseAnalysis
from sunlayer.noise.robust.standardization import drop_duplicates
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.samples.checks import resolve_device
from sunlayer.samples.domains import WHOLE_SAMPLES, Domain
from sunlayer.samples.scaling import NEGLIGIBLE_NOISE, Scaling
from sunlayer.training.budget import EFFORTS, ComputeBudget
from sunlayer.training.context import FitContext
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.unwhitening import UnwhiteningJacobian

_MODEL_TYPES: dict[Domain, type[Model]] = {x.domain: x for x in (WholeSampleModel, PatchModel)}
_WHITENING_BLOCK_ELEMENTS = 2**20  # Tuned: bounds the float64 working memory.


def compute_max_samples(budget: ComputeBudget, feature_count: int) -> int:
    """Return the maximum number of training samples with `feature_count` elements each."""
    return max(MIN_SAMPLE_COUNT, budget.training_elements // feature_count)


def prepare_training(
    samples: NDArray[Any],
    noise: NoiseAnalysis,
    settings: Settings,
    budget: ComputeBudget,
    max_count: int | None = None,
) -> tuple[TrainingSet, Scaling, SignalStatistics]:
    """Draw the training samples at random, and whiten and standardize them."""
    sigma, is_noisy = noise.level.sigma, settings.fit_on == "noisy"
    order = np.random.default_rng(settings.seed).permutation(len(samples))
    order = order[: compute_max_samples(budget, samples[0].size)][:max_count]
    samples = samples[order]
    statistics = SignalStatistics.from_samples(samples, sigma if is_noisy else 0.0)
    if is_noisy:
        samples = noise.prefilter.transform(samples)
    if not noise.model.is_white:
        samples = _map_blocks(
            noise.model.whiten if is_noisy else noise.model.compute_expected_transform, samples
        )
    scaling = Scaling.from_samples(samples, 0.0 if is_noisy else sigma)
    values = scaling.standardize(samples).clamp_(scaling.low, scaling.high)
    training = TrainingSet(
        values.to(resolve_device(settings.device)),
        torch.from_numpy(order.argsort().argsort()),
        sigma / scaling.scale,
        is_noisy,
        FitContext(budget, torch.Generator().manual_seed(settings.seed)),
        metric=UnwhiteningJacobian(noise.model, scaling),
        is_gaussian=noise.is_gaussian,
        has_constant_regions=noise.prefilter.constants is not None,
    )
    return training, scaling, statistics


def fit_model(
    samples: NDArray[Any],
    noise: NoiseAnalysis,
    settings: Settings,
    domain: Domain = WHOLE_SAMPLES,
    track: ProgressCallback = ignore_progress,
    *,
    feature_names: tuple[str, ...] = (),
    low_memory: bool = False,
) -> Model:
    """Fit a method to validated samples of shape (n, channels, *spatial).

    `noise` describes noisy samples, or the noise that a model of clean ones is to remove.
    ``settings.axes`` must be those of the arrays that the model is to take.
    """
    assert settings.axes is not None
    method, model_type = METHODS[settings.method], _MODEL_TYPES[domain]
    budget, is_noisy = EFFORTS[settings.effort], settings.fit_on == "noisy"
    budget = budget.reduce_memory_budget() if low_memory else budget
    budget = method.adjust_budget(budget, is_noisy=is_noisy)
    samples = drop_duplicates(samples) if is_noisy else samples
    samples = model_type.select_training_samples(samples, method, budget, is_noisy=is_noisy)
    training, scaling, statistics = prepare_training(samples, noise, settings, budget)
    # Smoothing under the Anscombe transform loses intensity where it flattens detail.
    loses_flux = not domain.is_aligned and noise.model.has_photons and not noise.model.is_correlated
    loses_flux &= allows_flux_correction(noise.model)
    fields: dict[str, Any] = {
        "method": settings.method,
        "sigma": noise.level.sigma,
        "schema": InputSchema(settings.axes, samples.shape[1:], statistics, feature_names),
        "preprocessor": Preprocessor(
            noise.prefilter, noise.model, scaling, loses_flux, settings.despike
        ),
        "device": str(resolve_device(settings.device)),
    }
    if training.sigma < NEGLIGIBLE_NOISE:
        detector = ResidualOutlierDetector(1.0, ()) if settings.protect else None
        return model_type(stage=IdentityStage(Rescale(1.0)), outlier_detector=detector, **fields)
    activation = settings.activation or training.context.activation
    training = training.with_context(track=track, activation=activation)
    training = replace(training, patches=not domain.is_aligned)
    model = model_type.fit(method, training, settings.protect, **fields)
    if not is_noisy:
        return model
    calibrated = calibrate_total(model.noise, samples, lambda each: model.apply(each).samples)
    return model.with_preprocessor(noise=calibrated)


def _map_blocks(whiten: Callable[[Any], NDArray[Any]], samples: NDArray[Any]) -> NDArray[Any]:
    result = np.empty(samples.shape, np.float32)  # whitened values are centered, so this suffices
    count = max(1, _WHITENING_BLOCK_ELEMENTS // samples[0].size)
    for start in range(0, len(samples), count):
        result[start : start + count] = whiten(samples[start : start + count])
    return result
