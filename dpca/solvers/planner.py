"""Choose the solver, the tiles, the block, the precision and what to keep in memory. No data is read."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np
from dask.utils import format_bytes

from dpca.blocked.resources import Resources
from dpca.blocked.tiling import TASKS_PER_ROUND, Tiling
from dpca.errors import BudgetError
from dpca.kernels.products import slab_height
from dpca.kernels.workspace import double
from dpca.options import Options
from dpca.solvers import costs
from dpca.solvers.costs import Job, Method

STRIP_BYTES = 16 << 20
REGROUPED_STRIP_BYTES = 128 << 20
TASK_BYTES = 1 << 30
SINGLE_TASK_BYTES = 4 << 20
SAMPLED_BYTES = 256 << 20
SMALL_TRANSFER_BYTES = 512 << 20
MOST_BLOCKS = 12  # in a Lanczos basis; beyond that, a restart costs less than the orthogonalisation
MOST_REGROUPING_LANES = 96  # the pieces of a band grow with the square
MOST_BANDS = 256
BAND_STRIPS = 16  # in a lane; narrower strips would cost more in tasks than they add to the band
QUICK_SECONDS = 0.3
FLATNESS = 1.8
LAYOUTS = [(True, False), (False, False), (False, True)]  # by rows, regrouped


def choose(job: Job, resources: Resources, options: Options) -> Method:
    """The fastest method that fits."""
    times: dict[Method, float] = {}
    for method in _candidates(job, options):
        if not method.direct and any(way.direct and time < QUICK_SECONDS for way, time in times.items()):
            break  # as good as free, and exact to rounding
        if (tiling := tile(job, method, resources)) is not None and basis_blocks(job, method, resources):
            held = held_share(job, method, tiling)
            # An iteration is charged for a rather flat spectrum, as a direct solver is safe.
            passes = costs.pass_range(job, method)[0] * (1 if method.direct else FLATNESS)
            time = costs.seconds(job, method, tiling, held, resources, passes)
            if not method.direct:
                time *= (3 if options.fraction else 1) * _width_penalty(job, method, held)
                method = replace(method, sampled=_is_worth_sampling(job, method, tiling, held, options))
            times[method] = time
    if not times:
        raise refusal(job, list(_candidates(job, options)), resources)
    return min(times, key=times.__getitem__)


def fallback(job: Job, method: Method, resources: Resources, options: Options) -> tuple[Method, float]:
    """The Gram matrix on an iteration's strips, and how many of the iteration's passes it would cost."""
    gram = replace(method, solver="gram", block=min(checked_block(job.n_modes), job.sides(method)[1]))
    if options.solver != "auto" or not fits(job, gram, resources):
        return gram, np.inf

    def seconds(way: Method, passes: int) -> float:
        tiling = require_tiling(job, way, resources, resources.workers)
        return costs.seconds(job, way, tiling, held_share(job, way, tiling), resources, passes)

    first = seconds(method, 1)
    each = seconds(method, 2) - first
    return gram, (seconds(gram, 2) - first) / each + 1


def choose_for_scores(job: Job, resources: Resources) -> Method:
    """The way of multiplying by the components that keeps most threads busy, without regrouping if it can."""
    methods = [Method("power", by_rows, regroup, job.n_modes, job.dtype.name) for by_rows, regroup in LAYOUTS]
    tilings = {method: tiling for method in methods if (tiling := tile(job, method, resources))}
    if not tilings:
        raise refusal(job, methods, resources)
    return min(tilings, key=lambda m: (m.regroup, -costs.busy_lanes(job, m, tilings[m])))


def _width_penalty(job: Job, method: Method, held: float) -> float:
    """Where every pass reads, a wide block is cheap cover against needing one more."""
    return 1 if held > 0.5 or method.block >= _blocks(job)[0] else 1.5


def _is_worth_sampling(job: Job, method: Method, tiling: Tiling, held: float, options: Options) -> bool:
    """Only a wide block gains a whole pass from it, and only a pass that reads is worth the trouble."""
    is_divisible = job.tile[not method.by_rows] <= job.sides(method)[0] * costs.SAMPLED_SHARE
    is_slow = job.decoded and held < 0.5 and job.nbytes > SAMPLED_BYTES
    is_wide = method.block >= max(48, job.n_modes * 7 // 4)
    return is_divisible and is_slow and is_wide and job.dtype.kind == "f" and options.max_passes is None


def _blocks(job: Job) -> list[int]:
    modes = job.n_modes
    return [max(64, 2 * modes), max(48, modes * 7 // 4), max(32, modes * 3 // 2), modes + max(8, modes // 5)]


def _candidates(job: Job, options: Options) -> Iterator[Method]:
    solvers = ["gram", "lanczos"] if options.solver == "auto" else [options.solver]
    single = options.tol >= 30 * np.finfo(np.float32).eps
    for solver, (by_rows, regroup) in product(solvers, LAYOUTS):
        dtype = job.dtype if single and solver != "tsqr" else double(job.dtype)
        blocks = [checked_block(job.n_modes)] if solver in costs.DIRECT else _blocks(job)
        for block in blocks:
            yield Method(solver, by_rows, regroup, min(block, job.shape[by_rows]), dtype.name)


def checked_block(n_modes: int) -> int:
    """The vectors that a direct solver checks: the spare ones show the gap below the last mode."""
    return n_modes + 2


def tile(job: Job, method: Method, resources: Resources) -> Tiling | None:
    """The tiling with the most lanes and then the best strips that fit, if any does."""
    for threads in _halving(resources.threads, 1):
        fitting = _tilings(job, method, resources, threads)
        if not method.regroup and (best := next(fitting, None)):
            # A task's strips stay in memory all or none, so shorter tasks may keep more.
            shorter = islice(fitting, 4 * (held_share(job, method, best) < 1))
            shares = {t: held_share(job, method, t) for t in (best, *shorter) if t.strip == best.strip}
            return next(t for t, share in shares.items() if share > max(shares.values()) - 0.15)
        if method.regroup and (tilings := list(fitting)):
            # Wide strips make for few tasks, but leave less for the band, and each band is a read.
            narrow = (t for t in tilings if t.strip * BAND_STRIPS * t.lanes <= (t.band or 0))
            fewest = costs.reads(job, method, next(narrow, tilings[-1]), 0, 1)
            quick = [t for t in tilings if costs.reads(job, method, t, 0, 1) <= fewest]
            return next((t for t in quick if t.held), quick[0])
    return None


def _tilings(job: Job, method: Method, resources: Resources, threads: int) -> Iterator[Tiling]:
    """Those that fit with so many lanes on each worker, from the widest strips and longest tasks down."""
    length, width = job.sides(method)
    line = width * job.dtype.itemsize
    gather = gathers(job, method, resources)
    lanes = 1 if job.nbytes <= SINGLE_TASK_BYTES else resources.workers * threads
    room = costs.worker_room(resources) // min(threads, lanes)
    least = job.tile[not method.by_rows]
    best = max(slab_height(width, method.direct, method.by_rows), STRIP_BYTES // line)
    if method.regroup:
        least, lanes = 1, min(lanes, MOST_REGROUPING_LANES)
        best = max(1, min(room // 6, REGROUPED_STRIP_BYTES) // line)
    for strip in _halving(max(least, min(best, -(-length // lanes))), least):
        strip -= strip % least  # whole chunks
        task_bytes = max(min(TASK_BYTES, 2 * room), 32 * costs.sum_bytes(job, method))
        per_task = 1 if method.regroup else min(task_bytes // line // strip, -(-length // (lanes * strip)))
        for count in _halving(max(1, per_task), 1):
            tiling = Tiling(method.by_rows, strip, count, lanes)
            spare = room - working_bytes(job, method, tiling, gather)
            if spare >= 0 and (
                filled := _filled(job, method, tiling, spare, spare - resources.occupied // threads)
            ):
                yield filled


def working_bytes(job: Job, method: Method, tiling: Tiling, gather: bool) -> int:
    """What a lane holds: its running task, and finished tasks' blocks until the client gathers them."""
    length = job.sides(method)[0]
    waiting = -(-length // tiling.lanes)
    if gather:
        waiting = min(waiting, tiling.strip * tiling.strips_per_task * TASKS_PER_ROUND)
    running = costs.lane_bytes(job, method, tiling.strip, tiling.strips_per_task)
    return running + costs.long_side_bytes(job, method) * waiting // length


def _filled(job: Job, method: Method, tiling: Tiling, spare: int, free: int) -> Tiling | None:
    """The tiling, with a lane's spare memory given to a band or to held strips."""
    length, width = job.sides(method)
    line = width * job.dtype.itemsize
    n_tasks = -(-length // (tiling.strip * tiling.strips_per_task * tiling.lanes))
    share = (-(-length // tiling.lanes) + tiling.strip) * line
    everything = n_tasks * 2 + 1  # ragged chunks can make for more tasks than the estimate
    if method.regroup:
        band = spare // line * tiling.lanes
        if band * MOST_BANDS < job.tile[1]:
            return None
        band = min(band, tiling.strip * tiling.lanes * 32)
        return replace(tiling, band=band, held=everything if band >= length and free >= 3 * share else 0)
    task = tiling.strip * tiling.strips_per_task * line
    return replace(tiling, held=everything if free >= share + task else max(0, free // task))


def _halving(start: int, least: int) -> Iterator[int]:
    while start > least:
        yield start
        start //= 2
    yield least


def held_share(job: Job, method: Method, tiling: Tiling) -> float:
    return min(1.0, tiling.held * tiling.lanes * tiling.strips_per_task * tiling.strip / job.sides(method)[0])


def resident_bytes(job: Job, method: Method, tiling: Tiling) -> int:
    """The held strips and the band being regrouped, over all workers."""
    band_share = min(1, (tiling.band or 0) / job.sides(method)[0])
    return int((held_share(job, method, tiling) + band_share) * job.nbytes)


def gathers(job: Job, method: Method, resources: Resources) -> bool:
    """Whether each pass brings the long side's blocks to the client, which saves an iteration one pass."""
    if resources.local or method.direct:
        return results_fit(job, method, resources)
    one_read = job.nbytes // (resources.workers * resources.threads)
    is_small = 4 * costs.long_side_bytes(job, method) <= max(SMALL_TRANSFER_BYTES, one_read)
    return is_small and costs.client_fits(job, method, resources, 4, True)


def results_fit(job: Job, method: Method, resources: Resources) -> bool:
    """Whether the modes can come to the client. If not, they stay on the workers as Dask arrays."""
    final = method if method.direct else replace(method, block=job.n_modes)
    return resources.local or costs.client_fits(job, final, resources, 1, True)


def basis_blocks(job: Job, method: Method, resources: Resources) -> int:
    """The blocks that a basis may hold, or 0 if the solver cannot do with what fits."""
    gather = gathers(job, method, resources)
    least, most = {"lanczos": (2, MOST_BLOCKS), "lobpcg": (3, 3)}.get(method.solver, (1, 1))
    fitting = (n for n in range(most, least - 1, -1) if costs.client_fits(job, method, resources, n, gather))
    return next(fitting, 0)


def fits(job: Job, method: Method, resources: Resources) -> bool:
    return tile(job, method, resources) is not None and basis_blocks(job, method, resources) > 0


def refusal(job: Job, methods: list[Method], resources: Resources) -> BudgetError:
    """The error for a job that none of `methods` fits, with a budget that would do."""

    def least(name: str, given: Resources) -> Resources:
        while not any(fits(job, method, given) for method in methods):
            given = replace(given, **{name: int(getattr(given, name) * 1.1) + 1})  # type: ignore[arg-type]
        return given

    # A chunk that is too large for a worker is so whatever the client has, but not the other way round.
    client = least("client_memory", replace(resources, memory=1 << 60)).client_memory
    ample = least("memory", replace(resources, client_memory=client))
    needs = []
    if ample.memory > resources.memory:
        there = format_bytes(resources.memory)
        needs.append(f"a memory_limit of {_rounded_up(ample.memory)} a worker (there is {there})")
    if client > resources.client_memory:
        there = format_bytes(resources.client_memory)
        needs.append(f"{_rounded_up(client)} on the client (there is {there})")
    is_direct = all(method.direct for method in methods)
    other = "solver='auto'" if is_direct else "smaller chunks or fewer modes"
    return BudgetError(
        "{:,} samples × {:,} features, in chunks of {:,} × {:,}, ".format(*job.shape, *job.tile)
        + f"do not fit the memory budget. It would take {' and '.join(needs)}; or try {other}."
    )


def _rounded_up(size: int) -> str:
    unit, name = (10**9, "GB") if size > 10**10 else (10**6, "MB")
    return f"{-(-size // unit)}{name}"


def require_tiling(
    job: Job, method: Method, resources: Resources, workers: int, current: Tiling | None = None
) -> Tiling:
    """The tiling for so many workers. `current` stands if it still fits, and with it the strips held."""
    resources = replace(resources, workers=workers)
    if (tiling := tile(job, method, resources)) is None:
        raise refusal(job, [method], resources)
    if current is not None and current.lanes == tiling.lanes:
        lanes_per_worker = -(-current.lanes // workers)
        needed = working_bytes(job, method, current, gathers(job, method, resources))
        needed += resident_bytes(job, method, current) // current.lanes
        if needed * lanes_per_worker <= costs.worker_room(resources):
            return current
    return tiling
