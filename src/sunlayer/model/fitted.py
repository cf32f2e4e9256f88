"""What a `Denoiser` and a model file hold.

scikit-learn takes a second to import, so the command and `denoise` use this in place of `Denoiser`.
"""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

import sunlayer.model.fitting  # noqa: F401 (it registers every stored class)
from sunlayer.errors import InputError
from sunlayer.io import check_target
from sunlayer.model.model import Model
from sunlayer.model.model_file import read_model_file, write_model_file
from sunlayer.model.settings import Settings
from sunlayer.samples.checks import resolve_device


@dataclass(frozen=True)
class FittedModel:
    """A model, the settings of its fit, and its evaluation on the noisy data of that fit."""

    model: Model
    settings: Settings
    training_mse: tuple[float, float, float] | None = None  # with the ends of its 90% interval

    @classmethod
    def from_estimator(cls, denoiser: Any) -> Self:
        """Convert a user's ``model`` argument."""
        if not isinstance(getattr(denoiser, "model_", None), Model):
            raise InputError(
                f"model must be a fitted Denoiser; got {denoiser!r}. Call its fit method, or read "
                "a saved one with sunlayer.load."
            )
        return cls(denoiser.model_, Settings(**denoiser.get_params()), denoiser._training_mse)

    @classmethod
    def load(cls, path: str | PathLike[str], device: str | None = None) -> Self:
        """Read a model file."""
        content = read_model_file(Path(path))
        model = content["model"].to(resolve_device(device))
        return cls(model, Settings(**content["settings"], device=device), content["training_mse"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, replacing any file of that name."""
        check_target(path, overwrite=True)
        settings = {key: value for key, value in asdict(self.settings).items() if key != "device"}
        trees = {"model": self.model.to(torch.device("cpu")), "training_mse": self.training_mse}
        write_model_file(Path(path), settings, trees)
