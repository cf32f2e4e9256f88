"""The tags and calibration of a TIFF file in its plain, ImageJ and vendor dialects."""

import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.appearance import Appearance
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.formats.tiff.pages import DECODING_TAGS
from sunlayer.io.geometry import AxisSpacing, Geometry

PLAIN, IMAGEJ, OME = "TIFF", "ImageJ TIFF", "OME-TIFF"
# Cited: tag codes here are those of TIFF 6.0 and of tifffile's registry of private tags.
_DESCRIPTION_TAG, _ORIENTATION_TAG, _NODATA_TAG = 270, 274, 42113
_GEOMETRY_TAGS = {_ORIENTATION_TAG, 33550, 33922, 34264, 34735, 34736, 34737}  # with GeoTIFF's
_INCH = 2  # a value of the ResolutionUnit tag
IMAGEJ_CALIBRATION = ("cf", "zeroclip", *(f"c{index}" for index in range(9)))

_RESOLUTION_UNITS = {3: "cm", 4: "mm", 5: "µm"}  # inches describe printing, not the specimen
_IMAGEJ_LINES = ("xorigin", "yorigin", "zorigin", "fps", "mode", "vunit", *IMAGEJ_CALIBRATION)
_IMAGEJ_TAGGED = ("Info", "Labels", "LUTs", "ROI", "Overlays", "Properties")
# These describe the stored values or their location, and the writer regenerates them.
_STRUCTURAL_TAGS = DECODING_TAGS | {273, 279, 280, 281, 282, 283, 296, 297, 324, 325, 330, 340, 341}
_STRUCTURAL_TAGS |= {50838, 50839}
# These hold offsets into the file, or describe its pages to a vendor's reader.
_NON_COPYABLE_TAGS = {400, 33445, 33471, 33560, *range(33628, 33632), 34361, 34362, 34412, 34665}
_NON_COPYABLE_TAGS |= {34853, 37706, 40965, 43314, 51123, 65420}


@dataclass(frozen=True)
class Header:
    """The metadata that only a TIFF output preserves."""

    options: dict[str, Any] = field(default_factory=dict)  # of `tifffile.TiffWriter.write`
    color: dict[str, Any] = field(default_factory=dict)  # likewise, for the colour samples
    tags: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # tifffile's extratags, by name
    omitted: tuple[str, ...] = ()  # what cannot be copied
    imagej: dict[str, Any] = field(default_factory=dict)
    shaped: dict[str, Any] | None = field(default_factory=dict)  # None if no JSON is needed
    ome: tuple[str, int] | None = None  # the XML, and the index of this series' Image in it
    byteorder: str = "<"
    is_planar: bool = False
    is_multifile: bool = False

    def strip_values(self) -> Self:
        """Return the header for a map: the resolution, orientation, georeferencing and origin."""
        tags = {name: tag for name, tag in self.tags.items() if tag[0] in _GEOMETRY_TAGS}
        imagej = {key: value for key, value in self.imagej.items() if key.endswith("origin")}
        return type(self)(
            self.options,
            tags=tags,
            imagej=imagej,
            byteorder=self.byteorder,
            is_planar=self.is_planar,
        )

    def list_contents(self) -> tuple[str, ...]:
        """Return the names of what an output of another format lacks."""
        names = [name for name in self.tags if name != "Software"]
        if self.options.get("resolutionunit") == _INCH:
            names += ["XResolution", "YResolution"]
        names += [f"ImageJ {key}" for key in self.imagej if key != "mode"]
        contents = [f"the TIFF metadata {', '.join(names)}"] if names else []
        return (*contents, *self.omitted, *(["the OME-XML"] if self.ome else []))


def read_header(tif: Any, page: Any, last_page: Any) -> Header:
    """Return the header of a series, given its first page and its last one with all its tags."""
    options, color, tags, omitted = {}, {}, {}, []
    if "XResolution" in page.tags and all(map(is_rational, page.resolution)):
        unit = page.resolutionunit if page.resolutionunit in range(1, 6) else 1
        options = {"resolution": page.resolution, "resolutionunit": unit}
    if page.photometric != 3 and not (page.photometric == 6 and page.compression in (6, 7)):
        color = {"photometric": page.photometric, "extrasamples": page.extrasamples or None}
    for tag in page.tags:
        is_generated = tag.code == _DESCRIPTION_TAG and tag.value in (
            page.shaped_description,
            page.imagej_description,
            tif.ome_metadata,
        )
        if tag.code in _NON_COPYABLE_TAGS or tag.dtype in (13, 18):
            omitted.append(f"the TIFF tag {tag.name}")
        elif tag.code not in _STRUCTURAL_TAGS and not is_generated:
            is_first_page_only = tag.code not in (_ORIENTATION_TAG, _NODATA_TAG)
            tags[tag.name] = (*tag.astuple()[:4], is_first_page_only)
            other = last_page.tags.get(tag.code)
            if other is not None and other.astuple()[3] != tags[tag.name][3]:
                omitted.append(f"the TIFF tag {tag.name} of all pages but the first")
    imagej = tif.imagej_metadata or {}
    preserved = {key: imagej[key] for key in _IMAGEJ_TAGGED if key in imagej}
    preserved |= {k: imagej[k] for k in _IMAGEJ_LINES if k in imagej and str(imagej[k]).isascii()}
    shaped = dict((tif.shaped_metadata or [{}])[0]) if tif.is_shaped or page.is_scanimage else None
    for key in ("shape", "axes", "truncated", "sunlayer_steps", "sunlayer_coordinates"):
        (shaped or {}).pop(key, None)
    is_planar = page.axes == "SYX"
    return Header(
        options, color, tags, tuple(omitted), preserved, shaped, None, tif.byteorder, is_planar
    )


def is_rational(resolution: float) -> bool:
    """Return whether the resolution tags, which are ratios of 32-bit integers, can hold it."""
    return 2**-31 < resolution < 2**31


def read_geometry(tif: Any, page: Any, header: Header) -> Geometry:
    """Return the calibration from the resolution tags, ImageJ's entries or a vendor's metadata."""
    imagej, steps, channels = tif.imagej_metadata or {}, {}, []
    unit = _unescape_unit(imagej.get("unit", _RESOLUTION_UNITS.get(page.resolutionunit, "")))
    if header.options and unit:
        steps["X"] = AxisSpacing(1 / page.resolution[0], unit)
        steps["Y"] = AxisSpacing(1 / page.resolution[1], _unescape_unit(imagej.get("yunit", unit)))
    if imagej.get("spacing"):
        steps["Z"] = AxisSpacing(abs(imagej["spacing"]), _unescape_unit(imagej.get("zunit", unit)))
    if imagej.get("finterval"):
        steps["T"] = AxisSpacing(imagej["finterval"], _unescape_unit(imagej.get("tunit", "sec")))
    if scan := (tif.fei_metadata or {}).get("Scan"):
        sizes = {"X": scan.get("PixelWidth"), "Y": scan.get("PixelHeight")}
        steps |= {axis: AxisSpacing(size * 1e6, "µm") for axis, size in sizes.items() if size}
    if entry := (tif.sem_metadata or {}).get("ap_image_pixel_size"):  # Zeiss
        steps |= dict.fromkeys("XY", AxisSpacing(*entry[1:3]))
    if lsm := tif.lsm_metadata:
        steps = {axis: AxisSpacing(lsm[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "XYZ"}
        steps["T"] = AxisSpacing(lsm.get("TimeIntervall", 0), "s")
        channels = lsm.get("ChannelColors", {}).get("ColorNames", [])
    recorded = Geometry.from_json((tif.shaped_metadata or [{}])[0])
    return Geometry({**steps, **recorded.steps}, tuple(channels), recorded.coordinates)


def read_appearance(page: Any, header: Header) -> Appearance:
    """Return the colour space, polarity and orientation of a page."""
    photometric, color_space = header.color.get("photometric", 1), ""
    if photometric > 2:
        color_space = {5: "CMYK"}.get(photometric) or getattr(photometric, "name", str(photometric))
    elif 1 in page.extrasamples:
        color_space = "with premultiplied alpha"
    elif 0 in page.extrasamples:
        color_space = "with extra bands"
    return Appearance(color_space, photometric == 0, int(page.tags.valueof(_ORIENTATION_TAG, 1)))


def read_packing(page: Any, header: Header) -> Packing:
    """Return GDAL's no-data value and ImageJ's value calibration, if that is linear."""
    missing = [float(page.tags.valueof(_NODATA_TAG, "nan").replace(",", ".") or "nan")]
    slope, intercept = 1, 0
    if header.imagej.get("cf") == 0 and page.dtype.kind in "iu":
        slope, intercept = header.imagej["c1"], header.imagej["c0"]
        intercept -= slope * np.iinfo(page.dtype).min  # ImageJ first makes the values unsigned
    return Packing(page.dtype, slope, intercept, tuple(m for m in missing if m == m))


def get_chroma_sign_bits(shape: tuple[int, ...], axes: str, dtype: np.dtype[Any]) -> Array:
    """Return the XOR mask that converts CIELAB's signed a* and b* to and from offset binary."""
    bits = np.isin(np.arange(shape[axes.index("S")]), (1, 2)) << (8 * dtype.itemsize - 1)
    return np.broadcast_to(bits.astype(dtype).reshape(-1, *[1] * axes[::-1].index("S")), shape)


def build_imagej_metadata(geometry: Geometry) -> dict[str, Any]:
    """Return ImageJ's entries. The steps along X and Y go into the resolution tags."""
    steps = geometry.steps
    units = {axis: _escape_unit(step.unit) for axis, step in steps.items() if step.unit}
    metadata: dict[str, Any] = {}
    if unit := units.get("X", units.get("Z")):
        metadata["unit"] = unit
    for axis, default in (("Y", unit), ("Z", unit), ("T", "sec")):
        if units.get(axis, default) != default:
            metadata[f"{axis.lower()}unit"] = units[axis]
    for axis, key in (("Z", "spacing"), ("T", "finterval")):
        if axis in steps:
            metadata[key] = steps[axis].value
    return metadata


def _escape_unit(unit: str) -> str:
    """Escape non-ASCII characters in a unit, as ImageJ does."""
    return "".join(char if char.isascii() else f"\\u{ord(char):04X}" for char in unit)


def _unescape_unit(unit: object) -> str:
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))
