"""A Gaussian mixture that is invariant to in-plane rotation and reflection, for particle images.

Each view (cluster) stands for its orbit under O(2), so it is estimated from samples at every
angle. Fitting it is multi-reference alignment.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from sunlayer.denoisers.sliding_dct import denoise_sliding_dct
from sunlayer.mixture.steerable import SteerableBasis, fit_steerable_basis
from sunlayer.samples.tiling import scatter_add
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted
from sunlayer.training.training_set import TrainingSet

# Tuned: these trade MSE against time. The E-step keeps each sample's most probable poses.
_ANGLE_COUNT, _MAX_VIEWS, _MAX_RANK, _POSES_PER_SAMPLE, _MAX_EM_STEPS = 48, 256, 192, 4, 6
_NOISY_SAMPLES_PER_VIEW, _CLEAN_SAMPLES_PER_VIEW = 30, 3  # Tuned: a view's bias against its noise
_TEMPERATURE = 2.0  # Tuned: the views are few and noisy, so the raw posterior is overconfident
_MIN_SAMPLES, _MIN_SIDE = 10, 16  # Tuned: with less, the mean image cannot show the symmetry
_BLOCK_SIZE = 128  # Limit: samples whose logits are held at once


class _Views(NamedTuple):
    means: Tensor  # (views, rank, 2)
    variances: Tensor  # (rank,): about a view's mean
    weights: Tensor  # (views,)


@stored("rotation_invariant_mixture")
@dataclass(frozen=True)
class RotationInvariantMixture:
    """The posterior mean over views, angles and reflections, in steerable coordinates."""

    recipe = "mixture at every angle"

    mean: Tensor  # (1, size)
    axes: Tensor  # (size, rank, 2): the steerable components
    orders: Tensor
    means: Tensor
    variances: Tensor
    weights: Tensor

    def __call__(self, observation: Observation) -> Tensor:
        noisy, sigma, basis = observation.values, observation.sigma, self.axes.flatten(1)
        points = (noisy.flatten(1) - self.mean) @ basis
        poses = _Poses(_Views(self.means, self.variances, self.weights), self.orders, sigma)
        centers = torch.cat([poses.compute_expected_center(x) for x in points.split(_BLOCK_SIZE)])
        gains = (self.variances / (self.variances + sigma**2)).repeat_interleave(2)
        return torch.addmm(self.mean, centers.lerp(points, gains), basis.T).view(noisy.shape)


class _Poses:
    """The clusters of the mixture: each view at every angle, then their reflections."""

    def __init__(self, views: _Views, orders: Tensor, sigma: float) -> None:
        angles = torch.arange(_ANGLE_COUNT).to(orders)[:, None] * (2 * torch.pi / _ANGLE_COUNT)
        self._phases = torch.polar(torch.ones_like(orders), angles * orders)
        rotated = torch.view_as_complex(views.means)[:, None] * self._phases
        centers = torch.view_as_real(torch.cat([rotated, rotated.conj()], 1))
        self._centers, self._view_count = centers.flatten(0, 1).flatten(1), len(views.means)
        self._precisions = (1 / (views.variances + sigma**2)).repeat_interleave(2)
        offsets = views.weights.log() - views.means.flatten(1).square() @ self._precisions / 2
        self._logit_offsets = offsets.repeat_interleave(2 * _ANGLE_COUNT)

    def _compute_logits(self, points: Tensor) -> Tensor:
        return torch.addmm(self._logit_offsets, points * self._precisions, self._centers.T)

    def compute_expected_center(self, points: Tensor) -> Tensor:
        """Return the mean of the poses' centers under the tempered posterior."""
        logits = self._compute_logits(points).div_(_TEMPERATURE)
        # Far smaller probabilities are subnormal, and slow the product.
        return logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).softmax(1) @ self._centers

    def run_e_step(self, points: Tensor) -> Tensor:
        """Return each view's sufficient statistics: count, sum and sum of squares, once aligned."""
        statistics = points.new_zeros(self._view_count, 1 + 2 * points.shape[1])
        for block in points.split(_BLOCK_SIZE):
            logits, poses = self._compute_logits(block).topk(_POSES_PER_SAMPLE)
            values = torch.view_as_complex(block.unflatten(1, (-1, 2)))[:, None]
            values = torch.where((poses // _ANGLE_COUNT % 2 == 1)[..., None], values.conj(), values)
            aligned = torch.view_as_real(
                values * self._phases[poses % _ANGLE_COUNT].conj()
            ).flatten(2)
            terms = torch.cat([torch.ones_like(aligned[..., :1]), aligned, aligned.square()], 2)
            terms *= logits.softmax(1)[..., None]
            scatter_add(statistics, poses.flatten() // (2 * _ANGLE_COUNT), terms.flatten(0, 1))
        return statistics


def is_rotation_invariant(training: TrainingSet) -> bool:
    """Whether the samples are square images whose mean is invariant to a 90 degree rotation."""
    count, channels, *shape = training.samples.shape
    is_square = channels == 1 and len(shape) == 2 and shape[0] == shape[1] >= _MIN_SIDE
    if not is_square or count < _MIN_SAMPLES:
        return False
    mean, power = training.samples.mean(0)[0], float(training.samples[:1000].square().mean())
    # Tuned: the tolerance is 1.5 times the sampling variance of the mean, plus 2% of the signal.
    tolerance = 1.5 * power / count + 0.02 * (power - training.noise_variance)
    return float((mean - mean.rot90()).square().mean()) / 2 < tolerance


def fit_rotation_invariant_mixture(training: TrainingSet) -> CrossFitted:
    """Fit the views by incremental EM over in-plane rotations and reflections.

    Each fold's E-step uses views estimated from the other folds, which prevents reference bias.
    """
    samples, sigma = training.samples[: training.max_fit_samples // 2], training.sigma
    mean, mean_sigma = samples.mean(0, keepdim=True), sigma / len(samples) ** 0.5
    mean = mean_sigma * denoise_sliding_dct(mean / mean_sigma) if training.noisy else mean
    images, side = (samples - mean)[:, 0], samples.shape[-1]
    # An even box has its center between pixels or, by the cryo-EM convention, on the next one.
    centers = sorted({(side - 1) / 2, side // 2})
    bases = (fit_steerable_basis(images, c, sigma, training.noisy, _MAX_RANK) for c in centers)
    basis = max(bases, key=lambda each: float(each.variances.square().sum()))
    points = images.flatten(1) @ basis.components.flatten(1)

    samples_per_view = _NOISY_SAMPLES_PER_VIEW if training.noisy else _CLEAN_SAMPLES_PER_VIEW
    count = max(1, min(_MAX_VIEWS, len(points) // samples_per_view))
    gains = basis.variances / (basis.variances + sigma**2)
    means = points[:count].unflatten(1, (-1, 2)) * gains[:, None]
    initial = _Poses(_Views(means, basis.variances / 2, gains.new_ones(count)), basis.orders, sigma)
    folds = [points[training.folds[: len(points)] == i] for i in range(training.fold_count)]
    statistics = torch.stack([initial.run_e_step(fold) for fold in folds])

    def fit_views(excluded_fold: int) -> _Views:
        is_included = torch.arange(len(folds)) != excluded_fold
        return _run_m_step(statistics[is_included].sum(0), basis, training.noise_variance)

    step_count = min(_MAX_EM_STEPS, training.context.budget.folds - 2)
    for _ in training.context.track(range(step_count), "Alignment"):
        for index, fold in enumerate(folds):
            statistics[index] = _Poses(fit_views(index), basis.orders, sigma).run_e_step(fold)
    shared = mean.flatten(1), basis.components, basis.orders
    members = (RotationInvariantMixture(*shared, *fit_views(i)) for i in range(len(folds) + 1))
    return CrossFitted(tuple(members))


def _run_m_step(statistics: Tensor, basis: SteerableBasis, noise_variance: float) -> _Views:
    """Shrink each view's mean by empirical Bayes, and add its posterior variance to the view's."""
    sizes = statistics[:, :1] + 1e-3
    sums, squares = statistics[:, 1:].unflatten(1, (2, -1, 2)).unbind(1)
    means, total = sums / sizes[..., None], sizes.sum()
    part_counts = torch.where(basis.orders > 0, 2, 1)
    power, explained = squares.sum((0, 2)) / part_counts, (sums * means).sum((0, 2)) / part_counts
    within = (power - explained) / (total - len(sizes)).clamp(min=1)
    within = within.clamp(min=noise_variance + 1e-12)
    between = (power / total - within).clamp(min=0)
    gains = between / (between + within / sizes)
    variances = within - noise_variance + (sizes * (1 - gains) * between).sum(0) / total
    return _Views(means * gains[..., None], variances, sizes[:, 0] / total)
