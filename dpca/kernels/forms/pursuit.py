"""A low-rank fit that takes no notice of the entries far from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dpca.kernels.patches import patches, unbuffered
from dpca.kernels.sides import Sides
from dpca.kernels.strip import Strip
from dpca.kernels.thin import times
from dpca.kernels.workspace import Workspace

# A spread solves mean(min(|residual| ÷ spread, CAP)) = CAPPED_MEAN.
# That is a normal's deviation, even if many are wild.
CAP, CAPPED_MEAN = 1.5, 0.7393


@dataclass(frozen=True)
class LowRank:
    """Entry (i, j) is near the regressors' fit plus scores[i]·patterns[j], in the data's own units.

    It is wild if it misses that by more than `threshold` × spread[j] × slack[i]. The slack keeps a row that
    is still badly fitted from losing all its entries.
    """

    columns: np.ndarray
    coefficients: np.ndarray
    patterns: np.ndarray
    scores: np.ndarray
    spread: np.ndarray
    slack: np.ndarray
    threshold: float


@unbuffered()
def pull(strip: Strip, part: slice, fit: LowRank, duals: np.ndarray, n_seasons: int = 0) -> Sides:
    """The tame residuals times each side's factor, and the sums from which spreads and slacks follow.

    For each column and season, also the sums of the wild residuals to the powers 0, −1 and −2.
    """
    (height, width), count = strip.values.shape, fit.scores.shape[1]
    size = strip.design.size
    down, across = np.zeros((height, count)), np.zeros((size + count, width))
    row_sums, column_sums = np.zeros((height, 2)), np.zeros((width, 2))
    powers, tame_count = np.zeros((width, n_seasons, 3)), 0
    work, duals = Workspace(True, strip.values.dtype), duals[part].astype(strip.values.dtype)
    caps = np.full(width, CAP, work.dtype)  # NumPy's minimum is several times slower with a scalar
    for rows, columns, touched, series, residuals, sizes in _misses(strip, part, fit):
        seen = ~np.isnan(sizes) if (strip.counts[rows] < width).any() else None
        tame = sizes <= fit.threshold
        if n_seasons and strip.design.groups is not None:
            row, column = np.nonzero(sizes > fit.threshold)
            terms = residuals[row, column, None].astype(float) ** [0, -1, -2]
            np.add.at(powers[columns], (column, strip.design.groups[rows][row]), terms)
        np.minimum(sizes, caps[: sizes.shape[1]], out=sizes)
        if seen is not None:
            sizes[~seen] = residuals[~seen] = 0
        residuals *= work.like("tame", tame)
        down[rows] += times(residuals, duals[columns], work.array("down", (len(sizes), count)))
        across[touched, columns] += np.matmul(
            series.T, residuals, out=work.array("across", (series.shape[1], sizes.shape[1]))
        )
        ones = np.ones(len(sizes), sizes.dtype)
        row_sums[rows, 0] += sizes @ np.ones(sizes.shape[1], sizes.dtype)
        row_sums[rows, 1] += sizes.shape[1] if seen is None else seen.sum(axis=1)
        column_sums[columns, 0] += ones @ sizes
        column_sums[columns, 1] += len(sizes) if seen is None else seen.sum(axis=0)
        tame_count += int(np.count_nonzero(tame))
    return Sides(
        {"down": down, "row sizes": row_sums},
        {"across": across.T, "column sizes": column_sums, "powers": powers},
        {"tame": tame_count},
    )


@unbuffered()
def cleaned(strip: Strip, fit: LowRank) -> Strip:
    """The strip with the fit in place of its wild entries."""
    part = slice(*np.searchsorted(fit.columns, [strip.span.start, strip.span.stop]))
    strip = strip.with_columns(fit.columns[part])
    values, factors = strip.values.copy(), np.hstack([fit.coefficients[part], fit.patterns[part]])
    for rows, columns, touched, series, _, sizes in _misses(strip, part, fit):
        # Not the value less its residual, which a huge value would leave without a digit.
        down, across = np.divmod(np.flatnonzero(sizes > fit.threshold), sizes.shape[1])
        values[rows, columns][down, across] = np.vecdot(series[down], factors[columns][across][:, touched])
    return replace(strip, values=values)


def _misses(strip: Strip, part: slice, fit: LowRank) -> Iterator[tuple]:
    """Patch by patch: its place, the factors that it touches, their series, the residuals and their sizes."""
    dtype, design = strip.values.dtype, strip.design
    factors = np.hstack([fit.coefficients[part], fit.patterns[part]])
    shift = factors[:, design.n_groups].astype(dtype)
    factors[:, design.n_groups] -= shift
    factors = np.ascontiguousarray(factors.T, dtype)
    scores, slack = fit.scores[strip.rows], fit.slack[strip.rows, None].astype(dtype)
    work, inverse = Workspace(True, dtype), (1 / fit.spread[part]).astype(dtype)
    for rows, across in patches(strip.values.shape):
        used, regressors = design[rows].compact()
        touched = np.r_[used, design.size : len(factors)]
        series = np.hstack([regressors, scores[rows]], dtype=dtype)
        loose = np.flatnonzero(slack[rows] != 1)
        for columns in across:
            values = strip.values[rows, columns]
            residuals = np.subtract(values, shift[columns], out=work.array("residuals", values.shape))
            sizes = np.matmul(series, factors[touched, columns], out=work.array("sizes", values.shape))
            residuals -= sizes
            np.abs(residuals, out=sizes)
            with np.errstate(over="ignore"):
                sizes *= inverse[columns]
            sizes[loose] /= slack[rows][loose]
            yield rows, columns, touched, series, residuals, sizes
