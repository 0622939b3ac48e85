"""The preprocessing fitted again, to strips that a robust method has changed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dpca.kernels.fit import Fit
from dpca.kernels.forms.changes import on_changed
from dpca.kernels.sides import over_strips
from dpca.kernels.strip import Strip
from dpca.solvers.prepared import Prepared
from dpca.solvers.survey import survey


def seen_through(prepared: Prepared, change: Callable[[Strip], Strip]) -> Prepared:
    """The changed matrix, surveyed anew. Passes see it until the next `on_stored`."""
    passes, method = prepared.covariance.passes, prepared.method
    prepared.covariance.require_passes(2, np.inf)
    view = partial(on_changed, change=change, by_rows=method.by_rows, square=method.direct)
    passes.view = lambda kernel: partial(view, kernel=kernel)
    return replace(prepared, survey=survey(passes, prepared.method, prepared.options))


def on_stored(
    prepared: Prepared, name: str, step: Callable, columns: np.ndarray, state: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """One pass of `step` over the strips as they were read. A checkpoint's must have the same `state`."""
    passes = prepared.covariance.passes
    prepared.covariance.require_passes(1, np.inf)
    passes.view = None
    kernel = partial(over_strips, step=step, columns=columns, by_rows=prepared.method.by_rows)
    result = passes.run(name, lambda _: kernel, state)
    return result.total | result.blocks


def column_fit(prepared: Prepared, facts: dict[str, Any] | None = None) -> Fit:
    """The fit of all columns. Strips of columns keep none, so they need a solution's `facts`, or a pass."""
    if prepared.covariance.fit is not None:
        return prepared.covariance.fit
    assert prepared.matrix.design is not None
    facts = facts or prepared.adjoint_times(np.zeros((prepared.matrix.shape[0], 1))).facts
    columns = np.flatnonzero(~np.isnan(np.asarray(facts["scale"])))
    coefficients, scale, squares = (
        np.asarray(facts[n])[columns] for n in ("coefficients", "scale", "squares")
    )
    mean = coefficients[:, prepared.matrix.design.n_groups]
    offset = None if prepared.options.center else mean.copy()
    shift = mean.astype(prepared.matrix.dtype).astype(float)
    mean -= shift
    return Fit(columns, shift, coefficients.T, offset, scale, squares)
