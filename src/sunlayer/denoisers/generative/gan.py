"""A VAE-GAN, and denoising by projection onto the range of its generator.

A generator with only an adversarial loss drops modes and misplaces sharp detail, and both raise
the error of a projection. So it is also the decoder of a variational autoencoder, whose encoder
initializes the projection.
"""

from collections import deque
from dataclasses import dataclass, replace
from math import hypot

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sunlayer.denoisers.generative.architecture import Decoder, Encoder
from sunlayer.denoisers.generative.base import Generative
from sunlayer.denoisers.generative.training import NARROW_WIDTHS, TrainingRun
from sunlayer.denoisers.network.optimizer import Optimizer, initialize_module
from sunlayer.inversion import invert
from sunlayer.stored import stored

_RELATIVE_COST, _RATE = 1.3, 15  # Tuned: see `TrainingRun.count_steps` and `.minimize`
_ADVERSARIAL_WEIGHT = 0.25  # Tuned: relative to the ELBO; more gives sharper samples and higher MSE
# Tuned: the standard deviation of the decoder's likelihood, in sigmas, and its minimum, in
# standard deviations of the examples. They trade reconstruction against the KL term.
_LIKELIHOOD_STD, _MIN_LIKELIHOOD_STD = 0.7, 0.25
_INSTANCE_NOISE = 0.1  # Tuned: on the discriminator's inputs, so that it cannot saturate
_INITIAL_LOG_VARIANCE = -4  # Tuned: a code that starts with a high variance is never used
_MAX_NARROW_WORK = 2**19  # Tuned: a run over so few elements gains nothing from wide layers


@stored("gan")
@dataclass(frozen=True)
class Gan(Generative):
    """Returns G(z) for the z that minimizes |G(z) - y|^2 + (sigma^2 + rmse^2) |z|^2."""

    recipe = "gan"
    bounded = True
    variable = "the generator's standard normal latent z"

    def encode(self, samples: Tensor) -> Tensor:
        return self.encoder_module(samples.float())[:, : self.config.latent_dim]

    def infer_codes(self, noisy: Tensor, sigma: float) -> Tensor:
        # Tuned: the encoder's start is usually the best, so the search is short.
        return invert(
            self.decoder_module,
            noisy.float().flatten(1),
            sigma=hypot(sigma, self.reconstruction_rmse),
            latent_dim=self.config.latent_dim,
            domain="free",
            method="bfgs",
            start=self.encode(noisy),
            restarts=1,
            candidates=256,
            antipode=False,
            tolerance=1e-6,
            max_iterations=60,
        ).latent


def train_gan(run: TrainingRun) -> Gan:
    """Train a generator, its encoder and a discriminator together."""
    training, narrow = run.training, replace(run.config, widths=NARROW_WIDTHS)
    sigma, draw_normal_like = training.sigma, training.context.draw_normal_like
    work = training.context.budget.network_epochs * run.examples.numel()
    config = narrow if work <= _MAX_NARROW_WORK else run.config
    encoder = initialize_module(training, Encoder, config, 2 * config.latent_dim)
    generator = initialize_module(training, Decoder, config, Gan.bounded)
    critic = initialize_module(training, Encoder, replace(narrow, activation="leaky_relu"), 1)
    critic_optimizer = Optimizer(critic)
    scale = generator.initialize_output(run.examples, sigma)
    likelihood_std = max(_LIKELIHOOD_STD * sigma, _MIN_LIKELIHOOD_STD * scale)

    def discriminate(samples: Tensor) -> Tensor:
        return critic(samples / scale + _INSTANCE_NOISE * draw_normal_like(samples))

    def compute_loss(clean: Tensor) -> Tensor:
        """Update the discriminator, and return the loss of the encoder and the generator."""
        count, fake_count = len(clean), max(1, len(clean) // 4)
        sigmas = sigma * torch.linspace(1, 0, count).to(clean).view(-1, *[1] * (clean.ndim - 1))
        means, log_variances = encoder(clean + sigmas * draw_normal_like(clean)).chunk(2, 1)
        log_variances = log_variances + _INITIAL_LOG_VARIANCE
        codes = means + (log_variances / 2).exp() * draw_normal_like(means)
        decoded = generator(torch.cat([codes, draw_normal_like(means[:fake_count])]))
        reconstructed, fakes = decoded.split([count, fake_count])

        logits = discriminate(torch.cat([clean[:fake_count], fakes.detach()])).chunk(2)
        critic_loss = (softplus(-logits[0]) + softplus(logits[1])).mean()
        critic_optimizer.step(critic_loss, run.learning_rate_scale / 3)

        error = (reconstructed - clean).square().sum() / likelihood_std**2
        kl_divergence = (means**2 + log_variances.exp() - log_variances - 1).sum()
        adversarial_loss = softplus(-discriminate(fakes)).mean()
        return (error + kl_divergence) / (2 * count) + _ADVERSARIAL_WEIGHT * adversarial_loss

    step_count = run.count_steps(_RELATIVE_COST)
    deque(run.minimize((encoder, generator), compute_loss, step_count, _RATE, "GAN"), maxlen=0)
    stage = Gan.from_modules(encoder, generator)
    return replace(stage, reconstruction_rmse=run.compute_reconstruction_rmse(stage))
