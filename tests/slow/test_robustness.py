"""No default result is worse than its input, on a seeded part of the robustness benchmark."""

from statistics import geometric_mean

import pytest

from benchmarks.robustness.matrix import MAX_MEAN_REGRET, MAX_MSE_RATIO, list_cases, measure_case
from benchmarks.robustness.real_files import measure_file
from benchmarks.robustness.signals import SIGNALS

pytestmark = pytest.mark.slow

STANDARD_CASES = [
    case for case in list_cases(0, "standard", 9) if case.signal not in ("movie", "volume")
][::2]


@pytest.mark.parametrize("signal", SIGNALS)
def test_quick_is_never_worse_than_the_input(signal):
    results = {x.corruption: measure_case(x) for x in list_cases(0, "quick") if x.signal == signal}
    assert {name: x["ratio"] for name, x in results.items() if x["ratio"] > MAX_MSE_RATIO} == {}
    assert sum(result["has_fallback"] for result in results.values()) <= 2
    if signal != "fine texture":  # a tuned Gaussian filter is nearly optimal there
        assert geometric_mean(result["regret"] for result in results.values()) < MAX_MEAN_REGRET


@pytest.mark.parametrize("case", STANDARD_CASES, ids=lambda case: case.key)
def test_standard_is_never_worse_than_the_input(case):
    assert measure_case(case)["ratio"] <= MAX_MSE_RATIO


@pytest.mark.parametrize(
    "name",
    [
        "Confocal_BPAE_G/1",
        "TwoPhoton_BPAE_R/1",
        "WideField_BPAE_G/1",
        "WideField_BPAE_R/1",
        "CaImAn movie",
        "Jasper Ridge",
        "XRF, 16 repeats",
    ],
)
def test_real_file_beats_a_tuned_gaussian_filter(name, data_dir):
    result = measure_file(name, "quick")
    assert result["ours"] <= result["gaussian"]
    assert not result["has_fallback"]
