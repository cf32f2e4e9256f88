"""Training of the skip autoencoder by empirical risk minimisation."""

import numpy as np
from numpy.typing import ArrayLike

from sunlayer.activations import Activation, get_activation
from sunlayer.arrays.validation import convert_to_finite_reals
from sunlayer.errors import InputError, check_choice, check_integer, check_number
from sunlayer.replica.autoencoder import TrainedAutoencoder
from sunlayer.replica.checks import MAX_FINITE, check_samples
from sunlayer.replica.risk import EmpiricalRisk, build_initial_weights
from sunlayer.replica.saddle_point.overlaps import Floats

_MAX_WIDTH = 4096  # Limit: the width x width Gram matrix then takes 128 MiB
# Tuned: L-BFGS tolerances trade time against accuracy. Screening only has to rank the starts, and
# on a piecewise activation a tighter tolerance would take thousands of steps.
_SCREENING_FTOL, _PIECEWISE_FTOL, _SMOOTH_FTOL = 1e-7, 1e-9, 1e-13
_SUBSPACE_ITERATIONS = 4  # Tuned: the components only initialise training, so few suffice


def train_skip_autoencoder(
    clean: ArrayLike,
    noisy: ArrayLike,
    regularization: float = 0.1,
    *,
    width: int = 1,
    activation: str | Activation = "tanh",
    skip: str = "joint",
    start: ArrayLike | None = None,
    starts: int | None = None,
    max_steps: int = 3000,
    seed: int = 0,
) -> TrainedAutoencoder:
    """Train ``f(y) = b y + W' activation(W y)``, with ``W = w / sqrt(d)``, by full-batch L-BFGS.

    The risk is ``sum |clean - f(noisy)|^2 / 2 + regularization * |w|^2 / 2``. As in its paper,
    nothing is centred or scaled, and errors are summed over samples and coordinates.

    Parameters
    ----------
    clean, noisy : array of shape (n, d)
        Each sample and its one noisy copy. With ``skip="zero"``, give the clean samples twice
        for the reconstruction autoencoder.
    regularization : float
        The paper's lambda.
    width : int
        Number of hidden units, up to 4096. With 0, only the rescaling b is learned.
    activation : str or Activation
    skip : {"joint", "zero"}
        Whether b is trained, or is zero and leaves the bottleneck alone.
    start : array of shape (width, d), optional
        The initial weights w, in place of the default initialisations.
    starts : int, optional
        The number of initialisations; the lowest risk is kept. By default 1 to 8.
    max_steps : int
        The maximum number of steps of one L-BFGS run. The best of several initialisations gets a
        second run with a tighter tolerance.
    seed : int
        Seed of the initialisations.

    Returns
    -------
    TrainedAutoencoder

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.choice([-0.1, 0.1], (300, 1)) + 0.3 * rng.normal(size=(300, 100))
    >>> noisy = 0.8 * clean + 0.6 * rng.normal(size=clean.shape)
    >>> fit = train_skip_autoencoder(clean, noisy)
    >>> fit.weights.shape, fit.risk < train_skip_autoencoder(clean, noisy, width=0).risk
    ((1, 100), True)
    """
    clean, noisy = check_samples(clean, "clean"), check_samples(noisy, "noisy")
    if clean.shape != noisy.shape:
        raise InputError(
            f"clean and noisy must have the same shape; got {clean.shape} and {noisy.shape}."
        )
    regularization = check_number(regularization, "regularization", 0, MAX_FINITE)
    width = check_integer(width, "width", 0, _MAX_WIDTH)
    check_choice("skip", skip, ("joint", "zero"))
    starts = None if starts is None else check_integer(starts, "starts", 1)
    max_steps = check_integer(max_steps, "max_steps", 1)
    seed, activation = check_integer(seed, "seed", 0), get_activation(activation)

    risk = EmpiricalRisk(clean, noisy, regularization, activation, skip == "joint")
    size = clean.shape[1]
    matrix, risk_change, converged = np.zeros((width, size)), 0.0, True
    if width and risk.clean_power:
        variances, components = _estimate_components(clean, max(width + 1, 3), seed)
        candidates = build_initial_weights(variances, components, width, activation, starts, seed)
        initial = (
            candidates[0] if start is None else convert_to_finite_reals(start, "start") / size**0.5
        )
        if initial.shape != matrix.shape:
            raise InputError(f"start must have shape {matrix.shape}; got {initial.shape}.")
        if start is None and len(candidates) > 1:
            runs = (risk.minimize(w, variances[0], _SCREENING_FTOL, max_steps) for w in candidates)
            initial = min(runs, key=lambda run: run.risk).matrix
        ftol = _PIECEWISE_FTOL if activation.breakpoints else _SMOOTH_FTOL
        result = risk.minimize(initial, variances[0], ftol, max_steps)
        converged = result.converged
        if result.risk < 0:
            matrix, risk_change = result.matrix, result.risk
    h = matrix @ noisy.T
    strength = risk.compute_skip(float(np.vdot(activation(h), h)))
    total_risk = max(0.0, risk.rescaling_risk + risk_change)
    return TrainedAutoencoder(strength, matrix * size**0.5, activation, total_risk, converged)


def _estimate_components(samples: Floats, count: int, seed: int) -> tuple[Floats, Floats]:
    """Return approximate leading eigenpairs of the second moments, by subspace iteration."""
    shape = min(count, *samples.shape), samples.shape[1]
    components = np.random.default_rng(seed).standard_normal(shape)
    for _ in range(_SUBSPACE_ITERATIONS):
        _, values, components = np.linalg.svd(components @ samples.T @ samples, full_matrices=False)
    return values / len(samples), components
