"""Chunked arrays seen as one matrix, without moving a value.

Each chunk is flattened on its own, so a chunk is a tile: a range of rows by a range of columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import dask.array as da
import numpy as np

from dpca.kernels.design import Design

Array = np.ndarray | da.Array
MEMORY_CHUNK_BYTES = 16 << 20


@dataclass(frozen=True)
class Axis:
    """Some dimensions flattened into one: block after block, and in C order within a block."""

    chunks: tuple[tuple[int, ...], ...]

    @cached_property
    def _offsets(self) -> list[np.ndarray]:
        return [np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]) for sizes in self.chunks]

    @cached_property
    def edges(self) -> np.ndarray:
        sizes = np.ones(1, np.int64)
        for offsets in self._offsets:
            sizes = np.outer(sizes, np.diff(offsets)).ravel()
        return np.concatenate([[0], np.cumsum(sizes)])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(offsets[-1]) for offsets in self._offsets)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(map(len, self.chunks))

    @property
    def size(self) -> int:
        return int(self.edges[-1])

    def blocks(self, span: slice) -> Iterator[tuple[slice, tuple[int, ...], tuple[slice, ...]]]:
        """The blocks that meet `span`: the range of each, its place in the grid, and its slices."""
        first = max(int(np.searchsorted(self.edges, span.start, side="right")) - 1, 0)
        for block in range(first, min(int(np.searchsorted(self.edges, span.stop)), len(self.edges) - 1)):
            start, stop = self.edges[block : block + 2].tolist()
            index = tuple(map(int, np.unravel_index(block, self.grid))) if self.grid else ()
            if stop > start:
                slices = tuple(
                    slice(*at[i : i + 2].tolist()) for at, i in zip(self._offsets, index, strict=True)
                )
                yield slice(start, stop), index, slices

    def locate(self, position: int) -> tuple[int, ...]:
        """The index, in the original dimensions, of a position along this axis."""
        span, _, slices = next(self.blocks(slice(position, position + 1)))
        inside = np.unravel_index(position - span.start, _lengths(slices)) if slices else ()
        return tuple(part.start + int(step) for part, step in zip(slices, inside, strict=True))

    def flatten(self, values: np.ndarray) -> np.ndarray:
        """An array whose leading dimensions are this axis's, with those flattened into one."""
        rest = values.shape[len(self.chunks) :]
        if prod(self.grid[1:]) == 1:
            return values.reshape(self.size, *rest)
        return np.concatenate(
            [values[slices].reshape(-1, *rest) for _, _, slices in self.blocks(slice(0, self.size))]
        )

    def unflatten(self, values: Array) -> Array:
        """The inverse of `flatten`, for a 2-D array, with its second dimension moved to the front."""
        if prod(self.grid[1:]) == 1 and isinstance(values, np.ndarray):
            return values.T.reshape(values.shape[1], *self.shape)
        nested = np.empty(self.grid, object)
        for index in np.ndindex(self.grid):
            block = np.ravel_multi_index(index, self.grid)
            part = values[self.edges[block] : self.edges[block + 1]].T
            part = part if isinstance(part, np.ndarray) else part.rechunk(-1)
            lengths = (sizes[i] for sizes, i in zip(self.chunks, index, strict=True))
            nested[index] = part.reshape(values.shape[1], *lengths)
        return (np if isinstance(values, np.ndarray) else da).block(nested.tolist())


def _lengths(slices: Sequence[slice]) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in slices)


@dataclass(frozen=True)
class Panel:
    """One array's share of the matrix. `axes` lists its sample dimensions, then its feature dimensions."""

    array: Array
    axes: tuple[int, ...]
    columns: Axis
    start: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.columns.size)


@dataclass(frozen=True)
class Matrix:
    """Samples by features: panels side by side, with the regressors of the rows and the columns' weights."""

    rows: Axis
    panels: tuple[Panel, ...]
    design: Design | None = None
    weights: np.ndarray | None = None
    remote: bool = False  # reads wait on a network
    describe: Callable[[int, tuple[slice, ...]], str] = lambda panel, slices: str(slices)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.panels[-1].span.stop

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(float_type(panel.array.dtype) for panel in self.panels))

    @property
    def is_lazy(self) -> bool:
        return any(isinstance(panel.array, da.Array) for panel in self.panels)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @cached_property
    def column_edges(self) -> np.ndarray:
        return np.concatenate([[0], *(panel.start + panel.columns.edges[1:] for panel in self.panels)])


def float_type(dtype: Any) -> np.dtype:
    """The floating type that holds values of `dtype`."""
    return np.promote_types(dtype, np.float32) if np.dtype(dtype).kind in "fc" else np.dtype(float)


def unmasked(values: Any) -> Any:
    """A masked NumPy or Dask array as a plain one, with NaN under its mask. Anything else as it is."""
    is_lazy = isinstance(values, da.Array)
    if not np.ma.isMaskedArray(da.utils.meta_from_array(values) if is_lazy else values):
        return values
    return (da if is_lazy else np).ma.filled(values.astype(float_type(values.dtype)), np.nan)


def as_matrix(arrays: Sequence[Array], axes: Sequence[tuple[int, ...]], n_sample_dims: int) -> Matrix:
    """Arrays that share their sample dimensions as one matrix. `axes` is as in `Panel`."""
    chunkings = [_chunking(array, order, n_sample_dims) for array, order in zip(arrays, axes, strict=True)]
    # Stored chunks lead, and of those the coarsest, since joining chunks costs less than splitting them.
    lazy = [chunks for chunks, array in zip(chunkings, arrays, strict=True) if isinstance(array, da.Array)]
    samples = min((chunks[:n_sample_dims] for chunks in lazy or chunkings), key=lambda c: prod(map(len, c)))
    panels, start = [], 0
    for array, order, chunks in zip(arrays, axes, chunkings, strict=True):
        if isinstance(array, da.Array) and chunks[:n_sample_dims] != samples:
            array = array.rechunk(dict(zip(order, samples, strict=False)))
        panels.append(Panel(array, order, Axis(chunks[n_sample_dims:]), start))
        start = panels[-1].span.stop
    return Matrix(Axis(samples), tuple(panels))


def _chunking(array: Array, order: tuple[int, ...], n_sample_dims: int) -> tuple[tuple[int, ...], ...]:
    """The array's chunks in the order of `axes`. An array in memory is cut along the matrix's long side."""
    if isinstance(array, da.Array):
        return tuple(array.chunks[axis] for axis in order)
    shape = [array.shape[axis] for axis in order]
    tall = prod(shape[:n_sample_dims]) >= prod(shape[n_sample_dims:])
    cut = range(n_sample_dims) if tall else range(n_sample_dims, len(shape))
    sizes, spare = list(shape), array.nbytes / MEMORY_CHUNK_BYTES
    for axis in cut:
        sizes[axis] = max(1, int(shape[axis] / max(spare, 1)))
        spare /= shape[axis]
    return da.core.normalize_chunks(tuple(sizes), tuple(shape))
