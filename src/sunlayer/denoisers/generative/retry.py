"""Check a training run, and repeat it at a lower learning rate if it diverged or collapsed."""

from collections.abc import Callable
from dataclasses import replace

import torch

from sunlayer.denoisers.ensemble import WeightedEnsemble, solve_ensemble_weights
from sunlayer.denoisers.generative.base import Generative
from sunlayer.denoisers.generative.training import (
    MAX_VALIDATION_ELEMENTS,
    TrainingError,
    TrainingRun,
)
from sunlayer.denoisers.rescale import fit_rescale
from sunlayer.errors import InputError
from sunlayer.inversion.forward_models.torch_model import use_exact_convolutions
from sunlayer.training.risk import compute_inlier_mask
from sunlayer.training.stage import Stage

_MAX_ATTEMPTS, _RATE_DECAY = 3, 0.3  # Tuned: together they span a decade of learning rates
# Tuned: loose limits, so that only clear failures are repeated. Generated samples have diverged
# beyond this multiple of the noisy examples' power. They have collapsed below this fraction of the
# variance that a linear decoder of the same size recovers, if that is over this many sigma^2.
_MAX_POWER_RATIO, _MIN_VARIANCE_RATIO, _MIN_TESTED_SNR = 10, 0.1, 4

Trainer = Callable[[TrainingRun], Generative]


@use_exact_convolutions()
def fit_generative(run: TrainingRun, train: Trainer) -> Stage:
    """Call `train` at decreasing learning rates until it converges, or raise `InputError`."""
    failures = []
    for attempt in range(_MAX_ATTEMPTS):
        try:
            scale = run.learning_rate_scale * _RATE_DECAY**attempt
            stage = train(replace(run, learning_rate_scale=scale))
            check_convergence(stage, run)
            break
        except TrainingError as failure:
            failures.append(str(failure))
    else:
        raise InputError(
            f"Training failed {_MAX_ATTEMPTS} times, at decreasing learning rates: it "
            f"{'; then it '.join(failures)}. No model was made. Use method='auto', more examples, "
            f"a higher effort, or an activation other than {run.config.activation!r}."
        )
    # Under weak noise the reconstruction error dominates, and rescaling keeps that detail.
    stages = stage, fit_rescale(run.training)
    terms = [run.risk_estimator.evaluate_stage(each) for each in stages]
    if (terms[0].risks - terms[1].risks)[compute_inlier_mask(terms[1].risks)].mean() < 0:
        return stage
    weights = solve_ensemble_weights(terms, run.training.sigma)
    return WeightedEnsemble(stages, tuple(weights.tolist()))


def check_convergence(stage: Generative, run: TrainingRun) -> None:
    """Raise `TrainingError` unless random codes decode to about the variance of the examples."""
    size, noise_variance = run.training.feature_count, run.training.sigma**2
    examples = run.examples[: max(4, min(256, MAX_VALIDATION_ELEMENTS // size))].flatten(1).double()
    latents = run.training.context.draw_normal_like(stage.latent_mean.expand(len(examples), -1))
    samples = stage.decoder_module(stage.latent_mean + latents @ stage.latent_cholesky).flatten(1)
    power, mean = float(examples.square().sum(1).mean()) + size * noise_variance, examples.mean(0)
    if not float((samples - mean).square().sum(1).median()) <= _MAX_POWER_RATIO * power:
        raise TrainingError("diverged to samples far from the examples")
    variances = torch.linalg.svdvals(examples - mean)[: latents.shape[1]] ** 2 / len(examples)
    # Variance far below the noise cannot be recovered, so a decoder may ignore it.
    expected = float((variances**2 / (variances + noise_variance)).sum())
    ratio = float(samples.var(0).sum()) / max(expected, 1e-30)
    if ratio < _MIN_VARIANCE_RATIO and expected > _MIN_TESTED_SNR * noise_variance:
        raise TrainingError(f"collapsed to samples with {ratio:.0%} of the expected variance")
