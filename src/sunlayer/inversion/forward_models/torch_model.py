"""Any differentiable torch generator and operator, evaluated on their own device."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sunlayer.errors import InputError
from sunlayer.inversion.forward_models.model import ForwardModel, Iterate, Linearization
from sunlayer.inversion.solvers.domains import Domain
from sunlayer.sphere.checks import Array, check_size, convert_like

TensorFunction = Callable[[Tensor], Tensor]

# Tuned: accuracy of the linearization against generator calls. It uses about this many
# directions, in at least two orthogonal frames.
_REGRESSION_DIRECTIONS = 32


@contextmanager
def use_exact_convolutions() -> Iterator[None]:
    """Make cuDNN deterministic, and disable its default rounding of float32 to TF32."""
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        # Torch raises if the user has set `fp32_precision`; that setting takes precedence.
        with suppress(RuntimeError):
            stack.enter_context(cudnn.flags(cudnn.enabled, deterministic=True, allow_tf32=False))
        yield


@contextmanager
def use_evaluation_mode(*functions: object) -> Iterator[None]:
    """Put any modules in evaluation mode, where rows are independent, and restore them on exit."""
    with ExitStack() as stack:
        modules = [function for function in functions if isinstance(function, torch.nn.Module)]
        for module in modules:
            for submodule in module.modules():
                stack.callback(setattr, submodule, "training", submodule.training)
            module.eval()
        with torch.inference_mode(False), torch.no_grad(), use_exact_convolutions():
            yield


def get_template_tensor(*functions: object, measurements: Any) -> Tensor:
    """Return an empty tensor with the dtype and device of the first module, or of the data."""
    is_float32 = getattr(measurements, "dtype", None) in (np.float32, torch.float32)
    device = measurements.device if isinstance(measurements, Tensor) else None
    default = torch.empty(0, dtype=torch.float32 if is_float32 else torch.float64, device=device)
    modules = [function for function in functions if isinstance(function, torch.nn.Module)]
    weights = (w for module in modules for w in chain(module.parameters(), module.buffers()))
    return next((w for w in weights if w.is_floating_point()), default).new_empty(0)


class TorchModel(ForwardModel):
    """``operator(generator(x))``. The `jacobian_state` is the prediction.

    Gradients come from autograd. Jacobian-vector products affect only the step, so they are
    forward differences, which need no forward-mode rule and cost one evaluation.
    """

    def __init__(
        self, generator: Any, operator: Any, latent_dim: int, domain: Domain, template: Tensor
    ) -> None:
        self.generator, self.latent_dim = generator, latent_dim
        self._domain, self._template = domain, template
        self.is_smooth = operator is None and getattr(generator, "kinkless", None) is True
        self.dtype = np.float64 if template.dtype == torch.float64 else np.float32
        self.epsilon = torch.finfo(template.dtype).eps
        probe = self.convert_array(domain.sample_points(np.random.default_rng(0), 2, latent_dim))
        with torch.enable_grad():
            signal = compute_checked_output(generator, probe.requires_grad_(), "generator")
            self.signal_shape = tuple(signal.shape[1:])
            self.operator = self._wrap_operator(operator)
            prediction = compute_checked_output(self.operator, signal, "operator")
        self.measurement_shape = tuple(prediction.shape[1:])
        self._batch_size = max(1, self.block_elements // signal[0].numel())
        check_size(latent_dim * prediction[0].numel(), "The Jacobian", "Use fewer measurements.")

    def convert_array(self, array: Array) -> Tensor:
        return convert_like(array, self._template)

    def evaluate(self, latent: Array, targets: Tensor) -> Iterate:
        with torch.enable_grad():
            x = self.convert_array(latent).requires_grad_()
            output = self._forward(x)
        residual = output.detach() - targets
        (gradient,) = torch.autograd.grad(output, x, residual)
        return Iterate(latent, _sum_squares(residual), _to_numpy(gradient), output.detach().clone())

    def compute_objective(self, latent: Array, targets: Tensor) -> Array:
        return _sum_squares(self._forward_batched(latent) - targets)

    def predict(self, latent: Array) -> Array:
        return _to_numpy(self._forward_batched(latent))

    def compute_gram(self, point: Iterate, directions: Array) -> Array:
        step = math.sqrt(self.epsilon) * np.maximum(np.linalg.norm(point.latent, axis=1), 1)
        scales = np.linalg.norm(directions, axis=2, keepdims=True) / step[:, None, None]
        x = point.latent[:, None] + np.nan_to_num(directions / scales)
        outputs = self._forward_batched(x.reshape(-1, self.latent_dim)).unflatten(0, x.shape[:2])
        differences = (outputs - point.jacobian_state[:, None]).double()
        return _to_numpy(differences @ differences.mT) * scales * scales.mT

    def compute_result(self, latent: Array, targets: Tensor) -> tuple[Array, Array]:
        signal = self.generator(self.convert_array(latent))
        signal_copy = _to_numpy(signal)  # the operator may modify `signal` in place
        return signal_copy, _sum_squares(self.operator(signal).reshape(len(signal), -1) - targets)

    def linearize(self) -> Linearization:
        # Regress on random orthogonal frames and their negatives, for which X^T X is diagonal.
        d, rng = self.latent_dim, np.random.default_rng(0)
        frame_count = max(2, _REGRESSION_DIRECTIONS // d)
        radius = self._domain.compute_std(d) * math.sqrt(d)
        origin = np.nan_to_num(self.predict(np.eye(1, d) * radius)[0], posinf=0, neginf=0)
        mean, matrix, power = np.zeros_like(origin), np.zeros((d, len(origin))), 0.0
        for _ in range(frame_count):
            frame = np.linalg.qr(rng.standard_normal((d, d))).Q
            for x in (radius * frame, -radius * frame):
                y = np.nan_to_num(self.predict(x) - origin, posinf=0, neginf=0)
                mean += y.mean(axis=0) / (2 * frame_count)
                matrix += x.T @ y / (2 * frame_count * radius**2)
                power += np.vecdot(y, y).mean() / (2 * frame_count)
        ridge = (power - mean @ mean) / radius**2 - np.vecdot(matrix, matrix).mean()
        return Linearization(origin + mean, matrix, ridge)

    def _forward(self, x: Tensor) -> Tensor:
        return self.operator(self.generator(x)).reshape(len(x), -1)

    def _forward_batched(self, latent: Array) -> Tensor:
        batches = self.convert_array(latent).split(self._batch_size)
        return torch.cat([self._forward(x) for x in batches])

    def _wrap_operator(self, operator: TensorFunction | Array | None) -> TensorFunction:
        if operator is None:
            return lambda signal: signal
        if callable(operator):
            return operator
        self._check_matrix(operator)
        matrix = self.convert_array(operator)
        return lambda signal: signal.reshape(len(signal), -1) @ matrix.T


def _to_numpy(tensor: Tensor) -> Array:
    return tensor.double().numpy(force=True).copy()


def _sum_squares(residual: Tensor) -> Array:
    return _to_numpy(residual.double().square().sum(dim=1))


def compute_checked_output(function: TensorFunction, batch: Tensor, name: str) -> Tensor:
    """Return ``function(batch)``; raise `InputError` unless it is a real, differentiable batch."""
    try:
        output = function(batch)
    except InputError:
        raise
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} raised an error on a {batch.dtype} tensor of shape {tuple(batch.shape)}: "
            f"{error} It must accept a batch along the first axis; also check latent_dim."
        ) from error
    if not isinstance(output, Tensor) or output.shape[:1] != batch.shape[:1] or not output.numel():
        actual = getattr(output, "shape", type(output).__name__)
        raise InputError(f"{name} must return a tensor with {len(batch)} rows; got {actual}.")
    if not output.is_floating_point() or not output.requires_grad:
        raise InputError(
            f"{name} must be differentiable and real-valued; got {output.dtype} with requires_grad="
            f"{output.requires_grad}. Do not detach it; use torch.view_as_real for complex values."
        )
    return output
