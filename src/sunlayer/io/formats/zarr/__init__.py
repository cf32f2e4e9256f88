"""Zarr 2 and 3 stores in local directories, with or without OME metadata."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.atomic.resuming import open_journal
from sunlayer.io.chunked.blocks import Blocks, DeferredArray
from sunlayer.io.format import CALIBRATION, Format
from sunlayer.io.formats.zarr.nodes import is_store
from sunlayer.io.formats.zarr.reading import Header, decode
from sunlayer.io.formats.zarr.targets import check_replaceable, check_store_target
from sunlayer.io.formats.zarr.writing import plan
from sunlayer.io.output import Output
from sunlayer.io.source import StrPath


class _ZarrFormat(Format):
    """A directory that is replaced as a unit, and whose writing can be resumed."""

    def can_handle(self, path: Path) -> bool:
        return self.matches(path) or is_store(path)

    def check_target(self, path: Path, overwrite: bool, inputs: Sequence[StrPath]) -> None:
        check_store_target(path, overwrite=overwrite, inputs=inputs)

    def write(self, output: Output, data: Array | DeferredArray) -> None:
        writer, key = self.build_writer(output), None
        if isinstance(
            data, DeferredArray
        ):  # these determine the chunks' values, paths and encoding
            grid = np.array([data.shape, data.chunks]).tolist()
            key = f"{data.identity} {grid} {output.dtype} {output.axes} {output.source.format}"
        with open_journal(
            output.path, key, lambda path: check_replaceable(path, [output.source.path])
        ) as journal:
            if isinstance(data, DeferredArray) and journal.completed:
                output.notes.add(
                    f"An interrupted run was resumed: {len(journal.completed):,} of "
                    f"{data.block_count:,} blocks were already written."
                )
            is_deferred = isinstance(data, DeferredArray)  # each block becomes a chunk
            writer(
                journal.store,
                Blocks.from_result(data, journal)
                if is_deferred
                else Blocks.from_array(cast(Array, data)),
            )


FORMAT = _ZarrFormat(
    extensions=".zarr",
    pattern=r"\.zarr",
    decode=decode,
    plan=plan,
    options=("dataset",),
    large=True,
    extra="zarr",
    header_type=Header,
    stores=CALIBRATION,
)
