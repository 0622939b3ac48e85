"""Elementwise steps go patch by patch, so that a chain of them stays in a core's own cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

PATCH_CELLS = 1 << 17
PATCH_ROWS = 16
LONG_ROW = 4096  # on shorter ones, starting NumPy's loop costs as much as running it


def even_slices(length: int, most: int) -> list[slice]:
    """The fewest equal parts of `length` that are no longer than `most`."""
    parts = max(1, -(-length // most))
    return [slice(*ends) for ends in pairwise(length * part // parts for part in range(parts + 1))]


def patches(shape: tuple[int, ...], order: str = "C") -> Iterator[tuple[slice, list[slice]]]:
    """Bands of rows, each with the column ranges that cut it into patches, for an array in this order."""
    least = PATCH_ROWS if order == "C" else LONG_ROW
    height = max(1, min(shape[0], max(least, PATCH_CELLS // max(1, shape[1]))))
    across = even_slices(shape[1], max(1, PATCH_CELLS // height))
    height = -(-shape[0] // -(-shape[0] // height)) if shape[0] else 1
    for start in range(0, max(1, shape[0]), height):
        yield slice(start, min(start + height, shape[0])), across


def runs(indices: np.ndarray) -> list[tuple[slice, slice]]:
    """Each run of consecutive indices, and its place among them. Slices need no copy, as indices do."""
    firsts = np.flatnonzero(np.diff(indices, prepend=-2) > 1)
    places = pairwise([*firsts.tolist(), len(indices)])
    return [
        (slice(at, at + b - a), slice(a, b))
        for at, (a, b) in zip(indices[firsts].tolist(), places, strict=True)
    ]


def spread(values: np.ndarray, places: np.ndarray, length: int, fill: float) -> np.ndarray:
    """`values` set at `places` along a last axis of the given length."""
    result = np.full((*values.shape[:-1], length), fill, values.dtype)
    result[..., places] = values
    return result


def order_of(values: np.ndarray) -> str:
    """ "F" if a column's values are neighbours in memory, as in a data frame."""
    return "F" if min(values.shape) > 1 and abs(values.strides[0]) < abs(values.strides[1]) else "C"


def view(buffer: np.ndarray, shape: tuple[int, ...], order: str = "C") -> np.ndarray:
    """A contiguous array on the front of a buffer."""
    front = buffer.ravel()[: shape[0] * shape[1]]
    return front.reshape(shape) if order == "C" else front.reshape(shape[::-1]).T


@contextmanager
def unbuffered() -> Iterator[None]:
    """NumPy copies rows shorter than its buffer before it works on them, which doubles the cost."""
    with np.errstate():
        np.setbufsize(512)
        yield


def each_row(operation: np.ufunc, values: np.ndarray, vector: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`operation(values, vector)`, with short rows taken several at a time."""
    fold = LONG_ROW // max(1, len(vector))
    if fold < 2 or len(values) < 4 * fold or not (values.flags.c_contiguous and out.flags.c_contiguous):
        return operation(values, vector, out=out)
    whole, length = len(values) // fold * fold, fold * len(vector)
    repeated = vector[None].repeat(fold, axis=0).ravel()
    operation(values[:whole].reshape(-1, length), repeated, out=out[:whole].reshape(-1, length))
    operation(values[whole:], vector, out=out[whole:])
    return out


@unbuffered()
def column_extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value (NaN for an empty column) and its greatest (NaN for one with any gap)."""
    fold = LONG_ROW // values.shape[1]
    if fold > 1 and len(values) >= 4 * fold and values.flags.c_contiguous:
        whole = len(values) // fold * fold
        folded = column_extremes(values[:whole].reshape(-1, fold * values.shape[1]))
        lows, highs = (np.vstack([ends.reshape(fold, -1), values[whole:]]) for ends in folded)
        return np.fmin.reduce(lows), np.maximum.reduce(highs)
    low, high = values[0].copy(), values[0].copy()
    for rows, across in patches(values.shape, order_of(values)):
        for columns in across:
            np.fmin(low[columns], np.fmin.reduce(values[rows, columns]), out=low[columns])
            np.maximum(high[columns], np.maximum.reduce(values[rows, columns]), out=high[columns])
    return low, high
