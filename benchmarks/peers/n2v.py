"""CAREamics' Noise2Void, trained on the noisy samples alone for a fixed time."""

import math
import tempfile
import time

import numpy as np
import torch
from careamics import CAREamist
from careamics.config.factories import create_advanced_n2v_config
from lightning.pytorch import Callback

from .case import Case, Result
from .networks import NATIVE_BF16, compute_learning_rate_scale, pad_images, time_inference

WIDTH = 16
LEARNING_RATE = 2e-3
PIXELS_PER_STEP = 25_600
# Limit: the maximum that CAREamics allows. Only masked pixels train; the default is 0.2%.
MASKED_PERCENT = 10
MAX_SAMPLES = 10_000
MAX_PIXELS = 300 * 128 * 128


class TimeBudgetCallback(Callback):
    """Schedule the learning rate by time and stop on time, not counting CAREamics' set-up."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.start: float | None = None
        self.elapsed = 0.0

    def on_train_batch_start(self, trainer, *_) -> None:
        self.start = self.start or time.perf_counter()
        rate = LEARNING_RATE * compute_learning_rate_scale(self.elapsed / self.seconds)
        trainer.optimizers[0].param_groups[0]["lr"] = rate

    def on_train_batch_end(self, trainer, *_) -> None:
        self.elapsed = time.perf_counter() - self.start
        trainer.should_stop = self.elapsed >= self.seconds


def train_network(
    images: np.ndarray, depth: int, batch: int, time_budget: TimeBudgetCallback
) -> CAREamist:
    """Train on normalised images, whole where they are square."""
    config = create_advanced_n2v_config(
        experiment_name="peer",
        data_type="array",
        axes="SYX",
        patch_size=[min(images.shape[1:])] * 2,
        batch_size=batch,
        num_epochs=-1,
        augmentations=[],  # Flips would discard the position information.
        normalization="none",
        masked_pixel_percentage=MASKED_PERCENT,
        num_workers=0,
        model_params={"depth": depth, "num_channels_init": WIDTH},
        optimizer_params={"betas": (0.9, 0.99), "fused": True},
        lr_scheduler="StepLR",
        lr_scheduler_params={"step_size": 1, "gamma": 1.0},  # The callback sets the rate.
        trainer_params={
            "accelerator": "cpu",
            "precision": "bf16-mixed" if NATIVE_BF16 else "32-true",
            "num_sanity_val_steps": 0,
            "enable_model_summary": False,
        },
        checkpoint_params={"save_top_k": 0, "save_last": False},
        seed=1,
    )
    with tempfile.TemporaryDirectory() as directory:
        careamist = CAREamist(
            config, work_dir=directory, callbacks=[time_budget], enable_progress_bar=False
        )
        careamist.model.to(memory_format=torch.channels_last)
        # Validation decides nothing here, but CAREamics' own split takes minutes on a large stack.
        careamist.train(train_data=images, val_data=images[:2])
    return careamist


def run_n2v(case: Case, seconds: float) -> Result:
    height, width = case.noisy.shape[1:]
    # Deep enough for the receptive field to span a sample: 2 at 28 x 28, 4 at 128 x 128.
    depth = min(4, max(2, round(math.log2(min(height, width))) - 3))
    batch = max(2, PIXELS_PER_STEP // (height * width))
    mean, std = float(case.noisy.mean()), float(case.noisy.std())

    def normalise(images: torch.Tensor) -> torch.Tensor:
        return pad_images((images - mean) / std, multiple=2**depth, min_length=8)

    time_budget = TimeBudgetCallback(seconds)
    careamist = train_network(
        normalise(torch.from_numpy(case.noisy)).numpy(), depth, batch, time_budget
    )
    network = careamist.model.eval()

    def denoise(images: torch.Tensor) -> torch.Tensor:
        # What CAREamist.predict computes, without its checkpoint loading and per-sample overhead.
        return mean + std * network(normalise(images))[..., :height, :width]

    count = MAX_SAMPLES if height * width <= 32 * 32 else max(1, MAX_PIXELS // (height * width))
    estimate, apply_seconds = time_inference(denoise, case.noisy[:count])
    return {
        "estimate": estimate,
        "fit_seconds": time_budget.elapsed,
        "apply_seconds": apply_seconds,
        "settings": f"depth {depth}, width {WIDTH}, {MASKED_PERCENT}% masked, "
        f"{careamist.trainer.global_step} steps of {batch} samples "
        f"in {'bfloat16' if NATIVE_BF16 else 'float32'}",
    }
