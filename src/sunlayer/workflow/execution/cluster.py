"""Where blocks are denoised: in this process, or by the workers of a Dask scheduler."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from sunlayer.errors import InputError
from sunlayer.extras import require_extra

Result = TypeVar("Result")

_PENDING_TASKS_PER_THREAD = 3  # Tuned: keeps workers busy, and bounds the memory of results.
_WORKER_TIMEOUT_SECONDS = 60  # Tuned: long enough for a worker to restart.
_POLL_SECONDS = 1


@dataclass(frozen=True)
class Cluster:
    """A client of dask.distributed, or None for this process."""

    client: Any = None

    def map(
        self, function: Callable[[Any, Any], Result], shared: Any, tasks: Iterator[Any]
    ) -> Iterator[Result]:
        """Yield ``function(shared, task)`` for each task, in any order. It must not be None."""
        if self.client is None:
            yield from (function(shared, task) for task in tasks)
            return
        results = self._iterate_results(function, shared, tasks)
        # Dask waits indefinitely for a lost result, so a daemon thread does the waiting.
        with closing(ThreadPool(1)) as pool:
            while True:
                call = pool.apply_async(next, (results, None))
                while not call.ready():
                    call.wait(_POLL_SECONDS)
                    if not call.ready():
                        _wait_for_worker(self.client)
                if (result := call.get()) is None:
                    return
                yield result

    def _iterate_results(
        self, function: Callable[[Any, Any], Result], shared: Any, tasks: Iterator[Any]
    ) -> Iterator[Result]:
        import dask
        from distributed import KilledWorker, as_completed

        def submit_call(*call: Any) -> Any:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
                return self.client.submit(*call, pure=False)

        def submit(task: Any) -> Any:
            return submit_call(_OpaqueArgument(task).call_with, function, shared_future)

        try:
            # As a task's result, unlike scattered data, this outlives the workers that hold it.
            shared_future = submit_call(_OpaqueArgument(shared).get_content)
            max_pending = _PENDING_TASKS_PER_THREAD * max(1, sum(self.client.nthreads().values()))
            running = as_completed(
                list(map(submit, islice(tasks, max_pending))), loop=self.client.loop
            )
            for future in running:
                running.update(list(map(submit, islice(tasks, 1))))
                yield future.result()
        except (CancelledError, KilledWorker, OSError) as error:
            raise InputError(
                f"The cluster could not finish: {error}. Check that it is running and that its "
                "workers have memory to spare, then run again."
            ) from error


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"The scheduler at {client.scheduler.address} has had no workers for "
            f"{_WORKER_TIMEOUT_SECONDS} s. Start some with `dask worker`, then run again."
        ) from error
    except OSError as error:
        raise InputError(f"The cluster could not finish: {error}. Check that it runs.") from error


class _OpaqueArgument:
    """Hides a value from Dask, which would search it for tasks and rebuild it."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def get_content(self) -> Any:
        return self.content

    def call_with(self, function: Callable[[Any, Any], Any], shared: Any) -> Any:
        return function(shared, self.content)


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Cluster]:
    """Connect to a scheduler, if there is an address, and wait for a worker."""
    if address is None:
        yield Cluster()
        return
    require_extra("cluster", "A scheduler")
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Start one with `dask "
            "scheduler`, and give the address that it prints."
        ) from error
    with client:
        _wait_for_worker(client)
        yield Cluster(client)
