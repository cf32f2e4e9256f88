"""A user's array as a batch of real samples, and the inverse conversion."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sunlayer.arrays.layout import Layout, resolve_layout
from sunlayer.errors import InputError
from sunlayer.model.model import Model, Prediction
from sunlayer.noise import NoiseModel
from sunlayer.samples.checks import check_finite, check_sample_size, check_values, describe_shape
from sunlayer.samples.domains import WHOLE_SAMPLES, Domain
from sunlayer.weighting.completion import complete_samples
from sunlayer.weighting.equalization import Equalizer, Measurements, weigh_samples
from sunlayer.weighting.prediction import compute_initial_input, predict_weighted
from sunlayer.workflow.inputs.masking import mark_valid


@dataclass(frozen=True)
class Collection:
    """Validated samples, with their name in messages."""

    name: str
    layout: Layout
    samples: NDArray[Any]  # (n, channels, *spatial); complex data has twice the channels
    is_complex: bool
    domain: Domain = WHOLE_SAMPLES
    is_blockwise: bool = False  # whether `samples` stands for an input that is denoised in blocks
    feature_names: tuple[str, ...] = ()  # of the columns, if each sample is a row of a table
    description: str = ""  # of the arrangement, if no layout describes it
    # If elements are missing or have their own sigma, `samples` is a completion of these.
    measurements: Measurements | None = None
    equalizer: Equalizer | None = None

    @classmethod
    def from_data(
        cls, data: ArrayLike, name: str, axes: str | None = None, labels: str | None = None
    ) -> Self:
        """Validate an array, and divide it into whole samples as `resolve_input_layout` does."""
        array = check_values(data, name)
        layout = resolve_input_layout(array, name, axes, labels)
        check_sample_size(layout.sample_shape, name)
        check_finite(array, layout, name)
        return cls.from_layout(array, name, layout)

    @classmethod
    def from_layout(
        cls,
        array: NDArray[Any],
        name: str,
        layout: Layout,
        mask: Any = None,
        sigma: Any = None,
        **fields: Any,
    ) -> Self:
        """Divide a validated array into samples. `mask` and `sigma` must broadcast to it."""
        samples, mask = layout.to_samples(array), None if mask is None else mark_valid(mask)
        maps = [
            x if x is None else layout.to_samples(np.broadcast_to(x, array.shape))
            for x in (mask, sigma)
        ]
        if is_complex := np.iscomplexobj(samples):
            maps[0] = ~np.isnan(samples) & (True if mask is None else maps[0])
            maps = [x if x is None else np.concatenate([x, x], axis=1) for x in maps]
            samples = np.concatenate([samples.real, samples.imag], axis=1)
        measurements = Measurements.from_arrays(samples, *maps)
        return cls(name, layout, samples, is_complex, measurements=measurements, **fields)

    def complete(self, noise: NoiseModel | None = None) -> Self:
        """Return the collection with `samples` that have uniform noise and no missing element.

        `noise` is the model that those samples must follow, if it is not to be fitted to sigma.
        """
        if (data := self.measurements) is None:
            return self
        if not data.is_observed.any():
            raise InputError(
                f"{self.name} has no valid element: all are NaN, fill values or masked. A mask is "
                "true where the data is valid."
            )
        equalizer = (
            None if data.sigma is None else Equalizer.from_measurements(data, self.domain, noise)
        )
        values, weights, *_ = weigh_samples(data, equalizer)
        sigma = equalizer.sigma if equalizer else 1.0
        samples, _, ratio = complete_samples(values, weights, sigma, aligned=self.domain.is_aligned)
        return replace(
            self, samples=samples, equalizer=equalizer and equalizer.with_variance_ratio(ratio)
        )

    def index_measurements(self, model: Model) -> Model:
        """Return a model that gives the measurements the folds of their completion."""
        if self.measurements is None:
            return model
        initial = compute_initial_input(model, weigh_samples(self.measurements, self.equalizer))
        return model.with_folds_of(initial, self.samples)

    def predict(self, model: Model, *, fill_missing: bool) -> Prediction:
        """Denoise the user's data, which `samples` only stands for if it has `measurements`."""
        if self.measurements is None:
            return model.apply(self.samples)
        return predict_weighted(model, self.measurements, self.equalizer, fill_missing=fill_missing)

    def compute_sigma_map(self, model: Model, denoised: NDArray[Any]) -> NDArray[Any]:
        """Return each element's noise level in the user's layout, and NaN where it is missing."""
        if (data := self.measurements) is None:
            sigma = model.compute_sigma_map(self.samples, denoised)
        else:
            if data.sigma is not None:
                sigma = data.sigma
            else:
                filled = np.where(data.is_observed, denoised, self.samples)
                sigma = model.compute_sigma_map(self.samples, filled)
            sigma = np.where(data.is_observed, sigma, np.nan).astype(denoised.dtype)
        return self.layout.from_samples(np.split(sigma, 2, axis=1)[0] if self.is_complex else sigma)

    def to_mask(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return a mask of the samples' elements in the user's layout."""
        return self.layout.from_samples(
            np.logical_or(*np.split(mask, 2, axis=1)) if self.is_complex else mask
        )

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """(channels, *spatial)."""
        return self.samples.shape[1:]

    @property
    def model_axes(self) -> str:
        """The axes of the arrays that a model of these samples takes: S, then those of a sample."""
        roles = self.layout.roles.replace("S", "")
        if self.is_complex or roles.count("C") > 1:
            roles = "C" + roles.replace("C", "")
        return "S" + roles

    def describe_layout(self) -> str:
        """Return a description of how the array was divided into samples."""
        text = self.description or self.layout.describe()
        return (f"{text}, complex" if self.is_complex else text) + self.domain.suffix

    def to_array(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Return denoised `samples` in the layout of the user's array, and complex if that is."""
        if self.is_complex:
            real, imaginary = np.split(samples, 2, axis=1)
            samples = real.astype(np.result_type(real, 1j))
            samples.imag = imaginary  # multiplying by 1j would spread a NaN to both parts
        return self.layout.from_samples(samples)

    def check_shape(self, expected: tuple[int, ...], domain: Domain, name: str) -> None:
        """Refuse samples that cannot share a prior with those of `name`, of shape `expected`."""
        if not domain.is_compatible(self.sample_shape, expected):
            raise InputError(
                f"{self.name} has samples of shape {describe_shape(self.sample_shape)}, but those "
                f"of {name} have shape {describe_shape(expected)}. Crop or resample one to match, "
                "or specify axes if they were misread."
            )

    def check_scale_of_model(self, sigma: float, model: Model) -> None:
        """Refuse samples, with noise of level `sigma`, in other units than the training data."""
        subject = f"{self.name} and the model's training data"
        model.schema.signal_statistics.check_same_scale(self.samples, sigma, subject)


def resolve_input_layout(
    array: Any, name: str, axes: str | None, labels: str | None, default: str | None = None
) -> Layout:
    """Return the layout by the user's `axes`, or else by the file's `labels`.

    Without either it is `default`, if that fits the array or one sample of it, or else a guess.
    """
    if axes is None and labels is None and default is not None:
        if len(default) == array.ndim:
            labels = default
        elif len(default) == array.ndim + 1 > 1 and array.dtype.kind != "c":
            axes = default.replace("S", "", 1)
    try:
        return resolve_layout(array.shape, axes, labels)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
