"""Passes whose tasks hold something of their own, beside their strips and a thin block."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from dask.utils import format_bytes

from dpca.blocked.matrix import Matrix
from dpca.blocked.resources import Resources
from dpca.errors import BudgetError
from dpca.kernels.fit import Fit
from dpca.kernels.forms.samples import sweep_new
from dpca.options import Options
from dpca.solvers import planner
from dpca.solvers.costs import USABLE, Job, Method
from dpca.solvers.new_data import checked, streaming
from dpca.solvers.prepared import Prepared


def reserving(prepared: Prepared, width: int, dtype: np.dtype, nbytes: int, advice: str) -> Prepared:
    """The matrix tiled for blocks of this width, with `nbytes` to spare in each task."""
    wanted = replace(prepared.method, solver="power", block=width, dtype=dtype.name)
    method, resources = _fitting(prepared.job, {wanted: nbytes}, prepared.resources, advice)
    narrowed = replace(prepared, method=method, resources=resources)
    narrowed.make_room(width)
    return narrowed


def require_client(resources: Resources, nbytes: int, advice: str) -> None:
    there = resources.memory if resources.local else resources.client_memory
    if nbytes > USABLE * there:
        where = "as memory_limit" if resources.local else "on the client"
        raise BudgetError(
            f"The result does not fit: it would take {format_bytes(int(nbytes / USABLE))} {where} "
            f"(there is {format_bytes(there)}); or {advice}."
        )


def apply(
    matrix: Matrix,
    fit: Fit,
    steps: dict[bool, tuple[Callable, int]],
    width: int,
    dtype: np.dtype,
    options: Options,
) -> tuple[bool, np.ndarray]:
    """One pass over new data: whether it went by rows, and what it found for each. Empty rows are NaN.

    `steps` has the step and its bytes, for strips of rows under True and of columns under False.
    """
    job = Job.of(matrix, width)
    needs = {Method("power", *layout, width, dtype.name): steps[layout[0]][1] for layout in planner.LAYOUTS}
    method, resources = _fitting(
        job, needs, Resources.find(options.memory_limit, matrix=matrix), "take fewer samples at once"
    )
    kernel = partial(sweep_new, step=steps[method.by_rows][0], fit=fit, by_rows=method.by_rows, dtype=dtype)
    with streaming(matrix, job, method, resources, options) as passes:
        result = passes.run("scores", lambda _: kernel)
    parts = result.total | result.blocks
    found = parts["found"].reshape(matrix.shape[0], -1)
    return method.by_rows, checked(found, parts["counts"], fit.columns, options)


def _fitting(job: Job, needs: dict[Method, int], given: Resources, advice: str) -> tuple[Method, Resources]:
    """The first method that fits beside its bytes, with the threads and memory that are left for it."""

    def attempt(memory: int) -> tuple[Method, Resources] | None:
        for method, nbytes in needs.items():
            for threads in range(given.threads, 0, -1):
                left = replace(given, threads=threads, memory=memory - int(threads * nbytes / USABLE))
                if left.memory > 0 and planner.tile(job, method, left) is not None:
                    return method, left
        return None

    if found := attempt(given.memory):
        return found
    enough = given.memory
    while not attempt(enough):
        enough = int(enough * 1.1) + 1
    raise BudgetError(
        f"This does not fit the memory budget. It would take a memory_limit of {-(-enough // 10**6)}MB a "
        f"worker (there is {format_bytes(given.memory)}); or {advice}."
    )
