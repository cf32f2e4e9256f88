"""Independent noise whose variance depends on the channel or on the feature."""

from dataclasses import astuple, dataclass
from math import ceil

import numpy as np
from scipy.ndimage import gaussian_filter, median_filter

from sunlayer.noise.blocks import Floats
from sunlayer.noise.level import estimate_noise
from sunlayer.noise.model import LinearTransform, compute_channel_means
from sunlayer.stored import stored

MAX_CHANNELS = 16  # Limit: more channels are treated as features
_GROUP_SIZE = 256  # Limit: features per factor analysis
MIN_FEATURE_SAMPLES = 20  # Tuned: fewer do not determine the factors
_MIN_RELATIVE_STD = 0.02  # Tuned: bounds the gain that whitening applies to a noiseless feature
_MIN_CHANNEL_RATIO = 1.1  # Tuned: of sigmas; a lower one can come from fine detail
_SQUARE_CAP, _CAPPED_MEAN = 4, 0.9205  # Derived: E[min(z^2, 4)] for a standard normal z
# Tuned: in elements, and in sigmas. A larger offset, as between a table's columns, is subtracted.
_CENTER_WIDTH, _MAX_OFFSET = 2, 10
_ITERATION_COUNT = 4  # Tuned: of each fixed-point iteration; trades convergence for time
_EDGE_MARGIN = 1.05  # Tuned: keeps eigenvalues at the Marchenko-Pastur edge out of the factors


@stored("heteroscedastic_noise")
@dataclass(frozen=True)
class HeteroscedasticNoise(LinearTransform):
    """Divides by relative standard deviations, whose mean square is 1."""

    relative_std: Floats  # broadcasts to a sample
    centre: Floats

    @property
    def is_position_dependent(self) -> bool:
        return self.relative_std[0].size > 1

    @property
    def name(self) -> str:
        return "per-feature" if self.is_position_dependent else "per-channel"

    def describe(self, sigma: float) -> str:
        sigmas = sigma * self.relative_std.ravel()
        if self.is_position_dependent or len(sigmas) > 8:
            return f"levels from {sigmas.min():.3g} to {sigmas.max():.3g}"
        return "levels " + ", ".join(f"{value:.3g}" for value in sigmas)

    def whiten(self, noisy: Floats) -> Floats:
        return (noisy - self.centre) / self.relative_std

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        return change * self.relative_std

    def compute_variances(self, clean: Floats) -> Floats:
        return np.broadcast_to(self.relative_std**2, clean.shape)


def _build_transform(
    sigmas: Floats, center: Floats, data_std: Floats | float = np.inf
) -> HeteroscedasticNoise | None:
    """Normalize `sigmas` and apply a floor, which is lower where `data_std` is small."""
    if not sigmas.any():
        return None
    rms = np.sqrt(np.mean(sigmas**2))
    floor = _MIN_RELATIVE_STD * np.where(data_std, np.minimum(data_std, rms), rms)
    return HeteroscedasticNoise(np.maximum(sigmas, floor) / rms, center)


def estimate_channel_levels(samples: Floats) -> Floats:
    """Return the fields of each channel's `NoiseLevel`, with shape (channels, 3)."""
    return np.array([astuple(estimate_noise(samples[:, [i]])) for i in range(samples.shape[1])])


def fit_per_channel(samples: Floats, *, skip_detection: bool) -> HeteroscedasticNoise | None:
    """Estimate each channel's sigma. Detection requires a difference beyond 3 standard errors."""
    if not (skip_detection or 1 < samples.shape[1] <= MAX_CHANNELS):
        return None
    sigmas, errors, _ = estimate_channel_levels(samples).T
    # A noiseless channel, such as alpha, is detected too: whitening scales it far above the noise.
    highest, lowest = (sigmas - 3 * errors).max(), (sigmas + 3 * errors).min()
    if not skip_detection and highest <= _MIN_CHANNEL_RATIO * lowest:
        return None
    center = compute_channel_means(samples)
    data_std = np.sqrt(compute_channel_means(np.square(samples - center)))
    return _build_transform(sigmas.reshape(center.shape), center, data_std)


def fit_per_feature(samples: Floats, *, skip_detection: bool = True) -> HeteroscedasticNoise | None:
    """Estimate each feature's sigma as its unique variance in a factor analysis.

    This has no test of its own: `select_variance_model` decides whether the result is needed.
    """
    count, shape, mean = len(samples), samples.shape[1:], samples.mean(axis=0)
    rows = (samples - mean).reshape(count, -1)
    if count < MIN_FEATURE_SAMPLES or (varying := np.flatnonzero(np.ptp(rows, axis=0))).size < 2:
        return None
    groups = np.array_split(varying, ceil(len(varying) / _GROUP_SIZE))
    varying_logs = np.log(np.concatenate([_fit_factor_analysis(rows[:, x]) for x in groups]))
    logs = np.full(rows.shape[1], np.median(varying_logs))
    logs[varying] = varying_logs
    sigmas = np.exp(_shrink_log_variances(logs.reshape(shape), (2 / count) ** 0.5) / 2)
    # Stages cannot denoise the center, so it must not hold the noise of the mean.
    center = gaussian_filter(mean, _CENTER_WIDTH, axes=tuple(range(1, mean.ndim)))
    return _build_transform(
        sigmas, np.where(abs(mean - center) > _MAX_OFFSET * sigmas, mean, center)
    )


def _fit_factor_analysis(rows: Floats) -> Floats:
    """Return the unique variances of the columns of centered `rows`.

    Each iteration scales the covariance by the current variances, takes the eigenvectors above the
    Marchenko-Pastur edge as factors, and updates the variances from the remaining eigenvalues.
    """
    count, size = rows.shape
    covariance = rows.T @ rows / (count - 1)
    variances = np.diag(covariance).copy()
    edge = _EDGE_MARGIN * (1 + (size / count) ** 0.5) ** 2
    for _ in range(_ITERATION_COUNT):
        scale = np.sqrt(variances)
        eigenvalues, components = np.linalg.eigh(covariance / scale / scale[:, None])
        rank = min(int((eigenvalues > edge).sum()), min(count, size) // 2)
        weights = components[:, : size - rank] ** 2
        unique = weights @ eigenvalues[: size - rank].clip(min=0) / weights.sum(1).clip(min=0.05)
        variances *= (unique * (count - 1) / (count - 1 - rank)).clip(min=1e-3)
    factors = components[:, size - rank :]
    residuals = rows / scale
    residuals -= residuals @ factors @ factors.T
    squares = residuals**2 / (residuals**2).mean(axis=0).clip(min=1e-24)
    # Fine detail is sparse, so a winsorized variance excludes most of it.
    noise_fraction = np.ones(size)
    for _ in range(_ITERATION_COUNT):
        noise_fraction = np.minimum(squares, _SQUARE_CAP * noise_fraction).mean(0) / _CAPPED_MEAN
    return variances * noise_fraction.clip(min=1e-3)


def _shrink_log_variances(logs: Floats, standard_error: float) -> Floats:
    """Shrink a map of log variances toward a smoothed copy, by the James-Stein factor.

    Entries more than 4 standard errors from their local median are kept unchanged.
    """
    axes = tuple(range(1, logs.ndim))
    median = median_filter(logs, 5 if logs.ndim == 2 else 3, axes=axes, mode="mirror")
    is_outlier = abs(logs - median) > 4 * standard_error
    # The log of a sample variance is biased by -standard_error^2 / 2.
    inliers = np.where(is_outlier, median, logs) + standard_error**2 / 2
    smoothed = gaussian_filter(inliers, 2, axes=axes)
    gain = max(0, 1 - standard_error**2 / (float(np.mean((inliers - smoothed) ** 2)) or 1))
    return np.where(is_outlier, logs, smoothed + (inliers - smoothed) * gain)
