"""Turn stored arrays into Dask arrays in which every block is one independent read."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from dpca.blocked.tiles import READERS
from dpca.fields.reading.chunk_files import ENCODING_KEY, ChunkFiles
from dpca.fields.reading.locations import reading
from dpca.fields.reading.missing import ANY_VALUE, Range, masked, take_valid_range
from dpca.kernels.buffers import Buffers

BLOCK_BYTES = 32 * 2**20
_TINY_CHUNK_BYTES = 4 * 2**20
_LARGEST_LOADED_COORDINATE = 2**20


@dataclass(frozen=True)
class _Reader:
    """Reads, and so decodes, one region of a stored array, and names the region when that fails."""

    stored: Any
    place: str
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim: int
    valid: Range
    files: ChunkFiles | None

    def __getitem__(self, key: tuple[Any, ...]) -> np.ndarray:
        return self.read(key, {}, None, search=True)

    def read(
        self, region: tuple[Any, ...], buffers: Buffers, out: np.ndarray | None, search: bool
    ) -> np.ndarray:
        values = None if self.files is None else self.files.read(region, buffers, out)
        if values is None:
            for name in ("file", "chunk"):  # the library brings memory of its own
                buffers.pop(name, None)
            parts = (f"{k.start or 0}:{k.stop or ''}" if isinstance(k, slice) else str(k) for k in region)
            with reading(f"[{', '.join(parts)}] of {self.place}"):
                values = np.asarray(self.stored[region], self.dtype)
        return masked(values, self.place, self.valid) if search else values


def lazy_array(
    stored: Any, chunks: Sequence[Any], place: str, valid: Range = ANY_VALUE, files: ChunkFiles | None = None
) -> da.Array:
    """A Dask array over a Zarr array or an unread xarray variable."""
    dtype = stored.dtype if stored.dtype.isnative else stored.dtype.newbyteorder("=")
    if valid != ANY_VALUE:
        dtype = np.promote_types(dtype, np.float32)  # to hold NaN
    # A fresh name, or a cluster could serve the old blocks of a file that was since rewritten.
    name = f"read-{uuid.uuid4().hex}"
    files = files if files is not None and files.dtype == dtype else None
    READERS[name] = reader = _Reader(stored, place, stored.shape, dtype, stored.ndim, valid, files)
    return da.from_array(
        reader,
        chunks=tuple(chunks),
        name=name,
        fancy=False,
        meta=np.empty((0,) * stored.ndim, dtype),
    )


def chunked(dataset: xr.Dataset, like: xr.Dataset | None = None, along: Any = None) -> xr.Dataset:
    """Back an unread dataset with Dask. Except `along` one dimension, chunk it as `like` is stored."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        files = variable.encoding.pop(ENCODING_KEY, None)
        if name in dataset.xindexes or variable.chunks:
            continue
        if variable.ndim == 0 or (name in dataset.coords and variable.size <= _LARGEST_LOADED_COORDINATE):
            variable.load()
            continue
        shape = block_shape(variable)
        if like is not None and name in like.variables:
            shared = block_shape(like.variables[name])
            shape = [a if d == along else b for d, a, b in zip(variable.dims, shape, shared, strict=True)]
        place = f"{name!r} in {dataset.encoding['source']}"
        valid = ANY_VALUE if name in dataset.coords else take_valid_range(variable)
        variable.data = lazy_array(variable.copy(deep=False), shape, place, valid, files)
    return dataset


def block_shape(variable: xr.Variable) -> list[Any]:
    """The stored chunk or shard; for contiguous files and tiny NetCDF chunks, a multiple near BLOCK_BYTES."""
    encoding = variable.encoding
    zarr_chunks = encoding.get("shards") or encoding.get("chunks")
    # Characters lose their last dimension, and a scalar time may have become the first.
    stored = list(zarr_chunks or encoding.get("chunksizes") or [])[: variable.ndim]
    block = [1] * (variable.ndim - len(stored)) + stored
    if zarr_chunks:
        return block
    block = [max(min(length, size), 1) for length, size in zip(block, variable.shape, strict=True)]
    itemsize = max(variable.dtype.itemsize, 1)
    if math.prod(block) * itemsize < _TINY_CHUNK_BYTES:
        for axis in reversed(range(variable.ndim)):
            factor = BLOCK_BYTES // (math.prod(block) * itemsize)
            block[axis] = max(min(block[axis] * factor, variable.shape[axis]), 1)
    return block
