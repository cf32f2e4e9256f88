"""Denoise at a lower resolution where high frequencies hold only noise, so patches cover more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import torch
from scipy.fft import dctn, idctn
from torch import Tensor

from sunlayer.denoisers.sliding_dct import SlidingDctFilter
from sunlayer.noise import estimate_noise
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.risk import RiskEstimator
from sunlayer.training.stage import Stage, describe_stage

# Tuned: an octave holds no signal if its power is at most this multiple of the highest octave's.
_MAX_POWER_RATIO = 1.1
_FACTORS, _MIN_LENGTH = (2, 4), 24  # Tuned: a downsampled axis still holds two patches of an image
# Tuned: a patch keeps its mean, where correlated noise is strongest, so it gains more from
# downsampling than the sliding DCT filter shows. This relative margin applies only if the variance
# also depends on the intensity, since fine texture can otherwise be mistaken for correlated noise.
_CORRELATED_MARGIN = 0.15
_MAX_SIGMA_SCALE = 1.2  # Tuned: a higher estimate on the coarse grid is attributed to signal
# Tuned: on widefield images. The variance function of photon noise is fitted at the highest
# frequencies, where correlated noise is weakest, so its slope is too low.
_PHOTON_SIGMA_SCALE = 1.1


@stored("downsampled")
@dataclass(frozen=True)
class DownsampledDenoiser:
    """Applies a stage to the lowest DCT frequencies, and sets the others to zero."""

    stage: Stage
    factors: tuple[int, ...]
    sigma_scale: float  # the noise level at the retained frequencies, over sigma

    @property
    def recipe(self) -> str:
        return f"({describe_stage(self.stage)}) at 1/{max(self.factors)} of the resolution"

    def __call__(self, observation: Observation) -> Tensor:
        return resize_dct(self.stage(self.downsample(observation)), observation.values.shape[2:])

    def downsample(self, observation: Observation) -> Observation:
        """Return the observation on the coarse grid. Its noise stays white."""
        noisy = observation.values
        shape = [ceil(n / factor) for n, factor in zip(noisy.shape[2:], self.factors, strict=True)]
        sigma = observation.sigma * self.sigma_scale * (prod(shape) / prod(noisy.shape[2:])) ** 0.5
        return replace(observation, values=resize_dct(noisy, shape), sigma=sigma)


def resize_dct(samples: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample to the spatial `shape` by truncating or zero-padding the DCT."""
    options = {"axes": range(2, samples.ndim), "norm": "ortho"}
    values = idctn(dctn(samples.numpy(force=True), **options), s=list(shape), **options)
    return torch.from_numpy(values).to(samples) * (prod(shape) / prod(samples.shape[2:])) ** 0.5


def find_coarsest_resolution(estimator: RiskEstimator) -> DownsampledDenoiser | None:
    """Return the largest downsampling that loses no signal, if any, around a placeholder stage.

    The power spectrum must be flat for an octave beyond the dropped frequencies. A sparse signal
    also has a flat spectrum, so downsampling must also lower the risk of the sliding DCT filter.

    Correlated noise is whitened only approximately, so its flatness is not tested, and its sigma
    is estimated again on the coarse grid.
    """
    noisy, shape, noise = estimator.inputs, estimator.inputs.shape[2:], estimator.metric.noise
    power = torch.from_numpy(dctn(noisy.numpy(force=True), axes=range(2, noisy.ndim), norm="ortho"))
    power = power.square_().mean((0, 1))
    grids = torch.meshgrid(*(torch.arange(n) / n for n in shape), indexing="ij")
    frequency, sigma = torch.stack(grids).amax(0), estimator.sigma
    floor = sigma**2 if noise.is_correlated else float(power[frequency >= 0.5].mean())
    estimator = replace(estimator, observation=replace(estimator.observation, sigma=floor**0.5))
    best, best_risk, sigma_scale = None, None, max(1.0, floor**0.5 / sigma)
    for factor in _FACTORS:
        factors = tuple(factor if n >= _MIN_LENGTH * factor else 1 for n in shape)
        octave = power[(frequency >= 0.5 / factor) & (frequency < 1 / factor)]
        has_signal = octave.mean() > _MAX_POWER_RATIO * floor and not noise.is_correlated
        if max(factors) == 1 or has_signal:
            break
        candidate = DownsampledDenoiser(SlidingDctFilter(), factors, 1.0)
        best_risk = best_risk or float(estimator.evaluate_stage(SlidingDctFilter()).risks.mean())
        risk = float(estimator.evaluate_stage(candidate).risks.mean())
        margin = _CORRELATED_MARGIN if noise.is_correlated and noise.has_photons and not best else 0
        if risk >= best_risk + margin * abs(best_risk):
            break
        if noise.is_correlated:
            coarse = candidate.downsample(estimator.observation)
            ratio = estimate_noise(coarse.values.numpy(force=True)).sigma / coarse.sigma
            sigma_scale = min(max(ratio, 1), _MAX_SIGMA_SCALE)
            sigma_scale *= _PHOTON_SIGMA_SCALE if noise.has_photons else 1
        best, best_risk = replace(candidate, sigma_scale=sigma_scale), risk
    return best
