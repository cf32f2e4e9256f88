"""One case of the matrix: a signal under a corruption, denoised with no option but the effort."""

from typing import NamedTuple

import numpy as np

import sunlayer as sl
from benchmarks.robustness.baselines import BASELINES, compute_mse
from benchmarks.robustness.corruptions import CORRUPTIONS, Pair
from benchmarks.robustness.signals import SIGNALS, make_signal

# Tuned: the goals; a result's MSE over its input's, and over that of the best tuned baseline.
MAX_MSE_RATIO = 1.02
MAX_MEAN_REGRET = 0.9


class Case(NamedTuple):
    signal: str
    corruption: str
    variant: int
    effort: str

    @property
    def key(self) -> str:
        return "/".join(map(str, self))

    def make_arrays(self) -> Pair:
        """Return the noisy array and its ground truth."""
        seed = [list(SIGNALS).index(self.signal), list(CORRUPTIONS).index(self.corruption)]
        rng = np.random.default_rng([*seed, self.variant, 7])
        return CORRUPTIONS[self.corruption](make_signal(self.signal, self.variant), rng)


def list_cases(variant: int, effort: str, stride: int = 1) -> list[Case]:
    """List every `stride`-th diagonal of the matrix, so that each row and column takes part."""
    return [
        Case(signal, corruption, variant, effort)
        for row, corruption in enumerate(CORRUPTIONS)
        for column, signal in enumerate(SIGNALS)
        if (row + column) % stride == 0
    ]


def measure_case(case: Case) -> dict:
    noisy, truth = case.make_arrays()
    result = sl.denoise(noisy, effort=case.effort)
    mse, (low, high) = compute_mse(result.data, truth), result.estimated_mse_interval
    return {
        "ratio": mse / compute_mse(noisy, truth),
        "regret": mse / min(tune(noisy, truth) for tune in BASELINES.values()),
        "has_fallback": result.fallback_reason is not None,
        "is_covered": bool(low <= mse <= high),
        "interval_ratio": high / max(low, 1e-300),
    }
