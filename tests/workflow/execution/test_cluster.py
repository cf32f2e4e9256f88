"""A real cluster of two worker processes, on loopback."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import sunlayer as sl
from sunlayer.model.settings import Settings
from sunlayer.workflow.files import denoise_file

LINEAR = Settings(method="linear", effort="quick")


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as connection,
    ):
        yield connection


@pytest.fixture
def noisy(peaks, add_noise, tmp_path):
    values = add_noise(peaks(1000, (12, 10)), 0.5).astype(np.float32)
    values[777, 3, 3] += 6
    np.save(tmp_path / "in.npy", values)
    return values


def test_workers_give_the_one_process_result(client, noisy, small_memory_limit, tmp_path):
    local = denoise_file(tmp_path / "in.npy", tmp_path / "alone.npy", LINEAR)
    expected, address = np.load(tmp_path / "alone.npy"), client.scheduler.address
    lazy = sl.denoise(da.from_array(noisy, 100), model=local.model, sigma=local.sigma).data
    np.testing.assert_allclose(client.compute(lazy).result(), expected, atol=1e-5)

    worker_pid = next(iter(client.run(os.getpid).values()))

    def kill_midway(steps, description):
        for step in steps:
            if description == "Denoising" and step == 10:
                os.kill(worker_pid, signal.SIGKILL)
            yield step

    distributed = denoise_file(
        tmp_path / "in.npy", tmp_path / "shared.npy", LINEAR, scheduler=address, track=kill_midway
    )
    np.testing.assert_allclose(np.load(tmp_path / "shared.npy"), expected, atol=1e-5)
    assert distributed.flagged == local.flagged
    assert 777 in distributed.flagged
    assert worker_pid not in client.run(os.getpid).values()


def test_a_small_input_is_sent_to_the_workers(client, noisy, tmp_path):
    address = client.scheduler.address
    denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", LINEAR, scheduler=address)
    expected = sl.denoise(noisy, method="linear", effort="quick").data
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)


def test_a_bad_address_is_refused_before_any_work(noisy, tmp_path):
    with pytest.raises(sl.InputError, match="Cannot reach a Dask scheduler"):
        denoise_file(tmp_path / "in.npy", tmp_path / "out.npy", LINEAR, scheduler="nothing://here")


def test_job_times_out_without_workers(noisy, small_memory_limit, tmp_path, monkeypatch):
    monkeypatch.setattr("sunlayer.workflow.execution.cluster._WORKER_TIMEOUT_SECONDS", 2)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as cluster:

        def remove_workers(steps, description):
            for step in steps:
                if description == "Denoising" and step == 3:
                    cluster.scale(0)
                yield step

        with pytest.raises(sl.InputError, match="no workers for 2 s"):
            denoise_file(
                *(tmp_path / "in.npy", tmp_path / "out.npy", LINEAR),
                scheduler=cluster.scheduler_address,
                track=remove_workers,
            )
    assert [file.name for file in tmp_path.iterdir()] == ["in.npy"]
