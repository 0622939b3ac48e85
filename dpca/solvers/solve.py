"""From a prepared matrix to its modes."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpca.blocked.blas import blas_threads
from dpca.blocked.matrix import Matrix
from dpca.blocked.resources import Resources
from dpca.errors import NoVarianceError
from dpca.options import Options
from dpca.solvers import planner
from dpca.solvers.costs import busy_lanes
from dpca.solvers.direct import factor_and_check
from dpca.solvers.iteration import TooSlow, iterate, with_images
from dpca.solvers.plan import Plan, describe
from dpca.solvers.prepared import Prepared, job_for
from dpca.solvers.ritz import Goal, Ritz

THIN_CELLS = range(1 << 16, 1 << 22)  # in a block; BLAS uses no threads below, and gains by them above


@dataclass(frozen=True)
class Solution:
    """The prepared matrix is near `scores` × `columns["components"]`ᵀ. Masked rows and columns are NaN.

    `columns` also has each column's regression on the standard scores, and its coefficients, scale and
    squares. Arrays over the long side are Dask arrays where they were left on the workers.
    """

    eigenvalues: np.ndarray
    scores: Any
    columns: dict[str, Any]
    variances: np.ndarray  # of each variable, as prepared
    report: dict[str, Any]


def plan(matrix: Matrix, options: Options, resources: Resources) -> Plan:
    job = job_for(matrix, options)
    return describe(
        matrix, job, planner.choose(job, resources, options), resources, options.missing == "fill"
    )


def solve(prepared: Prepared) -> Solution:
    goal = Goal.of(prepared.survey, prepared.options, prepared.most_modes)
    ritz, solver, dtype = _find(prepared, goal)
    if not len(ritz.errors):
        raise NoVarianceError(
            "There is no variance to analyse: the values differ only by their own rounding."
        )
    accuracy = {"solver": solver, "precision": dtype.name, "error": ritz.errors, "angle_error": ritz.angles}
    return Solution(*_unpack(ritz, prepared), prepared.variances, prepared.report() | accuracy)


def _find(prepared: Prepared, goal: Goal) -> tuple[Ritz, str, np.dtype]:
    """The modes, with the solver and the precision that gave them."""
    found, job, method, resources = prepared.survey, prepared.job, prepared.method, prepared.resources
    gather = planner.gathers(job, method, resources)
    if method.direct:
        return factor_and_check(found, method, goal, gather, prepared.make_room)
    gram, worth = planner.fallback(job, method, resources, prepared.options)
    try:
        with _sparing_threads(prepared):
            seed, make_room = prepared.options.seed, prepared.make_room
            ritz, solver, dtype = iterate(
                found.covariance, found.start, method, goal, gather, seed, make_room, worth
            )
    except TooSlow as slow:
        (error,) = slow.args  # outside this clause, the basis is freed
    else:
        if not gather:
            ritz = with_images(ritz, goal, dtype, planner.results_fit(job, method, resources))
        return ritz, solver, dtype
    found.covariance.require_passes(2, error)
    prepared = replace(prepared, method=gram, survey=replace(found, start=None))
    prepared.make_room(gram.block)
    return _find(prepared, goal)


def _sparing_threads(prepared: Prepared) -> AbstractContextManager:
    """BLAS's idle threads would spin after the client's algebra, and slow the next pass.

    The limit is the whole process's, so it is set only where tasks have one thread each anyway.
    """
    resources, method, covariance = prepared.resources, prepared.method, prepared.covariance
    lanes = busy_lanes(prepared.job, method, covariance.passes.tiling)
    is_busy = lanes >= resources.workers * resources.threads
    return blas_threads(1) if is_busy and covariance.size * method.block in THIN_CELLS else nullcontext()


def _unpack(ritz: Ritz, prepared: Prepared) -> tuple[np.ndarray, Any, dict[str, Any]]:
    """The eigenvalues, the scores and the columns' arrays."""
    found = prepared.survey
    basis, fit, count = ritz.basis, found.covariance.fit, len(ritz.errors)
    values, rotation = ritz.values[:count], ritz.rotation[:, :count]
    singular, root = np.sqrt(values), np.sqrt(found.divisor)
    vectors = basis.combined("vectors", rotation)
    if fit is not None:
        scores = basis.combined("images", rotation)
        regression = basis.combined("products", rotation / singular / root).conj()
        patterns = {"components": vectors.conj(), "regression": regression}
        columns = {
            name: prepared.over_columns(part) for name, part in patterns.items()
        } | prepared.row_facts()
    else:
        # With its residual, each vector is exactly the data times its component, as `transform` would give.
        scores = (vectors * singular + ritz.residuals[:, :count] / singular).conj()
        if found.covariance.roots is not None:  # the products lack the weights, which may be 0
            scores = basis.combined("products", rotation / singular).conj()
        values = values + np.linalg.norm(ritz.residuals[:, :count] / singular, axis=0) ** 2
        regression = basis.combined("images", rotation / root)
        columns = {name: basis.blocks[-1].facts[name] for name in ("coefficients", "scale", "squares")}
        components = regression * columns["scale"][:, None] * (root / singular)
        columns |= {"components": components.astype(regression.dtype), "regression": regression}
    if found.n_samples < len(found.counts):
        scores = np.where(found.counts[:, None] > 0, scores, np.nan)
    if found.mass != found.n_samples:
        columns["squares"] = columns["squares"] * (found.n_samples / found.mass)
    return values / found.divisor, scores, columns
