"""A strip's samples as tensors, multiplied by one factor along each dimension."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.forms.samples import row_slabs
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

BOX_CELLS = 1 << 19  # of samples on their grid at once, which then stay in the cache
BATCH = 4  # times their length, the fibres in one product


@dataclass(frozen=True)
class Projection:
    """Multiplies by each factor's transpose, but for the dimension that is `free`, which then comes last.

    `places` has each column's position in a sample, in C order.
    """

    places: np.ndarray
    factors: Sequence[np.ndarray]
    free: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Of one projected sample: the product of the ranks, and the free dimension's length or 1."""
        ranks = [factor.shape[1] for axis, factor in enumerate(self.factors) if axis != self.free]
        return prod(ranks), 1 if self.free is None else len(self.factors[self.free])


def multiplied(tensors: np.ndarray, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    """Each tensor of a stack, with each dimension summed against the rows of its matrix."""
    for axis, matrix in enumerate(matrices, 1):
        if matrix is not None:
            before, after = tensors.shape[:axis], tensors.shape[axis + 1 :]
            if after:
                tensors = matrix.T @ tensors.reshape(prod(before), len(matrix), prod(after))
            else:
                tensors = tensors.reshape(prod(before), len(matrix)) @ matrix
            tensors = tensors.reshape(*before, matrix.shape[1], *after)
    return tensors


def add_gram(work: Workspace, strip: Strip, fit: Fit, projection: Projection) -> None:
    """For strips of rows: add the Gram matrix of the free dimension."""
    if work.total is None:
        work.total = np.zeros((projection.shape[1],) * 2)
    batch, unit = [], fit.unit
    for rows, covered, projected in _projected(work, strip, fit, projection):
        batch.append(projected.reshape(-1, len(covered)))
        if len(batch) * len(batch[0]) >= BATCH * len(covered) or rows.stop == len(strip.values):
            fibres, batch = np.concatenate(batch), []
            fibres *= unit
            place: Any = ... if len(covered) == len(work.total) else np.ix_(covered, covered)
            work.total[place] += fibres.T @ fibres / np.float64(unit) ** 2


def cores(work: Workspace, strip: Strip, fit: Fit, projection: Projection) -> np.ndarray:
    """For strips of rows: each sample's core, flattened."""
    return np.concatenate([part[..., 0] for _, _, part in _projected(work, strip, fit, projection)])


def add_projected(work: Workspace, strip: Strip, fit: Fit, projection: Projection) -> None:
    """For strips of columns: add their part of every projected sample."""
    if work.total is None:
        work.total = np.zeros((len(strip.values), *projection.shape))
    for rows, covered, projected in _projected(work, strip, fit, projection):
        work.total[rows, :, covered] += projected


def _projected(
    work: Workspace, strip: Strip, fit: Fit, projection: Projection
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Some rows, the free dimension's positions that the strip covers, and those samples projected."""
    if not len(fit.columns):
        return
    free = projection.free
    covered, cells = _box(projection.places[fit.columns], [len(factor) for factor in projection.factors])
    shape = [len(positions) for positions in covered]
    source, scale = np.zeros(prod(shape), np.intp), np.zeros(prod(shape), work.dtype)
    source[cells], scale[cells] = np.arange(len(cells)), fit.scale  # so other cells are 0
    in_order = np.array_equal(cells, np.arange(len(source)))
    matrices = [
        None if axis == free else factor[positions].astype(work.dtype)
        for axis, (factor, positions) in enumerate(zip(projection.factors, covered, strict=True))
    ]
    along = np.zeros(1, np.intp) if free is None else covered[free]
    for rows, box in row_slabs(work, strip, fit, height=max(1, BOX_CELLS // len(source))):
        if not in_order:
            box = box.take(source, axis=1, out=work.array("box", (len(box), len(source))), mode="clip")
        box *= scale
        projected = multiplied(box.reshape(len(box), *shape), matrices)
        projected = projected if free is None else np.moveaxis(projected, 1 + free, -1)
        yield rows, along, projected.reshape(len(box), -1, len(along))


def _box(places: np.ndarray, shape: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """The positions along each dimension that these cells use, and each cell's place in the box of those."""
    covered, cells = [], np.zeros(len(places), np.intp)
    for index in np.unravel_index(places, shape):
        used = np.bincount(index) > 0
        covered.append(np.flatnonzero(used))
        cells = cells * len(covered[-1]) + (np.cumsum(used) - 1)[index]
    return covered, cells
