import json
import re
import subprocess
import sys
from decimal import Decimal

import imageio.v3 as imageio
import pytest
from typer.testing import CliRunner

import sunlayer as sl
from sunlayer.cli import app


def certify(line):
    return CliRunner().invoke(app, ["certify", *line.split()], catch_exceptions=False)


def test_json_holds_the_fields_of_the_certificate():
    report, certificate = (
        json.loads(certify("elu --n 10 --gain 2 --json").stdout),
        sl.certify("elu", 10, 2),
    )
    assert set(report) == set(vars(certificate))
    assert (tuple(report["T"]), report["verdict"]) == (certificate.T, "guaranteed")


def test_several_activations_are_ranked():
    report = json.loads(certify("softplus relu elu --n 9 --json").stdout)
    assert [each["activation"] for each in report["certificates"]] == ["softplus", "relu", "elu"]
    assert list(report["ranking"]["margin"]) == ["elu", "softplus", "relu"]


def test_printed_intervals_are_rounded_outward():
    text = certify("id relu --n 2").stdout
    low, high = map(Decimal, re.search(r"tau +\[(.*), (.*)\]", text).groups())
    assert 3 * low < 1 < 3 * high
    assert "relu: no guarantee" in text
    assert "too small for a float" in certify("id --n 1000").stdout


def test_plot_needs_no_torch_and_is_not_overwritten(tmp_path):
    line = f"elu tanh --n 10 --plot {tmp_path / 'plot.png'}"
    command = [sys.executable, "-X", "importtime", "-m", "sunlayer", "certify", *line.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "flint" in imported
    assert "torch" not in imported
    assert imageio.imread(tmp_path / "plot.png").std() > 10
    assert "already exists" in certify(line).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("elu rleu --n 2", "leaky_relu"),
        ("elu --n 0", "dimension of the sphere"),
        ("elu --n 2 --gain nan", "gain"),
        ("elu --n 2 --plot plot.txt", ".png"),
    ],
)
def test_bad_input_ends_with_status_2(line, message):
    outcome = certify(line)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
