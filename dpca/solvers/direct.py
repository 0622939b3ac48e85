"""Gram and TSQR: one pass factors the short side, and one more checks the modes and gives the long side."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import scipy.linalg

from dpca.blocked.blas import blas_threads
from dpca.errors import ConvergenceError
from dpca.kernels.workspace import double
from dpca.solvers.costs import Method
from dpca.solvers.iteration import orthonormal
from dpca.solvers.planner import checked_block
from dpca.solvers.ritz import Basis, Goal, Ritz, adjoint, rayleigh_ritz
from dpca.solvers.survey import Survey

ONE_THREAD_SIZES = range(64, 1200)
SINGLE_SIZE = 600  # from which float32 saves an eigensolver time worth having
FIRST_GUESS = 100  # of the modes in a fraction, since a few eigenvectors cost far less than all


def factor_and_check(
    found: Survey, method: Method, goal: Goal, gather: bool, make_room: Callable[[int], int]
) -> tuple[Ritz, str, np.dtype]:
    """The modes, with the solver and precision that gave them: each attempt is more exact than the last."""
    covariance, planned = found.covariance, np.dtype(method.dtype)
    attempts = [(method.solver, planned, found.start)]
    if method.solver == "gram":
        if planned != double(planned):
            attempts.append(("gram", double(planned), None))
        attempts.append(("tsqr", double(planned), None))

    is_recorded = covariance.passes.checkpoint is not None  # another machine must then find the same vectors
    error = np.inf
    for solver, dtype, factor in attempts:
        if factor is None:
            covariance.require_passes(2, error)
            total = (covariance.gram(dtype) if solver == "gram" else covariance.triangle(dtype)).total
            factor = total["product"] if solver == "gram" else total["product"].factor
        # SciPy's BLAS threads would compete with NumPy's, which spin for a while after their last work.
        with blas_threads(1) if len(factor) in ONE_THREAD_SIZES else nullcontext():
            values, vectors = _eigenpairs(factor, solver, goal, double(dtype) if is_recorded else dtype)
        wanted = min(goal.wanted(values), len(values))
        # A Gram matrix blurs what lies below its own rounding, which matters unless that is all noise.
        blur = 10 * np.finfo(dtype).eps * values[0]
        if solver == "gram" and max(values[wanted - 1], goal.floor(values)) < blur:
            continue
        dtype = dtype if goal.within_reach(values[:wanted], dtype) else double(dtype)
        covariance.require_passes(1, error)
        make_room(min(checked_block(wanted), len(values)))
        block = covariance.multiply(vectors[:, : checked_block(wanted)], dtype, gather=gather)
        ritz = rayleigh_ritz(Basis(covariance).extended(block), goal, block.vectors.shape[1], dtype)
        if ritz.converged:
            return ritz, solver, dtype
        error = ritz.error
    raise ConvergenceError(
        f"Float64 reaches an estimated error of only {error:.1e} here. Ask for a larger tol."
    )


def _eigenpairs(
    factor: np.ndarray, solver: str, goal: Goal, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Of MᴴM, largest first, from that matrix or its triangular factor."""
    if solver == "tsqr":
        _, singular, rows = scipy.linalg.svd(factor, full_matrices=False, check_finite=False)
        return singular**2, adjoint(rows)
    size = len(factor)
    count = checked_block(goal.count or FIRST_GUESS)
    if count < size:
        # The products were no more exact than `dtype`, and the check refines what is found here.
        is_single = size >= SINGLE_SIZE and dtype != double(dtype) and goal.count is not None
        unit = abs(factor.diagonal()).max() if is_single else 1
        matrix = np.divide(factor, unit, out=np.empty_like(factor, dtype)) if is_single else factor
        values, vectors = scipy.linalg.eigh(
            matrix, subset_by_index=(size - count, size - 1), check_finite=False
        )
        if is_single:
            values = values * np.float64(unit)
            vectors = orthonormal(vectors.astype(factor.dtype), (), count, np.random.default_rng(0))
    if count >= size or checked_block(goal.wanted(values[::-1])) > count:
        values, vectors = np.linalg.eigh(factor)
    return values[::-1], vectors[:, ::-1]
