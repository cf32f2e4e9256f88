"""An elementwise polynomial regression of a stage's error on local features.

A Gaussian prior cannot represent a bounded range or an exactly constant background. A few
polynomials learn much of that, at a fraction of a network's cost. The correction is linear in
their coefficients, so the risk is quadratic, and one small linear system minimizes it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.risk import Estimate, RiskEstimator, compute_inlier_mask
from sunlayer.training.stage import Correction, Stage, describe_stage
from sunlayer.training.thinning import ThinnedRisk

# Tuned: the number of coefficients for each feature, which trades bias against variance and time.
# The first three features take half the time of all seven.
_TERM_COUNTS, _FAST_FEATURE_COUNT = (7, 3, 2, 2, 1, 1, 1), 3
_MIN_SAMPLES, _MIN_ELEMENTS = 4, 2**13  # Tuned: with less, the gain is mostly sampling error
_MAX_ELEMENTS, _MAX_QUANTILE_ELEMENTS = 2**19, 2**17  # Limit: the fit holds every term in memory
_MAX_RISK_ERROR = 0.02  # Tuned: the allowance, in sigma^2, for sampling error in the base's risk
_MIN_IMPROVEMENT = 0.007  # Tuned: the relative gain that repays the time of each group of features


@stored("polynomial_correction")
@dataclass(frozen=True)
class PolynomialCorrection(Correction):
    """Returns x + sum_k p_k(u) f_k, for the base estimate x, scaled to u in [-1, 1].

    The features f_k are a constant, the residual, the smoothed residual, the clipped Laplacian of
    x, and the last three times an edge indicator.
    """

    centre: float  # of the range of typical estimates
    half_range: float  # beyond it the polynomials are constant
    edge_scale: float  # the value at which the Laplacian is clipped
    coefficients: tuple[tuple[float, ...], ...]  # of each polynomial, by increasing degree

    @property
    def recipe(self) -> str:
        return f"polished ({describe_stage(self.base)})"

    def __call__(self, observation: Observation) -> Tensor:
        estimate = self.base(observation).contiguous()
        normalized, corrected = self._normalize(estimate), estimate.clone()
        features = self._generate_features(observation.values, estimate, observation.sigma)
        for (*lower, leading), feature in zip(self.coefficients, features, strict=False):
            polynomial = estimate.new_tensor(leading)
            for coefficient in estimate.new_tensor(lower[::-1]):  # Horner's rule
                polynomial = coefficient.addcmul(polynomial, normalized)
            corrected.addcmul_(polynomial, feature)
        return corrected

    def generate_terms(self, noisy: Tensor, estimate: Tensor, sigma: float) -> Iterator[Tensor]:
        """Yield the regressor of each coefficient."""
        features = self._generate_features(noisy, estimate, sigma)
        normalized = self._normalize(estimate)
        for count, term in zip(_TERM_COUNTS, features, strict=True):
            for degree in range(count):
                yield (term := term * normalized if degree else term.expand_as(estimate))

    def _normalize(self, estimate: Tensor) -> Tensor:
        return (estimate - self.centre).mul_(1 / self.half_range).clamp_(-1, 1)

    def _generate_features(self, noisy: Tensor, estimate: Tensor, sigma: float) -> Iterator[Tensor]:
        """Each is proportional to `sigma`, so that the correction vanishes with the noise."""
        yield estimate.new_tensor(sigma)
        yield (residual := noisy - estimate)
        yield (smoothed := _blur(residual))
        laplacian = (_blur(estimate) - estimate).mul_(1 / self.edge_scale).clamp_(-1, 1)
        edge = _blur(laplacian.abs())
        yield laplacian.mul_(sigma)
        yield from (edge * feature for feature in (residual, smoothed, laplacian))


def fit_polynomial_correction(base: Stage, estimator: RiskEstimator) -> Stage:
    """Return `base` with the correction of lowest risk, or unchanged if that gains little."""
    is_too_small = estimator.sample_count < _MIN_SAMPLES or estimator.inputs.numel() < _MIN_ELEMENTS
    if isinstance(estimator, ThinnedRisk):  # its sampling error exceeds the gain
        return base
    if is_too_small or estimator.inputs[0].numel() > _MAX_ELEMENTS:
        return base
    estimator, sigma = estimator.take_subset(_MAX_ELEMENTS), estimator.sigma
    outputs = estimator.compute_outputs(base)
    subset = outputs[0, : max(1, _MAX_QUANTILE_ELEMENTS // outputs[0, 0].numel())]
    low, high = _compute_quantiles(subset, 0.001, 0.999)
    (edge_scale,) = _compute_quantiles((_blur(subset) - subset).abs(), 0.999)
    if not min(high - low, edge_scale) > 1e-6:
        return base
    stage = PolynomialCorrection(base, (low + high) / 2, (high - low) / 2, edge_scale, ())

    before, inputs = estimator.score(outputs), estimator.perturbed_inputs.flatten(0, 1)
    inliers = compute_inlier_mask(before.risks)
    residual, regressors, gradients = before.residual[inliers], [], []
    for term in stage.generate_terms(inputs, outputs.flatten(0, 1), sigma):
        change, penalty = estimator.compute_term_changes(term.reshape(outputs.shape))
        regressors.append(change[inliers].flatten())
        gradients.append(2 * (change[inliers] * residual).mean(1) + penalty[inliers])
    design = torch.stack(regressors)
    gram = design @ design.T / residual.numel()
    risk, noise_variance = (
        Estimate.from_sample_mean(before.risks[inliers]),
        before.propagated_noise_variance,
    )
    min_gain = _MIN_IMPROVEMENT * max(risk.value, noise_variance)
    # No correction can gain more than the whole error. One that seems to has overfitted the loss.
    tolerance = min(2 * risk.standard_error, _MAX_RISK_ERROR * sigma**2)
    max_gain = max(risk.value, 0.0) + noise_variance + tolerance
    best, best_gain = base, 0.0
    for counts in (_TERM_COUNTS[:_FAST_FEATURE_COUNT], _TERM_COUNTS):
        size = sum(counts)
        solution, gain = _minimize_quadratic(gram[:size, :size], torch.stack(gradients[:size]))
        if best_gain + min_gain < gain < max_gain:
            coefficients = tuple(tuple(each.tolist()) for each in solution.split(counts))
            best, best_gain = replace(stage, coefficients=coefficients), gain
    return best


def _minimize_quadratic(gram: Tensor, gradients: Tensor) -> tuple[Tensor, float]:
    """Minimize ``w @ gram @ w + w @ gradients.mean(1)``. Return w and its gain on new data.

    The covariance of the per-sample `gradients` gives the fraction of the gain that is sampling
    error, and w is shrunk by that fraction, as in the James-Stein estimator.
    """
    gram, gradients = gram.double().cpu(), gradients.double().cpu()
    inverse = torch.linalg.inv(gram + (1e-5 * gram.diag() + 1e-30).diag())
    gradient = gradients.mean(1)
    gain = float(gradient @ inverse @ gradient) / 4
    optimism = float((inverse * gradients.cov()).sum()) / (4 * gradients.shape[1])
    shrinkage = max(0.0, 1 - optimism / gain) if gain > 0 else 0.0
    return -shrinkage / 2 * inverse @ gradient, shrinkage**2 * gain


def _compute_quantiles(values: Tensor, *probabilities: float) -> list[float]:
    values = values.flatten()[:: ceil(values.numel() / _MAX_QUANTILE_ELEMENTS)]
    return values.quantile(values.new_tensor(probabilities)).tolist()


def _blur(samples: Tensor) -> Tensor:
    """Convolve each spatial axis with (1, 2, 1) / 4, with replicated borders."""
    for axis, length in enumerate(samples.shape[2:], start=2):
        if last := length - 1:
            blurred = samples * 0.5
            for target, source, count in ((1, 0, last), (0, 1, last), (0, 0, 1), (last, last, 1)):
                neighbors = samples.narrow(axis, source, count)
                blurred.narrow(axis, target, count).add_(neighbors, alpha=0.25)
            samples = blurred
    return samples
