"""Iterate the replica equations until the residual is small or the gain is stationary."""

from collections import deque
from typing import NamedTuple

import numpy as np

from sunlayer.replica.problem import State
from sunlayer.replica.saddle_point.equations import Equations, IterationStep
from sunlayer.replica.saddle_point.overlaps import Floats

_MAX_STEPS = 200  # Limit: iterations from one initial state
# Tuned: the stopping and step-size rules trade time against the risk of stopping early.
_WINDOW = 10  # iterations over which the gain must be stationary
_STALL_WINDOW = 3 * _WINDOW  # iterations without a new minimum of the residual
_MAX_RESIDUAL = 0.05  # above this, a state is not a solution even if the gain is stationary
_TOLERANCE_MARGIN = 0.1  # the stopping threshold over the requested tolerance
_PROXIMAL_RTOL = 0.02  # the tolerance of the proximal problem over the current residual
_BACKTRACK_FACTOR = 3  # divides an update that leads to an invalid state
_MIN_UPDATE, _MAX_UPDATE = 1e-4, 1.0  # in the maximum norm of the packed state
# Tuned: the parameters of both accelerators trade convergence speed against stability.
_HISTORY_LENGTH = 6
_MIXING = 0.6
_MAX_LINEAR_RESIDUAL = 0.1  # above this, the map is too nonlinear to extrapolate
_MAX_RESIDUAL_GROWTH = 3  # in one step, before the history is cleared
_MOMENTUM, _HEAD_STEP_SIZE, _BULK_STEP_SIZE = 0.65, 0.4, 0.5


class Anderson:
    """Anderson acceleration (Anderson, 1965).

    With the recent differences dX of iterates and dF of residuals, and ``c = argmin |f - dF c|``,
    the update for the residual f is ``mixing * f - (dX + mixing * dF) c``.
    """

    def __init__(self, mixing: float = _MIXING) -> None:
        self._mixing = mixing
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY_LENGTH)
        self._last: tuple[Floats, Floats] | None = None

    def reset(self, *, clear_history: bool = True) -> None:
        """Discard the last iterate, and with ``clear_history`` the stored differences."""
        self._last = None
        if clear_history:
            self._history.clear()

    def compute_update(self, x: Floats, residual: Floats) -> Floats:
        """Return the increment of x."""
        if self._last is not None:
            norm = np.abs(residual).max()
            if norm > min(_MAX_LINEAR_RESIDUAL, _MAX_RESIDUAL_GROWTH * np.abs(self._last[1]).max()):
                self._history.clear()
            else:
                self._history.append((x - self._last[0], residual - self._last[1]))
        self._last = x, residual
        if not self._history:
            return self._mixing * residual
        dX, dF = np.array(self._history).swapaxes(0, 1)
        coefficients = np.linalg.lstsq(dF.T, residual, rcond=1e-7)[0]
        return self._mixing * residual - coefficients @ (dX + self._mixing * dF)


class Momentum:
    """Heavy-ball momentum on the last ``count`` entries, which does not converge to saddles."""

    def __init__(self, count: int) -> None:
        self._velocity = np.zeros(count)

    def reset(self, *, clear_history: bool = True) -> None:
        """Set the velocity to zero."""
        self._velocity[:] = 0

    def compute_update(self, x: Floats, residual: Floats) -> Floats:
        """Return the increment of x."""
        count = len(self._velocity)
        self._velocity = _MOMENTUM * self._velocity + _HEAD_STEP_SIZE * residual[-count:]
        return np.concatenate([_BULK_STEP_SIZE * residual[:-count], self._velocity])


class Solution(NamedTuple):
    """The final state of a fixed-point iteration."""

    equations: Equations
    step: IterationStep
    error: float  # the iteration error of the gain; infinite if far from a fixed point
    accelerator: Anderson | Momentum

    @property
    def objective(self) -> float:
        """The risk per sample, minus that of the optimal rescaling."""
        problem, step = self.equations.problem, self.step
        penalty = problem.regularization * step.overlaps.q[0].trace() / problem.alpha
        return step.averages.loss + (penalty + problem.rescaling.excess(step.skip)) / 2

    @property
    def jump_probability(self) -> float:
        """The probability that a training sample's proximal problem has several local minima."""
        averages, weights = self.step.averages, self.equations.problem.mixture.weights
        return float(weights @ averages.proximal.compute_jump_probability(averages.minimizer))

    @property
    def scale(self) -> float:
        """The scale of the gain for relative tolerances."""
        return _compute_gain_scale(self.equations, self.step)


def find_fixed_point(
    equations: Equations,
    state: State,
    tolerance: float,
    accelerator: Anderson | Momentum | None = None,
) -> Solution | None:
    """Return a fixed point, to a relative ``tolerance`` in the gain, or None if all steps fail.

    An ``accelerator`` that has solved nearly the same equations saves steps.
    """
    accelerator = accelerator or (Momentum(state.head.size) if state.head.size else Anderson())
    accelerator.reset(clear_history=False)
    x, update = equations.pack(state), None
    step, norm = None, 1.0
    gains: list[float] = []
    norms: list[float] = []
    for _ in range(_MAX_STEPS):
        target = x if update is None else x + update
        inner_tolerance = _PROXIMAL_RTOL * min(norm, 0.1 if step else tolerance**0.5)
        result = _try_step(equations, target, inner_tolerance, step)
        if result is None:
            if update is None or np.abs(update).max() < _MIN_UPDATE:
                break
            accelerator.reset()
            update = update / _BACKTRACK_FACTOR
            continue
        step, x, residual = result
        norm, scale = float(np.abs(residual).max()), _compute_gain_scale(equations, step)
        if norm < _TOLERANCE_MARGIN * tolerance:
            return Solution(equations, step, 2 * norm * scale, accelerator)
        gains.append(step.averages.net + equations.problem.rescaling.excess(step.skip))
        threshold = _TOLERANCE_MARGIN * tolerance * scale
        stalled = len(gains) > _WINDOW and np.ptp(gains[-_WINDOW:]) < threshold
        norms.append(norm)
        if isinstance(accelerator, Anderson):
            # The gain is also stationary while small weights decay or grow.
            stalled = stalled and abs(residual[0]) < tolerance
            stalled = stalled or np.argmin(norms) < len(norms) - _STALL_WINDOW
        if stalled and norm < _MAX_RESIDUAL:
            break
        update = accelerator.compute_update(x, residual)
        update *= _MAX_UPDATE / max(np.abs(update).max(), _MAX_UPDATE)
    if step is None:
        return None
    is_solution = norm < _MAX_RESIDUAL and len(gains) > _WINDOW
    error = float(np.ptp(gains[-_WINDOW:])) if is_solution else np.inf
    return Solution(equations, step, error, accelerator)


def _try_step(
    equations: Equations, x: Floats, tolerance: float, previous: IterationStep | None
) -> tuple[IterationStep, Floats, Floats] | None:
    """Return the step from x, x clipped to its bounds, and the residual; None if x is invalid."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise", under="ignore"):
            state = equations.unpack(x)
            np.linalg.cholesky(state.bulk.V[0])
            step = equations.apply(state, tolerance, previous)
            x = equations.pack(state)
            return step, x, equations.pack(step.next_state) - x
    except (ArithmeticError, ValueError):  # LinAlgError is a ValueError
        return None


def _compute_gain_scale(equations: Equations, step: IterationStep) -> float:
    return max(abs(step.averages.net), min(1.0, equations.partition.spectrum.max_variance))
