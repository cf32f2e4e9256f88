"""Denoise random phantoms, where the true error can be set beside the estimated one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sunlayer.assessment.classical import (
    compute_mse,
    denoise_by_total_variation,
    denoise_by_wavelets,
    tune_filter,
)
from sunlayer.datasets import random_phantoms
from sunlayer.io import check_target, create_directory
from sunlayer.model.settings import Settings
from sunlayer.plotting import save_image_grid
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs
from sunlayer.workflow.pipeline import run_denoising

_SIGMA = 2.0  # Tuned: so high that no phantom is visible in one image.
_SCORED_IMAGE_COUNT = 20  # Tuned: the classical filters are slow, so they see few images.
_FILTERS = {"wavelets": denoise_by_wavelets, "total variation": denoise_by_total_variation}


@dataclass(frozen=True)
class DemoCase:
    """The outcome on one class of phantoms. Errors are mean squares per pixel."""

    name: str
    reading: str
    true_sigma: float
    sigma: float
    true_mse: float
    estimated_mse: float
    estimated_mse_interval: tuple[float, float]
    total_variation_mse: float
    wavelets_mse: float
    flagged: list[int]


@dataclass(frozen=True)
class DemoResult:
    """The outcome on both classes, and where the picture is."""

    cases: list[DemoCase]
    picture: str


def run_demo(
    output_directory: Path,
    *,
    count: int = 1000,
    size: int = 128,
    seed: int = 0,
    track: ProgressCallback = ignore_progress,
) -> DemoResult:
    """Denoise both classes from the noisy images alone, and write ``demo.png``.

    The classical filters are tuned on the clean images, which sunlayer never sees.
    """
    settings = Settings(effort="quick", seed=seed)
    picture = output_directory / "demo.png"
    create_directory(output_directory)
    check_target(picture, overwrite=True)
    rng = np.random.default_rng(seed)
    cases, rows = [], {}
    for kind in (1, 2):
        name = f"class {kind}"
        clean = random_phantoms(count, kind=kind, size=size, seed=int(rng.integers(2**32)))
        noisy = clean + _SIGMA * rng.standard_normal(clean.shape, np.float32)
        result = run_denoising(JobInputs(Collection.from_data(noisy, name)), settings, track)
        outputs = {"noisy": noisy}
        for label, apply in _FILTERS.items():
            outputs[label] = tune_filter([apply], noisy[:3], clean, _SIGMA)(
                noisy[:_SCORED_IMAGE_COUNT]
            )
        outputs["sunlayer"] = result.data
        errors = {label: compute_mse(images, clean) for label, images in outputs.items()}
        rows[name] = {f"{label}\nerror {errors[label]:.3f}": v[0] for label, v in outputs.items()}
        rows[name]["clean\n"] = clean[0]
        cases.append(
            DemoCase(
                name=name,
                reading=result.reading,
                true_sigma=_SIGMA,
                sigma=result.sigma,
                true_mse=errors["sunlayer"],
                estimated_mse=result.estimated_mse,
                estimated_mse_interval=result.estimated_mse_interval,
                total_variation_mse=errors["total variation"],
                wavelets_mse=errors["wavelets"],
                flagged=result.flagged,
            )
        )
    save_image_grid(picture, rows, limits=(-1.5, 3.5))
    return DemoResult(cases, str(picture))
