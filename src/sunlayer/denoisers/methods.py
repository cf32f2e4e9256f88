"""The registry of methods. A method's `fit` is a function from a `TrainingSet` to a `Stage`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sunlayer.denoisers.autoencoder import fit_autoencoder
from sunlayer.denoisers.counts.candidates import add_robust_stages
from sunlayer.denoisers.ensemble import fit_ensemble, select_best_stage
from sunlayer.denoisers.generative import (
    Trainer,
    TrainingRun,
    fit_generative,
    is_trainable,
    train_gan,
    train_spherical,
)
from sunlayer.denoisers.linear import fit_linear
from sunlayer.denoisers.mixtures.augmentation_selection import find_symmetries
from sunlayer.denoisers.mixtures.principal import fit_mixtures
from sunlayer.denoisers.network import fit_network_refinement
from sunlayer.denoisers.polynomial_correction import fit_polynomial_correction
from sunlayer.denoisers.rescale import fit_rescale
from sunlayer.denoisers.sliding_dct import SlidingDctFilter
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.stage import Stage
from sunlayer.training.training_set import TrainingSet

MIN_SAMPLE_COUNT = 3
"""Derived: with fewer samples, a fold that holds one out has no covariance."""

_MIN_SAMPLES_WITHOUT_FILTER = 10  # Tuned: with fewer, any prior is poor, and a DCT filter helps.
_MAX_SAMPLES_WITH_FILTER = 500  # Tuned: with more, that filter gets too little weight for its time.
_FAST_VALIDATION_ELEMENTS = 2**18  # Tuned: enough to fit a few weights.
_FAST_MIN_IMPROVEMENT = 0.02  # Tuned: the relative gain that justifies a member's inference time.
# Tuned: from fewer noisy elements, a network does not learn all that a polynomial correction does.
_MAX_CORRECTED_ELEMENTS = 2**20


CLOSED_FORM, RANDOM_MATRICES = "closed form", "random-matrix theory"
REPLICA, PILOT_FITS = "replica theory", "pilot fits"


@dataclass(frozen=True)
class ForecastSpec:
    """How a method's learning curve is computed.

    `fit` omits the method's ensemble with rescaling, which the theories do not cover. If it is
    None, the stage comes from `fit_base_stages`.
    """

    basis: str
    fit: Callable[[TrainingSet], Stage] | None = None
    is_projection: bool = False  # whether it has no shrinkage or skip connection
    is_baseline: bool = False  # whether a report on noisy data compares the model with it


@dataclass(frozen=True)
class MethodSpec:
    """A method's fit to whole samples, and all that other modules need to know about it.

    On patches, `fit` is applied to a set of patches, unless `uses_patch_mixture`.
    """

    fit: Callable[[TrainingSet], Stage]
    forecast: ForecastSpec | None = None
    has_prior: bool = True  # false for an elementwise map, which needs neither folds nor patches
    has_decoder: bool = False  # and so a choice of activation
    is_cheap: bool = False  # so that it can afford more folds or a larger basis
    uses_patch_mixture: bool = False
    uses_network: bool = False  # on patches, if there is enough data for a validation split
    combines_priors: bool = False  # on patches, adds NL-Ridge and a choice of resolution

    def adjust_budget(self, budget: ComputeBudget, *, is_noisy: bool) -> ComputeBudget:
        """Return the budget for this method."""
        if not self.is_cheap:
            return budget
        if is_noisy:
            return replace(budget, folds=2 * budget.folds)
        return replace(budget, basis_elements=2 * budget.basis_elements)

    def fit_whole_samples(self, training: TrainingSet) -> Stage:
        """Call `fit`, and add a local filter if the samples are too few for a good prior."""
        if not self.has_prior or training.sample_count >= _MIN_SAMPLES_WITHOUT_FILTER:
            return self.fit(training)
        fit = self.fit if training.sample_count >= MIN_SAMPLE_COUNT else fit_rescale
        return fit_ensemble([fit(training), SlidingDctFilter()], training.risk_estimator)


def describe_decoder_methods() -> str:
    """Return the names of the methods that have a decoder, for a message."""
    return " or ".join(name for name, method in METHODS.items() if method.has_decoder)


def fit_base_stages(training: TrainingSet) -> dict[str, Stage]:
    """Return `mixture`, and the stages that `network` and `auto` refine, from one mixture fit."""
    mixtures = fit_mixtures(training)
    mixture = _fit_mixture_ensemble(training, mixtures)
    return {
        "mixture": mixture,
        "network": select_best_stage([mixture, fit_linear(training)], training.risk_estimator),
        "auto": _fit_full_ensemble(training, mixtures),
    }


def _guard_with_rescaling(stage: Stage, training: TrainingSet, *, always: bool = False) -> Stage:
    """Combine `stage` with rescaling, which keeps what lies outside the span of few samples."""
    stages = [stage, fit_rescale(training)]
    if not always and select_best_stage(stages, training.risk_estimator) is stage:
        return stage
    return fit_ensemble(stages, training.risk_estimator)


def _add_symmetries(training: TrainingSet) -> TrainingSet:
    return replace(training, symmetries=find_symmetries(training))


def _fit_mixture_ensemble(training: TrainingSet, mixtures: list[Stage] | None = None) -> Stage:
    stages = [*(mixtures or fit_mixtures(training)), fit_rescale(training)]
    return fit_ensemble(stages, training.risk_estimator)


def _fit_full_ensemble(training: TrainingSet, mixtures: list[Stage]) -> Stage:
    # `pca` is omitted: on the same components, `linear` is never worse.
    stages = [*mixtures, fit_rescale(training), fit_linear(training)]
    if training.sample_count < _MAX_SAMPLES_WITH_FILTER:
        stages.append(SlidingDctFilter())
    if training.noisy and not training.is_gaussian:
        stages = add_robust_stages(stages, training)
    if training.context.budget.fast_inference:
        estimator = training.risk_estimator.take_subset(_FAST_VALIDATION_ELEMENTS)
        return fit_ensemble(stages, estimator, _FAST_MIN_IMPROVEMENT)
    return fit_ensemble(stages, training.risk_estimator)


def _fit_auto(training: TrainingSet) -> Stage:
    training = _add_symmetries(training)
    stage, estimator = _fit_full_ensemble(training, fit_mixtures(training)), training.risk_estimator
    if training.context.budget.fast_inference:
        return fit_polynomial_correction(stage, estimator.take_subset(_FAST_VALIDATION_ELEMENTS))
    if training.noisy and training.samples.numel() < _MAX_CORRECTED_ELEMENTS:
        stage = fit_polynomial_correction(stage, estimator)
    return fit_network_refinement(training, stage)


def _fit_pca(training: TrainingSet) -> Stage:
    return _guard_with_rescaling(fit_linear(training, project=True), training)


def _fit_linear(training: TrainingSet) -> Stage:
    return _guard_with_rescaling(fit_linear(training), training, always=training.noisy)


def _fit_mixture(training: TrainingSet) -> Stage:
    return _fit_mixture_ensemble(_add_symmetries(training))


def _fit_network(training: TrainingSet) -> Stage:
    training = _add_symmetries(training)
    stages = [_fit_mixture_ensemble(training), fit_linear(training)]
    return fit_network_refinement(training, select_best_stage(stages, training.risk_estimator))


def _fit_autoencoder(training: TrainingSet, *, skip: bool) -> Stage:
    return _guard_with_rescaling(fit_autoencoder(training, skip=skip), training)


def _fit_generative(train: Trainer, training: TrainingSet) -> Stage:
    if not is_trainable(training):
        return _fit_linear(training)
    return fit_generative(
        TrainingRun.from_training_set(_add_symmetries(training), _fit_mixture_ensemble), train
    )


METHODS: dict[str, MethodSpec] = {
    "rescale": MethodSpec(
        fit_rescale, ForecastSpec(CLOSED_FORM, fit_rescale, is_baseline=True), has_prior=False
    ),
    "pca": MethodSpec(
        _fit_pca,
        ForecastSpec(
            RANDOM_MATRICES, partial(fit_linear, project=True), is_projection=True, is_baseline=True
        ),
        is_cheap=True,
    ),
    "linear": MethodSpec(
        _fit_linear, ForecastSpec(RANDOM_MATRICES, fit_linear, is_baseline=True), is_cheap=True
    ),
    "bottleneck": MethodSpec(
        partial(_fit_autoencoder, skip=False),
        ForecastSpec(REPLICA, partial(fit_autoencoder, skip=False), is_projection=True),
    ),
    "skip-autoencoder": MethodSpec(
        partial(_fit_autoencoder, skip=True),
        ForecastSpec(REPLICA, partial(fit_autoencoder, skip=True)),
    ),
    "mixture": MethodSpec(
        _fit_mixture, ForecastSpec(PILOT_FITS, is_baseline=True), uses_patch_mixture=True
    ),
    "network": MethodSpec(
        _fit_network, ForecastSpec(PILOT_FITS), uses_patch_mixture=True, uses_network=True
    ),
    "auto": MethodSpec(
        _fit_auto,
        ForecastSpec(PILOT_FITS),
        uses_patch_mixture=True,
        uses_network=True,
        combines_priors=True,
    ),
    "spherical-autoencoder": MethodSpec(
        partial(_fit_generative, train_spherical), has_decoder=True
    ),
    "gan": MethodSpec(partial(_fit_generative, train_gan), has_decoder=True),
}
"""Those with a forecast are in order of increasing complexity."""
