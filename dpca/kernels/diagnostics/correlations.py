"""Each column's products with given series, and with its own value one step earlier."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.products import slabs
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace


@dataclass(frozen=True)
class Correlations:
    """Sums over some rows of columns that have unit length. The last of `sums` is the lagged product.

    A pair of rows that is split between strips waits, under its later row's number, for the other half.
    """

    sums: np.ndarray
    halves: dict[int, np.ndarray]

    def __add__(self, other: Self) -> "Correlations":
        sums, halves = self.sums + other.sums, self.halves | other.halves
        for pair in sorted(self.halves.keys() & other.halves.keys()):
            sums[:, -1] += self.halves[pair] * halves.pop(pair)
        return Correlations(sums, halves)


def correlate(
    work: Workspace, strip: Strip, fit: Fit, series: np.ndarray, previous: np.ndarray, following: np.ndarray
) -> np.ndarray:
    """Add up a strip of rows, or return the sums of a strip of columns. A row with no neighbour has −1."""
    scale = np.divide(1, np.sqrt(fit.squares), out=np.zeros_like(fit.squares), where=fit.scale > 0)
    parts = []
    for part, slab in slabs(work, strip, fit, scale):
        if work.by_rows:
            found = _of_rows(slab, strip.rows.start + part.start, series, previous, following)
            work.total = found if work.total is None else work.total + found
        else:
            parts.append(_of_rows(slab.T, 0, series, previous, following).sums)
    return np.concatenate(parts) if parts else np.empty((0, series.shape[1] + 1))


def _of_rows(
    values: np.ndarray, first: int, series: np.ndarray, previous: np.ndarray, following: np.ndarray
) -> Correlations:
    end = first + len(values)
    before, after = previous[first:end], following[first:end]
    lagged = np.zeros(values.shape[1])
    later = np.flatnonzero(before >= first)
    gaps = later + first - before[later]
    # Rows that are equally far from their predecessors are multiplied as two slices, without a copy.
    for run in np.split(later, 1 + np.flatnonzero((np.diff(later) != 1) | (np.diff(gaps) != 0))):
        if len(run):
            earlier = before[run[0]] - first
            lagged += np.einsum(
                "ij,ij->j", values[run[0] : run[-1] + 1], values[earlier : earlier + len(run)]
            )
    halves = {
        first + int(row): values[row].copy() for row in np.flatnonzero((before >= 0) & (before < first))
    }
    halves |= {int(after[row]): values[row].copy() for row in np.flatnonzero(after >= end)}
    products = values.T @ series[first:end].astype(values.dtype)
    return Correlations(np.column_stack([products, lagged]), halves)
