"""The prepared matrix as solvers see it: products with MᴴM, each one pass.

M has the side that is cut into strips first. So the vectors here run over features for strips of rows,
and over samples for strips of columns, and the other side's come back as their images under M.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dpca.blocked.passes import Passes, Result
from dpca.errors import ConvergenceError
from dpca.kernels.fit import Fit, Treatment
from dpca.kernels.images import add_product
from dpca.kernels.levels import Ground
from dpca.kernels.products import add_gram, add_triangle
from dpca.kernels.sweeps import Triangle, sweep_columns, sweep_rows
from dpca.kernels.workspace import double


@dataclass(frozen=True)
class Block:
    """Orthonormal `vectors` V with their `products` and `images`, all before the features' scale D.

    For strips of rows, `products` is D⁻¹MᴴMV and `images` is MV. For strips of columns, they are MᴴMV and
    D⁻¹MV, and `facts` has each column's fit. Sample weights are in M, but are likewise left off these.
    """

    vectors: np.ndarray
    products: np.ndarray
    images: Any
    facts: dict[str, Any]


class Operator(Protocol):
    """What an iteration needs of a Hermitian matrix with no negative eigenvalue."""

    @property
    def size(self) -> int: ...

    def scaled(self, values: np.ndarray) -> np.ndarray: ...

    def multiply(
        self, vectors: np.ndarray, dtype: np.dtype, emit: bool = ..., gather: bool = ...
    ) -> Block: ...

    def require_passes(self, count: int, error: float) -> None: ...


@dataclass(frozen=True)
class Covariance:
    passes: Passes
    treatment: Treatment
    fit: Fit | None  # for strips of rows; strips of columns fit themselves
    max_passes: int | None = None
    ground: Ground | None = None  # for strips of rows, if the fitted columns have no gap
    facts: dict[str, Any] = field(default_factory=dict, init=False)  # of strips of columns; they come once

    @property
    def size(self) -> int:
        return self.passes.tiles.matrix.shape[0] if self.fit is None else len(self.fit.columns)

    @property
    def roots(self) -> np.ndarray | None:
        """The roots of the samples' weights, if the vectors run over samples that have weights."""
        design = self.passes.tiles.matrix.design
        assert design is not None
        return None if self.fit is not None or design.weights is None else np.sqrt(design.weights)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Vectors times their own side's scale: D, or the roots of the samples' weights."""
        scale = self.roots if self.fit is None else self.fit.scale
        return values if scale is None else values * scale[:, None]

    def gram(self, dtype: np.dtype) -> Result:
        result = self.sweep("Gram matrix", lambda _: add_gram, dtype)
        if (roots := self.roots) is not None and "product" in result.total:
            result.total["product"] = result.total["product"] * roots
            result.total["product"] *= roots[:, None]
        return result

    def triangle(self, dtype: np.dtype) -> Result:
        result = self.sweep("QR factor", lambda _: add_triangle, double(dtype), wrap=Triangle)
        if (roots := self.roots) is not None and "product" in result.total:
            result.total["product"] = Triangle(result.total["product"].factor * roots)
        return result

    def multiply(self, vectors: np.ndarray, dtype: np.dtype, emit: bool = True, gather: bool = True) -> Block:
        unit = 1 if self.fit is None else self.fit.unit

        def step(operand: np.ndarray) -> Callable:
            return partial(add_product, operand=(self.scaled(operand) * unit).astype(dtype))

        result = self.sweep("product", step, dtype, vectors, emit=emit, gather=gather)
        products, images = result.total["product"], result.blocks.pop("images", None)
        if unit != 1:
            products, images = products / unit, None if images is None else images / np.float64(unit)
        return Block(result.operand, products, images, result.blocks)

    def probing(self, vectors: np.ndarray | None, dtype: np.dtype) -> Callable:
        """For strips of columns, the step whose sum, once `scaled`, is the product with these vectors."""
        return partial(add_product, operand=self.scaled(np.asarray(vectors)).astype(dtype, copy=False))

    def sweep(
        self,
        name: str,
        step: Callable[[Any], Callable | None],
        dtype: np.dtype,
        operand: np.ndarray | None = None,
        wrap: Callable = np.asarray,
        emit: bool = False,
        gather: bool = True,
        part: slice = slice(None),
    ) -> Result:
        if self.fit is None:
            kernel = partial(sweep_columns, treatment=self.treatment, with_facts=not (self.facts and gather))
        else:
            kernel = partial(sweep_rows, fit=self.fit)
        bind = partial(partial, kernel, dtype=dtype, wrap=wrap, emit=emit)
        ground = self.ground
        if ground and dtype != self.passes.tiles.matrix.dtype:
            ground = replace(ground, level=None)  # which would be rounded as the values are
        result = self.passes.run(
            f"{name}{' with images' * emit} in {dtype}",
            lambda given: bind(step=step(given)),
            operand,
            gather,
            part,
            levelled=True,
            ground=ground,
        )
        if emit and gather and self.fit is None:
            self.facts.update({name: part for name, part in result.blocks.items() if name != "images"})
            result.blocks.update(self.facts)
        return result

    def require_passes(self, count: int, error: float) -> None:
        """Raise unless so many more passes are allowed. `error` is where the solver stands."""
        if self.max_passes is not None and self.passes.count + count > self.max_passes:
            reached = (
                f"an estimated error of {error:.1e}" if np.isfinite(error) else "no estimate of the error yet"
            )
            raise ConvergenceError(
                f"Stopped after {self.passes.count} passes (max_passes={self.max_passes}) with {reached}. "
                "Allow more passes, or a larger tol."
            )

    def knowing(self, **facts: Any) -> "Covariance":
        return replace(self, treatment=replace(self.treatment, **facts))
