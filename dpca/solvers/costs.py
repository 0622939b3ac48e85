"""What a way of solving would cost, in bytes and in seconds. Pure functions of shapes."""

from dataclasses import dataclass
from math import log2

import numpy as np

from dpca.blocked.matrix import Matrix
from dpca.blocked.resources import Resources
from dpca.blocked.tiling import Tiling
from dpca.kernels.patches import PATCH_CELLS
from dpca.kernels.products import slab_height
from dpca.kernels.workspace import double

USABLE = 0.58  # the share of a memory limit that the planner hands out
SAMPLED_SHARE = 1 / 8
DIRECT = ("gram", "tsqr")

# Rates for one core. They only rank the candidates, so their ratios matter and their sizes do not.
READ_RATE, PREPARE_RATE, ADD_RATE, SEND_RATE = 0.9e9, 4e9, 10e9, 1e9  # bytes a second
FLOAT32_RATE, SOLVE_RATE = 200e9, 40e9  # operations a second
PASS_SECONDS, LOCAL_PASS_SECONDS = 0.02, 0.004
FETCH_SHARE = 0.8  # of the time to prepare a strip, to fetch it from memory for two products


@dataclass(frozen=True)
class Method:
    """The choices that a resumed job must keep, whatever its cluster."""

    solver: str
    by_rows: bool
    regroup: bool
    block: int  # the vectors in one product
    dtype: str
    sampled: bool = False  # a pass over part of the matrix comes first

    @property
    def direct(self) -> bool:
        return self.solver in DIRECT


@dataclass(frozen=True)
class Job:
    """The sizes of a job."""

    shape: tuple[int, int]
    tile: tuple[int, int]  # the most rows, and the most columns, in a chunk
    dtype: np.dtype
    decoded: bool  # chunks are made by a task, not views of an array in memory
    remote: bool
    n_modes: int
    regressors: int
    moment_cells: int  # the numbers that are summed for each column
    gains_first: bool  # each variable's variance is needed before any product

    @classmethod
    def of(cls, matrix: Matrix, n_modes: int, gaps: bool = False, gains_first: bool = False) -> "Job":
        design = matrix.design
        assert design is not None
        sums = design.size * (1 if design.base is None else 2)
        return cls(
            shape=matrix.shape,
            tile=(int(np.diff(matrix.rows.edges).max()), int(np.diff(matrix.column_edges).max())),
            dtype=matrix.dtype,
            decoded=matrix.is_lazy,
            remote=matrix.remote,
            n_modes=n_modes,
            regressors=design.size,
            moment_cells=3 + sums * (1 + gaps * design.dense.shape[1]),
            gains_first=gains_first,
        )

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    def sides(self, method: Method) -> tuple[int, int]:
        """The side that is cut into strips, and the side that every strip spans."""
        return self.shape if method.by_rows else (self.shape[1], self.shape[0])


def worker_room(resources: Resources) -> int:
    """What a worker can hold before Dask spills: at 70% of its limit in all, or 60% in results."""
    room = USABLE * resources.memory
    return int(room if resources.local else min(room, 0.7 * resources.memory - resources.baseline))


def sum_bytes(job: Job, method: Method) -> int:
    """The size of a task's sum."""
    width = job.sides(method)[1]
    return width * (width if method.direct else method.block) * double(job.dtype).itemsize


def lane_bytes(job: Job, method: Method, strip: int, strips_per_task: int) -> int:
    """The most that one running task holds."""
    width = job.sides(method)[1]
    item, wide = job.dtype.itemsize, double(job.dtype).itemsize
    strips = strip * width * item * (2 if method.regroup else 1 + job.remote)
    decoding = int(2.2 * job.tile[0] * job.tile[1] * item) * job.decoded
    decoding += 2 * min(PATCH_CELLS, strip * width) * wide
    height = min(strip, slab_height(width, method.direct, method.by_rows))
    moments = 3 * job.moment_cells * wide * (width if method.by_rows else strip)
    blocks = 3 * strips_per_task * strip * _block_bytes(job, method)
    total = sum_bytes(job, method)
    working = np.dtype(method.dtype).itemsize
    if method.regroup:  # a band is decoded before any of its strips is made
        decoding = max(0, decoding - strips - height * width * working)
    if method.direct:  # enough for TSQR, which any direct solve may come to
        return strips + decoding + 2 * height * width * wide + 5 * total + moments + blocks
    operands = 4 * width * method.block * working
    return (
        max(strips + decoding + height * width * working + 2 * total, 5 * total) + operands + moments + blocks
    )


def _block_bytes(job: Job, method: Method) -> int:
    """What a pass returns for each row or column of the long side."""
    facts = 0 if method.by_rows else (job.regressors + 2) * double(job.dtype).itemsize
    return method.block * np.dtype(method.dtype).itemsize + facts


def long_side_bytes(job: Job, method: Method) -> int:
    return job.sides(method)[0] * _block_bytes(job, method)


def client_bytes(job: Job, method: Method, n_blocks: int, gather: bool) -> tuple[int, int]:
    """The most that the client holds, with a basis of `n_blocks` blocks: during the passes, and after."""
    length, width = job.sides(method)
    wide = double(job.dtype).itemsize
    solving = sum_bytes(job, method) * (5 if method.direct else 2 * n_blocks + 6)
    moments = 4 * job.moment_cells * wide * width * method.by_rows
    blocks = long_side_bytes(job, method) * gather
    results = 4 * job.n_modes * (width * wide + length * gather * np.dtype(method.dtype).itemsize)
    during = solving + moments + n_blocks * blocks
    return during, during + max(blocks, results)


def client_fits(job: Job, method: Method, resources: Resources, n_blocks: int, gather: bool) -> bool:
    during, after = client_bytes(job, method, n_blocks, gather)
    if resources.local:  # the threads have the rest, while they run
        return during <= 0.4 * resources.memory and after <= resources.memory
    return after <= 0.4 * resources.client_memory


def pass_range(job: Job, method: Method) -> tuple[int, int]:
    """The passes for a usual spectrum, and for a very steep or flat one."""
    survey = method.solver == "tsqr" if method.by_rows else job.gains_first
    if method.direct:
        return 2 + survey, 3 if method.solver == "tsqr" else 4 + survey
    usual = 4 if method.block >= 3 * job.n_modes else 6
    slowness = {"lanczos": 1, "lobpcg": 1.5, "power": 10}[method.solver]
    return usual - 1 + survey, int(slowness * 4 * usual) + survey


def reads(job: Job, method: Method, tiling: Tiling, held: float, passes: float) -> float:
    """How many times the input is read in so many passes, when the share `held` stays in memory."""
    each = -(-job.tile[1] // tiling.band) if tiling.band else 1
    return each * (1 + (passes - 1) * (1 - held))


def busy_lanes(job: Job, method: Method, tiling: Tiling) -> int:
    return min(tiling.lanes, -(-job.sides(method)[0] // tiling.strip))


def seconds(
    job: Job, method: Method, tiling: Tiling, held: float, resources: Resources, passes: float
) -> float:
    """The expected time of so many passes, with the solving between them."""
    length, width = job.sides(method)
    sums = 1 if method.direct else passes  # the passes whose sum is large
    lanes = busy_lanes(job, method, tiling)
    send_rate = PREPARE_RATE if resources.local else SEND_RATE

    fresh = 1 + (passes - 1) * (1 - held)
    reading = reads(job, method, tiling, held, passes) * job.decoded / READ_RATE
    reading += fresh * method.regroup / SEND_RATE
    preparing = (passes * FETCH_SHARE + method.direct + (1 if method.by_rows else fresh)) / PREPARE_RATE
    n_slabs = length / min(tiling.strip, slab_height(width, method.direct, method.by_rows))
    adding = sums * n_slabs * sum_bytes(job, method) / ADD_RATE
    operations = (
        length * width * (width + 4 * method.block if method.direct else passes * (4 * method.block + 64))
    )
    slowness = np.dtype(method.dtype).itemsize / 4 * (2 if job.dtype.kind == "c" else 1)  # against float32
    on_workers = (job.nbytes * (reading + preparing) + adding) / lanes
    on_workers += operations * slowness / FLOAT32_RATE / min(resources.workers * resources.threads, 4 * lanes)

    solving = width**3 * slowness / 2 if method.direct else passes * 24 * width * method.block**2
    sending = sums * sum_bytes(job, method) * (2 + log2(lanes)) / send_rate
    waiting = LOCAL_PASS_SECONDS if resources.local else PASS_SECONDS
    return on_workers + solving / SOLVE_RATE + sending + passes * waiting
