"""How far a model's error lies from that of the oracle of its Gaussian mixture."""

from dataclasses import dataclass

from sunlayer.assessment.error import ErrorEstimate
from sunlayer.model.model import Model


@dataclass(frozen=True)
class RoomLeft:
    """The oracle gap: the excess risk over Tweedie's formula for the fitted mixture.

    That oracle bounds the error only on data that is exactly this mixture. Real data can be harder,
    and can have structure that lets a network do better.

    Attributes
    ----------
    oracle_mse : float
        Its error per value, in the data's units.
    share : float or None
        The relative excess MSE, 1 - oracle_mse / estimated_mse; negative if the model is
        better. None if the model's error is not known.
    share_interval : (float, float) or None
        From the 90% interval of the model's error.
    """

    oracle_mse: float
    share: float | None
    share_interval: tuple[float, float] | None


def compute_oracle_gap(model: Model, error: ErrorEstimate | None) -> RoomLeft | None:
    """Return the gap, unless the model has no oracle at its present noise level."""
    if model.diagnostics.oracle_mse is None or not model.removes_noise:
        return None
    oracle = model.diagnostics.oracle_mse * model.scaling.scale**2
    if error is None:
        return RoomLeft(oracle, None, None)
    excess, low, high = (1 - oracle / max(mse, 1e-300) for mse in (error.mse, *error.interval))
    return RoomLeft(oracle, excess, (low, high))
