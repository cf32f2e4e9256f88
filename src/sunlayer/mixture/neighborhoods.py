"""A mixture with one Gaussian at each clean point, with the covariance of its neighbors."""

from torch import Tensor, cdist

from sunlayer.mixture.em import Clusters, truncate_covariances

# Tuned: these four trade the bias of a wide neighborhood against the variance of a narrow one.
_DECAY_RANKS = 12  # a neighbor's weight falls by a factor e over this many ranks of distance
_CENTER_WEIGHT = 0.6  # of the point itself in its mean; the neighbors' mean has the remainder
_SHRINKAGE = 0.3  # of a covariance toward a diagonal target of the same trace
_TARGET_EXPONENT = 0.6  # of the global variances in that target, since neighborhoods are rounder


def fit_neighborhoods(points: Tensor, *, count: int, rank: int) -> Clusters:
    """Put a Gaussian of `rank` components on each of the first `count` points.

    With few points this follows a curved manifold better than clusters, which each need many.

    Parameters
    ----------
    points : Tensor of shape (batch, n, size)
        Centered principal coordinates, free of noise and in random order.
    """
    centers = points[:, :count]
    ranks = cdist(centers, points).argsort(stable=True).argsort()
    weights = (-ranks.to(points) / _DECAY_RANKS).clamp(min=-30).softmax(2)
    means = weights @ points
    deviations = (points[:, None] - means[:, :, None]).mul_(weights.sqrt()[..., None])
    scatter = deviations.mT @ deviations

    target = points.square().mean(1, keepdim=True) ** _TARGET_EXPONENT + 1e-30
    trace = scatter.diagonal(dim1=2, dim2=3).sum(2, keepdim=True)
    target = (trace * target / target.sum(2, keepdim=True)).diag_embed()
    uniform = centers.new_full(centers.shape[:2], 1 / centers.shape[1])
    means = means.lerp(centers, _CENTER_WEIGHT)
    return truncate_covariances(uniform, means, scatter.lerp(target, _SHRINKAGE), rank)
