"""A fitted denoiser in the user's units. The two subclasses differ in the domain of the prior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sunlayer.arrays.boxes import iterate_boxes
from sunlayer.denoisers.ensemble import WeightedEnsemble, fit_ensemble
from sunlayer.denoisers.identity import IdentityStage
from sunlayer.denoisers.methods import METHODS, MethodSpec
from sunlayer.denoisers.patches.methods import NO_OPTIMISM
from sunlayer.denoisers.rescale import Rescale
from sunlayer.denoisers.sliding_dct import SlidingDctFilter
from sunlayer.model.outliers import ResidualOutlierDetector
from sunlayer.model.preprocessor import Preprocessor
from sunlayer.model.schema import InputSchema
from sunlayer.noise import NoiseModel
from sunlayer.progress import ProgressCallback, ignore_progress
from sunlayer.samples.domains import Domain, Shape
from sunlayer.samples.margins import Tile
from sunlayer.samples.scaling import MARGIN_SIGMAS, MAX_STANDARD_VALUE, NEGLIGIBLE_NOISE, Scaling
from sunlayer.samples.seeds import PROBE_SEED
from sunlayer.stored import stored
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.observation import Observation
from sunlayer.training.risk import Estimate, MonteCarloSure, RiskEstimator
from sunlayer.training.stage import Stage, apply_in_blocks, describe_stage, get_children
from sunlayer.training.training_set import TrainingSet
from sunlayer.training.tree import map_tree
from sunlayer.training.unwhitening import UnwhiteningJacobian

MAX_PROBED_ELEMENTS = 2**20  # Tuned: more would add time, and little precision to the divergence.
_MAX_TILE_ELEMENTS = 2**22  # Tuned: bounds the working memory of `Model.apply`.
_SIGMA_RTOL = 0.05  # Tuned: within this, refitting the ensemble's weights gains nothing.
_MIN_OUTLIER_SIGMAS = 2.5  # Tuned: a detection restores a window, and noise in it is no outlier.
_MAX_ROUNDING = 0.01  # Tuned: the float32 rounding error that is accepted, over sigma.


class Prediction(NamedTuple):
    """Denoised samples, their outliers, and their mean squared residual."""

    samples: NDArray[np.floating[Any]]
    is_outlier: NDArray[np.bool_]  # (n,): whether a sample kept an outlier
    outlier_mask: NDArray[np.bool_]  # the elements that are outliers, whether kept or replaced
    residual_power: float  # of the prefiltered samples, in standard units
    coverage: float = 1.0  # fraction of the elements that lie outside constant regions
    noise_weight: float = 1.0  # mean noise variance of the input, over that of prefiltered samples


class Divergence(NamedTuple):
    """What Monte Carlo probes show of a model on some samples, in standard units."""

    term: Estimate  # sigma^2 (2 div f / n - 1) in SURE
    propagated_noise_variance: float
    training_fraction: float  # of the samples, which the model was fitted to


@stored("fit_diagnostics")
@dataclass(frozen=True)
class FitDiagnostics:
    """What a fit measured of its own MSE, in standard units."""

    optimism: Estimate = NO_OPTIMISM  # the downward bias of SURE on the training samples
    validation_mse: Estimate | None = None  # on held-out clean examples
    oracle_mse: float | None = None  # of the posterior mean, under the fitted Gaussian mixture


@dataclass(frozen=True, kw_only=True)
class Model(ABC):
    """A preprocessor, the stage that it feeds, and a detector that restores outliers."""

    domain: ClassVar[Domain]

    method: str
    sigma: float  # of the whitened noise, in the user's units
    schema: InputSchema
    preprocessor: Preprocessor
    stage: Stage
    outlier_detector: ResidualOutlierDetector | None  # None for protect=False
    diagnostics: FitDiagnostics = FitDiagnostics()
    device: str = "cpu"

    @staticmethod
    @abstractmethod
    def select_training_samples(
        samples: NDArray[Any], method: MethodSpec, budget: ComputeBudget, *, is_noisy: bool
    ) -> NDArray[Any]:
        """Return the samples or crops from which the training set is drawn."""

    @classmethod
    @abstractmethod
    def fit(
        cls, method: MethodSpec, training: TrainingSet, protect: bool, /, **fields: Any
    ) -> Self:
        """Fit the stage, the detector and the diagnostics. `fields` holds the other fields."""

    @abstractmethod
    def describe_input(self) -> str:
        """Return a description of the samples that the model takes."""

    @abstractmethod
    def estimate_divergence(
        self, samples: NDArray[Any], prediction: Prediction, *, is_training_data: bool
    ) -> Divergence:
        """Probe the model on noisy `samples`, for which it gave `prediction`."""

    @abstractmethod
    def _observe(self, values: Tensor) -> Observation:
        """Return the observation of standardized values."""

    @abstractmethod
    def _restore_outliers(
        self, detector: ResidualOutlierDetector, noisy: Tensor, estimate: Tensor
    ) -> Tensor:
        """Add the outliers back to `estimate`, in place, and return which samples had any."""

    @abstractmethod
    def _recalibrate(self, samples: NDArray[Any], sigma_ratio: float) -> Self:
        """Refit what has no closed form in sigma, which has changed by `sigma_ratio`."""

    @property
    def noise(self) -> NoiseModel:
        """The noise model of prefiltered samples."""
        return self.preprocessor.noise

    @property
    def scaling(self) -> Scaling:
        """The standardization of whitened samples."""
        return self.preprocessor.scaling

    @property
    def standard_sigma(self) -> float:
        """The noise level in standard units."""
        return self.sigma / self.scaling.scale

    @property
    def removes_noise(self) -> bool:
        """Whether prefiltered samples have enough noise for a stage to be applied."""
        return not isinstance(self.stage, IdentityStage)

    @property
    def is_identity(self) -> bool:
        """Whether samples are returned unchanged."""
        has_impulses = self.preprocessor.prefilter.impulses is not None
        has_stripes = self.preprocessor.prefilter.stripes is not None
        return not (self.removes_noise or has_stripes) and (not has_impulses or self._keeps_spikes)

    @property
    def recipe(self) -> str:
        """The description of the stage tree."""
        is_described = self.removes_noise or self.is_identity
        return describe_stage(self.stage) if is_described else "impulse filter"

    @property
    def _keeps_spikes(self) -> bool:
        is_protected = self.outlier_detector is not None and not self.preprocessor.despike
        return is_protected and self.preprocessor.prefilter.finds_spikes

    def to(self, device: torch.device) -> Self:
        """Return the model on another device. The preprocessor runs on the CPU."""
        if str(device) == self.device:
            return self
        moved = map_tree(self, lambda node: node.to(device) if isinstance(node, Tensor) else node)
        return replace(moved, device=str(device), preprocessor=self.preprocessor)

    def with_sigma(self, sigma: float) -> Self:
        """Return the model at another noise level, with nothing refitted."""
        stage = self.stage.bypassed if isinstance(self.stage, IdentityStage) else self.stage
        if sigma / self.scaling.scale < NEGLIGIBLE_NOISE:
            stage = IdentityStage(stage)
        return replace(self, sigma=sigma, stage=stage)

    def with_preprocessor(self, **changes: Any) -> Self:
        """Return the model with other values for some fields of its preprocessor."""
        return replace(self, preprocessor=replace(self.preprocessor, **changes))

    def with_folds_of(self, perturbed: NDArray[Any], originals: NDArray[Any]) -> Self:
        """Return a model that assigns `perturbed` samples to the folds of their `originals`."""
        return self

    def accepts(self, shape: Shape) -> bool:
        """Whether the model can denoise samples of shape (channels, *spatial)."""
        return self.domain.is_compatible(shape, self.schema.shape)

    def matches_sigma(self, sigma: float) -> bool:
        """Whether `sigma` is so close to the model's own that nothing needs refitting."""
        return self.removes_noise and abs(sigma / self.sigma - 1) < _SIGMA_RTOL

    def adapt_to_sigma(self, sigma: float, samples: NDArray[Any]) -> Self:
        """Return the model for noisy `samples` whose noise level is `sigma`.

        Filters and mixtures follow sigma in closed form. Unless it matches the model's, the
        ensemble's weights are refitted on `samples`, so a network counts only as far as it helps.
        """
        model = self.with_sigma(sigma)
        if not model.removes_noise or self.matches_sigma(sigma):
            return model
        margin, scaling = MARGIN_SIGMAS * model.standard_sigma, self.scaling
        scaling = replace(scaling, low=scaling.low - margin, high=scaling.high + margin)
        model = replace(model, diagnostics=FitDiagnostics(self.diagnostics.optimism))
        ratio = sigma / self.sigma if self.removes_noise else np.inf
        return model.with_preprocessor(scaling=scaling)._recalibrate(samples, ratio)

    def prepare(self, samples: NDArray[Any]) -> Observation:
        """Return the observation of noisy samples, whitened and in standard units."""
        return self._observe(self._standardize(self.preprocessor.whiten(samples)))

    def __call__(self, observation: Observation) -> Tensor:
        """Act as a stage that includes the restoration of outliers."""
        return self._denoise(observation)[1]

    def choose_tiling(self, shape: Shape) -> tuple[Shape, Shape]:
        """Return the shape and margins of the tiles of a batch (n, channels, *spatial)."""
        lengths, margins = self.domain.choose_tiling(shape[2:])
        count = max(1, _MAX_TILE_ELEMENTS // (shape[1] * prod(lengths)))
        return (count, shape[1], *lengths), (0, 0, *margins)

    def get_result_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return float64 for float64 input, and for integers that float32 would round too much."""
        statistics = self.schema.signal_statistics
        magnitude = abs(statistics.center) + 8 * statistics.power**0.5
        tolerance = max(_MAX_ROUNDING * self.sigma, 0.0 if self.removes_noise else 0.5)
        is_lossy = np.finfo(np.float32).eps * magnitude > tolerance
        is_wide = dtype.itemsize >= 8 if dtype.kind == "f" else dtype.itemsize >= 4 and is_lossy
        return np.dtype(np.float64 if is_wide else np.float32)

    def apply(self, samples: NDArray[Any], track: ProgressCallback = ignore_progress) -> Prediction:
        """Denoise samples of shape (n, channels, *spatial), each independently."""
        result = np.empty(samples.shape, self.get_result_dtype(samples.dtype))
        is_outlier, outlier_mask = np.zeros(len(samples), bool), np.zeros(samples.shape, bool)
        if self.is_identity:
            result[:] = samples
            return Prediction(result, is_outlier, outlier_mask, 0.0)
        energy, noisy_count, noise_weight = 0.0, 0, 0.0
        tiles = self._list_tiles(samples.shape)
        for index in track(range(len(tiles)), "Denoising"):
            tile = tiles[index]
            noisy, denoised = samples[tile.outer], result[tile.core]
            if self.preprocessor.prefilter.is_identity:
                change, flags, outliers = self._compute_change(noisy)
                # Adding the change to the input keeps the digits that standard units would lose.
                change = change[tile.inner]
                np.multiply(change, self.scaling.scale, denoised, dtype=result.dtype)
                denoised += noisy[tile.inner]
                noise_weight += change.size
            else:
                prefiltered = self.preprocessor.prefilter.apply(noisy)
                change, flags, outliers = self._compute_change(
                    prefiltered.values, prefiltered.constant_mask
                )
                estimate = prefiltered.restore(self.scaling.scale * change)
                if self.preprocessor.prefilter.finds_spikes:
                    outliers = outliers | prefiltered.impulse_mask
                if self._keeps_spikes:
                    estimate = np.where(prefiltered.impulse_mask, noisy, estimate)
                    flags |= prefiltered.impulse_mask[tile.inner].reshape(len(flags), -1).any(1)
                denoised[:] = estimate[tile.inner]
                is_noisy = ~prefiltered.constant_mask
                noise_weight += float((is_noisy * prefiltered.relative_sigma**2)[tile.inner].sum())
                change = change[tile.inner][is_noisy[tile.inner]]
            is_outlier[tile.core[0]] |= flags
            if outliers.any():  # otherwise the pages of the mask stay unallocated
                outlier_mask[tile.core] = outliers[tile.inner]
            clamped = torch.from_numpy(change).clamp(-MAX_STANDARD_VALUE, MAX_STANDARD_VALUE)
            energy += float(clamped.square_().sum())
            noisy_count += change.size
        coverage, noise_weight = noisy_count / samples.size, noise_weight / max(1, noisy_count)
        return Prediction(
            result, is_outlier, outlier_mask, energy / samples.size, coverage, noise_weight
        )

    def compute_sigma_map(self, noisy: NDArray[Any], denoised: NDArray[Any]) -> NDArray[Any]:
        """Return the standard deviation of each element's noise. It may be a broadcast view."""
        if self.noise.is_white and self.preprocessor.prefilter.is_identity:
            return np.broadcast_to(denoised.dtype.type(self.sigma), noisy.shape)
        result = np.empty_like(denoised)
        for tile in self._list_tiles(noisy.shape):
            sigma = self.preprocessor.compute_relative_sigma(
                noisy[tile.outer], denoised[tile.outer]
            )
            result[tile.core] = self.sigma * sigma[tile.inner]
        return result

    def _list_tiles(self, shape: Shape) -> list[Tile]:
        tile_shape, margins = self.choose_tiling(shape)
        return [Tile.from_core(core, margins, shape) for core in iterate_boxes(shape, tile_shape)]

    def _standardize(self, white: NDArray[Any]) -> Tensor:
        return self.scaling.standardize(white).to(self.device)

    def _compute_change(
        self, values: NDArray[Any], is_constant: NDArray[np.bool_] | bool = False
    ) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.bool_]]:
        """Return what denoising adds to prefiltered samples, over the scale.

        Also return which samples, and which elements, had an outlier restored.
        """
        outlier_mask = np.zeros(values.shape, bool)
        if not self.removes_noise:
            return np.zeros(values.shape), np.zeros(len(values), bool), outlier_mask
        white = self.noise.whiten(values)
        observation = self._observe(self._standardize(white))
        estimate, restored, is_outlier = self._denoise(observation)
        if is_outlier.any():
            is_large = (restored - estimate).abs_() > _MIN_OUTLIER_SIGMAS * self.standard_sigma
            outlier_mask = is_large.cpu().numpy()
        change = restored.sub_(observation.values).cpu().numpy()
        if not self.noise.is_white:
            scale = self.scaling.scale
            change = (self.noise.inverse_transform(white + scale * change) - values) / scale
        return (
            self.preprocessor.restore_flux(change, is_constant),
            is_outlier.cpu().numpy(),
            outlier_mask,
        )

    def _denoise(self, observation: Observation) -> tuple[Tensor, Tensor, Tensor]:
        """Return the estimate without and with its outliers, and which samples had any."""

        def denoise_clamped(observation: Observation) -> Tensor:
            return self.stage(observation.with_values(self.scaling.clamp(observation.values)))

        estimate = apply_in_blocks(denoise_clamped, observation)
        if self.outlier_detector is None:
            return estimate, estimate, torch.zeros_like(observation.fold_indices, dtype=torch.bool)
        restored = estimate.clone()
        is_outlier = self._restore_outliers(self.outlier_detector, observation.values, restored)
        return estimate, restored, is_outlier

    def _draw_probes(self, samples: NDArray[Any], max_elements: int) -> MonteCarloSure:
        """Return Monte Carlo SURE on noisy `samples`, in the user's metric."""
        generator = torch.Generator().manual_seed(PROBE_SEED)
        estimator = MonteCarloSure.draw(self.prepare(samples), max_elements, generator)
        if (constants := self.preprocessor.prefilter.constants) is not None:
            estimator = estimator.mask_probes(torch.from_numpy(~constants.compute_mask(samples)))
        return replace(estimator, metric=UnwhiteningJacobian(self.noise, self.scaling))

    def _refit_ensemble(self, estimator: RiskEstimator, sigma_ratio: float) -> Stage:
        stages = _list_components(self.stage)
        stages.append(Rescale(self.schema.signal_statistics.power / self.scaling.scale**2))
        if sigma_ratio < 1 and METHODS[self.method].has_prior:
            stages.append(SlidingDctFilter())  # keeps detail that was below the noise in the fit
        return fit_ensemble(stages, estimator)


def _list_components(stage: Stage) -> list[Stage]:
    parts = [part for child in get_children(stage) for part in _list_components(child)]
    return parts if isinstance(stage, WeightedEnsemble) else [stage, *parts]
