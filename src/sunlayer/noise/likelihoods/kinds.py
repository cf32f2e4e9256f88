"""The kinds of noise in this package, by the value of the `noise` option."""

from typing import Protocol

from sunlayer.noise.blocks import Floats
from sunlayer.noise.likelihoods.count_detection import fit_counts
from sunlayer.noise.likelihoods.family_detection import fit_censoring, fit_magnitudes, fit_speckle
from sunlayer.noise.likelihoods.predictions import PredictedExcerpt
from sunlayer.noise.model import Transform
from sunlayer.noise.robust.standardization import MIN_ELEMENT_COUNT


class LikelihoodFit(Protocol):
    """Returns None if the noise cannot be fitted or, unless `skip_detection`, is not evident."""

    def __call__(self, excerpt: PredictedExcerpt, *, skip_detection: bool) -> Transform | None: ...


LIKELIHOODS: dict[str, LikelihoodFit] = {
    "poisson": fit_counts,
    "clipped": fit_censoring,
    "rician": fit_magnitudes,
    "speckle": fit_speckle,
}
"""In the order of detection."""


def fit_likelihood(name: str, samples: Floats, *, skip_detection: bool) -> Transform | None:
    """Fit the kind `name` to samples of shape (n, channels, *spatial)."""
    if len((excerpt := PredictedExcerpt.from_samples(samples)).values) < MIN_ELEMENT_COUNT:
        return None
    return LIKELIHOODS[name](excerpt, skip_detection=skip_detection)
