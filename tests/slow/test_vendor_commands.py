"""The command, with no option but the effort, on each file that an instrument wrote."""

import numpy as np
import pytest
from typer.testing import CliRunner

from sunlayer import io
from sunlayer.cli import app

pytestmark = pytest.mark.slow

PATTERNS = ["*MMStack*", "FEI*", "scanimage*", "*.dcm", "*.dm4", "*.fits", "*.nd2", "*.jdx"]
PATTERNS += ["*.emd", "*.dpt", "*.mat", "*.hspy", "*.csv"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_output_has_the_inputs_shape_and_calibration(data_dir, tmp_path, pattern):
    (path,) = (data_dir / "formats_vendor").glob(pattern)
    is_read_only = path.suffix in (".dm4", ".nd2", ".jdx", ".emd")
    output = tmp_path / ("out.hspy" if is_read_only else path.name)
    result = CliRunner().invoke(app, ["denoise", str(path), "-o", str(output), "--effort", "quick"])
    assert result.exit_code == 0, result.output
    old, new = io.read(path), io.read(output)
    assert (new.data.shape, new.axes) == (old.data.shape, old.axes)
    for axis, step in old.geometry.steps.items():
        assert new.geometry.steps[axis].value == pytest.approx(step.value)
    assert np.std(new.data - old.data) <= old.data.std()
    tolerance = 0.05 * float(old.data.std()) + 1e-6
    assert float(new.data.mean()) == pytest.approx(float(old.data.mean()), abs=tolerance)
