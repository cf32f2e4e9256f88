"""The empirical risk of the skip autoencoder, its minimisation by L-BFGS, and initial weights."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from sunlayer.activations import Activation
from sunlayer.replica.saddle_point.overlaps import Floats

_GTOL = 1e-8  # Tuned: for the normalised risk; small, so that ftol usually decides
# Tuned: the numbers of starts trade time against the risk of missing the global minimum.
_MIN_VARIANCE_RATIO = 0.6  # to the top variance, for a component to be tried by a single unit
_START_COUNTS = {2: 4, 3: 4, 4: 2, 5: 2, 6: 2, 7: 2}  # by width; 1 for wider layers


class MinimizationResult(NamedTuple):
    """The result of one L-BFGS run."""

    risk: float  # minus that at W = 0
    matrix: Floats
    converged: bool


class EmpiricalRisk:
    """The risk as a function of W alone, with the optimal b. No n x d array is formed."""

    def __init__(
        self, clean: Floats, noisy: Floats, penalty: float, activation: Activation, joint: bool
    ) -> None:
        self.clean, self.noisy, self.activation = clean, noisy, activation
        self.penalty = penalty * clean.shape[1]
        self.clean_power = float(np.vdot(clean, clean))
        self.product, noisy_power = float(np.vdot(clean, noisy)), float(np.vdot(noisy, noisy))
        self.reciprocal = 1 / noisy_power if joint and noisy_power else 0.0
        self.rescaling_risk = (self.clean_power - self.compute_skip(0) * self.product) / 2

    def compute_skip(self, output_overlap: float) -> float:
        """Return the optimal b, given the sum of ``activation(h) . h``."""
        return (self.product - output_overlap) * self.reciprocal

    def __call__(self, flat: Floats, scale: float) -> tuple[float, Floats]:
        """Return the risk minus that at W = 0, and its gradient, both divided by ``scale``."""
        matrix = flat.reshape(-1, self.clean.shape[1])
        h, projected = matrix @ self.noisy.T, matrix @ self.clean.T
        s, gram = self.activation(h), matrix @ matrix.T
        output_overlap, decoded = float(np.vdot(s, h)), gram @ s
        skip = self.compute_skip(output_overlap)
        value = np.vdot(s, decoded / 2 - projected) + self.penalty * gram.trace() / 2
        value += output_overlap * (self.compute_skip(0) + skip) / 2
        error = (decoded - projected + skip * h) * self.activation.derivative(h) + skip * s
        gradient = error @ self.noisy - s @ self.clean + s @ s.T @ matrix + self.penalty * matrix
        return value / scale, gradient.ravel() / scale

    def minimize(
        self, start: Floats, variance: float, ftol: float, max_steps: int
    ) -> MinimizationResult:
        """Run L-BFGS to a relative decrease of ``ftol``. ``variance`` is the top eigenvalue."""
        scale, blas = len(self.clean) * variance + self.penalty, _get_blas_controller()
        threads = min((library["num_threads"] for library in blas.info()), default=1)

        def evaluate(flat: Floats) -> tuple[float, Floats]:
            with blas.limit(limits=threads):
                return self(flat, scale)

        options = {"maxiter": max_steps, "maxfun": np.inf, "ftol": ftol, "gtol": _GTOL}
        # SciPy and NumPy have separate busy-waiting BLAS thread pools, which contend if both run.
        with blas.limit(limits=1):
            result = minimize(evaluate, start.ravel(), method="L-BFGS-B", jac=True, options=options)
        matrix = result.x.reshape(start.shape)
        return MinimizationResult(float(result.fun * scale), matrix, result.nit < max_steps)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def build_initial_weights(
    variances: Floats,
    components: Floats,
    width: int,
    activation: Activation,
    count: int | None,
    seed: int,
) -> list[Floats]:
    """Return weights of shape (width, d) in the span of the leading principal components.

    Parameters
    ----------
    variances : ndarray of shape (r,)
        The leading eigenvalues of E[x x'], largest first.
    components : ndarray of shape (r, d)
        Their eigenvectors.
    count : int, optional
        The number of starts. By default: for one unit, the top component, and up to three more
        if the next variances are close; for wider layers, `_START_COUNTS` random rotations.
        For an activation that is not odd, each start is also returned with the opposite sign.
    """
    rng, signs = np.random.default_rng(seed), (1,) if activation.odd else (1, -1)
    candidate_count = int((variances[:3] >= _MIN_VARIANCE_RATIO * variances[0]).sum())
    if count is None:
        count = _START_COUNTS.get(width, 1)
        if width == 1 and candidate_count > 1:
            count = candidate_count + 1  # each candidate, and one random rotation
        count *= len(signs)
    starts: list[Floats] = []
    while len(starts) < count:
        index = len(starts) // len(signs)
        if width == 1 and index < candidate_count:
            weights = components[index : index + 1]
        else:
            span = components[: max(width, 2)]
            size = max(width, len(span))
            weights = np.linalg.qr(rng.standard_normal((size, size))).Q[:width, : len(span)] @ span
        starts += [sign * weights for sign in signs]
    return starts[:count]
