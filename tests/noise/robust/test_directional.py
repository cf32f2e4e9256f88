"""Noise that is correlated along one axis or a diagonal, and signal that resembles it."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from skimage import data

import sunlayer as sl
from sunlayer import io
from sunlayer.noise.diagonal import DiagonalCorrelation
from sunlayer.noise.robust.analysis import analyze_noise
from sunlayer.noise.robust.directional import DirectionalCorrelation

FILTERS = {
    "line scan": lambda white: lfilter([1], [1, -0.6], white),
    "negative": lambda white: white - 0.5 * np.roll(white, 1, -2),
    "diagonal": lambda white: white + 0.6 * np.roll(white, (1, 1), (-2, -1)),
    "antidiagonal": lambda white: white + 0.6 * np.roll(white, (1, -1), (-2, -1)),
}


def draw_noise(name, shape, sigma, seed=0):
    noise = FILTERS[name](np.random.default_rng(seed).normal(size=shape))
    return sigma * noise / noise.std()


@pytest.mark.parametrize("name", FILTERS)
def test_noise_is_detected_and_whitened(name, photograph):
    clean = photograph(160, 160)[None, None]
    noise = draw_noise(name, clean.shape, 0.2)
    analysis = analyze_noise(clean + noise, "auto", patches=True)
    assert analysis.model.name == "correlated"
    assert analysis.level.sigma == pytest.approx(0.2, rel=0.05)
    white = analysis.model.whiten(noise) - analysis.model.whiten(0 * noise)
    for shift in ((0, 1), (1, 0), (1, 1), (1, -1), (0, 2)):
        assert abs(np.mean(white * np.roll(white, shift, (2, 3)))) < 0.07 * white.var()


@pytest.mark.parametrize("direction", [1, -1])
def test_diagonal_transform_is_invertible(direction):
    transform = DiagonalCorrelation((0.4, 0.1), direction, np.full((2, 1, 1), 3.0))
    values = np.random.default_rng(0).normal(size=(3, 2, 7, 11))
    np.testing.assert_allclose(transform.inverse_transform(transform.whiten(values)), values)


@pytest.mark.parametrize("name", ["line scan", "diagonal"])
def test_result_beats_the_white_model_and_a_saved_model_reads_sigma(
    name, photograph, mse, tmp_path
):
    clean = photograph(112, 112)
    noisy = clean + draw_noise(name, clean.shape, 0.2)
    result, white = (sl.denoise(noisy, method="linear", noise=x) for x in ("auto", "white"))
    assert (result.axes, result.fallback_reason) == ("YX", None)
    assert mse(result.data, clean) < 0.7 * mse(white.data, clean)
    result.model.save(tmp_path / "model")
    other = sl.denoise(
        clean + draw_noise(name, clean.shape, 0.3, 1), model=sl.load(tmp_path / "model")
    )
    assert other.sigma == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("name", ["brick", "grass", "fibers", "smooth rows", "row offsets"])
@pytest.mark.parametrize("relative_sigma", [0.1, 0.5])
def test_oriented_signal_is_not_detected(name, relative_sigma, add_noise):
    white = np.random.default_rng(0).normal(size=(160, 160))
    clean = {
        "brick": lambda: data.brick()[:160, :160],
        "grass": lambda: data.grass()[:160, :160],
        "fibers": lambda: gaussian_filter(white, (1.2, 6)),
        "smooth rows": lambda: gaussian_filter(white, (0, 1.5)),
        "row offsets": lambda: white[:, :1] + np.sin(np.arange(160) / 20),
    }[name]()
    noisy = torch.from_numpy(add_noise(clean / clean.std(), relative_sigma))[None, None].float()
    valid = torch.ones(noisy.shape, dtype=torch.bool)
    assert DirectionalCorrelation.from_samples(noisy, valid, aligned=False) is None


def test_streaks_of_a_real_ct_slice_are_detected(data_dir):
    values = io.read(data_dir / "formats_vendor/CT_small.dcm").data.astype(float).squeeze()
    result = sl.denoise(values, effort="quick")
    assert "correlated" in result.noise_model
    aorta = np.s_[2:18, 80:100]  # filled with contrast agent, so uniform
    assert result.data[aorta].std() < 0.8 * values[aorta].std()
