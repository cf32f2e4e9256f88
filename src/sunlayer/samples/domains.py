"""The domain of a prior: whole samples, or overlapping patches of samples of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.samples.subsampling import sample_crops, subsample_evenly

Shape = tuple[int, ...]

# Derived: a tile's core length and margin, by the number of spatial axes. Both are multiples of
# every stride in a stage, so that tiles and blocks see one grid of patches.
_TILE_LENGTHS = {1: (2**19, 2048), 2: (1024, 64), 3: (144, 16)}


@dataclass(frozen=True)
class WholeSamples:
    """The prior is over whole samples, so an index means the same in each of them."""

    is_aligned = True
    suffix = ""  # of the description of a layout

    def is_compatible(self, shape: Shape, other: Shape) -> bool:
        """Whether one prior serves samples of both shapes (channels, *spatial)."""
        return shape == other

    def subsample(self, samples: NDArray[Any], max_elements: int) -> NDArray[Any]:
        """Return input for a model of this domain, of at most about `max_elements` elements."""
        return subsample_evenly(samples, max_elements)

    def choose_tiling(self, spatial_shape: Sequence[int]) -> tuple[Shape, Shape]:
        """Return the shape and the margins of the tiles in which a sample is denoised."""
        return tuple(spatial_shape), (0,) * len(spatial_shape)


@dataclass(frozen=True)
class Patches:
    """The prior is over patches, and is stationary. The methods are those of `WholeSamples`."""

    is_aligned = False
    suffix = ", in patches"

    def is_compatible(self, shape: Shape, other: Shape) -> bool:
        return (len(shape), shape[0]) == (len(other), other[0])

    def subsample(self, samples: NDArray[Any], max_elements: int) -> NDArray[Any]:
        return samples if samples.size <= max_elements else sample_crops(samples, max_elements)

    def choose_tiling(self, spatial_shape: Sequence[int]) -> tuple[Shape, Shape]:
        core, margin = _TILE_LENGTHS[count_spatial_axes(spatial_shape)]
        pairs = [(n, 0) if n <= core + 2 * margin else (core, margin) for n in spatial_shape]
        return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


Domain = WholeSamples | Patches
WHOLE_SAMPLES, PATCHES = WholeSamples(), Patches()
