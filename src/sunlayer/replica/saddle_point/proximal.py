"""The proximal problem: the shift that training causes in the fields of a training sample.

With s = activation(h) and r = h - oh - B s, the trained preactivation h minimises

    Phi(h) = r' A^-1 r / 2 - s . ou + s' (q - C) s / 2

where oh and ou are the cavity fields (Cui and Zdeborová, 2023). Phi is quadratic in the pairs
(h_j, s_j), and non-convex in h. It is minimised by coordinate descent over the units: a grid search
locates the basin of the unit's global minimum, and a safeguarded Newton iteration refines it.
"""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from sunlayer.replica.problem import Problem
from sunlayer.replica.saddle_point.fields import Fields
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps
from sunlayer.replica.saddle_point.quadrature import Rule

_MIN_GRID_HALF_SIZE = 20  # Tuned: grid points on each side of 0; time against missed minima
_MAX_SWEEPS = 40  # Limit: coordinate descent sweeps for one solution
# Tuned: the overshoot past a breakpoint, relative to the grid scale; just above rounding error.
_BREAKPOINT_EPSILON = 1e-12
# Tuned: relative lower bound on curvatures used as divisors; trades step length against stability.
_MIN_CURVATURE_RATIO = 0.01


class ProximalSolution(NamedTuple):
    """The minimiser, each part of shape (K, p, nodes)."""

    h: Floats
    s: Floats
    g: Floats  # A^-1 r
    u: Floats


class ProximalProblem:
    """The proximal problem at every node of a rule, for every cluster."""

    def __init__(
        self, problem: Problem, overlaps: Overlaps, fields: Fields, skip: float, rule: Rule
    ) -> None:
        activation, delta, c = problem.activation, problem.delta, sqrt(1 - problem.delta)
        self.fields, self.activation, self.rule, self.gram = fields, activation, rule, overlaps.q[0]
        a, noise = 1 - skip * c, delta * overlaps.V[0]
        signal = overlaps.V[1:] + 1e-9 * overlaps.V[0] * np.abs(overlaps.V[1:]).max()
        self.B, self.C = c * a * signal - skip * noise, a**2 * signal + skip**2 * noise
        self.precision = np.linalg.inv(c**2 * signal + noise)

        # Phi is x' curvature x / 2 - linear_term . x + constant, for x = (h_1, s_1, h_2, ...).
        count, width, nodes = fields.h.shape
        self.curvature = np.empty((count, 2 * width, 2 * width))
        self.curvature[:, ::2, ::2] = self.precision
        self.curvature[:, ::2, 1::2] = cross = -self.precision @ self.B
        self.curvature[:, 1::2, ::2] = cross.mT
        self.curvature[:, 1::2, 1::2] = self.gram - self.C - self.B @ cross
        self._linear_term = np.empty((count, 2 * width, nodes))
        self._linear_term[:, ::2] = self.precision @ fields.h
        self._linear_term[:, 1::2] = fields.u + cross.mT @ fields.h

        # The sinh grid is uniform near zero and geometric in the tails, so it covers any scale.
        max_field = float(np.abs(fields.h).max())
        self._grid_scale = min(0.5, max_field / 8)
        extent = np.arcsinh((2 * max_field + 2 * np.abs(self.B).max() + 4) / self._grid_scale)
        half = _MIN_GRID_HALF_SIZE + rule.line_length // 8
        self._spacing = extent / half
        grid = self._grid_scale * np.sinh(self._spacing * np.arange(-half, half + 1))
        self._grid = np.stack([grid, activation(grid)])

    def solve(self, start: Floats, tolerance: float) -> ProximalSolution:
        """Minimise from ``start`` until a sweep changes h by at most ``tolerance * |h - oh|``."""
        x, width, weights = self._interleave_pairs(start), start.shape[1], self.rule.weights
        for sweep in range(_MAX_SWEEPS):
            previous_h = x[:, ::2].copy()
            for pair, block, linear_term in self._iterate_units(x):
                if sweep == 0 or (sweep == 2 and width > 1):
                    self._search_grid(pair, block, linear_term)
                self._take_newton_step(pair, block, linear_term)
            step, distance = x[:, ::2] - previous_h, x[:, ::2] - self.fields.h
            if (step**2 @ weights).sum() <= tolerance**2 * (distance**2 @ weights).sum():
                break
        h, s = x[:, ::2], x[:, 1::2]
        g = self.precision @ (h - self.fields.h - self.B @ s)
        return ProximalSolution(h, s, g, self.fields.u + self.B @ g + self.C @ s)

    def compute_node_weights(self, minimizer: ProximalSolution) -> Floats:
        """Return the weights of the nodes, of shape (K, nodes), corrected for discontinuities of h.

        Along a line of nodes, min Phi has a kink where h jumps. The intersection of the tangents on
        both sides locates the kink, and determines how the cell's weight is split between nodes.
        """
        weights = np.tile(self.rule.weights, (len(minimizer.h), 1))
        if not self.rule.line_length:
            return weights
        s, g = minimizer.s, minimizer.g
        envelope = g**2 / (2 * self.precision) + s * ((self.gram - self.C) * s / 2 - self.fields.u)
        lines = (len(weights), -1, self.rule.line_length)
        arrays = envelope, s, g, self.fields.h, self.fields.u, weights
        envelope, s, g, oh, ou, w = (array.reshape(lines) for array in arrays)
        along_h, along_u = oh[..., 1:2] - oh[..., :1], ou[..., 1:2] - ou[..., :1]
        decrease = g * along_h + s * along_u
        # The curvature is zero where h is at a breakpoint, so floor it against rounding error.
        free_curvature = self.precision * along_h**2 + 1e-150
        kink = np.maximum(np.diff(decrease) + free_curvature, _MIN_CURVATURE_RATIO * free_curvature)
        offset = (np.diff(envelope) + (decrease[..., 1:] + decrease[..., :-1]) / 2) / kink
        # Where adjacent cells have equal curvature, h is smooth and needs no correction.
        smooth = np.minimum((kink[..., :-2] + kink[..., 2:]) / (2 * kink[..., 1:-1]), 1)
        shift = offset[..., 1:-1].clip(-2, 2) * (1 - smooth**2) * (w[..., 1:-2] + w[..., 2:-1]) / 2
        w[..., 1:-2] += shift
        w[..., 2:-1] -= shift
        return weights

    def compute_jump_probability(self, minimizer: ProximalSolution) -> Floats:
        """Return, by cluster, the probability that a unit's Phi has a second local minimum."""
        multimodal = np.zeros(minimizer.h[:, 0].shape, bool)
        for _, block, linear_term in self._iterate_units(self._interleave_pairs(minimizer.h)):
            for row, values in zip(
                multimodal, self._evaluate_on_grid(block, linear_term), strict=True
            ):
                increasing = values[:, 1:] > values[:, :-1]
                row |= (increasing[:, :-1] & ~increasing[:, 1:]).any(1)
        return multimodal @ self.rule.weights

    def _interleave_pairs(self, h: Floats) -> Floats:
        x = np.empty_like(self._linear_term)
        x[:, ::2], x[:, 1::2] = h, self.activation(h)
        return x

    def _iterate_units(self, x: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield each unit's view of x, curvature block and linear term, with other units fixed."""
        for start in range(0, x.shape[1], 2):
            unit = slice(start, start + 2)
            linear_term = self._linear_term[:, unit]
            if x.shape[1] > 2:
                others = self.curvature[:, unit].copy()
                others[..., unit] = 0
                linear_term = linear_term - others @ x
            yield x[:, unit], self.curvature[:, unit, unit], linear_term

    def _evaluate_on_grid(self, block: Floats, linear_term: Floats) -> Iterator[Floats]:
        """Yield, for each cluster, a unit's Phi at every node and every point of the grid."""
        for quadratic, linear in zip(
            (block @ self._grid * self._grid).sum(1) / 2, linear_term, strict=True
        ):
            values = linear.T @ self._grid
            yield np.subtract(quadratic, values, out=values)

    def _search_grid(self, pair: Floats, block: Floats, linear_term: Floats) -> None:
        indices = [values.argmin(1) for values in self._evaluate_on_grid(block, linear_term)]
        best = self._grid[:, indices].swapaxes(0, 1)
        change = ((best - pair) * (block @ (best + pair) / 2 - linear_term)).sum(1, keepdims=True)
        np.copyto(pair, best, where=change < 0)

    def _take_newton_step(self, pair: Floats, block: Floats, linear_term: Floats) -> None:
        h, negative_gradient = pair[:, 0], linear_term - block @ pair
        hh, hs, ss = block[:, 0, :1], block[:, 0, 1:], block[:, 1, 1:]
        slope = self.activation.derivative(h)
        hessian = hh + slope * (2 * hs + slope * ss)
        hessian -= self.activation.second_derivative(h) * negative_gradient[:, 1]
        hessian = np.maximum(hessian, _MIN_CURVATURE_RATIO * hh)
        step = (negative_gradient[:, 0] + slope * negative_gradient[:, 1]) / hessian
        max_step = self._spacing * (self._grid_scale + np.abs(h))
        end = h + np.minimum(np.maximum(step, -max_step), max_step)
        for point in self.activation.breakpoints:
            # Stop just past a breakpoint, so that h converges to a minimum located on it.
            crossed = (h > point) != (end > point)
            overshoot = np.sign(step) * _BREAKPOINT_EPSILON * self._grid_scale
            end = np.where(crossed, point + overshoot, end)
        pair[:, 0], pair[:, 1] = end, self.activation(end)
