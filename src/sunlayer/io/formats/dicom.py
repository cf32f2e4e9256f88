"""DICOM images and series, through pydicom. An output is a derived series with new identifiers."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.appearance import Appearance
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.format import Format, Writer
from sunlayer.io.geometry import AxisSpacing, Coordinate, Geometry
from sunlayer.io.output import Output
from sunlayer.io.source import Album, Source, stack_sources

# Tuned: added to the series number, to avoid the numbers of the scanner's own series.
_DERIVED_SERIES_OFFSET = 1000
_DESCRIPTION_SUFFIX = " denoised"
# Derived: DICOM's LO value representation holds 64 characters.
_MAX_DESCRIPTION_LENGTH = 64 - len(_DESCRIPTION_SUFFIX)
# Tuned: slice positions that agree to 1 µm are equal.
_POSITION_DECIMALS = 3
# Tuned: larger elements, such as the pixel data that is replaced, are read only on access.
_DEFER_BYTES = 2**16
_STALE_KEYWORDS = [
    f"{extreme}{scope}"
    for extreme in ("Smallest", "Largest")
    for scope in ("ImagePixelValue", "PixelValueInSeries")
] + ["ExtendedOffsetTable", "ExtendedOffsetTableLengths"]


@dataclass(frozen=True)
class _Header:
    dataset: Any  # without its pixel data


def _decode(path: Path) -> Source:
    import pydicom

    with warnings.catch_warnings(action="ignore"):  # about values that do not follow the standard
        dataset = pydicom.dcmread(path)
        if "PixelData" not in dataset:
            raise limits.build_corruption_error(path, "it has no integer pixel data")
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            raise InputError(f"{path} has palette colours. Export it as grey or RGB.")
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        limits.check_shape(path, (frame_count, dataset.Rows, dataset.Columns))
        limits.check_expansion(
            path, frame_count * dataset.Rows * dataset.Columns, len(dataset.PixelData)
        )
        try:
            stored = dataset.pixel_array
        except RuntimeError as error:  # the message lists the plugins that decode its compression
            raise InputError(f"Cannot decode {path}. {' '.join(str(error).split())}") from error
        del dataset.PixelData
        slope, intercept, spacing, slice_spacing, interval = (
            _get_frame_value(path, dataset, keyword)
            for keyword in (
                "RescaleSlope",
                "RescaleIntercept",
                "PixelSpacing",
                "SpacingBetweenSlices",
                "FrameTime",
            )
        )
    bits = dataset.BitsStored - dataset.PixelRepresentation
    bounds = -(2**bits) if dataset.PixelRepresentation else 0, 2**bits - 1
    packing = Packing(stored.dtype, float(slope or 1), float(intercept or 0), bounds=bounds)
    steps = {
        axis: AxisSpacing(float(size), "mm")
        for axis, size in zip("YX", spacing or (), strict=False)
    }
    axes = "YXC" if dataset.SamplesPerPixel > 1 else "YX"
    if frame_count > 1:
        axes = ("T" if interval else "Z" if slice_spacing else "S") + axes
        steps[axes[0]] = (
            AxisSpacing(float(interval), "ms")
            if interval
            else AxisSpacing(abs(slice_spacing or 0), "mm")
        )
    data = np.asarray(packing.unpack(stored))
    if slope is not None:  # so that the files of a series have one dtype
        data = data.astype(np.result_type(data, np.float32), copy=False)
    padding = dataset.get("PixelPaddingValue")
    is_padding = (
        stored == np.array(padding).astype(stored.dtype) if isinstance(padding, int) else None
    )
    return Source(
        data=data,
        axes=axes,
        path=path,
        format="DICOM",
        geometry=Geometry(steps),
        header=_Header(dataset),
        header_contents=("the DICOM header, with the patient's position and orientation",),
        packing=packing,
        appearance=Appearance(is_inverted=dataset.PhotometricInterpretation == "MONOCHROME1"),
        fixed_mask=is_padding if is_padding is not None and is_padding.any() else None,
        requires_integers=True,
    )


def _get_frame_value(path: Path, dataset: Any, keyword: str) -> Any:
    """Return an attribute of the image, or of the functional groups of an enhanced one."""
    groups = [*dataset.get("SharedFunctionalGroupsSequence", [])]
    groups += dataset.get("PerFrameFunctionalGroupsSequence", [])
    items = [
        element.value[0]
        for group in groups
        for element in group
        if element.VR == "SQ" and element.value
    ]
    values = [item.get(keyword) for item in (*items, dataset) if keyword in item]
    if keyword.startswith("Rescale") and any(value != values[0] for value in values[:-1]):
        raise InputError(f"The frames of {path} differ in {keyword}. Export one file per frame.")
    return values[0] if values else None


def stack_series(files: Sequence[Source], path: Path, series: str | None) -> Source | Album:
    """Stack the files of one series, which `series` gives by number, in the order of the slices."""
    datasets = {f.path: f.header.dataset for f in files if isinstance(f.header, _Header)}
    selected = [f for f in files if series in (None, str(datasets[f.path].get("SeriesNumber")))]
    if len({datasets[file.path].get("SeriesInstanceUID") for file in selected}) != 1:
        names = {
            f"{d.get('SeriesNumber')} {d.get('SeriesDescription', '')!r}" for d in datasets.values()
        }
        raise InputError(
            f"{path} holds the DICOM series {', '.join(sorted(names))}. Set --dataset to the "
            "number of one, or put each series in its own directory."
        )

    def get_position(file: Source) -> float:
        """Return the position along the normal of the slice."""
        dataset = datasets[file.path]
        directions = np.reshape(dataset.get("ImageOrientationPatient") or np.zeros(6), (2, 3))
        return round(
            np.cross(*directions) @ (dataset.get("ImagePositionPatient") or np.zeros(3)),
            _POSITION_DECIMALS,
        )

    selected.sort(key=lambda file: datasets[file.path].get("InstanceNumber") or 0)
    by_position = {get_position(file): file for file in selected}
    is_volume = len(by_position) == len(selected) > 1
    if is_volume:
        selected = [by_position[position] for position in sorted(by_position)]
    stack = stack_sources(selected, path, "DICOM series")
    if isinstance(stack, Album) or not is_volume or stack.axes not in ("SYX", "SYXC"):
        return stack
    positions = Coordinate("z", "mm", np.array(sorted(by_position)))
    steps = {**stack.geometry.steps, "Z": AxisSpacing(positions.compute_increment() or 0, "mm")}
    geometry = Geometry(steps, (), {-stack.data.ndim: positions})
    return replace(stack, axes="Z" + stack.axes[1:], geometry=geometry)


def _plan(output: Output) -> Writer:
    if not isinstance(output.source.header, _Header):
        cause = "a DICOM file is derived from one DICOM file, and a directory from a series"
        raise output.build_format_error(cause, ".nii or .tif")

    def write(path: Path, data: Array) -> None:
        with warnings.catch_warnings(action="ignore"):
            _write_derived_image(path, data, output.source.path, output.run_id)

    return write


def _write_derived_image(path: Path, data: Array, original: Path, run_id: str) -> None:
    from pydicom import Dataset, dcmread, dcmwrite, uid

    dataset, reference = dcmread(original, defer_size=_DEFER_BYTES), Dataset()
    reference.ReferencedSOPClassUID = dataset.SOPClassUID
    reference.ReferencedSOPInstanceUID = dataset.SOPInstanceUID
    dataset.SourceImageSequence = [reference]
    dataset.ImageType = ["DERIVED", "SECONDARY", *list(dataset.get("ImageType") or [])[2:]]
    dataset.DerivationDescription = "Denoised by sunlayer"
    description = dataset.get("SeriesDescription", "")[:_MAX_DESCRIPTION_LENGTH]
    dataset.SeriesDescription = f"{description}{_DESCRIPTION_SUFFIX}".strip()
    dataset.SeriesNumber = (dataset.get("SeriesNumber") or 0) + _DERIVED_SERIES_OFFSET
    entropy = [run_id, str(dataset.get("SeriesInstanceUID"))]
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=entropy)
    for keyword in _STALE_KEYWORDS:
        dataset.pop(keyword, None)
    if dataset.SamplesPerPixel > 1:
        dataset.PhotometricInterpretation, dataset.PlanarConfiguration = "RGB", 0
    dataset.BitsAllocated, dataset.SOPInstanceUID = 8 * data.itemsize, uid.generate_uid()
    dataset.add_new("PixelData", "OW" if data.itemsize > 1 else "OB", data.tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.preamble = None  # it may hold a TIFF header for the old pixel data
    dcmwrite(path, dataset, enforce_file_format=True)


class _DicomFormat(Format):
    def can_handle(self, path: Path) -> bool:
        """Recognize a file by its signature too, since scanners often write no extension."""
        if self.matches(path) or not path.is_file() or path.name == "DICOMDIR":
            return super().can_handle(path)
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"


FORMAT = _DicomFormat(
    ".dcm", r"\.(dcm|dicom|ima)", _decode, _plan, extra="dicom", header_type=_Header
)
