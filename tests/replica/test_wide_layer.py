"""The theory of wide layers, against training."""

import numpy as np
import pytest

import sunlayer as sl
from sunlayer.replica import corrupt
from sunlayer.replica.surrogate import SurrogateMixture
from sunlayer.replica.wide_layer import WideLayerTheory

VARIANCES = 0.25 / np.arange(1, 201) ** 1.3
MIXTURE = sl.GaussianMixture([1], [0 * VARIANCES], [VARIANCES])
DELTA, WIDTH = 0.004, 20


@pytest.mark.parametrize("skip", ["joint", "zero"])
@pytest.mark.parametrize(("count", "penalty"), [(150, 0.1), (150, 3), (1000, 1)])
def test_twenty_units_match_training(count, penalty, skip):
    clean, test_samples = MIXTURE.sample(count), MIXTURE.sample(4000, seed=5)
    noisy, options = corrupt(clean, DELTA), {"skip": skip, "starts": 1, "max_steps": 80}
    fit = sl.train_skip_autoencoder(clean, noisy, penalty * DELTA, width=WIDTH, **options)
    result = WideLayerTheory(MIXTURE, DELTA, WIDTH, skip == "joint").predict(count, penalty * DELTA)
    error = np.square(fit(corrupt(test_samples, DELTA, 6)) - test_samples).sum(1).mean()
    assert result.mse == pytest.approx(error, rel=0.04)
    assert result.weight_norm == pytest.approx(np.square(fit.matrix).sum(), rel=0.12)


def test_fixed_skip_at_joint_optimum_gives_same_gain():
    mean = np.full(300, 0.1)
    mixture = sl.GaussianMixture([0.5, 0.5], [mean, -mean], [0.09, 0.09])
    joint = sl.solve_replica(mixture, 1, 0.2)
    assert sl.solve_replica(mixture, 1, 0.2, skip=joint.skip).gain == pytest.approx(
        joint.gain, 1e-3
    )
    assert sl.solve_replica(mixture, 1, 0.2, skip=0.7).gain > joint.gain + 1


def test_surrogate_gain_matches_true_mixture():
    mean = np.full(400, 0.1)
    mixture = sl.GaussianMixture([0.5, 0.5], [mean, -mean], [0.2, 0.2])
    rows = mixture.sample(150)
    true, surrogate = (
        sl.solve_replica(m, 1, 0.3).gain
        for m in (mixture, SurrogateMixture.from_samples(rows).mixture)
    )
    assert surrogate == pytest.approx(true, rel=0.08)
