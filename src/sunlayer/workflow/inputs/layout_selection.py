"""List the domains in which a prior can be learned, and select the best for clean data."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sunlayer.arrays.layout import Layout
from sunlayer.denoisers.linear import fit_linear
from sunlayer.denoisers.methods import MIN_SAMPLE_COUNT
from sunlayer.denoisers.mixtures.principal import fit_whole_mixture
from sunlayer.denoisers.mixtures.rotation_invariant import (
    fit_rotation_invariant_mixture,
    is_rotation_invariant,
)
from sunlayer.denoisers.patches.downsampled import DownsampledDenoiser
from sunlayer.denoisers.rescale import fit_rescale
from sunlayer.denoisers.sliding_dct import SlidingDctFilter
from sunlayer.samples.checks import MAX_SAMPLE_ELEMENTS
from sunlayer.samples.domains import PATCHES, WHOLE_SAMPLES, Domain
from sunlayer.samples.scaling import NEGLIGIBLE_NOISE, Scaling
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.samples.subsampling import read_central_block
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.context import FitContext
from sunlayer.training.risk import SupervisedRisk
from sunlayer.training.stage import Stage
from sunlayer.training.training_set import TrainingSet

_SCREENING_BUDGET = ComputeBudget(2**19, 8000, 2**20, 2**19, 4, 1, 0, 0)  # Tuned: under a second.
# Tuned: factors on the screening risk of patches, against a collection and against a few samples.
# They stand for how much more each domain gains from a full fit than from its screening proxy.
COLLECTION_ADVANTAGE, _FEW_SAMPLES_ADVANTAGE = 1.25, 0.85
MIN_RELATIVE_IMPROVEMENT = 0.05  # Tuned: of another candidate over the first, against chance.
# Tuned: smaller samples are whole objects; larger ones, or fewer, are more often images.
MIN_IMAGE_ELEMENTS, _MAX_OBJECT_ELEMENTS = 64**2, 160**2
_MIN_COLLECTION_SAMPLES, _LARGE_COLLECTION_SAMPLES = 10, 256
# Tuned: what a sample needs to have enough patches, each of a manageable size.
_MAX_PATCH_CHANNELS, _MIN_SIGNAL_LENGTH, _MIN_IMAGE_LENGTH = 64, 1024, 16


class LayoutCandidate(NamedTuple):
    """A division into samples, and the domain of their prior."""

    layout: Layout
    domain: Domain


def is_patchable(shape: Sequence[int]) -> bool:
    """Whether a sample of shape (channels, *spatial) holds enough patches to learn from."""
    lengths = sorted(length for length in shape[1:] if length > 1)
    if len(lengths) < 2:
        return shape[0] <= _MAX_PATCH_CHANNELS and prod(lengths) >= _MIN_SIGNAL_LENGTH
    return shape[0] <= _MAX_PATCH_CHANNELS and lengths[-2] >= _MIN_IMAGE_LENGTH


def list_layout_candidates(layout: Layout) -> list[LayoutCandidate]:
    """List the domains that are plausible for these samples, the more likely first."""
    shape, count = layout.sample_shape, layout.sample_count
    whole, patches = LayoutCandidate(layout, WHOLE_SAMPLES), LayoutCandidate(layout, PATCHES)
    is_large = prod(shape[1:]) > _MAX_OBJECT_ELEMENTS
    if not is_patchable(shape):
        return [whole]
    if count < MIN_SAMPLE_COUNT or prod(shape) > MAX_SAMPLE_ELEMENTS:
        return [patches]
    if prod(shape[1:]) < MIN_IMAGE_ELEMENTS or (
        count >= _LARGE_COLLECTION_SAMPLES and not is_large
    ):
        return [whole]
    return [patches, whole] if count < _MIN_COLLECTION_SAMPLES or is_large else [whole, patches]


def select_clean_layout(
    array: Any, candidates: Sequence[LayoutCandidate], sigma: float
) -> LayoutCandidate:
    """Return the first candidate, unless a screening fit gives another a clearly lower MSE.

    All are scored on the same clean elements, with the same noise of level `sigma`.
    """
    if len(candidates) == 1:
        return candidates[0]
    block = read_central_block(array)
    layouts = [replace(candidate.layout, shape=block.shape) for candidate in candidates]
    scaling = Scaling.from_samples(layouts[0].to_samples(block), sigma)
    if (sigma := sigma / scaling.scale) < NEGLIGIBLE_NOISE:
        return candidates[0]
    noise = sigma * np.random.default_rng(PROBE_SEED).standard_normal(block.shape)
    is_collection = any(layout.sample_count >= _MIN_COLLECTION_SAMPLES for layout in layouts)
    risks, patch_factor = [], COLLECTION_ADVANTAGE if is_collection else _FEW_SAMPLES_ADVANTAGE
    for (_, domain), layout in zip(candidates, layouts, strict=True):
        order = np.random.default_rng(0).permutation(layout.sample_count)
        values = scaling.clamp(scaling.standardize(layout.to_samples(block)[order]))
        context = FitContext(_SCREENING_BUDGET, torch.Generator().manual_seed(0))
        training = TrainingSet(values, torch.from_numpy(order), sigma, False, context)
        noisy = values + torch.from_numpy(layout.to_samples(noise)[order]).to(values)
        risks.append(_estimate_risk(training, noisy, domain))
        risks[-1] *= 1 if domain.is_aligned else patch_factor
    risks[0] *= 1 - MIN_RELATIVE_IMPROVEMENT
    return candidates[int(np.argmin(risks))]


def _estimate_risk(training: TrainingSet, noisy: Tensor, domain: Domain) -> float:
    clean = training.samples
    estimator = SupervisedRisk(training.observation.with_values(noisy), clean, len(clean))
    factors = tuple(2 if length >= _MIN_IMAGE_LENGTH else 1 for length in clean.shape[2:])
    stages: list[Stage] = [
        SlidingDctFilter(),
        DownsampledDenoiser(SlidingDctFilter(), factors, 1.0),
    ]
    if domain.is_aligned and training.sample_count >= MIN_SAMPLE_COUNT:
        stages = [fit_whole_mixture(training), fit_linear(training), fit_rescale(training)]
        if is_rotation_invariant(training):
            stages.append(fit_rotation_invariant_mixture(training))
    return min(float(estimator.evaluate_stage(stage).risks.mean()) for stage in stages)
