"""Products of prepared strips.

M is the matrix with its long side first: the prepared matrix for strips of rows, its transpose for strips
of columns. A strip is prepared a slab of M's rows at a time, multiplied in the working precision, and
summed across slabs in the `Workspace`. The samples' weights go on here where they run along M's rows, and are
otherwise left to the caller.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from dpca.kernels.fit import Fit
from dpca.kernels.levels import near_step
from dpca.kernels.patches import each_row, even_slices, order_of, patches, runs, unbuffered, view
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

SLAB_CELLS = 1 << 20
SLAB_ROWS = 128  # with fewer, adding up a product costs as much as making it
SLAB_COLUMNS = 512  # a strip's columns are gathered from its rows, and shorter runs are slow to fetch


def slab_height(width: int, square: bool, by_rows: bool = True) -> int:
    """The rows of M to multiply at once, when the result is a block or a `square` of the width."""
    fitting = SLAB_CELLS // max(1, width)
    return max(SLAB_ROWS, fitting, 2 * width * square, 0 if by_rows else min(SLAB_COLUMNS, 4 * fitting))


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
    is_near = near_step(work, strip, fit) is not None
    if is_near and len(fit.coefficients) == 1 and fit.offset is None:
        shift, coefficients = strip.about_level(fit.shift) + fit.coefficients[0], fit.coefficients[:0]
    else:
        shift, coefficients = strip.about_level(fit.shift), work.coefficients(fit)
    vectors = [_cast(vector, work.dtype) for vector in (shift, coefficients, fit.offset, scale)]
    changes = len(coefficients) or shift.any() or fit.offset is not None or scale is not None
    for part in even_slices(length, slab_height(width, square, work.by_rows)):
        rows, columns = (part, slice(None)) if work.by_rows else (slice(None), part)
        slab = strip.values[rows, columns]
        if changes or not (is_near and read_only):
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
