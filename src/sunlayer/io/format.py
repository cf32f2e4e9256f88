"""The interface that each file format implements."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.extras import require_extra
from sunlayer.io import limits
from sunlayer.io.atomic.staging import stage_file
from sunlayer.io.atomic.targets import check_target
from sunlayer.io.chunked.blocks import Blocks, DeferredArray
from sunlayer.io.output import Output
from sunlayer.io.source import DEFAULT_READ_OPTIONS, Album, ReadOptions, Source, StrPath

Writer = Callable[[Path, Array], None]
"""Writes an array of the output's shape and dtype to a temporary path."""

CALIBRATION = ("steps", "interval", "coordinates")

BlockWriter = Callable[[Path, Blocks], None]
"""Writes `Blocks` to a temporary path, in bounded memory."""


@dataclass(frozen=True)
class Format:
    """A file format. One that is stored as a directory overrides the methods that assume a file.

    `decode` reads a file that exists and is not empty. `plan` returns the writer for an output, or
    raises `InputError` if the format cannot hold it, and writes nothing. If the format is `large`,
    `plan` returns a `BlockWriter`, and `decode` takes `lazy`, which requests a `LazyArray`.
    """

    extensions: str  # the usual ones, for messages
    pattern: str  # a regular expression for the end of a file name, in any case
    decode: Callable[..., Source | Album]
    plan: Callable[[Output], Callable[[Path, Any], None]] | None = None  # None if read-only
    options: tuple[str, ...] = ()  # the fields of `ReadOptions` that `decode` takes
    large: bool = False
    extra: str | None = None  # the key in `sunlayer.extras.EXTRAS` of an optional library
    header_type: type | tuple[()] = ()  # of the `Source.header` that the writer copies
    # Of "steps", "interval", "coordinates", "appearance", "palette" and "fill value".
    stores: tuple[str, ...] = ()

    def matches(self, path: Path) -> bool:
        """Return whether the name belongs to this format."""
        return re.search(f"(?:{self.pattern})$", path.name, re.IGNORECASE) is not None

    def can_handle(self, path: Path) -> bool:
        """Return whether this format reads or writes `path`, by its name and file type."""
        return self.matches(path) and not path.is_dir()

    def read(
        self, path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS, lazy: bool = False
    ) -> Source | Album:
        """Decode a file, and report any failure as an `InputError` that names it."""
        if self.extra:
            require_extra(self.extra, f"Reading {path}")
        keywords = {name: getattr(options, name) for name in self.options}
        with limits.translate_read_errors(path):
            if path.stat().st_size == 0 and not path.is_dir():
                raise InputError(f"{path} is empty (0 bytes). Copy or export it again.")
            contents = self.decode(path, **keywords, **({"lazy": lazy} if self.large else {}))
            return contents if lazy else contents.load()

    def prepare_output(self, output: Output) -> Output:
        """Decide whether the stored integer type is kept, and note metadata that is not written."""
        source = output.source
        if isinstance(source.header, self.header_type):
            return replace(output, keeps_dtype=output.keeps_dtype or source.requires_integers)
        output.check_unpacked("fill value" in self.stores)
        output.notes.omitted += source.header_contents
        if "appearance" not in self.stores:
            output.notes.omitted += source.appearance.list_names("palette" not in self.stores)
        if "steps" not in self.stores and source.geometry.steps.keys() - {"T"}:
            output.notes.omitted.append("the pixel size")
        if "interval" not in self.stores and "T" in source.geometry.steps:
            output.notes.omitted.append("the time step")
        if "coordinates" not in self.stores:
            output.report_omitted_coordinates("".join(source.geometry.steps))
        return output

    def build_writer(self, output: Output) -> BlockWriter:
        """Return the function that encodes and writes a result, or raise `InputError`."""
        if (plan := self.plan) is None:
            cause = f"{self.extensions} files can be read but not written"
            raise output.build_format_error(cause, ".tif, .hspy or .csv")
        if self.extra:
            require_extra(self.extra, f"Writing {output.path}")
        if not self.large and prod(output.layout.shape) > limits.MAX_ELEMENTS:
            raise output.build_shape_error(f"the format's limit is {limits.MAX_ELEMENTS:,} values")
        output = self.prepare_output(output)
        write = plan(output)
        if self.large:
            return lambda path, blocks: write(path, output.encode_blocks(blocks))
        return lambda path, blocks: write(path, output.encode_blocks(blocks).assemble())

    def check_target(self, path: Path, overwrite: bool, inputs: Sequence[StrPath]) -> None:
        """Raise `InputError` if `path` is not writable, or exists and `overwrite` is False."""
        check_target(path, overwrite=overwrite, inputs=inputs)

    def stage(self, path: Path) -> AbstractContextManager[Path]:
        """Yield a temporary path, which is renamed to `path` if the block succeeds."""
        return stage_file(path)

    def write(self, output: Output, data: Array | DeferredArray) -> None:
        """Write a result atomically."""
        write = self.build_writer(output)
        with self.stage(output.path) as temporary:
            write(temporary, Blocks.from_result(data))
