"""Check a result against the leave-one-out bound on the noise variance.

The mean squared residual of the leave-one-out predictor is at least the noise variance. An
estimate that lies further from the input than that has removed signal or added artifacts. The test
is one-sided: it does not detect an estimate that does too little.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.noise import NoiseModel
from sunlayer.noise.robust.constant_regions import mark_valid_elements
from sunlayer.noise.robust.correlation import build_decimation
from sunlayer.noise.robust.prefilter import Prefilter
from sunlayer.noise.robust.residuals import Residuals
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT, ChannelScaling, find_quantum
from sunlayer.noise.robust.windows import list_spatial_axes

# Tuned: the thresholds trade missed failures for needless fallbacks. The ratio to the bound may be
# 1.05 in a channel and 2 in a region, where the estimate becomes worse than the input, plus
# `_Z_SCORE` standard errors. Failing regions must have a fraction of the elements or of the energy.
_MAX_CHANNEL_RATIO, _MAX_REGION_RATIO, _Z_SCORE, _MIN_REGION_FRACTION = 1.05, 2.0, 4.0, 0.02
_BOUND_FLOOR = 1e-3  # Tuned: relative to the channel's bound; keeps noiseless regions from failing
# Tuned: a cell has 256 or 512 elements, for a standard error under 9%. Cells that span all samples
# are shorter by the divisor.
_CELL_LENGTHS, _SHARED_CELL_DIVISOR = {1: 256, 2: 16, 3: 8}, 8
# Tuned: the subgrid's stride trades the remaining autocorrelation for the number of elements.
_MAX_CORRELATION, _MAX_STRIDE = 0.1, 8


@dataclass(frozen=True)
class BoundCheck:
    """An excerpt of noisy samples, on a subgrid where their noise is independent."""

    residuals: Residuals
    scaling: ChannelScaling
    decimation: tuple[slice, ...]
    despiked: NDArray[Any]
    quantum: float  # the smallest gap between values, in standard units

    @classmethod
    def from_samples(
        cls, noisy: NDArray[Any], prefilter: Prefilter, noise: NoiseModel, *, aligned: bool
    ) -> Self | None:
        """Fit the predictor. None if there are too few noisy elements for the test.

        Of `noise` only the range of its correlation is used, and of `prefilter` only the
        locations of impulses and of constant regions.
        """
        decimation = build_decimation(_find_strides(noise, noisy.shape), noisy.ndim)
        despiked, valid = noisy, mark_valid_elements(noisy, prefilter.constants)
        if prefilter.has_defects:
            prefiltered = prefilter.apply(noisy)
            despiked = prefiltered.despiked
            valid &= torch.from_numpy(~prefiltered.impulse_mask)
        despiked, valid = despiked[decimation], valid[decimation]
        if valid.sum() < MIN_ELEMENT_COUNT:
            return None
        scaling = ChannelScaling.from_samples(despiked)
        residuals = Residuals.from_samples(scaling.standardize(despiked), valid, aligned=aligned)
        quantum = find_quantum(noisy) / float(scaling.scale.max())
        return cls(residuals, scaling, decimation, despiked, quantum)

    def find_violation(self, denoised: NDArray[Any], *, by_region: bool = True) -> str | None:
        """Describe where an estimate of the excerpt exceeds the bound, or return None."""
        if not np.isfinite(denoised).all():
            return "it has non-finite values"
        valid = self.residuals.valid
        change = (denoised[self.decimation] - self.despiked.astype(float)) / self.scaling.scale
        removed = torch.from_numpy(np.square(change).clip(max=1e24)).float()
        terms = torch.stack([removed * valid, self.residuals.powers * valid, valid.float()])
        floor = _BOUND_FLOOR * self.residuals.channel_powers
        for name, limit, lengths in self._generate_partitions(by_region):
            energies, bounds, counts = _sum_cells(terms, lengths)
            # A cell of low counts may have no count by chance, which would make its bound vanish.
            bounds = bounds + floor * counts + _Z_SCORE * self.quantum**2
            failed = energies > (limit + _Z_SCORE * (2 / counts).sqrt()) * bounds
            fraction = max(
                float(x[failed].sum() / x.sum().clamp(min=1e-30)) for x in (energies, counts)
            )
            if failed.any() and (limit == _MAX_CHANNEL_RATIO or fraction > _MIN_REGION_FRACTION):
                ratio = float(energies[failed].sum() / bounds[failed].sum())
                where = name.format(count=int(failed.sum()), total=failed.numel())
                return f"{where}it removes {ratio:.3g} times the upper bound on the noise variance"
        return None

    def _generate_partitions(self, by_region: bool) -> Iterator[tuple[str, float, list[int]]]:
        """Yield the name, the limit and the cell shape of each partition of the excerpt."""
        sample_count, channel_count, *spatial = self.despiked.shape
        name = "in {count} of {total} channels " if channel_count > 1 else ""
        yield name, _MAX_CHANNEL_RATIO, [sample_count, 1, *spatial]
        if not by_region:
            return
        cell = [min(length, _CELL_LENGTHS[count_spatial_axes(spatial)]) for length in spatial]
        shared_cell = [ceil(length / _SHARED_CELL_DIVISOR) for length in cell]
        shapes = [[1, 1, *cell], [sample_count, 1, *shared_cell]]
        for axis in list_spatial_axes(self.residuals.samples):  # rows, columns and slices
            shapes.append([sample_count, 1, *spatial])
            shapes[-1][axis] = 1
        for shape in shapes:
            if prod(shape) >= MIN_ELEMENT_COUNT // 4:
                yield "in {count:,} of {total:,} regions ", _MAX_REGION_RATIO, shape


def _sum_cells(terms: Tensor, lengths: list[int]) -> Tensor:
    """Sum over cells with these lengths, along every axis of `terms` but the first."""
    for axis, length in reversed(list(enumerate(lengths, start=1))):
        if length > 1:
            padding = [0, 0] * (terms.ndim - 1 - axis) + [0, -terms.shape[axis] % length]
            padded = torch.nn.functional.pad(terms, padding) if padding[-1] else terms
            terms = padded.unflatten(axis, (-1, length)).sum(axis + 1)
    return terms


def _find_strides(noise: NoiseModel, shape: tuple[int, ...]) -> dict[int, int]:
    """Return the distance along each axis from which the model's noise is nearly uncorrelated."""
    if not noise.is_correlated:
        return {}
    draws = noise.apply_inverse_jacobian(np.random.default_rng(0).standard_normal(shape))
    strides = {}
    for axis in range(2, draws.ndim):
        lines = np.moveaxis(draws / draws.std(), axis, 0)
        lags = range(1, min(_MAX_STRIDE, len(lines) - 1) + 1)
        # Along a diagonal of the last two axes, a stride on the last one suffices.
        shifts = (0, 1, -1) if axis == draws.ndim - 1 > 2 else (0,)
        correlated = [
            h
            for h, shift in product(lags, shifts)
            if abs(np.mean(lines[h:] * np.roll(lines[:-h], shift * h, -1))) > _MAX_CORRELATION
        ]
        strides[axis] = 1 + max(correlated, default=0)
    return strides
