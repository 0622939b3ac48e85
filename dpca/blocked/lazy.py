"""Lazy arrays made from others, outside any pass."""

from collections.abc import Callable
from functools import partial
from math import prod

import dask.array as da
import numpy as np

from dpca.kernels import thin
from dpca.kernels.patches import patches


def under_anomalies(
    rows: np.ndarray, values: np.ndarray | da.Array, regressors: np.ndarray, fit: np.ndarray, dtype: np.dtype
) -> da.Array:
    """Values − regressors · fit, in the values' chunks, and below them these rows."""
    lazy = da.asarray(values)
    chunks = (-1, *lazy.chunks[1:])
    by_rows = da.from_array(regressors.astype(fit.dtype), (lazy.chunks[0], -1), name=False)
    index = tuple(range(lazy.ndim))
    anomalies = da.blockwise(
        partial(_less_fit, dtype=dtype),
        index,
        *(lazy, index),
        *(by_rows, (0, lazy.ndim)),
        *(da.from_array(fit, chunks, name=False), (lazy.ndim, *index[1:])),
        concatenate=True,
        meta=np.empty((0,) * lazy.ndim, dtype),
    )
    return da.concatenate([anomalies, da.from_array(rows.astype(dtype), chunks)])


def _less_fit(values: np.ndarray, regressors: np.ndarray, fit: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """In the fit's precision, but a patch at a time, so that no whole chunk is ever that wide."""
    flat, fit = values.reshape(len(values), prod(fit.shape[1:])), fit.reshape(len(fit), -1)
    anomalies = np.empty(flat.shape, dtype)
    for rows, across in patches(flat.shape):
        for columns in across:
            fitted = np.dot(regressors[rows], fit[:, columns])
            np.subtract(flat[rows, columns], fitted, out=anomalies[rows, columns], casting="same_kind")
    return anomalies.reshape(values.shape)


def centred_times(values: da.Array, mean: np.ndarray, vectors: np.ndarray) -> da.Array:
    """`(values - mean) @ vectors`, with no copy of a chunk."""
    columns = values.chunks[1]
    terms = da.blockwise(
        _centred_term,
        "ijk",
        *(values, "ij"),
        *(da.from_array(mean, (columns,), name=False), "j"),
        *(da.from_array(vectors, (columns, -1), name=False), "jk"),
        adjust_chunks={"j": 1},
        align_arrays=False,
        meta=np.empty((0, 0, 0), np.result_type(values.dtype, vectors)),
    )
    return terms.sum(axis=1)


def _centred_term(values: np.ndarray, mean: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return thin.centred_times(values, mean, vectors)[:, None]


def checked(array: da.Array, check: Callable[[], None]) -> da.Array:
    """The same array, with `check` called after each chunk is read."""
    return array.map_blocks(_then, check, meta=array, dtype=array.dtype)


def _then(chunk: np.ndarray, check: Callable[[], None]) -> np.ndarray:
    check()
    return chunk
