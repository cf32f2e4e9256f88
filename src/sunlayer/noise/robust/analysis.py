"""Noise model selection, validated against the leave-one-out residual."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import hypot, sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.noise import NoiseLevel, NoiseModel
from sunlayer.noise.defects.kinds import HEAVY_TAILED, STRIPES, split_defect_kinds
from sunlayer.noise.defects.spikes import SpikeFilter
from sunlayer.noise.defects.stripes import StripeFilter
from sunlayer.noise.detection import KINDS, parse_kinds
from sunlayer.noise.likelihoods.selection import has_likelihood, select_likelihood
from sunlayer.noise.measurement import (
    compute_rms_sigma,
    find_noise,
    measure_noise,
    take_model_subset,
)
from sunlayer.noise.robust import correlation
from sunlayer.noise.robust.constant_regions import ConstantRegions, mark_valid_elements
from sunlayer.noise.robust.directional import DirectionalCorrelation
from sunlayer.noise.robust.impulses import ImpulseFilter
from sunlayer.noise.robust.levels import parse_level_kinds
from sunlayer.noise.robust.prefilter import NO_PREFILTER, Prefilter
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.selection import VarianceSelector
from sunlayer.noise.robust.standardization import (
    MIN_ELEMENT_COUNT,
    ChannelScaling,
    drop_duplicates,
    find_quantum,
    take_excerpt,
)
from sunlayer.noise.robust.variance import correct_variance

_PREFILTERED_SCALE = 12  # Limit: size of the prefiltered data for estimation, in excerpts
# Tuned: offsets are removed only where they would dominate the variance: if their range exceeds the
# standard deviation within a sample by this factor, and there is enough data to tell.
_MIN_OFFSET_RATIO, _MIN_OFFSET_SAMPLES, _MIN_OFFSET_SAMPLE_SIZE = 20, 3, 16
# Tuned: tolerance for the variance of correlated noise, over the leave-one-out bound on a subgrid.
_MAX_BOUND_RATIO = 1.3
# Tuned: these trade the bias of SURE for the variance of the masked loss. The noise counts as
# Gaussian if the first fraction of the elements is stabilized, and the residual corrects its
# variance by at most the second.
_MIN_STABILIZED_FRACTION, _MAX_GAUSSIAN_CORRECTION = 0.8, 0.1
_MIN_RELATIVE_LEVEL = 0.7  # Tuned: of a varying level; sigma is estimated where it is above this
_NON_GAUSSIAN_ERROR = 0.04  # Tuned: an allowance in the standard error of sigma, relative to sigma


@dataclass(frozen=True)
class NoiseAnalysis:
    """A prefilter, and the model and level of the noise that it leaves."""

    model: NoiseModel
    level: NoiseLevel
    prefilter: Prefilter = NO_PREFILTER
    is_gaussian: bool = True  # whether the whitened noise is, which SURE requires


def analyze_noise(
    samples: NDArray[Any],
    kind: str,
    *,
    patches: bool,
    sigma: float | None = None,
    model: NoiseModel | None = None,
    template: Prefilter | None = None,
    despike: bool = False,
    tests_likelihoods: bool = True,
) -> NoiseAnalysis:
    """Analyze noisy samples of shape (n, channels, *spatial).

    Parameters
    ----------
    kind
        Any value but "auto" skips model selection. Constant regions and spikes are still excluded.
    sigma
        If given, a detected model is dropped when the sigma of white noise is closer to it.
    model
        The noise model, if a saved model or noise samples determine it.
    template
        The prefilter of a model that was fitted to other data. Its `removes_offsets` and
        `fill_value` are kept.
    tests_likelihoods
        Whether to detect counts, clipping, magnitudes and speckle.
    """
    all_samples, samples, aligned = samples, drop_duplicates(samples), not patches
    excerpt = take_excerpt(samples, aligned=aligned)
    constants = ConstantRegions.from_samples(excerpt, aligned=aligned)
    if constants is None and len(samples) < len(all_samples):  # blank frames are duplicates too
        constants = ConstantRegions.from_samples(
            take_excerpt(all_samples, aligned=aligned), aligned=False
        )
    prefilter = template or Prefilter(fill_value=_choose_fill_value(excerpt, constants))
    (kind, defects), stripes = split_defect_kinds(kind), prefilter.stripes
    if stripes is None and (kind == "auto" or STRIPES in defects):
        stripes = StripeFilter.from_samples(
            samples, constants, aligned=aligned, is_specified=STRIPES in defects
        )
    prefilter = Prefilter(
        constants, prefilter.removes_offsets, prefilter.fill_value, stripes=stripes
    )
    valid = mark_valid_elements(excerpt, constants)
    analyzer = _Analyzer(
        samples, excerpt, valid, kind, aligned, model, prefilter, HEAVY_TAILED in defects, despike
    )
    if template is None and aligned and kind == "auto" and _has_large_offsets(excerpt):
        analysis = analyzer.update_prefilter(removes_offsets=True).run()
    else:
        analysis = analyzer.run()
    if tests_likelihoods:
        is_fixed = model is not None
        analysis = select_likelihood(analysis, samples, kind, aligned=aligned, is_fixed=is_fixed)
    if has_likelihood(analysis.model):
        return analysis
    if sigma is None or not analyzer.selects_model or analysis.model.is_white:
        return analysis
    white = replace(analyzer, kind="white").run()
    return min(analysis, white, key=lambda each: abs(each.level.sigma - sigma))


@dataclass(frozen=True)
class _Analyzer:
    """The steps of `analyze_noise` under one prefilter, whose outputs are cached."""

    samples: NDArray[Any]
    excerpt: NDArray[Any]  # the part of `samples` on which residuals are computed
    valid: Tensor  # the elements of `excerpt` that have noise
    kind: str
    aligned: bool
    fixed_model: NoiseModel | None
    prefilter: Prefilter
    is_heavy_tailed: bool  # whether the user specified it
    despike: bool

    @property
    def selects_model(self) -> bool:
        return self.kind == "auto" and self.fixed_model is None

    @cached_property
    def prefiltered_excerpt(self) -> NDArray[Any]:
        return self.prefilter.transform(self.excerpt)

    @cached_property
    def prefiltered_samples(self) -> NDArray[Any]:
        """All the samples, or a large excerpt if the prefilter changes their values."""
        if not self.prefilter.changes_values:
            return self.samples
        if self.excerpt.shape == self.samples.shape:
            return self.prefiltered_excerpt
        excerpt = take_excerpt(self.samples, aligned=self.aligned, scale=_PREFILTERED_SCALE)
        return self.prefilter.transform(excerpt)

    @cached_property
    def high_level_mask(self) -> Tensor:
        """The valid elements with most of the noise. At lower levels, signal biases the map."""
        if self.prefilter.levels is None:
            return self.valid
        levels = torch.as_tensor(self.prefilter.apply(self.excerpt).relative_sigma)
        mask = self.valid & (levels >= _MIN_RELATIVE_LEVEL)
        return mask if mask.sum() >= MIN_ELEMENT_COUNT else self.valid

    def update_prefilter(self, **fields: Any) -> "_Analyzer":
        return replace(self, prefilter=replace(self.prefilter, **fields))

    def fit_model(self) -> NoiseModel:
        if self.fixed_model is not None:
            return self.fixed_model
        samples = self.prefiltered_samples
        return find_noise(samples, self.kind, patches=not self.aligned, is_correlated=False)

    def fit_pointwise_model(self) -> NoiseModel:
        """Return the fixed model, or else one without the correlation."""
        if self.fixed_model is not None:
            return self.fixed_model
        if not self.selects_model:
            names = [
                name for name, kind in parse_kinds(self.kind).items() if not kind.is_correlated
            ]
            return replace(self, kind="+".join(names) or "white").fit_model()
        samples = take_model_subset(self.prefiltered_samples, self.aligned)
        selector = VarianceSelector.from_samples(samples, aligned=self.aligned)
        return selector.select_model(may_have_features=False)

    def run(self) -> NoiseAnalysis:
        if self.valid.sum() < MIN_ELEMENT_COUNT:
            model = self.fit_model()
            level = measure_noise(self.prefiltered_samples, model)
            return NoiseAnalysis(model, level, self.prefilter)
        scaling = ChannelScaling.from_samples(self.prefiltered_excerpt)
        standard = scaling.standardize(self.prefiltered_excerpt)
        correlated = self.analyze_correlated_noise(scaling, standard)
        if correlated is not None and (impulses := self.fit_impulses(scaling, standard)):
            analyzer = self.update_prefilter(scaling=scaling, impulses=impulses)
            filtered = impulses(standard, self.valid)[0]
            correlated = analyzer.analyze_correlated_noise(scaling, filtered)
        return correlated or self.analyze_independent_noise(scaling, standard)

    def fit_impulses(
        self, scaling: ChannelScaling, standard: Tensor
    ) -> ImpulseFilter | SpikeFilter | None:
        """Return the impulse filter. A specified kind excludes heavy tails unless it names them."""
        step = find_quantum(self.excerpt) / float(scaling.scale.max())
        impulses = ImpulseFilter.from_samples(
            standard,
            self.valid,
            step,
            aligned=self.aligned,
            despike=self.despike,
            is_heavy_tailed=self.is_heavy_tailed,
        )
        allows_noise = self.kind == "auto" or self.is_heavy_tailed or self.despike
        return impulses if impulses and (allows_noise or not impulses.is_noise) else None

    def analyze_correlated_noise(
        self, scaling: ChannelScaling, standard: Tensor
    ) -> NoiseAnalysis | None:
        """Return the analysis if correlated noise is specified or detected, and otherwise None."""
        specified = [self.fixed_model] if self.fixed_model else parse_kinds(self.kind).values()
        if not (self.selects_model or any(each.is_correlated for each in specified)):
            return None
        if (kinds := parse_level_kinds(self.kind)) and self.prefilter.levels is None:
            residuals = Residuals.from_samples(standard, self.valid, aligned=self.aligned)
            selector, model = self.build_selector(residuals, scaling), self.fit_pointwise_model()
            if levels := selector.select_levels(model, kinds, is_fixed=True):
                analyzer = self.update_prefilter(scaling=scaling, levels=levels)
                standard = scaling.standardize(analyzer.prefiltered_excerpt)
                return analyzer.analyze_correlated_noise(scaling, standard)
        if self.fixed_model is None and (analysis := self.analyze_directional_noise(standard)):
            return analysis
        variogram = correlation.Variogram.from_samples(standard, self.valid, aligned=self.aligned)
        strides = variogram.find_strides(correlation.WEAK_CONTRAST, require_signal=False)
        if strides and not (variogram.has_signal or correlation.has_common_signal(self.samples)):
            strides = {}
        if self.selects_model and not strides:
            return None
        # Weak evidence counts only if low-activity windows show a correlation too.
        is_strong = bool(strides and variogram.find_strides(require_signal=False))
        if self.selects_model:
            subset = take_model_subset(self.prefiltered_samples, self.aligned)
            model = KINDS["correlated"].extend_model(self.fit_pointwise_model(), subset, is_strong)
        else:
            model = self.fit_model()
        if not (model.is_correlated or is_strong):
            return None
        level = measure_noise(self.prefiltered_samples, model)
        if strides and self.fixed_model is None:
            values = self.prefiltered_excerpt.astype(float)
            model, level = correlation.constrain_correlated_noise(
                model, level, values, self.valid, strides, aligned=self.aligned
            )
        if self.selects_model:  # signal that the samples share can have a short range too
            grid = correlation.build_decimation(strides, standard.ndim)
            residuals = Residuals.from_samples(
                standard[grid], self.valid[grid], aligned=self.aligned
            )
            bound = float(np.mean(residuals.channel_powers.numpy() * scaling.scale**2))
            if compute_rms_sigma(self.excerpt, model, level.sigma) ** 2 > _MAX_BOUND_RATIO * bound:
                return None
        return NoiseAnalysis(model, level, self.prefilter)

    def analyze_directional_noise(self, standard: Tensor) -> NoiseAnalysis | None:
        """Return the analysis if the noise is correlated along some directions, and not across."""
        measure = partial(
            DirectionalCorrelation.from_samples, valid=self.valid, aligned=self.aligned
        )
        if measure(standard) is None:
            return None
        model = self.fit_pointwise_model()
        values = model.whiten(self.prefiltered_excerpt.astype(float))
        scale = float(values[self.valid].std())
        if not (found := measure(torch.from_numpy((values - values.mean()) / scale).float())):
            return None
        transform, sigma = found.build_transform(values), scale * sqrt(found.variance)
        level = NoiseLevel(sigma, sigma * transform.relative_sigma_error)
        return NoiseAnalysis(model.append_transform(transform), level, self.prefilter)

    def analyze_independent_noise(self, scaling: ChannelScaling, standard: Tensor) -> NoiseAnalysis:
        """Remove impulses, then select a model of the variance by its held-out likelihood."""
        analyzer, quantum = self, find_quantum(self.excerpt)
        step = quantum / float(scaling.scale.max())
        if impulses := self.fit_impulses(scaling, standard):
            analyzer = self.update_prefilter(scaling=scaling, impulses=impulses)
            standard = impulses(standard, self.valid)[0]
        residuals = Residuals.from_samples(standard, self.valid, aligned=self.aligned)
        selector = analyzer.build_selector(residuals, scaling)
        model = selector.select_model() if self.selects_model else analyzer.fit_model()
        if parse_level_kinds(self.kind) or (
            self.kind == "auto" and not residuals.is_discrete(step)
        ):
            analyzer, model = analyzer.add_levels(selector, model)
        return analyzer.estimate_level(model, residuals, scaling, quantum)

    def build_selector(self, residuals: Residuals, scaling: ChannelScaling) -> VarianceSelector:
        samples = take_model_subset(self.prefiltered_samples, self.aligned)
        return VarianceSelector(samples, residuals, scaling, self.aligned)

    def add_levels(
        self, selector: VarianceSelector, model: NoiseModel
    ) -> tuple["_Analyzer", NoiseModel]:
        """Add a varying level if it is specified or likelier than `model`, and refit the model."""
        kinds = parse_level_kinds(self.kind)
        if not (levels := selector.select_levels(model, kinds, is_fixed=not self.selects_model)):
            return self, model
        analyzer = self.update_prefilter(scaling=selector.scaling, levels=levels)
        if not self.selects_model:
            return analyzer, analyzer.fit_model()
        samples = take_model_subset(analyzer.prefiltered_samples, self.aligned)
        selector = VarianceSelector.from_samples(samples, aligned=self.aligned)
        return analyzer, selector.select_model(may_have_photons=levels.slope is not None)

    def estimate_level(
        self, model: NoiseModel, residuals: Residuals, scaling: ChannelScaling, quantum: float
    ) -> NoiseAnalysis:
        """Estimate sigma under `model`, and correct it by the residuals of the whitened data."""
        prefilter = self.prefilter
        if prefilter.levels is None or not self.aligned:
            level = measure_noise(self.prefiltered_samples, model)
        else:
            is_selected = self.high_level_mask.flatten(1).any(1).numpy()
            level = measure_noise(self.prefiltered_excerpt[is_selected], model)
        is_stabilized = True
        if not model.is_white or prefilter.levels is not None or scaling.scale.size > 1:
            residuals, scaling, is_stabilized = self.fit_whitened_residuals(model, level.sigma)
        scale = float(scaling.scale.item())
        is_discrete = residuals.is_discrete(quantum / scale)
        # For patches, sigma comes from low-activity blocks, which include partly constant ones.
        has_borders = prefilter.constants is not None and not self.aligned
        # Under a varying level, aligned samples were selected so that theirs is uniform.
        is_uniform = prefilter.levels is not None and self.aligned and prefilter.impulses is None
        may_be_low = (
            (prefilter.changes_noise and not is_uniform) or model.has_photons or has_borders
        )
        variance = scale**2 * correct_variance(
            (level.sigma / scale) ** 2,
            residuals,
            may_be_low=may_be_low,
            is_discrete=is_discrete,
        )
        is_gaussian = (
            is_stabilized
            and not (prefilter.changes_noise or is_discrete)
            and abs(variance - level.sigma**2) <= _MAX_GAUSSIAN_CORRECTION * variance
        )
        sigma = sqrt(variance)
        correction = min(max(0.0, level.sigma - sigma), sigma / 2)
        allowance = 0.0 if is_gaussian else _NON_GAUSSIAN_ERROR * sigma
        error = hypot(min(level.standard_error, sigma), correction, allowance)
        is_gaussian |= prefilter.prefers_sure and is_stabilized and not is_discrete
        coverage = level.coverage if prefilter.constants is None else 1.0
        return NoiseAnalysis(model, NoiseLevel(sigma, error, coverage), prefilter, is_gaussian)

    def fit_whitened_residuals(
        self, model: NoiseModel, sigma: float
    ) -> tuple[Residuals, ChannelScaling, bool]:
        """Return the whitened data's residuals, its single scale, and whether it is stabilized."""
        white = model.whiten(self.prefiltered_excerpt.astype(float))
        scaling = ChannelScaling.from_samples(white)
        scaling = replace(scaling, scale=np.sqrt(np.mean(scaling.scale**2, keepdims=True)))
        valid, is_stabilized = self.high_level_mask & _mark_noisy_channels(white, sigma), True
        if model.has_photons:
            stabilized = valid & torch.from_numpy(model.mark_stabilized(self.excerpt))
            # A prior over patches has little to optimize, and real photon noise is slightly
            # correlated, which biases the masked loss more than low counts bias SURE.
            fraction = float(stabilized.sum() / valid.sum())
            is_stabilized = not self.aligned or fraction >= _MIN_STABILIZED_FRACTION
            valid = stabilized if stabilized.sum() >= MIN_ELEMENT_COUNT else valid
        residuals = Residuals.from_samples(scaling.standardize(white), valid, aligned=self.aligned)
        return residuals, scaling, is_stabilized


def _choose_fill_value(samples: NDArray[Any], constants: ConstantRegions | None) -> float | None:
    """Return the mean of the other elements, if a constant such as -9999 lies far outside them."""
    if constants is None or (mask := constants.compute_mask(samples)).all() or not mask.any():
        return None
    others, fills = samples[~mask].astype(float), samples[mask].astype(float)
    low, high = np.quantile(others, [0.01, 0.99])
    is_far = np.maximum(low - fills, fills - high) > high - low
    return float(others.clip(low, high).mean()) if is_far.mean() > 0.5 else None


def _has_large_offsets(samples: NDArray[Any]) -> bool:
    """Whether the 10% to 90% range of the samples' means far exceeds their standard deviation."""
    if len(samples) < _MIN_OFFSET_SAMPLES or samples[0, 0].size < _MIN_OFFSET_SAMPLE_SIZE:
        return False
    rows = samples.reshape(*samples.shape[:2], -1).astype(float)
    low, high = np.quantile(rows.mean(axis=2), [0.1, 0.9], axis=0)
    return bool(np.max(high - low) > _MIN_OFFSET_RATIO * np.median(rows.std(axis=2)) > 0)


def _mark_noisy_channels(white: NDArray[Any], sigma: float) -> Tensor:
    """Mark the channels whose differences are not far below the noise level, or else all."""
    steps = np.diff(white, axis=int(np.argmax(white.shape[2:])) + 2)
    is_noisy = np.square(steps).mean(axis=(0, *range(2, white.ndim)), keepdims=True) > sigma**2 / 2
    return torch.from_numpy(is_noisy | ~is_noisy.any())
