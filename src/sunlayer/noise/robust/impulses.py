"""Isolated values far from their prediction: hot pixels, cosmic rays, heavy tails."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import torch
from torch import Tensor

from sunlayer.noise.defects.local_statistics import (
    MEAN_TO_STD,
    MEDIAN_TO_STD,
    apply_median_filter,
    average_intact_neighbors,
    compute_local_scale,
)
from sunlayer.noise.defects.spike_shape import grow_tracks
from sunlayer.noise.defects.spikes import MIN_SCALE, SPIKE_THRESHOLD, SpikeFilter
from sunlayer.noise.robust.predictor import MIN_ALIGNED_SAMPLES, LeaveOneOutPredictor
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.windows import average_windows, compute_quantile, list_spatial_axes
from sunlayer.stored import stored

# Tuned: in local standard deviations; they trade missed impulses for lost detail. They apply to
# symmetric tails, and to the ends of the range. Beyond the last, an impulse is evidence in a region
# of high activity too.
_TAIL_THRESHOLD, _EXTREME_THRESHOLD, _CERTAIN_THRESHOLD = 3.5, 2.0, 30.0
_SCREENING_QUANTILE, _ITERATION_COUNT = 0.75, 3  # Tuned: robust to impulses; enough to converge
# Tuned: impulses are filtered if, below this quantile of the local scale, they have this fraction
# of the residual's energy. Fewer do not affect a fit.
_LOW_ACTIVITY_QUANTILE, _MIN_ENERGY_FRACTION = 0.6, 0.05
# Tuned: the thresholds for classifying impulses as noise trade kept noise for removed signal.
_MIN_NOISE_COUNT = 8  # impulses, to test their distribution
_MAX_CLUSTERING = 3.0  # rate of impulses beside an impulse, over their mean rate
_MIN_SIGNAL_RATIO = 1.1  # variance of the filtered data, over that of its residual
_MIN_EXTREME_FRACTION = 0.8  # of the impulses at the ends of the range, for salt-and-pepper noise
_MIN_MINORITY_FRACTION = 0.2  # of the impulses that have the rarer sign, for symmetric tails


@stored("impulse_filter")
@dataclass(frozen=True)
class ImpulseFilter:
    """Replaces impulses by their leave-one-out prediction, in standardized samples."""

    predictor: LeaveOneOutPredictor
    min_scale: Tensor  # of a residual; by feature, for aligned samples
    threshold: float
    is_noise: bool = False  # if not, the impulses may be signal, and are restored afterwards
    limits: tuple[float, float] | None = None  # if given, impulses lie at or beyond these values
    interpolates: bool = False  # whether those start from their neighbors within `limits`
    spikes: SpikeFilter | None = None  # runs first: tracks and hot pixels predict themselves

    @classmethod
    def from_samples(
        cls,
        samples: Tensor,
        valid: Tensor,
        quantum: float,
        *,
        aligned: bool,
        despike: bool = False,
        is_heavy_tailed: bool = False,
    ) -> Self | SpikeFilter | None:
        """Fit data whose values differ by at least `quantum`. None if it has no impulses.

        Spikes that are too few to affect a fit get a `SpikeFilter` alone, which is faster.

        Parameters
        ----------
        despike
            Return a filter however few the spikes are.
        is_heavy_tailed
            Treat impulses as noise, without the tests for that.
        """
        result = cls._fit(samples, valid, quantum, aligned, is_heavy_tailed)
        if result is not None and result.is_noise and not despike:
            return result
        spikes = SpikeFilter.from_samples(
            samples, valid, quantum, aligned=aligned, despike=despike, has_spikes=bool(result)
        )
        return spikes if result is None else replace(result, spikes=spikes)

    @classmethod
    def _fit(
        cls, samples: Tensor, valid: Tensor, quantum: float, aligned: bool, is_specified: bool
    ) -> Self | None:
        """Return None if impulses do not matter to a fit, unless they are specified as noise.

        Symmetric heavy tails, and impulses at the ends of the range, are noise if they fall at
        random, and if signal remains without them. Fine detail is concentrated in regions of
        high activity, so only the others count as evidence.
        """
        is_collection = aligned and len(samples) >= MIN_ALIGNED_SAMPLES
        center = samples.median(0).values if is_collection else 0
        median = center + apply_median_filter(samples - center)
        deviations = (samples - median).abs()
        typical = compute_quantile(deviations[valid], _SCREENING_QUANTILE)
        scale = compute_local_scale(apply_median_filter(deviations))
        if is_collection:  # features where most samples have a narrow peak
            rank = ceil(_SCREENING_QUANTILE * len(samples))
            scale = scale.maximum(deviations.kthvalue(rank, 0).values)
        outliers = valid & (deviations > SPIKE_THRESHOLD * scale.clamp(min=max(quantum, typical)))
        energies = deviations.square()
        is_negligible = energies[outliers].sum() <= _MIN_ENERGY_FRACTION / 2 * energies[valid].sum()
        if is_negligible and not is_specified:
            return None
        initial = torch.where(outliers, median, samples)
        residuals = Residuals.from_samples(initial, valid, aligned=aligned)
        deviations = residuals.values.abs()
        typical = MEDIAN_TO_STD * compute_quantile(deviations[valid], 0.5)
        min_scale = torch.tensor(max(quantum, typical, MIN_SCALE))
        if residuals.predictor.subspace is not None:
            min_scale = min_scale.maximum(MEAN_TO_STD * deviations.mean(0))
        result = cls(residuals.predictor, min_scale, SPIKE_THRESHOLD)
        filtered, impulses, prediction, scale = result._filter(samples, valid)
        selected = valid & (scale <= compute_quantile(scale[valid], _LOW_ACTIVITY_QUANTILE))
        deviations = samples - prediction
        selected |= valid & (deviations.abs() > _CERTAIN_THRESHOLD * scale)
        evidence = impulses & selected
        energies = deviations.square()
        is_negligible = energies[evidence].sum() <= _MIN_ENERGY_FRACTION * energies[selected].sum()
        if is_negligible and not is_specified:
            return None

        values, count = samples[evidence], max(1, int(impulses.sum()))
        axes = list_spatial_axes(samples)
        rates = average_windows(impulses.float(), axes, 1, exclude_center=True)
        is_random = rates[impulses].mean() < _MAX_CLUSTERING * count / valid.sum() + 1 / count
        residual_power = (filtered - prediction)[valid].square().mean()
        has_signal = filtered[valid].var() > _MIN_SIGNAL_RATIO * residual_power
        is_testable = len(values) >= _MIN_NOISE_COUNT
        if not (is_specified or (is_testable and is_random and has_signal)):
            return result
        low, high = float(samples[valid].min()), float(samples[valid].max())
        extreme_fraction = ((values == low) | (values == high)).float().mean()
        if is_testable and extreme_fraction > _MIN_EXTREME_FRACTION:
            limits = low + 1e-6 * (high - low), high - 1e-6 * (high - low)
            result = replace(result, threshold=_EXTREME_THRESHOLD, limits=limits, interpolates=True)
        elif (
            is_specified
            or deviations[evidence].sign().mean().abs() < 1 - 2 * _MIN_MINORITY_FRACTION
        ):
            result = replace(result, threshold=_TAIL_THRESHOLD)
        else:
            return result
        filtered, impulses = result(samples, valid)
        predictor = LeaveOneOutPredictor.from_samples(filtered, valid & ~impulses, aligned=aligned)
        return replace(result, predictor=predictor, is_noise=True)

    def __call__(self, samples: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return the samples without their impulses, and the mask of those."""
        if self.spikes is None:
            return self._filter(samples, valid)[:2]
        samples, spike_mask = self.spikes(samples, valid)
        filtered, impulses, prediction, scale = self._filter(samples, valid)
        if not self.is_noise:  # a long line is signal
            impulses &= grow_tracks(
                impulses, (samples - prediction).abs() > _TAIL_THRESHOLD * scale
            )
        return torch.where(impulses, filtered, samples), spike_mask | impulses

    def _filter(self, samples: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the filtered samples, the impulses, the prediction and the local scale."""
        if self.limits is not None:
            valid = valid & ((samples <= self.limits[0]) | (samples >= self.limits[1]))
        # The median only initializes: it also flags narrow features that the predictor explains.
        center = self.predictor.get_mean()
        prediction = center + apply_median_filter(samples - center)
        if self.interpolates:  # a run of impulses outvotes the median
            fills = center + average_intact_neighbors(samples - center, ~valid)
            prediction = torch.where(valid, fills, prediction)
        deviations = apply_median_filter((samples - prediction).abs())
        for iteration in range(1 + _ITERATION_COUNT):
            scale = compute_local_scale(deviations).maximum(self.min_scale)
            impulses = valid & ((samples - prediction).abs() > self.threshold * scale)
            if self.limits is not None and iteration < _ITERATION_COUNT:
                impulses = valid
            filtered = torch.where(impulses, prediction, samples)
            if iteration < _ITERATION_COUNT:
                prediction = self.predictor.predict(filtered)
                deviations = (filtered - prediction).abs()
        return filtered, impulses, prediction, scale
