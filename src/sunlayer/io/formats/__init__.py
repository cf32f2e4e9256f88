"""One module per file format. To add one, define its `FORMAT` and list it here."""

from pathlib import Path

from sunlayer.errors import InputError
from sunlayer.io.format import Format
from sunlayer.io.formats import (
    dicom,
    directory,
    fits,
    hdf5,
    idx,
    image,
    matlab,
    mrc,
    nifti,
    npy,
    npz,
    table,
    tiff,
    zarr,
)
from sunlayer.io.formats.vendor import czi, jcamp, nd2, rosetta

FORMATS = (
    *(module.FORMAT for module in (npy, npz, tiff, mrc, nifti, hdf5, zarr, idx, image, fits)),
    *(module.FORMAT for module in (matlab, nd2, czi, rosetta, jcamp)),
    *(table.TEXT, table.WORKBOOK, dicom.FORMAT),
)


def find_format(path: Path) -> Format:
    """Return the first format that can handle `path`. Directories of files come last."""
    for candidate in (*FORMATS, directory.FORMAT):
        if candidate.can_handle(path):
            return candidate
    known = ", ".join(candidate.extensions for candidate in FORMATS)
    raise InputError(f"{path} has an unknown extension. Use one of {known}, or a directory.")
