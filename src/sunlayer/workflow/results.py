"""What `fit`, `denoise` and `forecast` return."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from sunlayer.assessment.oracle_gap import RoomLeft
from sunlayer.forecasting.curves import Need
from sunlayer.forecasting.universality import Universality
from sunlayer.model.fitted import FittedModel
from sunlayer.plain import to_json_compatible
from sunlayer.report.data import ReportData

if TYPE_CHECKING:
    from sunlayer.workflow.estimator import Denoiser


@dataclass(frozen=True, kw_only=True)
class BaseResult:
    """A result that can be given as JSON or as a web page, and displays in a notebook."""

    axes: str
    reading: str
    sigma: float
    notes: tuple[str, ...]
    report_data: ReportData = field(default=ReportData(), repr=False)

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def with_report_data(self, **changes: Any) -> Self:
        return replace(self, report_data=replace(self.report_data, **changes))

    def to_dict(self) -> dict[str, Any]:
        """Return every field but the data and the model, in types that JSON can hold."""
        return to_json_compatible(self)

    def to_html(self) -> str:
        """Return a page of its own. It holds pictures of a few samples."""
        from sunlayer.report.page import render_report  # loads matplotlib

        return render_report(self.to_dict(), self.report_data)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 42rem; border: 0; resize: vertical"
        page = escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


@dataclass(frozen=True)
class Candidate:
    """A method's error, its 90% interval, and how they are known."""

    method: str
    mse: float
    mse_interval: tuple[float, float]
    basis: str


@dataclass(frozen=True, kw_only=True)
class FitResult(BaseResult):
    """A fitted model, and the error to expect of it.

    Attributes
    ----------
    model : Denoiser
        Fitted, and set to the noise level ``sigma``.
    axes, reading : str
        How the data was divided into samples: a letter for each axis, and in words.
    sigma : float
        Standard deviation of the noise, in the data's units: its root mean square, if it varies.
    sigma_error : float or None
        Standard error of a measured sigma; None if it was given.
    noise_model, noise_detail : str
        The name of the noise model, and its fitted figures in words.
    method, recipe : str
        The method's name, and the parts that it came to use.
    estimated_mse : float or None
        Estimated mean squared error per value, in the data's units. None only for a fit to too
        few clean examples to hold any out.
    estimated_mse_interval : (float, float) or None
        Its 90% interval, which includes the uncertainty of a measured sigma.
    room_left : RoomLeft or None
        The oracle gap, for a fitted mixture. None for under 20 samples, patches, noise that
        is not white, or an adapted model.
    target_mse, target_met : float, bool, or None
        The target error, if one was set, and whether the estimated error is within it.
    passed_over : tuple of Candidate
        The rejected methods: simpler ones that missed the target.
    fallback_reason : str or None
        Why a safer estimate replaced the fitted one, if that failed the check of the result.
    notes : tuple of str
        Anything that the user should know.
    """

    fitted: FittedModel = field(repr=False)
    sigma_error: float | None
    noise_model: str
    noise_detail: str
    method: str
    recipe: str
    estimated_mse: float | None
    estimated_mse_interval: tuple[float, float] | None
    room_left: RoomLeft | None
    target_mse: float | None = None
    target_met: bool | None = None
    passed_over: tuple[Candidate, ...] = ()
    fallback_reason: str | None = None

    @cached_property
    def model(self) -> "Denoiser":
        from sunlayer.workflow.estimator import Denoiser  # loads scikit-learn

        return Denoiser._from_fitted(self.fitted)


@dataclass(frozen=True, kw_only=True)
class DenoiseResult(FitResult):
    """Denoised data, with the fields of `FitResult` and these.

    Attributes
    ----------
    data : ndarray, or a Dask or xarray array if the input was one
        Of the input's shape: float64 for float64 input and for integers that float32 would round
        noticeably, complex for complex, else float32.
    sigma_map : ndarray, or a Dask array if ``data`` is computed lazily
        The standard deviation of each element's noise: 0 in constant regions, and NaN where the
        data is missing. For uniform noise it is a read-only view of one number.
    outlier_mask : ndarray of bool, or a Dask array likewise
        True at spikes, whether kept or replaced, and at other outliers that were kept.
    flagged : list of int
        The indices of the samples that hold outliers. The outliers were kept.
    residual_is_white : bool
        Whether what was removed looks like white noise, once the noise model has whitened it.
    """

    data: NDArray[Any] = field(repr=False)
    sigma_map: Any = field(repr=False)
    outlier_mask: Any = field(repr=False)
    estimated_mse: float
    estimated_mse_interval: tuple[float, float]
    flagged: list[int]
    residual_is_white: bool


@dataclass(frozen=True)
class Depth:
    """The fraction of the best shallow method's error that a network is forecast to remove."""

    samples: int
    saving: float
    pays: bool  # whether that is at least 5%


@dataclass(frozen=True, kw_only=True)
class ForecastResult(BaseResult):
    """The error to expect of each method on new samples, per value and in the data's units.

    Attributes
    ----------
    axes, reading, sigma
        As in `FitResult`.
    pilot : int
        How many of the clean samples were used.
    samples : ndarray of shape (k,)
        The numbers of clean examples.
    mse, mse_interval : dict of ndarray of shape (k,) and (k, 2)
        By method: the forecast at each number, and its 90% interval.
    basis : dict of str
        By method: "closed form", "random-matrix theory", "replica theory" or "pilot fits".
    oracle_mse : float
        The lowest error on the Gaussian mixture that fits the pilot. It bounds no other data.
    target_mse : float or None
        The error that was asked for, directly or as a relative excess over the oracle's.
    samples_needed : dict of Need, or None
        By method, for that error.
    universality : Universality or None
        Whether the autoencoder's theory holds for this data. None if "skip-autoencoder" was not
        asked for, or the samples are too small for the theory.
    depth : Depth or None
        The forecast gain of a network over the best shallow method.
        None if neither "network" nor "auto" was asked for.
    notes : tuple of str
    """

    pilot: int
    samples: NDArray[Any]
    mse: dict[str, NDArray[Any]]
    mse_interval: dict[str, NDArray[Any]]
    basis: dict[str, str]
    oracle_mse: float
    target_mse: float | None
    samples_needed: dict[str, Need] | None
    universality: Universality | None
    depth: Depth | None
