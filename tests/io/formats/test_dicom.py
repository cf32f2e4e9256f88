"""DICOM, checked by pydicom on the files that it is distributed with."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydicom.pixels import apply_modality_lut

from sunlayer import io
from sunlayer.errors import InputError

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def read_values(path):
    dataset = pydicom.dcmread(path)
    return apply_modality_lut(dataset.pixel_array, dataset)


@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small_implicit", "MR_small_bigendian", "MR_small_RLE", "JPEG2000"),
        *("SC_rgb_rle_2frame", "SC_rgb_jpeg_dcmtk", "SC_ybr_full_422_uncompressed", "rtdose"),
    ],
)
def test_pydicom_samples_round_trip(convert, name):
    path = SAMPLES / f"{name}.dcm"
    assert_array_equal(io.read(path).data, read_values(path))
    reloaded, _ = convert(path, "out.dcm")
    assert_array_equal(read_values(reloaded.path), read_values(path))
    old, new = pydicom.dcmread(path), pydicom.dcmread(reloaded.path)
    assert new.SOPInstanceUID == new.file_meta.MediaStorageSOPInstanceUID != old.SOPInstanceUID
    assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert (new.ImageType[0], new.StudyInstanceUID) == ("DERIVED", old.StudyInstanceUID)


@pytest.fixture
def series(tmp_path):
    """Five slices with no extension, whose names and instance numbers are not in spatial order."""
    (tmp_path / "in").mkdir()
    for number, index in enumerate([3, 0, 4, 1, 2]):
        dataset = pydicom.dcmread(SAMPLES / "CT_small.dcm")
        dataset.ImagePositionPatient[2], dataset.InstanceNumber = 2.5 * index, number
        dataset.RescaleIntercept = -1000 * index
        dataset.SOPInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[str(index)])
        dataset.save_as(tmp_path / f"in/IM{number}")
    return tmp_path / "in"


def test_series_output_is_a_derived_series(convert, check_lazy, series):
    expected = np.stack([read_values(series / f"IM{number}") for number in (1, 3, 4, 0, 2)])
    check_lazy(series, expected.astype("f4"))
    reloaded, _ = convert(series, "out", result=expected + 3.2)
    assert reloaded.axes == "ZYX"
    identifiers = set()
    for file in series.iterdir():
        old, new = pydicom.dcmread(file), pydicom.dcmread(reloaded.path / file.name)
        assert_array_equal(read_values(reloaded.path / file.name), read_values(file) + 3)
        assert new.ImagePositionPatient == old.ImagePositionPatient
        identifiers |= {old.SeriesInstanceUID, new.SeriesInstanceUID}
        identifiers |= {old.SOPInstanceUID, new.SOPInstanceUID}
    assert len(identifiers) == 2 + 10
    again = pydicom.dcmread(convert(series, "again")[0].path / "IM0")
    assert again.SeriesInstanceUID not in identifiers
    image = nib.load(convert(series, "out.nii")[0].path)
    assert_allclose(image.header.get_zooms(), (2.5, 0.661468, 0.661468), rtol=1e-6)


def test_multiple_series_require_dataset_option(series):
    dataset = pydicom.dcmread(SAMPLES / "MR_small.dcm")
    dataset.SeriesNumber = 7
    dataset.save_as(series / "other.dcm")
    with pytest.raises(InputError, match=r"DICOM series 1 '', 7 ''.*--dataset"):
        io.read(series)
    assert io.read(series, io.ReadOptions("1")).data.shape == (5, 128, 128)


def test_values_are_clipped_to_the_stored_bits_and_padding_is_preserved(convert, tmp_path):
    dataset = pydicom.dcmread(SAMPLES / "CT_small.dcm")
    stored = dataset.pixel_array.clip(max=2000)
    stored[0] = dataset.PixelPaddingValue
    dataset.set_pixel_data(stored, "MONOCHROME2", 12)
    dataset.save_as(tmp_path / "in.dcm")
    reloaded, notes = convert(tmp_path / "in.dcm", "out.dcm", result=np.full(stored.shape, 5000.0))
    assert np.unique(pydicom.dcmread(reloaded.path).pixel_array, axis=1)[:2].tolist() == [
        [-2000],
        [2047],
    ]
    assert "16,256 of 16,384 were clipped" in notes[-1]


def test_unsupported_inputs_and_outputs(convert, save_npy, make_values, series):
    for path in (save_npy(make_values((5, 6))), series):
        with pytest.raises(InputError, match="derived from one DICOM file"):
            convert(path, "out.dcm")
    for name, message in (("MR_truncated", "truncated"), ("rtplan", "no integer pixel data")):
        with pytest.raises(InputError, match=message):
            io.read(SAMPLES / f"{name}.dcm")
