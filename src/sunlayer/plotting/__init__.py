"""Figures of plain arrays: charts in `panels`, and images in `grid`."""

from sunlayer.plotting.grid import save_image_grid

__all__ = ["save_image_grid"]
