"""Masks and sigma arrays give the same outputs in memory, in blocks and through the command."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer import io
from sunlayer.cli import app

LINEAR = {"method": "linear", "effort": "quick", "axes": "SYX"}


@pytest.fixture(scope="module", params=["measured", "given"])
def job(request, peaks):
    rng, clean = np.random.default_rng(0), peaks(200, (12, 10))
    sigma = np.linspace(0.2, 0.8, 10) * rng.uniform(0.7, 1.4, (200, 1, 1))
    sigma = sigma if request.param == "given" else None
    noisy = clean + (0.5 if sigma is None else sigma) * rng.normal(size=clean.shape)
    noisy[rng.random(clean.shape) < 0.05] = np.nan
    noisy[117, 3, 3] = 12
    maps = {"mask": np.arange(120).reshape(12, 10) % 17 > 0, "sigma": sigma}
    return noisy, maps, sl.denoise(noisy, **maps, **LINEAR)


def assert_same_outputs(data, sigma_map, outlier_mask, expected):
    assert_allclose(data, expected.data, atol=2e-3)
    assert_allclose(sigma_map, expected.sigma_map, rtol=1e-3)
    assert_array_equal(outlier_mask, expected.outlier_mask)
    assert expected.outlier_mask[117, 3, 3]


def test_dask_array(job, small_memory_limit):
    noisy, maps, expected = job
    result = sl.denoise(da.from_array(noisy, 50), **maps, **LINEAR)
    assert isinstance(result.outlier_mask, da.Array)
    assert_same_outputs(*da.compute(result.data, result.sigma_map, result.outlier_mask), expected)


@pytest.mark.parametrize("is_blockwise", [False, True])
def test_command(is_blockwise, job, request, tmp_path, monkeypatch):
    noisy, maps, expected = job
    monkeypatch.chdir(tmp_path)
    if is_blockwise:
        request.getfixturevalue("small_memory_limit")
    np.save("in.npy", noisy)
    line = "denoise in.npy -o in.npy --overwrite --save-sigma s.tif --save-outliers o.npy"
    line += " --method linear --effort quick --axes SYX"
    for name, values in maps.items():
        if values is not None:
            np.save(f"{name}.npy", values)
            line += f" --{name} {name}.npy"
    outcome = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert "% missing" in outcome.stdout
    assert_same_outputs(*(io.read(name).data for name in ("in.npy", "s.tif", "o.npy")), expected)


@pytest.mark.parametrize("target", ["in.npy", "mask.npy", "out.npy"])
def test_map_never_replaces_another_file_of_the_job(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in.npy", "mask.npy"):
        np.save(name, np.ones((20, 30)))
    line = f"denoise in.npy -o out.npy --mask mask.npy --save-sigma {target} --overwrite"
    assert CliRunner().invoke(app, line.split(), catch_exceptions=False).exit_code == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "mask.npy"]
