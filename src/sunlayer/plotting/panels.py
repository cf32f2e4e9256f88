"""Grids of charts: lines with bands, bars, or theory against measurements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from numpy.typing import ArrayLike

from sunlayer.errors import InputError
from sunlayer.io import check_target, stage_file

_SUFFIXES = (".png", ".pdf", ".svg")
_STYLES = ("-", "o"), ("--", "x"), (":", "s"), ("-.", "^")  # coincident curves stay visible


@dataclass(frozen=True)
class LineChart:
    """Named curves over one axis. The first is solid; ``errors`` gives bands around any."""

    title: str
    x_label: str
    x: ArrayLike
    curves: Mapping[str, ArrayLike]
    errors: Mapping[str, ArrayLike] = field(default_factory=dict)
    legend: bool = True
    y_limits: tuple[float, float] | None = None
    log_scale: bool = False  # on both axes

    def draw(self, axes: Axes) -> None:
        axes.set_title(self.title, fontsize=10)
        for (name, y), dashes in zip(self.curves.items(), cycle(("-", "--", "-."))):
            color = axes.plot(self.x, y, dashes, label=name)[0].get_color()
            if name in self.errors:
                band = np.subtract(y, self.errors[name]), np.add(y, self.errors[name])
                axes.fill_between(self.x, *band, color=color, alpha=0.12, linewidth=0)
        if self.log_scale:
            axes.set(xscale="log", yscale="log")
            set_decimal_ticks(axes)
        else:
            axes.axhline(0, color="0.6", linewidth=0.6, zorder=0)
        axes.set(xlabel=self.x_label, ylim=self.y_limits)
        if self.legend:
            axes.legend(fontsize=8, ncols=1 + len(self.curves) // 7)


@dataclass(frozen=True)
class BarChart:
    """Named values, from top to bottom, with optional half-widths of their intervals."""

    title: str
    values: Mapping[str, float]
    errors: ArrayLike | None = None

    def draw(self, axes: Axes) -> None:
        axes.set_title(self.title, fontsize=10)
        bars = axes.barh([*self.values], [*self.values.values()], xerr=self.errors, color="0.55")
        axes.bar_label(bars, fmt="%.4g", padding=2, fontsize=8)
        axes.margins(x=0.25)
        axes.invert_yaxis()


@dataclass(frozen=True)
class Line:
    """A predicted curve."""

    x: ArrayLike
    y: ArrayLike


@dataclass(frozen=True)
class Points:
    """Measured means, and their standard errors."""

    x: ArrayLike
    y: ArrayLike
    error: ArrayLike


@dataclass(frozen=True)
class Panel:
    """Theory against measurements. A line and points with the same key share a legend entry."""

    x_label: str
    y_label: str
    theory: Mapping[str, Line] = field(default_factory=dict)
    measured: Mapping[str, Points] = field(default_factory=dict)
    x_scale: str = field(default="linear", repr=False)
    y_scale: str = field(default="linear", repr=False)

    def draw(self, axes: Axes) -> None:
        names, handles = list({**self.theory, **self.measured}), []
        for index, name in enumerate(names):
            color, artists = f"C{index}", []
            dashes, marker = _STYLES[index % len(_STYLES)]
            if line := self.theory.get(name):
                artists += axes.plot(line.x, line.y, dashes, color=color)
            if points := self.measured.get(name):
                style: dict[str, Any] = {"fmt": marker, "c": color, "mfc": "none", "ms": 5}
                bars = axes.errorbar(points.x, points.y, points.error, capsize=2, **style)
                artists.append(bars.lines[0])
            handles.append(tuple(artists))
        axes.set(xlabel=self.x_label, ylabel=self.y_label, xscale=self.x_scale, yscale=self.y_scale)
        set_decimal_ticks(axes)
        axes.grid(alpha=0.25)
        axes.legend(handles, names, fontsize="small", handlelength=3)


Chart = LineChart | BarChart | Panel


def draw_panels(
    rows: Sequence[Sequence[Chart]], title: str, size: tuple[float, float] = (4.2, 3.4)
) -> Figure:
    """Return a figure with the given rows of panels, each of about ``size`` inches.

    The last row may be shorter.
    """
    shape = len(rows), len(rows[0])
    figure = Figure(figsize=(size[0] * shape[1], size[1] * shape[0] + 0.4), layout="constrained")
    figure.suptitle(title)
    for index, panel in enumerate(chain(*rows), start=1):
        panel.draw(figure.add_subplot(*shape, index))
    return figure


def draw_theory_panels(title: str, panels: Sequence[Panel]) -> Figure:
    """Draw up to three panels in one row, or more in two rows."""
    columns = len(panels) if len(panels) <= 3 else ceil(len(panels) / 2)
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    figure = draw_panels(rows, title, (max(7 / columns, 4.8), 3.7))
    caption = "Lines: asymptotic theory. Points: measured, with one standard error."
    figure.supxlabel(caption, fontsize="small")
    return figure


def set_decimal_ticks(axes: Axes) -> None:
    """Label the ticks of nonlinear axes in decimal notation."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(subs=(1, 3)))
        if axis.get_scale() != "linear":
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())


def check_figure_target(path: Path, *, overwrite: bool) -> None:
    """Raise `InputError` if a figure cannot be saved to `path`."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The plot path must end in one of {', '.join(_SUFFIXES)}; got {path}.")
    check_target(path, overwrite=overwrite)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path` atomically."""
    with stage_file(path) as temporary_path:
        figure.savefig(temporary_path, dpi=110)
