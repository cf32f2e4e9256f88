"""Data that is not held in memory."""

import dask.array as da
import imageio.v3 as iio
import numpy as np
import pytest
import xarray as xr

import sunlayer as sl
from sunlayer import io
from sunlayer.model.settings import Settings
from sunlayer.samples import domains
from sunlayer.workflow.execution import blocks
from sunlayer.workflow.files import denoise_file

LINEAR = Settings(method="linear", effort="quick")


@pytest.fixture(scope="module")
def stack(peaks, add_noise):
    clean = peaks(300, (12, 10))
    noisy = add_noise(clean, 0.5).astype(np.float32)
    noisy[217, 3, 3] += 6
    return clean, noisy, sl.denoise(noisy, method="linear", effort="quick")


@pytest.fixture(scope="module")
def patch_model(photograph, add_noise):
    return sl.denoise(add_noise(photograph(64, 64), 0.1), axes="YX", method="linear").model


@pytest.mark.parametrize(("first", "second"), [("npy", "tif"), ("mrcs", "zarr"), ("h5", "nii")])
def test_blockwise_result_equals_the_in_memory_result(
    first, second, stack, small_memory_limit, tmp_path
):
    clean, noisy, expected = stack
    source = io.Source(noisy, "SYX", tmp_path, "")
    io.write(tmp_path / f"in.{first}", noisy, source, io.resolve_layout(noisy.shape))
    assert isinstance(io.open_input(tmp_path / f"in.{first}").data, io.LazyArray)
    result = denoise_file(tmp_path / f"in.{first}", tmp_path / f"out.{second}", LINEAR)
    written = io.read(tmp_path / f"out.{second}")
    layout = io.resolve_layout(written.data.shape, labels=written.axes)
    np.testing.assert_allclose(layout.to_samples(written.data)[:, 0], expected.data, atol=1e-4)
    assert result.flagged == expected.flagged
    assert 217 in result.flagged
    assert result.estimated_mse == pytest.approx(np.mean((expected.data - clean) ** 2), rel=0.3)


def test_fit_reads_a_random_subsample_of_a_large_input(stack, small_memory_limit, monkeypatch, mse):
    clean, noisy, _ = stack
    monkeypatch.setattr(
        "sunlayer.workflow.inputs.loading._get_training_budget", lambda *_, **__: 120 * 100
    )
    brighter = 5 * (np.arange(300) >= 200)[:, None, None]  # the start is not representative
    result = sl.denoise(da.from_array(noisy + brighter, 50), method="linear", axes="SYX")
    assert len(result.model.model_.fold_index.keys) == 100
    assert mse(result.data.compute(), clean + brighter) < 0.2 * 0.5**2


def test_non_finite_values_are_found_in_any_block(stack, small_memory_limit, tmp_path):
    noisy = stack[1].copy()
    noisy[280, 4, 9] = noisy[299, 0, 0] = np.inf
    np.save(tmp_path / "in.npy", noisy)
    with pytest.raises(sl.InputError, match=r"2 non-finite.*sample 280 at \(4, 9\)"):
        denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", LINEAR)
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize("chunks", [(7, 12, 10), (300, 5, 4)])
def test_dask_in_gives_lazy_dask_out(chunks, stack, small_memory_limit):
    _, noisy, expected = stack
    result = sl.denoise(da.from_array(noisy, chunks), model=expected.model, sigma=expected.sigma)
    assert isinstance(result.data, da.Array)
    assert result.data.npartitions > 5
    assert result.data.dtype == result.data.compute().dtype == np.float32
    np.testing.assert_allclose(result.data, expected.data, atol=1e-4)


@pytest.mark.parametrize("chunked", [False, True])
def test_xarray_keeps_its_labels_and_they_name_the_axes(chunked, stack):
    _, noisy, expected = stack
    given = xr.DataArray(noisy, {"x": np.arange(10) / 2}, ("sample", "y", "x"), "counts", {"a": 1})
    given = given.transpose("y", "x", "sample")
    given.encoding["dtype"] = "int16"
    result = sl.denoise(
        given.chunk(sample=64) if chunked else given, method="linear", effort="quick"
    )
    assert isinstance(result.data.data, da.Array) == chunked
    assert (result.data.name, result.data.attrs, result.data.encoding) == ("counts", {"a": 1}, {})
    xr.testing.assert_allclose(
        result.data, given.copy(data=np.moveaxis(expected.data, 0, -1)), atol=1e-4
    )


def test_a_large_image_is_the_same_in_blocks(
    patch_model, photograph, add_noise, small_memory_limit, monkeypatch, tmp_path
):
    noisy = add_noise(np.tile(photograph(210, 140), 2), 0.1)
    expected = patch_model.transform(noisy[None])[0]
    monkeypatch.setitem(domains._TILE_LENGTHS, 2, (64, 64))
    np.save(tmp_path / "in.npy", noisy)
    patch_model.save(tmp_path / "model")
    settings = Settings(sigma=patch_model.sigma_)
    denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", settings, model=tmp_path / "model")
    lazy = sl.denoise(da.from_array(noisy, 100), model=patch_model, sigma=settings.sigma).data
    assert lazy.npartitions > 9
    for actual in (np.load(tmp_path / "out.npy"), lazy):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_an_interrupted_job_resumes(stack, small_memory_limit, monkeypatch, tmp_path):
    _, noisy, expected = stack
    np.save(tmp_path / "in.npy", noisy)
    calls, denoise_tile = [], blocks._denoise_tile

    def record_call(shared, task):
        calls.append(task[0])
        if calls == list(range(8)):
            raise KeyboardInterrupt
        return denoise_tile(shared, task)

    monkeypatch.setattr(blocks, "_denoise_tile", record_call)
    with pytest.raises(KeyboardInterrupt):
        denoise_file(tmp_path / "in.npy", tmp_path / "out.zarr", LINEAR)
    assert not (tmp_path / "out.zarr").exists()
    result = denoise_file(tmp_path / "in.npy", tmp_path / "out.zarr", LINEAR)
    assert calls[8:] == [7, 8]
    assert result.flagged == expected.flagged
    np.testing.assert_allclose(io.read(tmp_path / "out.zarr").data, expected.data, atol=1e-4)

    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        denoise_file(tmp_path / "in.npy", tmp_path / "other.zarr", LINEAR)
    np.save(tmp_path / "in.npy", noisy[::-1])
    denoise_file(tmp_path / "in.npy", tmp_path / "other.zarr", LINEAR)
    assert calls[8:] == list(range(9))


def test_images_of_unequal_size_and_noise(photograph, add_noise, mse, tmp_path):
    (input_directory := tmp_path / "in").mkdir()
    cases = {
        "a.tif": (90, 70, 0.1),
        "b.tif": (50, 120, 0.1),
        "c.tif": (60, 60, 0.2),
        "d.tif": (9, 8, 0.1),
    }
    for name, (rows, columns, sigma) in cases.items():
        iio.imwrite(
            input_directory / name, add_noise(photograph(rows, columns), sigma, rows).astype("f4")
        )
    result = denoise_file(input_directory, tmp_path / "out", Settings(effort="quick"))
    assert "4 images of unequal size" in result.reading
    for name, (rows, columns, sigma) in cases.items():
        assert mse(iio.imread(tmp_path / "out" / name), photograph(rows, columns)) < 0.25 * sigma**2


def test_a_dask_array_past_the_limit_is_refused_at_once():
    with pytest.raises(sl.InputError, match="limit"):
        sl.denoise(da.zeros((2**21, 2**20), chunks=2**19))
