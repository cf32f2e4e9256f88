"""The risk estimate from binomial thinning, against the true error."""

import pytest
import torch

from sunlayer.training.observation import Observation
from sunlayer.training.risk import MonteCarloSure
from sunlayer.training.thinning import CountScale, ThinnedRisk


@pytest.mark.parametrize("mean", [0.02, 1.0])
@pytest.mark.parametrize("gain", [0.0, 0.5, 1.0])
def test_risk_of_a_shrinkage_matches_its_error(mean, gain):
    generator, scale = torch.Generator().manual_seed(0), CountScale(-0.4, 3.0)
    rates = 2 * mean * torch.rand(500, 1, 1000, generator=generator)
    noisy, clean = (scale.zero + scale.unit * x for x in (torch.poisson(rates, generator), rates))
    observation = Observation.from_unseen(noisy, float((noisy - scale.zero).mean() * 3) ** 0.5)
    estimator = ThinnedRisk.from_counts(MonteCarloSure.draw(observation, 0, generator), scale)

    def shrink(observation):
        return gain * observation.values + (1 - gain) * clean.mean()

    risk = float(estimator.evaluate_stage(shrink).risks.mean())
    error = float((shrink(observation) - clean).square().mean())
    assert risk == pytest.approx(error, abs=0.08 * gain * observation.sigma**2 + 0.01 * 9 * mean)
