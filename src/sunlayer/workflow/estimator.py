"""The scikit-learn estimator."""

import re
from dataclasses import asdict
from os import PathLike
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from sunlayer.arrays.layout import Layout, resolve_layout
from sunlayer.denoisers.generative import Generator, find_generative
from sunlayer.denoisers.methods import describe_decoder_methods
from sunlayer.errors import InputError
from sunlayer.model.fallback import CheckedModel, check_model
from sunlayer.model.fitted import FittedModel
from sunlayer.model.model import Model
from sunlayer.model.settings import Settings
from sunlayer.options import OptionKeywords, Options, add_options
from sunlayer.progress import ignore_progress
from sunlayer.samples import checks
from sunlayer.workflow.inputs.arrays import fill_masked
from sunlayer.workflow.inputs.collection import Collection
from sunlayer.workflow.inputs.loading import JobInputs, select_domain
from sunlayer.workflow.inputs.masking import CompletedView
from sunlayer.workflow.noise_estimation import estimate_noise
from sunlayer.workflow.pipeline import fit_or_adapt


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Learn a prior from a collection, and denoise samples like it at one noise level.

    To measure the noise of new data and adapt to it, pass the fitted denoiser to
    `sunlayer.denoise` as ``model``.

    Parameters
    ----------
    sigma : float, optional
        Standard deviation of the noise, in the data's units. Measured in `fit` if not given.
    noise : {"auto", "white", "per-channel", "per-feature", "per-sample", "spatial", "correlated",
             "poisson-gaussian", "poisson", "rician", "speckle", "clipped", "heavy-tailed",
             "stripes"}
        The noise model, which `fit` measures on noisy data. With clean examples it is white.
    fit_on : {"noisy", "clean"}
        What `fit` is given. Clean examples need ``sigma``.
    method : {"auto", "rescale", "pca", "linear", "mixture", "network", "skip-autoencoder",
              "bottleneck", "spherical-autoencoder", "gan"}
    effort : {"quick", "standard", "thorough"}
        How much work the fit does: seconds, minutes, or ten times that.
    activation : str, optional
        For the last two methods: the name of any activation. By default "elu".
    axes : str, optional
        One letter for each axis of the data, starting with S, such as "SYXC".
    protect : bool
        Whether to detect outliers, and keep them in the result.
    despike : bool
        Whether to replace isolated spikes. By default they are kept.
    fill_missing : bool
        Whether `transform` replaces NaN by its estimate. By default it stays NaN.
    seed : int
        One seed gives one result on a given machine.
    device : str, optional
        "cpu", "cuda" or "cuda:N". By default a GPU is used if there is one.

    Attributes
    ----------
    sigma_ : float
        The noise level that `transform` removes.
    model_ : Model
        The fitted parts.
    fallback_reason_ : str or None
        Why a safer model replaced the fitted one, if that failed the check in `fit`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 50))
    >>> noisy = clean + rng.normal(size=clean.shape)
    >>> denoised = Denoiser(method="linear").fit_transform(noisy)
    >>> bool(np.mean((denoised - clean) ** 2) < 0.06)
    True
    """

    model_: Model
    fallback_reason_: str | None = None

    @add_options
    def __init__(
        self,
        sigma: float | None = None,
        *,
        fit_on: str = "noisy",
        **options: Unpack[OptionKeywords],
    ) -> None:
        self.__dict__.update(vars(Options(sigma=sigma, **options)), fit_on=fit_on)

    @classmethod
    def _from_fitted(cls, fitted: FittedModel) -> Self:
        denoiser, names = cls(**asdict(fitted.settings)), fitted.model.schema.feature_names
        # scikit-learn ignores the numeric column labels that wavelengths give.
        if any(re.match(r"[^\W\d]", name) for name in names):
            denoiser.feature_names_in_ = np.array(names, object)
        return denoiser._store_model(fitted.model, fitted.training_mse)

    @property
    def sigma_(self) -> float:
        """The noise level that `transform` removes."""
        return self.model_.sigma

    @checks.default_to_float32()
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from samples of shape (n, ...). ``y`` is ignored."""
        settings, array = Settings(**self.get_params()), _convert_input(X)
        validate_data(self, X if array.ndim == 2 else array, skip_check_array=True)
        layout, is_noisy = _resolve_layout(array, settings.axes), settings.fit_on == "noisy"
        checks.check_finite(array, layout, "X", False)
        domain = select_domain(
            CompletedView(array, None), layout, settings.sigma, is_noisy=is_noisy
        )
        names = _get_column_names(X)
        data = Collection.from_layout(array, "X", layout, domain=domain, feature_names=names)
        data = data.complete()
        inputs = JobInputs(data) if is_noisy else JobInputs(None, data)
        noise = estimate_noise(inputs, settings)
        model = fit_or_adapt(inputs, noise, settings, ignore_progress).model
        checked = check_model(model, data.samples, settings) if is_noisy else CheckedModel(model)
        self.fallback_reason_ = checked.fallback_reason
        return self._store_model(checked.model, None)

    @checks.default_to_float32()
    def transform(self, X: ArrayLike) -> NDArray[np.floating[Any]]:
        """Denoise each sample. The result is float64 for float64 input, and float32 otherwise."""
        check_is_fitted(self)
        array, model, schema = _convert_input(X), self.model_, self.model_.schema
        checks.check_feature_order(_get_column_names(X), schema.feature_names, "X")
        if array.ndim == 2 == len(schema.axes) and array.shape[1] == self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)  # compares column names
        layout = _resolve_layout(array, schema.axes if array.ndim == len(schema.axes) else None)
        if not model.accepts(layout.sample_shape):
            raise InputError(
                f"X has {array[0].size} features, but Denoiser is expecting "
                f"{np.prod(schema.shape)} features as input: its samples have shape "
                f"{checks.describe_shape(layout.sample_shape)}, and the model was fitted to shape "
                f"{checks.describe_shape(schema.shape)}."
            )
        checks.check_finite(array, layout, "X", False)
        data = Collection.from_layout(array, "X", layout)
        return data.to_array(
            data.predict(model, fill_missing=self.get_params()["fill_missing"]).samples
        )

    def as_generator(self) -> Generator:
        """Return the decoder as a torch module, from standard normal latents to signals.

        `sunlayer.invert` takes the denoiser itself in its place.
        """
        model = FittedModel.from_estimator(self).model
        if (stage := find_generative(model.stage)) is None:
            raise InputError(
                f"This model ({model.recipe}) has no decoder, so it cannot serve as a generator. "
                f"Fit one with the method {describe_decoder_methods()}."
            )
        if not model.noise.is_white:
            raise InputError(
                f"This model's decoder gives samples whitened for {model.noise.name} noise, so it "
                "cannot serve as a generator. Refit it with noise='white'."
            )
        return Generator(stage, model.scaling, model.schema.layout)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted denoiser to a safetensors file, replacing any file of that name."""
        check_is_fitted(self)
        FittedModel.from_estimator(self).save(path)

    def _store_model(self, model: Model, training_mse: tuple[float, ...] | None) -> Self:
        self.model_, self._training_mse = model, training_mse
        self.n_features_in_ = model.schema.layout.shape[1]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def load(path: str | PathLike[str], *, device: str | None = None) -> Denoiser:
    """Read a denoiser that `Denoiser.save` or ``sunlayer fit`` wrote. No code in it is run."""
    return Denoiser._from_fitted(FittedModel.load(path, device))


def _get_column_names(X: object) -> tuple[str, ...]:
    return tuple(map(str, getattr(X, "columns", ())))


def _convert_input(X: ArrayLike) -> NDArray[Any]:
    try:
        array = check_array(X, allow_nd=True, ensure_all_finite=False, estimator="Denoiser")
    except ValueError as error:
        raise InputError(str(error)) from error
    return checks.check_values(fill_masked(X) if np.ma.is_masked(X) else array, "X")


def _resolve_layout(array: NDArray[Any], axes: str | None) -> Layout:
    layout = resolve_layout(array.shape, axes)
    if layout.roles.rfind("S") != 0:
        raise InputError(
            "axes must start with their only S, since Denoiser takes samples along the first axis; "
            f"got {axes!r}. Use sunlayer.denoise for other layouts."
        )
    return layout
