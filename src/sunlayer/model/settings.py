"""The options of a fit, validated."""

from dataclasses import dataclass
from numbers import Integral

from sunlayer.activations import get_activation
from sunlayer.denoisers.methods import METHODS, describe_decoder_methods
from sunlayer.errors import InputError, check_choice
from sunlayer.noise import check_noise
from sunlayer.options import Options
from sunlayer.samples.checks import check_sigma, resolve_device
from sunlayer.training.budget import EFFORTS


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The parameters of `Denoiser`. The constructor raises `InputError` for an invalid value."""

    fit_on: str = "noisy"

    def __post_init__(self) -> None:
        sigma = check_sigma(self.sigma)
        check_noise(self.noise)
        check_choice("fit_on", self.fit_on, ("noisy", "clean"))
        check_choice("method", self.method, METHODS)
        check_choice("effort", self.effort, EFFORTS)
        if self.activation is not None:
            if not (METHODS[self.method].has_decoder and isinstance(self.activation, str)):
                raise InputError(
                    f"activation must be a name, and requires method {describe_decoder_methods()}; "
                    f"got activation={self.activation!r} and method={self.method!r}."
                )
            get_activation(self.activation)
        if not isinstance(self.seed, Integral) or not 0 <= int(self.seed) < 2**63:
            raise InputError(f"seed must be an integer from 0 to 2**63 - 1; got {self.seed!r}.")
        resolve_device(self.device)
        # NumPy and torch scalars become Python scalars, which JSON can hold.
        flags = {name: bool(vars(self)[name]) for name in ("protect", "despike", "fill_missing")}
        vars(self).update(flags, sigma=sigma, seed=int(self.seed))
