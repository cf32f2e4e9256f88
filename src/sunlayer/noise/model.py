"""Noise models as invertible whitening transforms.

Every method removes white noise. A noise model whitens the input and maps the estimate back. It is
normalized so that the sigma of the whitened noise is the root-mean-square sigma of the original.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sunlayer.noise.blocks import Floats, Mask
from sunlayer.noise.level import NoiseLevel
from sunlayer.stored import stored

# Tuned: an allowance for the error of a fitted variance function or map, relative to sigma.
_RELATIVE_SIGMA_ERROR = 0.03


class Transform(Protocol):
    """Removes one deviation from white noise. Arrays have shape (n, channels, *spatial).

    The defaults are those of uncorrelated noise that does not depend on the signal.
    """

    is_correlated: bool = False
    is_signal_dependent: bool = False

    @property
    def name(self) -> str:
        """The key in `KINDS`."""

    def describe(self, sigma: float) -> str:
        """Format the fitted parameters, for whitened noise of standard deviation `sigma`."""

    def whiten(self, noisy: Floats) -> Floats:
        """Apply the forward transform, after which the noise is white."""

    def compute_expected_transform(self, clean: Floats) -> Floats:
        """Return the expectation of ``whiten(clean + noise)``."""

    def inverse_transform(self, estimate: Floats) -> Floats:
        """Invert `compute_expected_transform`."""

    def apply_inverse_jacobian(self, change: Floats, at: Floats | None) -> Floats:
        """Multiply by the Jacobian of `inverse_transform` at the whitened `at`, or at its mean."""

    @property
    def is_position_dependent(self) -> bool:
        """Whether the transform applies only to whole samples of the shape of the fit."""
        return False

    @property
    def relative_sigma_error(self) -> float:
        """The relative standard error that the fitted parameters add to sigma."""
        return _RELATIVE_SIGMA_ERROR

    def scale_probe(self, probe: Floats, at: Floats) -> Floats:
        """Map a white SURE probe to data units, at the whitened values `at`."""
        return self.apply_inverse_jacobian(probe, at)

    def compute_mean_variance(self, noisy: Floats) -> float:
        """Return the mean noise variance of `noisy`, relative to that of the whitened noise."""
        return 1.0

    def compute_variances(self, clean: Floats) -> Floats:
        """Return the noise variance of each element, relative to that of the whitened noise."""
        return np.ones_like(clean)

    def compute_power_spectrum(self) -> Floats:
        """Return the noise's power at each DCT frequency of a window, with mean 1."""
        return np.ones(())

    def mark_stabilized(self, noisy: Floats) -> Mask:
        """Mark the elements at which `whiten` gives noise of constant variance."""
        return np.ones(noisy.shape, bool)

    def refine_level(
        self, level: NoiseLevel, noisy: Floats, whitened: Floats, remainder: "NoiseModel"
    ) -> NoiseLevel:
        """Improve a `level` that was estimated from `whitened` as if its noise were white.

        `whitened` is `noisy` after this transform and then those of `remainder`.
        """
        return level


class LinearTransform(Transform):
    """An affine transform. A subclass defines `whiten` and `apply_inverse_jacobian`."""

    centre: Floats  # the values that `whiten` maps to 0

    def compute_expected_transform(self, clean: Floats) -> Floats:
        return self.whiten(clean)

    def inverse_transform(self, estimate: Floats) -> Floats:
        return self.apply_inverse_jacobian(estimate, None) + self.centre


@stored("noise_model")
@dataclass(frozen=True)
class NoiseModel:
    """A composition of transforms, in the order of whitening.

    White noise has none, and the methods then return their argument, without a copy. Otherwise they
    accept any real dtype and return float64.
    """

    transforms: tuple[Transform, ...] = ()

    @property
    def name(self) -> str:
        """The value of the `noise` option that selects this model."""
        return "+".join(transform.name for transform in self.transforms) or "white"

    @property
    def is_white(self) -> bool:
        """Whether the model is the identity."""
        return not self.transforms

    @property
    def is_position_dependent(self) -> bool:
        """Whether the model applies only to whole samples of the shape that it was fitted to."""
        return any(transform.is_position_dependent for transform in self.transforms)

    @property
    def is_correlated(self) -> bool:
        """Whether the noise of neighboring elements is correlated."""
        return any(transform.is_correlated for transform in self.transforms)

    @property
    def has_photons(self) -> bool:
        """Whether the noise variance depends on the signal."""
        return any(transform.is_signal_dependent for transform in self.transforms)

    def describe(self, sigma: float) -> str:
        """Format the fitted parameters, for whitened noise of standard deviation `sigma`."""
        return "; ".join(transform.describe(sigma) for transform in self.transforms)

    def append_transform(self, transform: Transform | None) -> "NoiseModel":
        """Return the model followed by `transform`, or unchanged if that is None."""
        return self if transform is None else NoiseModel((*self.transforms, transform))

    def whiten(self, noisy: NDArray[Any]) -> NDArray[Any]:
        """Apply the forward transforms, after which the noise is white."""
        for transform in self.transforms:
            noisy = transform.whiten(np.asarray(noisy, float))
        return noisy

    def compute_expected_transform(self, clean: NDArray[Any]) -> NDArray[Any]:
        """Return the expectation of ``whiten(clean + noise)``."""
        for transform in self.transforms:
            clean = transform.compute_expected_transform(np.asarray(clean, float))
        return clean

    def inverse_transform(self, estimate: NDArray[Any]) -> NDArray[Any]:
        """Invert `compute_expected_transform`."""
        for transform in reversed(self.transforms):
            estimate = transform.inverse_transform(np.asarray(estimate, float))
        return estimate

    def apply_inverse_jacobian(
        self, change: Floats, at: Floats | None = None, *, probe: bool = False
    ) -> Floats:
        """Map a small `change` of the whitened values `at`, or a SURE probe, to data units."""
        for index, transform in reversed(list(enumerate(self.transforms))):
            if probe and at is not None:
                change = transform.scale_probe(change, at)
            else:
                change = transform.apply_inverse_jacobian(change, at)
            at = transform.inverse_transform(at) if index and at is not None else None
        return change

    def compute_variances(self, clean: NDArray[Any]) -> Floats:
        """Return the noise variance of each element, relative to that of the whitened noise."""
        variances = np.ones(clean.shape)
        for transform in self.transforms:
            variances *= transform.compute_variances(np.asarray(clean, float))
        return variances

    def mark_stabilized(self, noisy: NDArray[Any]) -> Mask:
        """Mark the elements at which `whiten` gives noise of constant variance."""
        if self.is_white:
            return np.ones(noisy.shape, bool)
        return self.transforms[0].mark_stabilized(noisy)


WHITE = NoiseModel()


def compute_channel_means(samples: Floats) -> Floats:
    """Return the mean of each channel, of shape (channels, 1, ...)."""
    return samples.mean(axis=(0, *range(2, samples.ndim)), keepdims=True)[0]
