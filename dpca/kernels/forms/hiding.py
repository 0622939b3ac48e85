"""Strips with some samples hidden, and how far each sample lies from a fit."""

from dataclasses import replace

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.products import slabs
from dpca.kernels.sides import Sides
from dpca.kernels.strip import Strip
from dpca.kernels.workspace import Workspace


def without(strip: Strip, hidden: np.ndarray) -> Strip:
    """The strip as if the matrix's `hidden` rows were empty."""
    if not (hidden := hidden[strip.rows]).any():
        return strip
    values = strip.values.copy()
    values[hidden] = np.nan
    return replace(strip, values=values, counts=strip.counts * ~hidden)


def locate(strip: Strip, part: slice, fit: Fit, components: np.ndarray, by_rows: bool) -> Sides:
    """Each prepared row's scores and squared length. A wild row may overflow, which marks it well enough."""
    fit, components = fit.within(strip.span), components[part]
    scores, squares = np.zeros((len(strip.values), components.shape[1])), np.zeros(len(strip.values))
    with np.errstate(over="ignore", invalid="ignore"):
        for cut, slab in slabs(Workspace(by_rows, components.dtype), strip.among(True), fit, fit.scale):
            rows, columns, values = (cut, slice(None), slab) if by_rows else (slice(None), cut, slab.T)
            scores[rows] += values @ components[columns]
            squares[rows] += np.vecdot(values, values)
    return Sides({"scores": scores, "squares": squares}, {}, {})
