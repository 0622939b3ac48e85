"""Write outputs whole or not at all, and never over an input."""

import glob
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import fsspec
import xarray as xr
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from dpca.blocked.resources import current_client, local_threads
from dpca.blocked.runners import compute_or_settle
from dpca.errors import DataError, DpcaError, OptionError, redact
from dpca.fields.reading.locations import ZARR_MARKERS, Location, scrubbed
from dpca.fields.reading.stores import store_at
from dpca.fields.storable import storable

Place = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None
_ADVICE = "Check that there is room, and that you and the workers may write there."
_ROOT = "zarr.json"  # without it, nothing opens a store
_UNFINISHED = ".dpca-unfinished"  # marks the remains of a move between prefixes, which may be written over


def check_output(
    path: Place, *, overwrite: bool, inputs: Iterable[Place] = (), storage_options: StorageOptions = None
) -> None:
    """Refuse an output whose writing would destroy something. `inputs` are paths, URLs or patterns."""
    check_apart(path, inputs, storage_options)
    with _writing(path, storage_options):
        target = _locate(path, storage_options)
        if not target.is_local and (glob.has_magic(target.path) or "/" not in target.path):
            raise OptionError(f"{target.name} is a pattern or a whole bucket. Name one output in a bucket.")
        files = target.filesystem
        files.invalidate_cache()
        if not files.exists(target.path):
            if target.is_local:
                _require_writable(target)
            return
        if files.isdir(target.path):
            names = {PurePosixPath(entry).name for entry in files.ls(target.path, detail=False)}
            if names.isdisjoint(ZARR_MARKERS):
                if _UNFINISHED in names:
                    return
                raise OptionError(
                    f"{target.name} is a folder and not a Zarr store, so it is never replaced. "
                    "Name a new output, which may be inside it."
                )
        elif target.is_local and not Path(target.path).is_file():
            raise OptionError(f"{target.name} is a device or a pipe. Name a file.")
        if not overwrite:
            raise OptionError(
                f"{target.name} already exists. Choose another name, or replace it with "
                "overwrite=True (--overwrite)."
            )


def check_apart(path: Place, inputs: Iterable[Place], storage_options: StorageOptions = None) -> None:
    """Refuse a place to write that is, holds or lies inside one of the inputs."""
    with _writing(path, storage_options):
        target = _locate(path, storage_options)
        for source in (os.fspath(given) for given in inputs):
            if _overlaps(target, source):
                raise OptionError(
                    f"The output {target.name} is, holds or lies inside the input {redact(source)}. "
                    "Choose another place for it."
                )


def sources_of(*data: xr.DataArray | xr.Dataset | None) -> tuple[str, ...]:
    """The files and stores that these were read from, as far as they remember."""
    encodings = [item.encoding for item in data if item is not None]
    found = (source for encoding in encodings for source in encoding.get("sources", [encoding.get("source")]))
    return tuple(dict.fromkeys(redact(source) for source in found if isinstance(source, str)))


@contextmanager
def written_whole(
    path: Place, overwrite: bool = False, storage_options: StorageOptions = None
) -> Iterator[Path]:
    """A temporary local path with the same name. What is written there becomes `path` if all goes well."""
    check_output(path, overwrite=overwrite, storage_options=storage_options)
    with _writing(path, storage_options):
        target = _locate(path, storage_options)
        final = Path(target.path).resolve() if target.is_local else None
        if final:
            final.parent.mkdir(parents=True, exist_ok=True)
        beside = final and final.parent  # a rename is atomic only within one file system
        with TemporaryDirectory(".partial", ".dpca-", beside, ignore_cleanup_errors=True) as folder:
            draft = Path(folder, PurePosixPath(target.path).name)
            yield draft
            check_output(path, overwrite=overwrite, storage_options=storage_options)
            if final:
                _rename(draft, final)
            else:
                target.filesystem.put_file(str(draft), target.path)


def write_dataset(
    dataset: xr.Dataset, path: Place, *, overwrite: bool = False, storage_options: StorageOptions = None
) -> None:
    """Write NetCDF if `path` ends in .nc or .nc4, and else Zarr. Dask's workers write their own chunks."""
    check_output(path, overwrite=overwrite, storage_options=storage_options)
    with _writing(path, storage_options):
        target, dataset = _locate(path, storage_options), storable(dataset)
        if PurePosixPath(target.path).suffix.lower() in (".nc", ".nc4"):
            with written_whole(path, overwrite, storage_options) as draft:
                _write_netcdf(dataset, draft)
        elif target.is_local:
            with written_whole(path, overwrite) as draft:
                _write_zarr(dataset, target.at(str(draft)))
        else:
            staged = target.at(f"{target.path}.{uuid4().hex[:8]}.partial")
            try:
                _write_zarr(dataset, staged)
                check_output(path, overwrite=overwrite, storage_options=storage_options)
            except BaseException:
                with suppress(Exception):
                    staged.filesystem.rm(staged.path, recursive=True)
                raise
            with _writing(path, storage_options, f"The whole output is at {staged.name}: move it yourself."):
                _move(staged, target)
            with suppress(OSError):
                staged.filesystem.rm(staged.path, recursive=True)


def lacking_chunks(store: Any) -> list[str]:
    """The arrays of a store written here that lack a chunk, which Zarr would read as fill values."""
    arrays = zarr.open_group(store, mode="r").arrays()
    return sorted(name for name, array in arrays if array.size and array.nchunks_initialized < array.nchunks)


def _write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    encoding: dict[Any, dict[str, Any]] = {}
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "iuf" and variable.ndim and variable.size:
            chunks = [sizes[0] for sizes in variable.chunks] if variable.chunks else None
            encoding[name] = {"fletcher32": True, "chunksizes": chunks}
            if name in dataset.dims and "_FillValue" not in variable.attrs:
                encoding[name]["_FillValue"] = None  # CF allows none on an axis
    is_complex = any(variable.dtype.kind == "c" for variable in dataset.variables.values())
    write = partial(
        dataset.to_netcdf, path, engine="netcdf4", encoding=encoding, auto_complex=is_complex or None
    )
    if any(variable.chunks for variable in dataset.variables.values()):
        _write_chunks(write(compute=False))
    else:
        write()


def _write_chunks(chunks: Any) -> None:
    """If one fails, wait for the others. They would write to a file that is being closed or removed."""
    if (client := current_client()) is None:
        with ThreadPoolExecutor(local_threads()) as pool:
            chunks.compute(pool=pool)
    else:
        compute_or_settle(client, chunks)


def _write_zarr(dataset: xr.Dataset, place: Location) -> None:
    files, root = place.filesystem, f"{place.path}/{_ROOT}"
    store: Any = (
        LocalStore(place.path) if place.is_local else FsspecStore.from_mapper(files.get_mapper(place.path))
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        chunks = dataset.to_zarr(
            store,
            mode="w-",
            zarr_format=3,
            consolidated=True,
            encoding={name: {"compressors": ZstdCodec(checksum=True)} for name in dataset.variables},
            write_empty_chunks=True,
            compute=False,
        )
    metadata = files.cat_file(root)
    files.rm_file(root)
    _write_chunks(chunks)
    files.pipe_file(root, metadata)
    if lacking := lacking_chunks(store_at(place, zipped=False)):
        raise OSError(f"chunks of {lacking[0]!r} did not arrive, as when the workers have disks of their own")


def _rename(draft: Path, final: Path) -> None:
    if not final.exists() or (draft.is_file() and final.is_file()):
        draft.replace(final)
        return
    old = draft.with_name(f"old-{draft.name}")  # no rename replaces a folder
    try:
        final.rename(old)
        draft.rename(final)
    finally:
        if old.exists() and not final.exists():
            old.rename(final)


def _move(staged: Location, target: Location) -> None:
    """Object stores cannot rename, so the old root's metadata goes first and the new one's comes last."""
    files, flag = target.filesystem, f"{target.path}/{_UNFINISHED}"
    old = [path for path in files.find(target.path) if path != flag]
    keys = [path.removeprefix(f"{staged.path}/") for path in files.find(staged.path)]
    files.pipe_file(flag, f"The whole store is at {staged.name}".encode())
    roots = {f"{target.path}/{name}" for name in ZARR_MARKERS}.intersection(old)
    for paths in (roots, set(old) - roots):
        if paths:
            files.rm(sorted(paths))
    for batch in ([key for key in keys if key != _ROOT], [_ROOT]):
        files.copy([f"{staged.path}/{key}" for key in batch], [f"{target.path}/{key}" for key in batch])
    files.rm_file(flag)


def _locate(path: Place, storage_options: StorageOptions) -> Location:
    url = os.fspath(path)
    filesystem, inner = fsspec.url_to_fs(url, **(storage_options or {}))
    return Location(redact(url), inner.rstrip("/") or "/", filesystem)


def _require_writable(target: Location) -> None:
    folder = next(parent for parent in Path(target.path).resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OptionError(f"Cannot write {target.name}: {folder} is not a folder that you may write in.")


def _overlaps(target: Location, source: str) -> bool:
    files, url = target.filesystem, source.rpartition("::")[2] if "://" in source else source
    protocols = [files.protocol] if isinstance(files.protocol, str) else files.protocol
    if fsspec.utils.get_protocol(url) not in protocols:
        return False
    path = fsspec.core.strip_protocol(url)
    paths = [path, *(files.glob(path) if glob.has_magic(path) else ())]
    return any(
        ours.is_relative_to(theirs) or theirs.is_relative_to(ours)
        for ours in _spellings(target.path, target.is_local)
        for path in paths
        for theirs in _spellings(path, target.is_local)
    )


def _spellings(path: str, is_local: bool) -> set[Path]:
    """A path as it was given and with its links followed."""
    return {Path(os.path.normpath(path)), Path(path).resolve()} if is_local else {Path(path)}


@contextmanager
def _writing(path: Place, storage_options: StorageOptions, advice: str = _ADVICE) -> Iterator[None]:
    """Report any library's failure as an error that names the place and holds no secret."""
    try:
        yield
    except (DpcaError, MemoryError):
        raise
    except Exception as error:
        reason = scrubbed(error, storage_options)
        raise DataError(f"Cannot write {redact(os.fspath(path))} ({reason}). {advice}") from None
