"""Measurement operators for `invert`. Each acts on a batch of arrays or tensors.

>>> operator = Downsampling((4,), 2)
>>> operator(np.array([[1.0, 3.0, 5.0, 7.0]])), operator.adjoint(np.array([[2.0, 4.0]]))
(array([[2., 6.]]), array([[1., 1., 2., 2.]]))
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from math import ceil, prod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sunlayer.arrays.validation import convert_to_finite_reals, convert_to_reals
from sunlayer.errors import InputError, check_integer, check_number
from sunlayer.inversion.radon import SparseProduct, build_csr_pair, build_radon_matrix
from sunlayer.sphere.checks import check_size

Shape = int | Sequence[int]

_GAUSSIAN_TRUNCATION = 4  # Cited: standard deviations; the default of scipy's gaussian_filter.
_MAX_ANGLES = 2**16  # Limit: rejects a mistyped count before the angles are allocated.


class Operator(ABC):
    """Maps signals of shape (n, *shape) to measurements of shape (n, *measurement_shape)."""

    def __init__(self, shape: Shape, table: Tensor | None = None) -> None:
        self.shape, self._table = _check_shape(shape), table
        self._table_cache: dict[tuple[torch.dtype, torch.device], Any] = {}

    def __call__(self, signals: Any) -> Any:
        """Return the measurements, without noise: a tensor for a tensor, otherwise an array."""
        return self._apply(self._forward, signals, self.shape, "signals")

    @cached_property
    def measurement_shape(self) -> tuple[int, ...]:
        """The shape of one signal's measurements."""
        return self(np.zeros((1, *self.shape))).shape[1:]

    @abstractmethod
    def _forward(self, signals: Tensor) -> Tensor: ...

    def _get_table(self, signals: Tensor, prepare: Callable[[Tensor], Any] = Tensor.detach) -> Any:
        """Return ``prepare(table)`` with the dtype and device of `signals`, cached."""
        assert self._table is not None
        key = signals.dtype, signals.device
        if key not in self._table_cache:
            with torch.inference_mode(False):
                table = self._table.to(signals, copy=self._table.is_inference())
                self._table_cache[key] = prepare(table)
        return self._table_cache[key]

    def _apply(
        self, function: Callable[[Tensor], Tensor], batch: Any, shape: tuple[int, ...], name: str
    ) -> Any:
        if not isinstance(batch, Tensor):
            array = convert_to_reals(batch, name)
            array = np.array(array, np.float32 if array.dtype == np.float32 else float, order="C")
            return self._apply(function, torch.from_numpy(array), shape, name).numpy()
        if batch.shape[1:] != shape:
            raise InputError(
                f"{type(self).__name__} expects a batch of {name} of shape {shape} each; got "
                f"{name} of shape {tuple(batch.shape[1:])}, in a batch of shape "
                f"{tuple(batch.shape)}. Construct it for that shape, or add a first axis."
            )
        batch = batch if batch.is_floating_point() else batch.float()
        # Torch's transforms and reshapes raise on an empty batch.
        return function(batch) if len(batch) else function(batch.new_zeros(1, *shape))[:0]


class LinearOperator(Operator):
    """An operator A, with the adjoint for which <A x, y> = <x, adjoint(y)>."""

    def adjoint(self, measurements: Any) -> Any:
        """Return the back-projection of a batch of measurements."""
        return self._apply(self._backproject, measurements, self.measurement_shape, "measurements")

    def _backproject(self, measurements: Tensor) -> Tensor:
        create_graph = measurements.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            signals = measurements.new_zeros(len(measurements), *self.shape).requires_grad_()
            outputs = self._forward(signals)
            return torch.autograd.grad(outputs, signals, measurements, create_graph=create_graph)[0]


class CompressedSensing(LinearOperator):
    """``count`` random projections, with i.i.d. normal weights of variance 1 / count.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of one signal.
    count : int
    seed : int

    Attributes
    ----------
    matrix : ndarray of shape (count, elements in a signal)
    """

    def __init__(self, shape: Shape, count: int, *, seed: int = 0) -> None:
        size, count = prod(_check_shape(shape)), check_integer(count, "count", 1)
        check_size(count * size, "The matrix", "Use fewer measurements.")
        rng = np.random.default_rng(check_integer(seed, "seed", 0))
        self.matrix = rng.standard_normal((count, size)) / count**0.5
        super().__init__(shape, torch.from_numpy(self.matrix))

    def _forward(self, signals: Tensor) -> Tensor:
        return signals.flatten(1) @ self._get_table(signals).T


class Inpainting(LinearOperator):
    """The values where the mask ``known`` is true, in row-major order. Others may be NaN.

    Parameters
    ----------
    known : array of bool
        It has the shape of one signal. The measurements have shape (n, known.sum()).
    """

    def __init__(self, known: ArrayLike) -> None:
        mask = convert_to_reals(known, "known")
        if not np.isin(mask, (0, 1)).all() or not mask.any():
            values = np.unique(mask)[:4]
            raise InputError(f"known must be a boolean mask with at least one True; got {values}.")
        super().__init__(mask.shape)
        self._indices = np.flatnonzero(mask)

    def _forward(self, signals: Tensor) -> Tensor:
        return signals.flatten(1)[:, self._indices]


class Downsampling(LinearOperator):
    """Average pooling, for super-resolution. The last block along an axis may be smaller.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of one signal.
    factor : int or sequence of int
        The side length of a block: one number, or one for each axis, with 1 for channels.
    """

    def __init__(self, shape: Shape, factor: Shape) -> None:
        super().__init__(shape)
        factors = _broadcast_to_axes(factor, "factor", self.shape)
        self.factors = [check_integer(value, "factor", 1) for value in factors]

    def _forward(self, signals: Tensor) -> Tensor:
        for axis, factor in enumerate(self.factors, start=1):
            rows = signals.movedim(axis, -1)
            means = torch.avg_pool1d(rows.reshape(-1, 1, rows.shape[-1]), factor, ceil_mode=True)
            signals = means.view(*rows.shape[:-1], -1).movedim(-1, axis)
        return signals


class Blur(LinearOperator):
    """Zero-padded convolution with a kernel, whose center is at index ``length // 2``.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of one signal.
    kernel : array
        With as many axes as a signal; give it length 1 along channels.
    """

    def __init__(self, shape: Shape, kernel: ArrayLike) -> None:
        weights = convert_to_finite_reals(kernel, "kernel")
        super().__init__(shape, torch.from_numpy(weights.copy()))
        if weights.ndim != len(self.shape) or not weights.size:
            raise InputError(
                f"kernel has shape {weights.shape}, but signals have shape {self.shape}; "
                f"expected a non-empty kernel with ndim={len(self.shape)}."
            )

    @classmethod
    def gaussian(cls, shape: Shape, width: float | Sequence[float]) -> Self:
        """Blur with standard deviation ``width``: one number, or one for each axis (0 for none)."""
        shape, profiles = _check_shape(shape), []
        for std in _broadcast_to_axes(width, "width", shape):
            radius = ceil(_GAUSSIAN_TRUNCATION * check_number(std, "width", 0, max(shape)))
            profile = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(std, 1e-9)) ** 2)
            profiles.append(profile / profile.sum())
        return cls(shape, reduce(np.multiply.outer, profiles))

    def _forward(self, signals: Tensor) -> Tensor:
        kernel = self._get_table(signals)
        pairs = list(zip(self.shape, kernel.shape, strict=True))
        fft_shape = [n + k - 1 for n, k in pairs]
        spectrum = torch.fft.rfftn(signals, fft_shape) * torch.fft.rfftn(kernel, fft_shape)
        blurred = torch.fft.irfftn(spectrum, fft_shape)
        return blurred[:, *(slice(k // 2, k // 2 + n) for n, k in pairs)]


class Tomography(LinearOperator):
    """Parallel-beam projections of the last two axes, as (..., angles, bins).

    At 0 degrees the rays run down the columns, and the bins from left to right; larger angles
    rotate both counter-clockwise. Bins are one pixel wide, and cover the diagonal.

    Parameters
    ----------
    shape : sequence of int
        The shape of one signal: (..., height, width).
    angles : int or array of shape (angles,)
        In degrees, or the number of equally spaced angles in [0, 180).
    """

    def __init__(self, shape: Shape, angles: int | ArrayLike) -> None:
        if len(shape := _check_shape(shape)) < 2:
            raise InputError(f"Tomography needs images, with at least 2 axes; got shape={shape}.")
        if np.ndim(angles) == 0:
            count = check_integer(angles, "angles", 1, _MAX_ANGLES)
            angles = np.linspace(0, 180, count, endpoint=False)
        self.angles = convert_to_finite_reals(angles, "angles").ravel()
        check_integer(len(self.angles), "len(angles)", 1)
        super().__init__(shape, build_radon_matrix(shape[-2], shape[-1], self.angles))

    def _forward(self, signals: Tensor) -> Tensor:
        images = signals.reshape(-1, prod(self.shape[-2:]))
        sums = SparseProduct.apply(images.T, *self._get_table(signals, build_csr_pair)).T
        return sums.reshape(*signals.shape[:-2], len(self.angles), -1)


class PhaseRetrieval(Operator):
    """The magnitudes |A x| of another operator, such as `CompressedSensing`.

    Parameters
    ----------
    operator : Operator
        A. The signals and the measurements have its shapes.
    """

    def __init__(self, operator: Operator) -> None:
        if not isinstance(operator, Operator):
            raise InputError(f"operator must be an Operator; got {type(operator).__name__}.")
        super().__init__(operator.shape)
        self.operator = operator

    def _forward(self, signals: Tensor) -> Tensor:
        return self.operator(signals).abs()


class FourierMagnitude(Operator):
    """The magnitudes of the unitary Fourier transform, after padding each axis to twice its length.

    They are invariant to translation, negation and point reflection of the signal.

    Parameters
    ----------
    shape : int or sequence of int
        The shape of one signal.
    """

    def _forward(self, signals: Tensor) -> Tensor:
        return torch.fft.fftn(signals, [2 * length for length in self.shape], norm="ortho").abs()


def _check_shape(shape: Any) -> tuple[int, ...]:
    lengths = tuple(check_integer(n, "Each shape entry", 1) for n in np.ravel(shape).tolist())
    check_integer(len(lengths), "len(shape)", 1)
    check_size(prod(lengths), "A signal", "Use smaller signals.")
    return lengths


def _broadcast_to_axes(values: Any, name: str, shape: tuple[int, ...]) -> list[Any]:
    if np.shape(values) not in ((), (len(shape),)):
        raise InputError(f"{name} must be a scalar or one per axis of {shape}; got {values!r}.")
    return np.broadcast_to(values, len(shape)).tolist()
