"""Repeated acquisitions of one signal: their mean is denoised, and their differences are noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod, sqrt
from typing import Any, Self

import numpy as np

from sunlayer.arrays.boxes import Box
from sunlayer.arrays.layout import Layout, split_repeat_axis
from sunlayer.errors import InputError
from sunlayer.io.chunked.lazy import average_axis, map_elements
from sunlayer.model.settings import Settings
from sunlayer.noise.differences import NoiseDifferences
from sunlayer.samples.subsampling import choose_crop_shape, sample_boxes
from sunlayer.workflow.inputs.arrays import Input, is_instance_of
from sunlayer.workflow.inputs.collection import Collection, resolve_input_layout
from sunlayer.workflow.inputs.frames import FrameColumns

# Limit: the elements, over all repeats, from which the noise is measured.
MAX_DIFFERENCE_ELEMENTS = 2**22
_MAX_BOX_COUNT = 256  # Tuned: more boxes are more diverse, and slower to read.


@dataclass(frozen=True)
class Repeats:
    """An input whose `axis` indexes acquisitions, and the input and settings of their mean."""

    array: Any  # with NaN where an acquisition is masked
    axis: int
    mean: Input
    settings: Settings
    cache: Mapping[Layout, NoiseDifferences] = field(default_factory=dict)

    @classmethod
    def from_input(cls, source: Input, settings: Settings, *, measures_sigma: bool) -> Self | None:
        """Average the axis R of ``settings.axes``, or return None if there is none.

        A given sigma is that of one repeat. Otherwise, if `measures_sigma`, the mean gets a sigma
        array where no noise model describes the differences.
        """
        try:
            axis, axes = split_repeat_axis(settings.axes, source.array.shape)
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from error
        if axis is None:
            return None
        array, mask, sigma = source.array, source.mask, source.sigma
        valid = array if mask is None else map_elements(_mask_elements, array, mask)
        if mask is not None and mask.shape[axis] > 1:
            array, mask = valid, None
        counts: Any = array.shape[axis]
        if source.is_in_memory and np.isnan(array).any():
            counts = np.sum(~np.isnan(array), axis)
            counts = np.where(counts, counts, counts.max() or 1)
        if sigma is not None:
            sigma = np.sqrt(average_axis(np.square(np.asarray(sigma, float)), axis) / counts)
        level = settings.sigma and settings.sigma * sqrt(np.mean(1 / counts))
        mean = Input(source.name, average_axis(array, axis), is_blockwise=source.is_blockwise)
        mean = mean.with_maps(None if mask is None else average_axis(mask, axis), sigma)
        repeats = cls(valid, axis, mean, replace(settings, axes=axes, sigma=level))
        is_blind = sigma is None and level is None and settings.noise == "auto"
        return repeats._add_sigma_map(counts) if is_blind and measures_sigma else repeats

    def describe(self) -> str:
        """Return the end of the description of the layout."""
        return f", the mean of {self.array.shape[self.axis]:,} repeats"

    def measure_differences(self, layout: Layout, *, is_aligned: bool) -> NoiseDifferences | None:
        """Return the noise of the mean, divided by `layout`, or None for a single repeat."""
        if (count := self.array.shape[self.axis]) < 2:
            return None
        if layout in self.cache:
            return self.cache[layout]
        box_layout, boxes = choose_boxes(layout, MAX_DIFFERENCE_ELEMENTS // count, is_aligned)
        parts = []
        for box in boxes:
            block = np.asarray(self.array[*box[: self.axis], slice(None), *box[self.axis :]])
            repeats = np.moveaxis(block, self.axis, 0)
            parts.append([Collection.from_layout(x, "", box_layout).samples for x in repeats])
        return NoiseDifferences.from_repeats(np.concatenate(parts, axis=1))

    def wrap(self, argument: Any, result: Any) -> Any:
        """Return `result` in the container of the user's `argument`, without the axis R."""
        if is_instance_of(argument, "pandas", "DataFrame"):
            import pandas as pd

            columns = FrameColumns.from_frame(argument, "", may_reshape=False)
            index = argument.index if self.axis else argument.columns[columns.positions]
            return pd.Series(result, index)
        if is_instance_of(argument, "xarray", "DataArray"):
            first = argument.isel({argument.dims[self.axis]: 0}, drop=True)
            return first.copy(data=self.wrap(argument.data, result)).drop_encoding()
        if is_instance_of(argument, "dask.array", "Array") and isinstance(result, np.ndarray):
            import dask.array

            chunks = argument.chunks[: self.axis] + argument.chunks[self.axis + 1 :]
            return dask.array.from_array(result, chunks)
        return result

    def _add_sigma_map(self, counts: Any) -> Self:
        """`counts` is the number of repeats, of all elements or of each."""
        mean = self.mean
        if self.array.size > MAX_DIFFERENCE_ELEMENTS or self.array.dtype.kind == "c":
            return self
        layout = resolve_input_layout(mean.array, mean.name, self.settings.axes, None)
        differences = self.measure_differences(layout, is_aligned=True)
        if differences is None or not differences.is_informative:
            return self
        sigma = differences.fit_sigma_map(
            layout.to_samples(np.broadcast_to(1 / counts, layout.shape))
        )
        if sigma is None:
            return replace(self, cache={layout: differences})
        return replace(self, mean=mean.with_maps(None, layout.from_samples(sigma)))


def _mask_elements(values: Any, mask: Any) -> Any:
    return np.where(mask != 0, values, np.nan)


def choose_boxes(layout: Layout, max_elements: int, is_aligned: bool) -> tuple[Layout, list[Box]]:
    """Return boxes of about `max_elements` in all, and their layout. Aligned samples are whole."""
    channel_count, *spatial_shape = layout.sample_shape
    shape = layout.shape
    if prod(shape) > max_elements:
        spatial_shape = spatial_shape if is_aligned else [*choose_crop_shape(spatial_shape)]
        run_length = max_elements // _MAX_BOX_COUNT // (channel_count * prod(spatial_shape))
        shape = layout.get_block_shape(max(1, run_length), spatial_shape)
    return replace(layout, shape=shape), sample_boxes(layout.shape, shape, max_elements)
