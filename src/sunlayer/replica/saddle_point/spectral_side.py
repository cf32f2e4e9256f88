"""The overlaps from the conjugates: traces of the resolvent G = (sum_k Vhat_k (x) Sigma_k)^-1."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from sunlayer.replica.saddle_point.overlaps import Floats, Overlaps, invert_positive_definite
from sunlayer.replica.spectrum import CovarianceBlocks

_MAX_STEPS = 60  # Limit: Newton steps and step halvings for the shift
# Tuned: the residual of the shift equation relative to the change in q[0]. The shift only damps
# the outer iteration, so a loose tolerance saves time without changing the fixed point.
_SHIFT_RTOL = 0.01


class Resolvent:
    """The Gaussian distribution of the weights, given the conjugate parameters.

    Raises `numpy.linalg.LinAlgError` if G is not positive definite.
    """

    def __init__(self, bulk: Sequence[CovarianceBlocks], conjugates: Overlaps, size: int) -> None:
        self.size, self.conjugates = size, conjugates
        self._parts = []  # for each set of blocks: G and the second moments, (B, p r, p r)
        terms = []
        for blocks in bulk:
            cluster_count, block_count, block_size = blocks.means.shape
            G = invert_positive_definite(blocks.build_kronecker_sum(conjugates.V))
            source = conjugates.m.T.astype(G.dtype) @ blocks.means.swapaxes(0, 1)
            mean = G @ source.reshape(block_count, -1, 1)
            moments = G @ blocks.build_kronecker_sum(conjugates.q / size) @ G
            moments += mean * mean.mT
            mean = mean.reshape(block_count, -1, block_size).mT.reshape(blocks.means[0].size, -1)
            q, V = blocks.compute_partial_traces(moments), blocks.compute_partial_traces(G)
            terms.append(Overlaps(q, V, blocks.means.reshape(cluster_count, -1) @ mean))
            self._parts.append((blocks, G, moments))
        q, V, m = reduce(Overlaps.add, terms)
        self.overlaps = Overlaps((q + q.mT) / 2, (V + V.mT) / (2 * size), m)

    def propagate_fluctuations(self, q_hat: Floats) -> Floats:
        """Return the part of q that sampling noise of covariance ``q_hat`` would cause."""
        source, total = q_hat / self.size, np.zeros_like(q_hat)
        for blocks, G, _ in self._parts:
            total += blocks.compute_partial_traces(G @ blocks.build_kronecker_sum(source) @ G)
        return total

    def compute_susceptibility(self) -> Floats:
        """Return minus the derivative of ``q[0]`` in ``Vhat[0]``, of shape (p p, p p)."""
        width = self.conjugates.m.shape[1]
        total = np.zeros((width**2, width**2))
        for blocks, G, moments in self._parts:
            weighted = blocks.extract_entries(G * blocks.multiplicities[:, None, None])
            total += weighted.T @ blocks.extract_entries(moments)
        half = total.reshape([width] * 4).transpose(0, 2, 1, 3)
        return (half + half.transpose(1, 0, 3, 2)).reshape(total.shape)

    def compute_rank_excess(self) -> float:
        """Return the largest fraction of ``q[0]`` beyond rank one in any single direction.

        The weights along one direction are a single vector, so their second moment has rank one.
        The equations satisfy that constraint only when no direction dominates.
        """
        width, max_excess = self.conjugates.m.shape[1], 0.0
        for blocks, _, moments in self._parts:
            block_size = blocks.means.shape[2]
            entries = blocks.extract_entries(moments).reshape(-1, block_size**2, width, width)
            diagonal = entries[:, :: block_size + 1]
            max_excess = max(max_excess, np.linalg.eigvalsh(diagonal)[..., :-1].sum(-1).max())
        return max_excess / self.overlaps.q[0].trace()


def solve_shifted_resolvent(
    bulk: Sequence[CovarianceBlocks], conjugates: Overlaps, size: int, anchor: Floats, kappa: float
) -> Resolvent:
    """Return the resolvent with ``Vhat[0]`` shifted by ``L = kappa (q[0] - anchor)``.

    The shift keeps G positive definite and damps the iteration. It vanishes at a fixed point.
    """
    identity = np.eye(len(anchor))

    def try_shift(shift: Floats) -> tuple[Resolvent | None, Floats]:
        V_hat = conjugates.V.copy()
        V_hat[0] += shift
        try:
            shifted = Resolvent(bulk, conjugates._replace(V=V_hat), size)
        except np.linalg.LinAlgError:
            return None, shift
        return shifted, shifted.overlaps.q[0] - anchor - shift / kappa

    for multiple in (0, *np.abs(conjugates.V).max() * 2.0 ** np.arange(-6, 30)):
        resolvent, residual = try_shift(shift := multiple * identity)
        if resolvent is not None:
            break
    else:
        raise np.linalg.LinAlgError("The resolvent is not positive definite for any shift.")

    step = None
    for _ in range(_MAX_STEPS):
        change = np.linalg.norm(resolvent.overlaps.q[0] - anchor)
        if np.linalg.norm(residual) <= _SHIFT_RTOL * change + 1e-11 * abs(anchor.trace()):
            break
        if step is None:
            jacobian = resolvent.compute_susceptibility() + np.eye(anchor.size) / kappa
            step = np.linalg.solve(jacobian, residual.ravel()).reshape(residual.shape)
            step = (step + step.T) / 2
        candidate, new_residual = try_shift(shift + step)
        if candidate is None or np.linalg.norm(new_residual) >= np.linalg.norm(residual):
            step = step / 2
        else:
            resolvent, residual, shift, step = candidate, new_residual, shift + step, None
    return resolvent
