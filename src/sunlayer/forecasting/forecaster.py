"""The learning curve of each method, from a pilot set of clean examples."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from math import hypot, log
from typing import Any, Self

from numpy.typing import NDArray

from sunlayer.denoisers import methods
from sunlayer.denoisers.autoencoder import build_setup, compute_max_examples
from sunlayer.denoisers.autoencoder_setup import MAX_WIDTH, MIN_UNIT_SNR
from sunlayer.denoisers.diagnostics.oracle import estimate_oracle_mse
from sunlayer.denoisers.network.fitting import compute_network_work
from sunlayer.errors import InputError
from sunlayer.forecasting import specs
from sunlayer.forecasting.curves import Forecast, LearningCurve
from sunlayer.forecasting.extrapolation import Trend
from sunlayer.forecasting.pilot import MIN_PILOT_SAMPLES, CurvePoint, Pilot
from sunlayer.forecasting.universality import Universality, check_universality
from sunlayer.mixture.population import PopulationSpectrum
from sunlayer.model.fitting import compute_max_samples, prepare_training
from sunlayer.model.settings import Settings
from sunlayer.noise import WHITE, NoiseLevel
from sunlayer.noise.robust.analysis import NoiseAnalysis
from sunlayer.progress import ProgressCallback
from sunlayer.samples.scaling import NEGLIGIBLE_NOISE, Scaling
from sunlayer.samples.subsampling import subsample_evenly
from sunlayer.training.budget import EFFORTS
from sunlayer.training.risk import Estimate
from sunlayer.training.training_set import TrainingSet

FORECAST_METHODS = tuple(specs.FORECAST_SPECS)

# Tuned: a pilot has a fifth of the largest forecast size, within these counts; a larger one is more
# accurate and takes longer.
_PILOT_DIVISOR, _SUFFICIENT_PILOT_SIZE, _MAX_PILOT_SIZE = 5, 200, 2000
_MAX_PILOT_ELEMENTS = 2**22  # Limit: of a pilot with more than `_SUFFICIENT_PILOT_SIZE` samples
# Tuned: allowances in the relative standard error, which trade interval width for coverage: for the
# variation between fits, per unit of the log change that a theory predicts, and for an ensemble
# with rescaling, which no theory covers.
_FIT_ERROR, _THEORY_ERROR, _ENSEMBLE_ERROR = 0.015, 0.12, 0.12
# Tuned: the fraction of the log gap between a theory and the pilot that is a finite-size effect.
_FINITE_SIZE_FRACTION = 0.5
_MIN_LINEAR_RATIO = 0.97  # Tuned: above this fraction of its MSE, a method is no better than linear


class Forecaster:
    """Forecasts from standardized clean samples. Each result is computed on first use.

    `scale` converts standard units to data units, in which the public members return an MSE.
    """

    def __init__(self, training: TrainingSet, scale: float, seed: int) -> None:
        self.training, self.pilot = training, Pilot(training)
        self._mse_scale, self._seed = scale**2, seed
        self.compute_curve = cache(self._compute_curve)

    @classmethod
    def from_samples(
        cls,
        samples: NDArray[Any],
        sigma: float,
        settings: Settings,
        max_count: int,
        name: str,
        progress: ProgressCallback,
    ) -> Self:
        """Draw a pilot from clean `samples`, to forecast for up to `max_count` examples."""
        if message := cls.get_validation_error(samples, sigma, settings):
            raise InputError(f"{name} {message}")
        size = min(
            max_count // _PILOT_DIVISOR, _MAX_PILOT_SIZE, _MAX_PILOT_ELEMENTS // samples[0].size
        )
        noise, settings = NoiseAnalysis(WHITE, NoiseLevel(sigma)), replace(settings, fit_on="clean")
        training, scaling, _ = prepare_training(
            samples, noise, settings, EFFORTS[settings.effort], max(_SUFFICIENT_PILOT_SIZE, size)
        )
        return cls(training.with_context(track=progress), scaling.scale, settings.seed)

    @staticmethod
    def get_validation_error(samples: NDArray[Any], sigma: float, settings: Settings) -> str | None:
        """Return why `samples` allow no forecast, as a sentence without its subject, or None."""
        effort, count = EFFORTS[settings.effort], len(samples)
        if count < MIN_PILOT_SAMPLES:
            return (
                f"has a sample count of {count}; a forecast requires at least {MIN_PILOT_SAMPLES}, "
                f"and {_SUFFICIENT_PILOT_SIZE} are sufficient. If it has more, specify axes."
            )
        if compute_max_samples(effort, samples[0].size) < MIN_PILOT_SAMPLES:
            return (
                f"has samples of {samples[0].size:,} elements; the limit for a forecast is "
                f"{effort.training_elements // MIN_PILOT_SAMPLES:,}. Crop them."
            )
        subset = subsample_evenly(samples, _MAX_PILOT_ELEMENTS)
        if (subset == subset[0]).all():
            return "has only identical samples, so it has no learning curve."
        if sigma < NEGLIGIBLE_NOISE * (std := Scaling.from_samples(subset).scale):
            return (
                f"has standard deviation {std:.3g}, so sigma={sigma:.3g} is negligible and every "
                "method returns its input. Check that sigma is in the data's units."
            )
        return None

    @cached_property
    def universality(self) -> Universality | None:
        """Whether the replica theory of the autoencoder applies to this data."""
        return check_universality(self.pilot, self._mse_scale, self._seed)

    @cached_property
    def oracle_mse(self) -> float:
        """The minimum MSE on the Gaussian mixture that was fitted to the pilot."""
        return self._mse_scale * (estimate_oracle_mse(self.training) or 0.0)

    @cached_property
    def _signal_power(self) -> Estimate:
        return Estimate.from_sample_mean(self.training.samples.flatten(1).square().mean(1))

    @cached_property
    def _population(self) -> PopulationSpectrum:
        rows = self.training.samples.flatten(1).double().cpu().numpy()
        return PopulationSpectrum.from_samples(rows - rows.mean(0))

    def _compute_curve(self, method: str) -> LearningCurve:
        basis = specs.FORECAST_SPECS[method].basis
        if basis == methods.CLOSED_FORM:
            return self._tabulate(self._predict_rescaling, basis)
        if basis == methods.RANDOM_MATRICES:
            return self._tabulate(self._build_spectral_forecast(method), basis)
        diagnostics = (
            self.pilot.get_regularization_diagnostics(method) if basis == methods.REPLICA else None
        )
        if diagnostics and self.universality and self.universality.holds:
            curve = self._tabulate(self._build_replica_forecast(method, diagnostics.penalty), basis)
            if (curve.mse > 0).all():
                return curve
        return self._tabulate(self._build_empirical_forecast(method), methods.PILOT_FITS)

    def _tabulate(self, forecast: Forecast, basis: str) -> LearningCurve:
        """Tabulate `forecast` in data units, capped by the MSE of rescaling."""

        def predict(count: float) -> tuple[float, float]:
            (mse, error), max_mse = forecast(count), self._predict_rescaling(count)[0]
            error = hypot(min(error, 1.0), _FIT_ERROR, _ENSEMBLE_ERROR if mse > max_mse else 0.0)
            return self._mse_scale * min(mse, max_mse), error

        max_count = compute_max_samples(self.training.context.budget, self.training.feature_count)
        return LearningCurve.from_forecast(predict, self.training.sample_count, max_count, basis)

    def _predict_rescaling(self, count: float) -> tuple[float, float]:
        """The MSE of the scalar Wiener filter is P sigma^2 / (P + sigma^2), for signal power P."""
        power, variance = self._signal_power, self.training.sigma**2
        fraction = variance / (power.value + variance)
        return power.value * fraction, fraction * power.standard_error / power.value

    def _build_spectral_forecast(self, method: str) -> Forecast:
        population, training = self._population, self.training
        is_projection = specs.FORECAST_SPECS[method].is_projection
        compute_sse = (
            population.predict_projection_error
            if is_projection
            else population.predict_wiener_error
        )

        def compute_mse(count: float) -> float:
            return (
                compute_sse(min(count, training.max_fit_samples), training.sigma)
                / training.feature_count
            )

        return _calibrate_theory(compute_mse, self.pilot.cross_validate(method))

    def _build_replica_forecast(self, method: str, penalty: float) -> Forecast:
        training, max_count = self.training, compute_max_examples(self.training)
        setup = build_setup(self.pilot.training, -1, not specs.FORECAST_SPECS[method].is_projection)

        def compute_mse(count: float) -> float:
            width = self._population.predict_projection(count, MIN_UNIT_SNR * training.sigma**2)[0]
            width = min(max(1, round(width)), MAX_WIDTH, training.feature_count)
            return setup.predict_mse(min(count, max_count), penalty, width)

        return _calibrate_theory(compute_mse, self.pilot.cross_validate(method))

    def _build_empirical_forecast(self, method: str) -> Forecast:
        training, spec = self.training, specs.FORECAST_SPECS[method]
        points = self.pilot.compute_learning_curve(method)
        trend = Trend.from_points(points, self.oracle_mse / self._mse_scale)
        # A method that is nearly linear, or no better than linear on the pilot, converges with the
        # linear filter. The remaining gap to the oracle is the oracle's optimism.
        (size, mse, _), is_autoencoder = trend.last, spec.basis == methods.REPLICA
        linear_mse = self.pilot.cross_validate(specs.LINEAR_METHOD).value
        if is_autoencoder or mse > _MIN_LINEAR_RATIO * linear_mse:
            ratio, linear = (
                min(1.0, mse / linear_mse),
                self._build_spectral_forecast(specs.LINEAR_METHOD),
            )
            trend = replace(trend, floor=lambda count: ratio * linear(max(count, size))[0])
        if not methods.METHODS[method].uses_network:
            max_count = (
                compute_max_examples(training) if is_autoencoder else training.max_fit_samples
            )
            return lambda count: trend.predict(min(count, max_count))

        def predict(count: float) -> tuple[float, float]:
            element_count = count * training.feature_count
            budget = compute_network_work(
                training.context.budget, element_count, training.samples.device
            )
            return trend.predict_with_network(count, budget, self.pilot.network_ratios)

        return predict


def _calibrate_theory(compute_mse: Callable[[float], float], point: CurvePoint) -> Forecast:
    """Scale a theoretical learning curve to pass through the pilot's cross-validated `point`.

    Part of the log gap between them is a finite-size effect, which is taken to be proportional to
    1 / count, up to three times its value at the pilot.
    """
    pilot_mse = compute_mse(point.size)

    def predict(count: float) -> tuple[float, float]:
        change = compute_mse(count) / pilot_mse
        exponent = _FINITE_SIZE_FRACTION * max(-2.0, 1 - point.size / count)
        correction = abs(pilot_mse / point.value) ** exponent
        error = hypot(point.relative_error, _THEORY_ERROR * log(abs(change)), log(correction) / 2)
        return point.value * change * correction, error

    return predict
