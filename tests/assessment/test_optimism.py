"""SURE underestimates the error of a network on its training samples, by the optimism."""

from dataclasses import dataclass

import pytest
import torch

import sunlayer as sl
from sunlayer.denoisers.diagnostics.optimism import estimate_optimism
from sunlayer.denoisers.network import NetworkRefinement
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.model import whole_sample_model
from sunlayer.training.budget import EFFORTS
from sunlayer.training.context import FitContext
from sunlayer.training.risk import Estimate
from sunlayer.training.training_set import TrainingSet

SIGMA = 0.5


def predict_zero(observation):
    return torch.zeros_like(observation.values)


@dataclass(frozen=True)
class MemorisingNetwork(NetworkRefinement):
    """Returns `correction_scale` times a stored sample that is near the input, or else zero."""

    def __call__(self, observation):
        memorised = self.parameters["samples"]
        distances, indices = torch.cdist(observation.values[:, 0], memorised[:, 0]).min(1)
        return torch.where(
            distances[:, None, None] < 4 * SIGMA, self.correction_scale * memorised[indices], 0.0
        )


@pytest.mark.parametrize("gain", [0.0, 0.3, 1.0])
def test_optimism_of_memorised_noise_matches_its_closed_form(gain):
    # The signal is zero and the divergence too, so SURE is the residual power minus sigma^2:
    # 0 on a held-out sample, and ((1 - gain)^2 - 1) sigma^2 on a memorised one.
    generator = torch.Generator().manual_seed(0)
    samples = SIGMA * torch.randn(1000, 1, 64, generator=generator)
    training = TrainingSet(
        samples, torch.arange(1000), SIGMA, True, FitContext(EFFORTS["quick"], generator)
    )
    parameters = {"samples": samples[training.split(VALIDATION_FOLD_COUNT)[1]]}
    stage = MemorisingNetwork(predict_zero, None, parameters, None, 1.0, gain)
    expected = (1 - (1 - gain) ** 2) * SIGMA**2
    assert estimate_optimism(stage, training).value == pytest.approx(expected, rel=0.03)


def test_optimism_is_added_for_training_samples_only(monkeypatch, peaks, add_noise):
    seen, unseen = (add_noise(peaks(300, seed=seed), SIGMA, seed + 10) for seed in (0, 1))
    results = []
    for optimism in (0.0, 0.2):
        estimate = Estimate(optimism, 0.0)
        monkeypatch.setattr(
            whole_sample_model, "estimate_optimism", lambda *_, fixed=estimate: fixed
        )
        result = sl.denoise(seen, sigma=SIGMA, method="linear")
        applied = sl.denoise(unseen, model=result.model, sigma=SIGMA)
        results.append((result.estimated_mse, applied.estimated_mse))
    (seen_before, unseen_before), (seen_after, unseen_after) = results
    expected = 0.2 * result.model.model_.scaling.scale**2
    assert seen_after - seen_before == pytest.approx(expected, rel=0.02)
    assert unseen_after == pytest.approx(unseen_before)
