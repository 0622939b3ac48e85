"""Sums over each column's values, from which its mean, seasonal cycle, trend and variance follow."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.patches import PATCH_CELLS, each_row, order_of, patches, runs, spread, unbuffered, view
from dpca.kernels.strip import BadCell, Strip


@dataclass(frozen=True)
class Moments:
    """Float64 sums of x − `shift`, which is one of the column's own values: a constant sums to exactly 0.

    With H the design, `sums[period]` is Hᵀ(x − shift), and `normal[period, k]` is the column of HᵀH for
    the k-th dense regressor. Period 0 is the whole record and period 1 any base period. Only rows with a
    value count, so `normal` has a last axis over the columns if there are gaps, and of length 1 otherwise.
    Every sum takes the samples' weights, if they have any. `tally` then has the plain number of values.
    """

    columns: np.ndarray
    shift: np.ndarray
    squares: np.ndarray
    sums: np.ndarray
    normal: np.ndarray
    tally: np.ndarray | None = None

    @property
    def constant(self) -> int:
        """The place of the regressor 1."""
        return self.normal.shape[2] - self.normal.shape[1]

    @property
    def mass(self) -> np.ndarray:
        """The total weight of each column's values."""
        return np.broadcast_to(self.normal[0, 0, self.constant], self.columns.shape)

    @property
    def counts(self) -> np.ndarray:
        return self.mass if self.tally is None else self.tally

    def __add__(self, other: Self) -> "Moments":
        if not len(self.columns) or not len(other.columns):
            return self if len(self.columns) else other
        if not np.array_equal(self.columns, other.columns):
            columns = np.union1d(self.columns, other.columns)
            return self._widened(columns) + other._widened(columns)
        shift = np.where(self.mass > 0, self.shift, other.shift)
        squares, sums = other.squares, other.sums
        if (step := other.shift - shift).any():
            squares = squares + (step.conj() * (2 * sums[0, self.constant] + other.mass * step)).real
            sums = sums + other.normal[:, 0] * step
        tally = None if self.tally is None else self.tally + other.counts
        return Moments(
            self.columns, shift, self.squares + squares, self.sums + sums, self.normal + other.normal, tally
        )

    def _widened(self, columns: np.ndarray) -> "Moments":
        places = np.searchsorted(columns, self.columns)
        parts = (self.shift, self.squares, self.sums, self.normal, self.tally)
        return Moments(
            columns, *(spread(part, places, len(columns), 0) for part in parts if part is not None)
        )


@unbuffered()
@np.errstate(invalid="ignore")  # inf is refused at the end
def measure(strip: Strip, shift: np.ndarray | None = None, onto: Moments | None = None) -> Moments:
    """The moments of a strip's columns, about `shift` or else about their first values.

    They are added to `onto`, which has the same columns and is used up.
    """
    values, design = strip.values, strip.design
    width = values.shape[1]
    shift = shift if onto is None else onto.shift
    shift = _first_values(strip) if shift is None else shift
    step = strip.about_level(shift)
    is_shifted = not step.any()
    present = strip.counts > 0
    gaps = bool((strip.counts[present] < width).any())
    periods = [present] if design.base is None else [present, present & design.base]

    squares = np.zeros(width)
    sums = np.zeros((len(periods), design.size, width), shift.dtype) if onto is None else onto.sums
    normal = np.zeros((len(periods), design.dense.shape[1], design.size, width if gaps else 1))
    roots = None if design.weights is None else np.sqrt(design.weights)
    tally = None if roots is None else np.full(width, np.count_nonzero(present))
    buffer, order = np.empty(min(values.size, PATCH_CELLS), shift.dtype), order_of(values)
    buffers: Buffers = {}
    is_uniform = design.size == len(periods) == 1 and roots is None and present.all()
    height = 0
    for rows, across in patches(values.shape, design.patch_order(order)):
        if not is_uniform or height != rows.stop - rows.start:
            height, (touched, regressors) = rows.stop - rows.start, design[rows].compact()
            touched_runs = runs(touched) if design.n_groups else [(slice(None), slice(None))]
            fitted = np.stack([regressors.T * period[rows] for period in periods])
            pairs = fitted[:, None] * design.dense[rows].T[:, None]
            if roots is not None:
                fitted, pairs = fitted * roots[rows], pairs * roots[rows] ** 2
            whole = pairs.sum(axis=-1, keepdims=True)
        holes = (strip.counts[rows] < width).any()
        if not (gaps and holes):
            normal[:, :, touched] += whole
        for columns in across:
            patch = view(buffer, values[rows, columns].shape, order)
            source = values[rows, columns]
            if is_shifted or source.dtype != patch.dtype:  # a cast inside the subtraction is slower
                patch[...] = source
                source = patch
            if not is_shifted:
                each_row(np.subtract, source, step[columns], patch)
            if holes:
                missing = np.isnan(values[rows, columns])
                np.copyto(patch, 0, where=missing)
                if gaps:
                    normal[:, :, touched, columns] += (
                        pairs @ (~missing).astype(float) if missing.any() else whole
                    )
                if gaps and tally is not None:
                    tally[columns] -= np.count_nonzero(missing[present[rows]], axis=0)
            if roots is not None:
                patch *= roots[rows, None]
            squares[columns] += np.einsum("ij,ij->j", patch.conj(), patch).real
            terms = reuse(buffers, "terms", (*fitted.shape[:2], patch.shape[1]), shift.dtype)
            np.matmul(fitted, patch, out=terms)
            for run, place in touched_runs:
                sums[:, run, columns] += terms[:, place]
    if not np.isfinite(squares).all():
        column = int(np.argmin(np.isfinite(squares)))
        row = int(np.nanargmax(abs(values[:, column])))
        kind = "inf" if np.isinf(values[row, column]) else "huge"
        raise BadCell(kind, strip.rows.start + row, int(strip.columns[column]))
    if onto is not None:
        squares, normal = squares + onto.squares, normal + onto.normal
        tally = None if tally is None else tally + onto.counts
    return Moments(strip.columns, shift, squares, sums, normal, tally)


def _first_values(strip: Strip) -> np.ndarray:
    """The heaviest rows come first: one that hardly counts may lie far from the rest."""
    values, weights = strip.values, strip.design.weights
    order = range(len(values)) if weights is None else np.argsort(-weights, kind="stable")
    first = values[order[0]].astype(np.promote_types(values.dtype, float))
    for row in order[1:]:
        if not (missing := np.isnan(first)).any():
            break
        first[missing] = values[row, missing]
    return first if strip.level is None else first + strip.level
