"""The tiles of a matrix as nodes of a Dask graph."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

import dask.array as da
import dask.core
import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from dpca.blocked.matrix import Matrix
from dpca.blocked.reading import Tile, Window
from dpca.kernels.buffers import Buffers


class Reader(Protocol):
    def read(
        self, region: tuple[slice, ...], buffers: Buffers, out: np.ndarray | None, search: bool
    ) -> np.ndarray:
        """The region's values, as `Tile.read` gives them. Of the buffers, they may lie on "chunk"."""


# By the name of a Dask array that is nothing but their reads. Its graph is then not needed.
READERS: WeakValueDictionary[str, Reader] = WeakValueDictionary()


@dataclass(frozen=True)
class Tiles:
    """Where each chunk comes from.

    A chunk that depends on no other, as in a store or elementwise work on one, is read by the task that
    uses it: one at a time, on that task's worker. Other chunks come from `upstream`, through the scheduler.
    """

    matrix: Matrix
    private: dict[int, dict] = field(default_factory=dict)  # by panel
    upstream: dict = field(default_factory=dict)

    @classmethod
    def of(cls, matrix: Matrix) -> "Tiles":
        tiles = cls(matrix)
        for number, panel in enumerate(matrix.panels):
            if isinstance(panel.array, da.Array) and panel.array.name not in READERS:
                keys = list(dask.core.flatten(panel.array.__dask_keys__()))
                graph = dict(panel.array.__dask_optimize__(panel.array.__dask_graph__(), keys))
                if _independent(graph, keys):
                    tiles.private[number] = graph
                else:
                    tiles.upstream.update(graph)
        return tiles

    def within(self, window: Window) -> list[Tile | Task]:
        """The tiles that meet a window."""
        matrix, (rows, columns) = self.matrix, window
        found: list[Tile | Task] = []
        for number, panel in enumerate(matrix.panels):
            stored_order = [panel.axes.index(axis) for axis in range(len(panel.axes))]
            across = list(
                panel.columns.blocks(slice(columns.start - panel.start, columns.stop - panel.start))
            )
            for down, row_index, row_slices in matrix.rows.blocks(rows):
                for span, index, slices in across:
                    place = (down, slice(panel.start + span.start, panel.start + span.stop))
                    position, region = row_index + index, row_slices + slices
                    found.append(
                        self._tile(
                            number, place, *(tuple(v[i] for i in stored_order) for v in (position, region))
                        )
                    )
        return found

    def _tile(self, number: int, window: Window, index: tuple, slices: tuple) -> Tile | Task:
        panel = self.matrix.panels[number]
        if not isinstance(panel.array, da.Array):
            return Tile(window, panel.array[slices], panel.axes)
        key = (panel.array.name, *index)
        if key[0] in READERS:
            read = partial(READERS[key[0]].read, slices)
        elif number in self.private:
            read = partial(_compute, _ancestry(self.private[number], key), key)
        else:
            return Task(None, Tile, window, TaskRef(key), panel.axes)
        return Tile(window, read, panel.axes, self.matrix.describe(number, slices), self.matrix.remote)


def _independent(graph: dict, keys: list) -> bool:
    """Whether the keys share nothing but constants, and nothing that lives on a cluster."""
    if not all(isinstance(node, GraphNode) for node in graph.values()):
        return False
    uses = Counter(needed for node in graph.values() for needed in node.dependencies)
    uses.update(keys)
    return all(
        key in graph and (count == 1 or isinstance(graph[key], DataNode)) for key, count in uses.items()
    )


def _ancestry(graph: dict, key: Any) -> dict:
    found = {key: graph[key]}
    for needed in graph[key].dependencies:
        found |= _ancestry(graph, needed)
    return found


def _compute(graph: dict, key: Any, *_how: Any) -> Any:
    node = graph[key]
    return node({needed: _compute(graph, needed) for needed in node.dependencies})
