"""Small files that declare huge arrays, opened in a process with a memory limit."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
from io import BytesIO

import h5py
import nibabel as nib
import numpy as np
import tifffile
import zarr

OPEN_ALL = """
import json, resource, sys
from pathlib import Path
import h5py, imagecodecs, mrcfile, nibabel, tifffile, zarr
from sunlayer import io
from sunlayer.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in Path(sys.argv[1]).iterdir():
    for function in (io.read, io.open_input):
        try:
            function(path)
            print(json.dumps([path.name, ""]))
        except InputError as error:
            print(json.dumps([path.name, str(error)]))
"""


def write_oversized_files(directory, length):
    """Write a file of each kind that declares `length` x `length` floats."""
    shape, npy_header, nifti = (length, length), BytesIO(), nib.Nifti2Header()
    np.lib.format.write_array_header_1_0(
        npy_header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    nifti.set_data_shape(shape)
    plain = {
        "idx": struct.pack(">HBBII", 0, 13, 2, length, length),
        "mrc": struct.pack("<4i", length, length, 1, 2).ljust(1024, b"\0"),
        "nii": nifti.binaryblock + bytes(4),
    }
    for extension, content in plain.items():
        (directory / f"{length}.{extension}").write_bytes(content)
        (directory / f"{length}.{extension}.gz").write_bytes(gzip.compress(content))
    (directory / f"{length}.npy").write_bytes(npy_header.getvalue())
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(directory / f"{length}-{method}.npz", "w", method) as archive:
            archive.writestr("a.npy", npy_header.getvalue())
    for compression in (None, "zlib", "zstd"):
        path = directory / f"{length}-{compression}.tif"
        tifffile.imwrite(path, np.ones((4, 4), "f4"), metadata=None, compression=compression)
        with tifffile.TiffFile(path, mode="r+") as tif:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                tif.pages[0].tags[tag].overwrite(length)
    with h5py.File(directory / f"{length}-contiguous.h5", "w") as file:
        file.create_dataset("a", shape, "f4")
    with h5py.File(directory / f"{length}-sparse.h5", "w") as file:
        file.create_dataset("a", shape, "f4", chunks=(256, 256))[0, 0] = 1
    zarr.create_array(directory / f"{length}-sparse.zarr", shape=shape, dtype="f4", chunks=(8, 8))[
        0, 0
    ] = 1
    for name, size in (("whole", shape), ("chunk", (4, 4))):
        path = directory / f"{length}-{name}.zarr"
        zarr.create_array(path, shape=size, dtype="f4", chunks=shape, zarr_format=2)
        (path / "0.0").write_bytes(b"short")


def test_oversized_headers_are_rejected_under_memory_limit(tmp_path):
    # Within both element limits, between them, and above both.
    for length in (40_000, 500_000, 2_000_000):
        write_oversized_files(tmp_path, length)
    np.savez_compressed(tmp_path / "bomb.npz", np.zeros((129, 2**20), "u1"))
    command = [sys.executable, "-c", OPEN_ALL, tmp_path]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert len(lines) == 2 * len(list(tmp_path.iterdir()))
    for name, message in map(json.loads, lines):
        assert name in message
        assert "declares" in message or "unexpected end of file" in message, message
