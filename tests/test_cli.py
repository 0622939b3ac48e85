"""The command line, run in this process unless a test is about the process itself."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import fsspec.config
import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr

import dpca
from dpca.cli.actions import fit as fitting
from dpca.cli.main import main
from dpca.cli.output import Report, show
from dpca.cluster import signals
from dpca.options import Options

DPCA = [sys.executable, "-m", "dpca"]


@pytest.fixture
def sst(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = reference.field(land=0.1).rename("sst").assign_attrs(units="K")
    data.to_netcdf("in.nc")
    return data


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        if status:
            assert not printed.out
            return printed.err
        return json.loads(printed.out) if "--json" in line else printed.out

    return run


def eigenvalues(values, weights=1.0):
    matrix = (np.asarray(values, float) * weights).reshape(len(values), -1)
    matrix = matrix[:, ~np.isnan(matrix).any(axis=0)]
    return np.linalg.svd(matrix - matrix.mean(axis=0), compute_uv=False) ** 2 / (len(values) - 1)


def test_help_imports_nothing_heavy_and_lists_every_option():
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dpca", "fit", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "xarray", "dask"}
    assert all(f"--{option.name.replace('_', '-')} " in ended.stdout for option in fields(Options))


def test_version(run):
    assert run("--version") == f"dpca {dpca.__version__}\n"


def test_fit_agrees_with_an_svd_and_info_with_fit(sst, run):
    found = run("fit in.nc -o m.zarr --n-modes 3 --weights coslat --json")
    exact = eigenvalues(sst, reference.coslat(sst))
    np.testing.assert_allclose(found["eigenvalues"], exact[:3], rtol=1e-5)
    np.testing.assert_allclose(found["variance_fraction"], exact[:3] / exact.sum(), rtol=1e-5)
    assert found["cluster"]["kind"] == "threads"
    assert run("info m.zarr --json").items() <= found.items()
    assert "√cos(latitude)" in run("info m.zarr")


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("", {}),
        ("--standardize", {"standardize": True}),
        ("--standardize false", {"standardize": False}),
        ("--detrend", {"detrend": True}),
        ("--detrend 2 --n-modes 0.9", {"detrend": 2, "n_modes": 0.9}),
        ("--no-center --weights none", {"center": False, "weights": None}),
        ("--deseasonalize 2 --var sst --dim time", {"deseasonalize": 2, "var": "sst"}),
        ("--sign lat=-90:0,lon=0:", {"sign": {"lat": slice(-90, 0), "lon": slice(0, None)}}),
    ],
)
def test_fit_gives_the_model_that_python_gives(sst, run, words, options):
    run(f"fit {words} in.nc -o m.nc")
    xr.testing.assert_allclose(dpca.load("m.nc").components(), dpca.eof("in.nc", **options).components())


@pytest.mark.parametrize("area", ["mesh.nc:size,nz=1", "surface"])
def test_unlabelled_areas_follow_the_selection(sst, run, area):
    random = np.random.default_rng(0)
    values, sizes = random.normal(size=(20, 2, 30)), random.uniform(1, 9, (3, 30))
    data = {"t": (("time", "level", "node"), values), "surface": ("node", sizes[1])}
    xr.Dataset(data, {"level": [500.0, 850.0]}).to_netcdf("model.nc")
    xr.Dataset({"size": (("nz", "node"), sizes)}).to_netcdf("mesh.nc")
    found = run(f"fit model.nc --var t --area {area} --sel node=5:19 --sel level=850 -o m.nc --json")
    weights = np.sqrt(sizes[1, 5:20] / sizes[1, 5:20].mean())
    np.testing.assert_allclose(found["eigenvalues"], eigenvalues(values[:, 1, 5:20], weights)[:10], rtol=1e-5)
    run("transform m.nc model.nc -o s.nc")
    np.testing.assert_allclose(xr.load_dataarray("s.nc"), dpca.load("m.nc").scores(), atol=1e-8)


def test_transform_gives_an_index_of_unit_variance(sst, run):
    sst.to_netcdf("index.nc")
    run("fit index.nc -o m.nc")
    run("transform m.nc index.nc -o s.nc --scaling standard")
    np.testing.assert_allclose(xr.load_dataset("s.nc").scores.var("time", ddof=1), 1, rtol=1e-4)


def test_weights_and_transform_across_the_meridian(sst, run):
    weights = xr.DataArray(np.arange(1.0, 9), dims="lon", name="w")
    weights.to_netcdf("w.nc")
    west, east = sst["lon"].values[[-2, 1]]
    found = run(f"fit in.nc --sel lon={west}:{east} --weights w.nc:w -o m.nc --n-modes 3 --json")
    kept = [-2, -1, 0, 1]
    np.testing.assert_allclose(found["eigenvalues"], eigenvalues(sst[..., kept], weights.values[kept])[:3])
    run("transform m.nc in.nc -o s.zarr")
    np.testing.assert_allclose(dpca.open("s.zarr", "scores"), dpca.load("m.nc").scores(), atol=1e-8)


@pytest.mark.parametrize("scores", ["s.csv", "s.nc", "s.zarr"])
def test_scores_of_all_modes_rebuild_the_data(sst, run, scores):
    sst[:12].to_netcdf("year.nc")
    run(f"fit year.nc -o m.zarr --n-modes 11 --scores own-{scores}")
    run(f"transform m.zarr year.nc -o {scores} --sel month=3:5")
    run(f"reconstruct m.zarr --scores {scores} -o part.nc")
    run(f"reconstruct m.zarr --scores own-{scores} -o all.nc")
    xr.testing.assert_allclose(xr.load_dataarray("part.nc"), sst[2:5])
    xr.testing.assert_allclose(xr.load_dataarray("all.nc"), sst[:12])


@pytest.mark.parametrize(("words", "modes"), [("2", [2]), ("1,3", [1, 3]), ("1:3", [1, 2, 3])])
def test_reconstruct_from_some_modes(sst, run, words, modes):
    run("fit in.nc -o m.nc")
    run(f"reconstruct m.nc --modes {words} -o r.zarr")
    np.testing.assert_allclose(dpca.open("r.zarr", "sst"), dpca.load("m.nc").reconstruct(modes))


def test_a_table_keeps_its_labels_and_chosen_columns(sst, run):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), columns=list("abcd"))
    table.assign(town=list("rstuvwxyz")).to_csv("t.csv", index=False)
    found = run("fit t.csv --var a,b --var d -o m.nc --scores own.csv --json")
    np.testing.assert_allclose(found["eigenvalues"], np.linalg.eigvalsh(table[list("abd")].corr())[::-1])
    run("transform m.nc t.csv -o new.csv")
    assert list(pd.read_csv("new.csv")["town"]) == list("rstuvwxyz")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv"), pd.read_csv("own.csv"))


def test_transform_keeps_the_models_rule_for_gaps(sst, run):
    sst.where((sst["time"] != sst["time"][3]) | (sst["lat"] > 0)).to_netcdf("gaps.nc")
    run("fit gaps.nc -o m.nc --missing mean")
    run("transform m.nc gaps.nc -o s.nc")
    assert "--missing" in run("transform m.nc gaps.nc -o t.nc --missing raise", 2)


def test_plan_is_for_the_cluster_that_fit_starts(sst, run):
    for words in ("", "--threads 1", "--workers 1"):
        used, planned = (
            run(f"fit in.nc -o m.nc --overwrite {words} --json"),
            run(f"plan in.nc {words} --json"),
        )
        assert all(planned[key] == used["cluster"][key] for key in ("workers", "threads", "memory_limit"))
    assert used["cluster"]["kind"] == "local"
    planned = run("plan in.nc --workers 500 --threads 3 --memory-limit 2GB --json")
    assert (planned["workers"], planned["threads"], planned["memory_limit"]) == (500, 3, 2 * 10**9)


@pytest.mark.parametrize(
    "words",
    [
        "-o taken.nc",
        "-o m.nc --scores taken.nc",
        "-o m.nc --scores m.nc",
        "-o data/in.zarr --overwrite",
        "-o data --overwrite",
        "-o link --overwrite",
        "-o link/m.zarr --overwrite",
        "-o m.nc --checkpoint link/c",
        "-o m.zarr --checkpoint m.zarr/c",
        "-o c/m.zarr --checkpoint data",
        "-o in.nc --area in.nc:sst --overwrite",
    ],
)
def test_dangerous_outputs_are_refused_before_the_input_is_opened(sst, run, monkeypatch, words):
    sst.to_zarr("data/in.zarr", consolidated=False)
    Path("link").symlink_to("data/in.zarr")
    Path("taken.nc").write_text("mine")
    before = sorted(Path().rglob("*"))
    monkeypatch.delattr(fitting, "to_fit")
    assert run(f"fit data/in.zarr {words}", 2).count("\n") == 1
    assert sorted(Path().rglob("*")) == before


def test_the_model_is_never_overwritten_by_its_own_results(sst, run):
    run("fit in.nc -o m.zarr")
    for line in ("transform m.zarr in.nc -o m.zarr", "reconstruct m.zarr -o m.zarr/r.nc"):
        run(f"{line} --overwrite", 2)
    assert dpca.load("m.zarr").n_modes == 10


@pytest.mark.parametrize(
    "killed_in", ["dpca.Modes.save", "dpca.cli.actions.fit.write_scores", "dpca.cli.dispatch.show"]
)
def test_the_same_command_finishes_a_killed_fit(sst, run, monkeypatch, killed_in):
    def die(*_, **__):
        raise KeyboardInterrupt

    line = "fit in.nc -o m.zarr --scores s.csv --checkpoint c --weights none --json"
    with monkeypatch.context() as patch:
        patch.setattr(killed_in, die)
        run(line, 130)
    np.testing.assert_allclose(run(line)["eigenvalues"], eigenvalues(sst)[:10])
    assert len(pd.read_csv("s.csv")) == len(sst)


def test_the_same_command_runs_again_on_an_object_store(sst, run, tmp_path):
    there = f"memory://{tmp_path.name}"
    line = f"fit in.nc -o {there}/m.zarr --scores {there}/s.csv --checkpoint {there}/c --json"
    assert run(line)["eigenvalues"] == run(line)["eigenvalues"]


def test_a_checkpoint_is_not_resumed_on_another_level(sst, run):
    xr.concat([sst, 2 * sst], pd.Index([500, 850], name="level")).to_netcdf("levels.nc")
    run("fit levels.nc --sel level=500 -o a.nc --checkpoint c")
    assert "another job" in run("fit levels.nc --sel level=850 -o b.nc --checkpoint c", 2)


def test_a_checkpoint_lets_no_other_file_be_replaced(sst, run):
    line = "fit in.nc -o m.nc --scores s.csv --checkpoint c"
    run(line)
    assert "m.nc" in run(f"{line} --sign lat=0:90", 2)
    Path("s.csv").write_text("edited")
    assert "s.csv" in run(line, 2)
    run("fit in.nc -o m.nc --n-modes 2 --overwrite")
    assert "m.nc" in run(line, 2)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("absent.nc", "absent.nc"),
        ("in.nc --var wind", "sst"),
        ("in.nc --n-modes many", "many"),
        ("in.nc --weights cos", "coslat"),
        ("in.nc --area cells", "cells"),
        ("in.nc --sign north", "lat=38"),
        ("in.nc --memory-limit lots", "4GB"),
        ("in.nc --sel lat=100:110", "selects nothing"),
        ("in.nc --modes 3", "--n-modes"),
    ],
)
def test_a_mistake_is_one_line(sst, run, words, named):
    (line,) = run(f"fit {words} -o m.nc", 2).splitlines()
    assert named in line
    assert not Path("m.nc").exists()


def test_a_warning_is_one_line_and_leaves_the_json_alone(sst):
    xr.DataArray(np.outer(np.arange(9.0), np.arange(5.0)), dims=("time", "x"), name="v").to_netcdf("one.nc")
    words = ["fit", "one.nc", "-o", "m.nc", "--n-modes", "3", "--json"]
    ended = subprocess.run([*DPCA, *words], capture_output=True, text=True, check=True)
    assert json.loads(ended.stdout)["n_modes"] == 1
    (line,) = ended.stderr.splitlines()
    assert line.startswith("dpca: warning: The data has rank 1")


def test_json_is_strict(capsys):
    show(Report("", {"error": [np.inf, np.nan, 0.5]}), as_json=True)
    assert json.loads(capsys.readouterr().out) == {"error": [None, None, 0.5]}


# Signals the whole process group, as a terminal does, from Dask's own thread and so while the client waits.
SIGNALLING = """
import asyncio, os, sys, distributed
from dpca.cli.main import main

original = distributed.{method}

async def signalling(*arguments, **keywords):
    distributed.{method} = original
    running = asyncio.ensure_future(original(*arguments, **keywords))
    await asyncio.sleep({delay})
    os.killpg(0, {number})
    await asyncio.sleep(0.2)
    return await running

distributed.{method} = signalling
main(sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("method", "delay", "number"),
    [
        pytest.param("process.AsyncProcess.start", 0.2, signal.SIGINT, id="starting"),
        pytest.param("Client._gather", 0, signal.SIGINT, id="working"),
        pytest.param("LocalCluster._close", 0, signal.SIGINT, id="closing"),
        pytest.param("LocalCluster._close", 0, signal.SIGTERM, id="terminated closing"),
    ],
)
def test_a_signal_ends_quietly(sst, method, delay, number):
    script = SIGNALLING.format(method=method, delay=delay, number=int(number))
    ended = subprocess.run(
        [sys.executable, "-c", script, "fit", "in.nc", "-o", "m.nc", "--workers", "1"],
        capture_output=True,
        text=True,
        timeout=120,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (ended.returncode, ended.stderr.strip()) == (128 + number, ""), ended.stderr


def test_workers_leave_no_log_level_for_later_commands(sst, run):
    run("fit in.nc -o m.nc --workers 1")
    assert not [name for name in os.environ if name.startswith("DASK_LOGGING")]


def test_a_signal_is_put_off_once():
    reached = []
    with pytest.raises(SystemExit), signals.unwind_on_sigterm(), signals.put_off():
        for count in (1, 2):
            signal.raise_signal(signal.SIGTERM)
            reached.append(count)
    assert reached == [1]


def test_only_the_lead_rank_complains(sst, run, monkeypatch):
    for name, value in {"PMI_RANK": "2", "PMI_SIZE": "3", "MPI_LOCALNRANKS": "3"}.items():
        monkeypatch.setenv(name, value)
    assert run("fit in.nc -o m.nc --tol 7") == ""
    monkeypatch.setenv("PMI_RANK", "1")
    assert "tol" in run("fit in.nc -o m.nc --tol 7", 2)


def test_storage_options_reach_every_url_and_no_output(sst, run, monkeypatch, tmp_path):
    monkeypatch.setitem(fsspec.config.conf, "memory", {})
    option = '--storage-option token=hunter22 --storage-option extra={"key":"swordfish"}'
    printed = run(f"fit in.nc -o memory://{tmp_path.name}/m.zarr {option}")
    assert fsspec.filesystem("memory").storage_options == {"token": "hunter22", "extra": {"key": "swordfish"}}

    def fail(*_, **__):
        raise RuntimeError("hunter22 and swordfish were refused by memory://me:letmein@bucket/a?sig=letmein")

    monkeypatch.setattr(fitting, "to_fit", fail)
    printed += run(f"fit in.nc -o m.nc {option}", 1) + run("fit in.nc -o m.nc --storage-option hunter22", 2)
    assert "were refused" in printed
    assert not any(secret in printed for secret in ("hunter22", "swordfish", "letmein"))
