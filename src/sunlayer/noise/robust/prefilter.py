"""Preprocessing that makes samples fit the assumptions of a noise model, and its inverse."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.noise.blocks import Mask
from sunlayer.noise.defects.spikes import SpikeFilter
from sunlayer.noise.defects.stripes import StripeFilter
from sunlayer.noise.robust.constant_regions import ConstantRegions
from sunlayer.noise.robust.impulses import ImpulseFilter
from sunlayer.noise.robust.levels import LevelMap
from sunlayer.noise.robust.standardization import ChannelScaling
from sunlayer.stored import stored

_BLOCK_ELEMENTS = 2**19  # Limit: of the samples that are prefiltered at once


class Prefiltered(NamedTuple):
    """Prefiltered samples, and what is needed to undo the prefilter. All have one shape."""

    values: NDArray[Any]
    despiked: NDArray[Any]  # the input without its impulses and stripes
    relative_sigma: NDArray[Any] | float
    constant_mask: Mask
    impulse_mask: Mask

    def restore(self, change: NDArray[Any]) -> NDArray[Any]:
        """Return the estimate that adds `change` to `values`. Constant regions stay exact."""
        return self.despiked + np.where(self.constant_mask, 0, self.relative_sigma * change)


@stored("prefilter")
@dataclass(frozen=True)
class Prefilter:
    """Removes stripes, offsets and impulses, and divides by the local noise level.

    Each part is optional. Every sample is treated independently of the others.
    """

    constants: ConstantRegions | None = None
    removes_offsets: bool = False  # the median of each sample, where it far exceeds the signal
    fill_value: float | None = None  # replaces constant regions that lie far outside the data
    scaling: ChannelScaling | None = None  # to the units of the two parts below
    impulses: ImpulseFilter | SpikeFilter | None = None
    levels: LevelMap | None = None
    stripes: StripeFilter | None = None  # is applied first

    @property
    def changes_values(self) -> bool:
        """Whether `apply` can return other values than it is given."""
        parts = self.fill_value, self.scaling, self.stripes
        return self.removes_offsets or any(part is not None for part in parts)

    @property
    def has_defects(self) -> bool:
        """Whether `Prefiltered.despiked` can differ from the input."""
        return self.impulses is not None or self.stripes is not None

    @property
    def changes_noise(self) -> bool:
        """Whether the noise had heavy tails or a varying level, which are removed only in part."""
        return self.levels is not None or (self.impulses is not None and self.impulses.is_noise)

    @property
    def prefers_sure(self) -> bool:
        """Whether `changes_noise` holds only for heavy tails in images, which hardly bias SURE.

        The masked loss is more biased there, since neighbors predict edges and texture poorly.
        """
        impulses = self.impulses
        if self.levels is not None or not isinstance(impulses, ImpulseFilter):
            return False
        has_tails = impulses.is_noise and impulses.limits is None
        return has_tails and count_spatial_axes(impulses.predictor.shape[1:]) > 1

    @property
    def is_identity(self) -> bool:
        """Whether there is nothing to apply or to restore."""
        return self.constants is None and not self.changes_values

    @property
    def finds_spikes(self) -> bool:
        """Whether the impulses may be signal, which the outlier detector restores and flags."""
        return self.impulses is not None and not self.impulses.is_noise

    def list_findings(self) -> list[str]:
        """List the detected deviations, as the summary prints them."""
        findings = [] if self.levels is None else [self.levels.description]
        if self.stripes is not None:
            findings.append(self.stripes.description)
        if self.impulses is not None:
            findings.append("heavy tails" if self.impulses.is_noise else "isolated spikes")
        return findings if self.constants is None else [*findings, "constant regions"]

    def transform(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Return the values of `apply`, in bounded working memory for many samples."""
        if not self.changes_values:
            return samples
        count = max(1, _BLOCK_ELEMENTS // samples[0].size)
        blocks = (samples[start : start + count] for start in range(0, len(samples), count))
        return np.concatenate([self.apply(block).values for block in blocks])

    def apply(self, samples: NDArray[Any]) -> Prefiltered:
        """Prefilter samples of shape (n, channels, *spatial)."""
        constant_mask = impulse_mask = np.zeros(samples.shape, bool)
        if self.constants is not None:
            constant_mask = self.constants.compute_mask(samples)
        values = despiked = samples.astype(float)
        if self.stripes is not None:
            values = despiked = values - self.stripes(values, ~constant_mask)
        if self.fill_value is not None:
            values = np.where(constant_mask, self.fill_value, values)
        if self.removes_offsets:
            values = values - np.median(values, range(2, values.ndim), keepdims=True)
        relative_sigma: NDArray[Any] | float = 1.0
        if self.scaling is not None:
            standard, valid = self.scaling.standardize(values), torch.from_numpy(~constant_mask)
            if self.impulses is not None:
                standard, is_impulse = self.impulses(standard, valid)
                impulse_mask, offsets = is_impulse.numpy(), despiked - values
                values = np.where(impulse_mask, self.scaling.restore(standard), values)
                despiked = np.where(impulse_mask, values + offsets, despiked)
            if self.levels is not None:
                standard_center, sigmas = self.levels(standard, valid)
                center, relative_sigma = self.scaling.restore(standard_center), sigmas.numpy()
                values = center + (values - center) / relative_sigma
        return Prefiltered(values, despiked, relative_sigma, constant_mask, impulse_mask)


NO_PREFILTER = Prefilter()
