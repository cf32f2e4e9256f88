"""Replace a Gaussian analysis of the noise where a known likelihood describes the data better."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.errors import InputError
from sunlayer.noise.level import NoiseLevel
from sunlayer.noise.likelihoods.count_detection import is_on_lattice
from sunlayer.noise.likelihoods.counts import PoissonCounts
from sunlayer.noise.likelihoods.family_detection import MAX_VARIANCE_LOSS, measure_sigma_ratio
from sunlayer.noise.likelihoods.kinds import LIKELIHOODS
from sunlayer.noise.likelihoods.predictions import PredictedExcerpt, confirm_constant_regions
from sunlayer.noise.likelihoods.tabulated import TabulatedTransform
from sunlayer.noise.model import NoiseModel, Transform
from sunlayer.noise.robust.constant_regions import mark_valid_elements
from sunlayer.noise.robust.prefilter import Prefilter
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT, take_excerpt

if TYPE_CHECKING:
    from sunlayer.noise.robust.analysis import NoiseAnalysis

_SIGMA_ERROR = 0.03  # Tuned: the relative standard error of a tabulated family's sigma
# Tuned: the factor by which the noise of new data may differ from a model's. The bias that the
# model removes is then still nearer to the true one than zero is.
_MAX_SIGMA_RATIO = 1.3
# Tuned: the lowest value over sigma, beyond which no magnitude or speckle is worth a test.
_MAX_MIN_SNR = 5.0


def has_likelihood(noise: NoiseModel) -> bool:
    """Whether `noise` starts with a transform of this package."""
    return any(isinstance(x, PoissonCounts | TabulatedTransform) for x in noise.transforms[:1])


def allows_flux_correction(noise: NoiseModel) -> bool:
    """Whether local sums of the input may be restored: not if they are biased, or few counts."""
    return not has_likelihood(noise) or noise.transforms[0].name == "speckle"


def select_likelihood(
    analysis: "NoiseAnalysis", samples: NDArray[Any], kind: str, *, aligned: bool, is_fixed: bool
) -> "NoiseAnalysis":
    """Return `analysis` of `samples`, or one with counts, clipping, magnitudes or speckle.

    `kind` is the value of the `noise` option. If the model `is_fixed`, by a saved model or by noise
    samples, only its level and its prefilter are revised.
    """
    model, prefilter = analysis.model, analysis.prefilter
    is_free = kind == "auto" and not (is_fixed or model.is_correlated or prefilter.removes_offsets)
    if not (is_free or (has_likelihood(model) and len(model.transforms) == 1)):
        return analysis
    excerpt, prefilter = _exclude_defects(
        take_excerpt(samples, aligned=aligned), prefilter, aligned
    )
    if len(excerpt.values) < MIN_ELEMENT_COUNT:
        return analysis
    if is_free:
        transform = _detect_likelihood(analysis, excerpt)
    else:
        transform = None if is_fixed else LIKELIHOODS[model.name](excerpt, skip_detection=True)
        transform = transform or model.transforms[0]
    if transform and transform.name == "speckle" and prefilter.impulses is not None:
        # The tail of speckle looks like spikes. Real ones are left to the outlier detector.
        analysis = replace(analysis, model=NoiseModel((transform,)))
        analysis = replace(analysis, prefilter=replace(prefilter, impulses=None))
        return select_likelihood(analysis, samples, "speckle", aligned=aligned, is_fixed=is_fixed)
    if isinstance(transform, TabulatedTransform):
        sigma = transform.white_sigma * (_check_level(transform, excerpt) if is_fixed else 1)
        level = NoiseLevel(sigma, _SIGMA_ERROR * sigma)
    elif isinstance(transform, PoissonCounts):
        lattice = transform.gain.mean(), transform.intensity_offset.mean()
        if not is_on_lattice(excerpt.values, *lattice):  # as with read noise, or another gain
            return analysis
        level = NoiseLevel(transform.white_sigma)
    else:
        return analysis
    # Anscombe's transform leaves the same noise as before, if the analysis had found photons.
    is_gaussian = analysis.is_gaussian and model.has_photons and type(transform) is PoissonCounts
    fields: dict[str, Any] = {"level": level, "prefilter": prefilter, "is_gaussian": is_gaussian}
    return replace(analysis, model=NoiseModel((transform,)), **fields)


def _exclude_defects(
    samples: NDArray[Any], prefilter: Prefilter, aligned: bool
) -> tuple[PredictedExcerpt, Prefilter]:
    """Return the excerpt without defects and constant regions, and a prefilter for those alone.

    A varying level and heavy tails are what a Gaussian analysis makes of the other likelihoods.
    """
    impulses = prefilter.impulses if prefilter.finds_spikes else None
    constants = confirm_constant_regions(prefilter.constants, samples)
    scaling = prefilter.scaling if impulses else None
    prefilter = replace(
        prefilter, constants=constants, scaling=scaling, impulses=impulses, levels=None
    )
    valid = mark_valid_elements(samples, constants)
    if prefilter.has_defects:
        prefiltered = prefilter.apply(samples)
        samples, valid = prefiltered.despiked, valid & torch.from_numpy(~prefiltered.impulse_mask)
    return PredictedExcerpt(samples, valid, aligned), prefilter


def _detect_likelihood(analysis: "NoiseAnalysis", excerpt: PredictedExcerpt) -> Transform | None:
    is_near_zero = excerpt.values.min() < _MAX_MIN_SNR * analysis.level.sigma
    for name, fit in LIKELIHOODS.items():
        if name in ("rician", "speckle") and not is_near_zero:
            continue
        transform = fit(excerpt, skip_detection=False)
        if isinstance(transform, TabulatedTransform) and _loses_to(analysis, transform, excerpt):
            continue
        if transform is not None:
            return transform
    return None


def _loses_to(
    analysis: "NoiseAnalysis", transform: TabulatedTransform, excerpt: PredictedExcerpt
) -> bool:
    """Whether `analysis` predicts the variance better, as where sigma depends on the position."""
    values = excerpt.hold_out()
    variances = (
        np.ones(excerpt.samples.shape)
        * analysis.prefilter.apply(excerpt.samples).relative_sigma ** 2
    )
    for each in analysis.model.transforms:
        variances *= each.compute_variances(excerpt.prediction)
    alternative = variances.ravel()[values.indices].clip(min=1e-3 * variances.mean())
    own = np.interp(values.means, transform.means, transform.variances)
    before, after = (values.compute_normal_log_density(x).mean() for x in (alternative, own))
    return bool(before - after > MAX_VARIANCE_LOSS)


def _check_level(transform: TabulatedTransform, excerpt: PredictedExcerpt) -> float:
    """Return the data's noise level over that of `transform`. Raise if its bias would be wrong."""
    ratio = measure_sigma_ratio(transform, replace(excerpt, valid=excerpt.mark_low_activity()))
    if not 1 / _MAX_SIGMA_RATIO < ratio < _MAX_SIGMA_RATIO:
        raise InputError(
            f"The model is for {transform.name} noise ({transform.description}); the data's noise "
            f"level is {ratio:.3g} times that. Fit a model with this data as its noisy input."
        )
    return ratio
