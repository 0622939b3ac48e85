"""Products of strips with a block of vectors, in the terms of `products`.

Preparing a slab costs half as much as multiplying by it. So where the stored values are not much larger than
their anomalies, they are multiplied as they are, and the fit is taken off the thin product instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpca.kernels import levels
from dpca.kernels.design import Design
from dpca.kernels.fit import Fit
from dpca.kernels.patches import even_slices, order_of, view
from dpca.kernels.products import slab_height, slabs
from dpca.kernels.strip import Strip
from dpca.kernels.thin import times
from dpca.kernels.workspace import Workspace

LEAST_ROWS = 32  # with fewer, what is owed to the sum takes more memory than a prepared slab
LEAST_COLUMNS = 128
STORED_ROWS, STORED_COLUMNS = (512, 4096), 8192  # in a slab that needs no buffer
# BLAS adds a few hundred terms in turn. If they have one sign, the sum's error is up to this many of theirs.
SUMMING = 256


def stored_rounding(shape: tuple[int, int]) -> float:
    """The most that this adds to the error of a singular value, in eps times the anomalies' rms."""
    return SUMMING * levels.EXCESS * (shape[0] * shape[1] >= levels.LEAST_CELLS and _is_broad(shape))


def _is_broad(shape: tuple[int, ...]) -> bool:
    return shape[0] >= LEAST_ROWS and shape[1] >= LEAST_COLUMNS


@dataclass(frozen=True)
class Removal:
    """What stored values exceed their anomalies by: the design times `coefficients`, and `step`."""

    design: Design
    coefficients: np.ndarray
    step: np.ndarray


def add_product(work: Workspace, strip: Strip, fit: Fit, operand: np.ndarray) -> np.ndarray:
    """With S the strip's unscaled anomalies as rows of M: add SᴴD²S·operand, and return S·operand.

    D is the fit's scale for strips of columns. For strips of rows it is the root of the samples' weights.
    The caller scales the operand and the sum for the other side. Either way the anomalies' own products are
    at hand, also where a weight is 0.
    """
    images = _empty_images(work, strip, fit, operand)
    unit = 1 if work.by_rows else fit.unit
    for rows, slab, removal in _slabs(work, strip, fit):
        image = _times(work, slab, removal, operand, images[rows]).conj()
        weights = strip.design.weights if work.by_rows else (fit.scale * unit) ** 2
        if weights is not None:
            image = np.multiply(image, weights[rows, None], out=work.array("image", image.shape))
        else:
            image = work.like("image", image)
        product = _transposed_times(work, slab, removal, image)
        work.add_soon(product.conj(), unit)
    return images


def images_of(work: Workspace, strip: Strip, fit: Fit, operand: np.ndarray) -> np.ndarray:
    """S·operand alone."""
    images = _empty_images(work, strip, fit, operand)
    for rows, slab, removal in _slabs(work, strip, fit):
        _times(work, slab, removal, operand, images[rows])
    return images


def add_across(work: Workspace, strip: Strip, fit: Fit, operand: np.ndarray) -> None:
    """Add SᵀD times the strip's rows of `operand`, which runs over all of M's."""
    part = operand[strip.rows] if work.by_rows else operand[fit.columns] * fit.scale[:, None]
    for rows, slab, removal in _slabs(work, strip, fit):
        work.add_soon(_transposed_times(work, slab, removal, work.like("image", part[rows])))


def _empty_images(work: Workspace, strip: Strip, fit: Fit, operand: np.ndarray) -> np.ndarray:
    length = len(strip.values) if work.by_rows else len(fit.columns)
    return np.empty((length, operand.shape[1]), np.result_type(work.dtype, operand))


def _slabs(work: Workspace, strip: Strip, fit: Fit) -> Iterator[tuple[slice, np.ndarray, Removal | None]]:
    """The strip as rows of M: as stored, with what is still to be removed, or else prepared."""
    strip = strip.with_columns(fit.columns)
    height, width = strip.values.shape
    is_suited = _is_broad(strip.values.shape) and strip.values.flags.forc
    if not is_suited or (step := levels.near_step(work, strip, fit)) is None:
        yield from ((rows, slab, None) for rows, slab in slabs(work, strip, fit))
        return
    coefficients = work.coefficients(fit)
    if work.by_rows:
        design = strip.design if len(coefficients) else Design.constant(height)
        for rows in even_slices(height, int(np.clip(slab_height(width, False), *STORED_ROWS))):
            yield rows, strip.values[rows], Removal(design[rows], coefficients, step)
    else:
        for part in even_slices(width, STORED_COLUMNS):
            yield part, strip.values[:, part].T, Removal(strip.design, coefficients[:, part], step[part])


def _times(
    work: Workspace, slab: np.ndarray, removal: Removal | None, operand: np.ndarray, out: np.ndarray
) -> np.ndarray:
    times(slab, work.once("operand", partial(work.like, "operand"), operand), out, work.buffers)
    if removal is None:
        return out
    if work.by_rows:
        fitted = work.once("fitted", np.matmul, removal.coefficients, operand)
        stepped = work.once("stepped", np.matmul, removal.step, operand)
        out -= removal.design.times(fitted, stepped) if len(fitted) else stepped
    else:
        sums = work.once("sums", Design.sums, removal.design, operand)
        out -= _with_step(removal).T @ sums
    return out


def _transposed_times(
    work: Workspace, slab: np.ndarray, removal: Removal | None, image: np.ndarray
) -> np.ndarray:
    shape = slab.shape[1], image.shape[1]
    product = times(slab.T, image, view(work.array("product", shape), shape, order_of(slab.T)), work.buffers)
    if removal is not None and work.by_rows:
        sums = removal.design.sums(image)
        work.owe(removal.coefficients, sums[: len(removal.coefficients)])
        work.owe(removal.step, sums[removal.design.n_groups, None])
    elif removal is not None:
        product -= removal.design.times(_with_step(removal) @ image)
    return product


def _with_step(removal: Removal) -> np.ndarray:
    coefficients = removal.coefficients.copy()
    coefficients[removal.design.n_groups] += removal.step
    return coefficients
