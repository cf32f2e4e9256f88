"""Detect signal that a prior removed from a sample, and restore it.

A prior shrinks each sample toward the typical, which leaves rare features in the residual. A
multiscale scan statistic tests the residual's sum and energy in overlapping dyadic windows, from
one element to the whole sample. Samples that pass every test are not changed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import log
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from sunlayer.denoisers.sliding_dct import denoise_sliding_dct
from sunlayer.stored import stored
from sunlayer.training.risk import RiskEstimator
from sunlayer.training.stage import Stage, apply_in_blocks

# Tuned: per sample of pure noise, against sensitivity. Half goes to the test of single elements.
_FALSE_ALARM_RATE = 0.005
_MIN_CALIBRATION_SAMPLES = 10  # Derived: the minimum for a ninth decile.
_MIN_RESIDUAL_STD = 0.05  # Tuned: over sigma; a stage that removes less would flag every sample.
# Tuned: the fitted tail replaces that of noise only beyond this many standard errors of a quantile.
_QUANTILE_Z_SCORE = 3
# Derived: for a Gumbel variable, the 0.9 quantile lies log(6.6) scale units above the median.
_GUMBEL_QUANTILE_RANGE = log(6.6)
_MAX_EXACT_WINDOW = 4  # Tuned: smaller detections are restored unfiltered, as a filter blurs them.
_MIN_ENERGY_WINDOW = 32  # Tuned: in smaller windows, the energy adds little to the sums.
_MAX_SCORE = 5.0  # Tuned: keeps rare features out of the skewness.
_BLOCK_ELEMENTS = 2**20  # Tuned: bounds the working memory.
_PROBE_STEP = 0.5  # Tuned: in residual standard deviations; smooths the filter's hard threshold.


class _ScanTest(NamedTuple):
    scores: Tensor  # (n, channels, *windows): standard normal under pure noise
    strides: tuple[int, ...]  # windows are two strides wide; empty for single elements
    is_exact: bool  # whether a detection is restored unfiltered

    @property
    def maxima(self) -> Tensor:
        return self.scores.flatten(1).amax(1)


@stored("residual_outlier_detector")
@dataclass(frozen=True)
class ResidualOutlierDetector:
    """The standard deviation of an inlier's residual, and the threshold of each test."""

    residual_std: float
    thresholds: tuple[float, ...]

    @classmethod
    def calibrate(
        cls, residuals: Tensor, sigma: float, false_alarm_rate: float = _FALSE_ALARM_RATE
    ) -> Self:
        """Set the thresholds from held-out `residuals`, most of which are inliers.

        A threshold is Bonferroni's for pure noise, or higher if inliers leave more than noise.
        """
        is_empirical = len(residuals) >= _MIN_CALIBRATION_SAMPLES
        std = float(residuals.flatten(1).square().mean(1).median().sqrt())
        std = min(max(std, _MIN_RESIDUAL_STD * sigma), sigma) if is_empirical else sigma
        tests, thresholds = list(_scan_windows(residuals / std)), []
        for index, test in enumerate(tests):
            rate = false_alarm_rate / 2 / (len(tests) - 1 if index else 1)
            threshold = -NormalDist().inv_cdf(rate / 2 / test.scores[0].numel())
            if is_empirical:
                # Half the squared maximum has an exponential tail; extrapolate two quantiles.
                levels = test.maxima.clamp(min=0).square() / 2
                median, high = levels.quantile(levels.new_tensor([0.5, 0.9])).tolist()
                width = max(0.0, high - _QUANTILE_Z_SCORE / len(levels) ** 0.5 - median)
                level = median + width * log(0.5 / rate) / _GUMBEL_QUANTILE_RANGE
                threshold = max(threshold, (2 * level) ** 0.5)
            thresholds.append(threshold)
        return cls(std, tuple(thresholds))

    def restore_outliers(self, noisy: Tensor, estimate: Tensor) -> Tensor:
        """Add the detected signal to `estimate`, in place, and return which samples had any."""
        count = max(1, _BLOCK_ELEMENTS // noisy[0].numel())
        pairs = zip(noisy.split(count), estimate.split(count), strict=True)
        is_outlier = torch.cat([self._detect((y - x).div_(self.residual_std)) for y, x in pairs])
        if is_outlier.any():
            for indices in is_outlier.nonzero()[:, 0].split(count):
                residual = (noisy[indices] - estimate[indices]).div_(self.residual_std)
                estimate[indices] += self._estimate_signal(residual) * self.residual_std
        return is_outlier

    def _detect(self, residual: Tensor) -> Tensor:
        maxima = torch.stack([test.maxima for test in _scan_windows(residual)], 1)
        return (maxima > maxima.new_tensor(self.thresholds)).any(1)

    def _estimate_signal(self, residual: Tensor) -> Tensor:
        region, exact_region = torch.zeros((2, *residual.shape)).to(residual.device, torch.bool)
        for test, threshold in zip(_scan_windows(residual), self.thresholds, strict=True):
            mask = _expand_detections(test.scores > threshold, test.strides, residual.shape)
            region |= mask
            if test.is_exact:
                exact_region |= mask
        filtered = denoise_sliding_dct(residual)
        signal = torch.where(exact_region, residual, filtered * region)
        # Signal that the filter misses shows as energy above that of the noise that it removed, and
        # is kept by James-Stein shrinkage. A probe measures that noise, by Stein's lemma.
        remainder = (residual - signal) * region
        probe = torch.randn(remainder.shape[1:], generator=torch.Generator().manual_seed(0))
        probe = probe.sign().to(remainder)
        gain = (
            (denoise_sliding_dct(residual + _PROBE_STEP * probe) - filtered) * probe / _PROBE_STEP
        )
        axes = tuple(range(1, remainder.ndim))
        noise_energy = ((1 - gain) * (region & ~exact_region)).sum(axes, keepdim=True).clamp(min=0)
        energy = remainder.square().sum(axes, keepdim=True).clamp(min=1e-12)
        return signal + remainder * (1 - noise_energy / energy).clamp(min=0)


def calibrate_on_stage(
    stage: Stage,
    estimator: RiskEstimator,
    calibrate: Callable[..., ResidualOutlierDetector] = ResidualOutlierDetector.calibrate,
) -> ResidualOutlierDetector:
    """Calibrate a detector on the residuals of `stage` for the inputs of `estimator`."""
    residuals = estimator.inputs - apply_in_blocks(stage, estimator.observation)
    detector = calibrate(residuals, estimator.sigma)
    if estimator.is_gaussian:
        return detector
    # Noise with a long tail, such as low counts, needs higher thresholds.
    scores = (residuals / detector.residual_std).clamp(-_MAX_SCORE, _MAX_SCORE)
    skewness = float((scores**3).mean() / scores.square().mean().clamp(min=1e-12) ** 1.5)
    return replace(detector, thresholds=tuple(x * (1 + abs(skewness)) for x in detector.thresholds))


def _scan_windows(residual: Tensor) -> Iterator[_ScanTest]:
    yield _ScanTest(residual.abs(), (), is_exact=True)
    sums, energies, counts = residual, residual.square(), torch.ones_like(residual[:1, :1])
    strides, size = [1] * (residual.ndim - 2), 1
    while axes := [axis for axis in range(2, sums.ndim) if sums.shape[axis] > 1]:
        size *= 2 ** len(axes)
        sums, counts = _sum_pairs(sums, axes, 1), _sum_pairs(counts, axes, 1)
        yield _ScanTest(sums.abs().mul_(counts.rsqrt()), tuple(strides), size <= _MAX_EXACT_WINDOW)
        disjoint = [slice(None, None, 2 if axis in axes else 1) for axis in range(sums.ndim)]
        if size < _MIN_ENERGY_WINDOW:
            energies = _sum_pairs(energies, axes, 2)
        else:
            # The cube root of a chi-square is close to normal (Wilson and Hilferty, 1931).
            energies, variance = _sum_pairs(energies, axes, 1), 2 / (9 * counts)
            scores = ((energies / counts) ** (1 / 3) - 1 + variance) * variance.rsqrt()
            yield _ScanTest(scores, tuple(strides), is_exact=False)
            energies = energies[*disjoint]
        sums, counts = sums[*disjoint], counts[*disjoint]
        strides = [2 * n if axis in axes else n for axis, n in enumerate(strides, start=2)]


def _sum_pairs(values: Tensor, axes: list[int], stride: int) -> Tensor:
    """Add adjacent elements along each axis, after padding it with zero to an even length."""
    for axis in axes:
        if values.shape[axis] % 2:
            values = _pad_axis(values, axis, 0, 1)
        leading = [slice(None)] * axis
        values = values[*leading, :-1:stride] + values[*leading, 1::stride]
    return values


def _expand_detections(detections: Tensor, strides: tuple[int, ...], shape: torch.Size) -> Tensor:
    """Return the mask of the elements that lie in any window with a detection."""
    for axis, stride in enumerate(strides, start=2):
        cells = _pad_axis(detections, axis, 1, 0) | _pad_axis(detections, axis, 0, 1)
        indices = torch.arange(shape[axis], device=cells.device) // stride
        detections = cells.index_select(axis, indices)
    return detections


def _pad_axis(values: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad(values, [0, 0] * (values.ndim - 1 - axis) + [before, after])
