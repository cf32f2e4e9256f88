"""Selection of a model of the noise variance, by the likelihood of the leave-one-out residual.

The variance is a product of terms: by intensity or channel, by feature, and by sample or position.
A term is kept if it raises the held-out Gaussian likelihood, and if the power that it explains
looks like noise and not like fine detail.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sunlayer.noise.blocks import Floats
from sunlayer.noise.heteroscedastic import MIN_FEATURE_SAMPLES, fit_per_channel, fit_per_feature
from sunlayer.noise.model import WHITE, NoiseModel
from sunlayer.noise.photon import PoissonGaussian, estimate_poisson_gaussian
from sunlayer.noise.robust.constant_regions import ConstantRegions, mark_valid_elements
from sunlayer.noise.robust.levels import PER_SAMPLE, SPATIAL, LevelMap, compute_intensity_factor
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT, ChannelScaling, take_excerpt
from sunlayer.noise.robust.windows import compute_quantile

# Tuned: the thresholds trade missed terms for false detections on detail. The first three are
# gains in `Residuals.compute_loss`: for any term, for a variance function whose slope is not
# significant, and for a term with a parameter for each feature.
_MIN_GAIN, _MIN_PHOTON_GAIN, _MIN_FEATURE_GAIN = 0.02, 0.05, 0.1
_MIN_FEATURES = 16  # fewer do not determine the factors of a factor analysis
_PRIOR_SAMPLE_COUNT = 4  # shrinks the held-out variance of a feature toward the mean
# The fractions of the mean variance that vanish at a quantile of the intensity, in a grid search.
_SHOT_NOISE_FRACTIONS, _DARK_QUANTILE = (0.3, 0.6, 0.9), 0.01
_MIN_COUNT = 1.0  # below it, the Anscombe transform does not stabilize the variance
_MIN_STABILIZED_FRACTION = 0.9  # of the elements, for a further term to follow that transform
_MIN_EXPLAINED = 0.45  # fraction of the residual's power in bright regions
_PREDICTOR_ERRORS = (0.0, 0.15, 0.6)  # relative to the mean noise variance, in a grid search
_VARIANCE_FLOOR = 0.05  # relative to the mean; the prediction's own error is at least that


@dataclass(frozen=True)
class VarianceSelector:
    """Compares models of independent noise on the residuals of one excerpt."""

    samples: Floats  # to which parameters are fitted
    residuals: Residuals  # of an excerpt of those
    scaling: ChannelScaling  # from the data's units to those of `residuals`
    aligned: bool

    @classmethod
    def from_samples(cls, samples: Floats, *, aligned: bool) -> Self:
        """Fit the predictor to an excerpt of samples of shape (n, channels, *spatial)."""
        excerpt = take_excerpt(samples, aligned=aligned)
        valid = mark_valid_elements(excerpt, ConstantRegions.from_samples(excerpt, aligned=aligned))
        scaling = ChannelScaling.from_samples(excerpt)
        residuals = Residuals.from_samples(scaling.standardize(excerpt), valid, aligned=aligned)
        return cls(samples, residuals, scaling, aligned)

    def select_model(
        self, *, may_have_photons: bool = True, may_have_features: bool = True
    ) -> NoiseModel:
        """Return the most likely pointwise transforms."""
        if not self._is_testable:
            return self._channel_model
        photons, is_sufficient = self._photon_candidate if may_have_photons else (None, False)
        if not may_have_features:
            return photons if photons and is_sufficient else self._channel_model
        both = photons and self._extend_by_feature(photons)
        # Intensity and feature can mimic each other. After the correct term, the other is uniform.
        if photons and is_sufficient and not both:
            return photons
        other = self._extend_by_feature(WHITE) or self._channel_model
        if photons and both and self._compute_loss(both) < self._compute_loss(other) - _MIN_GAIN:
            if photons.mark_stabilized(self.samples).mean() > _MIN_STABILIZED_FRACTION:
                return both
            return photons if is_sufficient else other
        return other

    def select_levels(
        self, model: NoiseModel, kinds: Collection[str], *, is_fixed: bool
    ) -> LevelMap | None:
        """Return a map of these `kinds`, or if there are none, one that is likelier than `model`.

        The map may be relative to photon noise: if `model` `is_fixed`, only if `model` has that.
        """
        if not self.residuals.bound:
            return None
        slopes: list[Tensor | None] = [] if is_fixed and model.has_photons else [None]
        if model.has_photons or not is_fixed:
            slope, gain = self._estimate_relative_slope()
            slopes += [slope] if model.has_photons or gain > _MIN_GAIN else []
        best, limit = None, np.inf if kinds else self._compute_loss(model) - _MIN_GAIN
        for each in slopes:
            candidates = kinds or self._list_level_kinds(model, has_slope=each is not None)
            levels, loss = LevelMap.from_residuals(
                self.residuals, candidates, each, aligned=self.aligned, is_specified=bool(kinds)
            )
            if levels is not None and loss < limit:
                best, limit = levels, loss - _MIN_GAIN
        return best and best.refine(self.residuals)

    @property
    def _is_testable(self) -> bool:
        return bool(self.residuals.valid.sum() >= MIN_ELEMENT_COUNT and self.residuals.bound)

    @cached_property
    def _channel_model(self) -> NoiseModel:
        return WHITE.append_transform(fit_per_channel(self.samples, skip_detection=False))

    @cached_property
    def _photon_candidate(self) -> tuple[NoiseModel | None, bool]:
        """Photon noise unless the residual refutes it, and whether it needs no further term."""
        transform, is_significant = estimate_poisson_gaussian(self.samples)
        clean = self.scaling.restore(self.residuals.prediction)
        if transform is None or transform.compute_typical_count(clean) <= _MIN_COUNT:
            return None, False
        if not (is_significant or self._explains_bright_regions(transform, clean)):
            return None, False
        model = NoiseModel((transform,))
        gain = self._compute_loss(self._channel_model) - self._compute_loss(model)
        if gain <= (-_MIN_GAIN if is_significant else _MIN_PHOTON_GAIN):
            return None, False
        variances = self._compute_variances(model).clamp(min=_VARIANCE_FLOOR)
        return model, is_significant or self.residuals.is_noise_variation(variances)

    def _list_level_kinds(self, model: NoiseModel, *, has_slope: bool) -> list[str]:
        if not self.aligned:
            return [SPATIAL]
        count = len(self.residuals.samples)
        # A per-feature model is more precise, but needs many samples, and misses photon noise.
        is_spatial = count < MIN_FEATURE_SAMPLES or (has_slope and not model.is_position_dependent)
        kinds = {PER_SAMPLE: count > 1, SPATIAL: is_spatial}
        return [kind for kind, is_candidate in kinds.items() if is_candidate]

    def _estimate_relative_slope(self) -> tuple[Tensor, float]:
        """Return the likeliest slope of the variance over its mean, and its gain in the loss.

        The regression of `estimate_poisson_gaussian` would follow the samples of the lowest level.
        """
        residuals = self.residuals
        channels = residuals.prediction.movedim(1, 0)
        darkness = torch.tensor([-compute_quantile(each, _DARK_QUANTILE) for each in channels])
        darkness = darkness.clamp(min=_VARIANCE_FLOOR).view(residuals.channel_powers.shape)
        slopes = [fraction / darkness for fraction in _SHOT_NOISE_FRACTIONS]
        factors = (compute_intensity_factor(each, residuals.prediction) for each in slopes)
        losses = [residuals.compute_loss(each * residuals.channel_powers) for each in factors]
        return slopes[np.argmin(losses)], residuals.uniform_loss - min(losses)

    def _compute_variances(self, model: NoiseModel) -> Tensor:
        """Return the model's variances at the prediction, in standard units, with mean 1."""
        if model.is_white:
            variances = self.residuals.channel_powers.expand_as(self.residuals.powers)
        else:
            clean = self.scaling.restore(self.residuals.prediction)
            factors = [transform.compute_variances(clean) for transform in model.transforms]
            product = np.prod(factors, axis=0) / self.scaling.scale**2
            variances = torch.from_numpy(product / (product.mean() or 1)).float()
        return variances / (self.residuals.average(variances) or 1)

    def _compute_loss(self, model: NoiseModel) -> float:
        """Return the lowest loss of the model plus a uniform error of the predictor."""
        variances, uniform = self._compute_variances(model), self._compute_variances(WHITE)
        errors = _PREDICTOR_ERRORS[: 1 if model.is_white else None]
        return min(self.residuals.compute_loss(variances + each * uniform) for each in errors)

    def _explains_bright_regions(self, photons: PoissonGaussian, clean: Floats) -> bool:
        """Detail also grows with intensity, but the model then explains little of the residual."""
        residuals, unit = self.residuals, (photons.white_sigma / self.scaling.scale) ** 2
        variances = torch.from_numpy(unit * photons.compute_variances(clean))
        bright = variances >= residuals.average(variances)
        explained = residuals.noise_gain * residuals.average(variances, bright)
        return explained > _MIN_EXPLAINED * residuals.average(residuals.powers, bright)

    def _extend_by_feature(self, model: NoiseModel) -> NoiseModel | None:
        """Return `model` followed by a variance for each feature, if that is significant."""
        residuals, samples = self.residuals, self.samples
        if (
            not self.aligned
            or len(samples) < MIN_FEATURE_SAMPLES
            or samples[0].size < _MIN_FEATURES
        ):
            return None
        # The mean power of the other samples rules out most data, at a fraction of the cost.
        baseline = self._compute_variances(model).clamp(min=_VARIANCE_FLOOR)
        powers = residuals.powers / baseline
        terms = powers * residuals.valid / residuals.average(powers), residuals.valid.float()
        total, count = (each.sum(0) - each + _PRIOR_SAMPLE_COUNT for each in terms)
        factors, loss = total / count, residuals.compute_loss(baseline)
        is_likelier = residuals.compute_loss(baseline * factors) < loss - _MIN_FEATURE_GAIN
        if not (is_likelier and residuals.is_noise_variation(factors, baseline, strict=True)):
            return None
        if (transform := fit_per_feature(model.whiten(samples))) is None:
            return None
        # The residual has signal that the factors explain, so the fit must predict the gain too.
        variances = torch.from_numpy(transform.relative_std**2).expand_as(powers)
        expected_gain = np.log(residuals.average(variances)) - residuals.average(variances.log())
        return model.append_transform(transform) if expected_gain > _MIN_FEATURE_GAIN else None
