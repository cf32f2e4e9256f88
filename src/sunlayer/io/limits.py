"""Size checks on file headers, which run before any memory is allocated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

from sunlayer.arrays.boxes import count_chunks
from sunlayer.errors import InputError

# Limit: the number of elements of an array in memory.
MAX_ELEMENTS = 2**31

# Limit: the number of elements of an input that is read lazily.
MAX_LAZY_ELEMENTS = 2**40

# Limit: an input with more elements is read lazily, if its format supports that.
IN_MEMORY = 2**26

# Derived: deflate encodes at most 258 bytes in 2 bits, which bounds its compression ratio.
DEFLATE_RATIO = 1032

# Limit: twice the compression ratio of Zstandard on zeros.
_MAX_COMPRESSION_RATIO = 2**16
# Limit: the compression ratio is checked only for arrays above this size.
_MAX_UNCHECKED_BYTES = 2**27
# Limit: the total number of chunks per stored chunk.
_MAX_SPARSITY = 100


def check_shape(path: Path, shape: Sequence[int], lazy: bool = False) -> None:
    """Raise `InputError` if `shape` is empty or exceeds the element limit."""
    if not shape or min(shape) < 1:
        raise InputError(
            f"{path} holds no samples: its shape is {tuple(shape)}. Check the program that made it."
        )
    limit = MAX_LAZY_ELEMENTS if lazy else MAX_ELEMENTS
    if prod(shape) > limit:
        raise InputError(
            f"{path} declares {prod(shape):,} values (shape {tuple(shape)}), and the limit is "
            f"{limit:,}{'' if lazy else ' for an array in memory'}. "
            "Split it into parts; if it is not that large, it is damaged."
        )


def check_declared_size(path: Path, declared_bytes: int, stored_bytes: int) -> None:
    """Raise `InputError` if `declared_bytes` exceeds `stored_bytes`."""
    if declared_bytes > stored_bytes:
        raise build_corruption_error(
            path,
            f"its header declares {declared_bytes:,} bytes, but it holds at most {stored_bytes:,}",
        )


def check_expansion(
    path: Path, declared_bytes: int, stored_bytes: int, max_ratio: int = _MAX_COMPRESSION_RATIO
) -> None:
    """Raise `InputError` if a large array's compression ratio exceeds `max_ratio`."""
    if declared_bytes > max(_MAX_UNCHECKED_BYTES, stored_bytes * max_ratio):
        raise InputError(
            f"{path} declares {declared_bytes:,} bytes but stores only {stored_bytes:,}, so it is "
            "incomplete, damaged or nearly constant. Copy or export it again."
        )


def check_chunks(
    path: Path,
    shape: Sequence[int],
    itemsize: int,
    chunks: Sequence[int],
    stored_count: int,
    stored_bytes: int,
) -> tuple[str, ...]:
    """Raise `InputError` if a large array is too sparse. Return a note on any missing chunks."""
    chunk_count = prod(count_chunks(shape, chunks))
    declared_bytes = max(prod(shape), prod(chunks)) * itemsize
    check_expansion(
        path,
        declared_bytes,
        stored_bytes,
        _MAX_COMPRESSION_RATIO if stored_count * _MAX_SPARSITY >= chunk_count else 1,
    )
    if stored_count >= chunk_count:
        return ()
    return (
        f"{chunk_count - stored_count:,} of the {chunk_count:,} chunks of {path} are not stored, "
        "and were read as its fill value.",
    )


def build_corruption_error(path: Path, cause: str) -> InputError:
    """Return the error for a truncated or inconsistent file."""
    return InputError(f"{path} is truncated or damaged: {cause}. Copy or export it again.")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Report any failure to read or decode `path` as an `InputError` that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:  # of an optional dependency of the decoder
        raise InputError(f"Reading {path} requires another package: {error}") from error
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(
            f"Cannot read {error.filename or path}: {cause}. Check the name and the permissions."
        ) from error
    except Exception as error:  # on damaged bytes, decoders raise errors of every kind
        raise build_corruption_error(
            path, str(error).rstrip(".") or type(error).__name__
        ) from error
