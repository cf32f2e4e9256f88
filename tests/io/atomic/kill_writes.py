"""Kill each kind of write at each file system call, and print the resulting output state.

This runs in a separate process from pytest, whose threads make forking unsafe.
"""

import json
import os
import resource
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np

from sunlayer import io

OLD = np.random.default_rng(0).integers(100, size=(3, 30)).astype("u1")
NEW = OLD + np.float32(100)
MUTATING_EVENTS = {"os.rename", "os.symlink", "os.link", "os.remove", "os.rmdir", "os.truncate"}


def write_output(path, data, copy=False):
    if path.suffix == ".bin":
        with io.stage_file(path) as temporary:
            temporary.write_bytes(data.astype("f4").tobytes())
        return
    source = io.read(path) if copy else io.Source(OLD, None, Path("in"), "array")
    layout = io.resolve_layout(OLD.shape)
    io.check_output(path, source, layout, overwrite=True)
    blocks = io.DeferredArray(
        OLD.shape,
        (2, 30),
        str(data.sum()),
        lambda done: ((n, data[blocks.get_box(n)], n) for n in (0, 1) if n not in done),
    )
    io.write(path, blocks, source, layout)


def get_output_state(path):
    if path.suffix == ".bin":
        data = np.fromfile(path, "f4").reshape(-1, 30)
    else:
        data = io.read(path, io.ReadOptions(header_rows=0, id_columns=0)).data
    for name, values in (("old", OLD[:2] if path.name == "directory" else OLD), ("new", NEW)):
        if data.shape == values.shape and np.allclose(data, values, atol=3):  # JPEG alters them
            return name
    return "mixed"


def run_until_killed(job, step):
    """Run `job` in a child that is killed at that step, or at step 0 within its first file."""

    def kill_self(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def audit_hook(event, arguments):
        is_mutation = event in MUTATING_EVENTS or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_mutation and next(steps) == step:
            kill_self()

    if not (child := os.fork()):
        steps = count(1)
        sys.addaudithook(audit_hook)
        if step == 0:
            signal.signal(signal.SIGXFSZ, kill_self)
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
        job()
        os._exit(0)
    return {0: False, -signal.SIGKILL: True}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


def iterate_states(kind):
    """Yield the state after each kill, and last that after a write that completed."""
    template_directory, work_directory, name = (
        Path("first"),
        Path("work"),
        kind.removeprefix("copy-"),
    )
    shutil.rmtree(template_directory, ignore_errors=True)
    template_directory.mkdir()
    write_output(template_directory / name, OLD)
    if name == "directory":  # one file is added, two are replaced, and one is unrelated
        (template_directory / name / "sample-2.tif").rename(template_directory / name / "other")
    for step in count():
        shutil.rmtree(work_directory, ignore_errors=True)
        path = shutil.copytree(template_directory, work_directory) / name
        was_killed = run_until_killed(lambda path=path: write_output(path, NEW, kind != name), step)
        yield get_output_state(path)
        if not was_killed:
            return
        if path.is_dir():  # the next run must recover the leftover staging files
            write_output(path, NEW, kind != name)
            assert get_output_state(path) == "new"
            assert not any(file.is_symlink() for file in path.iterdir())
            assert name != "directory" or (path / "other").is_file()


if __name__ == "__main__":
    print(json.dumps({kind: list(iterate_states(kind)) for kind in sys.argv[1:]}))
