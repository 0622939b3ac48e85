"""The main steps on the workloads "maps" and "table" of the other suites, seven times the middling one."""

from collections.abc import Iterator
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

import dpca
from benchmarks.methods import plain_read
from benchmarks.wide import peers
from benchmarks.wide.commands import command, reading
from benchmarks.wide.timing import Case
from benchmarks.wide.uses import reconstruction
from benchmarks.workloads import N_MODES, open_array


def cases(folder: Path) -> Iterator[Case]:
    path = folder / "maps.zarr"
    with TemporaryDirectory() as scratch:
        fit = command("fit", path, "-o", f"{scratch}/model.zarr", "--overwrite")
        yield Case("dpca fit", fit, floors={"read": reading(path)})
        modes = cache(partial(dpca.eof, path))
        read = {"read": partial(plain_read, path)}
        yield Case("transform", lambda: modes().transform(path), floors=read, setup=modes)
        yield Case("regress", lambda: modes().regress(path), floors=read, setup=modes)
        yield Case("outliers", lambda: modes().outliers(path), floors=read, setup=modes)
        yield reconstruction(modes, scratch)
    yield from _estimator(open_array(folder / "table.zarr", chunks={}))


def _estimator(table: xr.DataArray) -> Iterator[Case]:
    X, read = table.data, {"read": partial(peers.read, table)}
    fitted = cache(lambda: dpca.PCA(N_MODES).fit(X))
    yield Case("PCA.fit, Dask array", lambda: dpca.PCA(N_MODES).fit(X), floors=read)
    for name, use in {
        "transform": lambda: fitted().transform(X).compute(),
        "score": lambda: fitted().score(X),
        "partial_fit": lambda: deepcopy(fitted()).partial_fit(X),
    }.items():
        yield Case(f"PCA.{name}, Dask array", use, floors=read, setup=fitted)
