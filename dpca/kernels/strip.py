"""A strip: whole rows or whole columns of the matrix, as read, less the columns that hold no value."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dpca.kernels.design import Design
from dpca.kernels.patches import PATCH_CELLS, even_slices, runs, spread, view

RUN_CELLS = 1 << 12  # in a run of columns; to copy shorter ones, threads would queue for the interpreter


class BadCell(Exception):
    """A value that cannot be analysed. The layer that knows the labels turns the place into a message.

    One index may be unknown. The other's row or column then holds such a value, at one of `among`.
    """

    def __init__(
        self, kind: str, row: int | None, column: int | None, count: int = 1, among: np.ndarray | None = None
    ) -> None:
        super().__init__(kind, row, column, count, among)
        self.kind, self.row, self.column, self.count, self.among = kind, row, column, count, among


@dataclass(frozen=True)
class Strip:
    """`values[i, j]` is the entry in row `rows.start + i` and column `columns[j]`, less any level."""

    rows: slice
    span: slice  # the columns covered, empty ones included
    columns: np.ndarray
    values: np.ndarray
    counts: np.ndarray  # of each row's values that are not NaN
    design: Design
    weights: np.ndarray | None  # over the span
    level: np.ndarray | None = None  # of each column; only kernels that ask for it are given one
    memo: dict = field(default_factory=dict, init=False)  # what the task that read it found, for later passes

    def among(self, present: np.ndarray | bool) -> Self:
        """The strip, knowing which rows have a value somewhere: where it has none, that is then a gap."""
        return replace(self, counts=np.maximum(self.counts, 0.5 * present))

    def about_level(self, shift: np.ndarray) -> np.ndarray:
        """What to subtract from `values`, to subtract `shift` from the matrix's entries."""
        return shift if self.level is None else shift - self.level

    def some_rows(self, rows: slice | np.ndarray) -> Self:
        """Enough of the strip to prepare these of its rows. Its own `rows` stays as it was."""
        return replace(self, values=self.values[rows], counts=self.counts[rows], design=self.design[rows])

    def with_columns(self, columns: np.ndarray) -> Self:
        """The strip over other columns; those that it lacks are NaN."""
        if columns is self.columns or np.array_equal(columns, self.columns):
            return self
        values = np.full((len(self.values), len(columns)), np.nan, self.values.dtype)
        _, source, target = np.intersect1d(self.columns, columns, assume_unique=True, return_indices=True)
        for rows in _bands(self.values):
            values[rows, target] = self.values[rows].take(source, axis=1)
        level = None if self.level is None else spread(self.level[source], target, len(columns), 0)
        return replace(self, columns=columns, values=values, counts=scan(values)[1], level=level)


def scan(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that hold any value, and the number of values in each row."""
    empty = np.ones(values.shape[1], bool)
    counts = np.full(len(values), values.shape[1], np.int32)
    if values.size and not np.isnan(values[0].max()) and not np.isnan(values.max()):
        return np.arange(values.shape[1]), counts
    for rows in _bands(values):
        missing = np.isnan(values[rows])
        if not (n_missing := np.count_nonzero(missing)):
            empty[:] = False
            continue
        empty_here = missing.all(axis=0)
        empty &= empty_here
        n_empty = np.count_nonzero(empty_here)
        only_masked = n_missing == n_empty * len(missing)
        counts[rows] -= n_empty if only_masked else np.count_nonzero(missing, axis=1)
    return np.flatnonzero(~empty), counts


def compact(values: np.ndarray, keep: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The columns `keep`, moved to `kept`, which may start where `values` does."""
    is_apart = not np.may_share_memory(values, kept)
    if is_apart and np.count_nonzero(np.diff(keep) > 1) * RUN_CELLS < kept.size:
        return np.concatenate([values[:, run] for run, _ in runs(keep)], axis=1, out=kept)
    keep = np.require(keep, requirements=["ALIGNED", "WRITEABLE"])  # or else `take` copies it each time
    bands = _bands(values)
    scratch = np.empty((bands[-1].stop - bands[-1].start) * len(keep), values.dtype)
    for rows in bands:
        out = kept[rows] if is_apart else view(scratch, kept[rows].shape)
        kept[rows] = values[rows].take(keep, axis=1, out=out, mode="clip")
    return kept


def _bands(values: np.ndarray) -> list[slice]:
    return even_slices(len(values), max(1, PATCH_CELLS // max(1, values.shape[1])))
