"""Certificates for the minimum slope of a layer's kernel, and rankings by figure of merit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from flint import arb

from sunlayer.sphere.certification.minimum import MinimumEnclosure, round_outward

Interval = tuple[float, float]
MERITS = {
    "accuracy": "Accuracy at a given noise",
    "scale_free_accuracy": "Accuracy at a given SNR",
    "margin": "Margin against local minima",
}
"""The label of each figure of merit, by its field name in a `Certificate`. Larger is better."""


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """The minimum slope of the kernel kappa, which decides whether denoising is guaranteed.

    Attributes
    ----------
    activation, n, gain
        The layer. For a stack, ``activation`` lists the layers, and n and gain are the first's.
    verdict : str
        ``"guaranteed"`` if tau > 0 is proved, ``"no guarantee"`` if tau = 0 is proved,
        ``"undecided"`` if the enclosure allows both, and ``"estimate"`` if nothing is proved.
    tau, T : (lower, upper)
        The infimum of |kappa'| on [-1, 1], and the paper's T = vol(S^n) tau. T is below the
        smallest float from about n = 450. For a stack, T is tau.
    minimum : (lower, upper)
        The minimum of kappa', with its sign.
    minimum_at : float
        A point t at which kappa' is at most the upper bound of ``minimum``.
    end_slope : (lower, upper)
        kappa'(1), the largest slope.
    power : float
        kappa(1), the mean square of every output.
    accuracy, scale_free_accuracy, margin : float
        The figures of merit, in floating point: kappa'(1); its ratio to the variance of the output;
        and the lower bound of tau over kappa'(1). A constant layer has 0 for each.
    log_volume : float
        The logarithm of T / tau.
    note : str
        For an estimate, the reason that the proof failed.
    """

    activation: str
    n: int
    gain: float
    verdict: str
    tau: Interval
    T: Interval
    minimum: Interval
    minimum_at: float
    end_slope: Interval
    power: float
    accuracy: float
    scale_free_accuracy: float
    margin: float
    log_volume: float
    note: str = ""

    @property
    def proved(self) -> bool:
        """Whether the intervals are rigorous enclosures."""
        return self.verdict != "estimate"

    @classmethod
    def from_balls(
        cls,
        minimum: MinimumEnclosure,
        end_slope: arb,
        log_volume: arb,
        variance: float,
        **fields: Any,
    ) -> Self:
        """Round the enclosures outward, and determine the verdict."""
        low, high = signed = round_outward(minimum.lower, minimum.upper)
        tau = max(0.0, low), max(0.0, high)
        verdict = "guaranteed" if low > 0 else "no guarantee" if high <= 0 else "undecided"
        accuracy = float(end_slope)
        return cls(
            verdict="estimate" if fields.get("note") else verdict,
            tau=tau,
            T=round_outward(*(log_volume.exp() * end for end in tau)),
            minimum=signed,
            minimum_at=float(minimum.argmin),
            end_slope=round_outward(end_slope, end_slope),
            accuracy=accuracy,
            scale_free_accuracy=accuracy / variance if variance else 0.0,
            margin=tau[0] / accuracy if accuracy else 0.0,
            log_volume=float(log_volume),
            **fields,
        )


def rank(certificates: Sequence[Certificate]) -> dict[str, dict[str, float]]:
    """Return, for each figure of merit, the activations with their values, best first.

    Parameters
    ----------
    certificates : sequence of Certificate

    Returns
    -------
    dict
        By the names in `MERITS`, a dict from activation to value.

    Examples
    --------
    >>> from sunlayer.sphere import certify
    >>> list(rank([certify(name, n=9) for name in ("relu", "softplus", "elu")])["accuracy"])
    ['elu', 'relu', 'softplus']
    """

    ranking = {}
    for merit in MERITS:
        values = {entry.activation: getattr(entry, merit) for entry in certificates}
        ranking[merit] = dict(sorted(values.items(), key=lambda item: -item[1]))
    return ranking
