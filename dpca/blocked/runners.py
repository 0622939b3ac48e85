"""Where graphs run: on the current Dask client, or else on local threads."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import getitem
from typing import Any

import dask
import dask.array as da
import dask.local
import dask.threaded
import distributed
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode

from dpca.blocked.graphs import Graph
from dpca.blocked.resources import wait_for_workers

SETTLE_SECONDS = 60  # beyond which a task that was cut off is taken to hang


@dataclass(frozen=True)
class Outcome:
    total: dict
    blocks: list  # one for each task: its arrays, or a handle on them
    held: dict


@dataclass(frozen=True)
class Threads:
    """Run on local threads."""

    threads: int

    def workers(self) -> list[str]:
        return ["local"]

    def run(self, graph: Graph, places: Sequence[str], gather: bool, tick: Callable[[], None]) -> Outcome:
        watched = set(graph.blocks)

        def finished(key: Any, *_: Any) -> None:
            if key in watched:
                tick()

        get = dask.threaded.get if len(watched) > 1 else dask.local.get_sync
        keys: Any = [graph.total, graph.blocks, list(graph.held.values())]
        callbacks = [(None, None, None, finished, None)]
        total, blocks, held = get(graph.tasks, keys, num_workers=self.threads, callbacks=callbacks)
        return Outcome(
            total,
            list(blocks),
            {start: DataNode(None, strips) for start, strips in zip(graph.held, held, strict=True)},
        )

    def release(self, handles: Sequence[Any]) -> None:
        """Nothing to do: the strips go with the last reference to them."""


class AnyWorker(distributed.SchedulerPlugin):
    """Has our tasks give up their preferred worker when there is none at all.

    Dask would offer such a task to that worker alone, and so wait for ever if it had died.
    """

    name, idempotent = "dpca-any-worker", True

    def start(self, scheduler: distributed.Scheduler) -> None:  # type: ignore[override]
        self.tasks = scheduler.tasks

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        if finish == "no-worker" and self.tasks[key].prefix.name.startswith("dpca"):
            self.tasks[key].worker_restrictions = None


@dataclass(frozen=True)
class Cluster:
    """Run on a Dask cluster. Lanes prefer a worker, so that held strips and partial sums stay put."""

    client: distributed.Client

    def __post_init__(self) -> None:
        self.client.register_plugin(AnyWorker())

    def workers(self) -> list[str]:
        return sorted(wait_for_workers(self.client))

    def run(self, graph: Graph, places: Sequence[str], gather: bool, tick: Callable[[], None]) -> Outcome:
        preferred = {key: [places[lane]] for key, lane in graph.lanes.items() if lane is not None}
        layer = MaterializedLayer(graph.tasks, {"workers": preferred.get, "allow_other_workers": True})
        keys = [graph.total, *graph.blocks, *graph.held.values()]
        with warnings.catch_warnings():
            # The operand goes in the graph, not by scatter, so that it outlives any worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = self.client.get(
                HighLevelGraph({graph.token: layer}, {graph.token: set()}), keys, sync=False
            )
        total, blocks, held = futures[0], futures[1 : 1 + len(graph.blocks)], futures[1 + len(graph.blocks) :]
        try:
            for future in distributed.as_completed(blocks, loop=self.client.loop):
                if future.status != "finished":
                    future.result()
                tick()
            summed, gathered = self.client.gather([total, blocks if gather else []])
        except BaseException:
            self.release(futures)
            raise
        return Outcome(summed, gathered if gather else blocks, dict(zip(graph.held, held, strict=True)))

    def release(self, handles: Sequence[Any]) -> None:
        """At once, since a traceback that a notebook keeps would hold on to them."""
        for future in handles:
            future.release()


def compute_or_settle(client: distributed.Client, collection: Any) -> None:
    """Compute for the side effects. A failure is raised once the tasks that it cut off have ended."""
    (collection,) = dask.optimize(collection)
    future = client.compute(collection, optimize_graph=False)
    try:
        client.gather(future)
    except BaseException:
        ours, deadline = collection.__dask_graph__().keys(), time.monotonic() + SETTLE_SECONDS
        with suppress(OSError):  # of a cluster that is gone
            future.cancel()
            while time.monotonic() < deadline and any(ours & keys for keys in client.run(_running).values()):
                time.sleep(0.05)
        raise
    finally:
        future.release()


def _running(dask_worker: distributed.Worker) -> set:
    return {task.key for task in dask_worker.state.executing}


def join_blocks(blocks: Sequence[Any], lengths: Sequence[int]) -> dict[str, Any]:
    """Each task's arrays set end to end: as Dask arrays where they were left on the workers."""
    if not isinstance(blocks[0], distributed.Future):
        names = {name for block in blocks for name in block}
        return {name: np.concatenate([block[name] for block in blocks if name in block]) for name in names}
    samples = blocks[0].client.submit(_emptied, blocks[0]).result()
    return {
        name: da.concatenate(
            [
                da.from_delayed(dask.delayed(getitem)(block, name), (length, *sample.shape[1:]), meta=sample)
                for block, length in zip(blocks, lengths, strict=True)
            ]
        )
        for name, sample in samples.items()
    }


def _emptied(block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[:0].copy() for name, values in block.items()}
