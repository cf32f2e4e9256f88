import pickle

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.io import limits


@pytest.fixture
def convert(tmp_path):
    """Read a file, write it (or `result`) under a new name, and return that as read, with notes."""

    def convert_file(path, name, *, result=None, axes=None, overwrite=False, keep_dtype=False):
        source = io.read(path)
        layout = io.resolve_layout(source.data.shape, axes, source.axes)
        io.check_output(tmp_path / name, source, layout, overwrite=overwrite, keep_dtype=keep_dtype)
        result = source.data if result is None else result
        notes = io.write(tmp_path / name, result, source, layout, keep_dtype=keep_dtype)
        return io.read(tmp_path / name), notes

    return convert_file


@pytest.fixture
def read_ome_images():
    """Return the Image elements of an OME-TIFF file, as dictionaries."""

    def read(path):
        images = tifffile.xml2dict(tifffile.tiffcomment(path))["OME"]["Image"]
        return images if isinstance(images, list) else [images]

    return read


@pytest.fixture
def save_npy(tmp_path):
    """Save an array as the input file."""

    def save(array):
        np.save(tmp_path / "in.npy", array)
        return tmp_path / "in.npy"

    return save


@pytest.fixture
def make_values():
    """Return a factory of seeded uniform values between 0 and `maximum`."""

    def make(shape, dtype="f4", maximum=200):
        return np.random.default_rng(0).uniform(0, maximum, shape).astype(dtype)

    return make


@pytest.fixture
def force_lazy(monkeypatch):
    """Treat every input as too large for memory."""
    monkeypatch.setattr(limits, "IN_MEMORY", 0)


@pytest.fixture
def check_lazy(force_lazy):
    """Check that a file stays lazy, and that random boxes of it hold the expected values."""

    def check(path, expected, options=io.DEFAULT_READ_OPTIONS):
        source = io.open_input(path, options)
        assert isinstance(source.data, io.LazyArray)
        assert source.axes == io.read(path, options).axes
        lazy, rng = pickle.loads(pickle.dumps(source.data)), np.random.default_rng(0)
        assert (lazy.shape, lazy.dtype.name) == (expected.shape, expected.dtype.name)
        assert_array_equal(np.asarray(lazy), expected)
        for _ in range(8):
            box = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in lazy.shape)
            assert_array_equal(lazy[box], expected[box].astype(lazy.dtype), strict=True)

    return check


@pytest.fixture
def make_deferred():
    """Return a factory of deferred arrays with shuffled blocks. A record is twice the index."""

    def make(data, chunks, identity="run"):
        def compute(done):
            for index in np.random.default_rng(0).permutation(deferred.block_count).tolist():
                if index not in done:
                    yield index, data[deferred.get_box(index)], 2 * index

        deferred = io.DeferredArray(data.shape, chunks, identity, compute)
        return deferred

    return make
