"""Outlier detection in samples of any size, by a test of each cell of a partition."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import pad

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.model.outliers import ResidualOutlierDetector
from sunlayer.samples.tiling import view_patches

# Tuned: a cell has 256 elements in a signal or an image. The rate per cell of pure noise then gives
# about 0.04 false positives per megapixel.
_CELL_LENGTHS, _FALSE_POSITIVE_RATE = {1: 256, 2: 16, 3: 16}, 1e-5


def calibrate_cells(residuals: Tensor, sigma: float) -> ResidualOutlierDetector:
    """Run `ResidualOutlierDetector.calibrate` on the complete cells of the crops' `residuals`."""
    cells = _view_cells(residuals, _get_cell_shape(residuals.shape[2:]))
    cells = cells.flatten(0, residuals.ndim - 2).clone()
    return ResidualOutlierDetector.calibrate(cells, sigma, _FALSE_POSITIVE_RATE)


def protect_cells(
    detector: ResidualOutlierDetector, crop_shape: Sequence[int], noisy: Tensor, estimate: Tensor
) -> Tensor:
    """Run `detector.protect` on each cell, for a detector calibrated on crops of `crop_shape`."""
    cell_shape, shape = _get_cell_shape(crop_shape), noisy.shape[2:]
    padding = [-length % side for length, side in zip(shape, cell_shape, strict=True)]
    residual = pad(noisy - estimate, [n for after in reversed(padding) for n in (0, after)])
    view = _view_cells(residual, cell_shape)
    cells = view.flatten(0, len(shape)).clone()
    restored = cells.new_zeros(cells.shape)
    is_outlier = detector.restore_outliers(cells, restored)
    if is_outlier.any():
        view.copy_(restored.view(view.shape))
        estimate += residual[:, :, *map(slice, shape)]
    return is_outlier.view(len(noisy), -1).any(1)


def _get_cell_shape(crop_shape: Sequence[int]) -> list[int]:
    return [min(_CELL_LENGTHS[count_spatial_axes(crop_shape)], length) for length in crop_shape]


def _view_cells(samples: Tensor, cell_shape: Sequence[int]) -> Tensor:
    """Return a view of shape (n, *grid, channels, *cell_shape)."""
    return view_patches(samples, cell_shape, overlap=False).movedim(1, 1 + len(cell_shape))
