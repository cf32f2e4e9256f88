"""The SUNLayer paper's denoising autoencoder, whose code is normalized into the unit ball."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from sunlayer.denoisers.generative.architecture import Decoder, Encoder
from sunlayer.denoisers.generative.base import Generative
from sunlayer.denoisers.generative.training import TrainingRun
from sunlayer.denoisers.network.optimizer import initialize_module, is_checkpoint
from sunlayer.stored import stored

_RELATIVE_COST, _RATE = 0.8, 18  # Tuned: see `TrainingRun.count_steps` and `.minimize`
_CHECKPOINT_COUNT = 8  # Tuned: each costs a validation pass
_MAX_MOMENT_ELEMENTS = 2**22  # Limit: of the examples that give the codes' mean and covariance


def normalize_softly(z: Tensor) -> Tensor:
    """Return z / (1 + |z|) for each row."""
    return z / (1 + z.norm(dim=1, keepdim=True))


@stored("spherical_autoencoder")
@dataclass(frozen=True)
class SphericalAutoencoder(Generative):
    """Decodes the softly normalized code of a noisy sample."""

    recipe = "spherical-autoencoder"
    bounded = False
    variable = "the normalised code z / (1 + |z|)"

    def encode(self, samples: Tensor) -> Tensor:
        return normalize_softly(self.encoder_module(samples.float()))


def generate_checkpoints(run: TrainingRun, count: int) -> Iterator[SphericalAutoencoder]:
    """Train on examples under new noise, and yield the model at `count` equal intervals."""
    training, config, step_count = run.training, run.config, run.count_steps(_RELATIVE_COST)
    encoder = initialize_module(training, Encoder, config, config.latent_dim)
    decoder = initialize_module(training, Decoder, config)
    scale = decoder.initialize_output(run.examples, training.sigma)
    decoder.gain.fill_(config.latent_dim**0.5)  # gives a unit vector coordinates of size 1

    def compute_loss(clean: Tensor) -> Tensor:
        noisy = clean + training.sigma * training.context.draw_normal_like(clean)
        return mse_loss(decoder(normalize_softly(encoder(noisy))), clean) / scale**2

    for step in run.minimize((encoder, decoder), compute_loss, step_count, _RATE, "Autoencoder"):
        if is_checkpoint(step, step_count, count):
            yield SphericalAutoencoder.from_modules(encoder, decoder)


def train_spherical(run: TrainingRun) -> SphericalAutoencoder:
    """Return the checkpoint of lowest validation risk, with the moments of its codes."""
    stage = min(generate_checkpoints(run, _CHECKPOINT_COUNT), key=run.estimate_risk)
    examples = run.examples[: max(2, _MAX_MOMENT_ELEMENTS // run.training.feature_count)]
    codes = torch.cat([stage.encode(batch) for batch in examples.split(run.batch_size)])
    covariance = codes.double().T.cov().reshape(codes.shape[1], -1)
    covariance.diagonal().add_(1e-3 * covariance.diagonal().mean() + 1e-12)
    cholesky = torch.linalg.cholesky_ex(covariance, upper=True).L.float()
    stage = replace(stage, latent_mean=codes.mean(0), latent_cholesky=cholesky)
    return replace(stage, reconstruction_rmse=run.compute_reconstruction_rmse(stage))
