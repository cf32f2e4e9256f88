"""A polynomial layer as a map between spheres, with its kernel in exact arithmetic."""

import math
from typing import Any

from array_api_compat import array_namespace
from flint import fmpq, fmpq_poly

from sunlayer.activations import Activation, get_activation
from sunlayer.errors import InputError, check_integer
from sunlayer.sphere.checks import check_gain, check_vectors
from sunlayer.sphere.harmonics import harmonic_basis, harmonic_dimension, iterate_zonal
from sunlayer.sphere.layer import MAX_POLYNOMIAL_DEGREE

MAX_FEATURES = 100_000  # Limit: harmonics that a layer evaluates, over all degrees
MAX_INPUTS = 2048  # Limit: inputs of a layer that is evaluated; the basis loops over them


def get_polynomial_coefficients(activation: str | Activation) -> list[float]:
    """Return the coefficients of a polynomial that is not constant, without trailing zeros."""
    resolved = get_activation(activation)
    degree = max((k for k, term in enumerate(resolved.coefficients) if term), default=0)
    if not 1 <= degree <= MAX_POLYNOMIAL_DEGREE:
        raise InputError(
            f"activation must be a polynomial of degree 1 to {MAX_POLYNOMIAL_DEGREE}; got "
            f"{resolved.name}. Use Layer(activation, n, gain).truncated(degree)."
        )
    return list(resolved.coefficients[: degree + 1])


class FeatureMap:
    """The output of a polynomial layer in the harmonic basis, scaled to unit length.

    Calling it maps arrays or tensors of shape (..., n + 1) to (..., output_dim), with
    Phi(x).Phi(x') = kernel(x.x'). Nothing of that size is built before a call.

    Attributes
    ----------
    kernel : flint.fmpq_poly
        kappa / kappa(1), with exact rational coefficients.
    weights : dict
        The fraction w_k / kappa(1) of each degree k that is present.
    latent_dim, output_dim : int
    """

    def __init__(self, activation: str | Activation, n: int, gain: float = 1.0) -> None:
        self.activation = get_activation(activation)
        self.n, self.gain = check_integer(n, "n, the dimension of the sphere,", 1), check_gain(gain)
        terms = get_polynomial_coefficients(activation)
        theta = fmpq_poly([_to_rational(term) for term in terms])
        theta = theta(fmpq_poly([0, _to_rational(self.gain)]))
        polynomials = list(iterate_zonal(self.n, theta.degree(), fmpq_poly([0, 1])))
        means = [_integrate_polynomial(theta * p, self.n) for p in polynomials]
        power = _integrate_polynomial(theta * theta, self.n)
        dimensions = {k: harmonic_dimension(self.n, k) for k, b in enumerate(means) if b}
        weights = {k: count * means[k] ** 2 / power for k, count in dimensions.items()}

        self.kernel = sum((polynomials[k] * weight for k, weight in weights.items()), fmpq_poly())
        self.weights = {k: float(weight) for k, weight in weights.items()}
        self.latent_dim = self.n + 1
        self.output_dim = sum(dimensions.values())
        self._signs = [1 if b > 0 else -1 for b in means]

    def check_buildable(self) -> None:
        """Raise `InputError` if the layer exceeds the limits on inputs or harmonics."""
        features = harmonic_dimension(self.n + 1, max(self.weights))
        if features > MAX_FEATURES or self.latent_dim > MAX_INPUTS:
            raise InputError(
                f"A layer with {_format_count(self.latent_dim)} inputs and "
                f"{_format_count(features)} harmonics is too large to build: the limits are "
                f"{MAX_INPUTS:,} and {MAX_FEATURES:,}. Use fewer layers or a lower degree."
            )

    def __call__(self, x: Any) -> Any:
        """Return the features of unit vectors."""
        self.check_buildable()
        x = check_vectors(x, self.latent_dim)
        blocks = harmonic_basis(x, max(self.weights))
        features = [self._compute_scale(k) * blocks[k] for k in self.weights]
        return array_namespace(x).concat(features, axis=-1)

    def linear_inverse(self, features: Any) -> Any:
        """Return x from the block of degree 1 in its features, or None if it has no such block."""
        if 1 not in self.weights:
            return None
        start = 1 if 0 in self.weights else 0
        block = features[..., start : start + self.latent_dim]
        return block / (self._compute_scale(1) * math.sqrt(self.latent_dim))

    def _compute_scale(self, k: int) -> float:
        return self._signs[k] * math.sqrt(self.weights[k] / harmonic_dimension(self.n, k))


def _to_rational(value: float) -> fmpq:
    return fmpq(*value.as_integer_ratio())


def _integrate_polynomial(p: fmpq_poly, n: int) -> fmpq:
    """Return the mean of a polynomial in one coordinate of S^n."""
    total, moment = fmpq(0), fmpq(1)
    for j, coefficient in enumerate(p.coeffs()[::2]):
        total, moment = total + coefficient * moment, moment * (2 * j + 1) / (n + 2 * j + 1)
    return total


def _format_count(number: int) -> str:
    return f"{number:,}" if number < 10**12 else f"about 1e{round(math.log10(number))}"
