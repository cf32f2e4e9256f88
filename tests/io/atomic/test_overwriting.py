"""Publication without overwriting, and the permissions of replaced outputs."""

import os
import stat
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io import limits
from sunlayer.io.atomic import staging

DATA = np.arange(90, dtype="f4").reshape(3, 5, 6)
SOURCE = io.Source(DATA, None, Path("in"), "array")
NAMES = ["o.npy", "o.npz", "o.tif", "o.mrc", "o.nii.gz", "o.h5", "o.zarr", "directory"]


@pytest.fixture(autouse=True)
def set_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.fixture(params=["links", "no links"])
def link_support(request, monkeypatch):
    if request.param == "no links":
        monkeypatch.setattr(os, "link", raise_permission_error)
        monkeypatch.setattr(os, "symlink", raise_permission_error)


def raise_permission_error(*_, **__):
    raise PermissionError


def write_data(path, data=DATA, callback=lambda: None):
    """Write `data`, and call `callback` while the temporary output exists."""

    def compute(done):
        yield 0, data, None
        callback()

    deferred = io.DeferredArray(data.shape, data.shape, "run", compute)
    io.write(path, deferred, replace(SOURCE, data=data), io.resolve_layout(data.shape))


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def list_names(directory):
    return sorted(entry.name for entry in directory.iterdir())


@pytest.mark.parametrize("name", NAMES)
def test_new_output_has_default_permissions(tmp_path, link_support, name):
    with io.guard_outputs(overwrite=False):
        write_data(tmp_path / name)
    assert_array_equal(io.read(tmp_path / name).data, DATA)
    assert list_names(tmp_path) == [name]
    for entry in tmp_path.rglob("*"):
        assert get_mode(entry) == (0o755 if entry.is_dir() else 0o644)


@pytest.mark.parametrize("timing", ["before", "during"])
@pytest.mark.parametrize("name", NAMES)
def test_conflict_preserves_both_outputs(tmp_path, link_support, name, timing):
    path, other = tmp_path / name, tmp_path / f"other-{name}"
    write_data(other, -DATA)
    (tmp_path / f"recovered-1-{name}").write_text("existing")
    if timing == "before":
        other.rename(path)
    with (
        pytest.raises(InputError, match=f"{name} was created .* saved as .*recovered-2-{name}"),
        io.guard_outputs(overwrite=False),
    ):
        write_data(path, callback=lambda: timing == "during" and other.rename(path))
    assert_array_equal(io.read(path).data, -DATA)
    assert_array_equal(io.read(tmp_path / f"recovered-2-{name}").data, DATA)
    assert list_names(tmp_path) == [name, f"recovered-1-{name}", f"recovered-2-{name}"]
    assert not list(path.glob(".*"))


@pytest.mark.parametrize("name", ["o.zarr", "directory"])
def test_file_at_directory_path_is_preserved(tmp_path, name):
    (tmp_path / name).write_text("existing")
    with pytest.raises(InputError, match="recovered-1"), io.guard_outputs(overwrite=False):
        write_data(tmp_path / name)
    assert (tmp_path / name).read_text() == "existing"
    assert_array_equal(io.read(tmp_path / f"recovered-1-{name}").data, DATA)


@pytest.mark.parametrize("name", ["o.zarr", "directory"])
def test_empty_directory_is_not_a_conflict(tmp_path, link_support, name):
    (tmp_path / name).mkdir(0o700)
    with io.guard_outputs(overwrite=False):
        write_data(tmp_path / name)
    assert_array_equal(io.read(tmp_path / name).data, DATA)
    assert get_mode(tmp_path / name) == 0o700


def test_conflict_during_merge_is_rolled_back(tmp_path, link_support, monkeypatch):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/sample-1.tif").write_text("existing")
    monkeypatch.setattr(staging, "is_empty_directory", lambda _: True)
    with pytest.raises(InputError, match="recovered-1-out"), io.guard_outputs(overwrite=False):
        write_data(tmp_path / "out")
    assert list_names(tmp_path / "out") == ["sample-1.tif"]
    assert (tmp_path / "out/sample-1.tif").read_text() == "existing"
    assert_array_equal(io.read(tmp_path / "recovered-1-out").data, DATA)


def test_overwrite_merges_into_directory_created_during_write(tmp_path):
    write_data(tmp_path / "other", -DATA)
    write_data(tmp_path / "out", callback=lambda: (tmp_path / "other").rename(tmp_path / "out"))
    assert_array_equal(io.read(tmp_path / "out").data, DATA)


def test_later_error_still_names_recovered_output(tmp_path):
    def write_outputs():
        write_data(tmp_path / "o.npy")
        write_data(tmp_path / "missing/o.npy")

    write_data(tmp_path / "o.npy", -DATA)
    with (
        pytest.raises(InputError, match=r"recovered-1-o\.npy.*Cannot write"),
        io.guard_outputs(overwrite=False),
    ):
        write_outputs()
    write_data(tmp_path / "o.npy")  # the policy ends with the block
    assert_array_equal(np.load(tmp_path / "o.npy"), DATA)


@pytest.mark.parametrize(("file_mode", "directory_mode"), [(0o600, 0o700), (0o440, 0o750)])
@pytest.mark.parametrize("name", NAMES)
def test_replacement_preserves_permissions(tmp_path, monkeypatch, name, file_mode, directory_mode):
    def record_temporary_modes():
        temporary_modes.extend(map(get_mode, tmp_path.rglob(".partial-*")))

    def get_expected_mode(entry):
        return directory_mode if entry.is_dir() else file_mode

    monkeypatch.setattr(limits, "IN_MEMORY", 0)  # so that scratch files are used
    temporary_modes = []
    io.write(tmp_path / name, -DATA, SOURCE, io.resolve_layout(DATA.shape))
    for entry in tmp_path.rglob("*"):
        entry.chmod(get_expected_mode(entry))
    write_data(tmp_path / name, callback=record_temporary_modes)
    assert_array_equal(io.read(tmp_path / name).data, DATA)
    assert all(get_mode(entry) == get_expected_mode(entry) for entry in tmp_path.rglob("*"))
    assert temporary_modes
    assert set(temporary_modes) <= {0o600, 0o700}


def test_new_zarr_chunks_take_permissions_of_store(tmp_path, make_deferred):
    path = tmp_path / "o.zarr"
    write_data(path)
    for entry in path.rglob("*"):
        entry.chmod(0o750 if entry.is_dir() else 0o640)
    io.write(path, make_deferred(DATA, (1, 2, 2)), SOURCE, io.resolve_layout(DATA.shape))
    assert {get_mode(entry) for entry in path.rglob("*") if entry.is_file()} == {0o640}


@pytest.mark.skipif(os.geteuid() != 0, reason="assigning an arbitrary group requires root")
def test_group_access_does_not_pass_to_another_group(tmp_path, monkeypatch):
    path = tmp_path / "o.npy"
    path.touch(0o640)
    os.chown(path, 1234, 5678)
    write_data(path)
    assert (path.stat().st_uid, path.stat().st_gid, get_mode(path)) == (1234, 5678, 0o640)
    monkeypatch.setattr(os, "chown", raise_permission_error)
    write_data(path)
    assert get_mode(path) == 0o600


def test_replacement_preserves_acl(tmp_path):
    path, attribute = tmp_path / "o.npy", "system.posix_acl_access"
    path.touch()
    # (tag, permissions, ID) for the owner, user 1234, the group, the mask and others
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, attribute, acl)
    except (AttributeError, OSError):
        pytest.skip("the file system has no POSIX ACLs")
    write_data(path)
    assert os.getxattr(path, attribute) == acl
