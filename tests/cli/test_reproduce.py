import json

import imageio.v3 as imageio
import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from sunlayer.cli import app
from sunlayer.experiments import EXPERIMENTS, ExperimentResult, record

NAME = next(iter(EXPERIMENTS))


def run(line):
    return CliRunner().invoke(app, ["reproduce", *line.split()], catch_exceptions=False)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Put a trivial experiment in the place of all others, and collect its settings."""
    monkeypatch.chdir(tmp_path)
    seen = []

    def experiment(name, settings):
        seen.append(settings)
        figures = {"": Figure((2, 1)), "detail": Figure((1, 1))}
        return ExperimentResult({"curve": np.array([1.5, np.nan])}, figures, "A summary.")

    monkeypatch.setattr(record, "run_experiment", experiment)
    return seen


def test_no_name_lists_the_experiments():
    assert [line.split()[0] for line in run("").stdout.splitlines()] == list(EXPERIMENTS)
    assert json.loads(run("--json").stdout) == {"experiments": EXPERIMENTS}


def test_it_writes_figures_and_numbers(calls, tmp_path):
    printed = json.loads(run(f"{NAME} -o new/directory --effort quick --seed 3 --json").stdout)
    output_directory = tmp_path / "new/directory"
    written = json.loads((output_directory / f"{NAME}.json").read_text())
    assert written == {
        "name": NAME,
        "effort": "quick",
        "seed": 3,
        "numbers": {"curve": [1.5, None]},
    }
    assert printed["numbers"] == written["numbers"]
    assert {tmp_path / file for file in printed["files"]} == set(output_directory.iterdir())
    assert imageio.imread(output_directory / f"{NAME}.png").shape[:2] == (110, 220)
    assert imageio.imread(output_directory / f"{NAME}-detail.png").shape[:2] == (110, 110)
    assert (calls[0].quick, calls[0].seed) == (True, 3)


def test_it_replaces_only_its_own_files(calls, tmp_path):
    for name in (f"{NAME}.json", "notes.txt"):
        (tmp_path / name).write_text("old")
    assert run(f"{NAME} -o .").stdout.startswith("A summary.\nWrote ")
    assert json.loads((tmp_path / f"{NAME}.json").read_text())["effort"] == "standard"
    assert (tmp_path / "notes.txt").read_text() == "old"
    assert not calls[0].quick


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("magic", NAME),
        (f"{NAME} --effort thorough", "quick, standard"),
        (f"{NAME} --seed -1", "seed"),
        (f"{NAME} -o file", "file"),
    ],
)
def test_bad_input_is_refused_before_any_work(line, message, calls, tmp_path):
    (tmp_path / "file").touch()
    result = run(line)
    assert (result.exit_code, result.stdout, calls) == (2, "", [])
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
