"""The tied two-layer autoencoder of `sunlayer.replica` as a method, with or without its skip."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sunlayer.denoisers.autoencoder_setup import AutoencoderProblem
from sunlayer.denoisers.linear import estimate_signal_variances
from sunlayer.denoisers.rescale import compute_rescaling_gain
from sunlayer.mixture.subspace import Subspace
from sunlayer.replica import TrainedAutoencoder, corrupt, train_checked, train_skip_autoencoder
from sunlayer.stored import stored
from sunlayer.training.observation import Observation
from sunlayer.training.stage import CrossFitted
from sunlayer.training.training_set import TrainingSet


@stored("regularization_diagnostics")
@dataclass(frozen=True)
class RegularizationDiagnostics:
    """The replica theory's choice of regularization, and its check of the training run."""

    penalty: float  # the paper's lambda, over the variance of the noise
    excess_mse_weakest: float  # predicted relative excess MSE at the weakest candidate
    excess_mse_adjacent: float  # and at the worse of the two candidates next to `penalty`
    restarts: int
    disagreements: tuple[str, ...]


@stored("skip_autoencoder")
@dataclass(frozen=True)
class Autoencoder:
    """Maps a centered y to ``skip * y + decoder' tanh(encoder y)``, for proportional matrices.

    The skip is the Wiener gain of the part of the signal that the hidden layer omits. At another
    noise level it is recomputed for that part, and the hidden layer supplies the remainder.
    """

    recipe = "autoencoder"

    mean: Tensor  # (1, size)
    encoder: Tensor  # (width, size)
    decoder: Tensor  # (width, size)
    skip: float
    sigma: float  # at which it was trained
    tuning: RegularizationDiagnostics | None = None

    def __call__(self, observation: Observation) -> Tensor:
        skip, hidden_scale = self.skip, 1.0
        if 0 < skip < 1:
            skip = compute_rescaling_gain(self.sigma**2 * skip / (1 - skip), observation.sigma)
            hidden_scale = (1 - skip) / (1 - self.skip)
        centered = observation.values.flatten(1) - self.mean
        hidden = torch.tanh(centered @ self.encoder.T)
        estimate = torch.addmm(centered, hidden, self.decoder, beta=skip, alpha=hidden_scale)
        return estimate.add_(self.mean).view(observation.values.shape)


def compute_max_examples(training: TrainingSet) -> int:
    """Return the maximum number of samples that an autoencoder is trained on."""
    return max(64, training.context.budget.training_elements // 16 // training.feature_count)


def build_setup(training: TrainingSet, member_index: int, skip: bool) -> AutoencoderProblem:
    """Return the training problem of one cross-fitted member; the last has all samples."""
    (samples, masks), subspace = training.augmented, training.subspaces[member_index]
    indices = masks[member_index].nonzero()[: compute_max_examples(training), 0]
    examples = samples[indices].flatten(1) - subspace.mean[0]
    if training.noisy:
        examples = _synthesize_clean_samples(examples, subspace, training)
    variances = estimate_signal_variances(subspace, training.noise_variance)[0]
    return AutoencoderProblem.from_examples(examples, variances, training.sigma, skip)


def fit_autoencoder(training: TrainingSet, *, skip: bool) -> CrossFitted:
    """Train one hidden unit for each principal component with enough signal."""
    full_setup, members = build_setup(training, -1, skip), []
    for index in training.context.track(range(training.fold_count + 1), "Autoencoders"):
        is_last = index == training.fold_count
        setup = full_setup if is_last else build_setup(training, index, skip)
        fit, diagnostics = train_autoencoder(setup, full_setup.penalty, training, check=is_last)
        mean, gain = training.subspaces[index].mean[0], (1 - setup.delta) ** 0.5
        matrix = torch.from_numpy(fit.matrix).to(mean)
        matrices = matrix * (gain / setup.scale), matrix * setup.scale
        members.append(Autoencoder(mean, *matrices, gain * fit.skip, setup.sigma, diagnostics))
    return CrossFitted(tuple(members))


def train_autoencoder(
    setup: AutoencoderProblem, penalty: float, training: TrainingSet, *, check: bool = False
) -> tuple[TrainedAutoencoder, RegularizationDiagnostics | None]:
    """Train in the context of `training`. With `check`, compare the result with the theory."""
    clean, delta = setup.examples, setup.delta
    seed = int(torch.randint(2**31, (), generator=training.context.generator))
    noisy = corrupt(clean, delta, np.random.default_rng([seed, 1]))
    options: dict[str, Any] = {
        "regularization": penalty * delta,
        "width": setup.width,
        "skip": "joint" if setup.skip else "zero",
        "max_steps": 30 + training.context.budget.network_epochs // 5,
        "seed": seed,
    }
    if not (check and (expected := setup.predict_statistics())):
        return train_skip_autoencoder(clean, noisy, starts=1, **options), None
    result = train_checked(clean, noisy, delta, expected=expected, **options)
    excess, best = (setup.errors / setup.errors.min() - 1).tolist(), int(setup.errors.argmin())
    adjacent = max(excess[max(0, best - 1) : best + 2])
    checks = result.restarts, result.disagreements
    return result.fit, RegularizationDiagnostics(penalty, excess[0], adjacent, *checks)


def _synthesize_clean_samples(noisy: Tensor, subspace: Subspace, training: TrainingSet) -> Tensor:
    """Return examples with the clean covariance that the centered `noisy` samples imply.

    That covariance has a white part, which is drawn anew, and a few spikes. The samples'
    coordinates along the spikes are shrunk to the variance of their signal.
    """
    power, noise_variance = float(noisy.square().mean()), training.noise_variance
    white_variance = noise_variance  # of the noise and the white part together
    for _ in range(2):
        variances = estimate_signal_variances(subspace, white_variance)[0]
        white_variance = max(noise_variance, power - float(variances.sum()) / noisy.shape[1])
    coordinates = noisy @ subspace.components[0]
    coordinates *= (variances / coordinates.square().mean(0).clamp(min=1e-30)).sqrt()
    white = (white_variance - noise_variance) ** 0.5 * training.context.draw_normal_like(noisy)
    return coordinates @ subspace.components[0].T + white
