"""Data that breaks the assumption of white Gaussian noise, with default settings."""

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom

import sunlayer as sl
from sunlayer import io
from sunlayer.model.settings import Settings
from sunlayer.samples import domains
from sunlayer.workflow.files import denoise_file


def denoise_quickly(noisy, **options):
    result = sl.denoise(noisy, effort="quick", **options)
    assert result.fallback_reason is None
    return result


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def cells():
    field = gaussian_filter(np.random.default_rng(1).normal(size=(96, 96)), 4)
    return gaussian_filter(1.0 * (field > 0.5 * field.std()), 1)


@pytest.fixture(scope="module")
def spectra():
    bands = np.exp(-(((np.arange(128) - np.array([[30], [55], [80], [100]])) / 5) ** 2))
    return np.random.default_rng(1).uniform(size=(200, 4)) @ bands


@pytest.mark.parametrize("value", [0.0, 7.0, -9999.0])
@pytest.mark.parametrize("sample_count", [1, 40])
def test_constant_region_is_unchanged(value, sample_count, cells, rng, mse):
    length = 96 if sample_count == 1 else 32
    inside = np.hypot(*np.mgrid[:length, :length] - length / 2) < 0.4 * length
    scenes = np.stack([np.roll(cells, 2 * i, 0)[:length, :length] for i in range(sample_count)])
    clean = np.where(inside, 1 + scenes, value)
    noisy = clean + 0.3 * inside * rng.normal(size=clean.shape)
    result = denoise_quickly(noisy, axes="SYX")
    np.testing.assert_array_equal(result.data[:, ~inside], value)
    assert result.sigma == pytest.approx(0.3, rel=0.07)
    assert mse(result.data, clean) < 0.3 * mse(noisy, clean)


@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_low_counts_are_denoised_and_keep_their_total(rate, cells, rng, mse):
    clean = np.tile(rate * (0.5 + 1.5 * cells[:32, :32]), (100, 1, 1))
    counts = rng.poisson(clean).astype(np.uint16)
    result = denoise_quickly(counts)
    assert mse(result.data, clean) < 0.03 * mse(counts, clean)
    assert result.data.sum() == pytest.approx(counts.sum(), rel=0.02)


def test_photon_image_keeps_its_local_totals(data_dir):
    counts = io.read(data_dir / "fmd/noisy/Confocal_BPAE_R_1.png").data[:256, :256].astype(float)
    totals = [x.reshape(2, 128, 2, 128).sum((1, 3)) for x in (denoise_quickly(counts).data, counts)]
    np.testing.assert_allclose(*totals, rtol=0.005)


def test_hot_pixels_are_kept_and_do_not_harm_the_rest(cells, rng, mse):
    clean = 100 + 40 * cells
    noisy, is_hot = clean + 10 * rng.normal(size=clean.shape), rng.random(clean.shape) < 0.003
    spiked = noisy + is_hot * rng.uniform(1e3, 6e4, clean.shape)
    expected, result = denoise_quickly(noisy), denoise_quickly(spiked)
    assert (result.axes, result.flagged) == ("YX", [0])
    assert "isolated spikes" in result.noise_detail
    np.testing.assert_array_equal(result.data[is_hot], spiked[is_hot])
    assert mse(result.data[~is_hot], clean[~is_hot]) < 1.1 * mse(expected.data, clean)
    assert abs(denoise_quickly(spiked, protect=False).data - clean)[is_hot].max() < 20


def test_salt_and_pepper_is_removed(photograph, rng, mse):
    clean, draws = photograph(96, 96), rng.random((96, 96))
    noisy = np.where(draws < 0.03, 0, np.where(draws > 0.97, 1, clean))
    result = denoise_quickly(noisy)
    assert mse(result.data, clean) < 0.03 * mse(noisy, clean)
    assert "heavy tails" in result.noise_detail
    assert not any("clean" in note for note in result.notes)


def test_heavy_tails_cost_little(spectra, rng, mse):
    gaussian = denoise_quickly(spectra + 0.2 * rng.normal(size=spectra.shape))
    result = denoise_quickly(spectra + 0.2 / 3**0.5 * rng.standard_t(3, spectra.shape))
    assert mse(result.data, spectra) < 1.2 * mse(gaussian.data, spectra)


@pytest.mark.parametrize("signs", [[1], [-1, 1]])
@pytest.mark.parametrize("noise", ["auto", "white"])
def test_sparse_peaks_keep_their_height(signs, noise, rng, mse):
    heights = rng.uniform(1, 3, (200, 128)) * rng.choice(signs, (200, 128))
    clean = (rng.random((200, 128)) < 0.03) * heights
    result = denoise_quickly(clean + 0.1 * rng.normal(size=clean.shape), noise=noise)
    assert np.median(result.data[clean != 0] / clean[clean != 0]) == pytest.approx(1, abs=0.02)
    assert mse(result.data, clean) < 0.3 * 0.1**2


def test_level_by_sample_is_followed_by_a_saved_model(spectra, rng, mse, tmp_path):
    levels = np.tile([0.3, 0.03], 100)[:, None]
    noisy = spectra + levels * rng.normal(size=spectra.shape)
    result = denoise_quickly(noisy)
    assert "varies by sample" in result.noise_detail
    for rows in (np.s_[0::2], np.s_[1::2]):
        assert mse(result.data[rows], spectra[rows]) < 0.15 * mse(noisy[rows], spectra[rows])
    result.model.save(tmp_path / "model")
    transformed = sl.load(tmp_path / "model").transform(noisy[5:8])
    np.testing.assert_allclose(transformed, result.data[5:8], atol=1e-4)


def test_level_by_position_is_independent_of_the_tiling(
    cells, rng, mse, small_memory_limit, monkeypatch
):
    clean = np.tile(cells, (1, 4))
    noisy = clean + np.linspace(0.05, 0.6, 384) * rng.normal(size=clean.shape)
    result = denoise_quickly(noisy, method="linear", axes="YX")
    assert "varies by position" in result.noise_detail
    assert mse(result.data[:, :48], clean[:, :48]) < 0.5 * mse(noisy[:, :48], clean[:, :48])
    monkeypatch.setitem(domains._TILE_LENGTHS, 2, (128, 64))
    assert mse(result.model.transform(noisy[None])[0], result.data) < (0.01 * result.sigma) ** 2


@pytest.mark.parametrize("name", ["smooth texture", "random walks", "tones"])
def test_stationary_signal_is_not_taken_for_correlated_noise(name, rng, mse):
    clean, sigma = {
        "smooth texture": (5 * gaussian_filter(rng.normal(size=(128, 128)), 1.5), 0.05),
        "random walks": (rng.normal(size=(200, 128)).cumsum(1), 0.3),
        "tones": (np.sin(2.6 * np.arange(4000)) + np.sin(np.arange(4000) / 50), 0.1),
    }[name]
    result = denoise_quickly(clean + sigma * rng.normal(size=clean.shape))
    assert result.noise_model == "white"
    assert mse(result.data, clean) < sigma**2


def test_shared_fine_detail_is_not_taken_for_correlated_noise(rng, mse):
    loadings = gaussian_filter(rng.normal(size=(4, 300)), (0, 0.8))
    clean = (1 + rng.normal(size=(300, 4))) @ loadings
    result = denoise_quickly(clean + 0.1 * rng.normal(size=clean.shape))
    assert result.noise_model == "white"
    assert mse(result.data, clean) < 0.1 * 0.1**2


@pytest.mark.parametrize(("order", "max_ratio"), [(0, 0.6), (3, 0.25)])
def test_noise_of_an_upsampled_image_is_found(order, max_ratio, cells, rng, mse):
    noisy, clean = (zoom(x, 2, order=order) for x in (cells + rng.normal(0, 0.2, (96, 96)), cells))
    result = denoise_quickly(noisy)
    assert result.sigma == pytest.approx(mse(noisy, clean) ** 0.5, rel=0.2)
    assert mse(result.data, clean) < max_ratio * mse(noisy, clean)


def test_duplicated_samples_give_the_result_of_the_distinct_ones(spectra, rng):
    noisy = spectra[:60] + 0.2 * rng.normal(size=(60, 128))
    result = denoise_quickly(noisy.repeat(3, axis=0), axes="SX")
    np.testing.assert_allclose(result.data[::3], denoise_quickly(noisy).data, atol=1e-4)


def test_large_offsets_do_not_hide_the_noise(spectra, rng, mse):
    clean = spectra + 10 ** rng.uniform(0, 4, (200, 1))
    assert mse(denoise_quickly(clean + rng.normal(0, 0.2, clean.shape)).data, clean) < 0.1 * 0.2**2


def test_each_channel_is_denoised_in_its_own_units(cells, rng, mse):
    noisy = cells + 0.2 * rng.normal(size=(2, 96, 96))
    units = np.array([1e4, 1])[:, None, None]
    for channel in denoise_quickly(units * noisy, axes="CYX").data / units:
        assert mse(channel, cells) < 0.15 * 0.2**2


@pytest.mark.parametrize("has_alpha", [False, True])
def test_grey_stored_as_rgb_equals_one_channel(has_alpha, cells, rng, tmp_path):
    gray = (100 + 60 * cells + rng.normal(0, 15, cells.shape)).astype(np.uint8)
    iio.imwrite(tmp_path / "in.png", np.dstack([gray] * 3 + [0 * gray + 255] * has_alpha))
    denoise_file(tmp_path / "in.png", tmp_path / "out.npy", Settings(effort="quick"))
    difference = np.load(tmp_path / "out.npy")[..., :3] - denoise_quickly(gray).data[..., None]
    assert np.sqrt(np.mean(difference**2)) < 0.01 * 15


def test_weak_noise_is_not_called_clean(rng, mse):
    clean = 1400 * np.sin(np.linspace(0, 9, 1000))
    result = denoise_quickly(clean + 20 * rng.normal(size=1000))
    assert mse(result.data, clean) < 0.2 * 20**2
    assert not any("clean" in note or "unchanged" in note for note in result.notes)


@pytest.mark.parametrize(("dtype", "offset"), [("i4", 10**9), ("i8", 10**12), ("i4", 0)])
def test_wide_integers_keep_their_signal(
    dtype, offset, spectra, rng, mse, small_memory_limit, tmp_path
):
    noisy = np.round(20 * spectra + 3 * rng.normal(size=spectra.shape) + offset).astype(dtype)
    np.save(tmp_path / "in.npy", noisy)
    denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", Settings(method="linear"))
    results = [denoise_quickly(x, method="linear").data for x in (noisy, da.from_array(noisy))]
    for denoised in (*map(np.asarray, results), np.load(tmp_path / "out.npy")):
        assert denoised.dtype == (np.float64 if offset else np.float32)
        assert mse(denoised - offset, 20 * spectra) < 0.1 * 3**2


def test_examples_at_another_exposure_are_refused(cells, rng):
    rates = 1 + 20 * cells
    with pytest.raises(sl.InputError, match="different scales"):
        sl.denoise(rng.poisson(rates), examples=20 * rates.T[None], axes="YX")


def test_spectra_in_columns_give_the_result_of_rows(rng):
    bands = 1 / (1 + ((np.arange(600) - rng.uniform(50, 550, (6, 1))) / 3) ** 2)
    noisy = rng.uniform(size=(200, 6)) @ bands + 0.1 * rng.normal(size=(200, 600))
    result = denoise_quickly(noisy.T, method="linear")
    assert result.axes == "XS"
    np.testing.assert_allclose(
        result.data.T, denoise_quickly(noisy, method="linear").data, atol=1e-4
    )


def test_one_column_is_one_signal(spectra, rng, mse):
    clean = spectra[:4].reshape(-1, 1)
    result = denoise_quickly(clean + 0.05 * rng.normal(size=clean.shape))
    assert result.axes == "XS"
    assert mse(result.data, clean) < 0.4 * 0.05**2


def test_real_image_in_an_array_is_read_as_an_image(data_dir, mse):
    noisy, reference = (
        io.read(data_dir / f"fmd/{name}.png").data[128:384, 128:384].astype(float)
        for name in ("noisy/Confocal_BPAE_G_3", "reference/Confocal_BPAE_G")
    )
    result = denoise_quickly(noisy)
    assert result.axes == "YX"
    filtered = [gaussian_filter(noisy, width) for width in np.arange(0.5, 2, 0.1)]
    assert mse(result.data, reference) < min(mse(each, reference) for each in filtered)


def test_real_repeats_beat_their_mean(data_dir, mse):
    counts = io.read(data_dir / "spectra/xrf_32_repeats.csv").data
    noisy, reference = counts[:8], counts[8:].mean(axis=0)
    assert mse(denoise_quickly(noisy).data, reference) < mse(noisy.mean(axis=0), reference)


def test_many_blank_frames_are_unchanged(spectra, rng, mse):
    noisy = 5 + spectra + 0.2 * rng.normal(size=spectra.shape)
    noisy[130:] = 0
    result = denoise_quickly(noisy)
    np.testing.assert_array_equal(result.data[130:], 0)
    assert mse(result.data[:130], 5 + spectra[:130]) < 0.1 * 0.2**2
