"""An observation's per-sample fields stay aligned wherever it is sliced, also a new one."""

from dataclasses import dataclass

import pytest
import torch

from sunlayer.denoisers.ensemble import WeightedEnsemble
from sunlayer.training.observation import Observation
from sunlayer.training.risk import MonteCarloSure
from sunlayer.training.stage import CrossFitted, apply_in_blocks


@dataclass(frozen=True)
class WeightedObservation(Observation):
    weights: torch.Tensor


@dataclass(frozen=True)
class WeightedStage:
    offset: float

    def __call__(self, observation):
        return observation.values * observation.weights + self.offset


@pytest.fixture
def observation():
    generator = torch.Generator().manual_seed(0)
    values, weights = torch.rand(2, 3000, 1, 5, generator=generator)
    folds = torch.randint(-1, 2, (3000,), generator=generator)
    return WeightedObservation(values, 0.5, folds, weights)


def test_new_field_propagates_to_nested_stages(observation):
    stage = WeightedEnsemble((CrossFitted(tuple(map(WeightedStage, (0, 1, -1)))),), (1.0,))
    expected = observation.values * observation.weights + observation.fold_indices[:, None, None]
    torch.testing.assert_close(stage(observation), expected)
    torch.testing.assert_close(apply_in_blocks(stage, observation), expected)


def test_new_field_propagates_to_sure(observation):
    estimator = MonteCarloSure.draw(
        observation, 2**20, torch.Generator().manual_seed(1)
    ).take_subset(500)
    values, weights = observation.values[:100], observation.weights[:100]
    expected = ((weights - 1) * values).square() + 0.25 * (2 * weights - 1)
    assert len(estimator.probes) > 1
    torch.testing.assert_close(
        estimator.evaluate_stage(WeightedStage(0)).risks, expected.mean((1, 2))
    )
