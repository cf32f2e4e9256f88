"""A fitted model as a denoiser of deepinv, for plug-and-play.

The other direction needs no adapter: `sunlayer.invert` accepts a physics as its operator.
"""

from dataclasses import replace

import torch
from torch import Tensor

from sunlayer.errors import InputError
from sunlayer.model.fitted import FittedModel
from sunlayer.samples.checks import check_sigma, describe_shape
from sunlayer.workflow.estimator import Denoiser

try:
    from deepinv.models import Denoiser as BaseDenoiser
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "sunlayer.deepinv needs deepinv. Install it with: pip install 'sunlayer[deepinv]'"
    ) from error


class DeepinvDenoiser(BaseDenoiser):
    """Applies a model to tensors of shape (batch, channels, *spatial), in the data's own units.

    Outlier restoration is disabled, because it would preserve the artifacts that plug-and-play must
    remove. The result has no gradient.

    Parameters
    ----------
    model : fitted Denoiser
        Filters, mixtures and the GAN use the `sigma` of each call. The spherical autoencoder
        always uses the sigma that it was fitted at.
    """

    def __init__(self, model: Denoiser) -> None:
        super().__init__()
        self._model = replace(FittedModel.from_estimator(model).model, outlier_detector=None)

    def forward(self, x: Tensor, sigma: float | Tensor | None = None, **kwargs: object) -> Tensor:
        """Denoise at `sigma`: a scalar, one value per sample, or by default the model's own."""
        model, shape = self._model, self._model.schema.shape
        if not model.accepts(tuple(x.shape[1:])):
            raise InputError(
                f"x has shape {tuple(x.shape)}, but the model takes (batch, "
                f"{', '.join(map(str, shape))}): samples of {describe_shape(shape)}."
            )
        sigmas = torch.as_tensor(model.sigma if sigma is None else sigma, dtype=torch.float64)
        if sigmas.numel() not in (1, len(x)):
            raise InputError(f"sigma must have 1 or {len(x)} elements; got {sigmas.numel()}.")
        sigmas, result = sigmas.flatten().expand(len(x)), x.detach().clone()
        for value in filter(None, sigmas.unique().tolist()):
            mask = (sigmas == value).to(x.device)
            samples = result[mask].numpy(force=True)
            denoised = replace(model, sigma=check_sigma(value) or 0.0).apply(samples).samples
            result[mask] = torch.from_numpy(denoised).to(x)
        return result
