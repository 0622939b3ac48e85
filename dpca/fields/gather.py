"""From whatever the user passed to a list of fields, and back to the structure that went in."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from dpca.blocked.matrix import unmasked
from dpca.errors import DataError, OptionError
from dpca.fields.axes import as_names, field_names, holds_dates, listed, named, sample_dims
from dpca.fields.reading.missing import masked
from dpca.fields.reading.sources import is_source, open_source
from dpca.fields.reading.tables import TABLE, from_frame, is_frame

Structure = Literal["array", "dataset", "list"]
UNREAD_BYTES = 64 << 20  # above this, a variable from a file is read in chunks rather than whole
_UNIT_SPELLINGS = {"k|kelvins?|deg(rees?)?k": "K", "c|celsius|°c|deg(rees?)?c(elsius)?": "degC"}


@dataclass(frozen=True)
class Fields:
    """The arrays to analyse, each with the dataset that it came from, if any."""

    arrays: tuple[xr.DataArray, ...]
    contexts: tuple[xr.Dataset | None, ...]
    structure: Structure

    @property
    def is_table(self) -> bool:
        return len(self.arrays) == 1 and self.arrays[0].attrs.get("dpca_kind") == TABLE

    @property
    def share_units(self) -> bool:
        stated = set(map(units_of, self.arrays))
        return len(stated) == 1 and "" not in stated


def gather(data: Any, var: Any = None, dim: Any = None) -> Fields:
    """The fields of a source, table, dataset, array or list of arrays."""
    from_source = is_source(data)
    if from_source:
        data = open_source(data, None if var is None else as_names(var))
        if TABLE in data and data[TABLE].attrs.get("dpca_kind") == TABLE:
            data, var = data[TABLE], None
    elif isinstance(data, pd.Series):
        data, var = from_frame(data.to_frame(), var), None
    elif is_frame(data):
        data, var = from_frame(data, var), None
    elif isinstance(data, np.ndarray | da.Array):
        if data.ndim != 2:
            raise DataError(f"A bare array must be samples × features, not {data.ndim}-D. Use a DataArray.")
        if np.isnan(data.shape).any():
            raise DataError("The array's shape is unknown. Call its compute_chunk_sizes() first.")
        data = xr.DataArray(data, dims=("sample", "feature")).rename(None)  # or it takes its Dask name

    if isinstance(data, xr.Dataset):
        names = field_names(data, var, dim)
        single = len(names) == 1 and (isinstance(var, str) or from_source)
        arrays = tuple(_readable(data[name]) for name in names)
        return Fields(arrays, (data,) * len(arrays), "array" if single else "dataset")
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(array, xr.DataArray) for array in given):
        raise OptionError(
            f"Cannot analyse this {type(data).__name__}. Give a path, a DataArray, a Dataset, "
            "a list of DataArrays or a data frame."
        )
    if var is not None:
        if unknown := [name for name in as_names(var) if name not in [array.name for array in given]]:
            raise OptionError(
                f"var= names {listed(unknown)}, but the data has {listed(a.name for a in given)}."
            )
        given = [array for array in given if array.name in as_names(var)]
    structure: Structure = "list" if isinstance(data, list | tuple) else "array"
    return Fields(tuple(map(_readable, given)), (None,) * len(given), structure)


def gather_labelled(data: Any, var: Any, dim: Any, name: str) -> Fields:
    """The fields, with the variable or column `name` as a label of their samples and not as one of them."""
    if isinstance(data, xr.Dataset) and name in data.data_vars:
        data = data.set_coords(name)
    found = gather(data, var, dim)
    first, context = found.arrays[0], found.contexts[0]
    if name in first.coords:
        return found
    if found.is_table and name in first["feature"].values.tolist():
        label = first.sel(feature=name, drop=True)
        found = replace(found, arrays=(first.drop_sel(feature=name),))
    elif context is not None and name in context:
        return replace(gather(context.set_coords(name), var, dim), structure=found.structure)
    elif found.is_table and (is_source(data) or is_frame(data)):
        label = gather(data, [name]).arrays[0].isel(feature=0, drop=True)
    elif is_source(data) and name in (whole := open_source(data)):
        label = whole[name]
    else:
        return found
    values = label.variable.compute()
    return replace(found, arrays=tuple(array.assign_coords({name: values}) for array in found.arrays))


def common_samples(arrays: Sequence[xr.DataArray], dim: Any) -> tuple[str, ...]:
    """The sample dimensions, which every field must have with the same labels."""
    dims = sample_dims(arrays[0], dim)
    require_same_samples(arrays, dims)
    _require_distinct_dates(arrays[0], dims)
    return tuple(str(name) for name in arrays[0].dims if name in dims)


def _require_distinct_dates(array: xr.DataArray, dims: Sequence[Hashable]) -> None:
    """A step that is there twice, as where two files overlapped, would count double."""
    if array.attrs.get("dpca_kind") == TABLE:
        return  # rows may well share a date
    for dim in dims:
        index = array.get_index(dim)
        if index.has_duplicates and holds_dates(array[dim]):
            repeats = index[index.duplicated() & index.notna()]
            if len(repeats):
                raise DataError(
                    f"{dim} repeats {len(repeats):,} of its dates, the first being {repeats[0]}. Drop the "
                    f"repeats, as with data.drop_duplicates({dim!r}), or give members their own dimension."
                )


def require_same_samples(arrays: Sequence[xr.DataArray], dims: Sequence[Hashable]) -> None:
    first = arrays[0]
    for array in arrays:
        if array.dtype.kind not in "biufc":
            raise DataError(f"The values of {named(array.name)} are {array.dtype}, not numbers.")
        if empty := [name for name, size in array.sizes.items() if not size]:
            raise DataError(f"Along {listed(empty)}, {named(array.name)} is empty. Check the selection.")
        for name in dims:
            same = array.sizes.get(name) == first.sizes[name]
            if not same or (array is not first and not array.get_index(name).equals(first.get_index(name))):
                raise DataError(
                    f"The samples of {named(first.name)} and {named(array.name)} differ along {name!r}. "
                    "Select those that they share, for instance with xarray.align."
                )


def assemble(structure: Structure, arrays: Sequence[xr.DataArray]) -> Any:
    """One array for each field, in the structure that the fields came in."""
    if structure == "dataset":
        return xr.Dataset({array.name: array for array in arrays})
    return list(arrays) if structure == "list" else arrays[0]


def units_of(array: xr.DataArray | xr.Dataset) -> str:
    """The stated units, with spacing and the spellings of temperature evened out."""
    units = re.sub(r"[\s_*^]", "", str(array.attrs.get("units", "")))
    return next(
        (name for pattern, name in _UNIT_SPELLINGS.items() if re.fullmatch(pattern, units, re.I)), units
    )


def _readable(array: xr.DataArray) -> xr.DataArray:
    """The array with NaN for masked values and markers, and in chunks if it is a large one in a file."""
    stored = "source" in array.encoding or "preferred_chunks" in array.encoding
    if array.chunks is None and stored and array.nbytes > UNREAD_BYTES:
        preferred = array.encoding.get("preferred_chunks", {})
        chunks = {name: size for name, size in preferred.items() if name in array.dims}
        array = array.chunk(chunks or {array.dims[0]: "auto"})
    values: Any = array.values if array.chunks is None else unmasked(array.data)
    is_searched = "sources" in array.encoding or array.attrs.get("dpca_kind") == TABLE  # by dpca's readers
    if not is_searched and array.attrs.get("dpca_markers") != "keep":
        search = partial(masked, place=named(array.name))
        if array.chunks is None:
            values = search(values)
        else:
            values = values.map_blocks(search, meta=da.utils.meta_from_array(values))
    return array.copy(deep=False, data=values)
