"""One round of a pass as a Dask graph: a chain of tasks in each lane, then a tree across the lanes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from dpca.blocked.blas import blas_threads
from dpca.blocked.reading import Held, Parcel, Recipe, Tile, Window, cut, hold, stream
from dpca.blocked.tiles import Tiles
from dpca.blocked.tiling import Tiling
from dpca.kernels.levels import Ground, restored

Kernel = Callable[[Any], tuple[dict, dict]]


@dataclass(frozen=True)
class Duty:
    """What every task of a round does."""

    kernel: Kernel
    levelled: bool  # the kernel takes strips with a level
    ground: Ground | None = None  # from the survey; it spares a search of strips that are not held
    threads: int | None = None  # for BLAS


@dataclass
class Graph:
    """Tasks, the lane that each belongs in, and the keys that the pass wants back."""

    tasks: dict = field(default_factory=dict)
    lanes: dict = field(default_factory=dict)
    total: Any = None
    blocks: list = field(default_factory=list)
    held: dict = field(default_factory=dict)  # by the task's first row or column
    token: str = field(default_factory=lambda: uuid4().hex)

    def add(self, name: str, lane: int | None, function: Callable, *arguments: Any) -> TaskRef:
        key = (f"dpca-{name}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        self.lanes[key] = lane
        return TaskRef(key)


def build_round(
    tiles: Tiles, tiling: Tiling, tasks: Sequence[np.ndarray], duty: Duty, held: dict, n_hold: int
) -> Graph:
    """`held` has the strips that earlier passes kept, and the first `n_hold` tasks are to keep theirs."""
    graph = Graph()
    shared = f"dpca-kernel-{graph.token}"
    graph.tasks[shared] = DataNode(shared, duty)
    unread = [edges for edges in tasks if edges[0] not in held]
    find = _regrouped(graph, tiles, tiling, unread) if tiling.band and unread else tiles.within
    if unread:
        graph.tasks.update(tiles.upstream)

    chains: dict[int, TaskRef] = {}
    for number, edges in enumerate(tasks):
        lane: int | None = number % tiling.lanes
        is_held = edges[0] in held
        holds = number < n_hold and not is_held
        if is_held:
            strips = held[edges[0]]
        else:
            strips = List(*(_recipe(tiles, window, find) for window in _windows(tiles, tiling, edges)))
            if tiles.upstream and not (tiling.band or holds):
                lane = None  # a chain could not keep up with chunks that the scheduler makes on its own
        chain = -1 - number if lane is None or (tiles.upstream and not tiling.band) else lane
        parcel = graph.add("pass", lane, _step, TaskRef(shared), strips, chains.get(chain), holds)
        chains[chain] = graph.add("sum", lane, getitem, parcel, 0)
        graph.blocks.append(graph.add("blocks", lane, getitem, parcel, 1).key)
        if holds:
            graph.held[edges[0]] = graph.add("held", lane, getitem, parcel, 2).key

    level = [(chain if chain >= 0 else None, end) for chain, end in chains.items()]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        merged = [
            (lane, graph.add("merge", lane, add_totals, left, right)) for (lane, left), (_, right) in pairs
        ]
        level = merged + level[2 * len(merged) :]
    graph.total = level[0][1].key
    return graph


def count_tasks(tiling: Tiling, tasks: Sequence[np.ndarray]) -> int:
    """The size of the graph that `build_round` makes, when no strips are held."""
    lanes = min(tiling.lanes, len(tasks))
    return 3 * len(tasks) + lanes + (tiling.lanes * (1 + len(tasks)) if tiling.band else 0)


def add_totals(left: dict | None, right: dict) -> dict:
    return right if left is None else {name: left[name] + value for name, value in right.items()}


def _step(duty: Duty, source: Held | list[Recipe], so_far: dict | None, holds: bool) -> Parcel:
    held = Held([])
    if isinstance(source, Held):
        strips = source.strips if duty.levelled else restored(source.strips)
    else:
        strips = hold(source, held, duty.levelled) if holds else stream(source, duty.levelled, duty.ground)
    with blas_threads(duty.threads) if duty.threads else nullcontext():
        total, blocks = duty.kernel(strips)
        return Parcel([add_totals(so_far, total), blocks, held])


def _windows(tiles: Tiles, tiling: Tiling, edges: np.ndarray) -> list[Window]:
    n_rows, n_columns = tiles.matrix.shape
    spans = [slice(*ends) for ends in pairwise(edges.tolist())]
    return [(span, slice(0, n_columns)) if tiling.by_rows else (slice(0, n_rows), span) for span in spans]


def _recipe(tiles: Tiles, window: Window, find: Callable[[Window], list]) -> Task:
    matrix, (rows, columns) = tiles.matrix, window
    assert matrix.design is not None
    whole_columns = rows.stop - rows.start == matrix.shape[0]
    weights = matrix.weights[columns] if matrix.weights is not None and whole_columns else None
    return Task(None, Recipe, window, List(*find(window)), matrix.dtype, matrix.design[rows], weights)


def _regrouped(
    graph: Graph, tiles: Tiles, tiling: Tiling, tasks: Sequence[np.ndarray]
) -> Callable[[Window], list]:
    """Have each lane read some rows of the band and cut them up; return where a strip finds its pieces."""
    spans = [span for edges in tasks for _, span in _windows(tiles, tiling, edges)]
    band = slice(spans[0].start, spans[-1].stop)
    edges = tiles.matrix.rows.edges
    ends = np.unique(edges[np.searchsorted(edges, edges[-1] * np.arange(tiling.lanes + 1) // tiling.lanes)])
    pieces: dict[int, list] = {span.start: [] for span in spans}
    for lane, (start, stop) in enumerate(pairwise(ends.tolist())):
        windows = [(slice(start, stop), span) for span in spans]
        sources = List(*tiles.within((slice(start, stop), band)))
        parcel = graph.add("cut", lane, cut, sources, windows, tiles.matrix.dtype)
        for number, window in enumerate(windows):
            piece = graph.add("piece", lane, getitem, parcel, number)
            pieces[window[1].start].append(Task(None, Tile, window, piece))
    return lambda window: pieces[window[1].start]
