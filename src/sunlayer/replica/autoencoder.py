"""The tied two-layer autoencoder with a scalar skip connection."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.activations import Activation
from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError
from sunlayer.mixture import GaussianMixture
from sunlayer.replica.curve import compute_cosines
from sunlayer.replica.noise import Rescaling
from sunlayer.replica.saddle_point.fields import integrate_net_error
from sunlayer.replica.saddle_point.overlaps import Floats


class Score(NamedTuple):
    """A network's statistics on a mixture, named and defined as in `ReplicaCurve`.

    Attributes
    ----------
    gain, mse, net, skip, weight_norm : float
    cosine : ndarray of shape (width, K)
    """

    gain: float
    mse: float
    net: float
    skip: float
    weight_norm: float
    cosine: Floats


@dataclass(frozen=True)
class SkipAutoencoder:
    """The map ``f(y) = skip * y + W' activation(W y)``, with ``W = weights / sqrt(d)``.

    Attributes
    ----------
    skip : float
        The paper's b.
    weights : ndarray of shape (width, d)
        The paper's w, whose entries are of order one.
    activation : Activation
    """

    skip: float
    weights: Floats = field(repr=False)
    activation: Activation

    @property
    def matrix(self) -> Floats:
        """W, whose rows have a norm of order one."""
        return self.weights / np.sqrt(self.weights.shape[1])

    def __call__(self, noisy: ArrayLike) -> Floats:
        """Denoise samples of shape (..., d)."""
        noisy, matrix = convert_to_finite_reals(noisy, "noisy"), self.matrix
        self._check_size(noisy.shape[-1] if noisy.ndim else 0)
        return self.skip * noisy + self.activation(noisy @ matrix.T) @ matrix

    def score(self, mixture: GaussianMixture, delta: float) -> Score:
        """Return the expected test error on a mixture, by quadrature and at finite d."""
        self._check_size(mixture.size)
        rescaling, matrix, net = Rescaling(mixture, delta), self.matrix, 0.0
        gram, (m, q) = matrix @ matrix.T, mixture.project(matrix)
        if matrix.any():
            q = np.concatenate([gram[None], q])
            net = integrate_net_error(mixture.weights, q, m, delta, self.skip, self.activation)
        gain = rescaling.excess(self.skip) + net
        cosine = compute_cosines(gram, m, mixture)
        return Score(gain, rescaling.mse + gain, net, self.skip, float(gram.trace()), cosine)

    def _check_size(self, size: int) -> None:
        if size != (expected := self.weights.shape[1]):
            raise InputError(f"Samples must have dimension {expected}; got {size}.")


@dataclass(frozen=True)
class TrainedAutoencoder(SkipAutoencoder):
    """A `SkipAutoencoder` and the result of its training.

    Attributes
    ----------
    risk : float
        ``sum |clean - f(noisy)|^2 / 2 + regularization * |weights|^2 / 2``, over all samples.
    converged : bool
        Whether L-BFGS stopped before ``max_steps``.
    """

    risk: float
    converged: bool
