"""Model selection and convex stacking of stages, by validation risk."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor

from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.risk import RiskEstimator, RiskTerms, compute_inlier_mask
from sunlayer.training.stage import Stage, describe_stage

_MIN_IMPROVEMENT = 0.005  # Tuned: a smaller relative gain in MSE does not repay a member's run time
MIN_RELATIVE_MSE = 1e-4  # Tuned: a floor, in sigma^2, on risks that divide; SURE can be negative


@stored("weighted_ensemble")
@dataclass(frozen=True)
class WeightedEnsemble:
    """A convex combination of stages."""

    stages: tuple[Stage, ...]
    weights: tuple[float, ...]

    @property
    def children(self) -> tuple[Stage, ...]:
        return self.stages

    @property
    def recipe(self) -> str:
        terms = []
        for weight, recipe in zip(self.weights, map(describe_stage, self.stages), strict=True):
            is_sum = recipe.partition(" ")[0].endswith("%")
            terms.append(f"{weight:.0%} ({recipe})" if is_sum else f"{weight:.0%} {recipe}")
        return " + ".join(terms)

    def __call__(self, observation: Observation) -> Tensor:
        estimate = self.stages[0](observation) * self.weights[0]
        for stage, weight in zip(self.stages[1:], self.weights[1:], strict=True):
            estimate.add_(stage(observation), alpha=weight)
        return estimate


def fit_ensemble(
    stages: Sequence[Stage], estimator: RiskEstimator, min_improvement: float = _MIN_IMPROVEMENT
) -> Stage:
    """Combine `stages` with the weights of `solve_ensemble_weights`."""
    terms = [estimator.evaluate_stage(stage) for stage in stages]
    weights = solve_ensemble_weights(terms, estimator.sigma, min_improvement)
    indices = np.flatnonzero(weights).tolist()
    if len(indices) == 1:
        return stages[indices[0]]
    return WeightedEnsemble(tuple(stages[i] for i in indices), tuple(weights[indices].tolist()))


def select_best_stage(stages: Sequence[Stage], estimator: RiskEstimator) -> Stage:
    """Return the stage of lowest mean risk on the inlier samples."""
    risks = torch.stack([estimator.evaluate_stage(stage).risks for stage in stages])
    return stages[int(risks[:, compute_inlier_mask(risks[0])].mean(1).argmin())]


def solve_ensemble_weights(
    terms: Sequence[RiskTerms], sigma: float, min_improvement: float = _MIN_IMPROVEMENT
) -> NDArray[np.float64]:
    """Minimize the risk, which is quadratic in the weights, over the simplex.

    Backward elimination then drops members while the relative loss is below `min_improvement`.
    """
    best = min(terms, key=lambda each: float(each.risks.median()))
    inliers = compute_inlier_mask(best.risks)
    # Differences from the best stage are small, so their products are accurate in float32.
    origin = best.residual[inliers].flatten()
    changes = torch.stack([each.residual[inliers].flatten() - origin for each in terms])
    penalties = torch.stack(
        [(t.divergence_term - best.divergence_term)[inliers].mean() for t in terms]
    )
    minimum = max(best.propagated_noise_variance, MIN_RELATIVE_MSE * sigma**2)
    scale = max(float(best.risks[inliers].mean()), minimum)
    quadratic = (changes @ changes.T / len(origin)).double().cpu().numpy() / scale
    linear = (2 * changes @ origin / len(origin) + penalties).double().cpu().numpy() / scale

    def solve(is_allowed: NDArray[np.bool_]) -> tuple[float, NDArray[np.float64]]:
        initial = is_allowed / (1 + np.diag(quadratic))
        solution = minimize(
            lambda w: (w @ quadratic @ w + linear @ w, 2 * quadratic @ w + linear),
            initial / initial.sum(),
            jac=True,
            method="SLSQP",
            bounds=[(0, int(flag)) for flag in is_allowed],
            constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        )
        weights = np.where(solution.x > 1e-4, solution.x, 0)
        weights /= weights.sum()
        return float(weights @ quadratic @ weights + linear @ weights), weights

    min_risk, weights = solve(np.ones(len(terms), bool))
    for index in np.argsort(weights)[:-1]:
        if (is_allowed := (weights > 0) & (np.arange(len(weights)) != index)).any():
            risk, reduced = solve(is_allowed)
            if risk < min_risk + min_improvement:
                weights = reduced
    return weights
