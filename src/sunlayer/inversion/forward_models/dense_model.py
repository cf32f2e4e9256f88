"""A dense layer and an optional matrix operator, with analytic derivatives in NumPy."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sunlayer.inversion.forward_models.model import ForwardModel, Iterate, Linearization
from sunlayer.inversion.solvers.domains import Domain
from sunlayer.sphere import DenseLayer
from sunlayer.sphere.checks import Array

# Tuned: per-call overhead against keeping the activation's temporaries in the CPU cache.
_CHUNK_BYTES = 2**17
# Tuned: the float32 phase adds fixed overhead, which only a batch of this size recovers.
_MIN_FLOAT32_ELEMENTS = 2**13
# Derived: the square of a residual much below this underflows in float32 (tiny = 1.2e-38).
_MIN_FLOAT32_RESIDUAL = 1e-15
# Tuned: cost against accuracy of the Gauss-Hermite rule for means over a normal pre-activation.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_WEIGHTS /= _WEIGHTS.sum()
# Tuned: skipping restarts against missing the global minimum. The slopes at the two central
# nodes must exceed this fraction of the largest slope, which excludes ReLU.
_MIN_RELATIVE_SLOPE = 0.1


class DenseModel(ForwardModel):
    """``operator @ layer(x)``. The `jacobian_state` is the activation's slope at each output."""

    def __init__(
        self, layer: DenseLayer, operator: Array | None, domain: Domain, dtype: Any = np.float64
    ) -> None:
        self.layer, self.operator, self.latent_dim = layer, operator, layer.latent_dim
        self.dtype, self.epsilon = dtype, float(np.finfo(dtype).eps)
        self.signal_shape, self.is_smooth = layer.matrix.shape[:1], layer.activation.kinkless
        if operator is not None:
            self._check_matrix(operator)
        self.measurement_shape = self.signal_shape if operator is None else operator.shape[:1]
        self._matrix, self._domain = np.multiply(layer.gain, layer.matrix, dtype=dtype), domain
        # Freeing a large untouched allocation raises glibc's mmap threshold. Otherwise the working
        # arrays are unmapped and page-faulted in again at every step, which doubles the time.
        np.empty(16 * self.block_elements)

    @cached_property
    def is_unimodal(self) -> bool:
        """The layer is strictly monotone on typical inputs, with at least 2 outputs per input."""
        slopes = self._quadrature[1]
        monotone = slopes.min() >= 0 and (slopes[3:5] > _MIN_RELATIVE_SLOPE * slopes.max()).all()
        return monotone and self.operator is None and len(self._matrix) >= 2 * self.latent_dim

    def get_approximation(self, row_count: int) -> ForwardModel | None:
        is_large = row_count * len(self._matrix) >= _MIN_FLOAT32_ELEMENTS
        return self._float32_model if is_large and self.operator is None else None

    def convert_array(self, array: Array) -> Array:
        return array.astype(self.dtype, copy=False)

    def evaluate(self, latent: Array, targets: Array) -> Iterate:
        values = self.convert_array(latent) @ self._matrix.T
        slopes = np.empty_like(values)
        for chunk in _iterate_chunks(values):
            values[chunk], slopes[chunk] = self._activate_with_slope(values[chunk])
        residual = self._apply_operator(values)
        residual -= targets
        objective = np.vecdot(residual, residual).astype(float)
        cotangent = residual if self.operator is None else residual @ self.operator
        cotangent *= self._apply_scales(slopes)
        return Iterate(latent, objective, np.asarray(cotangent @ self._matrix, float), slopes)

    def compute_objective(self, latent: Array, targets: Array) -> Array:
        residual = self.predict(latent)
        residual -= targets
        return np.vecdot(residual, residual)

    def predict(self, latent: Array) -> Array:
        return self._apply_operator(self._compute_activations(latent))

    def compute_gram(self, point: Iterate, directions: Array) -> Array:
        count, k, d = directions.shape
        jvp = (self.convert_array(directions.reshape(-1, d)) @ self._matrix.T).reshape(count, k, -1)
        jvp *= point.jacobian_state[:, None]
        jvp = self._apply_operator(jvp.reshape(count * k, -1)).reshape(count, k, -1)
        return np.asarray(jvp @ jvp.mT, float)

    def compute_result(self, latent: Array, targets: Array) -> tuple[Array, Array]:
        activations = self._compute_activations(latent)
        residual = self._apply_operator(activations) - targets
        return self._apply_scales(activations), np.vecdot(residual, residual)

    def linearize(self) -> Linearization:
        values, slopes = self._quadrature
        matrix = self._matrix.T * np.copysign(np.sqrt(_WEIGHTS @ slopes**2), _WEIGHTS @ slopes)
        offset = self._apply_operator(_WEIGHTS @ values)
        return Linearization(offset, self._apply_operator(matrix), 0.0)

    @cached_property
    def _float32_model(self) -> ForwardModel:
        return Float32DenseModel(self.layer, self._domain)

    @cached_property
    def _quadrature(self) -> tuple[Array, Array]:
        """Values and slopes at the quadrature nodes of each approximately normal pre-activation."""
        row_norms = np.sqrt(np.vecdot(self._matrix, self._matrix))
        latent_std = self._domain.compute_std(self.latent_dim)
        return self._activate_with_slope(np.outer(_NODES * latent_std, row_norms))

    def _activate_with_slope(self, inputs: Array) -> tuple[Array, Array]:
        slopes = np.empty_like(inputs)  # `derivative` may return `inputs` itself, or a scalar
        slopes[:] = self.layer.activation.derivative(inputs)
        return self.layer.activation.value(inputs), slopes

    def _activate(self, inputs: Array) -> Array:
        return self.layer.activation.value(inputs)

    def _compute_activations(self, latent: Array) -> Array:
        values = self.convert_array(latent) @ self._matrix.T
        for chunk in _iterate_chunks(values):
            values[chunk] = self._activate(values[chunk])
        return values

    def _apply_scales(self, outputs: Array) -> Array:
        scales = self.layer.scales
        return outputs if scales is None else np.multiply(outputs, scales, dtype=self.dtype)

    def _apply_operator(self, outputs: Array) -> Array:
        scaled = self._apply_scales(outputs)
        return scaled if self.operator is None else scaled @ self.operator.T


class Float32DenseModel(DenseModel):
    """The same layer in float32, with the activation's fused `value_and_slope` if it has one."""

    def __init__(self, layer: DenseLayer, domain: Domain) -> None:
        super().__init__(layer, None, domain, np.float32)
        self.absolute_error = _MIN_FLOAT32_RESIDUAL
        if layer.activation.value_and_slope:
            scales = np.ones(self.signal_shape) if layer.scales is None else layer.scales
            self.absolute_error += self.epsilon / 4 * float(np.linalg.norm(scales))

    def _activate_with_slope(self, inputs: Array) -> tuple[Array, Array]:
        return (self.layer.activation.value_and_slope or super()._activate_with_slope)(inputs)

    def _activate(self, inputs: Array) -> Array:
        return self._activate_with_slope(inputs)[0]


def _iterate_chunks(rows: Array) -> Iterator[slice]:
    size = max(1, _CHUNK_BYTES // rows[0].nbytes)
    return (slice(start, start + size) for start in range(0, len(rows), size))
