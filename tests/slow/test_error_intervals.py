"""The 90% interval of the nonlinear methods, and a fit at the highest effort."""

import numpy as np
import pytest

import sunlayer as sl

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["mixture", "auto"])
def test_interval_covers_the_true_mse(method, peaks, add_noise, mse):
    is_covered = []
    for seed in range(40):
        clean = peaks(300, seed=seed)
        result = sl.denoise(add_noise(clean, 0.5, seed + 100), method=method, effort="quick")
        low, high = result.estimated_mse_interval
        is_covered.append(low <= mse(result.data, clean) <= high)
        assert high < 4 * mse(result.data, clean)
    assert np.mean(is_covered) >= 0.8


def test_thorough_effort_is_no_worse_than_quick(peaks, add_noise, mse):
    clean = peaks(150, (48,))
    noisy = add_noise(clean, 0.5)
    quick, thorough = (sl.denoise(noisy, effort=effort) for effort in ("quick", "thorough"))
    low, high = thorough.estimated_mse_interval
    assert low <= mse(thorough.data, clean) <= min(high, 1.02 * mse(quick.data, clean))
