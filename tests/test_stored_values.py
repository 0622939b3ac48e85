"""Large strips are multiplied as they are stored, less an exact level. That loses no digit that matters."""

from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from layouts import LAYOUTS, laid_out, large_strips
from reference import assert_right, coslat, exact, field, with_spectrum

import dpca
from dpca.kernels import products
from dpca.kernels.levels import find_ground

quick = settings(max_examples=60, deadline=None, derandomize=True)


@quick
@given(arrays("f4", (2, 3, 4), elements=st.floats(width=32) | st.floats(100, 400, width=32)))
def test_a_level_comes_off_without_rounding(strips):
    ground = None
    for values in strips:
        with large_strips():
            ground = find_ground(values, slice(0, 4), ground)
        assert (ground is None) == (np.isnan(values).any(axis=0) != np.isnan(values).all(axis=0)).any()
        if ground is not None:
            np.testing.assert_array_equal(ground.keep, np.flatnonzero(~np.isnan(values[0])))
        if ground is not None and ground.level is not None:
            kept = values[:, ground.keep]
            np.testing.assert_array_equal(kept - ground.level, kept.astype(float) - ground.level)


@quick
@given(
    layout=st.sampled_from(list(LAYOUTS)),
    solver=st.sampled_from(["gram", "lanczos"]),
    chunks=st.tuples(st.integers(3, 60), st.integers(1, 6), st.integers(2, 8)),
    mean=st.sampled_from([0, 3, 288, -1e5]),
    land=st.sampled_from([0, 0.3]),
    dtype=st.sampled_from(["f4", "f8"]),
    standardize=st.booleans(),
)
def test_any_chunks_mean_and_mask(layout, solver, chunks, mean, land, dtype, standardize):
    data = field(dtype=dtype, mean=mean, land=land)
    chunked = data.chunk(dict(zip(data.dims, chunks, strict=True)))
    with laid_out(layout, block=8):
        modes = dpca.eof(chunked, 4, weights="coslat", solver=solver, standardize=standardize)
        np.testing.assert_allclose(modes.transform(chunked, "standard"), modes.scores("standard"), atol=1e-4)
    assert_right(modes, exact(data, coslat(data), standardize=standardize))
    np.testing.assert_array_equal(data, field(dtype=dtype, mean=mean, land=land))


def smooth_ocean(cycle):
    """Patterns of one sign over wide areas, on which a product's rounding errors add up."""
    data = field(240, 60, 120, dtype="f4", land=0.3)
    random, month = np.random.default_rng(0), np.arange(240) % 12
    waves = np.cos(np.arange(30)[:, None] * np.linspace(0, np.pi, 7200))
    anomalies = random.standard_normal((240, 30)) / np.arange(3, 33) @ waves
    values = 288 + anomalies + np.outer(cycle * np.cos(month * np.pi / 6), waves[1])
    return data.copy(data=values.reshape(data.shape).astype("f4")).where(data.notnull())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("cycle", "is_prepared"), [(1, False), (50, True)])
def test_smooth_kelvins_keep_their_digits(layout, cycle, is_prepared):
    data = smooth_ocean(cycle)
    months = data.astype(float).groupby("time.month")
    truth = exact(months - months.mean(), coslat(data))
    with laid_out(layout), patch.object(products, "_prepare", wraps=products._prepare) as prepare:
        modes = dpca.eof(
            data.chunk(time=60, lat=30), 10, weights="coslat", deseasonalize="month", solver="lanczos"
        )
    assert prepare.called == is_prepared
    assert_right(modes, truth)
    scores = truth.matrix @ modes.components().values.reshape(10, -1)[:, truth.columns].T
    np.testing.assert_allclose(modes.scores("standard"), scores / truth.eigenvalues[:10] ** 0.5, atol=5e-5)


@pytest.mark.parametrize("shape", [(50_000, 20), (40_000, 128), (1100, 128), (40, 8000)])
@pytest.mark.parametrize("mean", [7, 14])
def test_a_weak_trend_beside_a_mean(shape, mean):
    """Its scores have one sign for long runs, so that their products with the mean pile up."""
    values = with_spectrum(*shape, 0.027 ** (np.minimum(np.arange(20), 12) / 7))
    values = values[np.argsort(values @ exact(values).components[7])]
    values = (values + mean * values.std()).astype("f4")
    modes, truth = dpca.eof(values, 8), exact(values)
    assert_right(modes, truth)
    error = abs(modes.eigenvalues.values / truth.eigenvalues[:8] - 1)
    assert (error <= modes.info.error + 1e-13).all()  # the SVD rounds too


def test_a_quiet_column_beside_loud_ones_keeps_its_regression():
    random = np.random.default_rng(0)
    signal = random.standard_normal(4000)
    values = 1e6 * (signal[:, None] + random.standard_normal((4000, 130)))
    values[:, 0] = 1e6 + signal
    values = values.astype("f4")
    modes = dpca.eof(xr.DataArray(values, dims=("time", "cell")), 1, solver="lanczos")
    anomalies = values[:, 0] - values[:, 0].mean(dtype=float)
    expected = anomalies @ modes.scores("standard").values[:, 0] / 3999
    np.testing.assert_allclose(modes.components("regression")[0, 0], expected, rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_kernels_see_held_strips_as_they_were_read(layout):
    data = field(land=0.3, dtype="f4").chunk(time=20, lat=3)
    with laid_out(layout):
        levelled = dpca.robust_pca(data, 3).eigenvalues
        with patch("dpca.blocked.reading.find_ground", return_value=None):
            plain = dpca.robust_pca(data, 3).eigenvalues
    np.testing.assert_allclose(levelled, plain, rtol=1e-5)


@pytest.mark.parametrize("mean", [0, 288])
def test_a_wild_first_sample_costs_no_pass(mean):
    values = with_spectrum(100_000, 30, 300 / np.arange(1, 31) ** 0.5)
    values[0] *= 200
    values = (values + mean).astype("f4")
    modes = dpca.eof(values, 5, solver="gram")
    assert (modes.info.passes, modes.info.precision) == (2, "float32")
    assert_right(modes, exact(values))
