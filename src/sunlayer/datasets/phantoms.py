"""The Shepp-Logan phantom and the two random classes of the SUNLayer paper."""

import numpy as np
from numpy.typing import NDArray

from sunlayer.errors import InputError

# Cited: Shepp and Logan (1974), with the intensities of Toft (1996). The columns are the semi-axes
# a and b, the center x and y, the counter-clockwise angle in degrees, and the intensity.
_ELLIPSES = np.array(
    [
        [0.69, 0.92, 0, 0, 0, 1],
        [0.6624, 0.874, 0, -0.0184, 0, -0.8],
        [0.11, 0.31, 0.22, 0, -18, -0.2],
        [0.16, 0.41, -0.22, 0, 18, -0.2],
        [0.21, 0.25, 0, 0.35, 0, 0.1],
        [0.046, 0.046, 0, 0.1, 0, 0.1],
        [0.046, 0.046, 0, -0.1, 0, 0.1],
        [0.046, 0.023, -0.08, -0.605, 0, 0.1],
        [0.023, 0.023, 0, -0.606, 0, 0.1],
        [0.023, 0.046, 0.06, -0.605, 0, 0.1],
    ]
)
# Cited: the perturbations of the SUNLayer paper's two classes.
_MAX_ROTATION_DEGREES, _SCALE_RANGE = 30, (0.8, 1.2)


def _rasterize_ellipses(ellipses: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    grid = np.linspace(-1, 1, size)
    image = np.zeros((size, size))
    for a, b, x0, y0, degrees, intensity in ellipses:
        x, y = grid[None, :] - x0, grid[::-1, None] - y0
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        image[((x * cos + y * sin) / a) ** 2 + ((y * cos - x * sin) / b) ** 2 <= 1] += intensity
    return image


def shepp_logan(size: int = 128) -> NDArray[np.float64]:
    """Return the phantom with Toft's intensities, on a ``size`` x ``size`` grid over [-1, 1]^2.

    Parameters
    ----------
    size : int

    Returns
    -------
    ndarray of shape (size, size)
    """
    return _rasterize_ellipses(_ELLIPSES, size)


def random_phantoms(
    count: int, *, kind: int = 1, size: int = 128, seed: int = 0
) -> NDArray[np.float32]:
    """Draw random phantoms, each scaled to mean 0 and variance 1.

    Parameters
    ----------
    count : int
        Number of images.
    kind : {1, 2}
        Class 1 rotates each ellipse about its center by up to 30 degrees. Class 2 also
        scales each semi-axis by up to 20%.
    size : int
        Side length of an image, in pixels.
    seed : int
        Seed of the random generator.

    Returns
    -------
    ndarray of shape (count, size, size)
    """
    if kind not in (1, 2):
        raise InputError(f"kind must be 1 or 2; got {kind!r}.")
    rng = np.random.default_rng(seed)
    images = np.empty((count, size, size), np.float32)
    for out in images:
        ellipses = _ELLIPSES.copy()
        ellipses[:, 4] += rng.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES, len(ellipses))
        if kind == 2:
            ellipses[:, :2] *= rng.uniform(*_SCALE_RANGE, (len(ellipses), 2))
        image = _rasterize_ellipses(ellipses, size)
        out[:] = (image - image.mean()) / image.std()
    return images
