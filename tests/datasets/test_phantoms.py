import numpy as np
import pytest
from skimage.data import shepp_logan_phantom

from sunlayer import InputError
from sunlayer.datasets import random_phantoms, shepp_logan


def test_shepp_logan_matches_scikit_image_and_reference_sum():
    assert np.abs(shepp_logan(400) - shepp_logan_phantom()).max() < 0.01
    assert shepp_logan(128).sum() == pytest.approx(1992.5)


@pytest.mark.parametrize(("kind", "variance"), [(1, 0.68), (2, 0.89)])
def test_random_phantoms_are_standardized_with_reference_variance(kind, variance):
    images = random_phantoms(300, kind=kind)
    np.testing.assert_allclose(images.mean((1, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(images.var((1, 2)), 1, atol=1e-5)
    assert images.var(0).mean() == pytest.approx(variance, abs=0.02)


def test_unknown_kind_raises():
    with pytest.raises(InputError, match="kind must be 1 or 2; got 3"):
        random_phantoms(1, kind=3)
