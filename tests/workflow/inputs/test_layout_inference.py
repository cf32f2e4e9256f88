"""Arrays whose axes could be meant in more than one way."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import sunlayer as sl
from sunlayer.arrays.layout import resolve_layout
from sunlayer.samples.domains import PATCHES, WHOLE_SAMPLES
from sunlayer.workflow.inputs.layout_inference import infer_layout


@pytest.fixture(scope="module")
def arrays(peaks, photograph):
    rng = np.random.default_rng(0)
    amounts = gaussian_filter(rng.normal(size=(24, 30, 3)), (1.5, 1.5, 0)).clip(min=0)
    subjects = np.repeat(gaussian_filter(rng.normal(size=(20, 16, 16)), (0, 2, 2)), 5, axis=0)
    return {
        "signals": peaks(200),
        "columns": peaks(200).T,
        "image": photograph(96, 96),
        "stack": peaks(60, (16, 16)),
        "sorted stack": subjects + 1.2 * gaussian_filter(rng.normal(size=(100, 16, 16)), (0, 2, 2)),
        "volume": np.sign(gaussian_filter(rng.normal(size=(32, 32, 32)), 3)),
        "cube": amounts @ rng.random((3, 60)) ** 4,
        "series": (np.exp(-rng.random((900, 3)) @ rng.random((3, 40)))).reshape(10, 10, 9, 40),
    }


@pytest.mark.parametrize(
    ("name", "labels", "roles", "patches"),
    [
        ("signals", None, "SX", False),
        ("columns", None, "XS", False),
        ("image", None, "YX", True),
        ("stack", None, "SYX", False),
        ("stack", "ZYX", "SYX", False),
        ("sorted stack", None, "SYX", False),
        ("volume", None, "ZYX", True),
        ("volume", "ZYX", "ZYX", True),
        ("stack", "XYZ", "XYZ", True),
        ("cube", None, "SSX", False),
        ("series", "XYZT", "SSST", False),
    ],
)
def test_generating_layout_is_inferred(name, labels, roles, patches, arrays, add_noise):
    noisy = add_noise(arrays[name], 0.5 * arrays[name].std(), seed=0)
    candidate = infer_layout(noisy, resolve_layout(noisy.shape, labels=labels), labels is not None)
    assert (candidate.layout.roles, candidate.domain == PATCHES) == (roles, patches)


def test_repeated_frames_get_a_whole_sample_prior(photograph, add_noise):
    frames = add_noise(np.stack([photograph(64, 64, start=90)] * 9), 0.05)
    assert sl.Denoiser(method="linear").fit(frames).model_.domain == WHOLE_SAMPLES


def test_model_sets_the_layout_and_axes_override_it(arrays, add_noise, mse):
    cube = add_noise(arrays["cube"], 0.02)
    result = sl.denoise(cube, method="linear")
    assert result.reading == "720 samples of length 60 (axes SSX)"
    again = sl.denoise(cube[:11, :7], model=result.model, sigma=result.sigma)
    assert mse(again.data, result.data[:11, :7]) < (0.01 * 0.02) ** 2
    assert sl.denoise(cube, method="linear", axes="SYX").reading.startswith("24 samples")
