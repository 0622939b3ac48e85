"""Values far from zero, as in kelvins, brought near it once and for all, so that products keep their digits.

The difference of two floats within a factor of two is exact (Sterbenz), so nothing is lost.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpca.kernels.buffers import Buffers, reuse
from dpca.kernels.patches import each_column, each_row, unbuffered
from dpca.kernels.strip import Strip

LEAST_CELLS = 1 << 17  # in a strip; for fewer, the bookkeeping costs more than it saves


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


def restored(strips: Iterable[Strip]) -> Iterator[Strip]:
    """The strips with their levels put back, each valid until the next."""
    buffers: Buffers = {}
    for strip in strips:
        if strip.level is not None:
            values = reuse(buffers, "strip", strip.values.shape, strip.values.dtype)
            strip = replace(strip, values=each_row(np.add, strip.values, strip.level, values), level=None)
        yield strip
