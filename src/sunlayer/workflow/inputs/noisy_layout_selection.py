"""Choose how a noisy array is divided, by a loss that is comparable between the candidates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.arrays.layout import Layout
from sunlayer.denoisers.counts.layouts import read_low_counts, select_count_layout
from sunlayer.noise.defects.stripes import StripeFilter
from sunlayer.noise.robust.constant_regions import ConstantRegions, mark_valid_elements
from sunlayer.noise.robust.correlation import Variogram, build_decimation, has_common_signal
from sunlayer.noise.robust.directional import DirectionalCorrelation
from sunlayer.noise.robust.impulses import ImpulseFilter
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.standardization import (
    MIN_ELEMENT_COUNT,
    ChannelScaling,
    drop_duplicates,
    find_quantum,
)
from sunlayer.samples.domains import PATCHES
from sunlayer.samples.subsampling import read_central_block
from sunlayer.workflow.inputs.layout_selection import (
    COLLECTION_ADVANTAGE,
    MIN_RELATIVE_IMPROVEMENT,
    LayoutCandidate,
)

_SCREENING_ELEMENTS = 2**18  # Tuned: trades the precision of the loss against time.
_MIN_EXCESS = 0.01  # Tuned: of the lowest leave-one-out loss; smaller differences are chance.
_MAX_FAINT_EXCESS = 0.05  # Tuned: over the noise variance; the loss cannot rank a fainter signal.
_LOCAL_WEIGHT = 0.1  # Tuned: the exponent with which smoothness helps a prior of whole samples.
# Tuned: the excess loss of whole samples over that of their patches, to be chosen at all; and the
# ratio and sample count at which they are favored.
_MAX_SHARED_RATIO, _MAX_FAVORED_RATIO, _MIN_FAVORED_SAMPLES = 0.9, 0.75, 32


def select_noisy_layout(array: Any, candidates: Sequence[LayoutCandidate]) -> LayoutCandidate:
    """Return the candidate under which the leave-one-out prediction of noisy data is best.

    That loss needs no noise model, and is taken on the same elements for each candidate. Its
    excess over the noise variance stands for the MSE. The first candidate wins a near tie.
    """
    if len(candidates) == 1:
        return candidates[0]
    if (counts := read_low_counts(array)) is not None:
        return select_count_layout(counts, candidates)
    block, valid, correlated_axes = _prepare_block(array)
    independent = [x for x in candidates if all(x.layout.roles[i] != "S" for i in correlated_axes)]
    candidates = independent or candidates
    if len(candidates) == 1 or valid.sum() < MIN_ELEMENT_COUNT:
        return candidates[0]

    @cache
    def fit_residuals(layout: Layout, aligned: bool) -> Residuals:
        samples, mask = (replace(layout, shape=block.shape).to_samples(x) for x in (block, valid))
        standard = ChannelScaling.from_samples(samples).standardize(samples)
        return Residuals.from_samples(standard, torch.from_numpy(mask), aligned=aligned)

    def compute_score(candidate: LayoutCandidate) -> float:
        layout, local = candidate.layout, fit_residuals(candidate.layout, False)
        local_excess = max(local.bound - variance, 1e-12)
        if not candidate.domain.is_aligned:
            return local_excess
        ratio = max(fit_residuals(layout, True).bound - variance, 1e-12) / local_excess
        # A prior of whole samples also gains from their smoothness, which denoises its basis.
        score = local_excess * ratio ** (1 - _LOCAL_WEIGHT)
        if LayoutCandidate(layout, PATCHES) in candidates:
            if local_excess < _MAX_FAINT_EXCESS * variance:
                # The loss cannot resolve so faint a signal, but the mean of many samples can.
                return score / 2 if has_common_signal(local.samples.numpy()) else np.inf
            if ratio >= _MAX_SHARED_RATIO:
                return np.inf
        if len(layout.sample_shape) <= 2:
            return score
        # A large collection of similar images gains more from a full fit than patches do.
        is_favored = layout.sample_count >= _MIN_FAVORED_SAMPLES and ratio < _MAX_FAVORED_RATIO
        return score / COLLECTION_ADVANTAGE if is_favored else score * COLLECTION_ADVANTAGE

    best = min(
        (fit_residuals(x.layout, x.domain.is_aligned) for x in candidates), key=lambda x: x.bound
    )
    variance = min(best.estimate_variance(), (1 - _MIN_EXCESS) * best.bound)
    scores = [compute_score(candidate) for candidate in candidates]
    scores[0] *= 1 - MIN_RELATIVE_IMPROVEMENT
    return candidates[int(np.argmin(scores))]


def _prepare_block(array: Any) -> tuple[NDArray[Any], NDArray[np.bool_], list[int]]:
    """Return a block with independent noise and no impulses.

    Also return its non-constant elements, and the axes along which it had correlated noise.
    """
    block = read_central_block(array, _SCREENING_ELEMENTS).astype(float)
    for axis in range(block.ndim):
        block = np.moveaxis(drop_duplicates(np.moveaxis(block, axis, 0)), 0, axis)
    samples = block.reshape(-1, 1, *block.shape[-3:])
    valid = mark_valid_elements(samples, ConstantRegions.from_samples(samples, aligned=False))
    if valid.sum() >= MIN_ELEMENT_COUNT:
        samples = np.where(valid, samples, np.median(samples[valid]))
        if stripes := StripeFilter.from_samples(samples, aligned=False):
            samples = samples - stripes(samples, valid.numpy())
        block = samples.reshape(block.shape)
        scaling = ChannelScaling.from_samples(samples)
        standard = scaling.standardize(samples)
        variogram = Variogram.from_samples(standard, valid, aligned=False)
        strides = variogram.find_strides(require_signal=False)
        if not strides and standard.shape[2:] == block.shape:
            directional = DirectionalCorrelation.from_samples(standard, valid, aligned=False)
            strides = directional.strides if directional else {}
        if strides:
            strides = {axis + block.ndim - samples.ndim: step for axis, step in strides.items()}
            index = build_decimation(strides, block.ndim)
            return block[index], valid.numpy().reshape(block.shape)[index], list(strides)
        quantum = find_quantum(block) / float(scaling.scale.item())
        if impulses := ImpulseFilter.from_samples(standard, valid, quantum, aligned=False):
            block = scaling.restore(impulses(standard, valid)[0]).reshape(block.shape)
    return block, valid.numpy().reshape(block.shape), []
