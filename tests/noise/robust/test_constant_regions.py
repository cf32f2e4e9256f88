import numpy as np
import pytest
from scipy.ndimage import binary_opening

from sunlayer.noise.robust.constant_regions import ConstantRegions


@pytest.mark.parametrize("window_size", [6, 9, 17])
def test_mask_matches_a_morphological_opening(window_size):
    image = np.random.default_rng(0).random((40, 50)) < 0.12
    length = int(np.ceil(window_size**0.5))
    windows = [np.ones(shape) for shape in ((window_size, 1), (1, window_size), (length, length))]
    expected = np.any([binary_opening(x, w) for x in (image, ~image) for w in windows], axis=0)
    mask = ConstantRegions(window_size, None).compute_mask(image[None, None])
    np.testing.assert_array_equal(mask[0, 0], expected)


@pytest.mark.parametrize("rate", [0.03, 0.3, 3])
def test_ties_among_counts_are_not_a_region(rate):
    counts = np.random.default_rng(0).poisson(rate, (8, 1, 128, 128))
    assert ConstantRegions.from_samples(counts, aligned=False) is None


def test_padding_and_a_dead_pixel_are_detected_among_counts():
    counts = np.random.default_rng(0).poisson(3, (60, 1, 40, 40))
    expected = np.zeros(counts.shape, bool)
    expected[..., :2] = expected[..., 20, 20] = True
    counts[expected] = 0
    mask = ConstantRegions.from_samples(counts, aligned=True).compute_mask(counts)
    np.testing.assert_array_equal(mask, expected)
