"""Every feature through Python and through the command, at a usual size and at ten times it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from benchmarks import process
from sunlayer.denoisers.methods import METHODS
from sunlayer.experiments import EXPERIMENTS

IMAGE_SIZE, SIGMA = 24, 0.7
SAMPLE_COUNT, PILOT_SIZE, PROBLEM_COUNT = 1000, 100, 100

_IMPORTS = "import numpy as np, sunlayer as sl\n"
_QUICK = "--effort quick --overwrite"


class Feature(NamedTuple):
    """One row. In its texts, `{n}` is the size."""

    name: str
    size: int
    setup: str
    statement: str
    command: str = ""


def make_blobs(count: int) -> np.ndarray:
    """Smooth random shapes of unit variance, unlike any data that the defaults were tuned on."""
    fields = np.random.default_rng(5).standard_normal((count, IMAGE_SIZE, IMAGE_SIZE), np.float32)
    shapes = np.tanh(20 * gaussian_filter(fields, (0, 2.5, 2.5)))
    return shapes / shapes.std()


def _list_method_features(name: str) -> list[Feature]:
    load = _IMPORTS + "y = np.load('noisy{n}.npy')\n"
    fit = f"fit noisy{{n}}.npy -o {name}{{n}}.model --method {name} {_QUICK}"
    apply = f"denoise noisy{{n}}.npy -o out.npy --model {name}{SAMPLE_COUNT}.model --overwrite"
    model = f"model = sl.load('{name}{SAMPLE_COUNT}.model')"
    call = f"sl.fit(y, method='{name}', effort='quick')"
    return [
        Feature(f"fit `{name}`", SAMPLE_COUNT, load + "sl.fit", call, fit),
        Feature(f"apply `{name}`", SAMPLE_COUNT, load + model, "model.transform(y)", apply),
    ]


def _list_other_features() -> list[Feature]:
    noisy, clean = (_IMPORTS + f"y = np.load('{kind}{{n}}.npy')\n" for kind in ("noisy", "clean"))
    layer = _IMPORTS + (
        "rng = np.random.default_rng(1)\n"
        "layer = sl.DenseLayer(rng.normal(size=(200, 12)), 'elu')\n"
        "x = rng.normal(size=({n}, 12))\n"
        "y = layer(x / np.linalg.norm(x, axis=1, keepdims=True))\n"
        "y += 0.2 * rng.normal(size=y.shape)\n"
        "sl.invert"
    )
    model = f"auto{SAMPLE_COUNT}.model"
    return [
        Feature(
            "forecast, from a pilot",
            PILOT_SIZE,
            clean + "sl.forecast",
            f"sl.forecast(y, {SIGMA}, samples=[{{n}} * 5])",
            f"forecast clean{{n}}.npy --sigma {SIGMA} --samples {{five}}",
        ),
        Feature(
            "certify `gelu`, by dimension",
            10,
            _IMPORTS + "sl.certify",
            "sl.certify('gelu', n={n})",
            "certify gelu --n {n}",
        ),
        Feature("invert a layer, by problems", PROBLEM_COUNT, layer, "sl.invert(layer, y)"),
        Feature(
            "inspect, with data",
            SAMPLE_COUNT,
            noisy + "sl.inspect",
            f"sl.inspect('{model}', y)",
            f"inspect {model} noisy{{n}}.npy",
        ),
        Feature(
            "denoise with a report",
            SAMPLE_COUNT,
            noisy + "sl.denoise",
            "sl.denoise(y, effort='quick', report='page.html')",
            f"denoise noisy{{n}}.npy -o out.npy --report page.html {_QUICK}",
        ),
    ]


GROUPS = {
    "methods": [feature for name in METHODS for feature in _list_method_features(name)],
    "others": _list_other_features(),
}


def measure_feature(feature: Feature, size: int, directory: Path) -> dict:
    if not (directory / f"noisy{size}.npy").exists():
        clean = make_blobs(size)
        noise = np.random.default_rng(6).standard_normal(clean.shape, np.float32)
        np.save(directory / f"clean{size}.npy", clean)
        np.save(directory / f"noisy{size}.npy", clean + SIGMA * noise)
    setup, statement, line = (text.format(n=size, five=5 * size) for text in feature[2:])
    metrics = {"python": process.time_statement(setup, statement, directory)}
    return metrics | ({"command": process.time_command(line, directory)} if line else {})


def list_jobs(directory: Path) -> dict[str, Callable[[], dict]]:
    """A job may use the files that an earlier one left in `directory`."""
    jobs = {
        f"{group}/{feature.name}/{size}": partial(measure_feature, feature, size, directory)
        for group, features in GROUPS.items()
        for feature in features
        for size in (feature.size, 10 * feature.size)
    }
    for name in EXPERIMENTS:
        line = f"reproduce {name} --effort quick"
        jobs[f"reproduce/{name}"] = partial(process.time_command, line, directory)
    return jobs
