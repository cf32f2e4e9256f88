"""The training loop of every network: Muon for the inner convolutions, and AdamW for the rest.

Muon (Jordan et al., 2024) orthogonalizes the momentum. In a run of a minute it reaches the error of
Adam in about half the steps. `torch.optim.Muon` takes only matrices, one at a time, and always
multiplies in bfloat16, which many processors emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW

from sunlayer.denoisers.network.architecture import Module, get_fast_dtype
from sunlayer.training.training_set import TrainingSet

# Tuned: for short runs, in which high rates matter more than stability near convergence.
_ADAM_RATE, _MUON_RATE, _MOMENTUM, _WEIGHT_DECAY = 3e-3, 2e-2, 0.93, 0.03
_ADAM_RATE_FACTORS = {"position": 5.0, "dense": 0.3}  # by top-level submodule
_ADAM_BETAS, _WARMUP_STEPS, _DECAY_FRACTION = (0.9, 0.99), 20, 0.7
_NEWTON_SCHULZ_STEPS = 4  # Tuned: trades time against the orthogonality of an update
_MIN_BFLOAT16_ELEMENTS = 20_000  # Tuned: a smaller product is faster in float32


def initialize_module(training: TrainingSet, build: Callable[..., Module], *args: Any) -> Module:
    """Return ``build(*args)``, seeded by the fit's generator. The global one is unchanged."""
    with torch.random.fork_rng(devices=[]):
        seed = int(torch.randint(2**62, (), generator=training.context.generator))
        torch.default_generator.manual_seed(seed)
        return build(*args).to(training.samples.device)


class Optimizer:
    """Muon for the kernels whose names start with one of `muon_prefixes`, and else AdamW."""

    def __init__(self, network: nn.Module, muon_prefixes: tuple[str, ...] = ()) -> None:
        by_rate, by_shape = defaultdict(list), defaultdict(list)
        for name, parameter in network.named_parameters():
            if parameter.ndim > 1 and name.startswith(muon_prefixes):
                by_shape[parameter.shape].append(parameter)
            else:
                factor = _ADAM_RATE_FACTORS.get(name.split(".")[0], 1.0)
                by_rate[_ADAM_RATE * factor].append(parameter)
        groups = [{"params": group, "peak_lr": rate} for rate, group in by_rate.items()]
        self._network = network
        self._adam = AdamW(groups, betas=_ADAM_BETAS, weight_decay=_WEIGHT_DECAY, fused=True)
        self._muon = [(group, _stack_kernels(group).zero_()) for group in by_shape.values()]

    @torch.no_grad()
    def step(self, loss: Tensor, learning_rate_scale: float) -> None:
        """Take one step on the gradient of `loss`, at this fraction of the peak learning rates."""
        self._network.zero_grad()
        loss.backward()
        for group in self._adam.param_groups:
            group["lr"] = learning_rate_scale * group["peak_lr"]
        self._adam.step()
        rate = learning_rate_scale * _MUON_RATE
        for kernels, momentum in self._muon:
            gradients = _stack_kernels([each.grad for each in kernels if each.grad is not None])
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalize(gradients.lerp_(momentum, _MOMENTUM))
            for kernel, update in zip(kernels, updates, strict=True):
                weights = kernel.movedim(1, -1)
                weights.mul_(1 - rate * _WEIGHT_DECAY).sub_(update.view(weights.shape), alpha=rate)

    def minimize(
        self,
        compute_loss: Callable[[int], Tensor],
        steps: Iterable[int],
        step_count: int,
        learning_rate_scale: float = 1.0,
    ) -> Iterator[int]:
        """Minimize ``compute_loss(step)``, and yield the number of completed steps after each.

        `steps` iterates over ``range(step_count)``. The learning rates follow a trapezoidal
        schedule: a linear warm-up, a plateau and a linear decay to zero.
        """
        for step in steps:
            with torch.enable_grad():
                loss = compute_loss(step)
            schedule = min((step + 1) / _WARMUP_STEPS, 1, (1 - step / step_count) / _DECAY_FRACTION)
            self.step(loss, learning_rate_scale * schedule)
            yield step + 1


def is_checkpoint(step: int, step_count: int, checkpoint_count: int) -> bool:
    """Whether `step`, counted from 1, ends one of `checkpoint_count` equal parts of a run."""
    return step * checkpoint_count % step_count < checkpoint_count


def _stack_kernels(kernels: Sequence[Tensor]) -> Tensor:
    return torch.stack([kernel.detach().movedim(1, -1).flatten(1) for kernel in kernels])


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Move every singular value toward 1, by a quintic Newton-Schulz iteration."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if x.numel() > _MIN_BFLOAT16_ELEMENTS:
        x = x.to(get_fast_dtype(x.device))
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        # Cited: the coefficients are those of Jordan et al. (2024).
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x
