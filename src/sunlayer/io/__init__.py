"""Read arrays from files, with their axes and calibration, and write results back atomically."""

from sunlayer.arrays.layout import Layout, resolve_layout
from sunlayer.io.atomic.overwriting import guard_outputs
from sunlayer.io.atomic.protection import check_inputs_preserved
from sunlayer.io.atomic.staging import stage_file
from sunlayer.io.atomic.targets import check_target, create_directory
from sunlayer.io.chunked.blocks import DeferredArray
from sunlayer.io.chunked.lazy import LazyArray
from sunlayer.io.files import check_album_output, check_output, open_input, read, write, write_album
from sunlayer.io.geometry import AxisSpacing, Geometry
from sunlayer.io.limits import IN_MEMORY, MAX_ELEMENTS, MAX_LAZY_ELEMENTS
from sunlayer.io.maps import check_map_output, read_map, write_map
from sunlayer.io.reduction import drop_axis
from sunlayer.io.source import DEFAULT_READ_OPTIONS, Album, ReadOptions, Source

__all__ = [
    "DEFAULT_READ_OPTIONS",
    "IN_MEMORY",
    "MAX_ELEMENTS",
    "MAX_LAZY_ELEMENTS",
    "Album",
    "AxisSpacing",
    "DeferredArray",
    "Geometry",
    "Layout",
    "LazyArray",
    "ReadOptions",
    "Source",
    "check_album_output",
    "check_inputs_preserved",
    "check_map_output",
    "check_output",
    "check_target",
    "create_directory",
    "drop_axis",
    "guard_outputs",
    "open_input",
    "read",
    "read_map",
    "resolve_layout",
    "stage_file",
    "write",
    "write_album",
    "write_map",
]
