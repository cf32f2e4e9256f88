"""Leave-one-out prediction of each element from the other elements of its sample.

For independent zero-mean noise the prediction f is independent of the element's own noise, so
E(y - f)^2 = noise variance + E(x - f)^2. That bounds the variance whatever its distribution is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.mixture.subspace import fit_principal_subspaces
from sunlayer.noise.robust.windows import (
    average_adjacent,
    average_windows,
    get_neighbors,
    list_spatial_axes,
)
from sunlayer.stored import stored

# Tuned: more folds and a higher rank tighten the bound, and take longer.
_FOLD_COUNT, _MAX_RANK = 3, 24
MIN_ALIGNED_SAMPLES = 2 * _FOLD_COUNT  # Derived: two samples for each fold
_MAX_LEVERAGE = 0.8  # Tuned: bounds the amplification of noise by 1 / (1 - leverage)
_HASH_SEED, _HASH_STD = 0xF01D, 4  # Tuned: any seed; a spread of several periods balances the folds
# Tuned: more regressors tighten the bound, and take longer. They determine the meaning of the
# coefficients in model files, so a change needs a migration.
_LAGS, _LINE_RADIUS = (1, 2, 3), 8
_BOX_RADII = {1: (6, 16, 48), 2: (1, 2, 4, 8), 3: (1, 2, 4)}


@stored("cross_fitted_subspace")
@dataclass(frozen=True)
class CrossFittedSubspace:
    """Wiener filters in principal axes, each fitted without the samples that it is applied to.

    A sample's fold is a hash of its values, so it does not depend on the other samples.
    """

    hash_direction: Tensor  # (features,)
    means: Tensor  # (folds, features)
    components: Tensor  # (2, folds, rank, features): raw and smoothed, times the root of the gain

    @classmethod
    def from_samples(cls, samples: Tensor, weights: Tensor | None = None) -> Self | None:
        """Fit samples of shape (n, channels, *spatial). None if they are too few.

        `weights`, which broadcast to the samples, are the reciprocals of relative noise levels.
        """
        rows = samples.flatten(1)
        sample_count, feature_count = rows.shape
        generator = torch.Generator().manual_seed(_HASH_SEED)
        direction = torch.randn(feature_count, generator=generator)
        direction *= _HASH_STD / (rows @ direction).std(correction=0).clamp(min=1e-6)
        folds = _hash_to_folds(rows, direction)
        subsets = [folds != fold for fold in range(_FOLD_COUNT)]
        if sample_count < MIN_ALIGNED_SAMPLES or min(int(subset.sum()) for subset in subsets) < 2:
            return None
        rank = max(1, min(_MAX_RANK, feature_count // 3, sample_count // 3))
        means = rows.new_zeros(_FOLD_COUNT, feature_count)
        components = rows.new_zeros(_FOLD_COUNT, rank, feature_count)
        if weights is not None:
            weights = weights.expand_as(samples).flatten(1).mean(1, keepdim=True)
            center = weights.square().T @ rows / weights.square().sum()
            rows = center + weights * (rows - center)
        subspaces = fit_principal_subspaces(rows[None], subsets, rank, 0.0, iterate=True)
        for fold, subspace in enumerate(subspaces):
            means[fold], basis = subspace.mean[0, 0], subspace.components[0]
            if len(held_out := rows[folds == fold] - means[fold]):
                powers = (held_out @ basis).square().mean(0)
                remainder = held_out.square().sum(1).mean() - powers.sum()
                floor = remainder.clamp(min=0) / max(1, feature_count - len(powers))
                # The margin keeps the gains from adapting to the noise of a few held-out samples.
                floor *= 1 + 3 * (2 / len(held_out)) ** 0.5
                gains = (1 - floor / powers.clamp(min=1e-20)).clamp(min=0)
                components[fold, : len(gains)] = (basis * gains.sqrt()).T
        components = components[:, : max(1, int(components.any(2).any(0).cumsum(0).argmax()) + 1)]
        smoothed, axes = components.reshape(-1, *samples.shape[1:]), list_spatial_axes(samples)
        for _ in range(2 if len(axes) == 1 else 1):
            smoothed = average_windows(smoothed, axes, 1)
        return cls(direction, means, torch.stack([components, smoothed.view(components.shape)]))

    def predict(self, samples: Tensor) -> list[Tensor]:
        """Return the other folds' mean, then the leave-one-out form of their filter H.

        That form is ``y - (y - Hy) / (1 - diag H)``. It is given twice: for the components as they
        were estimated, and for smoothed ones, which contain less noise.
        """
        rows = samples.flatten(1)
        folds = _hash_to_folds(rows, self.hash_direction)
        predictions = [self.means[folds] for _ in range(3)]
        for fold, mean in enumerate(self.means):
            centered = rows[folds == fold] - mean
            for basis, prediction in zip(self.components[:, fold], predictions[1:], strict=True):
                leverage = basis.square().sum(0)
                others = centered @ basis.T @ basis - leverage * centered
                prediction[folds == fold] += others / (1 - leverage.clamp(max=_MAX_LEVERAGE))
        return [prediction.view(samples.shape) for prediction in predictions]


def _hash_to_folds(rows: Tensor, direction: Tensor) -> Tensor:
    return (rows @ direction * _FOLD_COUNT).floor().long() % _FOLD_COUNT


@stored("leave_one_out_predictor")
@dataclass(frozen=True)
class LeaveOneOutPredictor:
    """Least squares on means of neighbors and, for aligned samples, on a low-rank prediction.

    It takes standardized float32 samples of shape (n, channels, *spatial).
    """

    subspace: CrossFittedSubspace | None
    shape: tuple[int, ...]  # of the samples of the fit, which determines the regressors
    coefficients: tuple[float, ...]

    @classmethod
    def from_samples(
        cls, samples: Tensor, valid: Tensor, *, aligned: bool, weights: Tensor | None = None
    ) -> Self:
        """Fit the elements where `valid` is true.

        In `aligned` samples, a position means the same in each. `weights` are the reciprocals of
        relative noise levels, for weighted least squares.
        """
        subspace = CrossFittedSubspace.from_samples(samples, weights) if aligned else None
        predictor = cls(subspace, tuple(samples.shape[1:]), ())
        # Differences from the first regressor keep the normal equations well conditioned.
        first, *others = predictor._generate_regressors(samples)
        columns = torch.stack([*(other - first for other in others), first, samples - first])
        columns = columns.mul_(valid if weights is None else valid * weights).flatten(1).double()
        # Each channel has mean 0, so a box that covers most of it reveals the element left out.
        spatial = samples.shape[2:]
        for index, radius in enumerate(_BOX_RADII[count_spatial_axes(spatial)][1:]):
            if 2 * prod(min(2 * radius + 1, n) for n in spatial) > len(samples) * prod(spatial):
                columns[index] = 0
        gram = columns @ columns.T
        ridge = (1e-7 * gram.diagonal()[:-1] + 1e-12).diag()
        *factors, gain = torch.linalg.solve(gram[:-1, :-1] + ridge, gram[:-1, -1]).tolist()
        return replace(predictor, coefficients=(1 + gain - sum(factors), *factors))

    def predict(self, samples: Tensor) -> Tensor:
        """Return a prediction of each element that does not depend on that element."""
        prediction = torch.zeros_like(samples)
        regressors = self._generate_regressors(samples)
        for coefficient, regressor in zip(self.coefficients, regressors, strict=True):
            prediction.add_(regressor, alpha=coefficient)
        return prediction

    def get_mean(self) -> Tensor:
        """Return the mean of aligned samples, or else zero."""
        subspace = self.subspace
        return torch.zeros(()) if subspace is None else subspace.means.mean(0).view(self.shape)

    def filter_noise(self, noise: Tensor) -> Tensor:
        """Return the residual that `noise` alone would leave, apart from the fitted mean."""
        subspace = self.subspace and replace(self.subspace, means=0 * self.subspace.means)
        return noise - replace(self, subspace=subspace).predict(noise)

    def _generate_regressors(self, samples: Tensor) -> Iterator[Tensor]:
        axes = list_spatial_axes(torch.empty(0, *self.shape))
        for radius in _BOX_RADII[max(1, len(axes))]:
            yield average_windows(samples, axes, radius, exclude_center=True)
        for axis in axes:
            for lag in (lag for lag in _LAGS if 2 * lag <= self.shape[axis - 1]):
                if 2 * lag <= samples.shape[axis]:
                    yield torch.add(*get_neighbors(samples, axis, lag)).mul_(0.5)
                else:
                    yield average_windows(samples, axes, lag, exclude_center=True)
            if len(axes) > 1:
                yield average_windows(samples, [axis], _LINE_RADIUS, exclude_center=True)
        if self.subspace is not None:
            mean, *low_rank = self.subspace.predict(samples)
            yield from (*low_rank, mean, average_adjacent(mean), average_windows(mean, axes, 2))
