"""The best modes within a basis (Rayleigh–Ritz), and how far each can be from the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpca.kernels.images import stored_rounding
from dpca.options import DEFAULT_MODES, Options
from dpca.solvers.covariance import Block, Operator
from dpca.solvers.survey import Survey

EPS = np.finfo(float).eps


def adjoint(matrix: np.ndarray) -> np.ndarray:
    return matrix.conj().T


def combine(blocks: Sequence[Any], coefficients: np.ndarray) -> Any:
    """The blocks, as if set side by side, times `coefficients`."""
    parts = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks])[:-1])
    total = blocks[0] @ parts[0].astype(blocks[0].dtype, copy=False)
    for block, part in zip(blocks[1:], parts[1:], strict=True):
        total += block @ part.astype(block.dtype, copy=False)
    return total


def deflate(vectors: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """What is left of the vectors outside the blocks' span."""
    for block in blocks:
        inside = block.vectors @ (adjoint(block.vectors) @ vectors)
        vectors = np.subtract(vectors, inside, out=inside)
    return vectors


@dataclass(frozen=True)
class Basis:
    """Mutually orthonormal blocks V, and `projected` = VᴴMᴴMV."""

    covariance: Operator
    blocks: tuple[Block, ...] = ()
    projected: np.ndarray | None = None

    @property
    def size(self) -> int:
        return 0 if self.projected is None else len(self.projected)

    def extended(self, block: Block) -> "Basis":
        products = self.covariance.scaled(block.products)
        corner = adjoint(block.vectors) @ products
        projected = (corner + adjoint(corner)) / 2
        if self.projected is not None:
            edge = np.vstack([adjoint(old.vectors) @ products for old in self.blocks])
            projected = np.block([[self.projected, edge], [adjoint(edge), projected]])
        return Basis(self.covariance, (*self.blocks, block), projected)

    def rotated(self, rotation: np.ndarray) -> "Basis":
        """The basis V·rotation, for orthonormal columns of `rotation`. It costs no pass."""
        assert self.projected is not None
        parts = [
            name for name in ("vectors", "products", "images") if getattr(self.blocks[0], name) is not None
        ]
        block = replace(self.blocks[-1], **{name: self.combined(name, rotation) for name in parts})
        return Basis(self.covariance, (block,), adjoint(rotation) @ self.projected @ rotation)

    def combined(self, name: str, coefficients: np.ndarray) -> Any:
        return combine([getattr(block, name) for block in self.blocks], coefficients)


@dataclass(frozen=True)
class Goal:
    """Which modes are wanted and how well. Sizes are squared singular values."""

    count: int | None
    fraction: float | None
    most: int  # the rank that the matrix can have
    tol: float
    total: float
    noise: float  # of the input's own rounding
    rank_share: float  # of the first mode, below which float64 sees nothing
    bulk: float  # of the values that a product rounds, as against any one mode

    @classmethod
    def of(cls, found: Survey, options: Options, most: int) -> "Goal":
        n, p = found.n_samples, found.n_features
        spread = (n**0.5 + p**0.5) ** 2 / (n * p)  # from a sum of squares to white noise's largest mode
        stored = found.sum("squares") / (n * p) * stored_rounding((n, p)) ** 2
        return cls(
            count=None if options.fraction else min(options.count or DEFAULT_MODES, most),
            fraction=options.fraction,
            most=most,
            tol=options.tol,
            total=found.sum("squares"),
            noise=found.sum("rounding") * spread,
            rank_share=(EPS * max(n, p, 100)) ** 2,
            bulk=found.sum("squares_about_mean") * spread + stored,
        )

    def wanted(self, values: np.ndarray) -> int:
        """How many modes to give, from the leading values. One more than those, if they fall short."""
        if self.count is not None:
            return self.count
        reach = np.searchsorted(np.cumsum(values), (self.fraction or 1) * self.total * (1 - 1e-12))
        return min(int(reach), int(np.sum(values > self.floor(values))), self.most - 1) + 1

    def floor(self, values: np.ndarray) -> float:
        return max(self.noise, self.rank_share * values[0])

    def within_reach(self, values: np.ndarray, dtype: np.dtype) -> bool:
        """Whether products in `dtype` can give these values to the tolerance."""
        eps = np.finfo(dtype).eps
        return eps == EPS or bool(values[-1] * (self.tol / 2 / eps) ** 2 >= max(values[0], self.bulk))


@dataclass(frozen=True)
class Ritz:
    """`rotation` has the basis's eigenvectors, largest first. The last three cover the real modes wanted."""

    basis: Basis
    values: np.ndarray
    rotation: np.ndarray
    residuals: np.ndarray
    wanted: int
    converged: bool
    precise: bool  # rounding leaves room to converge
    errors: np.ndarray
    angles: np.ndarray

    @property
    def error(self) -> float:
        return float(self.errors.max(initial=0))


def rayleigh_ritz(basis: Basis, goal: Goal, width: int, dtype: np.dtype) -> Ritz:
    """The Ritz pairs, with the residuals of the first `width`."""
    assert basis.projected is not None
    values, rotation = graded_eigh(basis.projected)
    wanted = goal.wanted(values)
    leading = rotation[:, : max(width, wanted)]
    residuals = deflate(basis.covariance.scaled(basis.combined("products", leading)), basis.blocks)
    norms = np.linalg.norm(residuals, axis=0)
    last = len(norms) - 1
    theta, residual = values[:wanted], norms[:wanted]

    # An eigenvalue is within ‖r‖, and within ‖r‖²/gap, where the gap is to what the basis has not caught.
    gaps = theta - values[last] - norms[last]
    truncation = np.minimum(residual, np.divide(2 * residual**2, gaps, out=residual.copy(), where=gaps > 0))
    # Residuals cannot see rounding. It grows with the first mode, and with the basis vectors that a mode is
    # summed from. Float64 on vectors of the mode's own size is the best there is, so that much is forgiven.
    eps, largest = np.finfo(dtype).eps, max(values[0], goal.bulk)
    summed = abs(basis.projected.diagonal()) @ abs(rotation[:, :wanted]) ** 2
    rounding = eps * (summed + np.sqrt(summed * largest))
    avoidable = np.maximum(rounding - 4 * EPS * np.sqrt(abs(theta) * largest), 0)

    floor = goal.floor(values)
    null = theta + residual + avoidable <= floor
    accurate = (truncation + avoidable <= goal.tol * theta) & (residual <= goal.tol**0.5 * theta)
    precise = (avoidable <= goal.tol / 2 * theta) | (theta + avoidable <= floor)
    real = theta > floor
    neighbours = abs(np.diff(values, prepend=np.inf, append=0))
    separation = np.minimum(neighbours[:-1], neighbours[1:])[: len(theta)]
    with np.errstate(divide="ignore", invalid="ignore"):
        angles = np.nan_to_num((residual + rounding) / separation, nan=1, posinf=1)
    return Ritz(
        basis=basis,
        values=values,
        rotation=rotation,
        residuals=residuals,
        wanted=wanted,
        converged=wanted <= len(values) and bool((accurate | null).all()),
        precise=bool(precise.all()),
        errors=(truncation + rounding)[real] / theta[real],
        angles=np.arcsin(np.minimum(angles[real], 1)),
    )


def graded_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenpairs, largest first. Small ones are solved again on their own, so that they keep their digits."""
    values, vectors = (part[..., ::-1].copy() for part in np.linalg.eigh(matrix))
    first = np.count_nonzero(values > 1e-4 * values[0])
    if 0 < first < len(values):
        rest = vectors[:, first:]
        values[first:], rotation = graded_eigh(adjoint(rest) @ matrix @ rest)
        vectors[:, first:] = rest @ rotation
    return values, vectors
