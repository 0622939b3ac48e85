"""What one task keeps from strip to strip: its buffers, what it has worked out, and its sum."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import is_not
from typing import Any

import numpy as np

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.fit import Fit
from dpca.kernels.patches import order_of, view

UNSETTLED_TERMS = 16


def double(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, float)


@dataclass
class Workspace:
    by_rows: bool
    dtype: np.dtype
    total: Any = None
    buffers: Buffers = field(default_factory=dict)
    known: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    n_unsettled: int = 0
    unsettled: Any = None
    owed: dict[int, list[np.ndarray]] = field(default_factory=dict)

    def once(self, name: str, make: Callable, *sources: Any) -> Any:
        """`make(*sources)`, kept for as long as they are the same objects."""
        if name not in self.known or any(map(is_not, self.known[name][0], sources)):
            self.known[name] = sources, make(*sources)
        return self.known[name][1]

    def coefficients(self, fit: Fit) -> np.ndarray:
        return self.once("coefficients", np.ndarray.astype, fit.coefficients, self.dtype)

    def array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        return reuse(self.buffers, name, shape, self.dtype)

    def like(self, name: str, values: np.ndarray) -> np.ndarray:
        """The values in the working precision, on a buffer."""
        copy = self.array(name, values.shape)
        copy[...] = values
        return copy

    def accumulate(self, term: np.ndarray, unit: float = 1) -> None:
        """Add a product of two factors that were each multiplied by `unit`."""
        if unit != 1:
            term = term.astype(double(self.dtype)) / unit / unit
        if self.total is None:
            self.total = term.astype(double(self.dtype))
        else:
            self.total += term

    def add_soon(self, term: np.ndarray, unit: float = 1) -> None:
        """`accumulate`, by way of a short sum in the working precision. `settle` must follow the last."""
        if unit != 1:
            self.accumulate(term, unit)
            return
        if self.n_unsettled:
            self.unsettled += term
        else:
            self.unsettled = view(self.array("unsettled", term.shape), term.shape, order_of(term))
            self.unsettled[...] = term
        self.n_unsettled += 1
        if self.n_unsettled == UNSETTLED_TERMS:
            self.settle()

    def owe(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Take rowsᵀ·weights off the short sum when it is settled, for all of its terms in one product."""
        self.owed.setdefault(id(rows), [rows, 0 * weights])[1] += weights

    def settle(self) -> Any:
        """The sum so far."""
        if self.owed:
            rows, weights = (
                np.vstack(side, dtype=self.dtype) for side in zip(*self.owed.values(), strict=True)
            )
            self.unsettled -= np.matmul(weights.T, rows, out=self.array("product", self.unsettled.T.shape)).T
        if self.n_unsettled:
            self.accumulate(self.unsettled)
        self.n_unsettled, self.unsettled, self.owed = 0, None, {}
        return self.total
