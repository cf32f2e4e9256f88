import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import norm

import sunlayer as sl

LAYER = sl.DenseLayer.random(32, n=4, activation="elu", gain=5**0.5)


def sample_shifted_copies(signal, count, sigma, rng, axis=0):
    shifts = rng.integers(signal.shape[axis], size=count)
    clean = np.stack([np.roll(signal, shift, axis) for shift in shifts])
    return clean + sigma * rng.normal(size=clean.shape), shifts


def compute_relative_error(estimate, truth):
    min_distance = min(
        np.linalg.norm(np.roll(estimate, shift) - truth) for shift in range(len(truth))
    )
    return min_distance / np.linalg.norm(truth)


def test_prior_halves_error_at_high_noise():
    rng, errors = np.random.default_rng(0), []
    for truth in LAYER(sl.sphere.random_points(5, 4, seed=1)):
        result = sl.align(LAYER, sample_shifted_copies(truth, 500, 2, rng)[0], 2)
        errors.append(
            [compute_relative_error(x, truth) for x in (result.signal, result.without_prior)]
        )
        assert result.converged
    with_prior, without_prior = np.median(errors, axis=0)
    assert with_prior < min(0.1, without_prior / 2)


def test_log_likelihood_matches_direct_sum_and_exceeds_that_of_truth():
    truth = LAYER(np.eye(5)[1])
    copies, _ = sample_shifted_copies(truth, 60, 1.5, np.random.default_rng(1))

    def compute_log_likelihood(signal):
        shifted = np.stack([np.roll(signal, shift) for shift in range(32)])
        return logsumexp(norm.logpdf(copies[:, None], shifted, 1.5).sum(-1), 1, 1 / 32).sum()

    result = sl.align(LAYER, copies, 1.5)
    assert result.log_likelihood == pytest.approx(compute_log_likelihood(result.signal))
    assert result.log_likelihood > compute_log_likelihood(truth)


def test_recovers_shifts_along_one_image_axis():
    def generator(x):
        return LAYER(x).view(-1, 8, 4)

    truth = generator(torch.eye(5, dtype=torch.float64)[:1])[0].numpy()
    copies, shifts = sample_shifted_copies(truth, 40, 0.1, np.random.default_rng(2))
    result = sl.align(generator, copies, 0.1, axes=0, latent_dim=5, domain="sphere")
    np.testing.assert_array_equal(result.shifts[:, 0], shifts)
    np.testing.assert_allclose(result.signal, truth, atol=0.03)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((32,), {}, "one row"),
        ((9, 31), {}, r"31.*\(32,\)"),
        ((9, 32), {"sigma": 0}, "sigma"),
        ((9, 32), {"axes": 1}, "axes"),
    ],
)
def test_invalid_input_raises(shape, options, message):
    with pytest.raises(sl.InputError, match=message):
        sl.align(LAYER, np.ones(shape), **{"sigma": 1, **options})
