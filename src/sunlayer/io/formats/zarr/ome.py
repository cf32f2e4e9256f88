"""OME-Zarr's metadata: read from versions 0.1 to 0.5, and written as 0.5."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sunlayer.io import dimensions
from sunlayer.io.formats.zarr.nodes import Node, join_names
from sunlayer.io.geometry import UNIT_NAMES, AxisSpacing, Geometry

ORDER = "TCZYX"
_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


@dataclass(frozen=True)
class Image:
    """A group that holds an image at several resolutions, named in `levels` from the finest on."""

    group: str
    levels: tuple[str, ...]
    names: list[str | None]
    geometry: Geometry


def iterate_images(nodes: Mapping[str, Node]) -> Iterator[Image]:
    """Yield the images of a store."""
    for group, node in nodes.items():
        attributes = node.attributes.get("ome", node.attributes)
        for multiscale in attributes.get("multiscales", []):
            levels = tuple(join_names(group, level["path"]) for level in multiscale["datasets"])
            axes = [
                a if isinstance(a, dict) else {"name": a} for a in multiscale.get("axes", ORDER)
            ]
            names = [a["type"] if a.get("type") in ("time", "channel") else a["name"] for a in axes]
            channels = [c.get("label", "") for c in attributes.get("omero", {}).get("channels", [])]
            steps = _read_steps(multiscale, names, [axis.get("unit", "") for axis in axes])
            yield Image(
                group, levels, names, Geometry(steps, tuple(channels) if any(channels) else ())
            )


def _read_steps(multiscale: Any, names: list[str], units: list[str]) -> dict[str, AxisSpacing]:
    scale = np.ones(len(names))
    for owner in (multiscale["datasets"][0], multiscale):
        for transformation in owner.get("coordinateTransformations", []):
            scale *= transformation.get("scale", 1)
    return {
        axis: AxisSpacing(float(value), AxisSpacing(1, unit).symbol or unit)
        for axis, value, unit in zip(
            map(dimensions.get_axis_letter, names), scale, units, strict=True
        )
        if axis and (unit or value != 1)
    }


def build_attributes(
    axes: str, geometry: Geometry, limits: tuple[float, float] | None
) -> dict[str, Any]:
    """Return the attributes of a new image. Channels are named if `limits` gives their range."""
    described, scale = [], []
    for axis in axes:
        step = geometry.steps.get(axis, AxisSpacing(1.0, ""))
        unit = {"unit": UNIT_NAMES[step.symbol]} if step.symbol else {}
        described.append({"name": axis.lower(), "type": _TYPES[axis], **unit})
        scale.append(float(step.value))
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"axes": described, "datasets": [level]}],
    }
    if limits:
        window = dict(zip(("min", "max", "start", "end"), limits * 2, strict=True))
        channels = [
            {"label": name, "color": "FFFFFF", "window": window} for name in geometry.channels
        ]
        ome["omero"] = {"channels": channels}
    return {"ome": ome}
