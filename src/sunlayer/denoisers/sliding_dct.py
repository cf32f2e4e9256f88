"""A filter that needs no training: shrinkage of DCT coefficients in sliding windows.

It denoises single samples, the components that a mixture learns from noisy data, and the residuals
of outliers.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.samples.tiling import Tiling
from sunlayer.stored import stored
from sunlayer.training.observation import Observation

# Tuned: (length, stride) of each window, by the number of spatial axes. Short windows resolve
# edges, and long ones average more noise.
_WINDOWS = {1: ((8, 2), (32, 8), (128, 32)), 2: ((6, 3), (16, 8)), 3: ((4, 3), (8, 6))}
_THRESHOLD = 2.8  # Tuned: in sigmas; it trades isolated noise coefficients against lost detail
_BLOCK_ELEMENTS = 2**18  # Limit


@stored("sliding_dct_filter")
@dataclass(frozen=True)
class SlidingDctFilter:
    """`denoise_sliding_dct` as a stage."""

    recipe = "local filter"

    def __call__(self, observation: Observation) -> Tensor:
        return observation.sigma * denoise_sliding_dct(observation.values / observation.sigma)


def denoise_sliding_dct(samples: Tensor) -> Tensor:
    """Denoise `samples` of shape (n, channels, *spatial) that hold white noise of variance 1.

    Hard thresholding gives a pilot estimate, whose coefficients c set the gains c^2 / (c^2 + 1) of
    an empirical Wiener filter. Both estimates are averaged over several window sizes.
    """
    shape = (1, *samples.shape[2:])
    tilings = [Tiling(shape, *window) for window in _WINDOWS[count_spatial_axes(shape)]]
    frames = [(tiling, _build_dct_basis(tiling.tile_shape).to(samples)) for tiling in tilings]

    def analyze(planes: Tensor) -> list[Tensor]:
        return [tiling.extract_tiles(planes) @ basis.T for tiling, basis in frames]

    def synthesize(spectra: list[Tensor]) -> Tensor:
        pairs = zip(frames, spectra, strict=True)
        return torch.stack([tiling.merge_tiles(s @ basis) for (tiling, basis), s in pairs]).mean(0)

    def denoise_block(planes: Tensor) -> Tensor:
        spectra = analyze(planes)
        pilot = synthesize([spectrum.hardshrink(_THRESHOLD) for spectrum in spectra])
        powers = map(Tensor.square_, analyze(pilot))
        return synthesize([s * p / (p + 1) for s, p in zip(spectra, powers, strict=True)])

    blocks = samples.reshape(-1, *shape).split(max(1, _BLOCK_ELEMENTS // samples[0, 0].numel()))
    return torch.cat([denoise_block(block) for block in blocks]).view(samples.shape)


@cache
def _build_dct_basis(shape: tuple[int, ...]) -> Tensor:
    """Return the orthonormal DCT-II matrix of a flattened window."""
    factors = [dct(np.eye(length), norm="ortho", axis=0) for length in shape]
    return torch.from_numpy(reduce(np.kron, factors))
