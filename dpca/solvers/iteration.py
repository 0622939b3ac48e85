"""Lanczos, LOBPCG and power iteration: one loop that keeps all, three or one of its blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dpca.errors import ConvergenceError
from dpca.kernels.products import principal_directions
from dpca.kernels.workspace import double
from dpca.solvers.costs import Method
from dpca.solvers.covariance import Block, Operator
from dpca.solvers.ritz import Basis, Goal, Ritz, adjoint, deflate, rayleigh_ritz

PATIENCE = 100  # passes without a smaller error
OPTIMISM = 2  # of early estimates, since the last value in a young block is too small
LAST_PASS = 0.75  # with less than this expected, one narrow pass is all but sure to do
SIMD_WIDTH = 16
LOST = 1e-13  # of a direction's squared length, below which only rounding is left


class TooSlow(Exception):
    """An iteration has made, or still expects to make, more passes than it is worth."""


def iterate(
    covariance: Operator,
    start: np.ndarray | None,
    method: Method,
    goal: Goal,
    gather: bool,
    seed: int,
    make_room: Callable[[int], int],
    worth: float = np.inf,
) -> tuple[Ritz, str, np.dtype]:
    """The modes, with the solver and precision. `make_room` gives the blocks of a width that fit."""
    dtype = np.dtype(method.dtype)
    random = np.random.default_rng(seed)
    width = min(method.block, covariance.size)
    basis, errors = Basis(covariance), [np.inf]
    start = np.empty((covariance.size, 0)) if start is None else start
    vectors = orthonormal(principal_directions(start), (), width, random)

    while len(errors) - np.argmin(errors) < PATIENCE:
        covariance.require_passes(1 if gather else 2, errors[-1])
        basis = basis.extended(covariance.multiply(vectors, dtype, emit=gather))
        ritz = rayleigh_ritz(basis, goal, width, dtype)
        if ritz.converged:
            return ritz, method.solver, dtype
        errors.append(ritz.error or np.inf)
        to_go = _passes_to_go(ritz, goal, width)
        if to_go > 1 and max(OPTIMISM * to_go, len(errors) - 1) > worth:
            raise TooSlow(errors[-1])

        previous = width
        if goal.fraction and ritz.wanted > 0.8 * width:
            width = min(covariance.size, 2 * width)
        most = (make_room(width) - 1) * width
        leading = ritz.rotation[:, :previous]
        if not ritz.precise or method.solver == "power":
            if not ritz.precise and dtype != double(dtype):
                # A spectrum this steep needs few spare vectors, and half as many take the same memory.
                dtype, width = double(dtype), min(width, max(width // 2, ritz.wanted + 4))
            stepped = basis.combined("vectors", leading) * ritz.values[: leading.shape[1]]
            vectors = orthonormal(stepped + ritz.residuals[:, : leading.shape[1]], (), width, random)
            basis = Basis(covariance)
            continue
        room = min(width, covariance.size - basis.size)
        if method.solver == "lanczos" and to_go < LAST_PASS:
            room = min(room, -(-ritz.wanted // SIMD_WIDTH) * SIMD_WIDTH)  # spare vectors only pay off later
        vectors = orthonormal(ritz.residuals, basis.blocks, room, random)
        if method.solver == "lobpcg" and basis.size > previous:
            # The new vectors and the last ones, which lead the basis, span the search direction.
            basis = basis.rotated(np.linalg.qr(np.hstack([leading, np.eye(basis.size, previous)]))[0])
        elif basis.size > most:
            basis = basis.rotated(ritz.rotation[:, : max(width, most // 2)])
    raise ConvergenceError(
        f"The iteration stalled at an estimated error of {min(errors):.1e}. "
        "Ask for a larger tol, or solver='auto'."
    )


def _passes_to_go(ritz: Ritz, goal: Goal, width: int) -> float:
    """By Chebyshev's rate for the gap between the last mode wanted and the last in the block."""
    last, below = (ritz.values[min(count, len(ritz.values)) - 1] for count in (ritz.wanted, width))
    if not (ritz.precise and ritz.error > goal.tol and last > below > 0):
        return 1
    return float(np.log(ritz.error / goal.tol) / (2 * np.arccosh(2 * last / below - 1)))


def with_images(ritz: Ritz, goal: Goal, dtype: np.dtype, gather: bool) -> Ritz:
    """One more pass, over the converged vectors alone, for an iteration that kept no images."""
    covariance = ritz.basis.covariance
    vectors = ritz.basis.combined("vectors", ritz.rotation[:, : ritz.wanted])
    basis = Basis(covariance).extended(covariance.multiply(vectors, dtype, gather=gather))
    return replace(rayleigh_ritz(basis, goal, ritz.wanted, dtype), errors=ritz.errors, angles=ritz.angles)


def orthonormal(
    vectors: np.ndarray, against: Sequence[Block], width: int, random: np.random.Generator
) -> np.ndarray:
    """`width` orthonormal vectors outside the blocks: from the given ones, in order, and then random ones."""
    norms = np.linalg.norm(vectors, axis=0)
    vectors = (vectors / np.where(norms > 0, norms, 1))[:, :width]
    while True:
        if missing := width - vectors.shape[1]:
            vectors = np.hstack(
                [vectors, random.standard_normal((len(vectors), missing)) / len(vectors) ** 0.5]
            )
        vectors = deflate(vectors, against)
        gram = adjoint(vectors) @ vectors
        values, rotation = np.linalg.eigh(gram)
        whitening = rotation[:, values > LOST] / np.sqrt(values[values > LOST])
        # Turned back to triangular form, the basis keeps the order of the vectors, as Gram–Schmidt would.
        vectors = vectors @ (whitening @ np.linalg.qr(adjoint(whitening) @ gram)[0])
        # Whitening magnifies rounding, so it is repeated until it has little to do.
        if values.min(initial=1) > 0.1:
            return vectors
