"""The rotation-invariant mixture, on images at uniformly random angles."""

import numpy as np
import pytest
import torch

import sunlayer as sl
from sunlayer.mixture.steerable import fit_steerable_basis


def render_particles(angles, side=24, center=12):
    """Return three Gaussian blobs, rendered analytically at each angle."""
    line = np.arange(side) - center
    grid = (line[:, None] * 1j + line) * np.exp(-1j * angles)[:, None, None]
    blobs = ((5, 3), (-3 + 4j, 2), (-2 - 5j, 4))
    return sum(height * np.exp(-(np.abs(grid - position) ** 2) / 6) for position, height in blobs)


def test_rotation_multiplies_each_coordinate_by_a_phase():
    images = torch.tensor(render_particles(np.linspace(0, 6, 40))).float()
    basis = fit_steerable_basis(images, 12, 1.0, False, 20)
    points = torch.view_as_complex(
        (images.flatten(1) @ basis.components.flatten(1)).view(40, -1, 2)
    )
    expected = points[0] * torch.exp(1j * basis.orders * 6)
    assert (points[-1] - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("center", [11.5, 12])
def test_invariant_mixture_halves_mse_of_linear_filter(center, add_noise, mse):
    clean = render_particles(np.random.default_rng(0).uniform(0, 2 * np.pi, 150), center=center)
    noisy = add_noise(clean, 2)
    mixture, linear = (sl.denoise(noisy, method=m, effort="quick") for m in ("mixture", "linear"))
    assert "at every angle" in mixture.recipe
    assert mse(mixture.data, clean) < 0.5 * mse(linear.data, clean)


def test_aligned_images_get_no_invariant_mixture(add_noise):
    noisy = add_noise(render_particles(np.random.default_rng(0).normal(0, 0.2, 60)), 1)
    assert "angle" not in sl.denoise(noisy, method="mixture", effort="quick").recipe
