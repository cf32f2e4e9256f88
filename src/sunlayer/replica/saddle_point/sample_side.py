"""The conjugate (hat) parameters as functions of the overlaps: averages over a training sample."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from sunlayer.replica.problem import Problem
from sunlayer.replica.saddle_point.fields import (
    compute_fields,
    compute_net_error,
    floor_eigenvalues,
)
from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps, solve_lyapunov
from sunlayer.replica.saddle_point.proximal import ProximalProblem, ProximalSolution
from sunlayer.replica.saddle_point.quadrature import Rule


class SampleAverages(NamedTuple):
    """The conjugate parameters, and other expectations on the same quadrature nodes."""

    conjugates: Overlaps  # V[0] includes the regularisation
    activation_moments: Floats  # (K, p, p): E[s s'] in each cluster
    output_overlap: float  # E[s . h]
    loss: float  # the hidden layer's contribution to half the training MSE
    net: float  # its contribution to the test MSE
    proximal: ProximalProblem
    minimizer: ProximalSolution


def average_over_sample(
    problem: Problem,
    overlaps: Overlaps,
    skip: float,
    rule: Rule,
    tolerance: float,
    previous: SampleAverages | None = None,
) -> SampleAverages:
    """Average over a training sample. ``previous`` averages, on the same rule, give a warm start.

    Responses come from Stein's lemma, which includes the jumps that pointwise derivatives omit.
    """
    delta, probabilities, activation = problem.delta, problem.mixture.weights, problem.activation
    q = floor_eigenvalues(overlaps.q)
    fields = compute_fields(q, overlaps.m, delta, skip, rule)
    proximal = ProximalProblem(problem, overlaps, fields, skip, rule)
    start = fields.h
    if previous is not None and problem.width > 1:
        start = start + (previous.minimizer.h - previous.proximal.fields.h)
    h, s, g, u = minimizer = proximal.solve(start, tolerance)

    weights = proximal.compute_node_weights(minimizer)[:, None]
    noise_gradient = g - skip * s
    signal_gradient = sqrt(1 - delta) * noise_gradient + s
    counts = problem.alpha * probabilities[:, None, None]
    weighted_s, weighted_signal = s * weights, signal_gradient * weights * counts
    weighted_noise = noise_gradient * weights * counts
    moments = weighted_s @ s.mT

    def stack_moments(noise_factor: Floats, signal_factor: Floats, scale: float = 1) -> Floats:
        noise_term = (scale * weighted_noise @ noise_factor.mT).sum(0, keepdims=True)
        return np.concatenate([noise_term, weighted_signal @ signal_factor.mT])

    q_hat = stack_moments(noise_gradient, signal_gradient, delta)
    V_hat = -solve_lyapunov(stack_moments(fields.noise, fields.signal), q)
    V_hat[0] += (counts * moments).sum(0) + problem.regularization * np.eye(problem.width)
    return SampleAverages(
        conjugates=Overlaps(q_hat, V_hat, weighted_signal.sum(2)),
        activation_moments=moments,
        output_overlap=float(probabilities @ (weighted_s * h).sum((1, 2))),
        loss=float(probabilities @ (weighted_s * (q[0] @ s / 2 - u)).sum((1, 2))),
        net=float(probabilities @ compute_net_error(fields, q[0], activation, rule)),
        proximal=proximal,
        minimizer=minimizer,
    )
