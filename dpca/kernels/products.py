"""Products of prepared strips.

M is the matrix with its long side first: the prepared matrix for strips of rows, its transpose for strips
of columns. A strip is prepared a slab of M's rows at a time, multiplied in the working precision, and
summed across slabs in float64. The samples' weights go on here where they run along M's rows, and are
otherwise left to the caller.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import is_not
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from dpca.kernels import levels
from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.fit import Fit
from dpca.kernels.patches import each_row, even_slices, order_of, patches, runs, unbuffered, view
from dpca.kernels.strip import Strip

SLAB_CELLS = 1 << 20
SLAB_ROWS = 128  # with fewer, adding up a product costs as much as making it
SLAB_COLUMNS = 512  # a strip's columns are gathered from its rows, and shorter runs are slow to fetch
UNSETTLED_TERMS = 16
# How far the fit may exceed the anomalies and be near: over a strip's weighted columns, and in any one.
EXCESS, COLUMN_EXCESS = 16, 1024


def slab_height(width: int, square: bool, by_rows: bool = True) -> int:
    """The rows of M to multiply at once, when the result is a block or a `square` of the width."""
    fitting = SLAB_CELLS // max(1, width)
    return max(SLAB_ROWS, fitting, 2 * width * square, 0 if by_rows else min(SLAB_COLUMNS, 4 * fitting))


def double(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, float)


@dataclass
class Workspace:
    """The buffers of one task, and the sum that it builds."""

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

    def step(self, strip: Strip, fit: Fit) -> np.ndarray | None:
        """What the strip's values hold besides anomalies and regressors, if they are near the anomalies."""
        return self.once("step", _near_step, fit, strip.level, self.dtype)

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


def _near_step(fit: Fit, level: np.ndarray | None, dtype: np.dtype) -> np.ndarray | None:
    if fit.deviation is None:
        return None
    step = fit.shift - (0 if level is None else level) - (0 if fit.offset is None else fit.offset)
    size = abs(step) + np.maximum(fit.coefficients.max(0, initial=0), -fit.coefficients.min(0, initial=0))
    is_near = np.linalg.norm(size * fit.scale) <= EXCESS * np.linalg.norm(fit.deviation * fit.scale)
    return step.astype(dtype) if is_near and (size <= COLUMN_EXCESS * fit.deviation).all() else None


def slabs(
    work: Workspace,
    strip: Strip,
    fit: Fit,
    scale: np.ndarray | None = None,
    square: bool = False,
    read_only: bool = False,
) -> Iterator[tuple[slice, np.ndarray]]:
    """The strip's anomalies as rows of M, times `scale` if given. Each slab overwrites the last."""
    strip = strip.with_columns(fit.columns)
    length, width = strip.values.shape if work.by_rows else strip.values.shape[::-1]
    scale = None if scale is None or (scale == 1).all() else scale
    is_large = strip.values.size >= levels.LEAST_CELLS and strip.values.dtype == work.dtype
    if is_large and len(fit.coefficients) == 1 and fit.offset is None and work.step(strip, fit) is not None:
        shift, coefficients = strip.about_level(fit.shift) + fit.coefficients[0], fit.coefficients[:0]
    else:
        shift, coefficients = strip.about_level(fit.shift), work.coefficients(fit)
    vectors = [_cast(vector, work.dtype) for vector in (shift, coefficients, fit.offset, scale)]
    changes = len(coefficients) or shift.any() or fit.offset is not None or scale is not None
    is_ready = is_large and not (changes or (strip.counts < len(strip.columns)).any())
    for part in even_slices(length, slab_height(width, square, work.by_rows)):
        rows, columns = (part, slice(None)) if work.by_rows else (slice(None), part)
        slab = strip.values[rows, columns]
        if not (is_ready and read_only):
            slab = view(work.array("slab", slab.shape), slab.shape, order_of(strip.values))
            _prepare(
                work, slab, strip, rows, columns, *(v if v is None else v[..., columns] for v in vectors)
            )
        yield part, slab if work.by_rows else slab.T


@unbuffered()
def _prepare(
    work: Workspace, slab: np.ndarray, strip: Strip, rows: slice, columns: slice, *vectors: Any
) -> None:
    shift, coefficients, offset, scale = vectors
    values, design, counts = strip.values[rows, columns], strip.design[rows], strip.counts[rows]
    order = order_of(values)
    is_seasonal = design.size > 1 and len(coefficients)
    for down, across in patches(values.shape, design.patch_order(order)):
        if is_seasonal:
            touched, regressors = design[down].compact()
            regressors, touched_runs = regressors.astype(work.dtype), runs(touched)
        holes = (counts[down] < len(strip.columns)).any()
        for right in across:
            # The mean does not fit in float32, but one of the column's own values does: that goes first.
            patch = each_row(np.subtract, values[down, right], shift[right], slab[down, right])
            if is_seasonal:
                fitted = view(work.array("fit", patch.shape), patch.shape, order)
                met = work.array("coefficients", (len(touched), patch.shape[1]))
                np.concatenate([coefficients[run, right] for run, _ in touched_runs], out=met)
                patch -= np.matmul(regressors, met, out=fitted)
            elif len(coefficients):
                each_row(np.subtract, patch, coefficients[0, right], patch)
            if holes:
                np.copyto(patch, 0, where=np.isnan(patch))
            if offset is not None:
                np.add(patch, offset[right], out=patch, where=counts[down, None] > 0)
            if scale is not None:
                each_row(np.multiply, patch, scale[right], patch)


def _cast(values: np.ndarray | None, dtype: np.dtype) -> np.ndarray | None:
    return None if values is None else values.astype(dtype, copy=False)


def _weighted_slabs(work: Workspace, strip: Strip, fit: Fit, scale: np.ndarray) -> Iterator[np.ndarray]:
    weights = strip.design.weights if work.by_rows else None
    for rows, slab in slabs(work, strip, fit, scale, square=True, read_only=weights is None):
        if weights is not None:
            slab *= np.sqrt(weights[rows, None]).astype(work.dtype)
        yield slab


def add_gram(work: Workspace, strip: Strip, fit: Fit) -> None:
    """Add the strip's part of MᴴM."""
    unit = fit.unit
    for slab in _weighted_slabs(work, strip, fit, fit.scale * unit):
        product = work.array("product", (slab.shape[1], slab.shape[1]))
        work.accumulate(np.matmul(slab.conj().T, slab, out=product), unit)


def add_triangle(work: Workspace, strip: Strip, fit: Fit) -> None:
    """Fold the strip into R, the triangular factor of M. This wants float64."""
    for slab in _weighted_slabs(work, strip, fit, fit.scale):
        work.total = triangle(slab) if work.total is None else triangle(work.total, slab)


def triangle(*parts: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of the parts, one on top of the other."""
    stack = np.empty((sum(map(len, parts)), parts[0].shape[1]), parts[0].dtype, order="F")
    np.concatenate(parts, out=stack)
    if not stack.size:
        return stack
    # geqrt's recursive panels are several times faster on tall blocks than the geqrf behind numpy's qr.
    (geqrt,) = get_lapack_funcs(["geqrt"], [stack])
    factors = geqrt(min(32, *stack.shape), stack, overwrite_a=True)[0]
    return np.triu(factors[: stack.shape[1]])


def principal_directions(vectors: np.ndarray) -> np.ndarray:
    """The vectors' span, largest singular value first, so that small modes do not hide in large sums."""
    vectors = vectors / (abs(vectors).max(initial=0) or 1)
    return vectors @ np.linalg.eigh(vectors.conj().T @ vectors)[1][:, ::-1]
