"""Choose the layout of an array of low counts, where a leave-one-out loss is too imprecise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.arrays.layout import Layout
from sunlayer.denoisers.counts.candidates import estimate_count_risk
from sunlayer.noise.likelihoods.count_detection import detect_counts
from sunlayer.noise.likelihoods.counts import LowCounts
from sunlayer.noise.likelihoods.predictions import PredictedExcerpt
from sunlayer.samples.domains import Domain
from sunlayer.samples.subsampling import read_central_block

_SCREENING_ELEMENTS = 2**18  # Tuned: trades the precision of the risks against time
_MAX_MEAN_COUNT = 0.4  # Tuned: above it, the leave-one-out loss ranks layouts as well
# Tuned: the first layout wins unless another saves the variance of this many parameters.
_MIN_PARAMETER_GAIN = 6

Candidate = TypeVar("Candidate", bound=tuple[Layout, Domain])


def read_low_counts(array: Any) -> NDArray[np.float32] | None:
    """Return the center of `array` in counts, or None unless it holds low counts."""
    block = read_central_block(array, _SCREENING_ELEMENTS)
    samples = block.reshape(-1, 1, *block.shape[-3:])
    valid = torch.from_numpy(np.isfinite(samples))
    model = detect_counts(PredictedExcerpt(samples, valid, aligned=False)) if valid.all() else None
    if not isinstance(model, LowCounts) or model.mean_count.item() > _MAX_MEAN_COUNT:
        return None
    return ((block - model.intensity_offset.item()) / model.gain.item()).astype(np.float32)


def select_count_layout(counts: NDArray[np.float32], candidates: Sequence[Candidate]) -> Candidate:
    """Return the candidate under which the result of `read_low_counts` has the lowest risk."""
    risks = []
    for layout, domain in candidates:
        samples = replace(layout, shape=counts.shape).to_samples(counts).copy()
        risks.append(estimate_count_risk(torch.from_numpy(samples), aligned=domain.is_aligned))
    risks[0] -= _MIN_PARAMETER_GAIN * float(counts.mean()) / counts.size
    return candidates[int(np.argmin(risks))]
