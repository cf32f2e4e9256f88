import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sunlayer.arrays.layout import resolve_layout
from sunlayer.errors import InputError


@pytest.mark.parametrize(
    ("shape", "axes", "labels", "expected_axes", "expected_samples"),
    [
        ((9,), None, None, "X", (1, 1, 9)),
        ((7, 9), None, None, "SX", (7, 1, 9)),
        ((3, 8, 9), None, None, "SYX", (3, 1, 8, 9)),
        ((7, 8, 9, 4), None, None, "SYXC", (7, 4, 8, 9)),
        ((7, 1, 8, 9), None, None, "SCYX", (7, 1, 8, 9)),
        ((7, 5, 8, 9), None, None, "SZYX", (7, 1, 5, 8, 9)),
        ((7, 5, 8, 9, 2), None, None, "SZYXC", (7, 2, 5, 8, 9)),
        ((7, 2, 5, 8, 9), None, None, "SCZYX", (7, 2, 5, 8, 9)),
        ((8, 9), None, "YX", "YX", (1, 1, 8, 9)),
        ((3, 32, 32), None, "CYX", "CYX", (1, 3, 32, 32)),
        ((32, 32, 3), None, "YXC", "YXC", (1, 3, 32, 32)),
        ((5, 8, 9), None, "ZYX", "ZYX", (5, 1, 8, 9)),
        ((5, 7, 8, 9), None, "ZTYX", "ZTYX", (7, 1, 5, 8, 9)),
        ((1, 5, 8, 9), None, "TZYX", "TZYX", (5, 1, 8, 9)),
        ((7, 5, 8, 9), None, "SZYX", "SZYX", (7, 1, 5, 8, 9)),
        ((9, 2), None, "TC", "TC", (1, 2, 9)),
        ((5, 8, 9), "zyx", "SYX", "ZYX", (1, 1, 5, 8, 9)),
        ((7, 5, 8, 9), "TZYX", None, "TZYX", (7, 1, 5, 8, 9)),
        ((5, 8, 9), "SSX", "ZYX", "SSX", (40, 1, 9)),
        ((9, 7), "XS", None, "XS", (7, 1, 9)),
    ],
)
def test_resolved_layouts(shape, axes, labels, expected_axes, expected_samples):
    layout = resolve_layout(shape, axes, labels)
    assert layout.axes == expected_axes
    assert (layout.sample_count, *layout.sample_shape) == expected_samples
    assert resolve_layout(shape, layout.roles).roles == layout.roles


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((), None, "is a scalar"),
        ((0, 4), None, "empty"),
        ((5,) * 5, None, "--axes, such as SSZYX"),
        ((2,) * 6, None, "--axes, such as SSSZYX"),
        ((4, 4), "SYX", r"has 3 letters, but the data has 2 axes"),
        ((4, 4), "", "has 0 letters"),
        ((4, 4), "SQ", "letters such as SYX"),
        ((4, 4), (0, 1), "letters such as SYX"),
        ((4, 4), "XX", "repeat"),
        ((4, 4), "SC", "no spatial or time axis"),
    ],
)
def test_invalid_axes_and_shapes_are_rejected(shape, axes, message):
    with pytest.raises(InputError, match=message):
        resolve_layout(shape, axes)


def test_descriptions():
    assert resolve_layout((1000, 128, 128)).describe() == "1,000 samples of 128 x 128 (axes SYX)"
    assert resolve_layout((140,)).describe() == "1 sample of length 140 (axes X)"
    assert resolve_layout((3, 5, 167, 439), labels="CZYX").describe() == (
        "5 samples of 167 x 439, 3 channels (axes CZYX; Z counts the samples)"
    )


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.permutations(range(5)), st.tuples(*[st.integers(1, 3)] * 5))
def test_any_axis_order_gives_the_same_samples(order, shape):
    expected_samples = np.arange(np.prod(shape)).reshape(shape)
    stored = expected_samples.transpose(order).copy()
    layout = resolve_layout(stored.shape, "".join("SCZYX"[i] for i in order))
    np.testing.assert_array_equal(layout.to_samples(stored), expected_samples, strict=True)
    np.testing.assert_array_equal(layout.from_samples(expected_samples), stored, strict=True)
    assert np.shares_memory(layout.to_samples(stored), stored)
