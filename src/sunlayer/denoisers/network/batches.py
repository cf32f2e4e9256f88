"""Training batches for the U-Net, with new noise in each.

Clean examples give supervised pairs. Noisy samples y give Recorrupted-to-Recorrupted (R2R) pairs,
(y + a w, y - w / a) for new noise w (Pang, Zheng, Quan and Ji, 2021).
"""

from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

from sunlayer.arrays.boxes import count_spatial_axes
from sunlayer.denoisers.network.refinement import NetworkRefinement, as_images
from sunlayer.samples.symmetry import list_symmetries, reflect, reflect_randomly
from sunlayer.training.stage import split_into_blocks
from sunlayer.training.training_set import TrainingSet

_MIN_POOL_ELEMENTS, _MAX_POOL_ELEMENTS = 2**20, 2**23  # Limit: prepared at once
_POOL_SAMPLES_PER_FOLD = 48  # Tuned: amortizes the memory traffic of that fold's basis
_RECORRUPTION = 0.3  # Tuned: R2R's a, which trades the inputs' extra noise against the targets'
_MAX_CROP_LENGTHS = {1: 4096, 2: 128, 3: 32}  # Limit: by the number of spatial axes


def get_crop_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the spatial shape of a training crop, for samples of spatial `shape`."""
    return tuple(min(_MAX_CROP_LENGTHS[count_spatial_axes(shape)], length) for length in shape)


def generate_training_batches(
    training: TrainingSet, indices: Tensor, stage: NetworkRefinement, batch_size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the network's inputs and targets without end, from the samples at `indices`.

    The base estimate of a sample is always out-of-fold, so it has the error that it has in use.
    """
    generator, config, size = training.context.generator, stage.architecture, training.feature_count
    crop_shape, pairs_per_sample = get_crop_shape(config.shape), 2 if training.noisy else 1
    samples_per_batch = max(1, batch_size // pairs_per_sample)
    elements = max(_MIN_POOL_ELEMENTS, _POOL_SAMPLES_PER_FOLD * training.fold_count * size)
    pool_size = samples_per_batch * max(1, min(elements, _MAX_POOL_ELEMENTS) // (size * batch_size))
    pair_shape = (config.input_channels + config.channels, *config.shape)
    pool = torch.empty(pool_size, pairs_per_sample, *pair_shape, device=training.samples.device)
    queue = indices[:0]
    while True:
        while len(queue) < pool_size:
            queue = torch.cat([queue, indices[torch.randperm(len(indices), generator=generator)]])
        selected, queue = queue[:pool_size], queue[pool_size:]
        for block in split_into_blocks(training.folds[selected].cpu(), pairs_per_sample * size):
            pool[block] = _build_training_pairs(training, selected[block], stage)
        for batch in pool.split(samples_per_batch) * (prod(config.shape) // prod(crop_shape)):
            batch = _crop_randomly(batch.flatten(0, 1), crop_shape, generator)
            # Local structure is nearly invariant under reflection, even if whole samples are not.
            for symmetry in [] if config.dense else list_symmetries(batch.shape):
                if torch.rand((), generator=generator) < 0.5:
                    batch = reflect(batch, symmetry)
            yield batch[:, : config.input_channels], batch[:, config.input_channels :]


def _build_training_pairs(
    training: TrainingSet, indices: Tensor, stage: NetworkRefinement
) -> Tensor:
    """Return inputs and targets as channels, with shape (samples, pairs, channels, *spatial)."""
    context, sigma = training.context, training.sigma
    samples = reflect_randomly(training.samples[indices], training.symmetries, context.generator)
    noise = sigma * context.draw_normal_like(samples)
    if training.noisy:
        # y + a w and y - w / a have independent noise. Antithetic pairs, with both signs of w,
        # cancel most of the variance that w / a adds to the gradient.
        noise = torch.stack([noise, -noise], 1)
        noisy = (samples[:, None] + _RECORRUPTION * noise).flatten(0, 1)
        targets = (samples[:, None] - noise / _RECORRUPTION).flatten(0, 1)
        indices = indices.repeat_interleave(2)
    else:
        noisy, targets = samples + noise, samples
    estimate = stage.base(training.observation.select(indices).with_values(noisy))
    corrections = as_images((targets - estimate) / (stage.correction_scale * sigma))
    pairs = torch.cat([stage.build_inputs(noisy, estimate, sigma), corrections], 1)
    return pairs.float().unflatten(0, (len(samples), -1))


def _crop_randomly(batch: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    for axis, length in enumerate(shape, start=2):
        # Starts beyond the ends are clamped, so that borders are sampled as often as the interior.
        last = batch.shape[axis] - length
        start = int(torch.randint(-length // 4, last + length // 4 + 1, (), generator=generator))
        batch = batch.narrow(axis, min(max(start, 0), last), length)
    return batch
