"""The replica-symmetric equations as a fixed-point map on a normalised state vector."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from sunlayer.replica.problem import Problem, State
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps
from sunlayer.replica.saddle_point.quadrature import build_rule
from sunlayer.replica.saddle_point.sample_side import SampleAverages, average_over_sample
from sunlayer.replica.saddle_point.spectral_side import Resolvent, solve_shifted_resolvent
from sunlayer.replica.spectrum import SpectrumPartition

# Tuned: the lower bound on |W|^2. It keeps log |W|^2 finite, and is small enough that the equations
# equal those linearised at w = 0.
MIN_SQUARED_NORM = 1e-10
# Tuned: overestimates the curvature in the head's gradient step; trades speed against stability.
_CURVATURE_MARGIN = 1.5


class IterationStep(NamedTuple):
    """A state, the quantities computed from it, and the next state."""

    state: State
    overlaps: Overlaps
    skip: float
    averages: SampleAverages
    resolvent: Resolvent
    next_state: State


@dataclass(frozen=True)
class Equations:
    """The equations of one problem, at one level of quadrature."""

    problem: Problem
    partition: SpectrumPartition
    level: int = 0
    correction: Overlaps | None = None  # the contribution of the covariance between blocks

    def apply(
        self, state: State, tolerance: float, previous: IterationStep | None = None
    ) -> IterationStep:
        """Apply the equations once."""
        problem, overlaps = self.problem, self.compute_overlaps(state)
        norm = overlaps.q[0].trace()
        skip = problem.rescaling.autoencoder_skip(problem.skip, state.output_overlap * norm)
        rule = build_rule(problem.width, self.level)
        warm_start = previous.averages if previous else None
        averages = average_over_sample(problem, overlaps, skip, rule, tolerance, warm_start)

        output_power = problem.mixture.weights @ averages.activation_moments.trace(0, 1, 2)
        kappa = problem.alpha * max(output_power / norm, 1e-6 * self._variance)
        anchor = state.bulk.q[0] - (self.correction.q[0] if self.correction else 0)
        blocks, size = self.partition.bulk, problem.mixture.size
        resolvent = solve_shifted_resolvent(blocks, averages.conjugates, size, anchor, kappa)
        bulk = resolvent.overlaps.add(self.correction) if self.correction else resolvent.overlaps
        if bulk.q[0].trace() < MIN_SQUARED_NORM**1.5:  # the direction is only rounding error
            factor = MIN_SQUARED_NORM / state.bulk.q[0].trace()
            bulk = Overlaps(factor * state.bulk.q, bulk.V, sqrt(factor) * state.bulk.m)
        weights = self._update_head(state.head, overlaps, averages)
        next_state = State(bulk, weights, averages.output_overlap / norm)
        return IterationStep(state, overlaps, skip, averages, resolvent, next_state)

    def compute_overlaps(self, state: State) -> Overlaps:
        """Return the overlaps of all the weights, in the head and outside it."""
        head = self.partition.head
        return state.bulk if head is None else state.bulk.add(head.compute_overlaps(state.head))

    def pack(self, state: State) -> Floats:
        """Return a state as a vector of order-one entries, with norms on a logarithmic scale."""
        (q, V, m), (q_scale, V_scale) = state.bulk, self._scales
        norm, response = max(q[0].trace(), 1e-100), V[0].trace()
        normalized = q / (norm * q_scale), V / (response * V_scale), m / sqrt(norm * self._variance)
        log_norms = log(max(norm, MIN_SQUARED_NORM)), log(response)
        overlap = state.output_overlap / self._noisy_variance
        return np.concatenate([log_norms, overlap, *normalized, state.head], axis=None)

    def unpack(self, x: Floats) -> State:
        """Invert `pack`."""
        (q_scale, V_scale), width = self._scales, self.problem.width
        norm, response = max(exp(x[0]), MIN_SQUARED_NORM), exp(x[1])
        end = 3 + 2 * len(q_scale) * width**2
        q, V = x[3:end].reshape(2, -1, width, width)
        m, head = np.split(x[end:], [(len(q) - 1) * width])
        m, head = m.reshape(-1, width) * sqrt(norm * self._variance), head.reshape(width, -1)
        bulk = Overlaps(q * (norm * q_scale), V * (response * V_scale), m)
        return State(bulk, head, x[2] * self._noisy_variance)

    @property
    def _noisy_variance(self) -> float:
        return (1 - self.problem.delta) * self._variance + self.problem.delta

    @cached_property
    def _variance(self) -> float:
        return self.partition.spectrum.max_variance

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        count, spread = len(self.problem.mixture.weights), self.problem.mixture.spread
        q, V = np.ones((2, count + 1, 1, 1))
        q[1:], V[1:] = self._variance, spread or 1.0
        return q, V

    def _update_head(self, weights: Floats, overlaps: Overlaps, averages: SampleAverages) -> Floats:
        """Return the head's weights after one preconditioned gradient step."""
        problem, head, conjugates = self.problem, self.partition.head, averages.conjugates
        if head is None:
            return weights
        covariances, means = head.covariances[:, 0], head.means[:, 0]
        probabilities = problem.mixture.weights
        gradient = (conjugates.V @ weights @ covariances).sum(0) - conjugates.m.T @ means

        slopes = problem.activation.derivative(averages.minimizer.h)
        encoder = slopes * averages.proximal.rule.weights @ slopes.mT * overlaps.q[0]
        moments = covariances[1:].diagonal(0, 1, 2) + means**2
        noisy = probabilities[:, None] * ((1 - problem.delta) * moments + problem.delta)
        curvature = np.tensordot(probabilities, averages.activation_moments, 1)
        curvature = curvature + np.tensordot(noisy.T, encoder, 1)
        curvature = _CURVATURE_MARGIN * problem.alpha * curvature
        curvature += problem.regularization * np.eye(len(weights))
        return weights - np.linalg.solve(curvature, gradient.T[..., None])[..., 0].T
