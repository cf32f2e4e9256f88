"""Commands preserve their inputs and concurrent outputs, and reports contain no absolute path."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer import io, sphere
from sunlayer.cli import app
from sunlayer.workflow import files

FIT_OPTIONS = "--method linear --effort quick --noise white"


def run_command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def create_files_on_call(monkeypatch, module, function_name, names):
    """Simulate another process that creates `names` after the outputs have been checked."""
    function = getattr(module, function_name)

    def create_and_call(*arguments, **options):
        for name in names:
            Path(name).write_text("concurrent output")
        return function(*arguments, **options)

    monkeypatch.setattr(module, function_name, create_and_call)


@pytest.fixture(autouse=True)
def create_inputs(tmp_path, monkeypatch, peaks, add_noise):
    monkeypatch.chdir(tmp_path)
    noisy = add_noise(peaks(30, (8, 8)), 0.5).astype("f4")
    np.save("raw.npy", noisy)
    np.save("clean.npy", peaks(60, (8, 8), seed=1))
    np.save("noise.npy", add_noise(0 * noisy, 0.5))
    Path("frames").mkdir()
    for index, image in enumerate(noisy):
        tifffile.imwrite(f"frames/sample-{index:02}.tif", image)
    zarr.create_array("raw.zarr", data=noisy)


@pytest.mark.parametrize(
    ("line", "function_name", "names"),
    [
        (
            f"denoise raw.npy -o out.npy --save-model model --report r.html {FIT_OPTIONS}",
            "run_denoising",
            ["out.npy", "model", "r.html"],
        ),
        (f"denoise raw.npy -o out.zarr {FIT_OPTIONS}", "run_denoising", ["out.zarr"]),
        (f"denoise frames -o out {FIT_OPTIONS}", "run_denoising", ["out"]),
        (
            f"fit raw.npy -o model --report r.html {FIT_OPTIONS}",
            "run_fitting",
            ["model", "r.html"],
        ),
        (
            "forecast clean.npy --sigma 1 --methods linear --report r.html",
            "forecast_collection",
            ["r.html"],
        ),
        ("certify elu --n 2 --plot plot.png", "certify", ["plot.png"]),
    ],
)
def test_concurrent_output_is_preserved(monkeypatch, line, function_name, names):
    module = sphere if function_name == "certify" else files
    create_files_on_call(monkeypatch, module, function_name, names)
    outcome = run_command(line)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    for name in names:
        assert Path(name).read_text() == "concurrent output"
        assert f"recovered-1-{name}" in outcome.stderr
        assert Path(f"recovered-1-{name}").exists()
    if names[0].startswith("out"):
        assert io.read(f"recovered-1-{names[0]}").data.shape == (30, 8, 8)
    if "model" in names:
        assert sl.load("recovered-1-model").method == "linear"


def assert_rejected_before_work(line, monkeypatch):
    for name in ("load_inputs", "forecast_collection"):
        monkeypatch.setattr(files, name, lambda *_, **__: pytest.fail("work was started"))
    expected = read_tree()
    outcome = run_command(f"{line} --overwrite")
    assert outcome.exit_code == 2
    assert "destroy the input" in outcome.stderr or "cannot be both" in outcome.stderr
    assert read_tree() == expected


@pytest.mark.parametrize(
    "line",
    [
        "denoise raw.npy -o out.npy --save-model raw.npy",
        "denoise raw.npy -o out.npy --examples clean.npy --save-model clean.npy",
        "denoise raw.npy -o out.npy --noise-samples noise.npy --save-model noise.npy",
        "denoise raw.npy -o clean.npy --examples clean.npy",
        "denoise raw.npy -o noise.npy --noise-samples noise.npy",
        "denoise raw.npy -o frames --examples frames",
        "denoise raw.npy -o raw.zarr --examples raw.zarr",
        "denoise raw.npy -o frames --noise-samples frames/sample-03.tif",
        "denoise frames -o frames/sample-00.tif",
        "denoise frames -o out.npy --save-model frames/sample-00.tif",
        "fit raw.npy -o raw.npy",
        "fit --examples clean.npy --sigma 1 -o clean.npy",
        "fit raw.npy --noise-samples noise.npy -o noise.npy",
        "fit raw.zarr -o raw.zarr/zarr.json",
        "fit raw.zarr -o raw.zarr/c/0/0/0",
    ],
)
def test_input_is_never_replaced(line, monkeypatch):
    assert_rejected_before_work(line, monkeypatch)


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize(
    "line",
    [
        "denoise raw.npy -o out.npy --save-model alias.html",
        "denoise raw.npy -o out.npy --report alias.html",
        "fit raw.npy -o alias.html",
        "fit clean.npy --examples raw.npy -o model --report alias.html",
        "forecast raw.npy --sigma 1 --report alias.html",
    ],
)
def test_link_to_input_is_never_replaced(line, create_link, monkeypatch):
    create_link("raw.npy", "alias.html")
    assert_rejected_before_work(line, monkeypatch)


def test_model_is_replaced_only_by_a_model(monkeypatch):
    assert run_command(f"fit raw.npy -o model.npy {FIT_OPTIONS}").exit_code == 0
    Path("model.npy").chmod(0o600)
    line = "denoise raw.npy -o out.npy --model model.npy --save-model model.npy --overwrite"
    assert run_command(line).exit_code == 0
    assert sl.load("model.npy").method == "linear"
    assert Path("model.npy").stat().st_mode & 0o777 == 0o600
    assert_rejected_before_work("denoise raw.npy -o model.npy --model model.npy", monkeypatch)


@pytest.mark.parametrize("name", ["raw.npy", "frames", "raw.zarr"])
def test_in_place_denoising_is_allowed(name):
    noisy = np.array(io.read(name).data)
    Path("frames/model").touch()  # in the input directory, but not one of its images
    line = f"denoise {name} -o {name} --save-model frames/model --overwrite {FIT_OPTIONS}"
    assert run_command(line).exit_code == 0
    assert io.read(name).data.var() < noisy.var()


def test_report_contains_no_absolute_path(tmp_path):
    np.savez("raw.npz", data=np.load("raw.npy"), labels=np.arange(30))
    Path("out").mkdir()
    shutil.copy("frames/sample-00.tif", "out/unrelated.tif")
    line = f"denoise {tmp_path}/raw.npz -o {tmp_path}/out --examples {tmp_path}/clean.npy"
    line += f" --save-model models --report {tmp_path}/r.html --overwrite {FIT_OPTIONS} --json"
    assert f"{tmp_path}/raw.npz" in run_command(line).stdout
    page = Path("r.html").read_text()
    assert tmp_path.name not in page
    assert "sunlayer denoise raw.npz --output out --examples clean.npy --save-model models" in page
    assert "the largest in raw.npz" in page
    assert ">out also holds files" in page
