"""On worker processes that die, join and leave, and on stores that fail, only the time changes."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import dask
import dask.array as da
import distributed.system
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster, SchedulerPlugin, wait
from reference import assert_right, exact, table, with_spectrum
from zarr.storage import WrapperStore

import dpca
from dpca.blocked import passes, reading, tiling
from dpca.blocked.progress import track
from dpca.cluster.launch import KEEP_NANNIES
from dpca.solvers import planner

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

LAYOUTS = {"rows": (True, False), "columns": (False, False), "regrouped": (False, True)}
CHUNKS = {"rows": (30, 240), "columns": (360, 20), "regrouped": (30, 240)}
VALUES = 5 + with_spectrum(360, 240, np.arange(1.0, 200) ** -0.8)
TRUTH = exact(VALUES)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


def wait_until(ready):
    deadline = time.monotonic() + 120
    while not ready():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@pytest.fixture(scope="module")
def cluster():
    with (
        dask.config.set(KEEP_NANNIES),
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **LOOPBACK) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    """Whatever a test does, it ends with this client open and nothing left on the cluster."""
    with Client(cluster) as client:
        cluster.scale(2)
        client.wait_for_workers(2)
        yield client
        assert_released(client)


def assert_released(client):
    wait_until(lambda: not any(str(key).count("dpca") for key in list(client.cluster.scheduler.tasks)))
    wait_until(lambda: "dpca" not in str(client.run(lambda dask_worker: list(dask_worker.data))))


@pytest.fixture(autouse=True)
def many_rounds(monkeypatch):
    """Small data is cut as large data is: into several rounds, with a part kept between passes."""
    tile = planner.tile

    def finer(job, method, resources):
        lanes, band = resources.workers * resources.threads, 80 if method.regroup else None
        found = tile(job, method, resources)
        return found and tiling.Tiling(method.by_rows, 20, 1, lanes, 0 if method.regroup else 2, band)

    monkeypatch.setattr(planner, "tile", finer)
    monkeypatch.setattr(tiling, "TASKS_PER_ROUND", 3)


@pytest.fixture
def store(tmp_path, monkeypatch, request):
    layout = getattr(request, "param", "rows")
    monkeypatch.setattr(planner, "LAYOUTS", [LAYOUTS[layout]])
    table(VALUES, CHUNKS[layout]).rename("x").to_zarr(tmp_path / "in.zarr")
    return tmp_path / "in.zarr"


def fit(data, **options):
    return dpca.eof(data, 3, dim="sample", **options)


@pytest.fixture
def during(monkeypatch):
    """`during[pass, task] = action` runs the action once so many tasks of that pass are done."""
    actions, started = {}, []

    @contextmanager
    def acting(*arguments):
        started.append(done := [])

        def step(share):
            done.append(share)
            actions.pop((len(started), len(done)), int)()

        with track(*arguments):
            yield step

    monkeypatch.setattr(passes, "track", acting)
    yield actions
    assert not actions


def kill(client, choice):
    pids = sorted(client.run(os.getpid, on_error="ignore").values())
    if pids:
        os.kill(pids[choice % len(pids)], signal.SIGKILL)


@pytest.mark.parametrize(
    ("store", "solver", "n_passes"),
    [("rows", "lanczos", 3), ("columns", "tsqr", 2), ("regrouped", "gram", 2)],
    indirect=["store"],
)
def test_worker_killed_in_every_pass(client, store, during, solver, n_passes):
    undisturbed = fit(store, solver=solver)
    assert undisturbed.info.passes >= n_passes
    random, before = np.random.default_rng(n_passes), set(client.nthreads())
    for number in range(1, n_passes + 1):
        task, victim = random.integers(1, 11), random.integers(2)
        during[undisturbed.info.passes + number, task] = lambda victim=victim: kill(client, victim)
    modes = fit(store, solver=solver)
    assert set(client.nthreads()) != before
    assert_right(modes, TRUTH)
    np.testing.assert_allclose(modes.components(), undisturbed.components(), atol=1e-7)


def deadly(chunk, folder, lives):
    """Kills the first `lives` workers that run it."""
    if (deaths := len(list(folder.glob("death-*")))) < lives:
        (folder / f"death-{deaths}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return chunk


def test_task_that_keeps_losing_its_worker(client, store, tmp_path, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    data = xr.open_zarr(store).x

    def losing(lives):
        first = data.data[:30].map_blocks(deadly, tmp_path, lives, meta=VALUES[:0])
        return data.copy(data=da.concatenate([first, data.data[30:]]))

    assert_right(fit(losing(1)), TRUTH)
    with pytest.raises(dpca.BudgetError, match="Workers keep dying"):
        fit(losing(100))


def test_workers_arrive_late_join_and_leave(cluster, client, store, during):
    def grow():
        cluster.scale(2)
        client.wait_for_workers(2)

    cluster.scale(0)
    wait_until(lambda: not client.nthreads() and not cluster.workers)
    threading.Timer(0.3, cluster.scale, [1]).start()
    during[1, 2] = grow
    during[2, 3] = lambda: cluster.scale(1)  # retires a worker, which hands over what it holds
    assert_right(fit(store, solver="lanczos"), TRUTH)


def test_interrupt_releases_the_workers_and_the_checkpoint_resumes(client, store, during, tmp_path):
    during[2, 8] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps it
        fit(store, checkpoint=tmp_path / "checkpoint")
    assert_released(client)
    assert kept.traceback
    modes = fit(store, solver="auto", checkpoint=tmp_path / "checkpoint")
    assert_right(modes, TRUTH)
    assert modes.info.reads < modes.info.passes - 1


def test_truncated_chunk_is_named(client, store):
    chunk = store / "x/c/7/0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    for data, place in [(store, r"\[210:240, 0:240\] of 'x' in .*in.zarr"), (xr.open_zarr(store), "210:240")]:
        with pytest.raises(dpca.DataError, match=place) as kept:
            fit(data)
        assert_released(client)
        assert kept.traceback


def test_persisted_input_is_used_and_left_alone(client, store, tmp_path):
    data = xr.open_zarr(store).x.persist()
    wait(data)
    for chunk in store.glob("x/c/*/0"):
        chunk.write_bytes(b"gone")
    assert_right(fit(data, checkpoint=tmp_path / "checkpoint"), TRUTH)
    assert fit(data, checkpoint=tmp_path / "checkpoint").info.reads == 0
    with pytest.raises(dpca.OptionError, match="differs in: data"):
        fit((data * 2).persist(), checkpoint=tmp_path / "checkpoint")
    np.testing.assert_array_equal(data, VALUES)


class Runs(SchedulerPlugin):
    def __init__(self):
        self.counts = Counter()

    def transition(self, key, start, finish, *_, **__):
        self.counts[dask.utils.key_split(key)] += (start, finish) == ("processing", "memory")


def test_shared_upstream_work_runs_once_a_pass(client, store, during):
    data = xr.open_zarr(store).x
    client.cluster.scheduler.add_plugin(runs := Runs(), name="runs")
    modes = fit(data - data.mean("sample"))
    client.cluster.scheduler.remove_plugin("runs")
    assert_right(modes, TRUTH)
    assert 1 <= sum(count for name, count in runs.counts.items() if "mean_agg" in name) <= modes.info.passes

    during[modes.info.passes + 2, 2] = lambda: kill(client, 0)
    assert_right(fit(data - data.mean("sample")), TRUTH)


@pytest.mark.parametrize(
    ("store", "solver"), [("rows", "gram"), ("columns", "lanczos"), ("regrouped", "gram")], indirect=["store"]
)
def test_large_results_stay_on_the_workers(client, store, tmp_path, monkeypatch, solver):
    monkeypatch.setattr(planner, "gathers", lambda *_: False)
    monkeypatch.setattr(planner, "results_fit", lambda *_: False)
    fit(store, solver=solver, checkpoint=tmp_path / "checkpoint")
    modes = fit(store, solver=solver, checkpoint=tmp_path / "checkpoint")
    by_rows = planner.LAYOUTS[0][0]
    assert isinstance((modes.scores() if by_rows else modes.components()).data, da.Array)
    if by_rows:
        kill(client, 0)  # what it held is made again
    modes.save(tmp_path / "modes.zarr")
    del modes
    assert_released(client)
    assert_right(dpca.load(tmp_path / "modes.zarr"), TRUTH)


def test_small_client_leaves_results_on_the_workers(client, monkeypatch):
    values = with_spectrum(40, 60_000, np.arange(1.0, 30) ** -1)
    monkeypatch.undo()
    monkeypatch.setattr(distributed.system, "MEMORY_LIMIT", 10**7)
    modes = fit(table(values, (40, 10_000)))
    assert isinstance(modes.components().data, da.Array)
    assert_right(modes, exact(values))


class Remote(WrapperStore):
    """Stands for an object store, and calls `on_read` with each chunk's number."""

    path = "https://bucket/in.zarr"

    async def get(self, key, *arguments, **options):
        if key.startswith("x/c/"):
            self.on_read(int(key.split("/")[2]))
        return await super().get(key, *arguments, **options)


def remote(store, monkeypatch, on_read):
    monkeypatch.setattr(Remote, "on_read", staticmethod(on_read), raising=False)
    monkeypatch.setattr(reading, "RETRY_PAUSES", (0, 0, 0))
    return Remote(zarr.storage.LocalStore(store, read_only=True))


@pytest.mark.parametrize("opening", [dpca.open, xr.open_zarr])
def test_passing_store_errors(store, monkeypatch, opening):
    failures = Counter({2: 1, 7: 3})

    def fail(chunk):
        failures[chunk] -= 1
        if failures[chunk] >= 0:
            raise ConnectionResetError("503 from https://bucket/in.zarr?signature=secret")

    data = opening(remote(store, monkeypatch, fail)) * 1
    assert_right(fit(data), TRUTH)
    failures[7] = 100
    with pytest.raises(dpca.DataError, match="210:240") as caught:
        fit(data)
    assert "secret" not in str(caught.getrepr(style="native").reprcrash)


def test_remote_reads_overlap_arithmetic(store, monkeypatch):
    asked = [threading.Event() for _ in range(12)]
    finer, stream = planner.tile, reading.stream
    monkeypatch.setattr(planner, "tile", lambda *a: replace(finer(*a), strips_per_task=12, lanes=1, held=0))

    def waiting_for_the_next(*given):
        for number, strip in enumerate(stream(*given)):
            overlaps.append(asked[min(number + 1, 11)].wait(10))
            yield strip

    overlaps = []
    monkeypatch.setattr("dpca.blocked.graphs.stream", waiting_for_the_next)
    assert_right(fit(remote(store, monkeypatch, lambda chunk: asked[chunk].set())), TRUTH)
    assert overlaps[:12] == [True] * 12
