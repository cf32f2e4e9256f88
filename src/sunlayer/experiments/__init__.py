"""The figures and tables of the two papers.

The experiment ``a-b`` is the function ``run_a_b(settings)`` of the module that `_REGISTRY` names.
That module is imported only when the experiment runs.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sunlayer.errors import check_choice
from sunlayer.progress import ProgressCallback, ignore_progress

_MIXTURES, _GAPS, _IMAGES = "autoencoder.mixtures", "autoencoder.gaps", "autoencoder.images"
_LAYERS, _GAN, _PHANTOMS = "spherical.layers", "spherical.gan", "spherical.phantom_stability"
_INVERSE = "spherical.inverse_problems"
_REGISTRY = {
    "binary-mixture": (_MIXTURES, "Gain, skip, weight norm and cosine against noise, two clusters"),
    "oracle-gap": (_GAPS, "The gap to the oracle, and the noise range where rescaling is worse"),
    "bottleneck-gap": (_GAPS, "The cost of removing the skip; bottleneck and PCA; tanh and linear"),
    "mnist-curves": (_IMAGES, "Theory and training on the digits 1 and 7 of MNIST"),
    "fashion-curves": (_IMAGES, "Theory and training on sneakers and ankle boots of Fashion-MNIST"),
    "one-digit": (_IMAGES, "A digit denoised by rescaling, the autoencoder, a bottleneck and PCA"),
    "regularization": (_MIXTURES, "The autoencoder's gain and weight norm against its penalty"),
    "reconstruction": (_MIXTURES, "The autoencoder without noise or skip, against PCA"),
    "sphere-table": (_LAYERS, "Table 1: the constant T of eight activations, and published values"),
    "sphere-kernels": (_LAYERS, "Each activation, its degree-30 series, g and g', for n = 2, 10"),
    "sphere-denoising": (_LAYERS, "Denoising with a random 100 x 10 layer: ELU, ReLU and softplus"),
    "mnist-gan": (_GAN, "Denoising digits with a GAN, against wavelets and total variation"),
    "fashion-gan": (_GAN, "The same on Fashion-MNIST"),
    "phantom-stability": (_PHANTOMS, "Tables 2 to 4: the decoder's stability with ReLU and ELU"),
    "inverse-problems": (_INVERSE, "Error against the number of measurements, in seven problems"),
}

EXPERIMENTS = {name: description for name, (_, description) in _REGISTRY.items()}
"""The description of each experiment, by name."""


@dataclass(frozen=True)
class ExperimentSettings:
    """The options of an experiment. A quick run has fewer grid points and repeats."""

    quick: bool = False
    seed: int = 0
    track: ProgressCallback = ignore_progress


@dataclass(frozen=True)
class ExperimentResult:
    """The result of an experiment."""

    numbers: dict[str, Any]  # the plotted data: numbers, strings, arrays, lists and dicts
    figures: dict[str, Any]  # Matplotlib figures by file name suffix; "" for the main one
    summary: str


def run_experiment(name: str, settings: ExperimentSettings) -> ExperimentResult:
    """Import the module of the experiment `name`, and run it."""
    check_choice("experiment", name, EXPERIMENTS)
    module = import_module(f"{__name__}.{_REGISTRY[name][0]}")
    return getattr(module, f"run_{name.replace('-', '_')}")(settings)


def format_rows(rows: Mapping[str, Iterable[Any]], label_width: int, cell_format: str) -> str:
    """Format labeled rows as an indented text table."""
    cells = {label: "".join(format(x, cell_format) for x in row) for label, row in rows.items()}
    return "\n".join(f"  {label:{label_width}}{text}" for label, text in cells.items())
