"""`dpca.PCA` against scikit-learn's own checks and its full SVD."""

import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import with_spectrum
from sklearn import decomposition
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import dpca

X = with_spectrum(60, 8, 40 / np.arange(1.0, 9)) + np.arange(8)
FRAME = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(60) + 100)
INPUTS = {
    "numpy": X,
    "dask": da.from_array(X, chunks=(17, 5)),
    "unknown chunks": da.from_array(X, chunks=(17, 8))[da.ones(60, dtype=bool, chunks=17)],
    "pandas": FRAME,
    "dask frame": dd.from_pandas(FRAME, npartitions=3),
}


@parametrize_with_checks([dpca.PCA(), dpca.PCA(1, whiten=True)])
def test_scikit_learn_accepts_it(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize(("n_components", "whiten"), [(None, False), (3, True), (0.9, False)])
def test_it_agrees_with_the_full_svd(kind, n_components, whiten):
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    ours = dpca.PCA(n_components, whiten=whiten, tol=1e-12)
    scores = ours.fit_transform(INPUTS[kind])
    for name in vars(theirs):
        if name.endswith("_") and name != "components_":
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)
    signs = np.sign(np.sum(ours.components_ * theirs.components_, axis=1))
    assert_allclose(ours.components_ * signs[:, None], theirs.components_, atol=1e-6)
    for result in (scores, ours.transform(INPUTS[kind])):
        assert isinstance(result, np.ndarray if kind in ("numpy", "pandas") else da.Array)
        assert_allclose(np.asarray(result) * signs, theirs.transform(X), atol=1e-5)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(theirs.transform(X)), atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
@pytest.mark.parametrize(
    ("data", "rank"), [(X[:4], 3), (X[:, [0, 1, 0, 1, 1]], 2), (np.full((5, 3), 7.0), 0)]
)
def test_components_beyond_the_rank_are_orthonormal_and_empty(data, rank, wrap):
    pca, count = dpca.PCA(whiten=True), min(data.shape)
    scores = np.asarray(pca.fit_transform(wrap(data)))
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(count), atol=1e-10)
    assert np.count_nonzero(pca.explained_variance_) == rank
    assert_allclose(scores.var(axis=0, ddof=1), np.arange(count) < rank, atol=1e-8)
    assert_allclose(pca.transform(data), scores, atol=1e-8)
    assert_allclose(pca.inverse_transform(scores), data, atol=1e-8)


def test_fit_transform_reads_no_more_than_fit_and_transform_is_lazy():
    reads = []
    data = INPUTS["dask"].map_blocks(lambda block: reads.append(block.shape) or block, meta=X[:0])
    pca = dpca.PCA(3).fit(data)
    in_fit = len(reads)
    pca.transform(data)
    assert 0 < len(reads) == in_fit
    dpca.PCA(3).fit_transform(data).compute()
    assert len(reads) == 2 * in_fit


def test_a_grid_search_finds_the_components_that_matter():
    y = decomposition.PCA(3).fit_transform(X)[:, 2]
    pipeline = make_pipeline(dpca.PCA(), LinearRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 5]}, cv=2).fit(X, y)
    assert search.best_params_ == {"pca__n_components": 5}


def test_names_go_in_and_come_out():
    pca = dpca.PCA(2).set_output(transform="pandas")
    scores = pca.fit_transform(FRAME)
    assert list(scores) == ["pca0", "pca1"]
    assert scores.index.equals(FRAME.index)
    assert_allclose(pca.fit_transform(INPUTS["dask frame"]), scores, atol=1e-4)
    assert list(pca.feature_names_in_) == list(FRAME)
    with pytest.raises(ValueError, match="feature names should match"):
        pca.transform(INPUTS["dask frame"][list("hgfedcba")])


@pytest.mark.parametrize("where", [np.s_[3, 4], np.s_[3], np.s_[:, 4]])
def test_nan_in_dask_input_is_refused(where):
    data = X.copy()
    data[where] = np.nan
    with pytest.raises(dpca.DataError, match="X contains NaN"):
        dpca.PCA(2).fit(da.from_array(data))


@pytest.mark.parametrize("n_components", [0, 9, 1.5, "most"])
def test_a_bad_count_is_refused(n_components):
    with pytest.raises(dpca.OptionError, match="n_components"):
        dpca.PCA(n_components).fit(X)


def test_without_scikit_learn_it_says_how_to_get_it():
    code = "import sys; sys.modules['sklearn'] = None; import dpca; dpca.PCA"
    assert (
        "pip install scikit-learn"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_batches_that_drop_nothing_give_the_full_fit(wrap):
    ours, theirs = dpca.PCA(tol=1e-12), decomposition.PCA().fit(X)
    for batch in np.split(X, [3, 4, 30]):
        ours.partial_fit(wrap(batch))
    for name in ("explained_variance_", "explained_variance_ratio_", "mean_", "n_samples_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-6)


def test_batches_that_drop_components_stay_within_the_bound():
    ours, theirs = dpca.PCA(4).fit(X[:20]), decomposition.PCA(4).fit(X)
    ours.partial_fit(X[20:40]).partial_fit(X[40:])
    shortfall = theirs.explained_variance_ / ours.explained_variance_ - 1
    assert (shortfall > 0).all() and (shortfall <= ours.info_.error).all() and ours.info_.error[0] < 0.1
    assert_allclose(ours.explained_variance_ / ours.explained_variance_ratio_, X.var(axis=0, ddof=1).sum())


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("n_components", [3, None])
def test_the_likelihood_is_scikit_learns_whatever_the_whitening(kind, n_components):
    theirs = decomposition.PCA(n_components).fit(X)
    ours = dpca.PCA(n_components, whiten=True, tol=1e-12).fit(INPUTS[kind])
    assert_allclose(ours.score_samples(INPUTS[kind]), theirs.score_samples(X), rtol=1e-9)
    assert_allclose(ours.score(INPUTS[kind]), theirs.score(X), rtol=1e-9)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)


def test_the_likelihood_of_wide_float32_data_takes_one_read():
    values = (with_spectrum(30, 200, 90 / np.arange(1.0, 30)) + 288).astype("f4")
    reads = []
    lazy = da.from_array(values[20:], (10, 50)).map_blocks(lambda b: reads.append(1) or b, meta=values[:0])
    theirs = decomposition.PCA(4, svd_solver="full").fit(values[:20].astype(float))
    found = dpca.PCA(4).fit(values[:20]).score_samples(lazy).compute()
    assert_allclose(found, theirs.score_samples(values[20:].astype(float)), rtol=1e-4)
    assert len(reads) == 4


def test_a_singular_law_has_no_likelihood():
    pca = dpca.PCA().fit(X[:5])
    assert pca.score(X) == -np.inf
    with pytest.raises(dpca.DataError, match="singular"):
        pca.get_precision()


@pytest.mark.parametrize("method", ["fit", "transform", "score", "partial_fit"])
@pytest.mark.parametrize("where", [np.s_[3, 4], np.s_[3], np.s_[:, 4], np.s_[:]])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
def test_values_that_are_not_finite_are_refused(method, where, value, message):
    data = X.copy()
    data[where] = value
    with pytest.raises(dpca.DataError, match=message):
        getattr(dpca.PCA(2).fit(X), method)(data)


@pytest.mark.parametrize("mean", [0, 1e4])
def test_transform_keeps_its_digits_beside_a_large_mean(mean):
    values = (X + mean).astype("f4")
    pca = dpca.PCA(3).fit(values)
    assert_allclose(pca.transform(values), (values.astype(float) - pca.mean_) @ pca.components_.T, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_mle_chooses_as_scikit_learn_does(seed):
    values = np.random.default_rng(seed).standard_normal((80, 12)) * (1 + 4 / np.arange(1, 13) ** 1.5)
    theirs, ours = decomposition.PCA("mle").fit(values), dpca.PCA("mle")
    assert ours.fit_transform(da.from_array(values, (30, 12))).shape == (80, theirs.n_components_)
    assert_allclose(ours.noise_variance_, theirs.noise_variance_)
    assert ours.partial_fit(values).n_components_ == theirs.n_components_
    with pytest.raises(dpca.OptionError, match="mle"):
        ours.fit(values[:5])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(9000, 70), (40, 20_000)])
def test_transform_in_many_patches_keeps_its_digits_beside_a_large_mean(shape, order):
    X = np.asarray(1000 + np.random.default_rng(0).standard_normal(shape), np.float32, order)
    model = dpca.PCA(3).fit(X)
    expected = (X.astype(float) - model.mean_) @ model.components_.T
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-5 * abs(expected).max())
    X[-1, -1] = np.nan
    with pytest.raises(dpca.DataError, match="NaN"):
        model.transform(X)


def test_a_long_past_costs_a_batch_no_pass():
    values = (np.random.default_rng(0).standard_normal((200_000, 30)) / np.arange(1, 31) ** 0.5).astype("f4")
    pca = dpca.PCA(5).fit(values[:100_000]).partial_fit(da.from_array(values[100_000:], (5000, -1)))
    assert (pca.info_.passes, pca.info_.precision) == (2, "float32")


def test_masked_values_are_not_data():
    pca, masked = dpca.PCA(2).fit(X), np.ma.masked_equal(X, X[3, 2])
    for use in (pca.transform, dpca.PCA(2).fit, pca.score):
        with pytest.raises(dpca.DataError, match="NaN"):
            use(masked)
    scores = pca.transform(da.from_array(masked, (17, 5))).compute()
    assert np.isnan(scores[3]).all()
    assert_allclose(np.delete(scores, 3, axis=0), pca.transform(np.delete(X, 3, axis=0)), atol=1e-9)
