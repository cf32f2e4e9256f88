import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sunlayer.experiments import ExperimentSettings, run_experiment
from sunlayer.experiments.record import reproduce


def test_table_matches_paper_except_one_ratio(tmp_path):
    reproduce("sphere-table", tmp_path)
    rows = json.loads((tmp_path / "sphere-table.json").read_text())["numbers"]["rows"]
    differences = [
        (row["activation"], row["n"], key)
        for row in rows
        for key, expected in (row["printed"] or {}).items()
        if abs(np.mean(row[key]) - expected) > 5e-4
    ]
    assert differences == [("sigmoid", 2, "ratio")]
    added = {
        row["activation"]: row["T"][1] for row in rows if not row["printed"] and row["n"] == 10
    }
    assert added == pytest.approx({"elu": 1.522515, "gelu": 0.389780, "relu": 0}, abs=1e-6)
    assert (tmp_path / "sphere-table.png").exists()


def test_series_is_exact_for_smooth_activations():
    result = run_experiment("sphere-kernels", ExperimentSettings(quick=True))
    assert set(result.figures) == {"n2", "n10"}
    for row in result.numbers["rows"]:
        if row["activation"] == "relu":
            assert row["series_slope"].min() > 1e-3 > 1e-12 > abs(row["slope"].min())
        elif row["activation"] != "elu":
            assert_allclose(row["approximation"], row["theta"], atol=1e-7)
            assert_allclose(row["series_slope"], row["slope"], atol=1e-10)


def test_denoising_matches_paper_ranking_and_low_noise_law():
    numbers = run_experiment("sphere-denoising", ExperimentSettings(quick=True)).numbers
    layers = numbers["layers"]
    order = [layers[name]["correlation"] for name in ("2 relu", "elu", "relu", "softplus")]
    assert_allclose(np.array(order)[:, 0], 1)
    assert (np.diff(order, axis=0)[:, 1:4] < 0).all()
    for name in ("elu", "softplus"):
        assert layers[name]["rms_angle"][1] == pytest.approx(
            layers[name]["low_noise_angle"][1], 0.06
        )
        assert layers[name]["output_error"][1] == pytest.approx(3 * numbers["sigma"][1], 0.08)
