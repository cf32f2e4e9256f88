"""Rows of titled images on one gray scale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from sunlayer.plotting.panels import save_figure

Images = Mapping[str, NDArray[Any]]
Limits = tuple[float, float]


def draw_image_grid(rows: Mapping[str, Images], limits: Limits) -> Figure:
    """Draw one labeled row for each entry of ``rows``, which maps titles to images."""
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(1.9 * columns, 2.3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for panels, (label, images) in zip(grid, rows.items(), strict=True):
        panels[0].set_ylabel(label, parse_math=False)
        for panel, (title, image) in zip(panels, images.items(), strict=True):
            panel.imshow(image, cmap="gray", vmin=limits[0], vmax=limits[1])
            panel.set_title(title, fontsize=10, parse_math=False)
            panel.set(xticks=[], yticks=[])
    return figure


def draw_image_strips(rows: Images, limits: Limits, title: str, max_columns: int) -> Figure:
    """Draw the first `max_columns` images of each batch as one labeled strip."""
    columns = min(max_columns, max(map(len, rows.values())))
    figure = Figure(figsize=(10.5, 0.5 + len(rows) * 8.4 / columns), layout="compressed")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(len(rows), squeeze=False)[:, 0]
    for panel, (label, images) in zip(panels, rows.items(), strict=True):
        panel.imshow(np.hstack([*images[:columns]]), cmap="gray", vmin=limits[0], vmax=limits[1])
        panel.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
        panel.set(xticks=[], yticks=[])
    return figure


def save_image_grid(path: Path, rows: Mapping[str, Images], limits: Limits) -> None:
    """Draw `rows` with `draw_image_grid`, and save the figure to `path`."""
    save_figure(draw_image_grid(rows, limits), path)
