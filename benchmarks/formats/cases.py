"""How each format's own library writes and reads an array."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import imagecodecs
import jcamp
import mrcfile
import nd2
import nibabel
import numpy as np
import pandas as pd
import pydicom
import scipy.io
import tifffile
import xarray
import zarr
from astropy.io import fits
from PIL import Image
from pylibCZIrw import czi
from rsciio import digitalmicrograph, emd, hspy


class Case(NamedTuple):
    """A file of `shape`, or of ten times its first length, and the library's functions for it."""

    label: str
    name: str
    library: str
    shape: tuple[int, ...] | None  # None for a file in `formats_vendor`
    read: Callable[[Path], np.ndarray]
    write: Callable[[Path, np.ndarray], object] | None = None
    dtype: str = "f4"
    output_suffix: str | None = None  # for a format that sunlayer only reads


def write_hdf5(path, data):
    with h5py.File(path, "w") as file:
        file["data"] = data


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["data"][...]


def write_packed_netcdf(path, data):
    encoding = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -32768}
    xarray.Dataset({"v": (("time", "y", "x"), data)}).to_netcdf(path, encoding={"v": encoding})


def write_hspy(path, data):
    axes = [{"size": size, "navigate": index == 0} for index, size in enumerate(data.shape)]
    signal = {"data": data, "axes": axes, "metadata": {"General": {"title": ""}}}
    signal |= {"original_metadata": {}, "attributes": {"_lazy": False}, "learning_results": {}}
    signal |= {"package_info": {"name": "", "version": ""}, "models": {}, "tmp_parameters": {}}
    hspy.file_writer(str(path), signal, compression=None, show_progressbar=False)


def write_dicom_series(path, data):
    path.mkdir()
    dataset = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
    for index, plane in enumerate(data):
        dataset.ImagePositionPatient[2] = index
        dataset.set_pixel_data(np.rint(plane).astype("i2"), "MONOCHROME2", 16)
        dataset.save_as(path / f"{index}.dcm")


def read_dicom_slice(path):
    dataset = pydicom.dcmread(path)
    return pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)


def write_czi(path, data):
    with czi.create_czi(str(path)) as file:
        for index, plane in enumerate(data):
            file.write(plane, plane={"T": index})


def read_czi(path):
    with czi.open_czi(str(path)) as file:
        return np.stack([file.read(plane={"T": t}) for t in range(*file.total_bounding_box["T"])])


def write_jcamp(path, data):
    header = f"##TITLE=a\n##FIRSTX=1\n##LASTX={len(data)}\n##NPOINTS={len(data)}\n"
    rows = np.c_[np.arange(1, len(data), 8), np.rint(data).reshape(-1, 8)]
    np.savetxt(
        path, rows, "%d", header=header + "##XYDATA=(X++(Y..Y))", footer="##END=", comments=""
    )


def write_files(write, suffix, path, data):
    path.mkdir()
    for index, sample in enumerate(data):
        write(path / f"{index}{suffix}", sample)


def read_files(read, path):
    return np.stack([read(file) for file in sorted(path.iterdir())])


def write_csv(path, data):
    frame = pd.DataFrame(data, np.arange(len(data)) / 4, map("c{}".format, range(data[0].size)))
    frame.rename_axis("time").to_csv(path)


def read_csv(path):
    return pd.read_csv(path, index_col=0).to_numpy()


def read_signal(module, path):
    return module.file_reader(str(path))[0]["data"]


def write_nifti(path, data):
    nibabel.save(nibabel.Nifti1Image(data, np.eye(4)), path)


def read_nifti(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


STACK, PAGES = (80, 256, 256), (2000, 32, 32)


def build_tiff_case(label, shape, **options):
    write = partial(tifffile.imwrite, **options)
    return Case(f"TIFF, {label}", "a.tif", "tifffile", shape, tifffile.imread, write)


CASES = [
    Case(".npy", "a.npy", "NumPy", STACK, np.load, np.save),
    Case(".npz", "a.npz", "NumPy", STACK, lambda path: np.load(path)["arr_0"], np.savez),
    build_tiff_case("ImageJ", STACK, imagej=True, metadata={"axes": "TYX"}),
    build_tiff_case("OME", STACK, ome=True, metadata={"axes": "TYX"}),
    build_tiff_case("deflate", (20, 256, 256), compression="zlib", metadata=None),
    build_tiff_case("small pages", PAGES, metadata=None),
    Case("MRC", "a.mrc", "mrcfile", STACK, mrcfile.read, mrcfile.write),
    Case("NIfTI", "a.nii", "nibabel", STACK, read_nifti, write_nifti),
    Case("NIfTI, gzip", "a.nii.gz", "nibabel", (8, 256, 256), read_nifti, write_nifti),
    Case("HDF5", "a.h5", "h5py", STACK, read_hdf5, write_hdf5),
    Case(
        "netCDF, packed",
        "a.nc",
        "xarray",
        STACK,
        lambda path: xarray.load_dataarray(path).values,
        write_packed_netcdf,
    ),
    Case(".hspy", "a.hspy", "RosettaSciIO", STACK, partial(read_signal, hspy), write_hspy),
    Case(
        "Zarr",
        "a.zarr",
        "zarr",
        STACK,
        lambda path: zarr.open_array(path)[...],
        lambda path, data: zarr.create_array(path, data=data),
    ),
    Case("FITS", "a.fits", "astropy", STACK, partial(fits.getdata, memmap=False), fits.writeto),
    Case(
        "MATLAB",
        "a.mat",
        "SciPy",
        STACK,
        lambda path: scipy.io.loadmat(path)["a"],
        lambda path, data: scipy.io.savemat(path, {"a": data}),
    ),
    Case(
        "DICOM series",
        "dicom",
        "pydicom",
        (15, 512, 512),
        partial(read_files, read_dicom_slice),
        write_dicom_series,
    ),
    Case("PNG", "a.png", "imagecodecs", (400, 2000), imagecodecs.imread, imagecodecs.imwrite, "u2"),
    Case(
        "JPEG",
        "a.jpg",
        "Pillow",
        (400, 2000),
        lambda path: np.asarray(Image.open(path)),
        lambda path, data: Image.fromarray(data).save(path, quality=100),
        "u1",
    ),
    Case(
        "directory of TIFF",
        "tiff",
        "tifffile",
        (100, 256, 256),
        partial(read_files, tifffile.imread),
        partial(write_files, tifffile.imwrite, ".tif"),
    ),
    Case("CSV, wide", "a.csv", "pandas", (200, 1000), read_csv, write_csv, "f8"),
    Case("CSV, long", "a.csv", "pandas", (100_000, 1), read_csv, write_csv, "f8"),
    Case(
        ".xlsx",
        "a.xlsx",
        "pandas",
        (60, 200),
        lambda path: pd.read_excel(path, header=None).to_numpy(),
        lambda path, data: pd.DataFrame(data).to_excel(path, header=False, index=False),
        "f8",
    ),
    Case("CZI", "a.czi", "pylibCZIrw", STACK, read_czi, write_czi, "u2", ".tif"),
    Case(
        "JCAMP-DX",
        "a.jdx",
        "jcamp",
        (20_000,),
        lambda path: jcamp.readfile(path)["y"],
        write_jcamp,
        "f8",
        ".csv",
    ),
    Case("ND2", "cluster.nd2", "nd2", None, nd2.imread, output_suffix=".tif"),
    Case(
        "DM4",
        "EELS_SI.dm4",
        "RosettaSciIO",
        None,
        partial(read_signal, digitalmicrograph),
        output_suffix=".hspy",
    ),
    Case(
        "Velox",
        "fei_example_tem_stack.emd",
        "RosettaSciIO",
        None,
        partial(read_signal, emd),
        output_suffix=".hspy",
    ),
]
