"""Fields as one matrix, and the matrix's rows and columns as labels again."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import fsspec.utils
import numpy as np
import xarray as xr

from dpca.blocked.matrix import Matrix, as_matrix
from dpca.errors import DataError, GapError
from dpca.fields.align import grid_of, own_labels
from dpca.fields.axes import named, time_coordinate
from dpca.fields.calendar import Calendar
from dpca.fields.remote import is_remote
from dpca.fields.sample_weights import require_weighted_seasons
from dpca.kernels.design import Design
from dpca.kernels.strip import BadCell


@dataclass(frozen=True)
class Layout:
    """Which label each row and column of `matrix` has."""

    arrays: tuple[xr.DataArray, ...]
    sample_dims: tuple[Hashable, ...]
    matrix: Matrix

    @classmethod
    def of(cls, arrays: Sequence[xr.DataArray], sample_dims: Sequence[Hashable]) -> "Layout":
        orders = [(*sample_dims, *(dim for dim in array.dims if dim not in sample_dims)) for array in arrays]
        axes = [tuple(map(array.get_axis_num, order)) for array, order in zip(arrays, orders, strict=True)]
        matrix = as_matrix([a.values if a.chunks is None else a.data for a in arrays], axes, len(sample_dims))
        sources = [str(array.encoding.get("source", "")) for array in arrays if array.chunks is not None]
        remote = any(fsspec.utils.get_protocol(source) != "file" for source in sources)
        remote = remote or any(is_remote(array.data) for array in arrays if array.chunks is not None)
        describe = partial(_describe_chunk, [(array.name, array.dims) for array in arrays])
        return cls(tuple(arrays), tuple(sample_dims), replace(matrix, remote=remote, describe=describe))

    @cached_property
    def samples(self) -> xr.DataArray:
        """The sample dimensions with their coordinates."""
        first = self.arrays[0]
        labels = grid_of(first, [dim for dim in first.dims if dim not in self.sample_dims])
        return labels.transpose(*self.sample_dims)

    @cached_property
    def _grids(self) -> list[xr.DataArray]:
        return [grid_of(array, self.sample_dims) for array in self.arrays]

    def grid(self, field: int) -> xr.DataArray:
        return self._grids[field]

    def prepared(
        self, calendar: Calendar, weights: Sequence[xr.DataArray | None] = (), fitting: bool = False
    ) -> Matrix:
        """The matrix with its regressors and weights."""
        design = design_for(self.samples, calendar, fitting)
        if len(self.sample_dims) > 1 and design.size > 1:
            design = design[
                self.matrix.rows.flatten(np.arange(self.matrix.shape[0]).reshape(self.matrix.rows.shape))
            ]
        if all(weight is None for weight in weights):
            return replace(self.matrix, design=design)
        flat = self.to_columns(
            [xr.Variable((), 1.0) if weight is None else weight.variable for weight in weights]
        )
        return replace(self.matrix, design=design, weights=flat)

    def weighted(self, matrix: Matrix, sample_weights: xr.Variable | None) -> Matrix:
        """A prepared matrix whose rows have these weights, which run over the sample dimensions."""
        if sample_weights is None:
            return matrix
        assert matrix.design is not None
        design = replace(matrix.design, weights=matrix.rows.flatten(sample_weights.values))
        require_weighted_seasons(design)
        return replace(matrix, design=design)

    def to_columns(self, values: Sequence[xr.Variable], along: Hashable | None = None) -> np.ndarray:
        """One value for each column, or one vector `along` a dimension, from one variable for each field."""
        parts = []
        for field, (variable, panel) in enumerate(zip(values, self.matrix.panels, strict=True)):
            sizes = dict(self.grid(field).sizes) | ({} if along is None else {along: variable.sizes[along]})
            parts.append(panel.columns.flatten(variable.set_dims(sizes).values))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def from_columns(self, field: int, values: Any, along: str | None = None) -> xr.Variable:
        """A field's part of an array over the columns, on its grid."""
        panel, dims = self.matrix.panels[field], self.grid(field).dims
        if along is None:
            return xr.Variable(dims, panel.columns.unflatten(values[panel.span, None])[0])
        return xr.Variable((along, *dims), panel.columns.unflatten(values[panel.span]))

    def from_rows(self, values: Any, along: str, *labels: xr.Coordinates) -> xr.DataArray:
        variable = xr.Variable((along, *self.sample_dims), self.matrix.rows.unflatten(values))
        return xr.DataArray(variable.transpose(..., along), own_labels(self.samples, *labels))

    def input_order(self) -> np.ndarray:
        """Each column's place when the fields are read through in their own order."""
        return np.concatenate(
            [
                panel.columns.flatten(
                    np.arange(panel.span.start, panel.span.stop).reshape(panel.columns.shape)
                )
                for panel in self.matrix.panels
            ]
        )

    @contextmanager
    def naming_cells(self, advice: str) -> Iterator[None]:
        """Turn a bad cell into an error with its coordinates. `advice` says what to do about gaps."""
        try:
            yield
        except BadCell as cell:
            place = self._place(*self._find(cell))
            if cell.kind == "gap":
                count = f"{cell.count:,} value is" if cell.count == 1 else f"{cell.count:,} values are"
                message = f"{count} missing (NaN), as in {place}. {advice}{self._what_is_missing()}"
            elif cell.kind == "inf":
                message = (
                    f"There is an infinite value (inf) in {place}. "
                    "Mask it, as with data.where(np.isfinite(data))."
                )
            elif cell.kind == "negative":
                message = f"Counts cannot be negative, but one is, in {place}. Correct it, or use eof."
            else:
                message = f"The value in {place} is too large to square. If it is a fill value, mask it."
            raise (GapError if cell.kind == "gap" else DataError)(message) from None

    def _what_is_missing(self) -> str:
        for array in self.arrays:
            if limits := array.encoding.get("valid_range"):
                return (
                    f" The file gives {named(array.name)} a valid range of {limits[0]:g} to {limits[1]:g}, "
                    "and values outside it count as missing. If it is wrong, remove that attribute."
                )
        return " A fill marker, such as -999, counts as missing too."

    def _find(self, cell: BadCell) -> tuple[int, int]:
        """The cell's row and column. Reading one line of the matrix gives the one that is unknown."""
        if cell.row is not None and cell.column is not None:
            return cell.row, cell.column
        if cell.row is not None:
            line = self.to_columns([array.variable.isel(self._sample(cell.row)) for array in self.arrays])
        else:
            field, index = self._feature(int(cell.column or 0))
            line = self.matrix.rows.flatten(
                self.arrays[field].variable.isel(index).transpose(*self.sample_dims).values
            )
        assert cell.among is not None
        found = int(cell.among[np.argmax((np.isnan if cell.kind == "gap" else np.isinf)(line[cell.among]))])
        return (found, int(cell.column or 0)) if cell.row is None else (cell.row, found)

    def _sample(self, row: int) -> dict[Hashable, int]:
        return dict(zip(self.sample_dims, self.matrix.rows.locate(row), strict=True))

    def _feature(self, column: int) -> tuple[int, dict[Hashable, int]]:
        field, panel = next((i, p) for i, p in enumerate(self.matrix.panels) if column < p.span.stop)
        return field, dict(
            zip(self.grid(field).dims, panel.columns.locate(column - panel.start), strict=True)
        )

    def _place(self, row: int, column: int) -> str:
        field, index = self._feature(column)
        array, index = self.arrays[field], self._sample(row) | index
        cell = array.isel(index)
        labels = [
            f"{dim}={_label(cell[dim].values[()])}" if dim in array.coords else f"{dim} index {position}"
            for dim, position in index.items()
        ]
        return f"{named(array.name)} at {', '.join(labels)}"


def sample_times(samples: xr.DataArray) -> xr.DataArray | None:
    """The time of each sample, over all the sample dimensions."""
    time = time_coordinate(samples)
    return None if time is None else xr.DataArray(time.variable.set_dims(dict(samples.sizes)), name=time.name)


def design_for(samples: xr.DataArray, calendar: Calendar, fitting: bool = False) -> Design:
    """The regressors of the samples, in C order."""
    return calendar.design(sample_times(samples), samples.size, fitting=fitting)


def _label(value: Any) -> str:
    return np.datetime_as_string(value, unit="auto") if isinstance(value, np.datetime64) else str(value)


def _describe_chunk(fields: Sequence[tuple], field: int, slices: tuple[slice, ...]) -> str:
    name, dims = fields[field]
    ranges = ", ".join(f"{dim} {part.start}:{part.stop}" for dim, part in zip(dims, slices, strict=True))
    return f"{named(name)} at {ranges}"
