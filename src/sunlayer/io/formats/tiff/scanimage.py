"""The axes of a ScanImage file, whose pages interleave channels, slices and time points."""

from itertools import islice, takewhile
from math import prod
from typing import Any

import numpy as np

from sunlayer.io.geometry import AxisSpacing

# Limit: the number of leading pages that are inspected to count the channels.
_MAX_CHANNELS = 8


def describe_scanimage(tif: Any, page_count: int) -> tuple[dict[str, int], dict[str, AxisSpacing]]:
    """Return the length of each axis that indexes the pages, in order, and the steps."""
    import tifffile

    first = tif.pages.first
    text = first.software if first.software.startswith("SI.") else first.description
    lines = [line for line in text.splitlines() if "=" in line]
    entries = {k.rpartition(".")[2]: v for k, v in tifffile.matlabstr2py("\n".join(lines)).items()}

    def get_number(*keys: str) -> float:
        values = (entries.get(key) for key in keys)
        return next((v for v in values if isinstance(v, int | float) and 0 < v < np.inf), 1)

    # The pages of one frame have the same number. The settings can differ from what was saved.
    labels = [
        page.aspage().description.partition("\n")[0] for page in islice(tif.pages, _MAX_CHANNELS)
    ]
    channel_count = int(get_number("numberOfChannelsSave"))
    if labels[0].lower().replace(" ", "").startswith("framenumber"):
        channel_count = len(list(takewhile(labels[0].__eq__, labels)))
    sizes = {"T": -1, "Z": int(get_number("numFramesPerVolumeWithFlyback")), "C": channel_count}
    if entries.get("stackMode", "fast" if sizes["Z"] > 1 else "slow") == "slow":
        slices = get_number("actualNumSlices", "numSlices", "numberOfZSlices")
        sizes = {"Z": int(slices), "T": -1, "C": channel_count}
    if page_count % -prod(sizes.values()):  # the acquisition stopped within a volume
        sizes["Z"] = 1
    sizes["T"] = page_count // -prod(sizes.values())
    steps = {"Z": AxisSpacing(get_number("actualStackZStepSize", "stackZStepSize"), "µm")}
    steps = steps if sizes["Z"] > 1 else {}
    if (rate := get_number("scanVolumeRate", "scanFrameRate", "frameRate")) != 1:
        steps["T"] = AxisSpacing(get_number("logAverageFactor") / rate, "s")
    if np.shape(corners := entries.get("imagingFovUm", ())) == (4, 2):
        width, height = np.ptp(corners, axis=0) / (first.imagewidth, first.imagelength)
        steps |= {"X": AxisSpacing(width, "µm"), "Y": AxisSpacing(height, "µm")}
    return {axis: size for axis, size in sizes.items() if size > 1}, steps
