"""Outputs are whole or absent, and never cost the user an input or an earlier output."""

import os
import subprocess
import sys
import threading
import time
from uuid import uuid4

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import xarray as xr
from distributed import Client, Event
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import field

import dpca
from dpca.fields.writing import check_output, write_dataset, written_whole

SST = field(12, 3, 4, land=0.2).to_dataset()
SECRET = "dummy-secret"


@pytest.fixture(params=["out.zarr", "out.nc"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture(scope="module")
def s3_options():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield {
        "key": "dummy",
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
    }
    server.stop()


@pytest.fixture
def s3(s3_options, monkeypatch):
    """The file system, and the URL of an empty bucket."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    files, bucket = fsspec.filesystem("s3", **s3_options), uuid4().hex
    files.mkdir(bucket)
    return files, f"s3://{bucket}"


def failing(message="No space left on device"):
    def block(values):
        if values[0] >= 6:
            raise OSError(message)
        return values

    return xr.Dataset({"x": ("time", da.arange(9, chunks=3).map_blocks(block, meta=np.array((), int)))})


@settings(derandomize=True, max_examples=10, deadline=None)
@given(cuts=st.sets(st.integers(1, 11)), name=st.sampled_from(["out.zarr", "out.nc"]))
def test_any_chunking_is_written(tmp_path_factory, cuts, name):
    path = tmp_path_factory.mktemp("chunks") / "new" / name
    write_dataset(SST.chunk(time=tuple(np.diff([0, *sorted(cuts), 12]).tolist()), lon=(1, 3)), path)
    xr.testing.assert_identical(xr.load_dataset(path), SST)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("error")
def test_awkward_datasets_are_written_without_a_warning(path):
    data = SST.stack(cell=["lat", "lon"]).assign_attrs(flag=True, none=None, nested={"a": 1}, names=["a"])
    data = data.assign(wave=data.sst.variable * 1j).assign_coords(site=("time", np.array(["é", None] * 6)))
    data["sst"].encoding = {"dtype": "int8", "scale_factor": 9.0, "chunks": (5, 5)}
    write_dataset(data.chunk(time=4), path)
    back = xr.load_dataset(path, **({"auto_complex": True} if path.suffix == ".nc" else {}))
    for name in ("sst", "wave", "lat"):
        np.testing.assert_array_equal(back[name], data[name])
    assert back["site"].values[:2].tolist() == ["é", ""]
    assert back.attrs == {"flag": "true", "none": "null", "nested": '{"a": 1}', "names": '["a"]'}


def test_workers_write_their_own_chunks(tmp_path, monkeypatch):
    makers = da.zeros(9, chunks=((2, 4, 3),)).map_blocks(lambda block: block + os.getpid())
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        monkeypatch.chdir(tmp_path)  # which the workers do not follow
        gather, gathered = client.gather, []
        monkeypatch.setattr(
            client, "gather", lambda *a, **k: gathered.append(gather(*a, **k)) or gathered[-1]
        )
        for name in ("out.zarr", "out.nc"):
            write_dataset(xr.Dataset({"pid": ("x", makers)}), name)
            assert set(xr.load_dataset(name)["pid"].values) <= set(client.run(os.getpid).values())
        assert gathered
        assert not any(str(pid) in repr(gathered) for pid in client.run(os.getpid).values())


def test_a_failure_names_the_place_and_keeps_the_old_output(path):
    write_dataset(SST, path)
    with pytest.raises(dpca.DataError, match=f"{path.name}.*No space left"):
        write_dataset(failing(), path, overwrite=True)
    xr.testing.assert_identical(xr.load_dataset(path), SST)
    write_dataset(SST.rename(sst="new"), path, overwrite=True)
    assert list(xr.load_dataset(path)) == ["new"]


@pytest.mark.parametrize(
    "mishap",
    [
        "data = data.map_blocks(lambda block: os._exit(9), meta=data._meta)",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))",
    ],
    ids=["killed", "disk full"],
)
def test_a_process_that_cannot_finish_leaves_no_output(path, mishap):
    code = f"""
import os, resource, dask.array, xarray
from dpca.fields.writing import write_dataset
data = dask.array.random.default_rng(0).random(100_000, chunks=50_000)
{mishap}
write_dataset(xarray.Dataset({{"x": ("time", data)}}), {str(path)!r})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 9 or f"Cannot write {path}" in done.stderr
    assert not path.exists()
    assert not list(path.parent.glob("*/out.zarr/zarr.json"))


def test_other_files_are_written_whole_too(tmp_path):
    path = tmp_path / "scores.csv"
    with written_whole(path, False) as draft:
        draft.write_text("old")
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), written_whole(path, True) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_output_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "scores.csv"
    with pytest.raises(dpca.OptionError, match="already exists"), written_whole(path, False) as draft:
        draft.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"


@pytest.mark.parametrize(
    ("output", "source"),
    [
        ("data/in.zarr/", "./data/in.zarr"),
        ("data/in.zarr/model", "data/in.zarr"),
        ("data", "data/in.zarr"),
        ("link", "data/in.zarr"),
        ("data/in.zarr", "link/sst"),
        ("data/in.zarr", "d*/*.zarr"),
        ("data/in.zarr", "l?nk"),
    ],
)
def test_an_input_is_refused_even_with_overwrite(tmp_path, monkeypatch, output, source):
    monkeypatch.chdir(tmp_path)
    write_dataset(SST, "data/in.zarr")
    (tmp_path / "link").symlink_to("data/in.zarr")
    with pytest.raises(dpca.OptionError, match="the input"):
        check_output(output, overwrite=True, inputs=[source])
    check_output("other.zarr2", overwrite=True, inputs=[source, "other.zarr"])


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_failed_write_waits_for_the_chunks_in_hand(tmp_path, name):
    both, finished = threading.Barrier(2), []

    def block(values):
        both.wait(10)
        if values[0]:
            raise OSError("No space left on device")
        time.sleep(0.3)
        finished.append(True)
        return values

    data = xr.Dataset({"x": ("time", da.arange(2, chunks=1).map_blocks(block, meta=np.array((), int)))})
    with dask.config.set(num_workers=2), pytest.raises(dpca.DataError, match="No space"):
        write_dataset(data, tmp_path / name)
    assert finished
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_failed_write_on_workers_leaves_nothing(tmp_path, name):
    def block(values):
        if values[0]:
            Event("started").wait(30)
            raise OSError("No space left on device")
        Event("started").set()
        time.sleep(1)
        Event("finished").set()
        return values

    data = xr.Dataset({"x": ("time", da.arange(2, chunks=1).map_blocks(block, meta=np.array((), int)))})
    with Client(n_workers=1, threads_per_worker=2, dashboard_address="127.0.0.1:0"):
        with pytest.raises(dpca.DataError, match="No space"):
            write_dataset(data, tmp_path / name)
        assert Event("finished").is_set()
    assert not list(tmp_path.iterdir())


def test_ordinary_folders_and_impossible_places_are_refused(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(dpca.OptionError, match="not a Zarr store"):
        write_dataset(SST, tmp_path, overwrite=True)
    with pytest.raises(dpca.OptionError, match="not a folder"):
        check_output(tmp_path / "thesis.txt/out.nc", overwrite=False)


@pytest.mark.parametrize("name", ["model.zarr", "model.nc"])
def test_models_go_to_s3_and_back(s3, s3_options, name):
    files, bucket = s3
    url, modes = f"{bucket}/{name}", dpca.eof(SST, 3)
    dpca.eof([SST.sst, SST.sst], 2).save(url, storage_options=s3_options)
    with pytest.raises(dpca.OptionError, match="already exists"):
        modes.save(url, storage_options=s3_options)
    with pytest.raises(dpca.OptionError, match="the input"):
        check_output(url, overwrite=True, inputs=[f"{bucket}/mod*"], storage_options=s3_options)
    modes.save(url, overwrite=True, storage_options=s3_options)
    with pytest.raises(dpca.DataError, match=name) as failure:
        write_dataset(failing(f"refused {SECRET}"), url, overwrite=True, storage_options=s3_options)
    assert SECRET not in str(failure.value)
    xr.testing.assert_identical(dpca.load(url, s3_options).components(), modes.components())
    assert not [key for key in files.find(bucket) if "sst_" in key or "unfinished" in key]


def test_a_broken_move_on_s3_is_not_a_store_and_can_be_run_again(s3, s3_options, monkeypatch):
    files, bucket = s3
    url = f"{bucket}/out.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(files, "copy", lambda *_: failing().compute())
        with pytest.raises(dpca.DataError, match=r"whole output is at .*\.partial"):
            write_dataset(SST, url, storage_options=s3_options)
    assert not files.exists(f"{url}/zarr.json")
    write_dataset(SST, url, storage_options=s3_options)
    xr.testing.assert_identical(xr.open_zarr(url, storage_options=s3_options), SST)
