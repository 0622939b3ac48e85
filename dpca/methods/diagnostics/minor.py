"""Minor components: the combinations of features that vary least."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import xarray as xr

from dpca.errors import DataError, OptionError
from dpca.kernels.patches import spread
from dpca.methods.results.kinds import Kind
from dpca.methods.results.modes import Modes
from dpca.methods.steps.analysis import Analysis, takes_options
from dpca.options import DEFAULT_MODES, Options
from dpca.solvers.prepared import Prepared
from dpca.solvers.solve import Solution

KINDS = {"minor": Kind("Minor component", additive=True)}
MOST_FEATURES = 5000  # the factor's SVD grows with the cube

EPS = np.finfo(float).eps


@takes_options
def minor_components(data: Any, n_modes: int | None = None, **options: Any) -> Modes:
    """The `n_modes` components of least variance, smallest first: linear relations that nearly hold.

    `settings["exact"]` counts those that hold to the input's own rounding. Constant features are left out.
    """
    given = Options.of(n_modes=n_modes, **options)
    if given.fraction:
        raise OptionError(f"minor_components takes a number of modes, not the fraction {n_modes}.")
    if given.solver not in ("auto", "tsqr"):
        raise OptionError(f"Only solver='tsqr' keeps the smallest components' digits, not {given.solver!r}.")
    job = Analysis.of(data, replace(given, solver="tsqr"))
    if (p := job.layout.matrix.shape[1]) > MOST_FEATURES:
        raise DataError(
            f"minor_components takes at most {MOST_FEATURES:,} features, and there are {p:,}. "
            "Select some, or coarsen the grid."
        )
    with job.prepare(method="minor") as prepared:
        solution, rounding = _smallest(prepared)
    exact = int(np.sum(solution.eigenvalues <= rounding))
    extras = xr.Dataset({"rounding": ("mode", rounding)})
    return job.modes(solution, method="minor", settings={"exact": exact}, extras=extras)


def _smallest(prepared: Prepared) -> tuple[Solution, np.ndarray]:
    """The solution, and the variance that rounding alone could give each mode."""
    n, size = prepared.survey.n_samples, prepared.matrix.shape[1]
    p = prepared.survey.n_features - int(prepared.survey.totals["constant"].sum())
    if prepared.most_modes < p:
        raise DataError(
            f"With {n:,} samples of {p:,} features, some combinations are constant whatever the data. "
            "Give more samples than features."
        )
    factor, facts = _factor(prepared)
    live = np.flatnonzero(facts["scale"] ** 2 * facts["squares"] > 0)
    count = prepared.options.count or min(DEFAULT_MODES, len(live))
    if count > len(live):
        raise OptionError(f"n_modes={count} is too many: only {len(live)} features vary.")
    _, singular, rows = scipy.linalg.svd(factor[:, live], full_matrices=False, check_finite=False)
    blur = EPS * singular[0] * np.sqrt(len(live))
    singular, vectors = np.maximum(singular[::-1], blur), rows[::-1][:count].conj().T
    gaps = np.diff(singular, prepend=-np.inf, append=np.inf)
    angles = blur / np.maximum(np.minimum(gaps[:-1], gaps[1:])[:count], blur)
    singular, scale = singular[:count], facts["scale"][live]

    scores = prepared.times(spread(vectors.T, live, size, 0).T)
    scores = np.where(prepared.survey.counts[:, None] > 0, scores, np.nan)
    eigenvalues = singular**2 / (n - 1)
    blank = 0 * facts["scale"][:, None]  # NaN where masked
    patterns = {"components": vectors, "regression": vectors * np.sqrt(eigenvalues) / scale[:, None]}
    columns = {name: spread(part.conj().T, live, size, 0).T + blank for name, part in patterns.items()}

    treatment = prepared.covariance.treatment
    power = facts["squares"][live] / n + np.max(abs(facts["coefficients"][live]), axis=1) ** 2
    noise = (treatment.eps[treatment.variables(live)] * scale) ** 2 * power
    rounding = noise @ abs(vectors) ** 2 + (4 * blur) ** 2 / (n - 1)
    report = prepared.report() | {
        "solver": "tsqr",
        "precision": scores.dtype.name,
        "error": np.minimum(2 * blur / singular, 1),
        "angle_error": np.arcsin(angles),
    }
    return Solution(eigenvalues, scores, columns | facts, prepared.variances, report), rounding


def _factor(prepared: Prepared) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A small matrix with the prepared one's singular values and right vectors, and each column's fit."""
    if not prepared.method.by_rows:  # so the samples are few as well, and the matrix itself is small
        whole = prepared.adjoint_times(np.eye(prepared.matrix.shape[0]))
        return whole.scaled.conj().T, whole.facts
    prepared.covariance.require_passes(2, np.inf)
    triangle = prepared.covariance.triangle(np.dtype(prepared.method.dtype)).total["product"].factor
    return prepared.over_columns(triangle.T, 0).T, prepared.row_facts()
