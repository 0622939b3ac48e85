"""Values far from zero, as in kelvins, brought near it once and for all, so that products keep their digits.

The difference of two floats within a factor of two is exact (Sterbenz), so nothing is lost.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.fit import Fit
from dpca.kernels.patches import each_column, each_row, unbuffered
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace

LEAST_CELLS = 1 << 17  # in a strip; for fewer, the bookkeeping costs more than it saves
# How far the fit may exceed the anomalies and be near them: over a strip's weighted columns, and in any one.
EXCESS, COLUMN_EXCESS = 8, 256


@dataclass(frozen=True)
class Ground:
    """Which of a span's columns hold values, and their level. It suits any rows within its bounds."""

    span: slice
    present: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    keep: np.ndarray
    columns: np.ndarray
    level: np.ndarray | None

    def suits(self, low: np.ndarray, high: np.ndarray) -> bool:
        return all(np.array_equal(inside, self.present) for inside in (low >= self.lower, high <= self.upper))


@unbuffered()
@np.errstate(invalid="ignore", over="ignore")
def find_ground(values: np.ndarray, span: slice, last: Ground | None, buffers: Buffers) -> Ground | None:
    """`last` if it will do, since a task then has less to work out. None for values with gaps."""
    if values.dtype.kind != "f" or values.size < LEAST_CELLS:
        return None
    if not np.array_equal(np.isnan(values[0]), np.isnan(values[-1])):
        return None
    low, high = reuse(buffers, "extremes", (2, values.shape[1]), values.dtype)
    each_column(np.fmin, values, low)  # NaN for an empty column
    each_column(np.maximum, values, high)  # and for one with a gap
    if last is not None and last.span == span and last.suits(low, high):
        return last
    present = ~np.isnan(low)
    if np.isnan(high[present]).any():
        return None
    is_far = (high - low <= np.minimum(abs(low), abs(high))) & (low != 0)
    level, keep = np.where(is_far, values[0], 0), np.flatnonzero(present)
    ends = level / 2, np.nan_to_num(level * 2)
    lower, upper = np.where(is_far, np.minimum(*ends), -np.inf), np.where(is_far, np.maximum(*ends), np.inf)
    return Ground(span, present, lower, upper, keep, span.start + keep, level[keep] if is_far.any() else None)


@unbuffered()
def lower(values: np.ndarray, level: np.ndarray) -> None:
    each_row(np.subtract, values, level, values)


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
    size = abs(step) + np.maximum(fit.coefficients.max(0, initial=0), -fit.coefficients.min(0, initial=0))
    is_near = np.linalg.norm(size * fit.scale) <= EXCESS * np.linalg.norm(fit.deviation * fit.scale)
    return step.astype(dtype) if is_near and (size <= COLUMN_EXCESS * fit.deviation).all() else None


def restored(strips: Iterable[Strip]) -> Iterator[Strip]:
    """The strips with their levels put back, each valid until the next."""
    buffers: Buffers = {}
    for strip in strips:
        if strip.level is not None:
            values = reuse(buffers, "strip", strip.values.shape, strip.values.dtype)
            strip = replace(strip, values=each_row(np.add, strip.values, strip.level, values), level=None)
        yield strip
