"""Writes that are killed, or that run out of space."""

import gc
import json
import re
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError

NAMES = ["o.npy", "o.npz", "o.tif", "o.mrc", "o.nii", "o.idx.gz", "o.h5", "o.zarr", "directory"]
NAMES += ["o.png", "o.jpg", "o.bmp", "o.csv", "o.xlsx"]
COPIES = ["copy-o.npz", "copy-o.h5", "copy-o.zarr", "copy-o.xlsx"]  # the input is the output


def snapshot_directory(directory):
    return {file: file.is_file() and file.read_bytes() for file in directory.rglob("*")}


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_write_is_atomic_under_sigkill(tmp_path):
    kinds = ["o.bin", *NAMES, *COPIES]
    if sys.platform != "linux":  # only there can a store be replaced in one step
        kinds = [kind for kind in kinds if "zarr" not in kind]
    command = [sys.executable, Path(__file__).with_name("kill_writes.py"), *kinds]
    actual = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for kind in kinds:
        assert re.fullmatch("(old ){3,}(new ?)+", " ".join(actual[kind])), kind


@pytest.mark.parametrize("fraction", [0, 0.5, 0.98])
@pytest.mark.parametrize("kind", NAMES + COPIES)
def test_full_disk_preserves_existing_output(
    convert, save_npy, make_values, tmp_path, kind, fraction
):
    name, data = kind.removeprefix("copy-"), make_values((20, 60), "u1")
    path = convert(save_npy(data), name, axes="YX")[0].path
    before = snapshot_directory(tmp_path)
    largest = max(len(content) for file, content in before.items() if content and file.stem != "in")
    source = io.read(path if kind != name else tmp_path / "in.npy", io.ReadOptions(None, 0, 0))
    with limit_file_size(int(fraction * largest)):
        with pytest.raises(InputError, match=f"Cannot write .*{name}: File too large"):
            io.write(path, data, source, io.resolve_layout(data.shape, "YX"))
        gc.collect(2 if name == "o.xlsx" else 0)  # what openpyxl left open would emit a warning now
    assert snapshot_directory(tmp_path) == before


def test_full_disk_in_stage_file_preserves_existing_file(tmp_path):
    (tmp_path / "model").write_text("earlier")
    with (
        limit_file_size(10),
        pytest.raises(InputError, match=r"Cannot write .*model"),
        io.stage_file(tmp_path / "model") as path,
    ):
        path.write_bytes(bytes(20))
    assert snapshot_directory(tmp_path) == {tmp_path / "model": b"earlier"}


@pytest.mark.parametrize("supports_links", [True, False])
def test_merge_rolls_back_after_failure_at_any_step(
    convert, save_npy, tmp_path, monkeypatch, supports_links
):
    def raise_os_error(*_, **__):
        raise OSError("not supported")

    def replace(path, target):
        nonlocal remaining_calls
        remaining_calls -= 1
        return raise_os_error() if remaining_calls == -1 else original(path, target)

    path, original = save_npy(np.zeros((3, 5, 6))), Path.replace
    (convert(path, "out")[0].path / "sample-1.tif").unlink()
    before = snapshot_directory(tmp_path)
    monkeypatch.setattr(Path, "replace", replace)
    if not supports_links:
        monkeypatch.setattr(Path, "hardlink_to", raise_os_error)
    for step in range(4 if supports_links else 5):
        remaining_calls = step
        with pytest.raises(InputError, match="not supported"):
            convert(path, "out", result=np.ones((3, 5, 6)), overwrite=True)
        assert snapshot_directory(tmp_path) == before
    reloaded, _ = convert(path, "out", result=np.ones((3, 5, 6)), overwrite=True)
    assert_array_equal(reloaded.data, np.ones((3, 5, 6)))
    assert len(list(reloaded.path.iterdir())) == 3


def test_merge_replaces_symlink_and_not_its_target(convert, save_npy, tmp_path):
    path = save_npy(np.zeros((2, 5, 6)))
    link = convert(path, "out")[0].path / "sample-0.tif"
    link.rename(tmp_path / "kept.tif")
    link.symlink_to("../kept.tif")
    assert convert(path, "out", result=np.ones((2, 5, 6)), overwrite=True)[0].data.all()
    assert not io.read(tmp_path / "kept.tif").data.any()


def test_directory_with_only_stale_staging_files_counts_as_empty(convert, save_npy, tmp_path):
    (tmp_path / "out/.partial-0123").mkdir(parents=True)
    assert convert(save_npy(np.ones((2, 5, 6))), "out")[0].data.shape == (2, 5, 6)


@pytest.mark.parametrize("name", ["o.npy", "o.zarr", "directory"])
def test_full_disk_without_overwrite_publishes_nothing(save_npy, make_values, tmp_path, name):
    source = io.read(save_npy(make_values((20, 60))))
    expected = snapshot_directory(tmp_path)
    with (
        limit_file_size(100),
        pytest.raises(InputError, match="File too large"),
        io.guard_outputs(overwrite=False),
    ):
        io.write(tmp_path / name, source.data, source, io.resolve_layout((20, 60), "YX"))
    assert snapshot_directory(tmp_path) == expected
