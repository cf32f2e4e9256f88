"""The feasible sets of the latent vector."""

import numpy as np

from sunlayer.inversion.forward_models.model import Iterate
from sunlayer.sphere.checks import Array

# Tuned: far above the rounding error of a projection, and far below any useful step.
_BOUNDARY_SQUARED_NORM = 1 - 1e-9


class Domain:
    """The unconstrained domain, and the base of the constrained ones."""

    bounded = False

    def compute_std(self, latent_dim: int) -> float:
        """Return the approximate standard deviation of one coordinate of a random point."""
        return latent_dim**-0.5 if self.bounded else 1.0

    def sample_points(self, rng: np.random.Generator, count: int, latent_dim: int) -> Array:
        """Return random points: uniform on a bounded domain, and otherwise standard normal."""
        return self.project(rng.standard_normal((count, latent_dim)))

    def project(self, x: Array) -> Array:
        """Return the Euclidean projection onto the domain."""
        return x

    def compute_normal(self, point: Iterate) -> Array:
        """Return the unit normal of the constraint where it is active, and zero elsewhere."""
        return np.zeros_like(point.latent)

    def compute_step_fraction(self, x: Array, step: Array) -> Array | float:
        """Return the fraction of each step, at most 1, at which a constraint becomes active."""
        return 1.0


class UnitSphere(Domain):
    """Vectors of norm 1."""

    bounded = True

    def project(self, x: Array) -> Array:
        return x / np.sqrt(np.vecdot(x, x))[:, None]

    def compute_normal(self, point: Iterate) -> Array:
        return point.latent


class UnitBall(Domain):
    """Vectors of norm at most 1."""

    bounded = True

    def sample_points(self, rng: np.random.Generator, count: int, latent_dim: int) -> Array:
        directions = UnitSphere().sample_points(rng, count, latent_dim)
        return directions * rng.random((count, 1)) ** (1 / latent_dim)

    def project(self, x: Array) -> Array:
        return x / np.sqrt(np.maximum(np.vecdot(x, x), 1))[:, None]

    def compute_normal(self, point: Iterate) -> Array:
        x = point.latent
        is_active = (np.vecdot(x, x) > _BOUNDARY_SQUARED_NORM) & (np.vecdot(x, point.gradient) < 0)
        return x * is_active[:, None]

    def compute_step_fraction(self, x: Array, step: Array) -> Array:
        # The positive root t of |x + t step|^2 = 1, which is a t^2 + 2 b t = slack.
        a, b, slack = np.vecdot(step, step), np.vecdot(x, step), 1 - np.vecdot(x, x)
        root = slack / (b + np.sqrt(b**2 + a * np.abs(slack)))
        return np.where(slack > 1 - _BOUNDARY_SQUARED_NORM, np.minimum(root, 1), 1)


DOMAINS = {"sphere": UnitSphere(), "ball": UnitBall(), "free": Domain()}
