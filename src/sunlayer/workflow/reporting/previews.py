"""The samples and curves that a result keeps for its report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sunlayer.forecasting.curves import MIN_FORECAST_SAMPLES, LearningCurve
from sunlayer.model.model import Model, Prediction
from sunlayer.report.data import Curve, ResidualStatistics, SamplePreview, build_views
from sunlayer.samples.subsampling import subsample_evenly

_PREVIEW_COUNT = 6  # Tuned: inliers that fit on the page, and as many outliers.
_RESIDUAL_ELEMENTS = 2**19  # Tuned: enough for a smooth histogram and spectrum.


def build_preview(
    noisy: NDArray[Any], prediction: Prediction, model: Model, *, is_numbered: bool
) -> SamplePreview:
    """Copy a few samples, and summarize the residual of a subsample."""
    denoised, outliers = prediction.samples, np.flatnonzero(prediction.is_outlier)
    inliers = np.flatnonzero(~prediction.is_outlier) if len(outliers) < len(noisy) else outliers
    inliers = np.unique(inliers[np.linspace(0, len(inliers) - 1, _PREVIEW_COUNT).astype(int)])
    residual = None
    if model.removes_noise:
        length = round(_RESIDUAL_ELEMENTS ** (1 / (noisy.ndim - 2)))
        length = max(noisy.shape) if model.noise.is_position_dependent else length
        center = [slice(start := max(0, n - length) // 2, start + length) for n in noisy.shape[2:]]
        pair = (subsample_evenly(x[:, :, *center], _RESIDUAL_ELEMENTS) for x in (noisy, denoised))
        residual = ResidualStatistics.from_array(
            model.preprocessor.compute_residual(*pair) / model.sigma
        )
    return SamplePreview(
        build_views(noisy, denoised, inliers, numbered=is_numbered)[:_PREVIEW_COUNT],
        build_views(noisy, denoised, outliers[:_PREVIEW_COUNT], numbered=is_numbered, unusual=True),
        residual,
    )


def tabulate_curves(curves: Mapping[str, LearningCurve], max_count: int) -> dict[str, Curve]:
    """Evaluate forecasts from a quarter of the pilot's size up to `max_count` samples."""
    pilot = next(iter(curves.values())).pilot_size
    counts = np.geomspace(max(MIN_FORECAST_SAMPLES, pilot / 4), max(max_count, pilot), 60)
    return {name: Curve(counts, *curve.interpolate_mse(counts)) for name, curve in curves.items()}
