"""A file for HDF5 to write to. HDF5 cannot close a file after a failed write, and may crash."""

from io import FileIO
from typing import Any


class DeferredErrorFile(FileIO):
    """Records the first `OSError` from `write` or `truncate`, and raises it from `close`."""

    write_error: OSError | None = None

    def write(self, content: Any, /) -> int:
        """Write all of `content`, or record the error."""
        remaining = buffer = memoryview(content).cast("B")
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.write_error = self.write_error or error
        return len(buffer)

    def truncate(self, size: int | None = None, /) -> int:
        """Set the length, or record the error."""
        try:
            super().truncate(size)
        except OSError as error:
            self.write_error = self.write_error or error
        return self.tell() if size is None else size

    def close(self) -> None:
        """Close the file, and raise the recorded error."""
        super().close()
        write_error, self.write_error = self.write_error, None
        if write_error:
            raise write_error
