"""The training schedule and the timed application that both peer networks use."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch

# Where bfloat16 is only emulated, it is slower than float32.
NATIVE_BF16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
# Tuned: a short linear warm-up, followed by a linear decay.
WARM_UP_FRACTION = 0.05

Denoiser = Callable[[torch.Tensor], torch.Tensor]


def compute_learning_rate_scale(progress: float) -> float:
    """Return the learning-rate multiplier at the fraction `progress` of the training time."""
    return max(0.0, min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION)))


def pad_images(images: torch.Tensor, multiple: int, min_length: int = 0) -> torch.Tensor:
    """Append zeros until both sides are a multiple of `multiple` and at least `min_length`."""
    rows, columns = (
        max(min_length, math.ceil(n / multiple) * multiple) - n for n in images.shape[-2:]
    )
    return torch.nn.functional.pad(images, (0, columns, 0, rows)) if rows or columns else images


def time_inference(
    denoise: Denoiser, noisy: np.ndarray, bf16: bool = False
) -> tuple[np.ndarray, float]:
    """Denoise (n, height, width) at the fastest batch size; return the estimate and the seconds.

    The search for the batch size doubles as the warm-up, and is not counted.
    """
    images = torch.from_numpy(noisy)[:, None]

    def time_batches(images: torch.Tensor, batch: int) -> tuple[torch.Tensor, float]:
        start = time.perf_counter()
        estimate = torch.cat([denoise(part) for part in images.split(batch)])
        return estimate, time.perf_counter() - start

    batches = sorted({max(1, 2**power // noisy[0].size) for power in range(13, 18)})
    probe = images[: batches[-1]]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        batch = min(batches, key=lambda size: min(time_batches(probe, size)[1] for _ in range(3)))
        if remainder := len(images) % batch:  # Each new shape compiles its own kernels.
            denoise(images[:remainder])
        estimate, seconds = time_batches(images, batch)
    return estimate[:, 0].numpy(), seconds
