"""BM3D on the images of an .npz file, which the estimates then replace."""

import sys
import time

import bm3d
import numpy as np

np.trapz = np.trapezoid  # noqa: NPY201 (bm3d calls it when it is given a spectrum)

job = dict(np.load(sys.argv[1]))
span, estimates, start = float(job["span"]), [], time.perf_counter()
for image, sigma in zip(job["images"], job["sigmas"], strict=True):
    # Its block matching assumes a clean range of 1.
    noise = job["spectrum"] * image.size / span**2 if "spectrum" in job else sigma / span
    estimates.append(span * bm3d.bm3d(image / span, noise))
np.savez(sys.argv[1], estimates=estimates, seconds=(time.perf_counter() - start) / len(estimates))
