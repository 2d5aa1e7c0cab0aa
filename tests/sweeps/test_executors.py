"""Sweeps from a client with no GPU, on threads, processes and a Dask cluster on loopback."""

import dataclasses
import multiprocessing
import threading
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import pytest
import workers
from swept import QUICK, SCALE, doubled, lines_of, scale

import kernelviz as kv
from kernelviz.gpu.timing import TimingOptions
from kernelviz.sweeps import dispatch
from kernelviz.sweeps.records import StoredResult
from kernelviz.sweeps.running import Sweep
from kernelviz.sweeps.single import check_and_time
from kernelviz.sweeps.store import ResultsFile

pytestmark = pytest.mark.nvrtc
SPAWN = multiprocessing.get_context("spawn")
OPTIONS = TimingOptions(**QUICK)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, SPAWN, workers.install_gpu) as executor:
        yield executor


def test_lambdas_and_arrays_reach_a_worker_and_the_client_stores_the_times(pool, results):
    def run(executor):
        make = lambda threads, factor: scale(threads, defines={"FACTOR": factor})  # noqa: E731
        knobs = {"threads": [32, 2048], "factor": [2, 3]}
        baselines = {"sum": lambda x: x.sum()}
        return kv.sweep(make, knobs, results, executor, baselines=baselines, **QUICK)

    table = run(pool)
    assert not kv.has_gpu() and table.status.tolist() == ["ok", "wrong", "cannot launch", "cannot launch", "ok"]
    assert table.time_ms.dropna().tolist() == [2, 0.5] and set(table.device.dropna()) == {workers.NAME}
    for executor in (pool, None):
        assert run(executor).timed.dropna().tolist() == ["recorded"] * 2 and len(lines_of(results)) == 2


def test_one_kernel_through_an_executor(pool):
    timing = check_and_time(doubled(32).build(), pool, OPTIONS)
    assert (timing.device, timing.times_ms, timing.checked) == (workers.NAME, (2, 2, 2), True)
    with pytest.raises(kv.WrongResultError):
        check_and_time(scale(32, defines={"FACTOR": 3}), pool, OPTIONS)
    with pytest.raises(kv.KernelFault) as caught:
        check_and_time(scale(32, n=129), pool, OPTIONS)
    assert caught.value.findings[0].kind == "out-of-bounds"
    with pytest.raises(kv.NoGPUError):
        check_and_time(doubled(32).build())


def test_seeded_inputs_are_made_again_and_not_sent(pool):
    kernel = doubled(256, 2**20).build()
    kernel.simulate(blocks=[0])
    future, nbytes = dispatch.submit(pool, lambda: kernel.simulate(blocks=[0]).arrays["B"][7])
    assert nbytes < 2**16 and future.result() == kernel.simulate(blocks=[0]).arrays["B"][7] != 0


def test_work_that_cannot_be_pickled_is_a_failed_row(pool):
    lock = threading.Lock()
    table = kv.sweep(doubled, {"threads": 32}, None, pool, baselines={"held": lambda A: lock and A.sum()}, **QUICK)
    assert table.status.tolist() == ["ok", "failed"] and "cannot be sent" in table.reason[1]


def test_workers_with_no_gpu_give_the_same_table_as_no_executor(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_WAITING", 2)
    knobs = {"threads": [8, 2048, 16, 32, 64]}
    with ThreadPoolExecutor(3) as threads:
        pd.testing.assert_frame_equal(kv.sweep(doubled, knobs, executor=threads), kv.sweep(doubled, knobs))


def test_cancelling_does_not_wait_for_a_busy_executor(gpu):
    is_free = threading.Event()
    made = []
    with ThreadPoolExecutor(1) as threads:
        threads.submit(is_free.wait, 60)
        run = Sweep(lambda threads: made.append(threads) or doubled(threads), {"threads": [8, 16, 32]}, None, threads)
        assert run.run(is_cancelled=lambda: len(made) == 2).empty and made == [8, 16]
        with pytest.raises(CancelledError):
            check_and_time(doubled(32).build(), threads, is_cancelled=lambda: True)
        is_free.set()
    assert not gpu.launched


def test_only_the_kernel_that_lost_a_shared_context_is_blamed(gpu, results):
    gpu.tamper = lambda launch: dataclasses.replace(launch, grid=(99, 1, 1)) if launch.threads == 16 else launch
    unguarded = SCALE.replace("if (i < n)", "")
    with ThreadPoolExecutor(3) as threads, pytest.raises(kv.KernelFault, match="restart the executor's workers"):
        kv.sweep(scale, {"threads": [8, 16, 32, 64], "source": unguarded}, results, threads, **QUICK)
    assert [line["knobs"]["threads"] for line in lines_of(results) if "fault" in line] == [16]


def test_a_broken_pool_keeps_the_rows_so_far(results):
    with ProcessPoolExecutor(1, SPAWN, workers.install_gpu, (64,)) as pool, pytest.raises(BrokenExecutor):
        kv.sweep(doubled, {"threads": [32, 64, 128]}, results, pool, **QUICK)
    assert kv.last_sweep().time_ms.tolist() == [2] and len(lines_of(results)) == 1


def test_a_dask_cluster_that_loses_a_worker(results, tmp_path):
    distributed = pytest.importorskip("distributed")
    killed_marker = tmp_path / "killed"

    class InstallGpu(distributed.WorkerPlugin):
        def setup(self, worker):
            workers.install_gpu(fatal_threads=32, only_once=killed_marker)

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(InstallGpu())
        with pytest.raises(kv.ArgumentError, match=r"client.get_executor\(\)"):
            kv.sweep(doubled, {"threads": 8}, executor=client)
        knobs = {"threads": [8, 16, 32, 64, 128]}
        baselines = {"sum": lambda A: A.sum()}
        table = kv.sweep(
            lambda threads: doubled(threads, by=3), knobs, results, client.get_executor(), baselines=baselines, **QUICK
        )
        assert check_and_time(scale(64), client.get_executor(), OPTIONS).device == workers.NAME
    assert killed_marker.exists() and not kv.has_gpu()
    assert table.time_ms.tolist() == [2] * 5 + [0.5] and set(table.device) == {workers.NAME}
    assert table.threads.dropna().tolist() == knobs["threads"] and len(lines_of(results)) == 6


def test_a_killed_sweep_resumes(gpu, results):
    process = SPAWN.Process(target=workers.sweep_until_killed, args=(results,))
    process.start()
    process.join()
    workers.name_the_gpu(workers.NAME)
    table = kv.sweep(doubled, {"threads": [32, 64, 128]}, results, **QUICK)
    assert process.exitcode == 9 and table.timed.tolist() == ["recorded", "recorded", "measured"]


def test_two_processes_append_at_once(results):
    start = SPAWN.Barrier(2)
    count = 60
    processes = [SPAWN.Process(target=workers.append_many, args=(results, name, count, start)) for name in "ab"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    written = [(line["subject"]["writer"], line["knobs"]["number"]) for line in lines_of(results)]
    assert sorted(written) == [(name, number) for name in "ab" for number in range(count)]


def test_a_line_that_another_writer_has_begun_is_not_cut_off(results):
    from filelock import FileLock

    record = StoredResult("Made-up GPU", {}, {}, {}, None, (1.0,))
    ResultsFile(results).append(record)
    line = results.read_bytes()
    with ThreadPoolExecutor(1) as threads, FileLock(f"{results}.lock"):
        results.write_bytes(line[:40])
        waiting = threads.submit(ResultsFile(results).append, record)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        results.write_bytes(line)
    assert results.read_bytes() == 2 * line
