"""deepinv's DRUNet, trained from scratch on the clean examples for a fixed time."""

import math
import time

import torch
from deepinv.models import DRUNet

from .case import Case, Result
from .networks import NATIVE_BF16, compute_learning_rate_scale, pad_images, time_inference

WIDTHS = (16, 32, 64, 128)
LEARNING_RATE = 1e-3
# Tuned: in a short run, many small steps reach a lower loss than a few large ones.
PIXELS_PER_STEP = 12_800


class NormalisedDRUNet(torch.nn.Module):
    """A DRUNet whose input and output both have zero mean and unit variance."""

    def __init__(self, mean: float, std: float, sigma: float) -> None:
        super().__init__()
        self.mean, self.std, self.sigma = mean, std, sigma
        self.network = DRUNet(1, 1, nc=WIDTHS, nb=1, pretrained=None)

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        height, width = noisy.shape[-2:]
        scale = math.hypot(self.std, self.sigma)
        # On any other size deepinv pads further, or splits the image into overlapping quarters.
        padded = pad_images((noisy - self.mean) / scale, multiple=8, min_length=32)
        output = self.network(padded, self.sigma / scale)[..., :height, :width]
        return self.mean + self.std * output.float()


def train_network(
    model: NormalisedDRUNet, examples: torch.Tensor, batch: int, seconds: float
) -> tuple[int, float]:
    """Train on whole samples with fresh noise; return the number of steps and the seconds.

    Crops and flips are left out: they would discard the position information of aligned samples.
    """
    optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * compute_learning_rate_scale(
            elapsed / seconds
        )
        clean = examples[torch.randint(len(examples), (batch,))]
        with torch.autocast("cpu", torch.bfloat16, enabled=NATIVE_BF16):
            estimate = model(clean + model.sigma * torch.randn_like(clean))
        loss = torch.nn.functional.mse_loss(estimate, clean) / model.std**2
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
        steps += 1
    return steps, elapsed


def run_drunet(case: Case, seconds: float) -> Result:
    torch.manual_seed(0)
    examples = torch.from_numpy(case.examples)[:, None]
    model = NormalisedDRUNet(examples.mean().item(), examples.std().item(), case.sigma)
    model.to(memory_format=torch.channels_last)
    batch = max(2, PIXELS_PER_STEP // case.noisy[0].size)
    steps, fit_seconds = train_network(model, examples, batch, seconds)

    model.eval()
    estimate, apply_seconds = time_inference(model, case.noisy)
    return {
        "estimate": estimate,
        "fit_seconds": fit_seconds,
        "apply_seconds": apply_seconds,
        "apply_seconds_bf16": time_inference(model, case.noisy, bf16=True)[1],
        "settings": f"widths {WIDTHS[0]} to {WIDTHS[-1]}, 1 block, {steps} steps of {batch} "
        f"samples in {'bfloat16' if NATIVE_BF16 else 'float32'}",
    }
