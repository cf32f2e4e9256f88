"""Run a peer on one benchmark case.

CASE holds `noisy`, `truth`, `sigma` and optionally `examples`. OUT gets, under the prefix
`PEER/`, `estimate` (the first samples of `noisy`, denoised), `fit_seconds`, `apply_seconds` and
`settings`. A peer that cannot handle the case adds no keys, and without keys there is no file.
"""

import argparse
from pathlib import Path

import numpy as np

from .case import Case, Result

CLASSICAL = ("bm3d", "wavelets", "nl-means", "tv")


def run_peer(peer: str, case: Case, seconds: float) -> Result | None:
    """Return the peer's result, or None if it does not apply. Imports only what it needs."""
    if peer in CLASSICAL:
        from . import classical

        return classical.run_filter(peer, case)
    if case.noisy.ndim != 3:  # Neither deepinv's DRUNet nor CAREamics has a 1-D network.
        return None
    if peer == "n2v":
        from . import n2v

        return n2v.run_n2v(case, seconds)
    if case.examples is None:
        return None
    from . import drunet

    return drunet.run_drunet(case, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("peer", choices=[*CLASSICAL, "classical", "drunet", "n2v"])
    parser.add_argument("case", type=Path, metavar="CASE")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--seconds", type=float, default=120, help="training time of a network")
    args = parser.parse_args()
    if args.seconds <= 0:
        parser.error("--seconds must be positive")

    case = Case.load(args.case)
    arrays = {}
    for peer in CLASSICAL if args.peer == "classical" else [args.peer]:
        result = run_peer(peer, case, args.seconds) or {}
        arrays |= {f"{peer}/{key}": value for key, value in result.items()}
    if arrays:
        np.savez(args.out, **arrays)


if __name__ == "__main__":
    main()
