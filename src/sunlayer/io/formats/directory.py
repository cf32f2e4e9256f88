"""Directories of files, read as a stack if shapes and dtypes match, and else as an `Album`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from natsort import natsorted, ns

from sunlayer.arrays.boxes import Box
from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.atomic.merging import find_staging_directory
from sunlayer.io.atomic.staging import stage_directory
from sunlayer.io.atomic.targets import check_directory_target
from sunlayer.io.chunked.blocks import Blocks
from sunlayer.io.chunked.lazy import LazyArray, split_axis
from sunlayer.io.format import CALIBRATION, BlockWriter, Format
from sunlayer.io.formats import dicom, fits, image, mrc, table, tiff
from sunlayer.io.formats.vendor import jcamp, rosetta
from sunlayer.io.output import Output
from sunlayer.io.source import Album, ReadOptions, Source, StrPath, stack_sources

_IMAGE_FORMATS = (tiff.FORMAT, image.FORMAT)
_INSTRUMENT_FORMATS = (mrc.FORMAT, fits.FORMAT, rosetta.FORMAT, jcamp.FORMAT)
_MEMBER_FORMATS = (*_INSTRUMENT_FORMATS, *_IMAGE_FORMATS, table.TEXT, dicom.FORMAT)
# Tuned: with fewer text files per image than this, they are sidecar files and not the data.
_MAX_TABLES_PER_IMAGE = 10


@dataclass(frozen=True)
class _MemberArray(LazyArray):
    """A file that is fully decoded for each box."""

    options: ReadOptions

    def read(self, box: Box) -> Array:
        return _read_member(self.path, self.options, lazy=False).data[box].copy()


def list_members(directory: Path) -> list[list[Path]]:
    """Return the readable files by kind, each in natural order, with the data's kind first."""
    groups = defaultdict(list)
    for file in sorted(directory.iterdir()):  # the sort breaks ties such as 1.png and 01.png
        is_pending = not file.exists() and find_staging_directory(file)  # of a killed merge
        if not (file.name.startswith(".") or is_pending) and (kind := _find_member_format(file)):
            suffix = file.suffix.lower() if kind is table.TEXT else ""
            groups[tiff.FORMAT if kind in _IMAGE_FORMATS else kind, suffix].append(file)

    def get_sort_key(key: tuple[Format, str]) -> tuple[float, bool]:
        """Rank by count. Instruments save a thumbnail or a log beside each of their own files."""
        weight = 1 / _MAX_TABLES_PER_IMAGE if key[0] is table.TEXT else 1
        return -weight * len(groups[key]), key[0] in (tiff.FORMAT, table.TEXT)

    ranked = (groups[key] for key in sorted(groups, key=get_sort_key))
    return [natsorted(files, key=lambda file: file.stem, alg=ns.IGNORECASE) for files in ranked]


def _find_member_format(file: Path) -> Format | None:
    return next((candidate for candidate in _MEMBER_FORMATS if candidate.can_handle(file)), None)


def _decode(path: Path, lazy: bool, **keywords: str | int | None) -> Source | Album:
    """Read the files of a directory. If `lazy` and they are large, they are not held in memory."""
    if not (groups := list_members(path)):
        raise InputError(
            f"{path} holds no PNG, TIFF, JPEG, BMP, MRC, FITS, DICOM, DM or text files. Name a "
            "directory that does."
        )
    options, files = ReadOptions(**keywords), groups[0]  # type: ignore[arg-type]
    members, element_count = [], 0

    def make_lazy(member: Source) -> Source:
        if isinstance(data := member.data, LazyArray):
            return member
        return replace(member, data=_MemberArray(member.path, data.shape, data.dtype, options))

    for file in files:
        member = _read_member(file, options, lazy)
        element_count += member.data.size
        limits.check_shape(path, [element_count if lazy else member.data.size * len(files)], lazy)
        members.append(make_lazy(member) if lazy and element_count > limits.IN_MEMORY else member)
    members = list(
        map(make_lazy if lazy and element_count > limits.IN_MEMORY else Source.load, members)
    )
    if _find_member_format(files[0]) is dicom.FORMAT:
        return dicom.stack_series(members, path, options.dataset)
    formats = " and ".join(sorted({member.format for member in members}))
    contents = stack_sources(members, path, f"directory of {formats} files")
    if skipped := [file for group in groups[1:] if len(group) > 1 for file in group]:
        note = f"{len(skipped):,} files of another format, such as {skipped[0]}, were not read."
        return replace(contents, notes=(*contents.notes, note))
    return contents


def _read_member(file: Path, options: ReadOptions, lazy: bool) -> Source:
    source = (_find_member_format(file) or image.FORMAT).read(file, options, lazy)
    if isinstance(source, Album):
        raise source.build_shape_error()
    headers = [candidate.header for candidate in (source, *source.members)]
    if any(isinstance(header, tiff.metadata.Header) and header.is_multifile for header in headers):
        raise InputError(f"{file} is part of a multi-file OME-TIFF. Give that file as the input.")
    return table.squeeze_signal(source)


def split_source(output: Output) -> tuple[int | None, Sequence[Source]]:
    """Return the axis that indexes the files of a directory output, and the source of each."""
    source = output.source
    if source.members:
        return 0, source.members
    if (axis := output.layout.roles.find("S")) < 0:
        return None, [replace(source, axes=output.axes)]
    axes, index = output.axes[:axis] + output.axes[axis + 1 :], axis - source.data.ndim
    coordinates = {i + (i < index): c for i, c in source.geometry.coordinates.items() if i != index}
    template = Source(source.data, axes, source.path, source.format, packing=source.packing)
    template = replace(template, geometry=replace(source.geometry, coordinates=coordinates))
    return axis, [replace(template, data=part) for part in split_axis(source.data, axis)]


def list_output_names(members: Sequence[Source], source_path: Path) -> list[str]:
    """Return the file name for each member: its own, or a number if it has no file of its own."""
    names, width = [], len(str(len(members) - 1))
    for index, member in enumerate(members):
        file_format = None if member.path == source_path else _find_member_format(member.path)
        if file_format is None:
            names.append(f"sample-{index:0{width}}.tif")
        else:
            suffix = ".csv" if member.data.ndim == 1 else ".tif"
            names.append(member.path.name + ("" if file_format.plan else suffix))
    return names


def plan_files(
    output: Output, members: Sequence[Source], source_path: Path
) -> Callable[[Path, Iterable[Blocks]], None]:
    """Return the writer of a directory with one file for each of `members`."""
    names = list_output_names(members, source_path)
    # TIFF files among PNG, JPEG or BMP files keep the integer type, so that all have one type.
    has_mixed_types = len({member.data.dtype for member in members}) > 1
    if any(image.FORMAT.matches(Path(name)) for name in names) and not has_mixed_types:
        output = replace(output, keeps_dtype=True)

    def build_writer(name: str, member: Source, blocks: Blocks | None = None) -> BlockWriter:
        dtype = blocks.dtype if blocks else output.result_dtype
        file_format = _find_member_format(member.path if name == member.path.name else Path(name))
        assert file_format is not None
        return file_format.build_writer(
            output.derive_member_output(output.path / name, member, dtype)
        )

    for name, member in zip(names, members, strict=True):
        # Validates only; retaining every writer would use too much memory.
        build_writer(name, member)
    existing = list_members(output.path)[:1] if output.path.is_dir() else []
    if others := {file.name for files in existing for file in files} - set(names):
        output.notes.add(
            f"{output.path} also holds files that are not part of this result ({len(others):,}, "
            f"such as {min(others)}). They were not changed."
        )

    def write(path: Path, results: Iterable[Blocks]) -> None:
        for name, member, blocks in zip(names, members, results, strict=True):
            build_writer(name, member, blocks)(path / name, blocks)

    return write


def _plan(output: Output) -> BlockWriter:
    axis, members = split_source(output)
    if not output.source.members:
        output.report_shape_change((len(members), *members[0].data.shape))
    write_files = plan_files(output, members, output.source.path)

    def write(path: Path, blocks: Blocks) -> None:
        with blocks.materialize(path) as data:
            write_files(
                path, map(Blocks.from_array, [data] if axis is None else split_axis(data, axis))
            )

    return write


class _DirectoryFormat(Format):
    def can_handle(self, path: Path) -> bool:
        return path.is_dir() or not path.suffix

    def prepare_output(self, output: Output) -> Output:
        keeps_members = output.source.members or "S" not in output.layout.roles
        return output if keeps_members else super().prepare_output(output)

    def check_target(self, path: Path, overwrite: bool, inputs: Sequence[StrPath]) -> None:
        check_directory_target(path, overwrite=overwrite, inputs=inputs)

    def stage(self, path: Path) -> AbstractContextManager[Path]:
        return stage_directory(path)


FORMAT = _DirectoryFormat(
    extensions="",
    pattern="",
    decode=_decode,
    plan=_plan,
    options=("dataset", "header_rows", "id_columns"),
    large=True,
    stores=CALIBRATION,
)
