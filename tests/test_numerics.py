"""Inputs on which PCA tools commonly go wrong, against a float64 SVD."""

import numpy as np
import pytest
from layouts import LAYOUTS, laid_out
from reference import assert_right, exact, field, table, with_spectrum

import dpca

SOLVERS = ["auto", "gram", "tsqr", "lanczos", "lobpcg", "power"]


@pytest.fixture(params=LAYOUTS)
def layout(request):
    with laid_out(request.param, block=12):
        yield request.param


@pytest.fixture(params=SOLVERS)
def solver(request):
    return request.param


def test_pressure_in_one_long_float32_chunk():
    anomalies = with_spectrum(15_000, 200, np.arange(1.0, 201) ** -0.6)
    values = (101_325 + 10 * anomalies / anomalies.std()).astype("f4")
    for solver in ("auto", "lanczos"):
        modes = dpca.eof(table(values, (-1, -1)), solver=solver)
        assert_right(modes, exact(values))
        assert modes.info.precision == "float32"


def test_two_million_float32_rows_with_a_mean():
    values = np.random.default_rng(0).standard_normal((2_000_000, 12), "f4")
    values = values * np.arange(1, 13, dtype="f4") ** -0.55 / 20 + 10
    modes = dpca.eof(table(values, (250_000, -1)))
    truth = np.linalg.eigvalsh(np.cov(values.astype(float), rowvar=False))[::-1]
    np.testing.assert_allclose(modes.eigenvalues, truth[:10], rtol=1e-5)
    assert modes.info.passes == 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_first_mode_dwarfs_the_second(layout, solver, dtype):
    values = with_spectrum(300, 120, np.r_[100, np.arange(1.0, 120) ** -0.5], dtype=dtype)
    assert_right(dpca.eof(table(values, (70, 50)), 8, solver=solver), exact(values))


@pytest.mark.parametrize("n_modes", [10, 30])
def test_condition_number_of_1e10(layout, solver, n_modes):
    singular = np.r_[np.logspace(0, -10, n_modes), np.logspace(-10.2, -11, 40)]
    values = with_spectrum(200, 150, singular)
    modes = dpca.eof(table(values, (60, 40)), n_modes, solver=solver)
    assert modes.n_modes == n_modes
    # No float64 vector has a residual below eps·λ₁, which is far above the last of these eigenvalues.
    assert_right(modes, exact(values), residuals=False)


@pytest.mark.parametrize("spectrum", ["white", "flat"])
def test_flat_spectra_are_right_and_repeatable(layout, solver, spectrum):
    if spectrum == "white":
        values = np.random.default_rng(0).standard_normal((400, 300), "f4")
    else:
        values = with_spectrum(400, 300, np.arange(1.0, 301) ** -0.25, dtype="f4")
    modes, again = (dpca.eof(table(values, (200, 150)), solver=solver) for _ in range(2))
    assert_right(modes, exact(values))
    assert modes.eigenvalues.equals(again.eigenvalues)
    assert modes.components().equals(again.components())


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("scale", [1e-20, 1e-9, 1e20])
def test_any_scale(layout, solver, scale, standardize):
    values = ((with_spectrum(120, 90, 50 * np.arange(1.0, 90) ** -0.7) + 5) * scale).astype("f4")
    modes = dpca.eof(table(values, (50, 40)), 5, solver=solver, standardize=standardize)
    assert_right(modes, exact(values, standardize=standardize))
    np.testing.assert_allclose(
        modes.transform(table(values), "standard"), modes.scores("standard"), atol=1e-4
    )


def test_columns_of_unlike_scales_standardised(layout, solver):
    values = (
        (with_spectrum(150, 41, 50 * np.arange(1.0, 42) ** -0.7) + 3) * np.logspace(-20, 20, 41)
    ).astype("f4")
    modes = dpca.eof(table(values, (50, 20)), 5, solver=solver, standardize=True)
    assert_right(modes, exact(values, standardize=True))


def test_constant_cells_get_no_weight_and_reconstruct(layout, solver):
    data = field(dtype="f4", mean=280)
    data[:, :2] = 271.35
    modes = dpca.eof(data.chunk(time=25, lat=4), 4, solver=solver, standardize=True, weights=None)
    assert_right(modes, exact(data, standardize=True))
    assert modes.info.constant_features == 16
    assert abs(modes.components()[:, :2]).max() < 1e-6
    assert (modes.reconstruct()[:, :2] == np.float32(271.35)).all()


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_values(layout, solver, dtype):
    data = field(dtype=dtype, mean=5 - 3j, land=0.2)
    modes = dpca.eof(data.chunk(time=25, lon=3), 4, solver=solver, weights=None)
    truth = exact(data)
    assert_right(modes, truth)
    projection = truth.matrix @ truth.components[:4].conj().T @ truth.components[:4]
    anomalies = (modes.reconstruct() - data.mean("time")).values.reshape(60, -1)
    np.testing.assert_allclose(anomalies[:, truth.columns], projection, atol=2e-2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mean", [0, 300])
def test_rank_deficiency_is_named(layout, solver, dtype, mean):
    values = (with_spectrum(90, 70, [300, 200, 100]) + mean).astype(dtype)
    with pytest.warns(dpca.DpcaWarning, match="rank 3"):
        modes = dpca.eof(table(values, (40, 30)), 6, solver=solver)
    assert modes.n_modes == 3
    assert_right(modes, exact(values))


def test_default_count_stops_at_the_rank_without_a_warning(recwarn):
    assert dpca.eof(table(with_spectrum(50, 40, [3, 2, 1]))).n_modes == 3
    assert not recwarn


def test_more_modes_than_samples_names_the_most():
    with pytest.raises(dpca.OptionError, match="at most 7"):
        dpca.eof(field(n=8), 9)
    assert dpca.eof(field(n=8), 7).variance_fraction.sum() == pytest.approx(1)


@pytest.mark.parametrize("standardize", [False, True])
def test_uncentred_fractions_sum_to_one(layout, solver, standardize):
    data = field(n=30, mean=3)
    options = {"center": False, "standardize": standardize}
    modes = dpca.eof(data.chunk(time=11, lat=4), 30, solver=solver, weights=None, **options)
    assert_right(modes, exact(data, **options))
    assert modes.variance_fraction.sum() == pytest.approx(1)
    np.testing.assert_allclose(modes.reconstruct(), data, atol=1e-8)


@pytest.mark.parametrize("n_modes", [2, 3])
def test_equal_eigenvalues_give_their_subspace(layout, solver, n_modes):
    values = with_spectrum(200, 150, np.r_[3, 2, 2, np.arange(1.0, 140) ** -0.5])
    modes, truth = dpca.eof(table(values, (70, 60)), n_modes, solver=solver), exact(values)
    assert_right(modes, truth)
    inside = np.linalg.norm(modes.components().values[1:] @ truth.components[1:3].T, axis=1)
    np.testing.assert_allclose(inside, 1, atol=1e-5)
    assert modes.info.angle_error[0] < 0.01 < modes.info.angle_error[1]


def test_all_eigenvalues_equal(layout, solver):
    values = with_spectrum(100, 60, np.ones(60), dtype="f4")
    assert_right(dpca.eof(table(values, (40, 25)), 5, solver=solver), exact(values))


@pytest.mark.parametrize("fraction", [0.3, 0.9, 0.999999])
def test_a_fraction_gives_the_fewest_modes_that_reach_it(layout, solver, fraction):
    values = with_spectrum(200, 110, np.arange(1.0, 111) ** -0.5, dtype="f4")
    modes, truth = dpca.eof(table(values, (70, 60)), fraction, solver=solver), exact(values)
    assert modes.n_modes == 1 + np.argmax(np.cumsum(truth.eigenvalues) >= fraction * truth.eigenvalues.sum())
    assert_right(modes, truth)


@pytest.mark.parametrize("tol", [1e-2, 1e-9])
def test_the_tolerance_is_met_and_the_estimate_covers_the_error(layout, solver, tol):
    values = with_spectrum(300, 200, np.arange(1.0, 201) ** -0.4, dtype="f4")
    modes, truth = dpca.eof(table(values, (100, 100)), solver=solver, tol=tol), exact(values)
    assert_right(modes, truth, tol)
    assert (abs(modes.eigenvalues / truth.eigenvalues[:10] - 1) <= modes.info.error + 1e-14).all()
    cosines = abs((modes.components().values * truth.components[:10]).sum(axis=1))
    assert (np.sqrt(np.clip(1 - cosines**2 - 1e-6, 0, 1)) <= modes.info.angle_error).all()


def test_max_passes_raises_with_the_error_reached():
    values = np.random.default_rng(0).standard_normal((600, 500))
    with pytest.raises(dpca.ConvergenceError, match=r"after 3 passes.*error of \d\.\de-0\d"):
        dpca.eof(table(values), solver="lanczos", max_passes=3)


@pytest.mark.parametrize("seed", range(6))
def test_a_spectrum_that_falls_through_rounding_gives_no_false_mode(layout, solver, seed):
    values = with_spectrum(38, 22, 10.0 ** (-1.15 * np.arange(22)), seed)
    with pytest.warns(dpca.DpcaWarning, match="rank 1[12]"):
        modes = dpca.eof(table(values, (20, 9)), 15, solver=solver)
    truth = exact(values).eigenvalues[: modes.n_modes]
    # The last real modes have only a few digits, in the reference too.
    assert (abs(modes.eigenvalues / truth - 1) <= 1e-5 + 10 * modes.info.error).all()
    assert modes.info.error.max() < 0.01


def test_uncentred_gaps_across_a_whole_strip_take_the_mean(layout, solver):
    values = with_spectrum(60, 24, np.arange(24.0, 0, -1)) + 5
    values[10:15, :12] = values[20] = np.nan
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    filled[20] = np.nan
    modes = dpca.eof(table(values, (6, 6)), 3, solver=solver, center=False, missing="mean")
    assert_right(modes, exact(filled, center=False))


@pytest.mark.parametrize(("dtype", "value"), [("f4", 1e9), ("f8", 2e20)])
def test_a_huge_constant_column_hides_no_mode(layout, solver, dtype, value):
    values = with_spectrum(60, 24, np.arange(24.0, 0, -1), dtype=dtype)
    values[:, 0] = value
    modes = dpca.eof(table(values, (6, 6)), 3, solver=solver)
    assert modes.n_modes == 3
    assert_right(modes, exact(values))
