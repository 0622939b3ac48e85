"""Correspondence analysis, against the SVD of the standardised residuals and against prince."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from routes import assert_same, main_routes

import dpca
from dpca.blocked.passes import Passes
from dpca.cli.main import main
from dpca.fields.reading import categories


def counts(n=30, p=7, seed=0):
    random = np.random.default_rng(seed)
    return random.poisson(random.gamma(2, 3, (n, 3)) @ random.gamma(1, 1, (3, p))) + 1


def survey(n=200):
    random = np.random.default_rng(0)
    trait = random.normal(size=n)

    def answer(*levels):
        return np.array(levels, object)[
            np.digitize(trait + random.normal(size=n), [-1, 0.3, 1]) % len(levels)
        ]

    return pd.DataFrame(
        {
            "age": answer("under 18", "about 30", "about 50", "over 65"),
            "land": answer("NA", "ZA", None),
            "smokes": trait > 0.5,
            "pet": pd.Categorical(answer("cat", "dog"), ["cat", "dog", "emu"]),
        }
    )


def exact(table):
    """The inertias, and the principal coordinates of the rows and columns."""
    shares = table / table.sum()
    rows, columns = shares.sum(1)[:, None], shares.sum(0)[:, None]
    left, singular, right = np.linalg.svd((shares - rows * columns.T) / np.sqrt(rows * columns.T), False)
    return singular**2, left * singular / np.sqrt(rows), right.T * singular / np.sqrt(columns)


def check(modes, inertias, rows, columns, tol=1e-5):
    count = modes.n_modes
    np.testing.assert_allclose(modes.eigenvalues, inertias[:count], rtol=tol)
    found = [
        modes.scores().values.reshape(-1, count),
        modes.components("regression").values.reshape(count, -1).T,
    ]
    found = np.vstack([part[~np.isnan(part[:, 0])] for part in found])
    expected = np.vstack([rows, columns])[:, :count]
    np.testing.assert_allclose(found, expected * np.sign((found * expected).sum(0)), atol=10 * tol)


@main_routes
def test_counts_on_a_grid_with_empty_rows_and_columns(route):
    data = route.field()
    data = data.copy(data=counts(len(data), data[0].size).reshape(data.shape).astype(float))
    data[3], data[:, 0, 1] = 0, 0
    data[5], data[:, 2, 2] = np.nan, np.nan
    table = np.nan_to_num(data.values.reshape(len(data), -1))
    table = table[table.any(1)][:, table.any(0)]
    modes = dpca.correspondence(route.chunk(data), 2, solver=route.solver, tol=1e-9)
    check(modes, *exact(table))
    assert (modes.info.empty_samples, modes.info.masked_features) == (2, 2)
    assert modes.total_variance == pytest.approx(scipy.stats.chi2_contingency(table).statistic / table.sum())
    assert_same(modes.transform(route.chunk(3 * data)), modes.scores())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(3, 30), st.integers(3, 30), st.integers(2, 30), st.integers(2, 30))
def test_any_shape_and_chunks(n, p, rows, columns):
    table = counts(n, p)
    modes = dpca.correspondence(reference.table(table, (rows, columns)), min(n, p) - 1)
    check(modes, *exact(table))
    np.testing.assert_allclose(modes.reconstruct(), table / table.sum(1, keepdims=True))


def test_tasks_read_their_own_chunks(monkeypatch):
    shared, run = [], Passes.run
    monkeypatch.setattr(
        Passes, "run", lambda self, *a, **k: shared.append(self.tiles.upstream) or run(self, *a, **k)
    )
    modes = dpca.correspondence(reference.table(counts(), (10, 4)), 2, solver="gram")
    assert modes.info.passes == len(shared) == 3
    assert not any(shared)


def test_agreement_with_prince():
    prince = pytest.importorskip("prince")
    table, new = (pd.DataFrame(counts(seed=seed), columns=list("abcdefg")) for seed in (0, 1))
    peer, modes = prince.CA(3, engine="scipy").fit(table), dpca.correspondence(table, 3)
    check(modes, peer.eigenvalues_, peer.row_coordinates(table), peer.column_coordinates(table))
    np.testing.assert_allclose(abs(modes.transform(new[new.columns[::-1]])), abs(peer.row_coordinates(new)))

    table = survey().drop(columns="land").astype(str)
    peer, modes = prince.MCA(2, engine="scipy").fit(table), dpca.multiple_correspondence(table, 2)
    check(modes, peer.eigenvalues_, peer.row_coordinates(table), peer.column_coordinates(table))


@pytest.mark.parametrize("source", ["pandas", "dask", "csv", "parquet", "large csv"])
def test_categories_from_every_source(source, tmp_path, monkeypatch):
    data = table = survey()
    monkeypatch.setattr(categories, "_TEXT_BYTES", 1500)
    monkeypatch.setattr(categories, "BLOCK_BYTES", 8000)
    if source == "large csv":
        monkeypatch.setattr(categories, "HELD_BYTES", 0)
    if source == "dask":
        data = dd.from_pandas(table, npartitions=3)
    elif source == "parquet":
        table.to_parquet(data := tmp_path / "in.parquet", row_group_size=70)
    elif source != "pandas":
        table.to_csv(data := tmp_path / "in.csv", index=False)
    modes = dpca.multiple_correspondence(data, 3)
    indicators = pd.get_dummies(table.astype(object).fillna("(missing)").astype(str), prefix_sep="=")
    assert modes.components()["feature"].values.tolist() == indicators.columns.tolist()
    check(modes, *exact(indicators.to_numpy(float)))
    assert modes.total_variance == pytest.approx(11 / 4 - 1)
    assert_same(modes.transform(table[:3]), modes.scores()[:3])


def test_which_columns_are_categories():
    table = survey(40).assign(name=[f"person {i}" for i in range(40)], rooms=np.arange(40) % 3 * 4.0 + 2)
    with pytest.warns(dpca.DpcaWarning, match="rooms"):
        modes = dpca.multiple_correspondence(table)
    assert modes.n_modes == 11 - 4
    assert modes.scores()["sample"][1] == "person 1"
    chosen = dpca.multiple_correspondence(table, var=["rooms", "pet"])
    assert chosen.components()["level"].values.tolist() == ["2", "6", "10", "cat", "dog"]
    with pytest.raises(dpca.DataError, match="'emu'"):
        chosen.transform(table.assign(pet="emu"))


@pytest.mark.parametrize(("value", "message"), [(-1, "negative"), (np.nan, "write 0"), (np.inf, "infinite")])
def test_a_bad_count_is_named(value, message):
    table = pd.DataFrame(counts(), columns=list("abcdefg"), dtype=float)
    modes = dpca.correspondence(table, 2)
    table.loc[4, "c"] = value
    for use in (dpca.correspondence, modes.transform):
        with pytest.raises(dpca.DataError, match=message) as error:
            use(table)
        assert "sample=4, feature=c" in str(error.value)


def test_refusals():
    for options in (
        {"standardize": True},
        {"sample_weights": np.ones(30)},
        {"missing": "mean"},
        {"n_modes": 7},
    ):
        with pytest.raises(dpca.OptionError, match=next(iter(options))):
            dpca.correspondence(counts(), **options)
    with pytest.raises(dpca.DataError, match="two rows"):
        dpca.correspondence(0 * counts())
    with pytest.raises(dpca.DataError, match="no variance"):
        dpca.correspondence(np.outer([1, 2, 7], [3, 5, 11]))
    with pytest.raises(dpca.DataError, match="10,000 categories"):
        dpca.multiple_correspondence(pd.DataFrame({"key": np.arange(10_001)}), var="key")


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize("command", ["correspondence", "multiple-correspondence"])
def test_the_command_line(command, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(counts(), columns=list("abcdefg")) if command == "correspondence" else survey()
    table.to_csv("in.csv", index=False)
    for line in (f"{command} in.csv -o m.{suffix} --scores s.csv", f"transform m.{suffix} in.csv -o new.nc"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(line.split())
    expected = getattr(dpca, command.replace("-", "_"))(table)
    assert_same(dpca.load(f"m.{suffix}").components("regression"), expected.components("regression"))
    assert_same(xr.load_dataarray("new.nc"), expected.scores())


def test_a_rerun_with_a_checkpoint_replaces_only_its_own_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey().to_csv("in.csv", index=False)
    line = "multiple-correspondence in.csv -o m.nc --scores s.csv"
    for more, status in [("--checkpoint state", 0), ("--checkpoint state", 0), ("", 2)]:
        with pytest.raises(SystemExit, match=f"^{status}$"):
            main(f"{line} {more}".split())
