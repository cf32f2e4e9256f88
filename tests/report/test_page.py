"""The page in headless Chromium, with no network."""

import shlex
import shutil
from base64 import b64decode
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app

HTML_INJECTION_NAME = "<img src=x onerror=alert(1)><script>alert(2)<\\script> =1+1 & \"'.npy"
SECTIONS = [
    "summary",
    "samples",
    "residual",
    "flagged",
    "methods",
    "curves",
    "stability",
    "settings",
]


@pytest.fixture(scope="module")
def browser_page():
    """One page for all tests, because each starts a process; with its requests and errors."""
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        yield page, requests, errors


@pytest.fixture
def open_report(browser_page):
    """Open a file, and fail on any other request, any error or any dialog."""
    (page, requests, errors), opened = browser_page, set()
    requests.clear(), errors.clear()

    def open_page(path, width=1280):
        opened.add(url := Path(path).resolve().as_uri())
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        return page

    yield open_page
    assert set(requests) == opened
    assert errors == []


@pytest.fixture(scope="module")
def reports(tmp_path_factory, peaks, add_noise):
    directory, options = tmp_path_factory.mktemp("reports"), {"method": "linear", "effort": "quick"}
    for name, shape in {"signals": (40,), "images": (12, 10), "volumes": (4, 5, 6)}.items():
        noisy = add_noise(peaks(60, shape), 0.3)
        noisy[7].flat[3] += 5
        sl.denoise(
            noisy, report=directory / f"{name}.html", axes="S" + "ZYX"[-len(shape) :], **options
        )
    sl.fit(examples=peaks(60, (18,)), sigma=0.3, report=directory / "fit.html", **options)
    methods = ["rescale", "linear", "mixture"]
    sl.forecast(
        peaks(60), 0.3, methods=methods, target_mse=0.01, report=directory / "forecast.html"
    )
    return directory


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("name", ["signals", "images", "volumes", "fit", "forecast"])
def test_all_sections_render_within_viewport(name, width, reports, open_report):
    page = open_report(reports / f"{name}.html", width)
    expected = [
        section for section in SECTIONS if section != "flagged" or name not in ("fit", "forecast")
    ]
    assert page.eval_on_selector_all("[id]", "all => all.map(section => section.id)") == expected
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.width > 60)")
    assert "error" in page.inner_text("h1")
    assert "oracle" in page.inner_text("#summary").lower()
    assert all(method in page.inner_text("#methods") for method in ("rescale", "linear", "mixture"))
    if "flagged" in expected:
        assert "sample 7" in page.inner_text("#flagged")


def test_slider_moves_from_denoised_to_noisy(reports, open_report):
    page, screenshots = open_report(reports / "images.html"), []
    for value in ("0", "50", "100"):
        page.locator("input").fill(value)
        screenshots.append(imageio.imread(page.locator(".wipe").first.screenshot())[5:-5, 5:-5, 2])
    denoised, split, noisy = (screenshot.astype(float) for screenshot in screenshots)
    assert np.square(np.diff(denoised)).mean() < np.square(np.diff(noisy)).mean()
    half_width = split.shape[1] // 2 - 3
    np.testing.assert_array_equal(split[:, :half_width], noisy[:, :half_width])
    np.testing.assert_array_equal(split[:, -half_width:], denoised[:, -half_width:])


def test_comparison_images_share_one_scale(reports, open_report):
    images = open_report(reports / "images.html").locator(".comparison img").all()[:3]
    sources = (b64decode(image.get_attribute("src").split(",")[1]) for image in images)
    before, after, residual = (imageio.imread(source)[..., 0].astype(int) for source in sources)
    inside = (before > 0) & (before < 255) & (residual > 0) & (residual < 255)
    assert np.abs(before - after - (residual - 128))[inside].max() <= 3 < residual.std()


def test_file_name_is_escaped_and_command_reproduces_result(
    open_report, peaks, add_noise, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save(HTML_INJECTION_NAME, add_noise(peaks(30), 0.5))
    options = "-o out.npy --method mixture --effort quick --seed 4 --no-protect --report r.html"
    assert (
        CliRunner().invoke(app, ["denoise", HTML_INJECTION_NAME, *options.split()]).exit_code == 0
    )
    first = np.load(Path("out.npy").rename("first.npy"))
    program, *arguments = shlex.split(open_report("r.html").inner_text("pre"))
    assert (program, arguments[1]) == ("sunlayer", HTML_INJECTION_NAME)
    assert CliRunner().invoke(app, arguments).exit_code == 0
    np.testing.assert_array_equal(np.load("out.npy"), first)


def test_result_renders_in_notebook(open_report, peaks, add_noise, tmp_path):
    result = sl.denoise(add_noise(peaks(60), 0.5), method="linear")
    (tmp_path / "cell.html").write_text(f"<h1>Mine</h1>{result._repr_html_()}", "utf-8")
    page = open_report(tmp_path / "cell.html")
    assert page.locator("h1").all_inner_texts() == ["Mine"]
    assert "Denoising removed" in page.frame_locator("iframe").locator("h1").inner_text()


def test_correlated_noise_is_reported(peaks):
    noise = np.random.default_rng(0).normal(size=(100, 97))
    page = sl.denoise(
        peaks(100) + noise[:, 1:] + noise[:, :-1], method="pca", noise="white"
    ).to_html()
    assert "The residual is not white" in page
    assert "No: its autocorrelation is higher" in page


@pytest.mark.parametrize(
    "data",
    [
        np.ones((60, 8, 8)),
        np.random.default_rng(0).normal(size=(1, 30)),
        np.random.default_rng(0).normal(size=(60, 1)),
        np.random.default_rng(0).normal(size=(60, 20)) * (1 + 1j),
        np.random.default_rng(0).integers(0, 255, (4, 9, 1, 3), np.uint8),
    ],
    ids=["constant", "one sample", "one value", "complex", "thin colour images"],
)
def test_degenerate_input_produces_report(data, tmp_path):
    sl.denoise(data, method="linear", effort="quick", report=tmp_path / "r.html")
    assert "Reproducing this run" in (tmp_path / "r.html").read_text("utf-8")
