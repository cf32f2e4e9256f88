import numpy as np
import pytest

import sunlayer as sl
from sunlayer.replica import corrupt, train_checked

SIZE, DELTA = 200, 0.2


@pytest.fixture(scope="module")
def problem():
    """Two clusters, one of them rare. A ReLU unit has a local minimum for each."""
    direction = np.ones(SIZE) / SIZE**0.5
    mixture = sl.GaussianMixture([0.7, 0.3], [2.5 * direction, -2 * direction], [0.05, 0.05])
    clean = mixture.sample(600)
    return mixture, clean, corrupt(clean, DELTA)


def test_converged_training_matches_theory(problem):
    _, clean, noisy = problem
    result = train_checked(clean, noisy, DELTA)
    assert (result.restarts, result.disagreements) == (0, ())
    assert result.measured.objective == pytest.approx(result.predicted.objective, rel=0.04)
    assert result.measured.weight_norm == pytest.approx(result.predicted.weight_norm, rel=0.04)
    np.testing.assert_allclose(result.measured.cosines, result.predicted.cosines, atol=0.05)


def test_restart_escapes_local_minimum(problem):
    mixture, clean, noisy = problem
    options = {"activation": "relu", "start": -np.ones((1, SIZE))}
    local_minimum = sl.train_skip_autoencoder(clean, noisy, **options)
    assert local_minimum.converged
    assert local_minimum.weights.mean() < -0.5
    result = train_checked(clean, noisy, DELTA, **options)
    assert (result.restarts, result.disagreements) == (1, ())
    assert result.fit.score(mixture, DELTA).gain < 2 * local_minimum.score(mixture, DELTA).gain < 0


def test_persistent_disagreement_is_reported(problem):
    _, clean, noisy = problem
    result = train_checked(clean, noisy[::-1], DELTA)  # mismatched clean and noisy pairs
    assert result.restarts == 1
    assert "objective" in result.disagreements


def test_invalid_start_shape_raises(problem):
    with pytest.raises(sl.InputError, match=r"\(1, 200\)"):
        sl.train_skip_autoencoder(*problem[1:], start=np.ones(SIZE))
