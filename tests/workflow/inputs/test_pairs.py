import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.workflow.inputs.arrays import Input
from sunlayer.workflow.inputs.pairs import Pairs

RNG = np.random.default_rng(0)
PEAKS = np.exp(-(((np.linspace(0, 1, 64) - RNG.uniform(size=(3, 1))) / 0.1) ** 2))
RATES = 5 + 40 * RNG.uniform(size=(300, 3)) @ PEAKS
CLEAN, NOISY = 2 * RATES + 100, 2.0 * RNG.poisson(RATES) + 100
LONG_EXPOSURE = 50 * RATES + 30
IMAGES = gaussian_filter(RNG.normal(size=(2, 128, 128)), (0, 3, 3))
IMAGES /= IMAGES.std()
OPTIONS = {"method": "linear", "effort": "quick"}
PAIRS = {"examples": LONG_EXPOSURE[100:], "noisy_examples": NOISY[100:]}


def compute_relative_mse(estimate):
    return np.mean((estimate - CLEAN[:100]) ** 2) / np.mean((NOISY - CLEAN) ** 2)


def build_pairs(noisy, clean, axes=None):
    return Pairs.from_inputs(Input("noisy", noisy), Input("clean", clean), axes)


def test_examples_at_another_exposure_are_as_good_as_matched_ones():
    matched = sl.denoise(NOISY[:100], examples=CLEAN[100:], **OPTIONS)
    result = sl.denoise(NOISY[:100], **PAIRS, **OPTIONS)
    assert compute_relative_mse(result.data) < min(0.1, 1.1 * compute_relative_mse(matched.data))
    assert any("gain 0.04" in note or "gain 0.039" in note for note in result.notes)


def test_pairs_alone_determine_the_noise():
    fitted = sl.fit(**PAIRS, **OPTIONS)
    assert fitted.noise_model == "poisson-gaussian"
    assert fitted.sigma == pytest.approx(np.sqrt(4 * RATES.mean()), rel=0.03)
    assert compute_relative_mse(fitted.model.transform(NOISY[:100])) < 0.1


def test_input_with_other_noise_is_measured_itself():
    noisy = CLEAN[:100] + np.random.default_rng(1).normal(0, 30, (100, 64))
    assert sl.denoise(noisy, **PAIRS, **OPTIONS).sigma == pytest.approx(30, rel=0.05)


def test_each_channel_has_its_gain():
    clean = np.moveaxis(IMAGES, 0, -1)
    expected = clean * [2, 7] + [10, -3]
    pairs = build_pairs(expected + RNG.normal(size=clean.shape), clean, "YXC")
    assert_allclose(pairs.examples.array, expected, atol=0.15)


def test_matching_pairs_are_accepted_under_strong_noise():
    for clean in (IMAGES[:1], RATES / RATES.std()):
        assert build_pairs(clean + RNG.normal(0, 5, clean.shape), clean).sigma == pytest.approx(
            5, 0.03
        )


@pytest.mark.parametrize(
    ("noisy", "clean", "message"),
    [
        (NOISY[:-1], CLEAN, r"shape \(299, 64\), but clean has shape \(300, 64\)"),
        (NOISY[::-1], CLEAN, "does not match"),
        (IMAGES[:1], IMAGES[1:], "does not match"),
        (IMAGES.swapaxes(1, 2), IMAGES, "does not match"),
        (NOISY, np.ones_like(NOISY), "does not match"),
    ],
    ids=["shape", "order", "image", "orientation", "constant"],
)
def test_invalid_pairs_are_rejected(noisy, clean, message):
    with pytest.raises(InputError, match=message):
        build_pairs(noisy, clean)


def test_noisy_examples_require_examples():
    with pytest.raises(InputError, match="noisy_examples requires examples"):
        sl.denoise(NOISY, noisy_examples=NOISY)


def test_command_reads_large_pairs_lazily(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "IN_MEMORY", 0)
    for name, array in {"in": NOISY[:100], **PAIRS}.items():
        np.save(f"{name}.npy", array)
    options = "--examples examples.npy --noisy-examples noisy_examples.npy --method linear"
    for command in ("denoise in.npy -o out.npy", "fit -o model.safetensors"):
        job = CliRunner().invoke(app, f"{command} {options}".split(), catch_exceptions=False)
        assert job.exit_code == 0, job.output
    assert compute_relative_mse(np.load("out.npy")) < 0.1
