"""Run each job that has no cached result, one at a time, and write the page."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.instruments import images, large, noise, particles
from benchmarks.instruments.page import render_page
from benchmarks.store import run_jobs


def list_jobs(peers: str) -> dict:
    jobs = {
        f"particles/{kind}": partial(particles.measure_particles, kind, peers)
        for kind in particles.GOALS
    }
    for sigma in (25, 50):
        jobs |= {
            f"set12/{sigma}/{i}": partial(images.measure_set12, sigma, i, peers)
            for i in range(1, 13)
        }
    jobs |= {
        f"confocal/{colour}": partial(images.measure_confocal, colour, peers) for colour in "BGR"
    }
    for name in noise.SCENES:
        for peak, read in noise.PHOTONS:
            jobs[f"noise/fit/{name}/{peak}"] = partial(noise.measure_photon_fit, name, peak, read)
        for kind in noise.KINDS:
            if kind != "per-feature" or not name.startswith("one"):
                jobs[f"noise/gain/{name}/{kind}"] = partial(noise.measure_gain, name, kind)
    jobs["noise/white"] = noise.detect_white_noise_models
    for suffix, count, options in (
        (".npy", large.FULL_SAMPLE_COUNT, ""),
        (".tif", large.FULL_SAMPLE_COUNT, "--effort quick --method mixture"),
        (".mrcs", large.FULL_SAMPLE_COUNT, "--effort quick --method mixture"),
        (".mrcs", large.FULL_SAMPLE_COUNT // 10, "--effort quick --method mixture"),
    ):
        jobs[f"large/{suffix}/{count}/{options}"] = partial(
            large.measure_command, suffix, count, options
        )
    return jobs | {"cluster": large.measure_cluster}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.instruments", description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", required=True, help="an interpreter with BM3D")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only jobs with this text")
    args = parser.parse_args()
    if metrics := run_jobs("instruments", list_jobs(args.peers), args.only):
        Path("docs/results-instruments.md").write_text(render_page(metrics))


if __name__ == "__main__":
    main()
