import json
import subprocess
import sys
from pathlib import Path

import imageio.v3 as imageio
import mrcfile
import numpy as np
import pytest
import tifffile
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.datasets import random_phantoms
from sunlayer.workflow.demo import run_demo


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def clean(tmp_path, monkeypatch, add_noise):
    monkeypatch.chdir(tmp_path)
    images = random_phantoms(300, size=24)
    np.save("examples.npy", images[150:])
    noisy = add_noise(images[:150], 1).astype(np.float32)
    metadata = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("noisy.tif", noisy, imagej=True, metadata=metadata)
    return images[:150]


def test_tiff_to_tiff_with_a_summary(clean, mse):
    outcome = run("denoise noisy.tif -o clean.tif --effort quick")
    assert outcome.exit_code == 0
    for text in ("150 samples of 24 x 24", "sigma 1", "auto", "90% interval", "oracle", "Flagged"):
        assert text in outcome.stdout
    assert "Denoising" in outcome.stderr
    with tifffile.TiffFile("clean.tif") as file:
        assert file.imagej_metadata["spacing"] == 2.5
        assert mse(file.asarray(), clean) < 0.3


def test_json_holds_the_fields_of_the_python_result():
    report = json.loads(run("denoise noisy.tif -o out.npy --method linear --json").stdout)
    result = sl.denoise(tifffile.imread("noisy.tif"), method="linear")
    assert set(report) == set(vars(result)) - {
        "data",
        "sigma_map",
        "outlier_mask",
        "fitted",
        "report_data",
    }
    assert report["estimated_mse_interval"] == pytest.approx(result.estimated_mse_interval)
    np.testing.assert_array_equal(np.load("out.npy"), result.data)


@pytest.mark.parametrize("source", ["noisy.tif", "noisy.tif --examples examples.npy"])
def test_fit_then_apply_equals_one_step(source):
    assert run(f"fit {source} -o fitted --method mixture --effort quick").exit_code == 0
    run(f"denoise {source} -o a.npy --method mixture --effort quick --save-model saved")
    for model in ("fitted", "saved"):
        run(f"denoise noisy.tif -o {model}.npy --model {model}")
        np.testing.assert_allclose(np.load(f"{model}.npy"), np.load("a.npy"), atol=1e-4)


def test_fit_on_examples_predicts_the_error(clean, mse):
    line = "fit --examples examples.npy --sigma 1 -o model --method linear --json"
    report = json.loads(run(line).stdout)
    denoised = sl.load("model").transform(tifffile.imread("noisy.tif"))
    assert report["estimated_mse"] == pytest.approx(mse(denoised, clean), rel=0.15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("denoise missing.tif -o out.tif", "missing.tif"),
        ("denoise noisy.tif -o noisy.tif", "--overwrite"),
        ("denoise noisy.tif -o examples.npy", "--overwrite"),
        ("denoise noisy.tif -o nowhere/out.tif", "does not exist"),
        ("denoise noisy.tif -o out.xyz", "out.xyz"),
        ("denoise noisy.tif -o out.png", "out.png"),
        ("denoise noisy.tif -o out.tif --save-model out.tif", "both"),
        ("denoise noisy.tif -o out.tif --save-model examples.npy", "--overwrite"),
        ("denoise noisy.tif -o out.tif --sigma -1", "standard deviation"),
        ("denoise noisy.tif -o out.tif --sigma 1,2", "standard deviation"),
        ("denoise noisy.tif -o out.tif --model examples.npy", "not a sunlayer model"),
        ("denoise noisy.tif -o out.tif --method magic", "must be one of"),
        ("denoise noisy.tif -o out.tif --report page.txt", ".html"),
        ("denoise noisy.tif -o out.tif --report nowhere/page.html", "does not exist"),
        ("denoise noisy.tif -o out.tif --target-mse 0", "target_mse must be"),
        ("fit noisy.tif -o page.html --report page.html", "both"),
        ("forecast examples.npy --sigma 0", "standard deviation"),
        ("forecast examples.npy --sigma 1 --samples 500;2000", "500,2000,8000"),
        ("fit -o model", "--examples"),
        ("fit --examples examples.npy -o model", "sigma"),
        ("fit examples.npy -o model", "already clean"),
        ("fit noisy.tif -o noisy.tif", "--overwrite"),
        ("demo -o noisy.tif", "is a file"),
    ],
)
def test_bad_input_is_refused_before_any_work(line, message, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = run(line)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert outcome.stderr.startswith("Error: ")
    assert message in outcome.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_forecast():
    line = "forecast examples.npy --sigma 1 --samples 300,900 --methods linear,pca --target-mse 0.2"
    report = json.loads(run(f"{line} --json").stdout)
    options = {"samples": [300, 900], "methods": ["pca", "linear"], "target_mse": 0.2}
    result = sl.forecast(np.load("examples.npy"), 1, **options)
    assert report == {**result.to_dict(), "reading": f"NumPy array, {result.reading}"}
    printed = run(f"{line} --report page.html").stdout
    for text in ("linear, by random-matrix theory", f"{result.mse['pca'][1]:.3g}", "page.html"):
        assert text in printed
    assert "--overwrite" in run(f"{line} --report page.html").stderr


def test_overwriting_the_input(clean, mse):
    np.save("data.npy", tifffile.imread("noisy.tif"))
    assert run("denoise data.npy -o data.npy --overwrite --method linear").exit_code == 0
    assert mse(np.load("data.npy"), clean) < 0.4


@pytest.mark.slow
def test_real_particles(data_dir):
    source = data_dir / "cryoem_aspire/sample.mrcs"
    report = json.loads(run(f"denoise {source} -o out.mrcs --effort quick --json").stdout)
    assert "17 samples of 200 x 200" in report["reading"]
    assert report["noise_model"] == "correlated"
    assert report["residual_is_white"]
    assert report["sigma"] == pytest.approx(1, rel=0.03)  # the stack is normalised to its noise
    assert mrcfile.validate("out.mrcs")
    denoised, middle = mrcfile.read("out.mrcs"), np.s_[:, 70:130, 70:130]
    assert denoised.var() < 0.05 * mrcfile.read(source).var()
    assert denoised[middle].mean() == pytest.approx(mrcfile.read(source)[middle].mean(), rel=0.3)


def test_demo(tmp_path):
    result = run_demo(tmp_path / "new" / "directory", count=300, size=32)
    assert imageio.imread(result.picture).std() > 20
    assert len(result.cases) == 2
    for case in result.cases:
        assert case.true_mse < min(case.total_variation_mse, case.wavelets_mse)
        assert case.estimated_mse == pytest.approx(case.true_mse, rel=0.3)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_help_loads_no_numerics():
    imports = python("-X", "importtime", "-m", "sunlayer", "denoise", "--help").stderr
    assert "typer" in imports
    assert "numpy" not in imports


def test_script_without_a_main_guard_under_spawn(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, tifffile, sunlayer\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print(sunlayer.denoise(tifffile.imread('noisy.tif'), effort='quick').data.shape)\n"
    )
    assert python("script.py").stdout == "(150, 24, 24)\n"


def test_a_table_keeps_its_labels_under_a_stated_noise_model(peaks, mse):
    truth, levels = peaks(80), np.geomspace(0.1, 1, 96)
    noisy = truth + levels * np.random.default_rng(1).normal(size=truth.shape)
    header = "id," + ",".join(str(900 + 2 * i) for i in range(96))
    np.savetxt("in.csv", np.c_[np.arange(80), noisy], "%.6g", ",", header=header, comments="")
    options = "--noise per-feature --method linear --header-rows 1 --id-columns 1"
    printed = run(f"denoise in.csv -o out.csv {options}").stdout
    assert "80 samples of length 96" in printed
    assert "per-feature" in printed
    assert Path("out.csv").read_text().splitlines()[0] == header
    written = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(written[:, 0], np.arange(80))
    assert mse(written[:, 1:], truth) < 0.2 * mse(noisy, truth)
