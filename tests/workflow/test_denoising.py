"""Arrays as users bring them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import sunlayer as sl
from sunlayer import io
from sunlayer.datasets import random_phantoms

SIGMA = 20.0


def denoise_quickly(noisy, **options):
    return sl.denoise(noisy, effort="quick", **options)


def assert_same(a, b, sigma=SIGMA):
    assert np.sqrt(np.mean(np.square(a - b))) < 0.01 * sigma


@pytest.fixture(scope="module")
def clean():
    return 110 + 20 * random_phantoms(300, size=24).astype(float)


@pytest.fixture(scope="module")
def noisy(clean, add_noise):
    return add_noise(clean, SIGMA).round().clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def reference(noisy):
    return denoise_quickly(noisy)


@pytest.fixture(scope="module")
def few(noisy):
    return noisy[:80]


@pytest.fixture(scope="module")
def few_result(few):
    result = denoise_quickly(few)
    assert "polished" in result.recipe
    return result


@pytest.fixture(scope="module")
def mixture_result(few):
    return denoise_quickly(few, method="mixture")


def test_integers_give_float32_and_the_same_result_up_to_scale(few, few_result):
    wide = denoise_quickly(few.astype(np.uint16) * 257)
    assert few_result.data.dtype == wide.data.dtype == np.float32
    assert_same(wide.data / 257, few_result.data)
    assert wide.sigma == pytest.approx(257 * few_result.sigma)
    assert wide.estimated_mse == pytest.approx(257**2 * few_result.estimated_mse, rel=0.01)


@pytest.mark.parametrize(
    ("a", "b", "dtype"), [(1e-8, 0, "f4"), (1e4, 0, "f4"), (0.37, -1e4, "f4"), (1e-3, -1e7, "f8")]
)
def test_result_is_affine_equivariant(a, b, dtype, few, few_result):
    result = denoise_quickly((a * few.astype(float) + b).astype(dtype))
    assert result.data.dtype == dtype
    assert_same((result.data.astype(float) - b) / a, few_result.data)


@pytest.mark.parametrize("learns_from", ["noisy", "examples"])
@pytest.mark.slow
def test_network_is_affine_equivariant(learns_from, add_noise):
    steps = np.random.default_rng(0).random((200, 400)) < 0.03
    clean = 110 + 2 * SIGMA * (-1.0) ** steps.cumsum(1)  # sharp edges, which a network learns fast
    noisy = add_noise(clean, SIGMA)

    def run(a, b, dtype):
        y, x = ((a * each + b).astype(dtype) for each in (noisy, clean))
        examples = x if learns_from == "examples" else None
        result = denoise_quickly(y, examples=examples, method="network", axes="SX")
        assert "network" in result.recipe
        return (result.data.astype(float) - b) / a

    expected = run(1, 0, "f8")
    for change in [(1e-8, 0, "f4"), (0.37, -1e4, "f4"), (1e-3, -1e7, "f8")]:
        assert_same(run(*change), expected)


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.floats(-12, 12), st.floats(-1e6, 1e6))
def test_fit_to_examples_is_affine_equivariant(clean, noisy, exponent, offset):
    a = 10.0**exponent
    expected = denoise_quickly(noisy[:50], examples=clean[50:], sigma=SIGMA, method="linear").data
    transformed = denoise_quickly(
        a * (noisy[:50] + offset),
        examples=a * (clean[50:] + offset),
        sigma=a * SIGMA,
        method="linear",
    )
    assert_same(transformed.data / a - offset, expected)


@pytest.mark.parametrize(
    "form", ["big-endian", "float16", "fortran", "read-only", "mapped", "list"]
)
def test_result_is_independent_of_the_storage(form, few, few_result, mixture_result, tmp_path):
    array = few.astype({"big-endian": ">f4", "float16": "f2"}.get(form, "f4"))
    if form == "fortran":
        array = np.asfortranarray(array)
    if form == "mapped":
        np.save(tmp_path / "a.npy", array)
        array = np.load(tmp_path / "a.npy", mmap_mode="r")
    array.flags.writeable &= form != "read-only"
    data = array.tolist() if form == "list" else array
    assert_same(denoise_quickly(data, method="mixture").data, mixture_result.data)
    assert_same(few_result.model.transform(data), few_result.data)
    np.testing.assert_array_equal(array, few)


def test_samples_along_another_axis(few, few_result):
    result = denoise_quickly(np.moveaxis(few, 0, -1), axes="YXS")
    assert_same(np.moveaxis(result.data, -1, 0), few_result.data)
    assert_same(result.model.transform(few), few_result.data)


def test_non_finite_values_are_counted_and_located(clean):
    data = clean.copy()
    data[17, 4, 9], data[20, 0, 0], data[30, 1, 1] = np.nan, np.inf, -np.inf
    with pytest.raises(sl.InputError, match=r"3 non-finite values.*sample 17 at \(4, 9\)"):
        denoise_quickly(clean, noise_samples=data)
    for call in (denoise_quickly, sl.Denoiser().fit, lambda x: denoise_quickly(clean, examples=x)):
        with pytest.raises(sl.InputError, match=r"2 non-finite values.*sample 20 at \(0, 0\)"):
            call(data)


@pytest.mark.parametrize("sigma", [None, 1.0])
def test_constant_stack(sigma):
    np.testing.assert_allclose(
        denoise_quickly(np.full((20, 8, 8), 7.0), sigma=sigma).data, 7, atol=1e-6
    )


def test_blank_frame_dead_pixel_and_hot_pixel(clean, noisy, reference, mse):
    data = noisy.astype(np.float32)
    data[5], data[:, 3, 3], data[9, 10, 10] = 0, 0, 1e30
    result = denoise_quickly(data)
    assert np.isfinite(result.data).all()
    assert result.sigma == pytest.approx(SIGMA, rel=0.02)
    assert {5, 9} <= set(result.flagged)
    assert result.data[9, 10, 10] == pytest.approx(1e30)
    rest = np.s_[10:, 4:]
    assert mse(result.data[rest], clean[rest]) < 1.15 * mse(reference.data[rest], clean[rest])


@pytest.mark.parametrize("method", ["auto", "pca", "linear", "mixture"])
@pytest.mark.parametrize("shape", [(1, 101, 67), (2, 500), (3, 40), (20, 1000), (7, 101, 67)])
def test_few_samples_are_no_worse_than_the_input(method, shape, peaks, add_noise, mse):
    smooth = peaks(shape[0], shape[1:])
    data = add_noise(smooth, 0.3)
    assert mse(denoise_quickly(data, method=method).data, smooth) < 0.8 * mse(data, smooth)


@pytest.mark.parametrize("method", ["auto", "pca", "linear", "mixture"])
def test_samples_with_nothing_in_common_are_no_worse_than_the_input(method, add_noise, mse):
    unrelated = np.random.default_rng(0).normal(size=(20, 1000))
    data = add_noise(unrelated, 0.3)
    assert mse(denoise_quickly(data, sigma=0.3, method=method).data, unrelated) < mse(
        data, unrelated
    )


def assert_unchanged(data, mse):
    result = denoise_quickly(data)
    assert mse(result.data, data) < 0.003 * data.var()
    assert any("already clean" in note for note in result.notes)


def test_clean_data_is_unchanged(clean, peaks, mse):
    assert_unchanged(clean, mse)
    assert_unchanged(peaks(100), mse)


@pytest.mark.parametrize("name", ["mnist_test/t10k-images-idx3-ubyte.gz", "olivetti"])
def test_real_clean_data_is_unchanged(name, data_dir, mse):
    assert_unchanged(io.read(data_dir / name).data[:100], mse)


@pytest.mark.parametrize("with_examples", [False, True])
@pytest.mark.parametrize("brightness", [1, 1000])
def test_outlier_sample_is_kept(with_examples, brightness, clean, add_noise, mse):
    truth = clean[:150].copy()
    truth[40] = brightness * (110 + 40 * np.sign(np.sin(np.arange(24) / 1.5)))
    result = denoise_quickly(
        add_noise(truth, SIGMA), examples=clean[150:] if with_examples else None
    )
    assert 40 in result.flagged
    assert len(result.flagged) < 8
    assert mse(result.data[40], truth[40]) < 1.1 * SIGMA**2
    assert mse(result.data[41:], truth[41:]) < 0.4 * SIGMA**2


@pytest.mark.parametrize("with_examples", [False, True])
def test_a_narrow_peak_in_one_spectrum_is_kept(with_examples, peaks, add_noise):
    spectra = peaks(60, (400,))
    data = add_noise(spectra, 0.5)
    data[11] += 6 * 0.5 * np.exp(-0.5 * (np.arange(400) - 200) ** 2)
    examples = peaks(100, (400,), seed=3) if with_examples else None
    kept, erased = (denoise_quickly(data, examples=examples, protect=on) for on in (True, False))
    assert 11 in kept.flagged
    assert kept.data[11, 200] == pytest.approx(data[11, 200], abs=0.1)
    assert erased.data[11, 200] - spectra[11, 200] < 0.4 * 6 * 0.5
    assert erased.flagged == []


def test_complex_data_keeps_both_parts(peaks, add_noise, mse):
    truth = peaks(200) + 1j * peaks(200, seed=4)
    data = add_noise(truth.real, 0.5) + 1j * add_noise(truth.imag, 0.5, seed=2)
    result = denoise_quickly(data.astype(np.complex64))
    assert result.data.dtype == np.complex64
    assert mse(result.data, truth) < 0.15 * mse(data, truth)
    assert mse(sl.denoise(data, model=result.model).data, result.data) < 1e-4


def test_correlated_noise_that_is_taken_for_white_is_reported(clean, reference):
    white = np.random.default_rng(0).normal(size=clean.shape)
    result = denoise_quickly(
        clean + SIGMA * (white + 3 * gaussian_filter(white, (0, 1, 1))),
        noise="white",
        method="mixture",
    )
    assert not result.residual_is_white
    assert any("not white" in note for note in result.notes)
    assert reference.residual_is_white
    assert reference.notes == ()


def test_a_wrong_sigma_is_reported(noisy):
    assert "the data shows 20" in denoise_quickly(noisy, sigma=10, method="linear").notes[0]


@pytest.mark.parametrize("sigma", [-1, 0, np.nan, np.inf, [-1.0], -np.ones(24), "1", True, 1j])
def test_invalid_sigma_is_refused(sigma, noisy):
    for call in (
        lambda: denoise_quickly(noisy, sigma=sigma),
        lambda: sl.Denoiser(sigma).fit(noisy),
    ):
        with pytest.raises(sl.InputError, match="standard deviation of the noise"):
            call()


def test_other_shapes_are_refused_with_both(clean, noisy, reference):
    for call in (
        lambda: denoise_quickly(noisy[:, :20], examples=clean),
        lambda: denoise_quickly(noisy[:, :20], model=reference.model),
        lambda: reference.model.transform(noisy[:, :20]),
    ):
        with pytest.raises(sl.InputError, match=r"\(20, 24\).*\(24, 24\)"):
            call()


def test_other_scales_are_refused_with_both_ranges(clean, noisy, reference):
    with pytest.raises(sl.InputError, match=r"different scales.* to 149.* to 0\.58"):
        denoise_quickly(noisy, examples=clean / 255)
    with pytest.raises(sl.InputError, match="different scales"):
        denoise_quickly(noisy / 255, examples=clean, sigma=SIGMA)
    with pytest.raises(sl.InputError, match="different scales"):
        denoise_quickly(noisy / 255, model=reference.model)


def test_strong_noise_is_not_taken_for_another_scale(clean, add_noise, mse):
    result = denoise_quickly(add_noise(clean[:30], 400), examples=clean[30:], method="linear")
    assert mse(result.data, clean[:30]) < clean.var()


def test_one_sample_with_a_model(clean, reference, add_noise, mse):
    result = sl.denoise(add_noise(clean[0], SIGMA, seed=8), model=reference.model)
    assert result.data.shape == (24, 24)
    assert mse(result.data, clean[0]) < 0.5 * SIGMA**2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "rescale, pca, linear"),
        ({"effort": "heroic"}, "quick, standard, thorough"),
        ({"device": "abacus"}, "cpu"),
        ({"seed": -1}, "seed must be an integer"),
        ({"axes": "SX"}, "3"),
        ({"model": sl.Denoiser()}, "fitted Denoiser"),
    ],
)
def test_invalid_option_is_refused(options, message, noisy):
    with pytest.raises(sl.InputError, match=message):
        sl.denoise(noisy, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((0, 4)), "empty"),
        ([[1, 2], [3]], "share a shape"),
        ("stack.tif", "array of numbers"),
        (np.ma.masked_less(np.eye(3), 2), "no valid element"),
        (np.broadcast_to(np.float32(0), (2**20, 2**12)), "limit"),
    ],
)
def test_invalid_array_is_refused(data, message):
    with pytest.raises(sl.InputError, match=message):
        sl.denoise(data)


def test_clean_examples_need_sigma(clean):
    with pytest.raises(sl.InputError, match="sigma is required"):
        sl.Denoiser(fit_on="clean").fit(clean)
    with pytest.raises(sl.InputError, match="sigma"):
        sl.fit(examples=clean)
