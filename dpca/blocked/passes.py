"""The one primitive: a pass maps a kernel over the strips and adds up what it returns.

Counting, progress, held strips and checkpoints all live here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from distributed import KilledWorker

from dpca.blocked.checkpoint import Checkpoint, Stage
from dpca.blocked.graphs import Duty, Kernel, add_totals, build_round
from dpca.blocked.matrix import Matrix
from dpca.blocked.progress import track
from dpca.blocked.resources import Resources, current_client
from dpca.blocked.runners import Cluster, Threads, join_blocks
from dpca.blocked.tiles import Tiles
from dpca.blocked.tiling import Tiling, cells_read, in_short_tasks, rounds
from dpca.errors import BudgetError
from dpca.kernels.levels import Ground

TINY_BYTES = 1 << 20  # setting BLAS's threads would cost more than the pass
MOST_SETBACKS = 2  # in a row
_DYING_WORKERS = (
    "Workers keep dying at the same place, most likely for lack of memory; their logs say. "
    "Give them more, or set a lower memory_limit, which leaves room for any lazy work of your own."
)


@dataclass(frozen=True)
class Result:
    total: dict[str, Any]
    blocks: dict[str, Any]
    operand: Any  # as given, or as a resumed pass was given it


class Passes:
    """The passes of one job over one matrix. Leaving the context frees the workers' memory.

    `tile` gives the tiling for a number of workers, since they may come and go.
    """

    def __init__(
        self,
        matrix: Matrix,
        resources: Resources,
        tile: Callable[[int], Tiling],
        progress: bool | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        client = None if resources.local else current_client()
        self.runner = Threads(resources.threads) if client is None else Cluster(client)
        self.tiles = Tiles.of(matrix)
        self.tile, self.threads = tile, resources.threads
        self.progress, self.checkpoint = progress, checkpoint
        self.tiling = tile(resources.workers)
        self.tiling = in_short_tasks(self.tiling) if self.tiles.upstream else self.tiling
        self.workers: list[str] = []
        self.held: dict[tuple[int, int], Any] = {}
        self.view: Callable[[Kernel], Kernel] | None = None  # how later passes see the strips
        self.count = 0
        self.cells_read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    @property
    def reads(self) -> float:
        """How many times over the input has been read."""
        return self.cells_read / float(np.prod(self.tiles.matrix.shape))

    def run(
        self,
        name: str,
        kernel: Callable[[Any], Kernel],
        operand: np.ndarray | None = None,
        gather: bool = True,
        part: slice = slice(None),
        levelled: bool = False,
        ground: Ground | None = None,
    ) -> Result:
        """Run `kernel(operand)` over the strips in `part`. Unless gathered, blocks stay on the workers.

        `levelled` says that the kernel allows for a strip's level, and `ground` that it needs only those
        columns, which have no gap.
        """
        self.count += 1
        matrix = self.tiles.matrix
        length = matrix.shape[0 if self.tiling.by_rows else 1]
        start, stop, _ = part.indices(length)
        # In the order that a checkpoint gives it back in, or a resumed job would round differently.
        operand = None if operand is None else np.ascontiguousarray(operand)
        stage = Stage(self.count, name, operand, start)
        checkpoint = self.checkpoint if gather else None
        if checkpoint is not None:
            stage = checkpoint.resume(stage)
        bound, setbacks = kernel(stage.operand), 0
        duty = Duty(bound, levelled, ground) if self.view is None else Duty(self.view(bound), False)
        lengths: list[int] = []

        self._follow_workers()
        remaining = self._rounds(stage.position, stop)
        label = f"pass {self.count}, {name}"
        extent, holds = stop - start, stop - start == length
        with track(label, (stage.position - start) / extent, self.progress, matrix.nbytes) as advance:
            while stage.position < stop:
                if lengths and self._follow_workers():
                    remaining = self._rounds(stage.position, stop)
                tasks = remaining.pop(0)
                tick = partial(advance, (tasks[-1][-1] - stage.position) / extent / len(tasks))
                try:
                    total, blocks = self._run_round(tasks, duty, gather, holds, tick)
                except KilledWorker as error:  # Dask blames a task for the deaths of a few workers
                    if (setbacks := setbacks + 1) > MOST_SETBACKS:
                        raise BudgetError(_DYING_WORKERS) from error
                    self.workers = []  # what they held is in doubt
                    self._follow_workers()
                    remaining = self._rounds(stage.position, stop)
                    continue
                setbacks = 0
                lengths += [int(edges[-1] - edges[0]) for edges in tasks]
                total = add_totals(stage.total, total)
                stage = replace(
                    stage, position=int(tasks[-1][-1]), total=total, blocks=[*stage.blocks, *blocks]
                )
                if checkpoint is not None:
                    checkpoint.save(stage, join_blocks(blocks, lengths))
        return Result(stage.total or {}, join_blocks(stage.blocks, lengths), stage.operand)

    def _rounds(self, start: int, stop: int) -> list[list[np.ndarray]]:
        found = rounds(self.tiles.matrix, self.tiling, slice(start, stop))
        if self.tiles.upstream and not self.tiling.band and found:
            return [[task for tasks in found for task in tasks]]  # each round would redo the shared work
        return found

    def _run_round(
        self, tasks: list[np.ndarray], duty: Duty, gather: bool, holds: bool, tick: Callable
    ) -> tuple[dict, list]:
        tiling, workers = self.tiling, self.workers
        spans = [(int(edges[0]), int(edges[-1])) for edges in tasks]
        held = {span[0]: self.held[span] for span in spans if span in self.held}
        lanes = min(tiling.lanes, len(tasks))
        is_tiny = lanes == 1 and self.tiles.matrix.nbytes < TINY_BYTES
        threads = None if is_tiny else max(1, self.threads // -(-lanes // len(workers)))
        n_hold = len(held) + tiling.held * tiling.lanes - len(self.held) if holds else 0
        graph = build_round(self.tiles, tiling, tasks, replace(duty, threads=threads), held, n_hold)
        # Neighbouring lanes share a worker, so the first levels of the tree send nothing.
        places = [workers[lane * len(workers) // tiling.lanes] for lane in range(tiling.lanes)]
        outcome = self.runner.run(graph, places, gather, tick)
        self.held |= {span: outcome.held[span[0]] for span in spans if span[0] in outcome.held}
        self.cells_read += cells_read(
            self.tiles.matrix, tiling, [span for span in spans if span[0] not in held]
        )
        return outcome.total, outcome.blocks

    def _follow_workers(self) -> bool:
        """Start afresh if workers came or went, or the tiling changed, since each holds only its share."""
        workers = self.runner.workers()
        tiling = self.tile(len(workers))
        if self.tiles.upstream and tiling != self.tiling:
            tiling = in_short_tasks(tiling)
        if (workers, tiling) == (self.workers, self.tiling):
            return False
        self._release()
        self.workers, self.tiling = workers, tiling
        return True

    def _release(self) -> None:
        self.runner.release(list(self.held.values()))
        self.held = {}
