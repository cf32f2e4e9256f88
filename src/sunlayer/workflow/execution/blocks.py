"""Apply a model to an array one block at a time, in this process or on Dask workers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer import io
from sunlayer.model.model import Model
from sunlayer.model.settings import Settings
from sunlayer.progress import ProgressCallback
from sunlayer.samples.checks import resolve_device
from sunlayer.samples.margins import Tile
from sunlayer.training.tree import map_tree
from sunlayer.weighting.equalization import Equalizer
from sunlayer.workflow.execution.cluster import Cluster
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.masking import slice_box

Output = Literal["data", "sigma_map", "outlier_mask"]
_Task = tuple[int, Tile, list[Any]]  # a block's index and tile, and its values, mask and sigma
_BlockResult = tuple[int, NDArray[Any], list[int]]  # its index, its output, and its outliers


class BlockwiseDenoiser:
    """A model, the grid of blocks in which it denoises an array, and the `output` that it returns.

    It is sent to each worker once. It is no dataclass, because Dask would traverse that.
    """

    def __init__(
        self,
        model: Model,
        layout: io.Layout,
        settings: Settings,
        equalizer: Equalizer | None = None,
        output: Output = "data",
    ) -> None:
        self.model, self.layout = model.to(torch.device("cpu")), layout
        self.settings, self.equalizer, self.output = settings, equalizer, output
        shape, margins = model.choose_tiling((layout.sample_count, *layout.sample_shape))
        self.chunks = layout.get_block_shape(shape[0], shape[2:])
        by_axis = dict(zip(layout.order[::-1], margins[:1:-1], strict=False))
        self.margins = [by_axis.get(axis, 0) for axis in range(len(self.chunks))]

    def denoise(
        self, block: NDArray[Any], mask: Any, sigma: Any
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the output for a block, and which of its samples hold outliers."""
        self.model = model = self.model.to(resolve_device(self.settings.device))
        layout = replace(self.layout, shape=block.shape)
        data = Collection.from_layout(
            block, "", layout, mask, sigma, domain=model.domain, equalizer=self.equalizer
        )
        prediction = data.predict(model, fill_missing=self.settings.fill_missing)
        if self.output == "sigma_map":
            can_complete = (
                sigma is None and data.measurements and data.measurements.is_observed.any()
            )
            output = (data.complete() if can_complete else data).compute_sigma_map(
                model, prediction.samples
            )
        elif self.output == "outlier_mask":
            output = data.to_mask(prediction.outlier_mask)
        else:
            output = data.to_array(prediction.samples)
        return output, prediction.is_outlier

    def get_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the dtype of the output for an input of this `dtype`."""
        if self.output == "outlier_mask":
            return np.dtype(bool)
        real = self.model.get_result_dtype(np.empty(0, dtype).real.dtype)
        return np.result_type(real, 1j) if dtype.kind == "c" and self.output == "data" else real

    def map_dask_array(self, source: Input) -> Any:
        """Return a Dask array that is denoised as it is computed."""
        import dask.array
        from dask.delayed import delayed

        array, chunks = source.array, []
        for length, size, margin in zip(array.shape, self.chunks, self.margins, strict=True):
            count, remainder = divmod(length, size)
            sizes = [size] * count + ([remainder] if remainder else [])
            # Dask cannot take a margin from a chunk that is narrower.
            chunks.append((*sizes[:-2], size + remainder) if 0 < remainder < margin else (*sizes,))
        maps = {"mask": source.mask, "sigma": source.sigma}
        maps = {name: x for name, x in maps.items() if x is not None}
        arrays = (dask.array.broadcast_to(x, array.shape) for x in (array, *maps.values()))
        return dask.array.map_overlap(
            _denoise_block,
            *(x.rechunk(tuple(chunks)) for x in arrays),
            depth=tuple(self.margins),
            boundary="none",
            allow_rechunk=False,
            meta=np.empty((0,) * array.ndim, self.get_dtype(array.dtype)),
            denoiser=delayed(self, traverse=False),
            map_names=tuple(maps),
        )

    def defer(
        self, source: Input, key: str, outliers: set[int], cluster: Cluster, track: ProgressCallback
    ) -> io.DeferredArray:
        """Return the result for `io.write`, whose computation adds sample indices to `outliers`.

        `key` must differ whenever the arrays of `source` do.
        """

        def compute_blocks(completed: Mapping[int, Any]) -> Iterator[_BlockResult]:
            outliers.update(*completed.values())
            indices = [index for index in range(result.block_count) if index not in completed]
            results = cluster.map(_denoise_tile, (self, lazy), map(build_task, indices))
            for _ in track(range(len(indices)), "Denoising"):
                block_result = next(results)
                outliers.update(block_result[2])
                yield block_result

        def build_task(index: int) -> _Task:
            tile = Tile.from_core(result.get_box(index), self.margins, array.shape)
            arrays = None if lazy else array, source.mask, source.sigma
            return index, tile, [x if x is None else slice_box(x, tile.outer) for x in arrays]

        array = source.array
        lazy = array if isinstance(array, io.LazyArray) else None
        dtype = self.get_dtype(array.dtype)
        state = map_tree((self.model, self.equalizer), _hash_array)
        digest = sha256(
            f"{key} {self.layout} {self.output} {self.settings.fill_missing} {state}".encode()
        )
        result = io.DeferredArray(
            array.shape, self.chunks, digest.hexdigest(), compute_blocks, dtype
        )
        return result


def _denoise_block(
    block: NDArray[Any], *maps: Any, denoiser: BlockwiseDenoiser, map_names: tuple[str, ...]
) -> NDArray[Any]:
    by_name = dict(zip(map_names, maps, strict=True))
    return denoiser.denoise(block, by_name.get("mask"), by_name.get("sigma"))[0]


def _denoise_tile(shared: tuple[BlockwiseDenoiser, Any], task: _Task) -> _BlockResult:
    """Denoise a tile that was sent, or else read it here."""
    (denoiser, lazy), (index, tile, (block, *maps)) = shared, task
    denoised, is_outlier = denoiser.denoise(lazy[tile.outer] if block is None else block, *maps)
    layout, indices = denoiser.layout, np.zeros(1, int)
    for role, length, span in zip(layout.roles, layout.shape, tile.core, strict=True):
        if role == "S":
            indices = np.add.outer(indices * length, np.arange(span.start, span.stop)).ravel()
    return index, denoised[tile.inner], indices[is_outlier].tolist()


def _hash_array(node: Any) -> Any:
    is_array = isinstance(node, torch.Tensor | np.ndarray)
    return sha256(np.asarray(node).tobytes()).hexdigest() if is_array else node
