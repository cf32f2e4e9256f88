"""Multi-reference alignment: one signal from many noisy copies, each at an unknown cyclic shift."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, log, pi, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_integer, check_number
from sunlayer.inversion.arguments import MAX_SIGMA, resolve_generator
from sunlayer.inversion.search import invert
from sunlayer.sphere.checks import Array

_BLOCK_ELEMENTS = 2**20  # Limit: bounds the working memory of the E-step.
_MAX_SHIFTS, _MAX_SHIFT_ELEMENTS = 1024, 2**24  # Limit: on the shifts screened as initial points.
# Tuned: the quality of the initialization against its cost.
_UNCONSTRAINED_EM_STEPS, _SCREENING_ITERATIONS = 50, 10
# Tuned: a smaller increase of the log-likelihood is far below its sampling error.
_LOG_LIKELIHOOD_TOLERANCE = 1e-2


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """The highest-likelihood signal found. It is identifiable only up to a shift.

    Attributes
    ----------
    latent : (latent_dim,)
    signal : the shape of one observation
    shifts : (observations, axes) of int
        The MAP shift of each observation, which approximates ``np.roll(signal, shift, axes)``.
    log_likelihood : float
    without_prior : the shape of one observation
        The EM estimate without the generator.
    converged : bool
    """

    latent: NDArray[Any]
    signal: NDArray[Any] = field(repr=False)
    shifts: NDArray[np.intp] = field(repr=False)
    log_likelihood: float
    without_prior: Array = field(repr=False)
    converged: bool


def align(
    generator: Any,
    observations: ArrayLike,
    sigma: float,
    *,
    axes: int | Sequence[int] | None = None,
    latent_dim: int | None = None,
    domain: str | None = None,
    starts: int = 8,
    max_iterations: int = 100,
    seed: int = 0,
) -> Alignment:
    """Estimate G(x) from ``y_j = roll(G(x), shift_j) + sigma * noise``, by EM.

    The E-step computes the posterior of each observation's shift, and the posterior-weighted mean
    of the unshifted observations. The M-step projects that mean onto the generator's range. The
    range is not shift-invariant, so EM first runs without the generator, and then starts from the
    shifts of that estimate that have the lowest projection error.

    Parameters
    ----------
    generator, latent_dim, domain
        As for `invert`.
    observations : array of shape (n, *signal's shape)
    sigma : float
        The standard deviation of the noise.
    axes : int or sequence of int, optional
        The axes of a signal that are shifted. By default all but a fitted model's channels.
    starts : int
    max_iterations : int
    seed : int

    Returns
    -------
    Alignment

    Examples
    --------
    >>> from sunlayer import DenseLayer
    >>> layer = DenseLayer.random(32, n=4, activation="elu", gain=5**0.5)
    >>> truth, rng = layer(np.eye(5)[0]), np.random.default_rng(0)
    >>> copies = np.stack([np.roll(truth, shift) for shift in rng.integers(32, size=500)])
    >>> result = align(layer, copies + rng.normal(size=copies.shape), sigma=1)
    >>> bool(result.latent[0] > 0.99)
    True
    """
    generator = resolve_generator(generator)
    data = convert_to_finite_reals(observations, "observations")
    if data.ndim < 2 or not data.size:
        raise InputError(f"observations has shape {data.shape}; expected one row per signal.")
    sigma = check_number(sigma, "sigma", 1 / MAX_SIGMA, MAX_SIGMA)
    starts = check_integer(starts, "starts", 1)
    max_iterations = check_integer(max_iterations, "max_iterations", 1)
    if axes is None:
        axes = getattr(generator, "spatial_axes", range(data.ndim - 1))
    try:
        likelihood = _ShiftLikelihood(data, sigma, normalize_axis_tuple(axes, data.ndim - 1))
    except (TypeError, ValueError) as error:
        raise InputError(f"axes={axes!r} is invalid for signal shape {data.shape[1:]}.") from error
    sigma /= len(data) ** 0.5  # the noise in the mean of the observations
    project = partial(
        invert, generator, sigma=sigma, latent_dim=latent_dim, domain=domain, restarts=0, seed=seed
    )
    project(data[:1], max_iterations=0)  # validates the generator and the shapes before any work

    unconstrained = data[np.random.default_rng(seed).integers(len(data))]
    for _ in range(_UNCONSTRAINED_EM_STEPS):
        unconstrained = likelihood.run_e_step(unconstrained)[0]
    fit = project(likelihood.enumerate_shifts(unconstrained), max_iterations=_SCREENING_ITERATIONS)
    selected = fit.objective.argsort()[:starts]
    latents, signals = fit.latent[selected], fit.signal[selected].reshape(-1, *data.shape[1:])

    scores, active = np.full(len(selected), -np.inf), np.arange(len(selected))
    for iteration in range(max_iterations + 1):
        statistics = map(likelihood.run_e_step, signals[active])
        means, new_scores, _ = map(np.array, zip(*statistics, strict=True))
        improved = new_scores > scores[active] + _LOG_LIKELIHOOD_TOLERANCE
        scores[active], active = new_scores, active[improved]
        if not len(active) or iteration == max_iterations:
            break
        fit = project(means[improved], start=latents[active], antipode=False)
        latents[active], signals[active] = fit.latent, fit.signal.reshape(-1, *data.shape[1:])
    best = int(scores.argmax())
    flat_shifts = likelihood.run_e_step(signals[best])[2]
    return Alignment(
        latent=latents[best],
        signal=signals[best],
        shifts=np.stack(np.unravel_index(flat_shifts, likelihood.grid_shape), axis=1),
        log_likelihood=float(scores[best]),
        without_prior=unconstrained,
        converged=best not in active,
    )


class _ShiftLikelihood:
    """The likelihood of a signal, marginalized over uniform cyclic shifts by FFT correlation."""

    def __init__(self, data: Array, sigma: float, axes: tuple[int, ...]) -> None:
        self.grid_shape = tuple(data.shape[1 + axis] for axis in axes)
        self._sigma, self._mean, self._size = sigma, data.mean(), data.size
        self._axes = tuple(axis + 1 - data.ndim for axis in axes)  # negative indices
        self._other_axes = tuple(i for i in range(1 - data.ndim, 0) if i not in self._axes)
        self._energy = data.var() * data.size / sigma**2
        blocks = np.array_split(data, min(len(data), ceil(data.size / _BLOCK_ELEMENTS)))
        self._spectra = [self._compute_spectrum(block) for block in blocks]

    def run_e_step(self, signal: Array) -> tuple[Array, float, NDArray[np.intp]]:
        """Return the posterior-weighted mean, the log-likelihood and the flat MAP shifts."""
        template, count = self._compute_spectrum(signal).conj(), self._size // signal.size
        total, log_likelihood, map_shifts, axes = np.zeros_like(template), 0.0, [], self._axes
        for block in self._spectra:
            cross_spectrum = (block * template).sum(self._other_axes, keepdims=True)
            logits = fft.irfftn(cross_spectrum, self.grid_shape, axes)
            ordered = np.moveaxis(logits, axes, range(-len(axes), 0))
            map_shifts.append(ordered.reshape(len(block), -1).argmax(axis=1))
            maxima = logits.max(axes, keepdims=True)
            weights = np.exp(logits - maxima)
            sums = weights.sum(axes, keepdims=True)
            log_likelihood += (maxima + np.log(sums / prod(self.grid_shape))).sum()
            total += (block * fft.rfftn(weights / sums, axes=axes).conj()).sum(axis=0)
        energy = self._energy + count * np.square((signal - self._mean) / self._sigma).sum()
        log_likelihood -= energy / 2 + self._size * (log(2 * pi) / 2 + log(self._sigma))
        mean = fft.irfftn(total, self.grid_shape, axes) * (self._sigma / count) + self._mean
        return mean, float(log_likelihood), np.concatenate(map_shifts)

    def enumerate_shifts(self, signal: Array) -> Array:
        """Return every cyclic shift of `signal`, or a strided subset if there are too many."""
        max_count, stride = min(_MAX_SHIFTS, max(1, _MAX_SHIFT_ELEMENTS // signal.size)), 1
        while prod(counts := [ceil(length / stride) for length in self.grid_shape]) > max_count:
            stride += 1
        shifts = stride * np.indices(counts).reshape(len(counts), -1).T
        return np.stack([np.roll(signal, shift, self._axes) for shift in shifts])

    def _compute_spectrum(self, signals: Array) -> NDArray[np.complex128]:
        return fft.rfftn((signals - self._mean) / self._sigma, axes=self._axes)
