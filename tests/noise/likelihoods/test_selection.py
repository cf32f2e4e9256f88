"""Detection of each likelihood, and its rejection on data that resembles it."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sunlayer import InputError, io
from sunlayer.noise.likelihoods.counts import LowCounts
from sunlayer.noise.likelihoods.selection import has_likelihood
from sunlayer.noise.robust.analysis import analyze_noise

SHAPE = (112, 112)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def cells():
    field = gaussian_filter(np.random.default_rng(1).normal(size=SHAPE), 7)
    return gaussian_filter(1.0 * (field > 0.3 * field.std()), 2)


def analyze_image(image, kind="auto"):
    return analyze_noise(image[None, None], kind, patches=True)


def draw_magnitudes(clean, sigma, coil_count, rng):
    return sigma * np.sqrt(rng.noncentral_chisquare(2 * coil_count, (clean / sigma) ** 2))


@pytest.mark.parametrize("rate", [0.02, 0.3])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (2.7, -100.5)])
def test_counts_give_their_gain_and_offset(rate, gain, offset, cells, rng):
    noisy = (offset + gain * rng.poisson(rate * (0.3 + 2 * cells))).astype(np.float32)
    analysis = analyze_image(noisy)
    (counts,) = analysis.model.transforms
    assert isinstance(counts, LowCounts)
    assert analysis.prefilter.is_identity
    assert (counts.gain.item(), counts.intensity_offset.item()) == pytest.approx(
        (gain, offset), 1e-4
    )


def test_specified_counts_need_no_zeros(cells, rng):
    (counts,) = analyze_image(100 + 3 * rng.poisson(30 + 100 * cells), "poisson").model.transforms
    assert counts.name == "poisson"
    assert counts.gain.item() == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize(("coil_count", "kind"), [(1, "auto"), (2, "auto"), (4, "rician")])
def test_magnitudes_give_their_noise_floor(coil_count, kind, cells, rng):
    noisy = draw_magnitudes(600 * cells, 100, coil_count, rng).round()
    (transform,) = analyze_image(noisy, kind).model.transforms
    floor = draw_magnitudes(np.zeros(10**5), 100, coil_count, rng).mean()
    assert transform.name == "rician"
    assert transform.means[0] == pytest.approx(floor, rel=0.04)


def test_specified_magnitudes_ignore_a_zero_mask(cells, rng):
    noisy = draw_magnitudes(600 * cells, 100, 1, rng) * (np.arange(SHAPE[1]) > 40)
    (transform,) = analyze_image(noisy, "rician").model.transforms
    assert transform.means[0] == pytest.approx(100 * (np.pi / 2) ** 0.5, rel=0.05)


@pytest.mark.parametrize("looks", [1, 5])
def test_speckle_gives_its_looks(looks, cells, rng):
    noisy = (1 + 4 * cells) * rng.gamma(looks, 1 / looks, SHAPE)
    analysis = analyze_image(noisy)
    assert analysis.prefilter.is_identity
    (transform,) = analysis.model.transforms
    variance = transform.compute_variances(np.ones(1))[0] * transform.white_sigma**2
    assert transform.name == "speckle"
    assert variance == pytest.approx(1 / looks, rel=0.12)


@pytest.mark.parametrize("bounds", [(0, None), (None, 255), (0, 255)])
def test_clipping_gives_its_bounds(bounds, cells, rng):
    noisy = rng.normal(10 + 235 * cells, 50).round().clip(*bounds)
    (transform,) = analyze_image(noisy).model.transforms
    assert (transform.name, transform.bounds) == ("clipped", bounds)
    assert transform.white_sigma * transform.variances.max() ** 0.5 == pytest.approx(50, rel=0.06)


LOOKALIKES = {
    "positive Gaussian": lambda x, rng: rng.normal(4.5 + 3 * x, 1).clip(min=1e-3),
    "rounded Gaussian": lambda x, rng: rng.normal(2 * x, 0.5).round(),
    "Gaussian of rising level": lambda x, rng: rng.normal(4.5 + 6 * x, 1 + 0.5 * x).clip(min=1e-3),
    "photons with read noise": lambda x, rng: abs(rng.normal(rng.poisson(4 + 12 * x), 0.3)),
    "clipped photons": lambda x, rng: rng.normal(rng.poisson(1 + 12 * x), 1).clip(min=0),
    "overdispersed counts": lambda x, rng: rng.poisson((0.5 + x) * rng.gamma(1, 1, SHAPE)),
    "binary noise": lambda x, rng: 1.0 * (rng.random(SHAPE) < 0.2 + 0.5 * x),
    "salt and pepper": lambda x, rng: np.where(
        rng.random(SHAPE) < 0.05, rng.integers(2, size=SHAPE), rng.normal(0.3 + 0.4 * x, 0.05)
    ),
    "masked Gaussian": lambda x, rng: (x > 0.1) * rng.normal(5 + x, 1),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_similar_noise_is_not_detected(name, cells, rng):
    assert not has_likelihood(analyze_image(LOOKALIKES[name](cells, rng)).model)


@pytest.mark.parametrize("name", ["Confocal_BPAE_B_1", "TwoPhoton_BPAE_R_1"])
def test_fluorescence_is_not_speckle(name, data_dir):
    assert not has_likelihood(analyze_image(io.read(data_dir / f"fmd/noisy/{name}.png").data).model)


@pytest.mark.parametrize("kind", ["rician", "speckle"])
def test_negative_values_are_refused(kind, rng):
    with pytest.raises(InputError, match="requires non-negative values"):
        analyze_image(rng.normal(size=SHAPE), kind)
