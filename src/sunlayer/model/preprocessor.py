"""The maps between the user's units and the standardized white noise that stages remove."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sunlayer.noise import NoiseModel
from sunlayer.noise.robust.prefilter import Prefilter
from sunlayer.noise.robust.windows import average_windows, list_spatial_axes
from sunlayer.samples.scaling import Scaling
from sunlayer.stored import stored

# Tuned: by the number of spatial axes. Each gives a triangular window of about a thousand elements,
# which lies within the margins of a tile.
_FLUX_RADII = {1: 300, 2: 11, 3: 3}


@stored("preprocessor")
@dataclass(frozen=True)
class Preprocessor:
    """The prefilter, the whitening and the standardization, which are applied in this order."""

    prefilter: Prefilter
    noise: NoiseModel
    scaling: Scaling
    preserves_flux: bool = False  # whether local sums of the input are kept
    despike: bool = False  # whether the spikes that the prefilter finds stay replaced

    def whiten(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Return noisy samples prefiltered, and with white noise."""
        return self.noise.whiten(self.prefilter.transform(samples))

    def compute_residual(self, noisy: NDArray[Any], denoised: NDArray[Any]) -> NDArray[np.float64]:
        """Return `noisy` minus `denoised`, whitened."""
        denoised = denoised.astype(float)
        if self.prefilter.changes_values:
            prefiltered = self.prefilter.apply(noisy)
            change = np.where(prefiltered.impulse_mask, 0, denoised - prefiltered.despiked)
            noisy = prefiltered.values
            denoised = noisy + change / prefiltered.relative_sigma
        return self.noise.whiten(noisy) - self.noise.compute_expected_transform(denoised)

    def compute_relative_sigma(self, noisy: NDArray[Any], denoised: NDArray[Any]) -> NDArray[Any]:
        """Return each element's noise standard deviation, over that of the whitened noise."""
        prefiltered = self.prefilter.apply(noisy)
        sigma = np.sqrt(self.noise.compute_variances(denoised)) * prefiltered.relative_sigma
        return np.where(prefiltered.constant_mask, 0, sigma)

    def restore_flux(
        self, change: NDArray[Any], is_constant: NDArray[np.bool_] | bool
    ) -> NDArray[Any]:
        """Subtract from `change` its local mean outside constant regions, if flux is preserved."""
        if not self.preserves_flux:
            return change
        mean = torch.from_numpy(np.where(is_constant, 0, change))
        axes = list_spatial_axes(mean)
        for _ in range(2):
            mean = average_windows(mean, axes, _FLUX_RADII[max(1, len(axes))])
        return change - mean.numpy()
