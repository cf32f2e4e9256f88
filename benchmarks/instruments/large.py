"""Stacks that exceed the memory budget, and a local cluster."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sunlayer as sl
from benchmarks import process
from sunlayer import io
from sunlayer.datasets import random_phantoms
from sunlayer.model.settings import Settings
from sunlayer.workflow.files import denoise_file

IMAGE_SIZE = 64
# Derived: the number of float32 samples in 4 GiB.
FULL_SAMPLE_COUNT = 2**32 // (4 * IMAGE_SIZE**2)


def write_stack(path: Path, count: int) -> None:
    """Write 4,096 phantoms repeatedly, with new noise of sigma 1 each time."""
    clean, shape = (
        random_phantoms(4096, size=IMAGE_SIZE).astype(np.float32),
        (count, IMAGE_SIZE, IMAGE_SIZE),
    )

    def compute(completed):
        for index in range(deferred.block_count):
            part = clean[: count - index * len(clean)]
            noise = np.random.default_rng([3, index]).standard_normal(part.shape, np.float32)
            yield index, part + noise, None

    deferred = io.DeferredArray(shape, clean.shape, "", compute)
    source = io.Source(np.broadcast_to(np.float32(0), shape), "SYX", path, "")
    io.write(path, deferred, source, io.resolve_layout(shape))


def measure_command(suffix: str, count: int, options: str) -> dict:
    """Run the command on a new stack. The peak is the kernel's, so it counts mapped pages."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, f"in{suffix}"), Path(directory, f"out{suffix}")
        write_stack(source, count)
        cost = process.time_command(
            f"denoise {source.name} -o {target.name} {options}", Path(directory)
        )
        last = io.open_input(target).data[count - 64 : count, :, :]
        clean = random_phantoms(4096, size=IMAGE_SIZE)[np.arange(count - 64, count) % 4096]
    mse = float(np.square(last - clean).mean())
    return {"seconds": cost["seconds"], "peak": cost["gibibytes"], "mse": mse}


def measure_cluster() -> dict:
    """Time the writing of a result by one worker of one thread, and by two."""
    from distributed import LocalCluster

    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        source, model = Path(directory, "in.npy"), Path(directory, "model")
        write_stack(source, 24 * 1024)
        fitted = sl.fit(np.load(source, mmap_mode="r")[:2000], effort="quick")
        fitted.model.save(model)
        for count in (1, 2):
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as workers:
                with workers.get_client() as client:
                    client.run(_preload_library)

                def record_progress(steps, description, count=count):
                    start = time.perf_counter()
                    for step in steps:
                        yield step
                        seconds[str(count)] = time.perf_counter() - start

                options = {
                    "model": model,
                    "scheduler": workers.scheduler_address,
                    "track": record_progress,
                }
                denoise_file(source, Path(directory, f"{count}.npy"), Settings(), **options)
    return seconds | {"recipe": fitted.recipe}


def _preload_library() -> int:
    """Import sunlayer in a worker, so that the import is not timed."""
    import sunlayer.workflow.execution.blocks  # noqa: F401

    return os.getpid()
