"""The source for a result that lacks one axis of its input, such as the mean of repeats."""

from dataclasses import replace

import numpy as np

from sunlayer.arrays.layout import Array
from sunlayer.io.chunked.lazy import LazyArray, split_axis
from sunlayer.io.chunked.packing import Packing
from sunlayer.io.formats.table.reading import TableMetadata
from sunlayer.io.geometry import Geometry
from sunlayer.io.source import Source


def drop_axis(source: Source, axis: int, data: Array | LazyArray) -> Source:
    """Return `source` with `data`, which lacks `axis`, and with the metadata of the other axes."""
    index, labels = axis - source.data.ndim, source.axes
    letter = labels[axis] if labels else ""
    original = source.members[0] if source.members and not axis else source
    header = original.strip_header()
    # A header's geometry does not apply to fewer image axes, nor do a table's cells.
    if original is source and (isinstance(header, TableMetadata) or letter in ("X", "Y")):
        header = None
    members: list[Source] = []
    if source.members and axis:
        parts = zip(source.members, split_axis(data, 0), strict=True)
        members = [drop_axis(member, axis - 1, part) for member, part in parts]
    mask = source.fixed_mask
    if mask is not None:
        mask = np.broadcast_to(mask, source.data.shape).take(0, axis)
        data = np.where(mask, np.asarray(source.data).take(0, axis), data)
    packing = source.packing or Packing(source.data.dtype)
    geometry = source.geometry
    return Source(
        data=data,
        axes=labels and labels[:axis] + labels[axis + 1 :],
        path=source.path,
        format=original.format,
        geometry=Geometry(
            {key: step for key, step in geometry.steps.items() if key != letter},
            () if letter == "C" else geometry.channels,
            {i + (i < index): c for i, c in geometry.coordinates.items() if i != index},
        ),
        header=header,
        notes=source.notes,
        header_contents=source.header_contents,
        packing=None if packing.is_scaled or packing.missing else packing,
        appearance=replace(original.appearance, palette=None),
        fixed_mask=mask,
        members=tuple(members),
        name=source.name,
    )
