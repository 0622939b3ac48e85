"""How much each sample counts in a fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dpca.blocked.matrix import unmasked
from dpca.errors import DataError, OptionError
from dpca.fields.axes import listed
from dpca.kernels.design import Design


def sample_weights(given: Any, samples: xr.DataArray) -> xr.Variable:
    """The weights over the dimensions of `samples`, with a mean of 1."""
    weights = _over_samples(given, samples)
    if weights.dtype.kind not in "biuf":
        raise DataError(f"sample_weights must be real numbers, not {weights.dtype}.")
    values = weights.values.astype(float)
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise DataError(
            f"sample_weights must be finite and not negative, but weight {np.argmax(bad)} (counting from 0) "
            f"is {values[bad][0]}. Give a sample the weight 0 to leave it out of the fit."
        )
    if np.count_nonzero(values) < 2:
        raise DataError("sample_weights must be above 0 for at least two samples.")
    values /= values.max()
    return xr.Variable(weights.dims, values / values.mean())


def _over_samples(given: Any, samples: xr.DataArray) -> xr.Variable:
    if isinstance(given, str):
        if given not in samples.coords:
            raise OptionError(
                f"sample_weights names {given!r}, which is no variable or column along the samples. "
                f"They have: {listed(samples.coords) or 'no labels'}."
            )
        given = samples[given]
    if isinstance(given, pd.Series) and samples.ndim == 1:
        given = _from_series(given, samples)
    if not isinstance(given, xr.DataArray):
        values = np.asarray(unmasked(given))
        if values.shape != samples.shape:
            raise DataError(
                f"sample_weights has the shape {values.shape}, but the samples have {dict(samples.sizes)}."
            )
        return xr.Variable(samples.dims, values)
    if others := [dim for dim in given.dims if dim not in samples.dims]:
        raise DataError(
            f"sample_weights may vary along {listed(samples.dims)} only, not {listed(others)}. "
            "Weights of features go in weights=."
        )
    for dim in given.dims:
        given = _matched(given, samples, str(dim))
    return given.variable.set_dims(dict(samples.sizes))


def _from_series(weights: pd.Series, samples: xr.DataArray) -> xr.DataArray:
    """Its index counts if it holds the samples' labels, which a table may take from a column instead."""
    dim = samples.dims[0]
    column = samples[dim].attrs.get("dpca_column")
    labels = weights.index.name in (column, dim) and samples.get_index(dim).isin(weights.index).all()
    return xr.DataArray(weights.to_numpy(), {dim: weights.index.to_numpy()} if labels else {}, [dim])


def _matched(weights: xr.DataArray, samples: xr.DataArray, dim: str) -> xr.DataArray:
    """By label where both have labels, and else by position."""
    if dim in weights.indexes and dim in samples.indexes:
        have, wanted = weights.indexes[dim], samples.indexes[dim]
        if have.equals(wanted):
            return weights
        if not have.is_unique or ((places := have.get_indexer(wanted)) < 0).any():
            raise DataError(
                f"sample_weights must have one weight for each of the data's labels along {dim!r}."
            )
        return weights.isel({dim: places})
    if weights.sizes[dim] != samples.sizes[dim]:
        raise DataError(
            f"sample_weights has {weights.sizes[dim]:,} values along {dim!r}, "
            f"but the data has {samples.sizes[dim]:,}."
        )
    return weights


def require_weighted_seasons(design: Design) -> None:
    """A season without weight has no climatology, and its samples would be scored with the cycle in them."""
    assert design.weights is not None
    fitted = design.weights > 0 if design.base is None else (design.weights > 0) & design.base
    lacking = design.groups is not None and not np.isin(design.groups, design.groups[fitted]).all()
    if lacking or not fitted.any():
        raise DataError(
            "sample_weights is 0 for all the samples that a season's climatology is fitted on. "
            "Select the seasons that you want instead, or give those samples some weight."
        )
