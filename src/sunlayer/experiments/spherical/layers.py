"""Experiments on one layer: Table 1, the kernels, and denoising with a random matrix."""

import math
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sunlayer.experiments import ExperimentResult, ExperimentSettings, format_rows
from sunlayer.inversion import invert
from sunlayer.plotting.panels import LineChart, draw_panels
from sunlayer.sphere import DenseLayer, Layer, certify, gegenbauer, random_points
from sunlayer.sphere.checks import Array
from sunlayer.sphere.harmonics import compute_end_slopes, log_volume

# Cited: the five activations and two spheres of the paper's Table 1, with ELU, ReLU and GELU added.
_ACTIVATIONS = ("id", "softplus", "tanh", "sigmoid", "swish", "elu", "relu", "gelu")
_SPHERE_DIMENSIONS = (2, 10)
# Cited: the columns T, c and T/c of Table 1. Its column c holds c^2 = g(1).
_PUBLISHED = {
    ("id", 2): (4.189, 4.189, 1.0),
    ("id", 10): (1.884, 1.884, 1.0),
    ("softplus", 2): (0.998, 7.83, 0.127),
    ("softplus", 10): (0.462, 10.759, 0.043),
    ("tanh", 2): (2.959, 2.996, 0.988),
    ("tanh", 10): (1.635, 1.639, 0.997),
    ("sigmoid", 2): (0.238, 3.38, 0.071),
    ("sigmoid", 10): (0.113, 5.295, 0.021),
    ("swish", 2): (0.864, 1.187, 0.728),
    ("swish", 10): (0.437, 0.497, 0.88),
}
_HEADER = ["activation", "n", "T", "paper", "g(1)", "paper", "T / g(1)", "paper", "verdict"]
_CAPTION = "T is proved, and rounded to nearest; g(1), which the paper calls c, is by quadrature."

_DEGREE = 30  # Tuned: high enough that only the series of non-smooth activations show an error.
_OUTPUT_COUNT, _N = 100, 9  # Cited: the paper's 100 x 10 layer, on the sphere S^9.
# Tuned: denser at low noise, where the asymptotic law for the angle applies.
_SIGMAS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1])
# The activation and gain of each layer. 2 ReLU has T = 0 like ReLU, so it separates the effect of
# scale from that of T.
_LAYERS = {name: (name, 1) for name in ("elu", "relu", "softplus")} | {"2 relu": ("relu", 2)}


def run_sphere_table(settings: ExperimentSettings) -> ExperimentResult:
    """Certify each activation. The result does not depend on `settings`."""
    rows, cells = [], []
    for name, n in product(_ACTIVATIONS, _SPHERE_DIMENSIONS):
        certificate, published = certify(name, n), _PUBLISHED.get((name, n))
        g1 = certificate.power * math.exp(certificate.log_volume)
        values = {"T": certificate.T, "g1": g1, "ratio": certificate.T[0] / g1}
        rows.append({"activation": name, "n": n, **values, "verdict": certificate.verdict})
        rows[-1]["printed"] = published and dict(zip(values, published, strict=True))
        columns = []
        for index, value in enumerate((certificate.T[0], g1, values["ratio"])):
            columns += [f"{value:.6f}", f"{published[index]:.3f}" if published else "-"]
        cells.append([name, str(n), *columns, certificate.verdict])
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.table(cells, colLabels=_HEADER, colColours=["0.9"] * len(_HEADER), loc="center")
    axes.set_title(_CAPTION, fontsize=10)
    axes.set_axis_off()
    row_format = "{:10} {:>2}" + " {:>10} {:>7}" * 3 + "  {}"
    summary = "\n".join([*(row_format.format(*row) for row in (_HEADER, *cells)), _CAPTION])
    return ExperimentResult({"rows": rows}, {"": figure}, summary)


def run_sphere_kernels(settings: ExperimentSettings) -> ExperimentResult:
    """Plot each activation with its harmonic series, its kernel g and g', for each sphere."""
    t = np.cos(np.linspace(np.pi, 0, 41 if settings.quick else 161))
    all_rows, figures = [], {}
    for n in _SPHERE_DIMENSIONS:
        indices = settings.track(range(len(_ACTIVATIONS)), f"Kernels for n = {n}")
        rows = [_evaluate_kernel(Layer(_ACTIVATIONS[index], n), t) for index in indices]
        title = f"n = {n}, in the paper's units; computed by quadrature"
        figures[f"n{n}"] = draw_panels([_build_charts(row, t) for row in rows], title, (3.8, 1.9))
        all_rows += rows
    minima = {
        f"{row['activation']:9} n = {row['n']}": (row["slope"].min(), row["series_slope"].min())
        for row in all_rows
    }
    summary = (
        f"Minimum of g' on {len(t)} points, by quadrature and by the series of degree {_DEGREE}:\n"
        f"{format_rows(minima, 16, 'z10.6f')}\n"
        "For ReLU the series has a positive minimum that the kernel does not have.\n"
        "At n = 10 the series of ReLU and ELU are inaccurate near t = +-1, which has little mass."
    )
    return ExperimentResult({"degree": _DEGREE, "t": t, "rows": all_rows}, figures, summary)


def _evaluate_kernel(layer: Layer, t: Array) -> dict[str, Any]:
    terms = (
        np.exp(log_volume(layer.n)) * layer.weights(_DEGREE) * compute_end_slopes(layer.n, _DEGREE)
    )
    return {
        "activation": layer.activation.name,
        "n": layer.n,
        "theta": layer.value(t),
        "approximation": layer.approximation(t, _DEGREE),
        "g": layer.kernel(t, paper=True),
        "slope": layer.kernel_derivative(t, paper=True),
        "series_slope": terms[1:] @ gegenbauer(layer.n + 2, _DEGREE - 1, t),
    }


def _build_charts(row: dict[str, Any], t: Array) -> list[LineChart]:
    name, series = row["activation"], f"degree {_DEGREE}"
    columns = {
        name: {"exact": row["theta"], series: row["approximation"]},
        f"g for {name}": {"exact": row["g"]},
        f"g' for {name}": {"exact": row["slope"], series: row["series_slope"]},
    }
    x_label, legend = "t" if name == _ACTIVATIONS[-1] else "", name == _ACTIVATIONS[0]
    # Clip the series near t = +-1, where a high-dimensional sphere has almost no mass.
    limits = {name: (min(row["theta"].min(), 0) - 0.2, row["theta"].max() + 0.3)}
    return [
        LineChart(title, x_label, t, curves, legend=legend, y_limits=limits.get(title))
        for title, curves in columns.items()
    ]


def run_sphere_denoising(settings: ExperimentSettings) -> ExperimentResult:
    """Recover unit vectors from a random layer's noisy outputs, from one random start each."""
    matrices, trials = (4, 50) if settings.quick else (20, 100)  # Tuned: sampling error, time.
    rng, layers, charts = np.random.default_rng(settings.seed), {}, []
    draws = [_run_trials(trials, rng) for _ in settings.track(range(matrices), "Denoising")]
    for name, (activation, gain) in _LAYERS.items():
        correlation, error = np.concatenate([draw[name] for draw in draws], axis=-1)
        accuracy = certify(activation, _N, gain).accuracy
        layers[name] = {
            "correlation": correlation.mean(axis=1),
            "correlation_sd": correlation.std(axis=1),
            "output_error": error.mean(axis=1),
            "output_error_sd": error.std(axis=1),
            "rms_angle": np.sqrt(np.mean(np.arccos(correlation.clip(-1, 1)) ** 2, axis=1)),
            "low_noise_angle": _SIGMAS * np.sqrt(_N / ((_OUTPUT_COUNT - _N - 1) * accuracy)),
        }
    columns = {key: {name: layers[name][key] for name in layers} for key in layers["elu"]}
    for key, title in {"correlation": "x.x#", "output_error": "|G(x) - G(x#)|"}.items():
        charts.append(LineChart(title, "sigma", _SIGMAS, columns[key], columns[f"{key}_sd"]))
    protocol = f"measured on {matrices} matrices x {trials} trials"
    figure = draw_panels([charts], f"Mean and standard deviation, {protocol}", (5, 3.8))
    table = format_rows({"sigma": _SIGMAS, **columns["correlation"]}, 9, "8.4f")
    numbers = {"sigma": _SIGMAS, "matrices": matrices, "trials": trials, "layers": layers}
    return ExperimentResult(numbers, {"": figure}, f"Mean x.x#, {protocol}:\n{table}")


def _run_trials(count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Return x.x# and the output error as (2, sigmas, count). All layers share the random draws."""
    matrix, truth, start = (random_points(rows, _N, rng) for rows in (_OUTPUT_COUNT, count, count))
    noise = _SIGMAS[:, None, None] * rng.standard_normal((count, _OUTPUT_COUNT))
    truth, start = (np.tile(x, (len(_SIGMAS), 1)) for x in (truth, start))
    results = {}
    for name, (activation, gain) in _LAYERS.items():
        layer = DenseLayer(matrix, activation, gain)
        clean = layer(truth)
        result = invert(layer, clean + noise.reshape(clean.shape), start=start, antipode=False)
        metrics = np.vecdot(result.latent, truth), np.linalg.norm(result.signal - clean, axis=1)
        results[name] = np.reshape(metrics, (2, len(_SIGMAS), count))
    return results
