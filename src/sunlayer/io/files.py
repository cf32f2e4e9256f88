"""Read and write any supported format, selected by the path."""

from collections.abc import Callable, Iterable
from pathlib import Path

from sunlayer.arrays.layout import Array, Layout, resolve_layout
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.atomic.protection import check_inputs_preserved
from sunlayer.io.atomic.staging import translate_write_errors
from sunlayer.io.chunked.blocks import Blocks, DeferredArray
from sunlayer.io.format import Format
from sunlayer.io.formats import directory, find_format, tiff
from sunlayer.io.formats.tiff.writing import plan_series
from sunlayer.io.output import Output
from sunlayer.io.source import DEFAULT_READ_OPTIONS, Album, ReadOptions, Source, StrPath


def read(path: StrPath, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Source:
    """Read a file, or a directory of files, as one NumPy array."""
    contents = _decode_path(Path(path), options, lazy=False)
    if isinstance(contents, Album):
        raise contents.build_shape_error()
    return contents


def open_input(path: StrPath, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Source | Album:
    """Like `read`, but return large data as a `LazyArray`, and ragged images as an `Album`."""
    contents = _decode_path(Path(path), options, lazy=True)
    sources = contents.sources if isinstance(contents, Album) else (contents,)
    is_large = sum(source.data.size for source in sources) > limits.IN_MEMORY
    return contents if is_large else contents.load()


def check_output(
    path: StrPath,
    source: Source,
    layout: Layout,
    *,
    overwrite: bool,
    inputs: Iterable[StrPath] = (),
    keep_dtype: bool = False,
    fill_missing: bool = False,
) -> None:
    """Raise `InputError` if `write` cannot create `path`, or would replace a protected file.

    With `overwrite`, the result may replace `source`, but none of the other `inputs`.
    `fill_missing` states that the result will have no NaN, even if `source` has.
    """
    output = Output(Path(path), source, layout, keep_dtype, fills_missing=fill_missing)
    with translate_write_errors(output.path):
        file_format = find_format(output.path)
        file_format.build_writer(output)
        is_directory = file_format is directory.FORMAT
        members = directory.split_source(output)[1] if is_directory else ()
        names = directory.list_output_names(members, source.path)
        _check_destination(file_format, output.path, names, source.path, inputs, overwrite)


def write(
    path: StrPath,
    data: Array | DeferredArray,
    source: Source,
    layout: Layout,
    *,
    keep_dtype: bool = False,
    fill_missing: bool = False,
) -> list[str]:
    """Write the result `data` for `source` atomically, with the source's metadata.

    With `keep_dtype`, integer input gives output that is rounded and clipped to its type. Returns
    `source.notes`, followed by notes on what the output does not preserve exactly.
    """
    if tuple(data.shape) != layout.shape:
        raise ValueError(f"data has shape {data.shape}, but layout has shape {layout.shape}.")
    output = Output(Path(path), source, layout, keep_dtype, data.dtype, fill_missing)
    with translate_write_errors(output.path):
        find_format(output.path).write(output, data)
    return [*source.notes, *output.notes.list_messages()]


def check_album_output(
    path: StrPath,
    album: Album,
    *,
    overwrite: bool,
    inputs: Iterable[StrPath] = (),
    keep_dtype: bool = False,
    fill_missing: bool = False,
) -> None:
    """Validate the output of `write_album`. See `check_output`."""
    output, file_format, _ = _plan_album(Path(path), album, keep_dtype, fill_missing)
    members = album.sources if file_format is directory.FORMAT else ()
    names = directory.list_output_names(members, album.path)
    with translate_write_errors(output.path):
        _check_destination(file_format, output.path, names, album.path, inputs, overwrite)


def write_album(
    path: StrPath,
    results: Iterable[Array | DeferredArray],
    album: Album,
    *,
    keep_dtype: bool = False,
    fill_missing: bool = False,
) -> list[str]:
    """Write one result per member, in order, to a directory or a TIFF file. See `write`."""
    output, file_format, write_members = _plan_album(Path(path), album, keep_dtype, fill_missing)
    with file_format.stage(output.path) as temporary:
        write_members(temporary, map(Blocks.from_result, results))
    return [*album.notes, *output.notes.list_messages()]


def _check_destination(
    output_format: Format,
    path: Path,
    member_names: list[str],
    source_path: Path,
    inputs: Iterable[StrPath],
    overwrite: bool,
) -> None:
    """Check the result's `path` and, for a directory of files, the `member_names` in it."""
    input_paths = [source_path, *map(Path, inputs)]
    protected = list(filter(Path.exists, input_paths))
    # A directory's result may replace the same images or Zarr array under another path.
    if (path.is_dir() and source_path.is_dir()) or (
        path.exists() and source_path.exists() and path.samefile(source_path)
    ):
        protected = [other for other in protected if not other.samefile(source_path)]
    check_inputs_preserved([path, *(path / name for name in member_names)], protected)
    output_format.check_target(path, overwrite, input_paths)


def _decode_path(path: Path, options: ReadOptions, lazy: bool) -> Source | Album:
    with limits.translate_read_errors(path):
        path.stat()  # a missing file is reported before an unknown extension
        return find_format(path).read(path, options, lazy)


def _plan_album(
    path: Path, album: Album, keep_dtype: bool, fill_missing: bool
) -> tuple[Output, Format, Callable[[Path, Iterable[Blocks]], None]]:
    first = album.sources[0]
    layout = resolve_layout(first.data.shape, labels=first.axes)
    output = Output(path, first, layout, keep_dtype, fills_missing=fill_missing)
    with translate_write_errors(path):
        file_format = find_format(path)
        if file_format is directory.FORMAT:
            return output, file_format, directory.plan_files(output, album.sources, album.path)
    if file_format is not tiff.FORMAT:
        raise InputError(
            f"{path} cannot hold the result for {album.path}: the images differ in size or type. "
            "Write a directory or a .tif file instead."
        )
    members = [
        output.derive_member_output(path, member, output.result_dtype) for member in album.sources
    ]
    return output, file_format, plan_series(list(map(file_format.prepare_output, members)))
