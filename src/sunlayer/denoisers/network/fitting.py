"""Configure and train the U-Net, with early stopping and weighting by validation risk."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil, prod

import torch
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.optim.swa_utils import get_ema_multi_avg_fn

from sunlayer.denoisers.ensemble import MIN_RELATIVE_MSE, solve_ensemble_weights
from sunlayer.denoisers.network.architecture import UNet, UNetConfig, get_fast_dtype
from sunlayer.denoisers.network.batches import generate_training_batches, get_crop_shape
from sunlayer.denoisers.network.optimizer import Optimizer, initialize_module, is_checkpoint
from sunlayer.denoisers.network.refinement import NetworkRefinement, as_images, compute_context
from sunlayer.inversion.forward_models.torch_model import use_exact_convolutions
from sunlayer.training.budget import ComputeBudget
from sunlayer.training.risk import RiskTerms, compute_inlier_mask
from sunlayer.training.stage import Stage, apply_in_blocks
from sunlayer.training.training_set import TrainingSet

# Tuned: a network is validated on one fold in this many, which trades precision against data.
VALIDATION_FOLD_COUNT = 10
_MIN_SAMPLES, _MIN_ELEMENTS = 4, 4096  # Tuned: with less, a gain cannot be verified
# Tuned: each checkpoint costs a validation pass. Training stops after this many consecutive ones
# that fail to lower the risk by this fraction.
_MAX_CHECKPOINTS, _MIN_CHECKPOINT_STEPS, _MAX_STALE_CHECKPOINTS, _MIN_IMPROVEMENT = 6, 300, 2, 1e-3
# Tuned: the moving average of the weights spans this fraction of a run, and is updated at this
# interval of steps to save time.
_EMA_FRACTION, _EMA_INTERVAL = 0.03, 4
# Tuned: a positional embedding and a dense bottleneck need many small samples. They are cheaper per
# element, by this factor.
_MIN_DENSE_SAMPLES, _MAX_DENSE_ELEMENTS, _DENSE_SPEEDUP = 5000, 1600, 1.15
_MIN_DEEP_LENGTH = 96  # Tuned: from here a fourth level gains more than wider layers


@use_exact_convolutions()
def fit_network_refinement(training: TrainingSet, base: Stage) -> Stage:
    """Train a network to correct `base`. Return `base` if no checkpoint has a lower risk."""
    if training.sample_count < _MIN_SAMPLES or training.samples.numel() < _MIN_ELEMENTS:
        return base
    if training.count_scale is not None:  # a network would tell Gaussian recorruption from counts
        return base
    sigma, config = training.sigma, _choose_config(training)
    validation_indices, training_indices = training.split(VALIDATION_FOLD_COUNT)
    estimator = training.build_risk_estimator(validation_indices)
    estimate = apply_in_blocks(base, estimator.observation)
    before = estimator.evaluate_stage(base, estimate)
    base_mse = _estimate_bounded_mse(before, sigma)
    scale = max(float(estimate.std()), base_mse**0.5)
    context = compute_context(estimate / scale)[: config.input_channels - 2 * config.channels]
    if training.patches:
        context = context.new_zeros(len(context), *[1] * (context.ndim - 1))
    stage = NetworkRefinement(base, config, {}, context, scale, base_mse**0.5 / sigma)

    best, best_change, stale_count = base, 0.0, 0
    for candidate in _generate_checkpoints(training, training_indices, stage):
        after = estimator.evaluate_stage(candidate)
        if not after.risks.isfinite().all():
            break
        weight = float(solve_ensemble_weights([before, after], sigma)[1])
        risks = before.residual.lerp(after.residual, weight).square().mean(1)
        risks += before.divergence_term.lerp(after.divergence_term, weight)
        change = float((risks - before.risks)[compute_inlier_mask(before.risks)].mean())
        if change < best_change - _MIN_IMPROVEMENT * base_mse:
            best = replace(candidate, correction_scale=weight * stage.correction_scale)
            best_change, stale_count = change, 0
        elif (stale_count := stale_count + 1) == _MAX_STALE_CHECKPOINTS:
            break
    return best


def compute_network_work(
    budget: ComputeBudget, element_count: float, device: torch.device
) -> float:
    """Return how many elements pass through a network that trains on `element_count` of them."""
    fraction = budget.float32_fraction if get_fast_dtype(device) == torch.float32 else 1.0
    return min(fraction * budget.network_elements, budget.network_epochs * element_count)


def _estimate_bounded_mse(terms: RiskTerms, sigma: float) -> float:
    """Return the mean risk, at least its own uncertainty and at most sigma^2."""
    risks = terms.risks[compute_inlier_mask(terms.risks)]
    standard_error = float(risks.std() / len(risks) ** 0.5) if len(risks) > 1 else 0.0
    minimum = max(standard_error, 2 * terms.propagated_noise_variance, MIN_RELATIVE_MSE * sigma**2)
    return min(max(float(risks.mean()), minimum), sigma**2)


def _generate_checkpoints(
    training: TrainingSet, indices: Tensor, stage: NetworkRefinement
) -> Iterator[NetworkRefinement]:
    """Train on the samples at `indices`, and yield `stage` with the averaged weights."""
    network = initialize_module(training, UNet, stage.architecture)
    batch_size, step_count = _choose_batch_size_and_steps(training, stage.architecture)
    batches = generate_training_batches(training, indices, stage, batch_size)
    device, dtype = training.samples.device, get_fast_dtype(training.samples.device)

    def compute_loss(step: int) -> Tensor:
        inputs, targets = next(batches)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            correction = network(inputs.to(dtype))
        return mse_loss(correction, targets)

    current = {name: parameter.detach() for name, parameter in network.named_parameters()}
    average = {name: parameter.clone() for name, parameter in current.items()}
    update_ema = get_ema_multi_avg_fn(max(0.0, 1 - _EMA_INTERVAL / (_EMA_FRACTION * step_count)))
    checkpoint_count = min(_MAX_CHECKPOINTS, ceil(step_count / _MIN_CHECKPOINT_STEPS))
    optimizer = Optimizer(network, ("encoder", "decoder", "down", "up"))
    steps = training.context.track(range(step_count), "Network")
    for step in optimizer.minimize(compute_loss, steps, step_count):
        if (step_count - step) % _EMA_INTERVAL == 0:
            update_ema(list(average.values()), list(current.values()), step)
        if is_checkpoint(step, step_count, checkpoint_count):
            yield replace(stage, parameters={name: each.clone() for name, each in average.items()})


def _choose_config(training: TrainingSet) -> UNetConfig:
    channels, *spatial = as_images(training.samples).shape[1:]
    shape, has_many_samples = tuple(spatial), training.sample_count >= _MIN_DENSE_SAMPLES
    # Tuned: the widths trade capacity against the number of steps within the budget.
    if not training.patches and has_many_samples and prod(shape) <= _MAX_DENSE_ELEMENTS:
        return UNetConfig(channels, shape, (32, 64), 256)
    is_deep = max(shape) >= _MIN_DEEP_LENGTH and prod(shape) >= _MIN_DEEP_LENGTH**2
    return UNetConfig(channels, shape, (24, 48, 64, 96) if is_deep else (32, 48, 64), 0)


def _choose_batch_size_and_steps(training: TrainingSet, config: UNetConfig) -> tuple[int, int]:
    budget, crop_size = training.context.budget, prod(get_crop_shape(config.shape))
    if config.dense:
        budget = replace(budget, network_elements=round(_DENSE_SPEEDUP * budget.network_elements))
    work = compute_network_work(budget, training.samples.numel(), training.samples.device)
    # Tuned: a run has 250 to 2,500 steps, if batches of 8,000 to 100,000 elements allow it.
    batch_elements = min(100_000, max(work / 2500, min(work / 250, 25_000), 8_000))
    batch_size = max(2, round(batch_elements / crop_size / 2) * 2)
    return batch_size, max(1, round(work / (batch_size * crop_size)))
