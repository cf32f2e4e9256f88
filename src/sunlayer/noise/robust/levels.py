"""A noise level that varies by sample or by position, measured on each sample's own residual."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations
from math import gamma, pi, sqrt
from typing import Self

import torch
from torch import Tensor

from sunlayer.noise.robust.predictor import LeaveOneOutPredictor
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.windows import (
    Window,
    average_valid_windows,
    average_windows,
    list_spatial_axes,
    square_second_differences,
)
from sunlayer.stored import stored

LEVEL_KINDS = ("per-sample", "spatial")
"""The values of the `noise` option that specify a `LevelMap`."""
PER_SAMPLE, SPATIAL = LEVEL_KINDS

# Tuned: by the number of spatial axes, and then of a window's axes. Radii trade resolution for
# variance. They lie within the margins of a tile, so that tiling leaves no seams.
_WINDOW_RADII = {1: {1: 512}, 2: {1: 48, 2: 12}, 3: {1: 12, 2: 12, 3: 5}}
# Tuned: in a small sample a box's radius is this fraction of its length, and at least the second.
_MAX_RADIUS_FRACTION, _MIN_RADIUS = 1 / 8, 4
_CENTER_RADII = {1: 64, 2: 4, 3: 2}
_MIN_GAIN = 0.01  # Tuned: in `Residuals.compute_loss`; a smaller gain does not justify a window
_DIFFERENCE_MARGIN = 1.15  # Tuned: second differences are the less precise of the two bounds
_MIN_VARIANCE = 0.01  # Tuned: relative to the mean; bounds the gain in noiseless regions
_MIN_INTENSITY_FACTOR = 0.1  # Tuned: bounds the weight of an element that is predicted to be dark
_ROBUST_EXPONENT = 0.25  # Tuned: of the powers; a lower one resists edges more, and is less precise


def parse_level_kinds(noise: str) -> list[str]:
    """Return the entries of `LEVEL_KINDS` that a value of the `noise` option names."""
    return [kind for kind in LEVEL_KINDS if kind in noise.split("+")]


@stored("level_map")
@dataclass(frozen=True)
class LevelMap:
    """A product of factors, each the noise variance in a window around the element.

    Both the leave-one-out residual and the second differences along the window's axes bound that
    variance from above, and the lower bound is taken.
    """

    predictor: LeaveOneOutPredictor
    noise_gain: float  # of the residual
    mean_variance: Tensor  # (channels, 1, ...): in the data of the fit
    windows: tuple[Window, ...]
    # (channels, 1, ...): the map is relative to photon noise, of variance 1 + slope * intensity
    slope: Tensor | None = None
    exponent: float = 1.0  # of the power mean of the squares in a window

    @classmethod
    def from_residuals(
        cls,
        residuals: Residuals,
        kinds: Collection[str],
        slope: Tensor | None,
        *,
        aligned: bool,
        is_specified: bool,
    ) -> tuple[Self | None, float]:
        """Select windows greedily by held-out likelihood. Return the map and its loss.

        If the map `is_specified`, it has a window of each of `kinds`. Otherwise it is None if the
        level is uniform, or if the variation is fine detail of the signal.
        """
        valid = residuals.valid
        baseline = compute_intensity_factor(slope, residuals.prediction)
        variances, windows = (baseline * residuals.channel_powers).expand(valid.shape), []
        loss = residuals.compute_loss(variances)
        for kind in kinds:
            candidates, is_required = _list_windows(kind, residuals.samples), is_specified
            while candidates:
                relative = residuals.powers / variances
                factors = [_estimate_factor(relative, valid, x, held_out=True) for x in candidates]
                losses = [residuals.compute_loss(variances * factor) for factor in factors]
                best = losses.index(min(losses))
                if not is_required and losses[best] > loss - _MIN_GAIN:
                    break
                window, strict = candidates.pop(best), aligned and kind == SPATIAL
                if is_required or residuals.is_noise_variation(
                    factors[best], baseline, strict=strict
                ):
                    windows.append(window)
                    variances, loss, is_required = variances * factors[best], losses[best], False
        if not windows or not (
            is_specified
            or not isinstance(baseline, Tensor)  # else bright edges can pass for photon noise
            or residuals.is_noise_variation(baseline, variances / baseline, strict=True)
        ):
            return None, loss
        gain = residuals.noise_gain
        levels = cls(
            residuals.predictor, gain, residuals.channel_powers / gain, tuple(windows), slope
        )
        return levels, loss

    def refine(self, residuals: Residuals) -> Self:
        """Refit the predictor under this map's weights, and scale the map to a mean square of 1.

        An unweighted predictor suits the noisiest elements, so its error hides the lowest levels.
        """
        samples, valid = residuals.samples, residuals.valid
        levels = replace(self, exponent=_ROBUST_EXPONENT)
        weights, aligned = 1 / levels(samples, valid)[1], self.predictor.subspace is not None
        predictor = LeaveOneOutPredictor.from_samples(
            samples, valid, aligned=aligned, weights=weights
        )
        gain = replace(residuals, predictor=predictor).noise_gain
        levels = replace(levels, predictor=predictor, noise_gain=gain)
        scale = residuals.average(levels(samples, valid)[1].square())
        return replace(levels, mean_variance=scale * self.mean_variance)

    @property
    def description(self) -> str:
        """The finding as the summary prints it."""
        kinds = dict.fromkeys("position" if radius else "sample" for _, radius in self.windows)
        return f"a level that varies by {' and '.join(kinds)}"

    def __call__(self, samples: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return a smooth center of standardized samples, and each element's relative sigma."""
        prediction = self.predictor.predict(samples)
        residual_powers = (samples - prediction).square_() / self.noise_gain
        baseline = compute_intensity_factor(self.slope, prediction)
        variances, center = self.mean_variance, self.predictor.get_mean()
        for window in self.windows:
            bounds = [residual_powers]
            if all(samples.shape[axis] >= 3 for axis in window[0]):
                differences = square_second_differences(samples - center, window[0])
                bounds.append(_DIFFERENCE_MARGIN * differences)
            factors = [
                _estimate_factor(each / (baseline * variances), valid, window, self.exponent)
                for each in bounds
            ]
            variances = variances * torch.minimum(factors[0], factors[-1])
        if self.predictor.subspace is None:
            axes = list_spatial_axes(samples)
            radius = _CENTER_RADII[max(1, len(axes))]
            center = average_windows(average_windows(samples, axes, radius), axes, radius)
        return center, (variances / self.mean_variance).clamp_(min=_MIN_VARIANCE).sqrt_()


def _list_windows(kind: str, samples: Tensor) -> list[Window]:
    """List the whole sample, or else lines, planes and boxes."""
    axes = list_spatial_axes(samples, 3)
    if kind == PER_SAMPLE or not axes:
        return [(tuple(axes), 0)] if axes else []
    radii, count = dict(_WINDOW_RADII[len(axes)]), len(axes)
    max_radius = int(_MAX_RADIUS_FRACTION * max(samples.shape[2:]))
    radii[count] = min(radii[count], max(max_radius, _MIN_RADIUS))
    return [(x, radius) for size, radius in radii.items() for x in combinations(axes, size)]


def compute_intensity_factor(slope: Tensor | None, prediction: Tensor) -> Tensor | float:
    """Return the relative variance of photon noise at standardized intensities."""
    return 1.0 if slope is None else (1 + slope * prediction).clamp_(min=_MIN_INTENSITY_FACTOR)


def _estimate_factor(
    powers: Tensor, valid: Tensor, window: Window, exponent: float = 1.0, *, held_out: bool = False
) -> Tensor:
    """Return the power mean of the valid `powers` in each window, if `held_out` without its center.

    It is divided by that of a squared normal variable: E |z|^2p = 2^p Gamma(p + 1/2) / sqrt(pi).
    """
    moments = powers**exponent * (sqrt(pi) / 2**exponent / gamma(exponent + 0.5))
    means = average_valid_windows(moments, valid, window, exclude_center=held_out, default=1.0)
    return means.pow_(1 / exponent).clamp_(min=_MIN_VARIANCE)
