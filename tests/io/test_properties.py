"""Property tests: arrays round-trip through each format, and axes strings are validated."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io.formats import FORMATS

DETERMINISTIC = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.too_slow],
)
REAL_DTYPES = ["?", "u1", "i1", ">u2", "i4", ">i8", "f2", "f4", ">f4", "f8", ">f8"]
ALL_DTYPES = [*REAL_DTYPES, "c8", ">c16"]
# The minimum and maximum rank, and the types that each output holds exactly.
CAPABILITIES = dict.fromkeys(
    ["o.npy", "o.npz", "o.tif", "o.nii", "o.nii.gz", "o.h5", "o.hspy", "o.zarr"], (1, 4, ALL_DTYPES)
)
CAPABILITIES |= dict.fromkeys(
    ["o.mrc", "o.mrcs.gz"], (2, 4, ["u1", ">i2", "f2", ">f4", "f4", "c8"])
)
CAPABILITIES |= dict.fromkeys(["o.idx", "o.idx.gz", "o.fits", "o.fits.gz"], (1, 4, REAL_DTYPES))
CAPABILITIES |= {"o.mat": (2, 4, ALL_DTYPES)}
CAPABILITIES |= dict.fromkeys(["o.csv", "o.tsv", "o.xlsx"], (2, 2, REAL_DTYPES))
CAPABILITIES |= {"o": (2, 4, ALL_DTYPES), "o.png": (2, 2, ["u1", ">u2"]), "o.bmp": (2, 2, ["u1"])}
LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda data: np.repeat(data, 2, -1)[..., ::2],
    lambda data: np.flip(np.flip(data).copy()),
]


def test_every_writable_format_is_covered():
    # A DICOM file can only be derived from another.
    writable = [each for each in FORMATS if each.plan and each.extra != "dicom"]
    assert all(any(each.matches(Path(name)) for name in CAPABILITIES) for each in writable)


@pytest.mark.parametrize("name", CAPABILITIES)
@DETERMINISTIC
@given(st.data())
def test_round_trip_is_exact(name, choices):
    min_dims, max_dims, types = CAPABILITIES[name]
    shapes = arrays.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=5)
    finite = {"allow_nan": False, "allow_infinity": False}
    values = choices.draw(arrays.arrays(st.sampled_from(types), shapes, elements=finite))
    data = choices.draw(st.sampled_from(LAYOUTS))(values)
    data.flags.writeable = False
    source, layout = io.Source(data, None, Path("in"), "array"), io.resolve_layout(data.shape)
    is_double = values.dtype.name in ("float64", "complex128")
    written = (
        values.dtype if is_double else np.complex64 if values.dtype.kind == "c" else np.float32
    )
    with TemporaryDirectory() as directory:
        io.check_output(path := Path(directory, name), source, layout, overwrite=False)
        io.write(path, data, source, layout)
        for read in (io.read, io.open_input):
            reloaded = read(path, io.ReadOptions(header_rows=0, id_columns=0)).data
            assert reloaded.shape == values.shape
            assert_array_equal(reloaded.astype(written), values.astype(written))


@settings(DETERMINISTIC, max_examples=200)
@given(st.text("STZYXCsx \xdf\u017f\0", max_size=5), st.data())
def test_axes_string_is_valid_or_rejected(axes, choices):
    rank = choices.draw(st.sampled_from([len(axes), len(axes.upper()), 2]))
    data = np.arange(np.prod(shape := (2, 3, 1, 4, 2, 1, 1, 1, 1, 1)[:rank])).reshape(shape)
    try:
        layout = io.resolve_layout(shape, axes)
    except InputError:
        return
    assert layout.describe().startswith(f"{layout.sample_count} sample")
    assert io.resolve_layout(shape, layout.roles).roles == layout.roles
    assert_array_equal(layout.from_samples(layout.to_samples(data)), data)
