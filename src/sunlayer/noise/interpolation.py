"""Residuals of polynomial leave-one-out interpolation, with covariates independent of them.

The residual c = K y is a high-order finite difference, scaled to unit norm. Under independent
noise, E c^2 = K^2 variance + (K x)^2. A fitted predictor leaves less noise in its residual, and
this one less signal, which suits a regression for the variance.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d, maximum_filter, minimum_filter

from sunlayer.noise.blocks import Floats, Mask

# Tuned: by the number of axes. The residual's kernel along each axis, and the length of the window
# of the covariates, trade bias from signal for resolution.
_KERNELS = {1: (1, -4, 6, -4, 1), 2: (1, -2, 1), 3: (1, -2, 1)}
_WINDOW_LENGTHS = {1: 13, 2: 5, 3: 5}
_MIN_AXIS_LENGTH = 5  # Derived: the length of the longest kernel
_GRADIENT = np.array([-1, 0, 1]) / 2**0.5  # Derived: the central difference, of unit norm
_MIN_SATURATED_FRACTION = 1e-3  # Tuned: of the elements at the maximum, to count as saturation
# Tuned: of windows with one count to constant windows, for those to be dark and not padding.
_MIN_SINGLE_COUNT_RATIO = 0.05


class InterpolationResiduals(NamedTuple):
    """Statistics of the usable elements of one channel, as flat arrays."""

    power: Floats  # c^2
    intensity: Floats  # K^2 y: for an affine variance function v, E c^2 = E v(intensity)
    prediction: Floats  # of `intensity`, from outside the support of K, so independent of c
    activity: Floats  # the window's mean squared gradient, made orthogonal to c
    limits: tuple[float, float]  # the extreme values if many elements have them, or else infinite

    @classmethod
    def from_channel(cls, channel: Floats) -> Self | None:
        """Measure samples of shape (n, *spatial). None if no axis is long enough.

        Elements whose kernel covers a border, padding or a saturated value are left out.
        """
        axes = [a for a in range(1, channel.ndim) if channel.shape[a] >= _MIN_AXIS_LENGTH][-3:]
        if not axes:
            return None
        kernel = np.array(_KERNELS[len(axes)]) / np.linalg.norm(_KERNELS[len(axes)])
        support, window = np.ones(len(kernel)), np.ones(_WINDOW_LENGTHS[len(axes)])
        mean, scale = channel.mean(), np.ptp(channel) or 1.0
        floor, ceiling = (
            float(value) if np.mean(channel == value) > _MIN_SATURATED_FRACTION else default
            for value, default in ((channel.min(), -np.inf), (channel.max(), np.inf))
        )
        values = ((channel - mean) / scale).astype(np.float32)
        ones = np.ones((1, *channel.shape[1:]), np.float32)

        def correlate(array: NDArray[Any], weights: Floats) -> NDArray[Any]:
            return _correlate_separably(array, axes, [weights] * len(axes))

        excluded = (channel >= ceiling) | _mark_padding(values, axes, len(kernel))
        if excluded.any():
            excluded = maximum_filter(excluded, len(kernel), axes=axes)
        usable = ~excluded & (correlate(ones, support) == len(kernel) ** len(axes))
        residual, intensity = correlate(values, kernel), correlate(values, kernel**2)
        total, count = (correlate(x, window) - correlate(x, support) for x in (values, ones))
        regressors = [total / count.clip(min=1)]
        if len(values) > 1:  # the other samples at this position
            regressors.append((intensity.sum(axis=0) - intensity) / (len(values) - 1))
        design = np.stack([each[usable] for each in regressors], dtype=float)
        prediction = np.linalg.pinv(design @ design.T) @ (design @ intensity[usable]) @ design
        activity = _compute_activity(values, residual, axes, kernel, window)
        return cls(
            np.square(scale * residual[usable].astype(float)),
            mean + scale * intensity[usable].astype(float),
            mean + scale * prediction,
            scale**2 * activity[usable].astype(float),
            (floor, ceiling),
        )


def _correlate_separably(
    values: NDArray[Any], axes: Sequence[int], kernels: Sequence[Floats]
) -> NDArray[Any]:
    """Apply one kernel along each axis, with zeros beyond the borders."""
    for axis, kernel in zip(axes, kernels, strict=True):
        values = correlate1d(values, kernel, axis, mode="constant")
    return values


def _compute_activity(
    values: NDArray[Any], residual: NDArray[Any], axes: list[int], kernel: Floats, window: Floats
) -> NDArray[Any]:
    """Return the window mean of (d_j - rho_j c)^2, scaled to the variance of white noise.

    d is the gradient along each axis, and rho_j its correlation with the `residual` c at the
    window's center. Under white Gaussian noise the result is independent of c.
    """
    windows = [window] * len(axes)
    squares, products = np.zeros((2, *values.shape), np.float32)
    counts, overlap = np.zeros((2, 1, *values.shape[1:]), np.float32)
    for axis in axes:
        interior = np.zeros_like(counts)
        np.moveaxis(interior, axis, 0)[1:-1] = 1
        gradient = _correlate_separably(values, [axis], [_GRADIENT]) * interior
        rho = [np.convolve(kernel, _GRADIENT[::-1]) if each == axis else kernel for each in axes]
        squares += gradient**2
        products += _correlate_separably(gradient, axes, rho)
        counts += interior
        overlap += _correlate_separably(interior, axes, [each**2 for each in rho])
    total = _correlate_separably(squares, axes, windows)
    total -= residual * (2 * products - overlap * residual)
    return total.clip(min=0) / (_correlate_separably(counts, axes, windows) - overlap)


def _mark_padding(values: NDArray[Any], axes: list[int], length: int) -> Mask:
    """Mark the centers of constant windows, unless isolated counts show that they are dark."""
    is_tie = np.diff(np.moveaxis(values, axes[-1], 0), axis=0) == 0
    if not (is_tie[1:] & is_tie[:-1]).any():
        return np.zeros(values.shape, bool)
    highest, lowest = (each(values, length, axes=axes) for each in (maximum_filter, minimum_filter))
    is_constant, is_lit = highest == lowest, values > values.min()
    counts = _correlate_separably(is_lit.astype(np.float32), axes, [np.ones(length)] * len(axes))
    single_count = np.sum(is_lit & (counts == 1)) * length ** len(axes)
    return is_constant & (single_count < _MIN_SINGLE_COUNT_RATIO * is_constant.sum())
