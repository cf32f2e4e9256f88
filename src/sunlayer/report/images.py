"""The report's charts and sample images, each encoded as a data URI."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave

from sunlayer.plotting.panels import set_decimal_ticks
from sunlayer.report.data import Curve, Floats, ResidualStatistics, SampleView

_LINE_STYLES = ("-", "--", "-.")
_GRAY_QUANTILES = (0.02, 0.98)  # Tuned: image contrast against clipping of noisy pixels.


def draw_gallery(views: Sequence[SampleView]) -> dict[str, Any]:
    """Draw each view's input, output and residual on one scale, from "low" to "high".

    The scale covers all denoised values. Residuals have the same span, centered on zero.
    """
    is_1d = views[0].noisy.ndim == 1
    noisy = np.concatenate([view.noisy.ravel() for view in views])
    denoised = np.concatenate([view.denoised.ravel() for view in views])
    low, high = np.quantile(noisy, (0, 1) if is_1d else _GRAY_QUANTILES)
    low, high = min(low, denoised.min()), max(high, denoised.max())
    span, panels = (high - low) or 1.0, []
    for label, before, after in views:
        arrays = (before - low) / span, (after - low) / span, (before - after) / span + 0.5
        panels.append((label, *map(_draw_sample, arrays)))
    return {"panels": panels, "low": low, "high": high, "is_1d": is_1d}


def _draw_sample(values: Floats) -> str:
    """Draw `values` from 0 to 1 as a grayscale PNG if 2-D, and otherwise as an SVG polyline."""
    if values.ndim == 2:
        imsave(buffer := BytesIO(), values, vmin=0, vmax=1, cmap="gray", format="png")
        return _encode_data_uri("png", buffer.getvalue())
    y = 146 - 142 * np.resize(values, max(2, len(values)))
    points = " ".join(map("{:.2f},{:.1f}".format, np.linspace(0, 300, len(y)), y))
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 300 150" width="300" height="150">'
        '<rect width="300" height="150" fill="#f6f7f9"/><polyline fill="none" stroke="#1f5fa8" '
        f'stroke-linejoin="round" vector-effect="non-scaling-stroke" points="{points}"/></svg>'
    )
    return _encode_data_uri("svg+xml", svg.encode())


def draw_residual_charts(residual: ResidualStatistics) -> list[str]:
    """Draw the histogram and autocorrelations of `residual`, against those of white noise."""
    axes = _create_axes("residual / sigma", "density")
    axes.stairs(residual.density, residual.edges, fill=True, fc="C0", alpha=0.45, label="residual")
    x = np.linspace(residual.edges[0], residual.edges[-1], 200)
    axes.plot(x, np.exp(-(x**2) / 2) / (2 * np.pi) ** 0.5, "k", lw=1, label="standard normal")
    lag_axes = _create_axes("lag", "autocorrelation")
    lag_axes.axhline(0, color="k", lw=1, label="white noise")
    for axis, values in enumerate(residual.correlations, start=1):
        lag_axes.plot(1 + np.arange(len(values)), values, "o-", ms=4, label=f"along axis {axis}")
    limit = 1.15 * max(0.25, *(abs(values).max(initial=0) for values in residual.correlations))
    lag_axes.set_ylim(-limit, limit)
    for chart in (axes, lag_axes):
        chart.legend(fontsize="small", frameon=False)
    return [_encode_chart(axes.figure), _encode_chart(lag_axes.figure)]


def draw_learning_curves(
    curves: Mapping[str, Curve], references: Mapping[str, float], point: tuple[float, float] | None
) -> str:
    """Draw `curves`, horizontal lines at `references`, and the fitted model's `point` if any."""
    axes = _create_axes("training samples", "mean squared error", 4.6, "constrained")
    for index, (name, (counts, mse, interval)) in enumerate(curves.items()):
        color, marker = f"C{index}", "o" if interval is None else ""
        mse, style = np.where(mse > 0, mse, np.nan), _LINE_STYLES[index % len(_LINE_STYLES)]
        axes.plot(counts, mse, style, c=color, marker=marker, ms=4, label=name)
        if interval is not None and index == len(curves) - 1:  # several bands would overlap
            axes.fill_between(counts, *interval.T, color=color, alpha=0.2, lw=0)
    for (name, value), color in zip(references.items(), ("0.45", "k"), strict=False):
        axes.axhline(value, color=color, ls=":", label=name)
    if point:
        axes.plot(*point, "k*", ms=11, label="this model")
    axes.set(xscale="log", yscale="log")
    set_decimal_ticks(axes)
    axes.figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return _encode_chart(axes.figure)


def _create_axes(x_label: str, y_label: str, height: float = 3.0, layout: Any = None) -> Axes:
    figure = Figure(figsize=(height * 1.15 + 0.6, height), layout=layout)
    # Fixed margins draw faster than a layout engine, and suffice for labels of known length.
    axes = figure.add_subplot(figure.add_gridspec(left=0.2, right=0.98, bottom=0.16, top=0.97)[0])
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _encode_chart(figure: Any) -> str:
    figure.savefig(buffer := BytesIO(), format="svg", metadata={"Date": None})
    return _encode_data_uri("svg+xml", buffer.getvalue())


def _encode_data_uri(mime_subtype: str, content: bytes) -> str:
    return f"data:image/{mime_subtype};base64,{b64encode(content).decode()}"
