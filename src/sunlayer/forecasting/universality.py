"""Gaussian universality: whether a mixture predicts the skip autoencoder's MSE on the data."""

from dataclasses import dataclass, replace

import numpy as np

from sunlayer.denoisers.autoencoder import build_setup, train_autoencoder
from sunlayer.forecasting.pilot import Pilot
from sunlayer.forecasting.specs import UNIVERSALITY_METHOD
from sunlayer.replica import corrupt

_TEST_ELEMENTS, _MIN_TEST_SAMPLES = 2**19, 50  # Limit: of the synthetic test set
_TOLERANCE = 0.15  # Tuned: trades use of the replica theory for the risk that it does not apply


@dataclass(frozen=True)
class Universality:
    """The skip autoencoder's test MSE, after training on ``samples`` examples.

    Attributes
    ----------
    on_data : float
        The cross-validated MSE on the pilot.
    on_twin : float
        The MSE on the surrogate: the Gaussian mixture that was fitted to the pilot.
    theory : float
        The asymptotic MSE for that mixture.
    holds : bool
        Whether each is within 15% of the previous one. If not, no small mixture describes the
        data, usually because a few samples have much of its power.
    """

    samples: int
    on_data: float
    on_twin: float
    theory: float
    holds: bool


def check_universality(pilot: Pilot, mse_scale: float, seed: int) -> Universality | None:
    """Compare the three MSEs, each multiplied by `mse_scale`. None if the theory does not apply."""
    setup, diagnostics = (
        build_setup(pilot.training, -1, skip=True),
        pilot.get_regularization_diagnostics(UNIVERSALITY_METHOD),
    )
    if diagnostics is None or setup.surrogate is None:
        return None
    point, mixture = pilot.cross_validate(UNIVERSALITY_METHOD), setup.surrogate.mixture
    count, rng = min(round(point.size), len(setup.examples)), np.random.default_rng(seed)
    simulated = replace(setup, examples=mixture.sample(count, rng))
    autoencoder, _ = train_autoencoder(simulated, diagnostics.penalty, pilot.training)
    clean = mixture.sample(max(_MIN_TEST_SAMPLES, _TEST_ELEMENTS // mixture.size), rng)
    surrogate_mse = np.square(autoencoder(corrupt(clean, setup.delta, rng)) - clean).mean()
    theory_mse = setup.predict_mse(count, diagnostics.penalty)
    mse = mse_scale * np.array([point.value, surrogate_mse * setup.scale**2, theory_mse])
    holds = bool((abs(np.diff(mse)) <= _TOLERANCE * mse[:-1]).all())
    return Universality(count, float(mse[0]), float(mse[1]), float(mse[2]), holds)
