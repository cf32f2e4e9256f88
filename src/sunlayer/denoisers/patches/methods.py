"""Fit a method to overlapping patches, for samples of any size."""

from dataclasses import replace
from math import hypot

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.denoisers.counts.candidates import add_robust_stages
from sunlayer.denoisers.diagnostics.optimism import estimate_optimism
from sunlayer.denoisers.ensemble import WeightedEnsemble, fit_ensemble
from sunlayer.denoisers.methods import MethodSpec
from sunlayer.denoisers.network import fit_network_refinement
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.denoisers.patches.downsampled import find_coarsest_resolution
from sunlayer.denoisers.patches.non_local_ridge import NonLocalRidge
from sunlayer.denoisers.patches.patchwise import PatchwiseDenoiser
from sunlayer.denoisers.patches.prior import extract_patches, fit_patch_mixture
from sunlayer.denoisers.sliding_dct import denoise_sliding_dct
from sunlayer.denoisers.validation import MIN_VALIDATION_SAMPLES, validate_stage
from sunlayer.mixture.subspace import compute_eigenpairs
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.training.risk import Estimate, RiskEstimator
from sunlayer.training.stage import Stage, drop_fold_members
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.unwhitening import UnwhiteningJacobian

# Tuned: noisy data of this many elements can spare a part, to validate a network on.
_MIN_SPLIT_ELEMENTS = 2**20
# Tuned: beyond this, block matching costs too much, and a network has enough training data.
_MAX_NON_LOCAL_ELEMENTS = 2**22
# Tuned: validation elements for SURE and for the masked loss; patch stages are slow to apply.
_SURE_ELEMENTS, _MASKED_ELEMENTS = 2**17, 2**16
_NON_LOCAL_WEIGHT = 0.7  # Tuned: NL-Ridge's weight in the ensemble, if nothing can be held out.
# Tuned: in sigmas. Larger measures the optimism more precisely, but adds noise to the fit.
_PERTURBATION = 0.25
_STRIDES = {1: 8, 2: 2, 3: 2}  # Tuned: by the number of spatial axes; trades error against time.
_MIN_PATCH_COUNT = 4096  # Tuned: enough for a mixture of a few components.
NO_OPTIMISM = Estimate(0.0, 0.0)


def has_validation_split(method: MethodSpec, element_count: int, *, is_noisy: bool) -> bool:
    """Whether the fit holds out part of the data, which must then be cut into crops."""
    requires_network = method.uses_network and not method.combines_priors
    return not is_noisy or element_count >= _MIN_SPLIT_ELEMENTS or requires_network


def build_patch_risk_estimator(
    training: TrainingSet, indices: Tensor, max_elements: int = _SURE_ELEMENTS
) -> RiskEstimator:
    """Return an estimator with one draw of noise, on the leading samples of `indices`."""
    indices = indices[: max(1, max_elements // training.feature_count)]
    generator = torch.Generator().manual_seed(PROBE_SEED + 2)
    return training.draw_risk_estimator(indices, 0, generator, include_probe_variance=True)


def fit_patch_method(method: MethodSpec, training: TrainingSet) -> tuple[Stage, Estimate]:
    """Return a stage for samples of any size, and the optimism of SURE on the training samples."""
    if not method.has_prior:
        return method.fit(training), NO_OPTIMISM
    if not (method.combines_priors and training.noisy):
        return _fit_at_full_resolution(method, training)
    indices = torch.arange(training.sample_count)
    estimator = build_patch_risk_estimator(training, indices, _MIN_SPLIT_ELEMENTS)
    if wrapper := find_coarsest_resolution(estimator):
        coarse, metric = wrapper.downsample(training.observation), UnwhiteningJacobian()
        downsampled = replace(training, samples=coarse.values, sigma=coarse.sigma, metric=metric)
        stage, optimism = _fit_at_full_resolution(method, downsampled)
        stage = replace(wrapper, stage=stage)
    else:
        stage, optimism = _fit_at_full_resolution(method, training)
    if not training.is_gaussian:
        # A Gaussian prior takes the tails of other noise for detail. A linear filter does not.
        stages, indices = (
            add_robust_stages([stage], training),
            training.split(VALIDATION_FOLD_COUNT)[0],
        )
        stage = fit_ensemble(
            stages, build_patch_risk_estimator(training, indices, _MASKED_ELEMENTS)
        )
    return stage, optimism


def _fit_at_full_resolution(method: MethodSpec, training: TrainingSet) -> tuple[Stage, Estimate]:
    element_count = training.samples.numel()
    can_split = has_validation_split(method, element_count, is_noisy=training.noisy)
    if training.sample_count < MIN_VALIDATION_SAMPLES or not can_split:
        stage, optimism = _fit_without_validation(method, training)
        if not method.combines_priors:
            return stage, optimism
        weight = 1 - _NON_LOCAL_WEIGHT
        stage = WeightedEnsemble((_fit_non_local(training), stage), (_NON_LOCAL_WEIGHT, weight))
        return stage, Estimate(weight * optimism.value, weight * optimism.standard_error)
    validation_indices, training_indices = training.split(VALIDATION_FOLD_COUNT)
    stage = _fit_patchwise(method, training, training.samples[training_indices])
    if method.uses_network:
        stage = validate_stage(fit_network_refinement(training, stage), training)
    optimism = estimate_optimism(stage, training) if training.noisy else NO_OPTIMISM
    if method.combines_priors and element_count <= _MAX_NON_LOCAL_ELEMENTS:
        estimator = build_patch_risk_estimator(training, validation_indices)
        stage = validate_stage(fit_ensemble([stage, _fit_non_local(training)], estimator), training)
    return stage, optimism


def _fit_patchwise(method: MethodSpec, training: TrainingSet, samples: Tensor) -> PatchwiseDenoiser:
    budget = training.context.budget
    stride, max_count = _STRIDES[count_spatial_axes(samples.shape[2:])], samples[:, 0].numel()
    if budget.passes == 1 or training.samples.numel() > _MAX_NON_LOCAL_ELEMENTS:
        stride, max_count = 2 * stride, max_count // 8
    if method.uses_patch_mixture:
        count = min(budget.mixture_samples, max(_MIN_PATCH_COUNT, max_count))
        patches = extract_patches(training, samples, count)
        stage: Stage = fit_patch_mixture(patches)
    else:
        patches = extract_patches(training, samples, budget.mixture_samples // 4)
        stage = drop_fold_members(method.fit(replace(patches, patches=False, is_gaussian=True)))
    shape = tuple(patches.samples.shape[2:])
    return PatchwiseDenoiser(stage, shape, min(stride, 2 ** (max(shape) // 2).bit_length()))


def _fit_without_validation(method: MethodSpec, training: TrainingSet) -> tuple[Stage, Estimate]:
    """Fit to all samples, and measure the optimism (Efron, 2004) by a perturbation of the fit.

    The fit sees y + eps * sigma * b, for random signs b. The estimate of the unperturbed y can
    correlate with b only through the fit, and it correlates with the noise in the same proportion.
    The DCT filter is a control variate.
    """
    samples, sigma = training.samples, training.sigma
    if not training.noisy:
        return _fit_patchwise(method, training, samples), NO_OPTIMISM
    generator = torch.Generator().manual_seed(PROBE_SEED + 1)
    signs = torch.randn(samples.shape, generator=generator).sign().to(samples)
    perturbed = replace(training, sigma=sigma * hypot(1, _PERTURBATION))
    stage = _fit_patchwise(method, perturbed, samples + _PERTURBATION * sigma * signs)
    difference = stage(training.observation) / sigma - denoise_sliding_dct(samples / sigma)
    optimism = Estimate.from_sample_mean(
        (2 * sigma**2 / _PERTURBATION * difference * signs).flatten()
    )
    return stage, Estimate(max(0.0, optimism.value), optimism.standard_error)


def _fit_non_local(training: TrainingSet) -> NonLocalRidge:
    values = training.samples.movedim(1, 0).flatten(1)
    values = values - values.mean(1, keepdim=True)
    return NonLocalRidge(compute_eigenpairs(values @ values.T)[1], training.context.budget.passes)
