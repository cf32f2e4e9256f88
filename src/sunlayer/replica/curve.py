"""The result types of the replica solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sunlayer.mixture import GaussianMixture
from sunlayer.replica.saddle_point.overlaps import Floats


@dataclass(frozen=True)
class Status:
    """Convergence diagnostics of a `ReplicaCurve`. Fields have the shape of its ``gain``.

    Attributes
    ----------
    converged : bool
        Whether the accuracy is within the tolerance.
    accuracy : float
        An estimate of the numerical error of the gain: its change between the two finest rules,
        plus the iteration error. Infinite if no solution was found; the results are then NaN.
    stable : bool
        Whether the replica-symmetric solution is locally stable: ``replicon`` is below 1 and
        there are no ``jumps``. Otherwise it is an approximation, usually a close one.
    replicon : float
        The replicon eigenvalue: the growth factor of a small difference between two replicas.
    jumps : bool
        Whether a training sample's preactivation can jump between two values.
    branch : {"informed", "uninformed", "trivial", "none"}
        The weights overlap with the means; are orthogonal to them; are zero; or were not found.
    approximate : bool
        Whether the equations were simplified, at a cost that ``accuracy`` does not cover. This
        concerns two or more units on outlying eigenvalues, and dense covariances that differ
        when ``width * d`` exceeds 2048.
    """

    converged: Any
    accuracy: Any
    stable: Any
    replicon: Any
    jumps: Any
    branch: Any
    approximate: Any


@dataclass(frozen=True)
class ReplicaCurve:
    """The asymptotic prediction for a trained autoencoder. Errors are summed over coordinates.

    Every field starts with the broadcast shape of alpha, delta and the regularisation. If they
    are scalars, a field with no further axes is a float.

    Attributes
    ----------
    gain : float
        ``mse`` minus the MSE of the optimal rescaling. Negative is better.
    mse, training_mse : float
        The test MSE and the training MSE.
    net : float
        The hidden layer's contribution to the MSE, beyond that of the skip alone. With a skip
        connection, it is the limit of ``gain`` as d grows.
    objective : float
        The risk per training sample, minus that of the optimal rescaling.
    skip : float
        The strength b of the skip connection.
    weight_norm : float
        ``|w|^2 / d``, the trace of ``q``.
    cosine : ndarray of shape (width, K)
        Between each unit's weights and each cluster's mean; 0 where either is zero. If the
        activation is odd, each unit's sign makes its cosine with the first mean non-negative.
    q, V : ndarray of shape (width, width)
        W W' for ``W = w / sqrt(d)``, and its response.
    q_k, V_k : ndarray of shape (K, width, width)
        W Sigma_k W', and its response.
    m_k : ndarray of shape (K, width)
        W mu_k.
    status : Status
    """

    alpha: Any
    delta: Any
    regularization: Any
    gain: Any
    mse: Any
    training_mse: Any
    net: Any
    objective: Any
    skip: Any
    weight_norm: Any
    cosine: Floats
    q: Floats
    V: Floats
    q_k: Floats
    V_k: Floats
    m_k: Floats
    status: Status


def compute_cosines(gram: Floats, m: Floats, mixture: GaussianMixture) -> Floats:
    """Return the cosines between units and means, of shape (width, K), from their overlaps."""
    norms = np.outer(np.sqrt(gram.diagonal().clip(0)), np.linalg.norm(mixture.means, axis=1))
    return np.divide(m.T, norms, out=np.zeros_like(norms), where=norms != 0)
