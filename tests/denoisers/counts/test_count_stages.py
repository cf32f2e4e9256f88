"""The stages for low counts, and their risk estimates against the true error."""

import numpy as np
import pytest
import torch

from sunlayer.denoisers.counts.low_rank import fit_low_rank_filter
from sunlayer.denoisers.counts.poisson_mixture import PoissonMixture
from sunlayer.denoisers.counts.smoothing import KernelSmoother, fit_smoother
from sunlayer.training.observation import Observation
from sunlayer.training.thinning import CountScale


def draw_counts(rates):
    return torch.poisson(rates, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("uses_twicing", [False, True])
def test_smoother_keeps_the_total_within_its_radius(uses_twicing):
    impulses = torch.zeros(2, 1, 300, dtype=torch.float64)
    impulses[0, 0, 2] = impulses[1, 0, 150] = 1
    smoothed = KernelSmoother((100.0,), uses_twicing).scale_widths(1, 64).smooth(impulses)
    np.testing.assert_allclose(smoothed.sum(2), 1)
    assert smoothed[1, 0, : 150 - 64].abs().max() < 1e-12 < smoothed[1, 0, 150 - 50].abs()


def test_smoother_is_wide_along_the_flat_axis(mse):
    rates = (1 + torch.sin(torch.arange(200.0) / 2)).expand(1, 1, 200, 200)
    smoother, risk = fit_smoother(counts := draw_counts(rates), float(counts.mean()))
    assert smoother.widths[0] > 20 > 2 > smoother.widths[1]
    error = float((smoother.smooth(counts) - rates).square().mean())
    assert risk == pytest.approx(error, abs=0.02)
    assert error < 0.01


def test_low_rank_risk_matches_the_true_error():
    bands = torch.exp(-(((torch.arange(100.0) - torch.tensor([[25], [70]])) / 8) ** 2))
    rates = (4 * torch.rand(2000, 2, generator=torch.Generator().manual_seed(1)) @ bands)[:, None]
    counts, folds = draw_counts(rates), torch.arange(2000) % 4
    masks = [folds != fold for fold in range(5)]
    stage, risk = fit_low_rank_filter(
        counts, masks, KernelSmoother((1.0,), False), CountScale(0, 1)
    )
    error = float((stage(Observation(counts, 1.0, folds)) - rates).square().mean())
    assert risk == pytest.approx(error, abs=0.01)
    assert error < 0.4 * float((counts.mean(0) - rates).square().mean())


def test_mixture_risk_equals_the_leave_one_count_out_sum():
    rates = torch.tensor([[0.2, 1.0, 3.0], [2.0, 0.5, 1.0]], dtype=torch.float64)
    mixture = PoissonMixture(rates, torch.tensor([0.3, 0.7]).log(), 0.0, 1.0)
    counts = torch.tensor([[1.0, 2.0, 4.0]], dtype=torch.float64)
    inputs = torch.cat([counts, counts - torch.eye(3)])
    outputs = mixture(Observation.from_unseen(inputs[:, None], 1.0))[:, 0]
    expected = (outputs[0] ** 2 - 2 * counts * outputs[1:].diag() + counts * (counts - 1)).sum()
    assert mixture.estimate_squared_error(counts) == pytest.approx(float(expected))
