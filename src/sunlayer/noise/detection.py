"""Selection of a noise model, and estimation of sigma under it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import hypot, sqrt
from typing import NamedTuple

from sunlayer.errors import InputError
from sunlayer.noise.blocks import Floats
from sunlayer.noise.correlated import fit_correlated
from sunlayer.noise.defects.kinds import DEFECT_KINDS
from sunlayer.noise.heteroscedastic import (
    MAX_CHANNELS,
    estimate_channel_levels,
    fit_per_channel,
    fit_per_feature,
)
from sunlayer.noise.level import NoiseLevel, estimate_noise
from sunlayer.noise.likelihoods.kinds import LIKELIHOODS, fit_likelihood
from sunlayer.noise.model import WHITE, NoiseModel, Transform
from sunlayer.noise.photon import fit_poisson_gaussian
from sunlayer.noise.robust.levels import LEVEL_KINDS
from sunlayer.noise.robust.selection import VarianceSelector


class NoiseKind(NamedTuple):
    """A family of transforms.

    ``fit(samples, skip_detection=...)`` returns None if the data is insufficient or, unless
    `skip_detection` is true, if the deviation from white noise is not significant.
    """

    fit: Callable[..., Transform | None]
    requires_alignment: bool = False  # whether a position must mean the same in every sample
    is_correlated: bool = False  # if so, `fit` also takes `mask`: the elements of equal variance

    def extend_model(self, model: NoiseModel, samples: Floats, skip_detection: bool) -> NoiseModel:
        """Append a transform fitted to the whitened samples. Return `model` if there is none."""
        options = {"mask": model.mark_stabilized(samples)} if self.is_correlated else {}
        transform = self.fit(model.whiten(samples), skip_detection=skip_detection, **options)
        return model.append_transform(transform)


_CORRELATED = NoiseKind(fit_correlated, is_correlated=True)

KINDS = {
    **{name: NoiseKind(partial(fit_likelihood, name)) for name in LIKELIHOODS},
    "poisson-gaussian": NoiseKind(fit_poisson_gaussian),
    "per-channel": NoiseKind(fit_per_channel),
    "per-feature": NoiseKind(fit_per_feature, requires_alignment=True),
    "correlated": _CORRELATED,
}
"""The kinds by name, in the order of whitening."""


def parse_kinds(noise: str) -> dict[str, NoiseKind]:
    """Return the entries of `KINDS` that a value of the `noise` option names."""
    return {name: kind for name, kind in KINDS.items() if name in noise.split("+")}


def check_noise(noise: object) -> None:
    """Raise `InputError` unless `noise` is "auto", "white", or known kinds joined by "+"."""
    names = [*KINDS, *LEVEL_KINDS, *DEFECT_KINDS]
    has_known_kinds = isinstance(noise, str) and set(noise.split("+")) <= set(names)
    if not (has_known_kinds or (isinstance(noise, str) and noise in ("auto", "white"))):
        raise InputError(
            f"noise must be one of auto, white, {', '.join(names)}, or kinds joined as in "
            f"poisson-gaussian+correlated; got {noise!r}."
        )


def fit_noise(
    samples: Floats, kind: str = "auto", *, aligned: bool = True, is_correlated: bool | None = None
) -> NoiseModel:
    """Return the noise model of samples of shape (n, channels, *spatial).

    Parameters
    ----------
    kind
        A value of the `noise` option. "auto" includes only significant deviations from white noise.
    aligned
        Whether a position means the same in every sample, so that it can have its own variance.
    is_correlated
        For "auto", the result of another test for correlation. If None, `fit_correlated` tests it.
    """
    if kind == "auto":
        return _detect_noise(samples, aligned, is_correlated)
    model = WHITE
    for name, entry in parse_kinds(kind).items():
        previous = model
        if aligned or not entry.requires_alignment:
            model = entry.extend_model(model, samples, skip_detection=True)
        if model is previous:
            raise InputError(
                f"The data is too small, or has too few samples or too little noise, to estimate "
                f"noise={name!r}; got samples of shape {samples.shape}. Pass more data, "
                "noise_samples, or noise='white'."
            )
    return model


def _detect_noise(samples: Floats, aligned: bool, is_correlated: bool | None) -> NoiseModel:
    pointwise = VarianceSelector.from_samples(samples, aligned=aligned).select_model()
    if is_correlated is False:
        return pointwise
    return _CORRELATED.extend_model(pointwise, samples, skip_detection=bool(is_correlated))


def estimate_whitened_sigma(noise: NoiseModel, samples: Floats) -> NoiseLevel:
    """Estimate the standard deviation of the noise of ``noise.whiten(samples)``."""
    if noise.is_white:
        return estimate_noise(samples)
    whitened, remainder = noise.whiten(samples), NoiseModel(noise.transforms[1:])
    level = noise.transforms[0].refine_level(_pool_channels(whitened), samples, whitened, remainder)
    relative_error = hypot(*(transform.relative_sigma_error for transform in noise.transforms))
    return replace(level, standard_error=hypot(level.standard_error, level.sigma * relative_error))


def _pool_channels(whitened: Floats) -> NoiseLevel:
    """Average the channels' levels, except those below half the highest, such as alpha's."""
    if not 1 < whitened.shape[1] <= MAX_CHANNELS:
        return estimate_noise(whitened)
    levels = estimate_channel_levels(whitened)
    levels = levels[levels[:, 0] >= levels[:, 0].max() / 2]
    sigma, standard_error, coverage = levels.mean(axis=0).tolist()
    return NoiseLevel(sigma, standard_error / sqrt(len(levels)), coverage)
