"""A large matrix times a thin one.

BLAS first copies both factors into a layout of its own, which for a few columns costs as much as the
arithmetic. OpenBLAS on AVX-512 skips that copy for small products, so there the work is cut into those.
"""

from functools import cache

import numpy as np
from threadpoolctl import threadpool_info

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.patches import PATCH_CELLS, each_row, even_slices, order_of, patches, unbuffered, view

SMALL_PRODUCT = 1_000_000  # multiplications
MOST_COLUMNS, DEPTH, HEIGHT, RUN = 64, 512, 256, 64


@cache
def has_small_kernels() -> bool:
    cores = {library.get("architecture") for library in threadpool_info()}
    return not cores.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def times(large: np.ndarray, thin: np.ndarray, out: np.ndarray, buffers: Buffers | None = None) -> np.ndarray:
    """`large @ thin`, in the contiguous array `out`, which is best in the same order as `large`."""
    width, buffers = thin.shape[1], {} if buffers is None else buffers
    if large.size * width <= SMALL_PRODUCT or out.dtype.kind != "f":
        return np.matmul(large, thin, out=out)
    is_small = 1 < width <= MOST_COLUMNS and has_small_kernels()
    if order_of(out) == "F":
        return _across(thin.T, large.T, out.T, is_small and len(thin) <= HEIGHT).T
    if not (is_small and order_of(large) == "C"):
        out[...] = np.matmul(thin.T, large.T, out=reuse(buffers, "terms", out.shape[::-1], out.dtype)).T
        return out
    thin = np.ascontiguousarray(thin)
    depth = _even(len(thin), DEPTH)
    height = _even(len(large), min(HEIGHT, SMALL_PRODUCT // (depth * width)))
    down, across = len(large) // height, len(thin) // depth
    rows, inner = down * height, across * depth

    blocks = large[:rows, :inner].reshape(down, height, across, depth).transpose(2, 0, 1, 3)
    factors, target = thin[:inner].reshape(across, 1, depth, width), out[:rows].reshape(down, height, width)
    if across == 1:
        np.matmul(blocks[0], factors[0], out=target)
    else:
        for some in even_slices(down, max(1, PATCH_CELLS // (across * height * width))):
            terms = reuse(buffers, "terms", (across, *target[some].shape), out.dtype)
            np.matmul(blocks[:, some], factors, out=terms).sum(axis=0, out=target[some])
    if inner < len(thin):
        out[:rows] += large[:rows, inner:] @ thin[inner:]
    np.matmul(large[rows:], thin, out=out[rows:])
    return out


@unbuffered()
@np.errstate(invalid="ignore")  # inf is for the caller to find
def centred_times(large: np.ndarray, mean: np.ndarray, thin: np.ndarray) -> np.ndarray:
    """`(large - mean) @ thin`, a patch at a time, so that `large` is never copied."""
    dtype, order = np.result_type(large, thin), order_of(large)
    product, thin = np.zeros((len(large), thin.shape[1]), dtype), np.ascontiguousarray(thin, dtype)
    buffer = np.empty(min(large.size, PATCH_CELLS), dtype)
    for rows, across in patches(large.shape, order):
        for columns in across:
            patch = large[rows, columns]
            centred = each_row(np.subtract, patch, mean[columns], view(buffer, patch.shape, order))
            product[rows] += times(centred, thin[columns], np.empty_like(product[rows]))
    return product


def _across(flat: np.ndarray, large: np.ndarray, out: np.ndarray, in_blocks: bool) -> np.ndarray:
    """`flat @ large`. A few rows at a time, OpenBLAS's small products read along them."""
    whole = large.shape[1] // RUN * RUN * in_blocks
    if whole:
        blocks, targets = (a[:, :whole].reshape(len(a), -1, RUN).swapaxes(0, 1) for a in (large, out))
        np.matmul(np.ascontiguousarray(flat), blocks, out=targets)
    np.matmul(flat, large[:, whole:], out=out[:, whole:])
    return out


def _even(length: int, most: int) -> int:
    """A step of at most `most` that leaves little of `length` over."""
    return length // -(-length // most)
