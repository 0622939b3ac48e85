"""Undeclared fill values in data that dpca did not open."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dpca

FORMS = {
    "array": np.asarray,
    "labelled": lambda values: xr.DataArray(values, dims=("time", "cell")),
    "dask array": lambda values: da.from_array(values, (10, 4)),
    "chunked": lambda values: xr.DataArray(values, dims=("time", "cell")).chunk(time=7),
    "frame": lambda values: pd.DataFrame(values, columns=list("abcd")),
    "dask frame": lambda values: dd.from_pandas(pd.DataFrame(values, columns=list("abcd")), 2),
}


@pytest.mark.parametrize("marker", [-999, 1e20])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_marker_is_a_gap(form, marker):
    values = np.random.default_rng(0).standard_normal((30, 4))
    values[3, 1] = np.nan
    marked = np.nan_to_num(values, nan=marker)
    found, expected = (dpca.eof(form(each), 2, missing="mean").eigenvalues for each in (marked, values))
    np.testing.assert_allclose(found, expected)
    assert marked[3, 1] == marker


def test_a_large_variable_that_xarray_opened(tmp_path, monkeypatch):
    monkeypatch.setattr("dpca.fields.gather.UNREAD_BYTES", 0)
    values = np.random.default_rng(0).standard_normal((30, 4))
    values[:, 1] = -999
    xr.DataArray(values, dims=("time", "cell"), name="x").to_netcdf(tmp_path / "x.nc")
    with xr.open_dataarray(tmp_path / "x.nc") as data:
        assert dpca.eof(data, 2).info.masked_features == 1


@pytest.mark.parametrize("form", ["array", "dask array"])
def test_a_marker_among_integers_is_refused(form):
    values = np.random.default_rng(0).integers(0, 50, (30, 4))
    values[3, 1] = -9999
    with pytest.raises(dpca.DpcaError, match=r"holds -9999.*fill value"):
        dpca.eof(FORMS[form](values), 2)


@pytest.mark.parametrize("dtype", [int, float])
@pytest.mark.parametrize("form", ["labelled", "chunked"])
def test_a_real_value_can_be_kept(form, dtype):
    values = np.random.default_rng(0).integers(0, 50, (30, 4)).astype(dtype)
    values[3, 1] = -999
    modes = dpca.eof(FORMS[form](values).assign_attrs(dpca_markers="keep"), 2)
    np.testing.assert_allclose(modes.eigenvalues, np.linalg.eigvalsh(np.cov(values.T))[:1:-1])


def test_nullable_columns_through_xarray():
    frame = FORMS["frame"](np.random.default_rng(0).standard_normal((30, 4))).rename_axis("time")
    found, expected = (dpca.eof(each.to_xarray(), 2) for each in (frame.astype("Float64"), frame))
    np.testing.assert_allclose(found.eigenvalues, expected.eigenvalues)
