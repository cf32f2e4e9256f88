"""The posterior mean under a finite mixture of Poisson rate vectors, fitted by EM."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sunlayer.denoisers.counts.smoothing import fit_smoother
from sunlayer.mixture.em import run_soft_kmeans
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted
from sunlayer.training.thinning import CountScale

_EM_STEPS = 5  # Limit
_PRIOR_SAMPLE_COUNT = 1.0  # Tuned: samples at the overall mean that are added to each component
_RATE_FLOOR = 0.01  # Tuned: relative to the mean count; bounds the evidence of a single count


@stored("poisson_mixture")
@dataclass(frozen=True)
class PoissonMixture:
    """Averages the `rates` with weights proportional to p_k exp(y . log r_k - sum r_k)."""

    recipe = "Poisson mixture"

    rates: Tensor  # (components, features), in counts
    log_weights: Tensor  # (components,)
    zero: float  # a count k has the standardized value zero + unit * k
    unit: float

    def __call__(self, observation: Observation) -> Tensor:
        noisy = observation.values
        counts = (noisy.flatten(1).to(self.rates) - self.zero) / self.unit
        rates = self.compute_responsibilities(counts) @ self.rates
        return (self.zero + self.unit * rates).to(noisy).view(noisy.shape)

    def compute_responsibilities(self, counts: Tensor) -> Tensor:
        """Return each component's posterior probability, for `counts` of shape (n, features)."""
        return (counts @ self.rates.log().T - self.rates.sum(1) + self.log_weights).softmax(1)

    def estimate_squared_error(self, counts: Tensor) -> float:
        """Return the Stein-Chen estimate of the total squared error on held-out `counts`.

        It is the sum of f(y)^2 - 2 y f(y - 1) + y (y - 1). Removing one count divides each
        component's likelihood by its rate, so f(y - 1) is the posterior harmonic mean.
        """
        posterior = self.compute_responsibilities(counts)
        estimate, harmonic = posterior @ self.rates, 1 / (posterior @ (1 / self.rates))
        return float((estimate.square() + counts * (counts - 1 - 2 * harmonic)).sum())


def fit_poisson_mixture(
    counts: Tensor, masks: list[Tensor], scores: list[Tensor], size: int, scale: CountScale
) -> tuple[CrossFitted, float]:
    """Return a mixture of `size` components for each training mask, and their MSE in counts.

    `counts` has shape (n, channels, *spatial). EM starts from k-means on the principal `scores` of
    each mask's samples, and smooths the rates in each M-step (Silverman et al., 1990).
    """
    rows, mean_count = counts.flatten(1), float(counts.mean())
    generator = torch.Generator().manual_seed(0)
    starts = [run_soft_kmeans(each[None], size, generator)[0] for each in scores]

    def average_rows(responsibilities: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        sizes = responsibilities.sum(0) + _PRIOR_SAMPLE_COUNT
        totals = responsibilities.T @ rows + _PRIOR_SAMPLE_COUNT * rows.mean(0)
        return (totals / sizes[:, None]).view(size, *counts.shape[1:]), sizes

    def run_em(responsibilities: Tensor, rows: Tensor) -> PoissonMixture:
        for _ in range(_EM_STEPS):
            means, sizes = average_rows(responsibilities, rows)
            rates = smoother.smooth(means).flatten(1).clamp(min=_RATE_FLOOR * mean_count)
            mixture = PoissonMixture(rates, sizes.log(), *scale)
            responsibilities = mixture.compute_responsibilities(rows)
        return mixture

    means, sizes = average_rows(starts[-1], rows)
    roots = sizes.sqrt().view(-1, *[1] * (means.ndim - 1))  # these equalize the means' variances
    smoother = fit_smoother(means * roots, mean_count)[0]
    members = [run_em(start, rows[mask]) for start, mask in zip(starts, masks, strict=True)]
    errors = (x.estimate_squared_error(rows[~mask]) for x, mask in zip(members, masks, strict=True))
    return CrossFitted(tuple(members)), sum(errors) / rows.numel()
