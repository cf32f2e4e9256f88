"""A staged store. Its metadata is written last, so that an incomplete store cannot be opened."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sunlayer.io.atomic.staging import PARTIAL_PREFIX, flush_to_disk
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.formats.zarr.nodes import join_names


@dataclass(frozen=True)
class StagedStore:
    """The directory that receives the chunks, and the pending metadata documents."""

    directory: Path
    documents: dict[str, bytes] = field(default_factory=dict)

    def add_array(self, name: str, blocks: Blocks, **options: Any) -> Any:
        """Store each block as one chunk, and flush it before the next block is requested."""
        import zarr

        written: dict[str, Any] = {}
        # With a fill value of NaN, a missing chunk is distinguishable from data.
        options.setdefault("fill_value", float("nan") if blocks.dtype.kind in "fc" else 0)
        template: Any = zarr.create_array(
            written,
            shape=blocks.shape,
            dtype=blocks.dtype,
            chunks=blocks.chunks,
            **options,
        )
        self._defer_metadata(name, written)
        for stale_file in list((self.directory / name).rglob("*.partial")):  # Zarr's, after a kill
            stale_file.unlink()
        location = zarr.storage.StorePath(zarr.storage.LocalStore(self.directory / name))
        array: Any = zarr.Array(
            zarr.AsyncArray(template.metadata, location, {"write_empty_chunks": True})
        )
        for box, block in blocks.items:
            array[box] = block
            index = tuple(
                axis_slice.start // n for axis_slice, n in zip(box, blocks.chunks, strict=True)
            )
            chunk = Path(name, array.metadata.encode_chunk_key(index))
            for entry in (chunk, *chunk.parents):
                flush_to_disk(self.directory / entry)
        return array

    def add_root(self, attributes: dict[str, Any]) -> None:
        """Make the store a group."""
        import zarr

        written: dict[str, Any] = {}
        zarr.create_group(written, zarr_format=3, attributes=attributes)
        self._defer_metadata("", written)

    def copy_other_nodes(self, store: Path, replaced: list[str]) -> None:
        """Copy the contents of `store`, except for the arrays `replaced`."""
        skipped = {store / name for name in replaced}
        for parent, directories, files in os.walk(store, onerror=_raise_error, followlinks=True):
            if Path(parent) in skipped or Path(parent).name.startswith(PARTIAL_PREFIX):
                directories.clear()
                continue
            copy = self.directory / Path(parent).relative_to(store)
            copy.mkdir(exist_ok=True)
            for name in files:
                shutil.copyfile(Path(parent, name), copy / name)

    def write_metadata(self) -> None:
        """Write the metadata, also into the groups that keep consolidated copies of it."""
        for key, content in self.documents.items():
            (self.directory / key).write_bytes(content)
            for group in Path(key).parents[1:]:
                self._consolidate(self.directory / group, Path(key).relative_to(group), content)

    def _defer_metadata(self, name: str, written: dict[str, Any]) -> None:
        self.documents.update(
            {join_names(name, key): value.to_bytes() for key, value in written.items()}
        )

    @staticmethod
    def _consolidate(group: Path, key: Path, content: bytes) -> None:
        is_version_3 = key.name == "zarr.json"
        file = group / ("zarr.json" if is_version_3 else ".zmetadata")
        document = json.loads(file.read_bytes()) if file.is_file() else {}
        if copies := document.get("consolidated_metadata") if is_version_3 else document:
            copies["metadata"][(key.parent if is_version_3 else key).as_posix()] = json.loads(
                content
            )
            file.write_text(json.dumps(document, indent=2))


@contextmanager
def stage_store(directory: Path) -> Iterator[StagedStore]:
    """Yield a store in `directory`, whose metadata is written if the block succeeds."""
    store = StagedStore(directory)
    yield store
    store.write_metadata()


def _raise_error(error: OSError) -> None:
    """Propagate a listing error, which `os.walk` ignores by default."""
    raise error
