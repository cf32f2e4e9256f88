"""OME-XML: the geometry of each series, and the input's XML adapted to an output."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any
from xml.dom import minidom
from xml.etree import ElementTree

import numpy as np

from sunlayer.io.geometry import AxisSpacing, Geometry

_STEPS = {axis: f"PhysicalSize{axis}" for axis in "XYZ"} | {"T": "TimeIncrement"}
_TYPES = {"float32": "float", "float64": "double", "complex64": "complex"}
_TYPES |= {"complex128": "double-complex"}


def match_images(xml: str, series: Sequence[Any]) -> Iterator[tuple[int, Geometry]]:
    """Yield each series' index among the Image elements, and its geometry.

    tifffile skips images that have no pixels in the files that exist.
    """
    images = enumerate(ElementTree.fromstring(xml).findall("{*}Image"))
    for entry in series:
        index, image = next(pair for pair in images if pair[1].get("Name", "") == entry.name)
        (pixels,) = image.findall("{*}Pixels")
        steps = {
            axis: AxisSpacing(
                float(pixels.get(key, 0)), pixels.get(key + "Unit", "s" if axis == "T" else "µm")
            )
            for axis, key in _STEPS.items()
        }
        names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
        yield index, Geometry(steps, names if any(names) else ())


def build_ome_metadata(geometry: Geometry, channel_count: int) -> dict[str, Any]:
    """Return tifffile's OME metadata for an image with `channel_count` channel planes."""
    metadata: dict[str, Any] = {}
    for axis, step in geometry.steps.items():
        if step.convert_to("s" if axis == "T" else "m"):
            metadata |= {_STEPS[axis]: step.value, _STEPS[axis] + "Unit": step.symbol}
    if len(geometry.channels) == channel_count:
        metadata["Channel"] = {"Name": list(geometry.channels)}
    return metadata


def set_pixel_type(pixels: minidom.Element, dtype: np.dtype[Any]) -> None:
    """Make a Pixels element describe values of type `dtype`."""
    pixels.setAttribute("Type", _TYPES.get(dtype.name, dtype.name))
    if dtype.kind in "fc" and pixels.hasAttribute("SignificantBits"):
        pixels.removeAttribute("SignificantBits")


def rewrite_xml(xml: str, series: dict[int, tuple[np.dtype[Any], int]], byteorder: str) -> bytes:
    """Return `xml` for one file that holds `series`: a dtype and a page count by Image index."""
    document, first_page = minidom.parseString(xml), 0
    root = document.documentElement
    assert root is not None
    root.setAttribute("UUID", uuid.uuid4().urn)
    for index, image in enumerate(root.getElementsByTagNameNS("*", "Image")):
        if index not in series:
            root.removeChild(image)
            continue
        (pixels,), (dtype, page_count) = image.getElementsByTagNameNS("*", "Pixels"), series[index]
        set_pixel_type(pixels, dtype)
        pixels.setAttribute("BigEndian", str(byteorder == ">").lower())
        old = pixels.getElementsByTagNameNS("*", "TiffData")
        new = pixels.insertBefore(document.createElement(old[0].tagName), old[0])
        new.setAttribute("IFD", str(first_page))
        new.setAttribute("PlaneCount", str(page_count))
        pixels.childNodes[:] = [
            node for node in pixels.childNodes if node is new or node.nodeName != new.nodeName
        ]
        first_page += page_count
    return document.toxml("UTF-8")
