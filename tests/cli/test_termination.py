"""Signals and exhausted memory end a command with no traceback and no temporary file."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr
from typer.testing import CliRunner

from sunlayer.cli import app
from sunlayer.io.chunked.blocks import Blocks

ARGUMENTS = ["denoise", "in.npy", "--method", "rescale", "--sigma", "1", "-o"]


@pytest.fixture
def run_with_fault(tmp_path, monkeypatch):
    """Run the command, and call `fault` while the temporary output exists."""
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.random.default_rng(0).integers(0, 9, (20, 8, 8), "u1"))
    store = Blocks.store

    def run(fault, *options):
        monkeypatch.setattr(Blocks, "store", lambda *arguments: (fault(), store(*arguments))[1])
        result = CliRunner().invoke(app, [*ARGUMENTS, "out.npy", *options])
        return result, sorted(file.name for file in tmp_path.iterdir())

    return run


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_signals(run_with_fault, number):
    result, names = run_with_fault(lambda: os.kill(os.getpid(), number))
    assert (result.exit_code, names) == (128 + number, ["in.npy"])


def test_nohup_is_respected_and_dtype_same_gives_integers(run_with_fault):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        result, _ = run_with_fault(lambda: os.kill(os.getpid(), signal.SIGHUP), "--dtype", "same")
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert (result.exit_code, np.load("out.npy").dtype) == (0, np.uint8)
    assert "0 of 1,280 were clipped" in result.output


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_exhausted_memory(run_with_fault, allocate):
    result, names = run_with_fault(lambda: allocate(2**55))
    assert (result.exit_code, names) == (1, ["in.npy"])
    assert "Error: The job ran out of memory" in result.output


def test_zarr_output_needs_no_fcntl(tmp_path):
    script = """
import sys, pathlib, numpy as np, zarr
sys.modules["fcntl"] = None
from sunlayer import io
source = io.Source(np.eye(3), None, pathlib.Path("in"), "array")
io.write("out.zarr", source.data, source, io.resolve_layout((3, 3)))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert [file.name for file in tmp_path.iterdir()] == ["out.zarr"]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr"), np.eye(3))
