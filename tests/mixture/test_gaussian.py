import numpy as np
import pytest

import sunlayer as sl

MEANS = [[1.0, 0.0], [-2.0, 1.0]]
COVARIANCES = {
    "isotropic": [0.5, 2.0],
    "diagonal": [[0.5, 0.1], [0.0, 2.0]],
    "dense": [[[1.0, 0.6], [0.6, 0.5]], [[1.0, -1.0], [-1.0, 1.0]]],
}


@pytest.mark.parametrize("kind", COVARIANCES)
def test_samples_have_the_stated_moments(kind):
    mixture = sl.GaussianMixture([0.7, 0.3], MEANS, COVARIANCES[kind])
    samples, matrix = mixture.sample(200_000), np.array([[1.0, 2.0], [0.5, -1.0]])
    assert np.square(samples).sum(1).mean() == pytest.approx(mixture.power, rel=0.01)
    means, covariances = mixture.project(matrix)
    second = np.tensordot(mixture.weights, covariances + means[:, None] * means[..., None], 1)
    projected = samples @ matrix.T
    np.testing.assert_allclose(projected.T @ projected / len(samples), second, atol=0.05)
    assert kind in repr(mixture)


def test_moments_by_label():
    samples = np.random.default_rng(0).normal(size=(40, 3))
    mixture = sl.GaussianMixture.from_labels(samples, ["b"] * 30 + ["a"] * 10)
    np.testing.assert_allclose(mixture.weights, [0.25, 0.75])
    np.testing.assert_allclose(mixture.means[0], samples[30:].mean(0))
    np.testing.assert_allclose(mixture.covariances[1], np.cov(samples[:30].T, ddof=0))
    with pytest.raises(sl.InputError, match="labels of shape"):
        sl.GaussianMixture.from_labels(samples, [0, 1])
    with pytest.raises(sl.InputError, match="limit is 4,096"):
        sl.GaussianMixture.from_labels(np.ones((2, 5000)), [0, 1])


def test_arguments_are_copied():
    means = np.array(MEANS)
    mixture = sl.GaussianMixture([0.5, 0.5], means, [1, 1])
    means[:] = 0
    np.testing.assert_array_equal(mixture.means, MEANS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [0.5, 0.6]}, "sum is 1.1"),
        ({"weights": [1.5, -0.5]}, "at least 0"),
        ({"weights": [1]}, "do not match"),
        ({"means": [1, 2]}, "do not match"),
        ({"means": [[1, 2], [3]]}, "share a shape"),
        ({"means": [[1, np.nan], [0, 0]]}, "NaN"),
        ({"covariances": np.ones((2, 3))}, "do not match"),
        ({"covariances": [1, -1]}, r"covariances\[1\] is not positive semi-definite"),
        ({"covariances": [[[1, 2], [2, 1]], np.eye(2)]}, "eigenvalue -1"),
        ({"covariances": [[[1, 0.5], [0, 1]], np.eye(2)]}, "not symmetric"),
    ],
)
def test_invalid_parameters_raise(arguments, message):
    valid = {"weights": [0.5, 0.5], "means": MEANS, "covariances": [1, 1]}
    with pytest.raises(sl.InputError, match=message):
        sl.GaussianMixture(**{**valid, **arguments})
