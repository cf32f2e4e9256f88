"""``sunlayer certify``."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sunlayer.cli import options
from sunlayer.cli.console import print_json, run_command
from sunlayer.plain import to_json_compatible

if TYPE_CHECKING:
    from sunlayer.sphere import Certificate


def certify(
    activations: Annotated[
        list[str],
        Argument(
            metavar="ACTIVATION...",
            help="Such as elu, gelu or tanh; poly:0,1,0.5 is the polynomial x + x^2 / 2.",
        ),
    ],
    n: Annotated[int, Option("--n", metavar="N", help="Inputs lie on the sphere S^n in R^(n+1).")],
    gain: Annotated[float, Option(metavar="G", help="The factor on the activation's input.")] = 1.0,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw kernels and rankings: PNG, PDF or SVG.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Prove whether a layer's activation guarantees denoising, and rank comparison."""
    with run_command():
        from sunlayer import sphere

        layers = [sphere.Layer(name, n, gain) for name in activations]
        if plot:
            from sunlayer.plotting.panels import check_figure_target, save_figure

            check_figure_target(plot, overwrite=overwrite)
        distinct = {layer.activation.name: layer.activation for layer in layers}
        certificates = [sphere.certify(each, n, gain) for each in distinct.values()]
        if plot:
            from sunlayer.experiments.spherical.comparison import draw_comparison
            from sunlayer.io import guard_outputs

            with guard_outputs(overwrite=overwrite):
                save_figure(draw_comparison(certificates), plot)

    ranking = sphere.rank(certificates)
    if as_json:
        comparison = {"certificates": certificates, "ranking": ranking}
        print_json(to_json_compatible(comparison if len(activations) > 1 else certificates[0]))
        return
    print(f"n = {n:,}, gain {gain:g}. A positive T guarantees denoising for the continuum layer.")
    for certificate in certificates:
        _print_certificate(certificate)
    print("\nFigures of merit, in floating point; larger is better")
    for merit, order in ranking.items():
        entries = ", ".join(f"{name} {value:.5g}" for name, value in order.items())
        print(f"  {sphere.MERITS[merit]:29}{entries}")
    if plot:
        print(f"\nWrote {plot}")


def _print_certificate(certificate: "Certificate") -> None:
    kind = "proved" if certificate.proved else f"not proved: {certificate.note}"
    print(f"\n{certificate.activation}: {certificate.verdict}")
    print(f"  tau         {_format_interval(*certificate.tau)} ({kind})")
    if certificate.tau[0] > 0 and certificate.T[0] < 1e-300:
        print(f"  T           tau * exp({certificate.log_volume:.10g}), too small for a float")
    else:
        print(f"  T           {_format_interval(*certificate.T)}")
    minimum = _format_interval(*certificate.minimum)
    print(f"  min kappa'  {minimum}, near t = {certificate.minimum_at:z.3f}")


def _format_interval(low: float, high: float) -> str:
    """Round outward, so that the printed interval is an enclosure too."""
    down, up = (Context(9, rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING))
    return f"[{down.create_decimal(low):zg}, {up.create_decimal(high):zg}]"
