import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pooch
import pytest

import sunlayer as sl
from sunlayer.datasets import labelled, labelled_images, local_folder

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = np.arange(5, dtype=np.uint8)


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes()))
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """A directory with the small data set "tiny", served by a local HTTP server."""
    directory = tmp_path / "tiny"
    directory.mkdir()
    files = {"images-idx3-ubyte.gz": IMAGES, "labels-idx1-ubyte.gz": LABELS}
    checksums = {name: write_idx(directory / name, array) for name, array in files.items()}
    monkeypatch.delenv("SUNLAYER_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        source = labelled.DatasetSource("tiny", url, checksums)
        monkeypatch.setitem(labelled.SOURCES, "tiny", source)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield directory
        server.shutdown()


def test_download_is_cached(served_directory):
    assert local_folder("tiny") is None
    labelled_images("tiny")
    for path in served_directory.iterdir():
        path.unlink()
    images, labels = labelled_images("tiny")
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(labels, LABELS)


def test_checksum_mismatch_raises(served_directory):
    write_idx(served_directory / "images-idx3-ubyte.gz", 255 - IMAGES)
    with pytest.raises(sl.InputError, match=r"does not match.*SUNLAYER_DATA"):
        labelled_images("tiny")


def test_local_directory_takes_precedence_and_is_validated(served_directory, monkeypatch):
    monkeypatch.setenv("SUNLAYER_DATA", str(served_directory.parent))
    write_idx(served_directory / "labels-idx1-ubyte.gz", LABELS[::-1])
    np.testing.assert_array_equal(labelled_images("tiny")[1], LABELS[::-1])
    write_idx(served_directory / "labels-idx1-ubyte.gz", LABELS[1:])
    with pytest.raises(sl.InputError, match=r"but tiny needs \(n, 28, 28\)"):
        labelled_images("tiny")


@pytest.mark.parametrize(("name", "class_count"), [("mnist", 1028), ("fashion-mnist", 6000)])
def test_installed_data_set_has_expected_class_count(name, class_count):
    if not local_folder(name):
        pytest.skip(f"{name} is not installed")
    images, labels = labelled_images(name)
    assert images[labels == 7].shape == (class_count, 28, 28)


def test_unknown_name_raises():
    with pytest.raises(sl.InputError, match="mnist, fashion-mnist"):
        labelled_images("cifar")
