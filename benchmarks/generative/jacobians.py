"""The time for the singular values of a Jacobian at 100 codes, against torch's own function."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.generative.models import (
    MNIST,
    PHANTOMS,
    add_noise,
    fit_cached,
    format_goal,
    load_dataset,
    time_call,
)
from sunlayer.assessment.stability import compute_singular_values

MODES = ("forward-mode", "reverse-mode")
MAX_REVERSE_OUTPUTS = 4096  # Limit: reverse mode takes gigabytes beyond this.


def generate_section() -> Iterator[str]:
    yield f"""## The Jacobian's spectrum

All singular values at 100 codes. The peer is `torch.autograd.functional.jacobian`, vectorised, in
the mode that was quicker on two codes, and then `torch.linalg.svdvals`. Reverse mode is not tried
on more than 4,096 outputs, where it takes gigabytes. Times are the least of three. The difference
is the largest in any singular value, over the largest at that code. The goal is 5 times.
These two models are fitted at `quick` effort, which gives networks of the same size.
Threads: {torch.get_num_threads()}.

| decoder | inputs, outputs | peer's mode | peer, s | sunlayer, s | times as fast | difference |
|---|---|---|---|---|---|---|"""
    for name, module, codes in generate_decoders():
        outputs = module(codes[:1]).numel()
        allowed = MODES if outputs <= MAX_REVERSE_OUTPUTS else MODES[:1]
        modes = {mode: partial(compute_reference, module, mode) for mode in allowed}
        mode = min(modes, key=lambda mode: time_best_of_three(modes[mode], codes[:2])[1])
        expected, baseline_seconds = time_best_of_three(modes[mode], codes)
        actual, seconds = time_best_of_three(partial(compute_singular_values, module), codes)
        speedup = baseline_seconds / seconds
        yield (
            f"| {name} | {codes.shape[1]}, {outputs:,} | {mode} | "
            f"{baseline_seconds:.3g} | {seconds:.3g} | "
            f"{speedup:.1f}, {format_goal(speedup >= 5)} | "
            f"{np.max(np.abs(actual - expected) / expected[:, :1]):.0e} |"
        )


def generate_decoders() -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    for name, method, sigma in ((PHANTOMS, "spherical-autoencoder", 5), (MNIST, "gan", 1)):
        model = fit_cached(name, method, sigma, "quick")[0].model_
        noisy = model.prepare(add_noise(load_dataset(name).test[:100, None], sigma, 4)).values
        codes = model.stage.infer_codes(noisy, model.standard_sigma)
        yield f"`{method}`, {name}", model.stage.decoder_module, codes
    torch.manual_seed(0)
    layers = [nn.Linear(20, 500), nn.ReLU(), nn.Linear(500, 500), nn.ReLU(), nn.Linear(500, 784)]
    module = nn.Sequential(*layers).to(codes).requires_grad_(False)
    yield "a user's module: three dense layers, untrained", module, torch.randn(100, 20).to(codes)


def time_best_of_three(function, codes) -> tuple[np.ndarray, float]:
    return min((time_call(function, codes) for _ in range(3)), key=lambda pair: pair[1])


def compute_reference(module: nn.Module, mode: str, codes: torch.Tensor) -> np.ndarray:
    jacobian = partial(torch.autograd.functional.jacobian, module, vectorize=True, strategy=mode)
    matrices = (jacobian(code[None]).reshape(-1, len(code)) for code in codes)
    return torch.stack([torch.linalg.svdvals(matrix) for matrix in matrices]).numpy(force=True)
