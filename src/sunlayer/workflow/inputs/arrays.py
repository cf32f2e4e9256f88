"""Arrays as users give them: in NumPy, pandas, Dask or xarray, or still in their files."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Self

import numpy as np

from sunlayer import io
from sunlayer.arrays.boxes import compute_slab_shape
from sunlayer.errors import InputError
from sunlayer.io import dimensions, limits
from sunlayer.samples.checks import check_finite, check_values
from sunlayer.samples.domains import Domain
from sunlayer.samples.subsampling import choose_crop_shape, sample_boxes
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.frames import FrameColumns
from sunlayer.workflow.inputs.masking import (
    CompletedView,
    align_axes,
    check_sigma_array,
    mark_valid,
    stack_boxes,
)

_SUBSAMPLE_RUNS = 256  # Tuned: runs of adjacent samples; more are more diverse, and slower to read.


@dataclass(frozen=True)
class Input:
    """A NumPy array, or else a `LazyArray` or Dask array that does not fit in memory."""

    name: str
    array: Any
    labels: str | None = None
    column_names: tuple[str, ...] = ()
    wrap: Callable[[Any], Any] = lambda result: result  # puts a result in the user's container
    notes: tuple[str, ...] = ()
    is_blockwise: bool = False  # whether to denoise in blocks even if the array is in memory
    mask: Any = None  # this and `sigma` have the axes of `array`, each of its length or of length 1
    sigma: Any = None

    @classmethod
    def from_argument(cls, data: Any, name: str, axes: str | None = None) -> Self:
        """Take an argument of a Python call. Missing elements become NaN, or are masked."""
        if is_instance_of(data, "pandas", "Series"):
            frame = cls.from_argument(data.to_frame(), name)
            return cls(
                name,
                frame.array[:, 0],
                wrap=lambda result: frame.wrap(result[:, None]).iloc[:, 0].rename(data.name),
            )
        if is_instance_of(data, "pandas", "DataFrame"):
            columns = FrameColumns.from_frame(data, name, may_reshape=axes is None)
            labels = columns.long_layout.axes if columns.long_layout else None
            values, notes = check_values(columns.values, name), tuple(columns.list_notes())
            return cls(
                name, values, labels, columns.names, columns.wrap, notes, sigma=columns.uncertainty
            )
        if is_instance_of(data, "xarray", "Dataset"):
            raise InputError(f"{name} is a Dataset. Give one of its variables: {list(data)}.")
        if is_instance_of(data, "xarray", "DataArray"):
            markers = [
                data.attrs[key] for key in ("_FillValue", "missing_value") if key in data.attrs
            ]
            inner = cls.from_argument(data.data, name)
            return replace(
                inner,
                mask=cls.from_argument(~data.isin(np.hstack(markers)).data, name).array
                if markers
                else None,
                labels=dimensions.infer_axes(list(map(str, data.dims)), {}),
                # The input's encoding would round the result to its integers when it is saved.
                wrap=lambda result: data.copy(data=inner.wrap(result)).drop_encoding(),
            )
        if np.ma.isMaskedArray(data):
            return cls(
                name, check_values(fill_masked(data), name), wrap=partial(_restore_mask, data)
            )
        if not is_instance_of(data, "dask.array", "Array"):
            return cls(name, check_values(data, name))
        if np.isnan(data.size):
            raise InputError(f"{name} has unknown chunk sizes. Call its compute_chunk_sizes().")
        if data.size <= limits.IN_MEMORY:
            wrap = partial(sys.modules["dask.array"].from_array, chunks=data.chunks)
            return replace(cls.from_argument(data.compute(), name), wrap=wrap)
        check_values(np.empty(0, data.dtype), name)
        if data.size > io.MAX_LAZY_ELEMENTS:
            raise InputError(
                f"{name} has {data.size:,} values, and the limit is {io.MAX_LAZY_ELEMENTS:,}. "
                "Apply one model to each part of it."
            )
        # A Dask array of floats can have masked chunks without declaring them.
        if np.ma.isMaskedArray(data._meta) or data.dtype.kind in "fc":
            meta = np.empty((0,) * data.ndim, np.result_type(data.dtype, np.float32))
            data = data.map_blocks(fill_masked, meta=meta)
        return cls(name, data)

    @property
    def is_in_memory(self) -> bool:
        """Whether the array is in memory."""
        return isinstance(self.array, np.ndarray)

    def with_maps(self, mask: Any, sigma: Any) -> Self:
        """Add `mask` and replace `sigma`, unless None. Both must broadcast to `array`."""
        result = self
        if mask is not None:
            mask = align_axes(mask, self.array.shape, "mask")
            result = replace(
                result, mask=mask if self.mask is None else self.mask & mark_valid(np.asarray(mask))
            )
        if sigma is not None:
            result = replace(
                result, sigma=check_sigma_array(align_axes(sigma, self.array.shape, "sigma"))
            )
        return result

    @property
    def completed(self) -> Any:
        """The array, with the missing elements of each slice imputed."""
        return CompletedView(self.array, self.mask)

    def check_finite(self, layout: io.Layout, *, allow_missing: bool) -> None:
        """Refuse infinity, and perhaps NaN. A lazy array is read once for this."""
        array, mask = _convert_to_dask(self.array), _convert_to_dask(self.mask)
        if not allow_missing:
            check_finite(
                array if mask is None else np.where(mask, array, np.nan), layout, self.name
            )
        else:
            check_finite(array, layout, self.name, False if mask is None else mask == 0)

    def load(self, layout: io.Layout, domain: Domain, max_elements: int) -> Collection:
        """Return the samples or, if they are not in memory, about `max_elements` of them."""
        if self.is_in_memory:
            maps = (x if x is None else np.asarray(x) for x in (self.mask, self.sigma))
            names = self.column_names if layout.roles == "SX" else ()
            fields: dict[str, Any] = {
                "domain": domain,
                "feature_names": names,
                "is_blockwise": self.is_blockwise,
            }
            return Collection.from_layout(self.array, self.name, layout, *maps, **fields)
        run_length, shape = 1, choose_crop_shape(layout.sample_shape[1:], 2)
        if domain.is_aligned:
            run_length = max(1, max_elements // _SUBSAMPLE_RUNS // prod(layout.sample_shape))
            shape = layout.sample_shape[1:]
        return replace(self.read_subsample(layout, run_length, shape, max_elements), domain=domain)

    def read_subsample(
        self, layout: io.Layout, run_length: int, spatial_shape: tuple[int, ...], max_elements: int
    ) -> Collection:
        """Read random boxes, each of `run_length` adjacent samples cropped to `spatial_shape`."""
        shape = layout.get_block_shape(run_length, spatial_shape)
        boxes = sample_boxes(layout.shape, shape, max_elements)
        maps = [x if x is None else stack_boxes(x, boxes) for x in (self.mask, self.sigma)]
        stacked = io.Layout("S" + layout.axes, (len(boxes), *shape), "S" + layout.roles)
        collection = Collection.from_layout(
            stack_boxes(self.array, boxes), self.name, stacked, *maps
        )
        return replace(collection, layout=layout, is_blockwise=True)


def _convert_to_dask(array: Any) -> Any:
    """Return a `LazyArray` as a Dask array, and anything else unchanged."""
    if not isinstance(array, io.LazyArray):
        return array
    import dask.array

    chunks, meta = compute_slab_shape(array.shape, 2**23), np.empty(0, array.dtype)
    return dask.array.from_array(array, chunks, name=False, fancy=False, meta=meta)


def _restore_mask(original: Any, result: Any) -> Any:
    """Return `result` as a masked array, with the original values wherever it has no estimate."""
    is_missing = np.isnan(result)
    return np.ma.array(
        np.where(is_missing, original.data, result).astype(result.dtype),
        mask=is_missing & original.mask,
    )


def is_instance_of(value: object, module: str, kind: str) -> bool:
    """Whether a value is of a type from a library that need not be installed or loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def fill_masked(data: Any) -> Any:
    """Return a masked array as floats with NaN where it is masked, and anything else as it is."""
    if not np.ma.isMaskedArray(data) or data.dtype.kind not in "biufc":
        return data
    return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
