"""Zarr outputs that are interrupted."""

import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError
from sunlayer.io.atomic import resuming

DATA = np.arange(60, dtype="f4").reshape(10, 6)
BLOCKING_WRITER = """
import sys
from sunlayer import io

source = io.read(sys.argv[1])

def compute(done):
    for index in (4, 0, 2):
        yield index, source.data[deferred.get_box(index)], {"risk": index / 2}
    print("stalled", flush=True)
    sys.stdin.read()

deferred = io.DeferredArray((10, 6), (2, 6), "run", compute)
io.write(sys.argv[2], deferred, source, io.resolve_layout((10, 6)))
"""


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def write_store(save_npy, output_path):
    """Write a result, or stop after some blocks. Return the completed blocks, and the notes."""
    source = io.read(save_npy(DATA))

    def write_result(result, stop=None):
        def compute(done):
            completed.update(done)
            yield from islice(result.compute(done), stop)
            if stop is not None:
                raise KeyboardInterrupt

        completed = {}
        return completed, io.write(
            output_path, replace(result, compute=compute), source, io.resolve_layout(DATA.shape)
        )

    return write_result


def test_killed_run_resumes(write_store, make_deferred, output_path, tmp_path):
    command = [sys.executable, "-c", BLOCKING_WRITER, tmp_path / "in.npy", output_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"stalled\n"
            with pytest.raises(InputError, match="Another run is writing"):
                write_store(make_deferred(-DATA, (2, 6), "another"))
        finally:
            process.kill()
    staging_directory = tmp_path / ".partial-out.zarr"
    assert not output_path.exists()
    assert not {"zarr.json", ".zarray", ".zgroup"} & {
        file.name for file in staging_directory.rglob("*")
    }
    with pytest.raises(InputError, match="an incomplete one"):
        io.read(staging_directory)
    with (staging_directory / "progress").open("a") as file:
        file.write('[1, {"ri')
    done, notes = write_store(make_deferred(DATA, (2, 6)))
    assert done == {4: {"risk": 2}, 0: {"risk": 0}, 2: {"risk": 1}}
    assert "3 of 5 blocks" in notes[0]
    assert_array_equal(zarr.open_array(output_path), DATA)
    assert not staging_directory.exists()


@pytest.mark.parametrize(("chunks", "identity"), [((2, 6), "another"), ((5, 3), "run")])
def test_different_job_discards_journal(write_store, make_deferred, output_path, chunks, identity):
    with pytest.raises(KeyboardInterrupt):
        write_store(make_deferred(-DATA, (2, 6)), stop=4)
    assert write_store(make_deferred(DATA, chunks, identity)) == ({}, [])
    assert_array_equal(zarr.open_array(output_path), DATA)
    assert len(list(output_path.glob("c/*/*"))) == make_deferred(DATA, chunks).block_count


def test_existing_store_is_preserved_after_repeated_failures(
    write_store, make_deferred, output_path
):
    write_store(make_deferred(-DATA, (10, 6)))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            write_store(make_deferred(DATA, (2, 6)), stop=2)
        assert_array_equal(zarr.open_array(output_path), -DATA)
    assert len(write_store(make_deferred(DATA, (2, 6)))[0]) == 4
    assert_array_equal(zarr.open_array(output_path), DATA)


def test_interrupt_between_the_renames_restores_the_store(
    write_store, make_deferred, output_path, monkeypatch
):
    def rename(path, target):
        if path.name == "store":
            raise KeyboardInterrupt
        return original(path, target)

    write_store(make_deferred(-DATA, (10, 6)))
    original = Path.rename
    monkeypatch.setattr(resuming, "_exchange_directories", lambda *_: False)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_store(make_deferred(DATA, (2, 6)))
    assert_array_equal(zarr.open_array(output_path), -DATA)


def test_interrupted_replacement_of_private_store_is_private(
    write_store, make_deferred, output_path
):
    write_store(make_deferred(-DATA, (10, 6)))
    output_path.chmod(0o700)
    with pytest.raises(KeyboardInterrupt):
        write_store(make_deferred(DATA, (2, 6)), stop=2)
    assert output_path.with_name(".partial-out.zarr").stat().st_mode & 0o777 == 0o700
    assert len(write_store(make_deferred(DATA, (2, 6)))[0]) == 2
    assert output_path.stat().st_mode & 0o777 == 0o700
