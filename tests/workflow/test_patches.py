"""One image, one volume, or a few large ones."""

import numpy as np
import pytest
from skimage.restoration import denoise_nl_means

import sunlayer as sl
from sunlayer.denoisers.methods import METHODS
from sunlayer.samples import domains

SIGMA = 0.1


def denoise_quickly(noisy, **options):
    return sl.denoise(noisy, effort="quick", **options)


@pytest.fixture(scope="module")
def image(photograph, add_noise):
    return photograph(160, 150), add_noise(photograph(160, 150), SIGMA, seed=0)


@pytest.fixture(scope="module")
def result(image):
    return denoise_quickly(image[1])


def test_an_image_is_recognised_and_beats_tuned_non_local_means(image, result, mse):
    clean, noisy = image
    assert result.reading == "1 sample of 160 x 150 (axes YX), in patches"
    baselines = [denoise_nl_means(noisy, 5, 9, h * SIGMA, sigma=SIGMA) for h in (0.4, 0.6, 0.8)]
    error = mse(result.data, clean)
    assert error < 0.9 * min(mse(each, clean) for each in baselines)
    assert result.estimated_mse_interval[0] < error < result.estimated_mse_interval[1]


def test_more_effort_gives_less_error(image, mse):
    clean, noisy = (each[:80, :80] for each in image)
    errors = [
        mse(sl.denoise(noisy, axes="YX", effort=e).data, clean) for e in ("quick", "standard")
    ]
    assert errors[1] < 0.97 * errors[0]


@pytest.mark.parametrize("shape", [(5, 7), (1, 90), (33, 201)])
def test_a_patch_model_takes_any_size(shape, result, photograph, add_noise, mse):
    clean = photograph(*shape, start=50)
    noisy = add_noise(clean, SIGMA)
    assert mse(result.model.transform(noisy[None])[0], clean) < 0.8 * mse(noisy, clean)


def test_a_saved_patch_model_adapts_to_another_level(result, photograph, add_noise, mse, tmp_path):
    result.model.save(tmp_path / "model")
    clean = photograph(70, 90, start=100)
    adapted = sl.denoise(add_noise(clean, 0.25), model=sl.load(tmp_path / "model"))
    assert adapted.sigma == pytest.approx(0.25, rel=0.05)
    assert mse(adapted.data, clean) < 0.1 * 0.25**2


def test_result_is_independent_of_the_tiling(result, photograph, add_noise, monkeypatch):
    noisy = add_noise(np.tile(photograph(40, 200), 2), SIGMA)[None]
    whole = result.model.transform(noisy)
    for core in (64, 128):
        monkeypatch.setitem(domains._TILE_LENGTHS, 2, (core, 64))
        assert domains.PATCHES.choose_tiling(noisy.shape[1:])[0] == (40, core)  # 4 tiles or more
        change = result.model.transform(noisy) - whole
        assert np.sqrt(np.mean(change**2)) < 0.01 * SIGMA


def test_outlier_in_an_image_is_kept_and_flagged(image, result):
    noisy = image[1].copy()
    noisy[5, 140] += 9 * SIGMA
    kept = sl.denoise(noisy, model=result.model)
    assert (kept.flagged, result.flagged) == ([0], [])
    assert kept.data[5, 140] == pytest.approx(noisy[5, 140], abs=0.1 * SIGMA)


def test_result_is_affine_equivariant(image, result, mse):
    assert (
        mse((denoise_quickly(257 * image[1] - 3e4, axes="YX").data + 3e4) / 257, result.data) < 1e-6
    )


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"auto", "gan"}))
def test_each_method_learns_from_patches(method, image, mse):
    clean, noisy = (each[:48, 60:108] for each in image)
    denoised = denoise_quickly(noisy, axes="YX", method=method)
    assert denoised.model.model_.domain == domains.PATCHES
    assert mse(denoised.data, clean) < (0.95 if method == "rescale" else 0.7) * mse(noisy, clean)


@pytest.mark.parametrize(("shape", "axes"), [((3000,), "X"), ((20, 24, 22), "ZYX")])
def test_a_long_signal_and_a_volume(shape, axes, peaks, add_noise, mse):
    clean = np.abs(peaks(1, shape)[0] % 1 - 0.5)
    denoised = denoise_quickly(add_noise(clean, SIGMA), axes=axes)
    assert denoised.reading.endswith("in patches")
    assert mse(denoised.data, clean) < 0.25 * SIGMA**2


def test_examples_of_another_size_train_a_patch_prior(image, photograph, mse):
    clean, noisy = (each[:60, :70] for each in image)
    denoised = denoise_quickly(
        noisy, examples=photograph(140, 140, start=110)[None], method="mixture"
    )
    assert mse(denoised.data, clean) < 0.3 * SIGMA**2


def test_very_strong_noise_is_removed_at_a_lower_resolution(image, add_noise, mse):
    denoised = denoise_quickly(add_noise(image[0], 1.0), axes="YX")
    assert "of the resolution" in denoised.recipe
    assert mse(denoised.data, image[0]) < 0.02


def test_report_and_inspection(image, tmp_path):
    noisy = image[1][:40, :40]
    denoised = denoise_quickly(noisy, axes="YX", method="linear", report=tmp_path / "page.html")
    assert "in patches" in (tmp_path / "page.html").read_text()
    inspection = sl.inspect(denoised.model, noisy)
    assert inspection.reading == "samples of any size (axes SYX), in patches"
    assert 0 < inspection.denoiser.gain.typical < 1


def test_model_that_met_no_noise_adapts_to_noise_again(image, result, mse):
    clean, noisy = image
    bypassed = sl.denoise(np.zeros((40, 40)) + clean.mean(), model=result.model)
    assert bypassed.recipe == "unchanged"
    adapted = sl.denoise(noisy, model=bypassed.model)
    assert adapted.recipe == result.recipe
    assert mse(adapted.data, clean) < 1.05 * mse(result.data, clean)
