"""Strips of either kind, taken sample by sample."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.patches import even_slices
from dpca.kernels.products import slabs
from dpca.kernels.strip import Strip
from dpca.kernels.sweeps import Step
from dpca.kernels.workspace import Workspace


def row_slabs(
    work: Workspace, strip: Strip, fit: Fit, scale: np.ndarray | None = None, height: int | None = None
) -> Iterator[tuple[slice, np.ndarray]]:
    """The strip's anomalies, at most `height` samples at a time, whichever way it was cut."""
    work, strip = Workspace(True, work.dtype, buffers=work.buffers), strip.with_columns(fit.columns)
    fit = replace(fit, shift=fit.shift.astype(work.dtype), coefficients=fit.coefficients.astype(work.dtype))
    for rows in even_slices(len(strip.values), height or len(strip.values)):
        for part, slab in slabs(work, strip.some_rows(rows), fit, scale):
            yield slice(rows.start + part.start, rows.start + part.stop), slab


def sweep_new(
    strips: Iterable[Strip], step: Step, fit: Fit, by_rows: bool, dtype: np.dtype
) -> tuple[dict, dict]:
    """Each new sample's count of values, and what `step` returns for rows or adds up for columns."""
    work, counts, found = Workspace(by_rows, dtype), [], []
    for strip in strips:
        local = fit.within(strip.span)
        strip = strip.with_columns(local.columns)
        counts.append(strip.counts)
        with np.errstate(invalid="ignore", over="ignore"):  # the caller finds inf in the result
            found.append(step(work, strip.among(True), local))
    if by_rows:
        return {}, {"counts": np.concatenate(counts), "found": np.concatenate(found)}  # type: ignore[arg-type]
    return {"counts": np.sum(counts, axis=0), "found": work.total}, {}
