"""A fitted model applied: from new data to scores, and from scores to fields."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dpca.blocked.expand import expand
from dpca.errors import DataError
from dpca.fields.align import align_to_grid, grid_of, own_labels
from dpca.fields.axes import listed, named
from dpca.fields.calendar import Calendar
from dpca.fields.gather import gather, require_same_samples, units_of
from dpca.fields.layout import Layout, design_for, sample_times
from dpca.fields.reading.sources import is_source, open_source
from dpca.fields.reading.tables import TABLE, is_frame
from dpca.kernels.fit import Fit
from dpca.options import Options
from dpca.solvers.gaps import score_gappy
from dpca.solvers.new_data import score

_GAP_ADVICE = (
    "The model needs a value there; missing='mean' (--missing mean) takes the fitted mean instead, "
    "and missing='fill' (--missing fill) fits the modes to the values that there are."
)
# The maps over mode, which turn with its sign.
PATTERNS = ("components", "regression", "projection", "homogeneous", "heterogeneous")
_MAP_NAMES = {*PATTERNS, "regressor", "coefficients", "scale", "deviation"}


@dataclass(frozen=True, eq=False)
class FittedField:
    """One variable's part of a model. `name`, `dims`, `dtype` and `attrs` are those of the input.

    `maps` is on its grid, and is NaN where that is masked. It has `components` and `regression` over mode,
    `coefficients` over regressor, the `scale` that multiplies an anomaly, and the anomalies' `deviation`.
    Where the components are not orthonormal, `projection` takes their place in the making of scores.
    Where the scores are correlated, `regression` is on all of them at once and `homogeneous` on each alone.
    """

    name: Hashable | None
    dims: tuple[Hashable, ...]
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]
    variance: float  # as prepared
    maps: xr.Dataset

    @property
    def grid(self) -> xr.DataArray:
        return grid_of(self.maps["scale"].rename(self.name), ())


def without_our_names(array: xr.DataArray, sample_dims: Sequence[Hashable]) -> xr.DataArray:
    """Labels cannot share a name with a part of the result. A scalar one labels nothing, so it can go."""
    for name in sorted({"mode", *_MAP_NAMES} & {*array.dims, *array.coords}, key=str):
        dims = array[name].dims
        if not dims:
            array = array.drop_vars([name])
        elif name == "mode" or not set(dims) & set(sample_dims):
            raise DataError(
                f"The result needs the name {name!r}, which {named(array.name)} uses for a dimension or "
                f"coordinate. Rename it, as with data.rename({name}='input_{name}')."
            )
    return array


def layout_on_grid(data: Any, fields: Sequence[FittedField], options: Options) -> Layout:
    """New data as a matrix with the fitted columns."""
    arrays = [
        _on_grid(array, field) for array, field in zip(_matching(data, fields, options), fields, strict=True)
    ]
    sample_dims = [dim for dim in arrays[0].dims if dim not in fields[0].grid.dims]
    require_same_samples(arrays, sample_dims)
    for array, field in zip(arrays, fields, strict=True):
        if extra := set(array.dims) - set(field.grid.dims) - set(sample_dims):
            raise DataError(
                f"{array.name!r} has the dimension {listed(extra)}, which {arrays[0].name!r} lacks."
            )
    return Layout.of([without_our_names(array, sample_dims) for array in arrays], sample_dims)


def fitted_columns(
    layout: Layout, fields: Sequence[FittedField], *names: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The layout's columns that were fitted, and the named maps over those columns, which come first."""

    def flat(name: str) -> np.ndarray:
        along = "mode" if name in PATTERNS else "regressor" if name == "coefficients" else None
        return layout.to_columns([field.maps[name].variable for field in fields], along)

    columns = np.flatnonzero(~np.isnan(flat("scale")))
    return columns, [flat(name)[columns] for name in names]


def fit_of(layout: Layout, fields: Sequence[FittedField], calendar: Calendar, center: bool) -> Fit:
    columns, (coefficients, scale, deviation) = fitted_columns(
        layout, fields, "coefficients", "scale", "deviation"
    )
    mean = coefficients[:, calendar.names.index("constant")]
    offset = None if center else mean.copy()
    shift = mean.astype(np.complex64 if np.iscomplexobj(mean) else np.float32)
    shift = np.where(np.isfinite(shift), shift, mean)
    mean -= shift
    return Fit(columns, shift, coefficients.T, offset, scale, deviation**2, deviation)


def scores_of(data: Any, fields: Sequence[FittedField], calendar: Calendar, options: Options) -> xr.DataArray:
    layout = layout_on_grid(data, fields, options)
    matrix, fit = layout.prepared(calendar), fit_of(layout, fields, calendar, options.center)
    name = "projection" if "projection" in fields[0].maps else "components"
    _, (vectors,) = fitted_columns(layout, fields, name)
    with layout.naming_cells(_GAP_ADVICE):
        if options.missing == "fill":
            _, (regression,) = fitted_columns(layout, fields, "regression")
            scores = score_gappy(matrix, fit, vectors.conj(), regression, options)
        else:
            scores = score(matrix, fit, vectors.conj(), options)
    return over_samples(scores, layout, calendar)


def over_samples(values: np.ndarray, layout: Layout, calendar: Calendar) -> xr.DataArray:
    """New samples' values over (samples, mode), unless one falls in a season that the model never saw."""
    labelled = layout.from_rows(values, "mode")
    if calendar.unseen:
        calendar.require_seen(sample_times(layout.samples), ~np.isnan(labelled.values[..., 0]))
    return labelled


def _matching(data: Any, fields: Sequence[FittedField], options: Options) -> Sequence[xr.DataArray]:
    """The data's array for each fitted field: by name where it has those names, else by position."""
    names, var = [field.name for field in fields], options.var
    if var is None and fields[0].attrs.get("dpca_kind") == TABLE and (is_source(data) or is_frame(data)):
        var = fields[0].maps["feature"].values.tolist()
    elif var is None and is_source(data):
        data = open_source(data)
    if var is None and isinstance(data, xr.Dataset) and set(names) <= set(data.data_vars):
        var = names
    arrays = gather(data, var).arrays
    by_name = {array.name: array for array in arrays}
    if len(set(names)) == len(names) and None not in names and set(names) <= set(by_name):
        return [by_name[name] for name in names]
    named_collection = isinstance(data, xr.Dataset) and options.var is None
    if len(arrays) != len(fields) or (named_collection and names != [None]):
        raise DataError(
            f"The model was fitted to {listed(names)}, but the data has {listed(by_name)}. "
            "Name its counterparts, in that order, with var= (--var)."
        )
    return arrays


def _on_grid(array: xr.DataArray, field: FittedField) -> xr.DataArray:
    ours, theirs = units_of(xr.Dataset(attrs=field.attrs)), units_of(array)
    if ours and theirs and ours != theirs:
        raise DataError(
            f"The model was fitted to values in {field.attrs['units']!r}, but {named(array.name)} is in "
            f"{array.attrs['units']!r}. Convert it, and set its units attribute."
        )
    return align_to_grid(array, field.grid)


def field_from_scores(
    standard: xr.DataArray, field: FittedField, calendar: Calendar, center: bool
) -> xr.DataArray:
    """The lazy field for standard scores."""
    standard, grid = standard.transpose(..., "mode"), field.grid
    if shared := [dim for dim in standard.dims if dim in grid.dims]:
        raise DataError(
            f"The scores and the patterns both run along {listed(shared)}. Rename it in the scores."
        )
    if empty := [dim for dim in standard.dims[:-1] if not standard.sizes[dim]]:
        raise DataError(f"The scores are empty along {listed(empty)}. Check the selection.")
    samples, maps = grid_of(standard, ["mode"]), field.maps.sel(mode=standard["mode"].values)
    series, patterns = standard.data, maps["regression"].data
    if center:
        touched, regressors = design_for(samples, calendar).compact()
        series = np.concatenate([series, regressors.reshape(*samples.shape, -1)], axis=-1)
        patterns = np.concatenate([patterns, maps["coefficients"].data[touched]])
    dtype = np.promote_types(field.dtype, np.complex64 if series.dtype.kind == "c" else np.float32)
    coords = own_labels(grid).assign(own_labels(samples))
    values = xr.DataArray(expand(series, patterns, dtype), coords, (*samples.dims, *grid.dims))
    order = [dim for dim in field.dims if dim in values.dims]
    return values.transpose(..., *order).rename(field.name).assign_attrs(deepcopy(field.attrs))
