"""Stationary correlated noise, whitened in the DCT domain.

Its power spectrum is an averaged periodogram of the windows with the lowest activity, which is a
measure of their signal content. Frequencies are in cycles per element.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idctn
from scipy.ndimage import gaussian_filter

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.noise.blocks import (
    MIN_CENTERED_SAMPLES,
    Floats,
    Mask,
    compute_dct,
    extract_blocks,
    subtract_sample_mean,
    take_strided,
)
from sunlayer.noise.level import FULL_COVERAGE, NoiseLevel
from sunlayer.noise.model import LinearTransform, NoiseModel, compute_channel_means
from sunlayer.stored import stored

# Limit: elements used for detection; elements below which windows overlap; windows in a reference.
_DETECTION_ELEMENTS, _OVERLAP_ELEMENTS, _REFERENCE_WINDOWS = 2**19, 2**17, 512
_GAUSSIAN_MOMENT_RATIO = 2.19  # Derived: E[z^2] / E[|z|^0.5]^4 for a normal variable z

# Tuned: the constants of the estimate trade its resolution and variance for its bias from signal.
_WINDOW_LENGTHS = {1: 32, 2: 16, 3: 8}  # by number of spatial axes
_MIN_WINDOWS, _MIN_VALID_FRACTION, _ITERATION_COUNT = 60, 0.95, 3
_MIDDLE_START, _MIDDLE_END, _HIGH_START = 0.14, 0.3, 0.38  # of frequency bands
_MIN_ACTIVITY_WEIGHT, _MAX_POSITION_WEIGHT = 0.03, 10
# The low-activity windows are about this many, within these fractions of all. The mid-activity
# windows reach to this multiple of their number.
_SELECTED_COUNT, _SELECTED_FRACTIONS, _MID_ACTIVITY_FACTOR = 500, (0.06, 0.15), 2.5
_SMOOTHING_COUNT = 50  # periodogram values that the smoothing kernel should span
_MIN_POWER = 1e-4  # relative to the mean; bounds the gain of whitening
# Frequencies below the first are extrapolated, if mid- exceeds low-activity power by the second.
_MAX_EXTRAPOLATED_FREQUENCY, _MAX_ACTIVITY_RATIO = 0.2, 1.15
_MAX_EXTRAPOLATED_STEP, _EXTRAPOLATION_DAMPING = 0.3, 0.7  # in log power, toward frequency 0
# Tuned: allowances for relative errors in power, which trade interval width for coverage: per unit
# of the correction for signal, at extrapolated frequencies, and of a separable model.
_CORRECTION_ERROR, _EXTRAPOLATION_ERROR, SEPARABLE_ERROR = 2.5, 0.15, 0.1
# Tuned: a few lags do not resolve a stop band below this power, and a periodogram, which can
# contain signal, may change a separable model by at most this factor.
_MIN_SEPARABLE_POWER, _MAX_REFINEMENT = 0.1, 1.4

# Tuned: the detection thresholds trade missed correlation for false detections on texture.
_MIN_WINDOW_SIZE, _MIN_DETECTION_WINDOW_SIZE = 4, 24
_MIN_BAND_RATIO, _AXIS_BAND_END = 1.3, 0.1
_MAX_RELATIVE_EXCESS, _MAX_EXCESS = 0.12, 0.1  # of mid- over low-activity log power


class _Periodograms(NamedTuple):
    low: Floats  # mean of the windows with the lowest activity
    mid: Floats  # mean of the next windows in order of activity
    window_count: float  # effective number of windows in `low`


@stored("correlated_noise")
@dataclass(frozen=True)
class Correlated(LinearTransform):
    """Divides each DCT coefficient by the noise's amplitude, for samples of any shape."""

    spectrum: Floats  # log power at the frequencies of a window; the same for all channels
    centre: Floats
    relative_standard_error: float = 0.0  # of the total power

    name = "correlated"
    is_correlated = True

    @classmethod
    def from_correlations(cls, samples: Floats, correlations: dict[int, list[float]]) -> Self:
        """Build a separable model from the autocorrelations at lags 1, 2, ... along some axes."""
        shape = _choose_window_shape(samples.shape[2:])
        power = np.ones(shape)
        for axis, frequency in enumerate(_compute_frequencies(shape)[0], start=2):
            power *= compute_line_power(correlations.get(axis, ()), frequency)
        return cls(np.log(power / power.mean()), compute_channel_means(samples), SEPARABLE_ERROR)

    @property
    def relative_sigma_error(self) -> float:
        return self.relative_standard_error / 2

    def describe(self, sigma: float) -> str:
        power = self.compute_power_spectrum()
        correlations = [
            np.mean(np.moveaxis(power, axis, -1) * np.cos(np.pi * (np.arange(n) + 0.5) / n))
            for axis, n in enumerate(power.shape)
            if n > 1
        ] / power.mean()
        return "lag-1 autocorrelation " + ", ".join(f"{value:+.2f}" for value in correlations)

    def whiten(self, noisy: Floats) -> Floats:
        return _apply_dct_filter(noisy - self.centre, 1 / self._compute_amplitudes(noisy.shape[2:]))

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        return _apply_dct_filter(change, self._compute_amplitudes(change.shape[2:]))

    def compute_power_spectrum(self) -> Floats:
        return np.exp(self.spectrum)

    def refine_level(
        self, level: NoiseLevel, noisy: Floats, whitened: Floats, remainder: NoiseModel
    ) -> NoiseLevel:
        """Take sigma from low-activity windows, if there are enough.

        `estimate_noise` selects the lowest of several estimates, so it is biased by any band in
        which `spectrum` is too high.
        """
        shape = self.spectrum.shape
        if level.coverage <= FULL_COVERAGE or np.less(whitened.shape[2:], shape).any():
            return level
        if len(whitened) >= MIN_CENTERED_SAMPLES:
            whitened = subtract_sample_mean(whitened)
        if not (spectra := _compute_periodograms(whitened, np.ones(whitened.shape, bool), shape)):
            return level
        weights = np.exp(self.spectrum / 2) * (_compute_frequencies(shape)[1] >= _MIDDLE_START)
        low, mid = (np.average(each, weights=weights) for each in (spectra.low, spectra.mid))
        return replace(level, sigma=float(np.sqrt(low * min(1, low / mid))) or level.sigma)

    def refine_spectrum(self, measured: Floats) -> tuple[Self, float]:
        """Replace the power spectrum by `measured`, clipped to a band around the present one.

        Return the normalized transform, and the factor by which the variance changes.
        """
        power = self.compute_power_spectrum()
        ceiling = np.minimum(_MAX_REFINEMENT * power, power.max())
        power = np.clip(measured, power / _MAX_REFINEMENT, ceiling)
        return replace(self, spectrum=np.log(power / power.mean())), float(power.mean())

    def _compute_amplitudes(self, spatial: tuple[int, ...]) -> Floats:
        """Return the amplitude at each DCT frequency of a sample, for a mean power of 1."""
        dense = _interpolate_spectrum(self.spectrum, tuple(4 * n for n in self.spectrum.shape))
        return np.sqrt(np.exp(_interpolate_spectrum(self.spectrum, spatial)) / np.exp(dense).mean())


def compute_line_power(correlations: Sequence[float], frequency: Floats) -> Floats:
    """Return 1 + 2 sum_h correlation[h] cos(2 pi h f) over the lags h = 1, 2, ..., with a floor."""
    lags = enumerate(correlations, start=1)
    terms = (2 * value * np.cos(2 * np.pi * lag * frequency) for lag, value in lags)
    return np.maximum(sum(terms, np.ones(frequency.shape)), _MIN_SEPARABLE_POWER)


def compute_lag_one_autocorrelation(residual: NDArray[Any]) -> float:
    """Return the lag-1 autocorrelation of largest magnitude among the spatial axes.

    `residual` has shape (n, channels, *spatial). White noise gives 0.
    """
    power = np.square(residual).mean(dtype=float)
    lines = [np.moveaxis(residual, axis, 0) for axis in range(2, residual.ndim)]
    products = [(line[1:] * line[:-1]).mean(dtype=float) for line in lines if len(line) > 1]
    return float(max(products, key=abs) / power) if products and power > 0 else 0.0


def _choose_window_shape(spatial: tuple[int, ...]) -> tuple[int, ...]:
    max_length = _WINDOW_LENGTHS[count_spatial_axes(spatial)]
    return tuple(min(n, max_length, max(4, n // 3)) for n in spatial)


def _compute_frequencies(shape: tuple[int, ...]) -> tuple[tuple[Floats, ...], Floats]:
    """Return a window's DCT frequencies along each axis, and their Euclidean norm."""
    grids = np.meshgrid(*(np.arange(n) / (2 * n) for n in shape), indexing="ij")
    return tuple(grids), np.sqrt(np.sum(np.square(grids), axis=0))


def _apply_dct_filter(samples: Floats, gains: Floats) -> Floats:
    spectra = compute_dct(samples)
    spectra *= gains
    return idctn(spectra, axes=range(2, samples.ndim), norm="ortho", overwrite_x=True, workers=-1)


def _interpolate_spectrum(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Interpolate linearly to the DCT frequencies of an array of this `shape`."""
    for axis, (source, target) in enumerate(zip(values.shape, shape, strict=True)):
        indices = np.arange(target) * source / target
        weights = np.stack([np.interp(indices, np.arange(source), row) for row in np.eye(source)])
        values = np.moveaxis(np.moveaxis(values, axis, -1) @ weights, -1, axis)
    return values


def fit_correlated(samples: Floats, *, skip_detection: bool, mask: Mask) -> Correlated | None:
    """Estimate the power spectrum from the low-activity windows that lie almost wholly in `mask`.

    A short window smooths a spectrum, so each iteration whitens the data by the current estimate,
    and multiplies that estimate by the periodogram of the result.
    """
    shape = _choose_window_shape(samples.shape[2:])
    min_size = _MIN_WINDOW_SIZE if skip_detection else _MIN_DETECTION_WINDOW_SIZE
    if prod(shape) < min_size or samples.size // prod(shape) < _MIN_WINDOWS:
        return None
    frequency = _compute_frequencies(shape)[1]
    transform = Correlated(np.zeros(shape), center := compute_channel_means(samples))
    if len(samples) >= MIN_CENTERED_SAMPLES:
        samples = samples - samples.mean(axis=0) + center
    if not skip_detection:
        subset = np.s_[:: ceil(samples.size / _DETECTION_ELEMENTS)]
        spectra = _compute_periodograms(samples[subset] - center, mask[subset], shape)
        if spectra is None or not _is_correlation_significant(spectra):
            return None
    for _ in range(_ITERATION_COUNT):
        if (spectra := _compute_periodograms(transform.whiten(samples), mask, shape)) is None:
            return None
        low, mid, window_count = spectra
        width = (_SMOOTHING_COUNT / window_count) ** (1 / len(shape)) / 2
        reliable = frequency >= _find_min_reliable_frequency(spectra, frequency)
        # The excess of `mid` over `low` is signal, and `low` is assumed to contain as much.
        excess = _smooth_masked(np.log(mid / low + _MIN_POWER), reliable, 2 * width).clip(min=0)
        update = _smooth_masked(np.log(low / low.mean() + _MIN_POWER**2), reliable, width)
        power = np.exp(_extrapolate(transform.spectrum + update - excess, reliable, frequency))
        power /= power.mean()
        errors = np.where(reliable, _CORRECTION_ERROR * excess, _EXTRAPOLATION_ERROR)
        errors[frequency == 0] = 0  # frequency 0 is always extrapolated, and has no allowance
        sampling_error = np.sqrt(2 * np.mean(power**2) / power.size / window_count)
        standard_error = float(np.hypot(np.mean(power * errors), sampling_error))
        transform = Correlated(np.log(np.maximum(power, _MIN_POWER)), center, standard_error)
    return transform


def _compute_periodograms(
    samples: Floats, mask: Mask, shape: tuple[int, ...]
) -> _Periodograms | None:
    """Average the periodograms of low- and of mid-activity windows. None if there are too few.

    The windows for each frequency are selected by other frequencies, and by the mean activity at
    their position, so the selection does not bias the estimate.
    """
    density = 2 if mask.sum() < _OVERLAP_ELEMENTS else 1
    starts = [
        np.linspace(0, n - length, ceil((n - length) * density / length) + 1).round().astype(int)
        for n, length in zip(samples.shape[2:], shape, strict=True)
    ]
    windows = extract_blocks(samples.astype(np.float32), shape, starts)
    valid = (windows[..., 1:] == windows[..., :-1]).mean(axis=2) < 0.5
    valid &= extract_blocks(mask, shape, starts).mean(axis=2) > _MIN_VALID_FRACTION
    if valid.sum() < _MIN_WINDOWS:
        return None
    powers = np.square(compute_dct(windows.reshape(*valid.shape, *shape))).reshape(windows.shape)
    valid_powers, frequency = powers[valid], _compute_frequencies(shape)[1].ravel()
    reference = (take_strided(valid_powers, _REFERENCE_WINDOWS) ** 0.25).mean(0).clip(1e-9) ** 4
    relative = powers / reference
    # A frequency indicates signal to the extent that its power has heavier tails than noise has.
    weights = (1 - _GAUSSIAN_MOMENT_RATIO / relative[valid].mean(axis=0)).clip(_MIN_ACTIVITY_WEIGHT)
    is_centered = len(samples) >= MIN_CENTERED_SAMPLES
    weights *= (frequency < _MIDDLE_END) & ((frequency > 0) | is_centered)
    # Spectral leakage couples frequencies of equal parity, so each parity selects for the other.
    is_odd = (np.indices(shape).sum(axis=0) % 2 == 1).ravel()
    fraction = np.clip(_SELECTED_COUNT / valid.sum(), *_SELECTED_FRACTIONS)
    position_weight = min(len(samples) ** 0.5, _MAX_POSITION_WEIGHT)
    low, mid = np.empty((2, prod(shape)))
    for half in (is_odd, ~is_odd):
        activity = np.sqrt(relative @ (weights * ~half).astype(np.float32))
        activity = (activity + position_weight * activity.mean(axis=0))[valid]
        first, second = np.quantile(activity, [fraction, _MID_ACTIVITY_FACTOR * fraction])
        half_powers = valid_powers[:, half]
        low[half] = half_powers[activity <= first].mean(axis=0)
        mid[half] = half_powers[(activity >= first) & (activity <= second)].mean(axis=0)
    count = fraction * valid.mean() * samples.size / prod(shape)
    return _Periodograms(low.reshape(shape), mid.reshape(shape), count) if low.all() else None


def _is_correlation_significant(spectra: _Periodograms) -> bool:
    """Test whether a band's power differs from that of high frequencies, at any activity.

    Texture also has a sloping spectrum, but its power grows with the activity.
    """
    low, mid, window_count = spectra
    grids, frequency = _compute_frequencies(low.shape)
    pairs = [((frequency >= _MIDDLE_START) & (frequency < _MIDDLE_END), frequency >= _HIGH_START)]
    for grid in grids:  # correlation along one axis also appears at the others' high frequencies
        pairs.append(((grid < _AXIS_BAND_END) & (frequency >= _MIDDLE_END), grid >= _MIDDLE_END))
    for band, high in pairs:
        if band.any() and high.any():
            standard_error = (2 / window_count * (1 / band.sum() + 1 / high.sum())) ** 0.5
            contrast = abs(np.log(low[band].mean() / low[high].mean()))
            excess = np.log(np.mean(mid[band] / low[band]))
            is_noise = excess < min(_MAX_RELATIVE_EXCESS * contrast, _MAX_EXCESS)
            if is_noise and contrast > np.log(_MIN_BAND_RATIO) + 3 * standard_error:
                return True
    return False


def _find_min_reliable_frequency(spectra: _Periodograms, frequency: Floats) -> float:
    """Return the frequency below which even the low-activity windows contain signal."""
    rings = np.rint(frequency * 2 * max(frequency.shape))
    for ring in np.unique(rings[frequency < _MAX_EXTRAPOLATED_FREQUENCY])[::-1]:
        band = rings == ring
        # The ratio's variance is about 2 / n + 2 / (1.5 n), for n values in `low`.
        max_ratio = _MAX_ACTIVITY_RATIO + 2 * (3.2 / spectra.window_count / band.sum()) ** 0.5
        if not ring or spectra.mid[band].sum() > max_ratio * spectra.low[band].sum():
            break
    return float(frequency[rings > ring].min())


def _smooth_masked(values: Floats, mask: Mask, width: float) -> Floats:
    """Apply a Gaussian filter to the values in `mask` (normalized convolution)."""
    weights = gaussian_filter(mask.astype(float), width)
    return gaussian_filter(values * mask, width) / weights.clip(min=1e-9)


def _extrapolate(logs: Floats, reliable: Mask, frequency: Floats) -> Floats:
    """Fill the unreliable frequencies with the mean log power of the lowest reliable ring."""
    inner = reliable & (frequency < frequency[reliable].min() + 0.4 / max(frequency.shape))
    outer = reliable & ~inner & (frequency < frequency[inner].max() + 0.5 / max(frequency.shape))
    fill = logs[inner].mean()
    if (~reliable).sum() == 1 and outer.any():  # only frequency 0 is missing: continue the slope
        step = np.clip(fill - logs[outer].mean(), -_MAX_EXTRAPOLATED_STEP, _MAX_EXTRAPOLATED_STEP)
        fill += _EXTRAPOLATION_DAMPING * step
    return np.where(reliable, logs, fill)
