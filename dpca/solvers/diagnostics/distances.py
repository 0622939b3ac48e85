"""One pass that gives each sample's scores, its squared length, and its squared distance from the modes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dpca.blocked.matrix import Matrix
from dpca.kernels.fit import Fit
from dpca.kernels.products import slabs
from dpca.kernels.sides import Sides
from dpca.kernels.strip import BadCell, Strip
from dpca.kernels.workspace import Workspace, double
from dpca.options import Options
from dpca.solvers.new_data import one_pass, require_complete


class Distances(NamedTuple):
    """Over the matrix's rows, in float64. Rows with no value are NaN."""

    scores: np.ndarray
    squares: np.ndarray  # of the prepared row
    residuals: np.ndarray  # the part of that outside the vectors' span


def distances(matrix: Matrix, fit: Fit, vectors: np.ndarray, options: Options) -> Distances:
    """The rows as `fit` prepares them, against `vectors`, which run over the fit's columns.

    A residual is a difference of squares, so that strips of columns give it in one pass too. Hence float64.
    """
    vectors = vectors.astype(np.result_type(vectors, double(matrix.dtype)))
    step = partial(_measure, fit=fit, vectors=vectors)
    found = one_pass("distances", matrix, step, fit.columns, 2 * vectors.shape[1] + 4, options)
    counts, scores, squares = found["counts"], found["scores"], found["squares"]
    if options.missing != "mean":
        require_complete(counts.astype(int), fit.columns)
    if not np.isfinite(squares).all():
        raise BadCell("inf", int(np.argmin(np.isfinite(squares))), None, 1, fit.columns)
    scores[counts == 0] = squares[counts == 0] = np.nan
    # Vectors that were kept in float32 are not orthonormal enough to take their scores' squares as they are.
    orthonormal = scores @ np.linalg.inv(np.linalg.cholesky(vectors.conj().T @ vectors)).conj().T
    return Distances(scores, squares, np.maximum(squares - _row_squares(orthonormal), 0))


def _measure(strip: Strip, part: slice, fit: Fit, vectors: np.ndarray) -> Sides:
    (height, width), local = strip.values.shape, fit.within(strip.span)
    work = Workspace(height >= width, vectors.dtype)  # cut the long side, so that a slab stays small
    scores, squares = np.zeros((height, vectors.shape[1]), vectors.dtype), np.zeros(height)
    with np.errstate(invalid="ignore", over="ignore"):  # the caller finds inf in the result
        for cut, slab in slabs(work, strip.among(True), local, local.scale):
            rows, columns, slab = (cut, slice(None), slab) if work.by_rows else (slice(None), cut, slab.T)
            scores[rows] += slab @ vectors[part][columns]
            squares[rows] += _row_squares(slab)
    return Sides({"scores": scores, "squares": squares, "counts": strip.counts}, {}, {})


def _row_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", values.conj(), values).real
