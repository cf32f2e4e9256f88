"""The figure that compares activation certificates."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from sunlayer.plotting.panels import BarChart, LineChart, draw_panels
from sunlayer.sphere import MERITS, Certificate, Layer, rank


def draw_comparison(certificates: Sequence[Certificate]) -> Figure:
    """Draw registered activations of one n and gain, with their kernels and figures of merit."""
    n, gain = certificates[0].n, certificates[0].gain
    layers = {item.activation: Layer(item.activation, n, gain) for item in certificates}
    s = min(1, 4 / np.sqrt(n + 1)) * np.linspace(-1, 1, 201)  # within four standard deviations
    t = np.cos(np.linspace(np.pi, 0, 41))
    values = {name: layer.value(s) for name, layer in layers.items()}
    kernels = {name: layer.kernel(t) for name, layer in layers.items()}
    slopes = {name: layer.kernel_derivative(t) for name, layer in layers.items()}
    line_charts = [
        LineChart("Activation", "gain * x.z", gain * s, values),
        LineChart("Kernel kappa", "t", t, kernels, legend=False),
        LineChart("kappa', whose minimum is tau if positive", "t", t, slopes, legend=False),
    ]
    bar_charts = [BarChart(MERITS[merit], ranking) for merit, ranking in rank(certificates).items()]
    title = f"n = {n:,}, gain {gain:g}; computed in floating point"
    return draw_panels([line_charts, bar_charts], title)
