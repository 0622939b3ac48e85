"""Strips of rows that are read anew rely on what the survey found, and look at no value again."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import laid_out
from reference import assert_right, coslat, exact, field

import dpca
from dpca.blocked import reading
from dpca.fields.reading import chunks
from dpca.solvers import planner


@contextmanager
def unheld_rows():
    with laid_out("rows", block=8), patch.object(planner, "_filled", lambda _, __, tiling, *___: tiling):
        yield


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    solver=st.sampled_from(["gram", "lanczos", "tsqr"]),
    sizes=st.tuples(st.integers(3, 60), st.integers(1, 6), st.integers(2, 8)),
    mean=st.sampled_from([0, 3, 288, -1e4]),
    land=st.sampled_from([0, 0.3]),
    first=st.sampled_from([1, 0, 30]),
    tol=st.sampled_from([1e-5, 1e-8]),
    standardize=st.booleans(),
)
def test_any_chunks_mean_and_first_sample(solver, sizes, mean, land, first, tol, standardize):
    data = field(dtype="f4", mean=mean, land=land)
    data[0] *= first
    before, chunked = data.copy(), data.chunk(dict(zip(data.dims, sizes, strict=True)))
    with unheld_rows():
        modes = dpca.eof(chunked, 4, weights="coslat", solver=solver, tol=tol, standardize=standardize)
    assert modes.info.reads == modes.info.passes
    assert_right(modes, exact(data, coslat(data), standardize=standardize), tol)
    np.testing.assert_array_equal(data, before)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_only_the_survey_searches(tmp_path, missing, center):
    data = field(dtype="f4", land=0.3).rename("sst")
    gappy = data.notnull() & (data.lat == data.lat[2]) & (missing == "drop")
    marked = data.where(~gappy | (data.time != data.time[37])).fillna(-999)
    marked.chunk(time=10).to_zarr(tmp_path / "a.zarr", consolidated=False)
    with (
        unheld_rows(),
        patch.object(chunks, "masked", wraps=chunks.masked) as search,
        patch.object(reading, "find_ground", wraps=reading.find_ground) as look,
    ):
        options = {"weights": None, "solver": "lanczos", "missing": missing, "center": center}
        modes = dpca.eof(tmp_path / "a.zarr", 4, **options)
    assert modes.info.reads >= 3
    assert search.call_count == 6
    assert look.call_count <= 6
    assert_right(modes, exact(data.where(~gappy), center=center))


@pytest.mark.parametrize("gap", [np.s_[7], np.s_[7, 2, 3]], ids=["empty sample", "gap"])
def test_gaps_are_found_in_each_pass(tmp_path, gap):
    data = field(dtype="f4").rename("sst")
    data[gap] = np.nan
    data.fillna(-999).chunk(time=10).to_zarr(tmp_path / "a.zarr", consolidated=False)
    with unheld_rows():
        modes = dpca.eof(tmp_path / "a.zarr", 4, weights=None, solver="lanczos", missing="mean")
    filled = data.dropna("time", how="all").astype(float)
    truth = exact(filled.fillna(filled.mean("time")))
    np.testing.assert_allclose(modes.eigenvalues, truth.eigenvalues[:4], rtol=1e-5)
