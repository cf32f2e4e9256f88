"""The groups and arrays of a store, from their JSON alone, so that no codec of theirs is loaded."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
DIMENSIONS = "_ARRAY_DIMENSIONS"  # xarray's attribute for the names, which Zarr 2 lacks


@dataclass(frozen=True)
class Node:
    """A group or an array."""

    metadata: dict[str, Any]
    attributes: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape, or None for a group."""
        return tuple(self.metadata["shape"]) if "shape" in self.metadata else None

    @property
    def is_numeric(self) -> bool:
        """Whether it is an array of numbers."""
        kind = str(self.metadata.get("data_type", self.metadata.get("dtype")))
        return bool(re.fullmatch(r"[<>|][biufc]\d+|bool|(u?int|float|complex)\d+", kind))

    @property
    def dimensions(self) -> list[str | None]:
        """The name of each dimension, where it has one."""
        names = self.metadata.get("dimension_names") or self.attributes.get(DIMENSIONS)
        return list(names or [None] * len(self.metadata["shape"]))

    @property
    def is_pickled(self) -> bool:
        """Whether decoding it would run code from the store."""
        codecs = [self.metadata.get(key) for key in ("filters", "compressor", "codecs")]
        return "pickle" in json.dumps(codecs).lower()


def is_store(path: Path) -> bool:
    """Return whether `path` is a directory that holds a group or an array."""
    return any((path / name).is_file() for name in METADATA[:3])


def iterate_nodes(directory: Path, name: str = "") -> Iterator[tuple[str, Node]]:
    """Yield the nodes of a store by name. The root's name is empty."""
    documents = [
        json.loads((directory / n).read_bytes()) for n in METADATA if (directory / n).is_file()
    ]
    if documents[0]["zarr_format"] == 3:
        node = Node(documents[0], documents[0].get("attributes", {}))
    else:
        node = Node(documents[0], documents[-1] if (directory / ".zattrs").is_file() else {})
    yield name, node
    if node.shape is None:
        for child in sorted(filter(is_store, directory.iterdir())):
            yield from iterate_nodes(child, join_names(name, child.name))


def join_names(group: str, name: str) -> str:
    """Return the full name of a group's member."""
    return f"{group}/{name}".strip("/")
