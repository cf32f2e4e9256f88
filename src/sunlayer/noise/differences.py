"""The noise model from differences between acquisitions of one signal, in which the signal cancels.

Models are compared by the Gaussian deviance of the differences d under a variance v and a relative
power spectrum P: mean(log v + d^2 / v) + mean(log P) for whitened d (Whittle, 1953).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod, sqrt
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.noise.blocks import Floats, compute_dct, extract_blocks
from sunlayer.noise.correlated import Correlated
from sunlayer.noise.heteroscedastic import HeteroscedasticNoise
from sunlayer.noise.level import NoiseLevel
from sunlayer.noise.model import WHITE, Transform, compute_channel_means
from sunlayer.noise.photon import PoissonGaussian
from sunlayer.noise.robust.analysis import NoiseAnalysis

# Tuned: the deviance per element that a model must gain; a 5% error in sigma costs about this.
_MIN_GAIN = 0.005
# Tuned: the gain for a map of levels, and the part of the intensity model's gain that is added.
_MIN_MAP_GAIN, _STABILIZATION_WEIGHT = 0.02, 0.25
# Tuned: a gain must also exceed this many times the number of parameters, per element.
_PARAMETER_PENALTY = 5
_MIN_ELEMENT_COUNT = 200  # Derived: these determine sigma to within 5%
_ELEMENTS_PER_REGRESSOR = 50  # Tuned: in a smaller sample, drift is not separated from noise
# Tuned: a square above this multiple of its variance, and above this quantile, is a spike.
_MAX_SQUARE, _SPIKE_QUANTILE = 16, 0.995
_VARIANCE_FLOOR = 0.02  # Tuned: relative to the mean variance; bounds the weight of dark elements
_WEIGHT_FLOOR = 0.3  # Tuned: added to the relative variance in a weight of the regression
_ITERATION_COUNT = 3  # Tuned: of reweighted least squares, and of the spectrum's refinement
_MIN_SLOPE = 1e-4  # Tuned: in sigmas; replaces a gain of 0, for which the transform is undefined
_MIN_POWER = 0.05  # Tuned: relative to the mean; stronger whitening distorts the signal too much
# Tuned: by the number of spatial axes; the windows of a periodogram, and those of a local level.
_SPECTRUM_LENGTHS, _LEVEL_LENGTHS = {1: 32, 2: 16, 3: 8}, {1: (33, 257), 2: (9, 33), 3: (5, 11)}
_MIN_WINDOW_COUNT = 30  # Tuned: the windows are shortened until there are this many
_PRIOR_COUNT = 4  # Tuned: the degrees of freedom with which a local level is shrunk toward 1
_MIN_GEARY_RATIO = 0.7  # Tuned: mean |z| over RMS z is 0.80 for Gaussian noise, and 0.64 for t(3)
_MODEL_ERROR = 0.02  # Tuned: an allowance in the standard error of sigma, relative to sigma

_TRANSFORM_TYPES = (PoissonGaussian, HeteroscedasticNoise, Correlated)


@dataclass(frozen=True)
class NoiseDifferences:
    """Realizations of the noise of `noisy`, which has shape (n, channels, *spatial)."""

    values: Floats  # (count, n, channels, *spatial); NaN where there is no measurement
    noisy: Floats
    intensity: Floats  # an estimate of the signal that is uncorrelated with `values`

    @classmethod
    def from_repeats(cls, repeats: NDArray[Any]) -> Self:
        """Take the noise of the mean of R `repeats` as (y[r + 1] - y[r]) / sqrt(2 R).

        Successive differences hold the least drift (von Neumann et al., 1941). With missing values,
        R is the harmonic mean of the number of repeats of an element.
        """
        repeats = np.where(np.isinf(repeats), np.nan, repeats.astype(float))
        counts = np.sum(~np.isnan(repeats), axis=0)
        mean = _fill_missing(np.nansum(repeats, axis=0) / np.where(counts, counts, np.nan))
        scale = sqrt(np.mean(1 / counts[counts > 0]) / 2) if counts.any() else 0.0
        return cls(_remove_drift(scale * np.diff(repeats, axis=0), mean), mean, mean)

    @classmethod
    def from_pairs(cls, noisy: NDArray[Any], clean: NDArray[Any]) -> Self:
        """Take the noise as `noisy` minus `clean`, which is in the same units."""
        noisy, clean = noisy.astype(float), clean.astype(float)
        intensity = _fill_missing(clean)
        values = _remove_drift((noisy - clean)[None], intensity)
        return cls(values, np.where(np.isnan(noisy), intensity, noisy), intensity)

    @property
    def is_informative(self) -> bool:
        """Whether enough differences are neither missing nor zero."""
        return bool(np.count_nonzero(np.nan_to_num(self.values)) >= _MIN_ELEMENT_COUNT)

    @property
    def is_gaussian(self) -> bool:
        """Whether the standardized differences lack heavy tails, by the ratio of Geary (1935)."""
        values = np.abs(self.values / np.sqrt(self._variance_fit[0]))
        values = values[~np.isnan(values) & (self._counts > 0)]
        return bool(values.mean() > _MIN_GEARY_RATIO * np.sqrt(np.square(values).mean()))

    def fit_analysis(self) -> NoiseAnalysis:
        """Return the model of the variance by intensity or channel, and of the correlation."""
        variances, transform = self._variance_fit
        sigma = sqrt(float(np.average(variances, weights=self._counts)))
        model = WHITE.append_transform(transform)
        if spectrum := _fit_spectrum(self._standardize(variances)):
            center = compute_channel_means(model.whiten(self.noisy))
            model = model.append_transform(replace(spectrum, centre=center))
        error = sigma * sqrt(1 / self._counts.sum() + _MODEL_ERROR**2)
        return NoiseAnalysis(model, NoiseLevel(sigma, error))

    def fit_sigma_map(self, relative_variances: NDArray[Any]) -> Floats | None:
        """Return each element's sigma if it depends on the sample, the feature or the position.

        `relative_variances` is a known factor. Averages of the squares over those groups are added
        greedily, while one lowers the deviance of the half of the differences that it did not use.
        """
        variances = base = self._variance_fit[0]
        standardized = self._standardize(base)
        ratios = standardized[::2] ** 2  # disjoint pairs of repeats are independent
        is_valid = ~np.isnan(self.values[::2]) & (self._counts > 0)
        is_train = is_valid & (np.random.default_rng(0).random(ratios.shape) < 0.5)
        gain, groups = _compute_gain(relative_variances), self._list_groups()
        while groups:
            factors = (_estimate_factor(group, ratios, is_train) for group in groups)
            gains = [
                np.mean(ratios - ratios / f - np.log(f), where=is_valid ^ is_train) for f in factors
            ]
            if not max(gains) > _MIN_MAP_GAIN + is_valid.sum() ** -0.5:
                break
            factor = _estimate_factor(groups.pop(int(np.argmax(gains))), ratios, is_valid)
            variances, ratios, gain = variances * factor, ratios / factor, gain + max(gains)
        # A map replaces the transforms that stabilize the variance and remove the correlation.
        cost = _MIN_MAP_GAIN + _STABILIZATION_WEIGHT * _compute_gain(base)
        if gain > cost and (spectrum := _fit_spectrum(standardized)):
            cost += _compute_gain(spectrum.compute_power_spectrum())
        if gain <= cost:
            return None
        return np.asarray(np.sqrt(variances * relative_variances / relative_variances.mean()))

    def refutes(self, analysis: NoiseAnalysis, alternative: NoiseAnalysis) -> bool:
        """Return whether the differences are significantly more likely under `alternative`.

        They cannot refute a transform of another family, which may describe more than a variance.
        """
        if not all(isinstance(each, _TRANSFORM_TYPES) for each in analysis.model.transforms):
            return False
        gain = self._compute_deviance(analysis) - self._compute_deviance(alternative)
        return gain > _MIN_GAIN + _PARAMETER_PENALTY / self._counts.sum()

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        """The number of differences at each element; 0 in constant regions, which have no noise."""
        is_active = np.any(np.nan_to_num(self.values) != 0, axis=0).astype(float)
        length = _LEVEL_LENGTHS[count_spatial_axes(is_active.shape[2:])][0]
        is_center = _sum_windows(is_active, length) < 0.5  # of a window without noise
        is_noisy = _sum_windows(is_center.astype(float), length) < 0.5
        return np.asarray(np.sum(~np.isnan(self.values), axis=0) * is_noisy)

    @cached_property
    def _variance_fit(self) -> tuple[Floats, Transform | None]:
        """The variance of each element, and the transform that equalizes it."""
        counts, shape = self._counts, compute_channel_means(self.noisy).shape
        squares = np.nansum(self.values**2, axis=0) / counts.clip(min=1)
        channels = zip(*(x.swapaxes(0, 1) for x in (squares, self.intensity, counts)), strict=True)
        lines = np.array([_fit_line(*channel) for channel in channels])
        slope, level, center = (column.reshape(shape) for column in lines.T)
        level = level.clip(min=_VARIANCE_FLOOR**2 * level.mean())
        weights = counts.sum(axis=(0, *range(2, counts.ndim))).reshape(shape)
        variance = float(np.average(level, weights=weights))
        gain = np.maximum(slope, _MIN_SLOPE * np.sqrt(level))
        photon = PoissonGaussian(gain, center - level / gain, level / gain**2, sqrt(variance))
        candidates: list[tuple[Floats, Transform | None]] = [
            (np.full(shape, variance), None),
            (level, HeteroscedasticNoise(np.sqrt(level / variance), center)),
            (np.maximum(level + gain * (self.intensity - center), _VARIANCE_FLOOR * level), photon),
        ]
        squares = _clip_spikes(squares, candidates[-1][0])
        penalty = _MIN_GAIN + _PARAMETER_PENALTY * level.size / counts.sum()
        deviances = [
            np.average(np.log(v) + squares / v, weights=counts) + index * penalty
            for index, (v, _) in enumerate(candidates)
        ]
        variances, transform = candidates[int(np.argmin(deviances))]
        return np.broadcast_to(variances, squares.shape), transform

    def _standardize(self, variances: Floats) -> Floats:
        """Return the differences over their standard deviation, without spikes, and 0 for NaN."""
        values = np.nan_to_num(self.values) * (self._counts > 0)
        squares = _clip_spikes(values**2, self._variance_fit[0])
        return np.asarray(np.sign(values) * np.sqrt(squares / variances))

    def _compute_deviance(self, analysis: NoiseAnalysis) -> float:
        reference = self._variance_fit[0]
        relative_sigma = analysis.prefilter.apply(self.noisy).relative_sigma
        variances, clean = np.square(analysis.level.sigma * relative_sigma), self.intensity
        for transform in analysis.model.transforms:
            variances = variances * transform.compute_variances(clean)
            clean = transform.compute_expected_transform(clean)
        floor = np.minimum(reference, _VARIANCE_FLOOR * compute_channel_means(reference))
        variances = np.maximum(variances, floor)
        white = self._standardize(variances).reshape(-1, *self.noisy.shape[1:])
        deviance = float(np.average(np.log(variances), weights=self._counts))
        for transform in analysis.model.transforms:
            if isinstance(transform, Correlated):
                white = replace(transform, centre=np.zeros(())).whiten(white)
                power = transform.compute_power_spectrum()
                deviance += float(np.log(power / power.mean()).mean())
        return deviance + float(np.square(white).sum() / self._counts.sum())

    def _list_groups(self) -> list[Callable[[Floats], Floats]]:
        """Return functions that sum over each sample, over each feature, and over local windows."""
        axes = tuple(range(2, self.noisy.ndim))
        lengths = _LEVEL_LENGTHS[count_spatial_axes(self.noisy.shape[2:])]
        groups: list[Callable[[Floats], Floats]] = [
            partial(np.sum, axis=axis, keepdims=True) for axis in (axes, 0)
        ]
        return groups + [partial(_sum_windows, length=length) for length in lengths]


def _compute_gain(variances: NDArray[Any]) -> float:
    """Return the deviance that knowing `variances` saves over knowing only their mean."""
    return float(np.log(variances.mean()) - np.log(variances).mean())


def _fill_missing(values: Floats) -> Floats:
    is_missing = np.isnan(values)
    return np.where(is_missing, 0 if is_missing.all() else np.nanmean(values), values)


def _sum_windows(values: Floats, length: int) -> Floats:
    axes = [axis for axis in range(2, values.ndim) if values.shape[axis] > 1]
    return np.asarray(
        uniform_filter(values, length, mode="constant", axes=axes) * length ** len(axes)
    )


def _remove_drift(differences: Floats, intensity: Floats) -> Floats:
    """Subtract a least-squares change of offset, gain and position from each sample and channel.

    To first order, a shift adds a multiple of the gradient (Lucas and Kanade, 1981).
    """
    axes = [axis for axis in range(2, intensity.ndim) if intensity.shape[axis] > 1]
    size, rank = prod(intensity.shape[2:]), 2 + len(axes)
    if size < _ELEMENTS_PER_REGRESSOR * rank:
        return differences
    centered = intensity - intensity.mean(axis=tuple(axes), keepdims=True)
    terms = [np.ones_like(centered), centered, *(np.gradient(centered, axis=a) for a in axes)]
    design = np.stack(terms, axis=-1).reshape(-1, size, rank)
    design /= np.abs(design).max(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
    result = np.empty_like(differences)
    for values, residuals in zip(differences, result, strict=True):
        weighted = (design * ~np.isnan(values).reshape(-1, size, 1)).swapaxes(1, 2)
        targets = np.nan_to_num(values).reshape(-1, size, 1)
        coefficients = np.linalg.pinv(weighted @ design, hermitian=True) @ (weighted @ targets)
        residuals[...] = values - (design @ coefficients).reshape(values.shape)
    # Exact zeros mark the regions that have no noise.
    return np.where(differences == 0, 0, result * sqrt(size / (size - rank)))


def _clip_spikes(squares: Floats, variances: Floats) -> Floats:
    """Winsorize the squares. The quantile protects low counts, whose squares are often large."""
    limit = max(_MAX_SQUARE, float(np.quantile(squares / variances, _SPIKE_QUANTILE)))
    return np.minimum(squares, limit * variances)


def _fit_line(
    squares: Floats, intensity: Floats, counts: NDArray[np.intp]
) -> tuple[float, float, float]:
    """Return the slope, the mean variance and the mean intensity, by reweighted least squares."""
    center, is_valid = float(intensity.mean()), counts > 0
    squares, x, counts = squares[is_valid], intensity[is_valid], counts[is_valid]
    if not squares.any():
        return 0.0, 0.0, center
    center = float(np.average(x, weights=counts))
    slope, level, x = 0.0, float(np.average(squares, weights=counts)), x - center
    for iteration in range(_ITERATION_COUNT + 1):
        variances = np.maximum(level + slope * x, _VARIANCE_FLOOR * level)
        targets = _clip_spikes(squares, variances) if iteration else squares
        weights = counts / (variances / level + _WEIGHT_FLOOR) ** 2
        deviations = x - np.average(x, weights=weights)
        moment = float(np.sum(weights * deviations**2))
        slope = max(0.0, float(np.sum(weights * deviations * targets)) / moment) if moment else 0.0
        level = float(np.average(targets - slope * x, weights=weights))
    return slope, level, center


def _estimate_factor(
    total: Callable[[Floats], Floats], ratios: Floats, mask: NDArray[np.bool_]
) -> Floats:
    """Return the posterior mean of a group's variance, under a prior that is centered on 1."""
    sums, counts = (total(each.sum(axis=0, dtype=float)) for each in (ratios * mask, mask))
    return (sums + _PRIOR_COUNT) / (counts + _PRIOR_COUNT)


def _fit_spectrum(standardized: Floats) -> Correlated | None:
    """Estimate the power spectrum by averaged periodograms, or return None if it is flat.

    A window smooths the spectrum, so each iteration multiplies the estimate by the periodogram of
    the whitened noise.
    """
    noise = standardized.reshape(-1, 1, *standardized.shape[3:])
    length = _SPECTRUM_LENGTHS[count_spatial_axes(noise.shape[2:])]
    while length > 2 and noise.size < _MIN_WINDOW_COUNT * prod(
        min(n, length) for n in noise.shape[2:]
    ):
        length //= 2
    shape = tuple(min(n, length) for n in noise.shape[2:])
    transform = Correlated(np.zeros(shape), np.zeros(()))
    for iteration in range(_ITERATION_COUNT):
        windows = extract_blocks(transform.whiten(noise), shape).reshape(-1, 1, *shape)
        power = (
            np.square(compute_dct(windows)).mean(axis=(0, 1)) * transform.compute_power_spectrum()
        )
        logs = np.log(np.maximum(power / power.mean(), _MIN_POWER))
        if not iteration and -logs.mean() < _MIN_GAIN + _PARAMETER_PENALTY / len(windows):
            return None
        transform = replace(transform, spectrum=logs)
    return transform
