"""The options of a fit, declared once for `denoise`, `fit`, `Denoiser` and the commands."""

from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, fields
from inspect import Parameter, signature
from typing import Any, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def declare_option(default: Any, metavar: str | None, help_text: str) -> Any:
    """Return a dataclass field with the metadata from which the command builds its option."""
    return field(default=default, metadata={"metavar": metavar, "help": help_text})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each option's type, default and help. `Settings` validates the values."""

    sigma: float | None = declare_option(
        None,
        "S",
        "Standard deviation of the noise, in the data's units, or a file with one for each "
        "element. Measured if not given.",
    )
    noise: str = declare_option(
        "auto",
        "MODEL",
        "auto, white, per-channel, per-feature, per-sample, spatial, poisson-gaussian, poisson, "
        "rician, speckle, clipped, correlated, heavy-tailed or stripes. Join several by +.",
    )
    method: str = declare_option(
        "auto",
        "NAME",
        "auto, rescale, pca, linear, mixture, network, skip-autoencoder, bottleneck, "
        "spherical-autoencoder or gan.",
    )
    effort: str = declare_option("standard", "LEVEL", "quick, standard or thorough.")
    activation: str | None = declare_option(
        None, "NAME", "For spherical-autoencoder and gan; elu by default."
    )
    axes: str | None = declare_option(
        None, "SYX", "A letter for each axis: S samples; T, Z, Y and X; C channels; R repeats."
    )
    protect: bool = declare_option(True, None, "Detect outliers, and keep them in the result.")
    despike: bool = declare_option(False, None, "Replace isolated spikes, such as cosmic rays.")
    fill_missing: bool = declare_option(False, None, "Replace missing elements by their estimate.")
    seed: int = declare_option(0, "N", "One seed gives one result on a given machine.")
    device: str | None = declare_option(
        None, "D", "cpu, cuda or cuda:N. By default a GPU if there is one."
    )


class OptionKeywords(TypedDict, total=False):
    """The keyword-only `Options`, for type checkers and editors."""

    noise: str
    method: str
    effort: str
    activation: str | None
    axes: str | None
    protect: bool
    despike: bool
    fill_missing: bool
    seed: int
    device: str | None


def add_options(
    function: Function,
    options: Iterable[Field[Any]] = fields(Options),
    annotate: Callable[[Field[Any]], Any] = lambda option: option.type,
) -> Function:
    """Show `options` in place of ``**options`` in the signature of `function`.

    `help`, notebooks, scikit-learn and Typer all read that signature.
    """
    declared = signature(function)
    parameters = list(declared.parameters.values())[:-1] + [
        Parameter(
            each.name, Parameter.KEYWORD_ONLY, default=each.default, annotation=annotate(each)
        )
        for each in options
        if each.name not in declared.parameters
    ]
    vars(function)["__signature__"] = declared.replace(parameters=parameters)
    function.__annotations__.update({each.name: each.annotation for each in parameters[1:]})
    return function
