"""The data, the network configuration and the schedule that both generative methods share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isfinite
from typing import Self

import torch
from torch import Tensor, nn

from sunlayer.denoisers.generative.architecture import AutoencoderConfig, Decoder, Encoder
from sunlayer.denoisers.generative.base import Generative
from sunlayer.denoisers.linear import fit_linear
from sunlayer.denoisers.network.fitting import VALIDATION_FOLD_COUNT
from sunlayer.denoisers.network.optimizer import Optimizer
from sunlayer.denoisers.network.refinement import as_images
from sunlayer.samples.symmetry import reflect_randomly
from sunlayer.training.risk import RiskEstimator
from sunlayer.training.stage import Stage, apply_in_blocks
from sunlayer.training.training_set import TrainingSet

# Tuned: with fewer samples or elements a decoder cannot be trained, and `linear` replaces it.
MIN_EXAMPLES, MIN_ELEMENTS = 10, 1000
MAX_VALIDATION_ELEMENTS = 2**19  # Limit
# Tuned: minimum steps, and elements passed through. A decoder learns the whole signal, where the
# U-Net learns only a correction.
_MIN_STEPS, _MIN_WORK = 150, 25_000_000
# Tuned: samples of up to this many elements can afford the wide layers, which cost 4 times as much.
_MAX_WIDE_ELEMENTS, WIDE_WIDTHS, NARROW_WIDTHS = 4096, (16, 32, 64), (8, 16, 32)


class TrainingError(Exception):
    """A training run diverged or collapsed."""


@dataclass(frozen=True)
class TrainingRun:
    """The inputs of one training run."""

    training: TrainingSet
    examples: Tensor  # clean samples or a teacher's estimates: (n, channels, *config.shape)
    risk_estimator: RiskEstimator  # of samples that are not among the examples
    learning_rate_scale: float = 1.0

    @classmethod
    def from_training_set(
        cls, training: TrainingSet, fit_teacher: Callable[[TrainingSet], Stage] = fit_linear
    ) -> Self:
        """Hold out a validation set. `fit_teacher` denoises the other samples if they are noisy."""
        held_out, indices = training.split(VALIDATION_FOLD_COUNT)
        examples = training.samples[indices]
        if training.noisy:
            subset = replace(training, samples=examples, positions=training.positions[indices])
            examples = apply_in_blocks(fit_teacher(subset), subset.observation)
        held_out = held_out[: max(4, MAX_VALIDATION_ELEMENTS // training.feature_count)]
        return cls(training, as_images(examples).float(), training.build_risk_estimator(held_out))

    @cached_property
    def config(self) -> AutoencoderConfig:
        """The configuration of the networks for these examples."""
        (channels, *shape), size = self.examples.shape[1:], self.training.feature_count
        widths, max_dim = (WIDE_WIDTHS, 32) if size <= _MAX_WIDE_ELEMENTS else (NARROW_WIDTHS, 64)
        latent_dim, activation = min(max_dim, ceil(size / 2)), self.training.context.activation
        return AutoencoderConfig(channels, tuple(shape), widths, latent_dim, activation)

    @property
    def batch_size(self) -> int:
        """From 64 small samples to 16 larger ones, and fewer where those would fill the memory."""
        size = self.training.feature_count
        return max(1, min(64, max(16, 2**16 // size), 2**19 // size, len(self.examples) // 4))

    def count_steps(self, relative_cost: float) -> int:
        """Return the run's length, if wide layers cost `relative_cost` times the U-Net's."""
        budget, size = self.training.context.budget, self.training.feature_count
        relative_cost /= 1 if size <= _MAX_WIDE_ELEMENTS else 4
        work = max(budget.network_elements / relative_cost, _MIN_WORK)
        work = min(work, budget.network_epochs * self.examples.numel())
        return max(_MIN_STEPS, round(work / (self.batch_size * size)))

    def minimize(
        self,
        networks: tuple[Encoder, Decoder],
        compute_loss: Callable[[Tensor], Tensor],
        step_count: int,
        rate: float,
        description: str,
    ) -> Iterator[int]:
        """Run `Optimizer.minimize` on a loss of batches of examples, or raise `TrainingError`.

        A short run needs high learning rates: they are those of the U-Net, times `rate` over the
        cube root of `step_count`.
        """
        batches = self._generate_batches()

        def compute_finite_loss(step: int) -> Tensor:
            if not isfinite((loss := compute_loss(next(batches))).item()):
                raise TrainingError(f"diverged at step {step + 1}")
            return loss

        network = nn.ModuleDict({"encoder": networks[0], "decoder": networks[1]})
        optimizer = Optimizer(network, ("encoder.inner", "decoder.inner"))
        steps = self.training.context.track(range(step_count), description)
        scale = self.learning_rate_scale * rate / step_count ** (1 / 3)
        return optimizer.minimize(compute_finite_loss, steps, step_count, scale)

    def estimate_risk(self, stage: Stage) -> float:
        """Return the validation risk of `stage`."""
        return self.risk_estimator.compute_inlier_mean(
            self.risk_estimator.evaluate_stage(stage).risks
        ).value

    def compute_reconstruction_rmse(self, stage: Generative) -> float:
        """Return the root-mean-square error of encoding and decoding clean samples."""
        targets = self.risk_estimator.targets
        clean = self.examples[: len(targets)] if self.training.noisy else targets
        batches = clean.float().split(self.batch_size)
        errors = (stage.decoder_module(stage.encode(x)).reshape(x.shape) - x for x in batches)
        return (sum(float(error.square().sum()) for error in errors) / clean.numel()) ** 0.5

    def _generate_batches(self) -> Iterator[Tensor]:
        generator, size = self.training.context.generator, self.batch_size
        shift = self.examples.ndim - self.training.samples.ndim  # a signal has gained an axis
        symmetries = [tuple(axis + shift for axis in axes) for axes in self.training.symmetries]
        while True:
            order = torch.randperm(len(self.examples), generator=generator)
            for indices in order.split(size)[: len(order) // size]:
                yield reflect_randomly(self.examples[indices], symmetries, generator)


def is_trainable(training: TrainingSet) -> bool:
    """Whether there is enough data to train a decoder."""
    return training.sample_count >= MIN_EXAMPLES and training.samples.numel() >= MIN_ELEMENTS
