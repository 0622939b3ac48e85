"""Values far from zero, as in kelvins, brought near it once and for all, so that products keep their digits.

The difference of two floats within a factor of two is exact (Sterbenz), so a held strip loses nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.fit import Fit
from dpca.kernels.patches import column_extremes, each_row
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

LEAST_CELLS = 1 << 17  # in a strip; for fewer, the bookkeeping costs more than it saves
# How far the fit may exceed the anomalies and be near them: over a strip's weighted columns, and in any one.
EXCESS, COLUMN_EXCESS = 8, 256


@dataclass(frozen=True)
class Bounds:
    """Between which the columns of a span can lose their level exactly."""

    span: slice
    present: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def admit(self, span: slice, low: np.ndarray, high: np.ndarray) -> bool:
        return span == self.span and all(
            np.array_equal(inside, self.present) for inside in (low >= self.lower, high <= self.upper)
        )


@dataclass(frozen=True)
class Ground:
    """The `columns` that have a value in every row, their places `keep` in a strip, and their level."""

    keep: np.ndarray
    columns: np.ndarray
    level: np.ndarray | None
    bounds: Bounds | None = None


@np.errstate(invalid="ignore", over="ignore")
def find_ground(values: np.ndarray, span: slice, last: Ground | None) -> Ground | None:
    """`last` if it will do, since a task then has less to work out. None for values with gaps."""
    if values.dtype.kind != "f" or values.size < LEAST_CELLS:
        return None
    if not np.array_equal(np.isnan(values[0]), np.isnan(values[-1])):
        return None
    low, high = column_extremes(values)
    if last and last.bounds and last.bounds.admit(span, low, high):
        return last
    present = ~np.isnan(low)
    if np.isnan(high[present]).any():
        return None
    is_far = (high - low <= np.minimum(abs(low), abs(high))) & (low != 0)
    level, keep = np.where(is_far, values[0], 0), np.flatnonzero(present)
    ends = level / 2, np.nan_to_num(level * 2)
    lower, upper = np.where(is_far, np.minimum(*ends), -np.inf), np.where(is_far, np.maximum(*ends), np.inf)
    bounds = Bounds(span, present, lower, upper)
    return Ground(keep, span.start + keep, level[keep] if is_far.any() else None, bounds)


def fitted_ground(fit: Fit, dtype: np.dtype) -> Ground:
    """For any rows, if the fit's columns have no gap. Its level may round, as preparing a slab would."""
    assert fit.deviation is not None
    is_far = abs(fit.shift) > EXCESS / 2 * fit.deviation + 2 * _largest(fit.coefficients)
    level = np.where(is_far, fit.shift, 0).astype(dtype) if is_far.any() else None
    return Ground(fit.columns, fit.columns, level)


def near_step(work: Workspace, strip: Strip, fit: Fit) -> np.ndarray | None:
    """What the stored values hold besides anomalies and regressors. None unless that is little."""
    values = strip.values
    if values.size < LEAST_CELLS or values.dtype != work.dtype or (strip.counts < values.shape[1]).any():
        return None
    return work.once("step", _near_step, fit, strip.level, work.dtype)


def _near_step(fit: Fit, level: np.ndarray | None, dtype: np.dtype) -> np.ndarray | None:
    if fit.deviation is None or dtype.kind != "f":
        return None
    step = fit.shift - (0 if level is None else level) - (0 if fit.offset is None else fit.offset)
    size = abs(step) + _largest(fit.coefficients)
    is_near = np.linalg.norm(size * fit.scale) <= EXCESS * np.linalg.norm(fit.deviation * fit.scale)
    return step.astype(dtype) if is_near and (size <= COLUMN_EXCESS * fit.deviation).all() else None


def _largest(coefficients: np.ndarray) -> np.ndarray:
    return np.maximum(coefficients.max(0, initial=0), -coefficients.min(0, initial=0))


def restored(strips: Iterable[Strip]) -> Iterator[Strip]:
    """The strips with their levels put back, each valid until the next."""
    buffers: Buffers = {}
    for strip in strips:
        if strip.level is not None:
            values = reuse(buffers, "strip", strip.values.shape, strip.values.dtype)
            strip = replace(strip, values=each_row(np.add, strip.values, strip.level, values), level=None)
        yield strip
