"""One pass over new data, for a model that is already fitted."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from dpca.blocked.checkpoint import Checkpoint
from dpca.blocked.matrix import Matrix
from dpca.blocked.passes import Passes
from dpca.blocked.resources import Resources
from dpca.kernels.fit import Fit
from dpca.kernels.sides import over_strips
from dpca.kernels.strip import BadCell
from dpca.kernels.sweeps import project
from dpca.kernels.workspace import double
from dpca.options import Options
from dpca.solvers import planner
from dpca.solvers.costs import Job, Method


def score(matrix: Matrix, fit: Fit, vectors: np.ndarray, options: Options) -> np.ndarray:
    """The matrix's anomalies under `fit`, times `vectors`, in one pass. Rows with no value are NaN."""
    unit = fit.unit
    dtype = np.promote_types(matrix.dtype, np.complex64 if np.iscomplexobj(vectors) else np.float32)
    dtype = dtype if np.finfo(vectors.dtype).bits == 32 else double(dtype)
    operand = (vectors * (fit.scale[:, None] * unit)).astype(dtype)
    kernel = partial(project, dtype=dtype, fit=fit, vectors=operand)
    found = _run("scores", matrix, Job.of(matrix, vectors.shape[1]), kernel, options, levelled=True)
    scores = checked(found["images"], found["counts"], fit.columns, options)
    return scores if unit == 1 else scores / np.float64(unit)


def checked(scores: np.ndarray, counts: np.ndarray, columns: np.ndarray, options: Options) -> np.ndarray:
    """The scores of rows that have `counts` values in these columns, with NaN for the empty ones."""
    if options.missing != "mean":
        require_complete(counts, columns)
    if not np.isfinite(scores).all():
        raise BadCell("inf", int(np.argmin(np.isfinite(scores).all(axis=1))), None, 1, columns)
    scores[counts == 0] = np.nan
    return scores


def require_complete(counts: np.ndarray, columns: np.ndarray) -> None:
    """Each row must be empty, or have a value in all these columns."""
    gaps = np.where(counts > 0, len(columns) - counts, 0)
    if gaps.any():
        raise BadCell("gap", int(np.argmax(gaps > 0)), None, int(gaps.sum()), columns)


def one_pass(
    name: str,
    matrix: Matrix,
    step: Callable,
    columns: np.ndarray,
    width: int,
    options: Options,
    checkpoint: Checkpoint | None = None,
) -> dict[str, np.ndarray]:
    """All that `step` finds in these columns, with room for `width` numbers to a row or column."""
    kernel = partial(over_strips, step=step, columns=columns)
    return _run(name, matrix, Job.of(matrix, width, gaps=True), kernel, options, checkpoint)


def _run(
    name: str,
    matrix: Matrix,
    job: Job,
    kernel: Callable,
    options: Options,
    checkpoint: Checkpoint | None = None,
    levelled: bool = False,
) -> dict[str, np.ndarray]:
    """The sums and blocks of a kernel that takes strips of either kind."""
    resources = Resources.find(options.memory_limit, matrix=matrix)
    method = planner.choose_for_scores(job, resources)
    if checkpoint is not None:
        method = Method(**checkpoint.agree(asdict(method)))
    with streaming(matrix, job, method, resources, options, checkpoint) as passes:
        result = passes.run(name, lambda _: partial(kernel, by_rows=method.by_rows), levelled=levelled)
    return result.total | result.blocks


def streaming(
    matrix: Matrix,
    job: Job,
    method: Method,
    resources: Resources,
    options: Options,
    checkpoint: Checkpoint | None = None,
) -> Passes:
    """Passes that hold no strip."""
    tile = partial(planner.require_tiling, job, method, resources)
    return Passes(
        matrix, resources, lambda workers: replace(tile(workers), held=0), options.progress, checkpoint
    )
